/* Links a layer that was compiled for the GPU, and runs it on a stream:
 *
 *   moe-compile examples/tiny_layer.mlir --target=sm_90a -o layer.so
 *   nvcc -I. examples/run_layer_cuda.c layer.so -Xlinker -rpath=. -o run_layer
 *   ./run_layer
 */

#include "layer.h"

#include <cuda_runtime_api.h>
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

static void check_cuda(cudaError_t error) {
  if (error != cudaSuccess) {
    fprintf(stderr, "error: %s\n", cudaGetErrorString(error));
    exit(1);
  }
}

/* Allocates on the device, and copies `data` there unless it is null. */
static void *to_device(const void *data, size_t size) {
  void *buffer;
  check_cuda(cudaMalloc(&buffer, size));
  if (data)
    check_cuda(cudaMemcpy(buffer, data, size, cudaMemcpyHostToDevice));
  return buffer;
}

static uint16_t x[TOKENS][HIDDEN];
static uint16_t gate[EXPERTS][HIDDEN];
static uint16_t experts[EXPERTS][HIDDEN][HIDDEN];
static float y[TOKENS][HIDDEN];

int main(void) {
  /* Token t prefers expert t, and expert e multiplies by e + 1. */
  for (int e = 0; e < EXPERTS; ++e) {
    x[e][e] = gate[e][e] = to_bf16(1);
    for (int h = 0; h < HIDDEN; ++h)
      experts[e][h][h] = to_bf16((float)e + 1);
  }

  MoeContextOptions options = {.struct_size = sizeof options, .device = 0};
  MoeContext *context;
  check(layer_create(&options, &context));
  cudaStream_t stream;
  check_cuda(cudaStreamCreate(&stream));

  const void *weights[LAYER_NUM_WEIGHTS];
  weights[LAYER_WEIGHT_GATE] = to_device(gate, sizeof gate);
  weights[LAYER_WEIGHT_EXPERTS] = to_device(experts, sizeof experts);

  MoeForwardArgs args = {.struct_size = sizeof args, .num_tokens = TOKENS};
  args.inputs = (const void *[]){to_device(x, sizeof x)};
  args.weights = weights;
  args.outputs = (void *[]){to_device(NULL, sizeof y)};
  check(layer_workspace_size(TOKENS, &args.workspace_size));
  args.workspace = to_device(NULL, args.workspace_size);
  args.stream = stream;
  check(layer_forward(context, &args));

  check_cuda(cudaStreamSynchronize(stream));
  check_cuda(cudaMemcpy(y, args.outputs[0], sizeof y, cudaMemcpyDeviceToHost));
  for (int t = 0; t < TOKENS; ++t)
    printf("token %d: %.3f\n", t, y[t][t]);
  layer_destroy(context);
  return 0;
}
