/* A host's side of the calls in stream.mlir: its stream, and its errors. */

#include "moe-c/Runtime.h"

#include <stdio.h>

MoeStatus layer0_create(const MoeContextOptions *options, MoeContext **context);
extern MoeContext *layer0_context;
void run(void);

void *current_stream(void) { return (void *)0x7; }

void report(MoeStatus status, const char *message) {
  printf("reported %d: %s\n", status, message);
}

/* An argument chooses device 1. */
int main(int argc, char **argv) {
  MoeContextOptions options = {.struct_size = sizeof options, .device = 1};
  if (argc > 1 && layer0_create(&options, &layer0_context) != MOE_SUCCESS)
    return 2;
  run();
  run();
  puts("survived");
  return 0;
}
