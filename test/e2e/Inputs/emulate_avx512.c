// What a library uses of AVX-512 and AMX, by Intel's manual, for processors
// that lack them.

#include <math.h>
#include <stdint.h>
#include <string.h>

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

void copy_tile(char *to, int64_t to_stride, const char *from,
               int64_t from_stride) {
  for (int row = 0; row < 16; ++row)
    memcpy(to + row * to_stride, from + row * from_stride, sizeof(Words));
}

void multiply_tiles(float sums[16][16], const uint16_t lhs[16][32],
                    const uint16_t rhs[16][32]) {
  for (int m = 0; m < 16; ++m) {
    for (int n = 0; n < 16; ++n) {
      float halves[2] = {0, 0};
      for (int k = 0; k < 32; ++k)
        halves[k % 2] = flush(fmaf(
            widen(lhs[m][k]), widen(rhs[k / 2][2 * n + k % 2]), halves[k % 2]));
      sums[m][n] = flush(flush(sums[m][n]) + flush(halves[0] + halves[1]));
    }
  }
}
