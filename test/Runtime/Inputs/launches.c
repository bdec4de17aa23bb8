/* The buffers are on the device, so made-up addresses do for the mock. */

#include "layer.h"

#include <stdio.h>
#include <stdlib.h>

static MoeStatus report(const char *label, MoeStatus status) {
  printf("%s: %d %s\n", label, status, status ? layer_last_error() : "ok");
  return status;
}

int main(int argc, char **argv) {
  int device = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 1;
  MoeContextOptions options = {sizeof options, device};
  MoeContext *context;
  if (report("create", layer_create(&options, &context)))
    return context != NULL;

  MoeForwardArgs args = {.struct_size = sizeof args,
                         .num_tokens = 200,
                         .inputs = (const void *[]){(void *)0x10000},
                         .weights = (const void *[]){(void *)0x1000},
                         .outputs = (void *[]){(void *)0x20000},
                         .stream = (void *)0x7};
  report("forward", layer_forward(context, &args));
  args.max_multiprocessors = 100;
  report("capped", layer_forward(context, &args));
  args.num_tokens = 0;
  report("empty", layer_forward(context, &args));
  layer_destroy(context);
  return 0;
}
