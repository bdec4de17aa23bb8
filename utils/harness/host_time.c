/* Calls an emitted library's forward function with no interpreter in between.
 */

#include <time.h>

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Returns the seconds that a call takes, or -1 if one fails. Two sets of
 * arguments take turns, as a model's layers do. */
double time_calls(int (*forward)(void *, const void *), void *context,
                  const void *even, const void *odd, int count) {
  double start = now();
  for (int i = 0; i < count; ++i) {
    if (forward(context, i % 2 ? odd : even))
      return -1;
  }
  return (now() - start) / count;
}
