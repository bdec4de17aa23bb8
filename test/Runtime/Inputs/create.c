// Creates a context, of the variant that is given or else the best.

#include "layer.h"

#include <stdio.h>

int main(int argc, char **argv) {
  MoeContextOptions options = {.struct_size = sizeof options,
                               .variant = argc > 1 ? argv[1] : NULL};
  MoeContext *context = NULL;
  if (layer_create(&options, &context) != MOE_SUCCESS)
    puts(layer_last_error());
  layer_destroy(context);
  return 0;
}
