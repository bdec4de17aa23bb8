// What a library uses of AVX-512, by Intel's manual, for processors that lack
// it.

#include <math.h>
#include <stdint.h>

typedef float Floats __attribute__((vector_size(64)));
typedef int32_t Words __attribute__((vector_size(64)));
typedef uint16_t Halves __attribute__((vector_size(64)));

static float flush(float value) {
  return fpclassify(value) == FP_SUBNORMAL ? copysignf(0, value) : value;
}

static float widen(uint16_t half) {
  union {
    uint32_t bits;
    float value;
  } word = {(uint32_t)half << 16};
  return flush(word.value);
}

void add_pairs(Floats *sums, const Halves *lhs, const Halves *rhs) {
  for (int lane = 0; lane < 16; ++lane)
    for (int i = 2 * lane + 1; i >= 2 * lane; --i)
      (*sums)[lane] =
          flush(fmaf(widen((*lhs)[i]), widen((*rhs)[i]), flush((*sums)[lane])));
}

void permute(Floats *result, const Floats *table, const Words *indices) {
  for (int lane = 0; lane < 16; ++lane)
    (*result)[lane] = (*table)[(*indices)[lane] & 15];
}
