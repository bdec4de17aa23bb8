#include "call.h"
#include "other.h"

#include <stdio.h>

static void report(const char *label, MoeStatus status) {
  printf("%s: %d %s\n", label, status, status ? layer_last_error() : "ok");
}

/* Calls forward after one change to a valid call. */
#define TRY(label, change)                                                     \
  do {                                                                         \
    Call *call = make_call(0);                                                 \
    change;                                                                    \
    report(label, layer_forward(context, &call->args));                        \
    free(call);                                                                \
  } while (0)

int main(void) {
  MoeContext *context;
  MoeContext *foreign;
  MoeContextOptions options = {sizeof options, .num_threads = -1};
  report("threads", layer_create(&options, &context));
  report("no result", layer_create(NULL, NULL));
  if (layer_create(NULL, &context) || other_create(NULL, &foreign))
    return 1;

  Call *valid = make_call(0);
  printf("right: %d\n", runs_right(context, valid));
  report("no context", layer_forward(NULL, &valid->args));
  report("foreign", layer_forward(foreign, &valid->args));
  printf("other's error: '%s'\n", other_last_error());
  report("no args", layer_forward(context, NULL));

  TRY("no size", call->args.struct_size = 0);
  TRY("older", (call->args.max_multiprocessors = -1,
                call->args.struct_size = offsetof(MoeForwardArgs, stream)));
  struct {
    MoeForwardArgs known;
    int64_t added;
  } newer = {valid->args, 0};
  newer.known.struct_size = sizeof newer;
  report("newer", layer_forward(context, &newer.known));
  newer.added = 1;
  report("newer, set", layer_forward(context, &newer.known));

  size_t size;
  report("size", layer_workspace_size(INT64_MAX, &size));
  TRY("negative", call->args.num_tokens = -1);
  TRY("too many", call->args.num_tokens = LAYER_MAX_TOKENS + 1);
  TRY("cap", call->args.max_multiprocessors = -1);
  TRY("no array", call->args.weights = NULL);
  TRY("null", call->inputs[LAYER_INPUT_IDS] = NULL);
  TRY("misaligned", call->weights[0] = (char *)call->experts + 2);
  TRY("any element", call->weights[0] = &call->experts[0][0][1]);
  TRY("small", --call->args.workspace_size);
  TRY("no workspace", call->args.workspace = NULL);
  TRY("in place", call->outputs[LAYER_OUTPUT_OUTPUT] = call->x);
  TRY("outputs", call->outputs[LAYER_OUTPUT_COUNTS] = call->y[TOKENS - 1]);
  TRY("workspace", call->args.workspace = call->x[1]);
  TRY("shared inputs", call->inputs[LAYER_INPUT_WEIGHTS] = call->x);

  memset((void *)valid->inputs, 0, sizeof valid->inputs);
  valid->outputs[LAYER_OUTPUT_OUTPUT] = NULL;
  valid->args.num_tokens = 0;
  report("empty", layer_forward(context, &valid->args));
  printf("count: %d\n", valid->counts[0]);

  layer_destroy(foreign);
  layer_destroy(NULL);
  other_destroy(foreign);
  layer_destroy(context);
  free(valid);
  return 0;
}
