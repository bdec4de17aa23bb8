/* Links a layer that was compiled for the CPU, and runs it:
 *
 *   moe-compile examples/tiny_layer.mlir --target=cpu -o layer.so
 *   cc -I. examples/run_layer.c layer.so -Wl,-rpath,. -o run_layer
 *   ./run_layer
 */

#include "layer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TOKENS = 4, EXPERTS = 4, HIDDEN = 64 };

/* A bf16 is the upper half of a float. */
static uint16_t to_bf16(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return (uint16_t)(bits >> 16);
}

static void check(MoeStatus status) {
  if (status != MOE_SUCCESS) {
    fprintf(stderr, "error: %s\n", layer_last_error());
    exit(1);
  }
}

static _Alignas(MOE_ALIGNMENT) uint16_t x[TOKENS][HIDDEN];
static _Alignas(MOE_ALIGNMENT) uint16_t gate[EXPERTS][HIDDEN];
static _Alignas(MOE_ALIGNMENT) uint16_t experts[EXPERTS][HIDDEN][HIDDEN];
static _Alignas(MOE_ALIGNMENT) float y[TOKENS][HIDDEN];

int main(void) {
  /* Token t prefers expert t, and expert e multiplies by e + 1. */
  for (int e = 0; e < EXPERTS; ++e) {
    x[e][e] = gate[e][e] = to_bf16(1);
    for (int h = 0; h < HIDDEN; ++h)
      experts[e][h][h] = to_bf16((float)e + 1);
  }

  MoeContext *context;
  check(layer_create(NULL, &context));

  MoeForwardArgs args = {.struct_size = sizeof args, .num_tokens = TOKENS};
  args.inputs = (const void *[]){[LAYER_INPUT_HIDDEN_STATES] = x};
  args.weights = (const void *[]){[LAYER_WEIGHT_GATE] = gate,
                                  [LAYER_WEIGHT_EXPERTS] = experts};
  args.outputs = (void *[]){[LAYER_OUTPUT_OUTPUT] = y};
  check(layer_workspace_size(TOKENS, &args.workspace_size));
  args.workspace = aligned_alloc(MOE_ALIGNMENT, args.workspace_size);
  check(layer_forward(context, &args));

  for (int t = 0; t < TOKENS; ++t)
    printf("token %d: %.3f\n", t, y[t][t]);
  free(args.workspace);
  layer_destroy(context);
  return 0;
}
