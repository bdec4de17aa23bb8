// Fails if an expansion strays from libm's double-precision result.

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

// clang-format off
#define UNARY(F)                                                               \
  F(acos) F(acosh) F(asin) F(asinh) F(atan) F(atanh) F(cbrt) F(cos) F(cosh)    \
  F(erf) F(erfc) F(exp) F(exp2) F(expm1) F(log) F(log10) F(log1p) F(log2)      \
  F(round) F(rsqrt) F(sin) F(sinh) F(tan) F(tanh)
// clang-format on

#define DECLARE(name) float expanded_##name(float);
UNARY(DECLARE)
float expanded_atan2(float, float);
float expanded_powf(float, float);
float expanded_fpowi(float, int32_t);

static const double tolerance_of_most = 1e-6;
// A power multiplies its logarithm's error by up to 128.
static const double tolerance_of_powers = 2e-5;

static const float special_values[] = {
    0,           1e-45f, 1e-40f,      FLT_MIN, 1e-20f,     1e-4f,
    0.49999997f, 0.5f,   0.99999994f, 1,       1.0000001f, 1.5f,
    1.5707964f,  2,      2.5f,        3,       3.1415927f, 10,
    87.5f,       88.7f,  88.8f,       89.4f,   89.5f,      104,
    127.9f,      128,    8388609,     1e20f,   FLT_MAX,    INFINITY,
    NAN};
enum { kNumSpecial = sizeof special_values / sizeof *special_values };

static double rsqrt(double x) { return 1 / sqrt(x); }

/// Gives the special values with both signs, then `count` spread over all bits.
static float sample(uint32_t index, uint32_t count) {
  if (index < 2 * kNumSpecial)
    return index % 2 ? -special_values[index / 2] : special_values[index / 2];
  uint32_t bits = (index - 2 * kNumSpecial) * (UINT32_MAX / count);
  float value;
  memcpy(&value, &bits, sizeof value);
  return isnan(value) ? NAN : value;
}

struct Worst {
  double error;
  float x, y;
};

/// Tracks the relative error. A subnormal result may be flushed to zero.
static void compare(struct Worst *worst, float x, float y, float actual,
                    double expected) {
  double error = fabs(actual - expected) / fabs(expected);
  if (actual == (float)expected || (isnan(actual) && isnan(expected)) ||
      (fabs(expected) < FLT_MIN && fabsf(actual) <= FLT_MIN))
    error = 0;
  if (isnan(error))
    error = INFINITY;
  if (error > worst->error)
    *worst = (struct Worst){error, x, y};
}

static int report(const char *name, struct Worst worst, double tolerance) {
  int failed = worst.error > tolerance;
  printf("%s %-6s %.2g at %.9g, %.9g\n", failed ? "FAIL" : "ok  ", name,
         worst.error, worst.x, worst.y);
  return failed;
}

static int checkUnary(const char *name, float (*actual)(float),
                      double (*expected)(double)) {
  enum { kCount = 400009 };
  struct Worst worst = {0};
  for (uint32_t i = 0; i < 2 * kNumSpecial + kCount; ++i) {
    float x = sample(i, kCount);
    compare(&worst, x, 0, actual(x), expected(x));
  }
  return report(name, worst, tolerance_of_most);
}

static int check_binary(const char *name, float (*actual)(float, float),
                        double (*expected)(double, double), double tolerance) {
  enum { kCount = 1009 };
  struct Worst worst = {0};
  for (uint32_t i = 0; i < 2 * kNumSpecial + kCount; ++i)
    for (uint32_t j = 0; j < 2 * kNumSpecial + kCount; ++j) {
      float x = sample(i, kCount), y = sample(j, kCount);
      compare(&worst, x, y, actual(x, y), expected(x, y));
    }
  return report(name, worst, tolerance);
}

static int check_integer_power(void) {
  enum { kCount = 1009 };
  static const int32_t exponents[] = {INT32_MIN, -33, -2, -1,       0,
                                      1,         4,   7,  INT32_MAX};
  struct Worst worst = {0};
  for (uint32_t i = 0; i < 2 * kNumSpecial + kCount; ++i)
    for (size_t j = 0; j < sizeof exponents / sizeof *exponents; ++j) {
      float x = sample(i, kCount);
      int32_t n = exponents[j];
      compare(&worst, x, (float)n, expanded_fpowi(x, n), pow(x, n));
    }
  return report("fpowi", worst, tolerance_of_powers);
}

int main(void) {
  int failed = 0;
#define CHECK(name) failed |= checkUnary(#name, expanded_##name, name);
  UNARY(CHECK)
  failed |= check_binary("atan2", expanded_atan2, atan2, tolerance_of_most);
  failed |= check_binary("powf", expanded_powf, pow, tolerance_of_powers);
  return failed | check_integer_power();
}
