/* One call of any layer, with made-up addresses that do for the mock. */

#include "layer.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static void *reserve(void) {
  static uintptr_t next;
  next += (uintptr_t)1 << 40;
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): nothing reads from it. */
  return (void *)next;
}

int main(int argc, char **argv) {
  MoeContext *context;
  if (argc != 2 || layer_create(NULL, &context))
    return 1;

  const void *inputs[LAYER_NUM_INPUTS], *weights[LAYER_NUM_WEIGHTS];
  void *outputs[LAYER_NUM_OUTPUTS];
  for (int i = 0; i < LAYER_NUM_INPUTS; ++i)
    inputs[i] = reserve();
  for (int i = 0; i < LAYER_NUM_WEIGHTS; ++i)
    weights[i] = reserve();
  for (int i = 0; i < LAYER_NUM_OUTPUTS; ++i)
    outputs[i] = reserve();
  MoeForwardArgs args = {.struct_size = sizeof args,
                         .num_tokens = strtol(argv[1], NULL, 10),
                         .inputs = inputs,
                         .weights = weights,
                         .outputs = outputs};
  args.prepared = reserve();
  args.workspace = reserve();
  layer_workspace_size(args.num_tokens, &args.workspace_size);

  puts("begin");
  MoeStatus status = layer_forward(context, &args);
  puts("end");
  layer_destroy(context);
  return status;
}
