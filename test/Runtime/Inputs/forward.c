/* Calls any layer once for each pair of arguments: a token count and a stream.
 * Made-up addresses and streams do for the mock. */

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
  if (argc % 2 != 1 || layer_create(NULL, &context))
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
                         .inputs = inputs,
                         .weights = weights,
                         .outputs = outputs};
  args.workspace = reserve();

  MoeStatus status = MOE_SUCCESS;
  for (int i = 1; i < argc && !status; i += 2) {
    args.num_tokens = strtol(argv[i], NULL, 10);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is only ever printed. */
    args.stream = (void *)strtol(argv[i + 1], NULL, 10);
    layer_workspace_size(args.num_tokens, &args.workspace_size);
    puts("begin");
    status = layer_forward(context, &args);
    puts(status ? layer_last_error() : "end");
  }
  layer_destroy(context);
  return status;
}
