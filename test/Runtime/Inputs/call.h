/* A call of layer.mlir, whose results are small integers. */

#include "layer.h"

#include <stdlib.h>
#include <string.h>

enum { TOKENS = 2000, HIDDEN = 8, EXPERTS = 4 };

typedef struct Call {
  _Alignas(MOE_ALIGNMENT) float x[TOKENS][HIDDEN];
  float experts[EXPERTS][HIDDEN][HIDDEN];
  int32_t ids[TOKENS][2];
  float scales[TOKENS][2];
  float y[TOKENS][HIDDEN];
  int32_t counts[EXPERTS];
  const void *inputs[LAYER_NUM_INPUTS];
  const void *weights[LAYER_NUM_WEIGHTS];
  void *outputs[LAYER_NUM_OUTPUTS];
  MoeForwardArgs args;
  char workspace[];
} Call;

static inline Call *make_call(int seed) {
  size_t size = 0;
  layer_workspace_size(TOKENS, &size);
  Call *call = calloc(1, sizeof(Call) + MOE_ALIGNMENT + size);
  for (int h = 0; h < HIDDEN; ++h) {
    for (int e = 0; e < EXPERTS; ++e)
      call->experts[e][h][h] = (float)(e + 1);
    for (int t = 0; t < TOKENS; ++t)
      call->x[t][h] = (float)(seed + t + h);
  }
  for (int t = 0; t < TOKENS; ++t) {
    call->ids[t][0] = t % EXPERTS;
    call->scales[t][0] = 1;
    call->scales[t][1] = 2;
  }
  call->inputs[LAYER_INPUT_HIDDEN_STATES] = call->x;
  call->inputs[LAYER_INPUT_IDS] = call->ids;
  call->inputs[LAYER_INPUT_WEIGHTS] = call->scales;
  call->weights[LAYER_WEIGHT_EXPERTS] = call->experts;
  call->outputs[LAYER_OUTPUT_OUTPUT] = call->y;
  call->outputs[LAYER_OUTPUT_COUNTS] = call->counts;
  call->args =
      (MoeForwardArgs){.struct_size = sizeof(MoeForwardArgs),
                       .num_tokens = TOKENS,
                       .inputs = call->inputs,
                       .weights = call->weights,
                       .outputs = call->outputs,
                       .workspace = call->workspace +
                                    -(uintptr_t)call->workspace % MOE_ALIGNMENT,
                       .workspace_size = size};
  return call;
}

/* Runs the call on poisoned buffers, and returns whether it is right. */
static inline int runs_right(MoeContext *context, Call *call) {
  memset(call->y, 0xff, sizeof call->y);
  memset(call->args.workspace, 0xff, call->args.workspace_size);
  if (layer_forward(context, &call->args) != MOE_SUCCESS)
    return 0;
  for (int t = 0; t < TOKENS; ++t)
    for (int h = 0; h < HIDDEN; ++h)
      if (call->y[t][h] != call->x[t][h] * (float)(t % EXPERTS + 3))
        return 0;
  return call->counts[0] == TOKENS + TOKENS / EXPERTS;
}
