#define _GNU_SOURCE
#include "call.h"

#include <dirent.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xmmintrin.h>

enum { CALLERS = 3, FLUSH_SUBNORMALS = 0x8040 };

static MoeContext *context;

static int count_threads(void) {
  DIR *tasks = opendir("/proc/self/task");
  int count = 0;
  for (struct dirent *entry; (entry = readdir(tasks));)
    count += entry->d_name[0] != '.';
  closedir(tasks);
  return count;
}

static void *call_repeatedly(void *argument) {
  int *right = argument;
  Call *call = make_call(*right);
  *right = *layer_last_error() == '\0';
  for (int i = 0; i < 100; ++i)
    *right &= runs_right(context, call);
  free(call);
  return NULL;
}

int main(void) {
  cpu_set_t all, one;
  sched_getaffinity(0, sizeof all, &all);
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
  layer_create(NULL, &context);
  printf("threads on one core: %d\n", count_threads());
  layer_destroy(context);
  sched_setaffinity(0, sizeof all, &all);

  MoeContextOptions options = {sizeof options, .num_threads = 5};
  layer_create(&options, &context);
  printf("threads when asked: %d\n", count_threads());

  /* This thread's error, which the callers must not see. */
  layer_forward(context, NULL);
  pthread_t callers[CALLERS];
  int right[CALLERS] = {1, 2, 3};
  for (int i = 0; i < CALLERS; ++i)
    pthread_create(&callers[i], NULL, call_repeatedly, &right[i]);
  for (int i = 0; i < CALLERS; ++i)
    pthread_join(callers[i], NULL);
  printf("callers: %d %d %d\n", right[0], right[1], right[2]);

  Call *call = make_call(0);
  if (fork() == 0) {
    int is_right = runs_right(context, call);
    layer_destroy(context);
    _exit(!is_right);
  }
  int status;
  wait(&status);
  printf("child: %d\n", status);

  call->x[0][0] = 0x1p-140f;
  unsigned control = _mm_getcsr();
  _mm_setcsr(control | FLUSH_SUBNORMALS);
  layer_forward(context, &call->args);
  int is_restored = _mm_getcsr() == (control | FLUSH_SUBNORMALS);
  _mm_setcsr(control);
  printf("subnormal: %a, restored: %d\n", call->y[0][0], is_restored);

  layer_destroy(context);
  free(call);
  return 0;
}
