// A library that copies its inputs and weights to its outputs, which shows what
// moe-run gave it. The environment variable FAULT makes it misbehave.

#include "moe-c/Runtime.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#ifndef FLOAT
#define FLOAT bf16
#endif
#ifndef VERSION
#define VERSION MOE_FORMAT_VERSION
#endif
#ifndef MESH
#define MESH
#endif
#define QUOTE(...) #__VA_ARGS__
#define EXPAND_AND_QUOTE(...) QUOTE(__VA_ARGS__)
#define FLOAT_NAME EXPAND_AND_QUOTE(FLOAT)

#ifdef GPU
#define TARGET "sm_90a"
int cuMemcpyDtoDAsync_v2(void *target, const void *source, size_t size,
                         void *stream);
#define COPY cuMemcpyDtoDAsync_v2
#else
#define TARGET "cpu"
#define COPY(target, source, size, stream) memmove(target, source, size)
#endif

enum { kWorkspaceSize = 24, kStackSize = 16, kBiasSize = 4 };

static const char *manifest(void) {
  // clang-format off
  return EXPAND_AND_QUOTE({
    "format_version": 1, "target": TARGET, "prefix": "echo", "layer": 1, MESH
    "inputs": [
      {"name": "hidden_states", "dtype": FLOAT_NAME, "shape": [-1, 2]},
      {"name": "ids", "dtype": "i32", "shape": [-1, 1]}],
    "weights": [
      {"name": "experts", "dtype": FLOAT_NAME, "shape": [2, 2, 2],
       "checkpoint": ["l{layer}.e{expert}.a", "l{layer}.e{expert}.b"]},
      {"name": "stack", "dtype": "f32", "shape": [2, 2, 1],
       "checkpoint": ["a", "b"]},
      {"name": "bias", "dtype": "f32", "shape": [1]}],
    "outputs": [
      {"name": "output", "dtype": FLOAT_NAME, "shape": [-1, 2]},
      {"name": "ids", "dtype": "i32", "shape": [-1, 1]},
      {"name": "experts", "dtype": FLOAT_NAME, "shape": [2, 2, 2]},
      {"name": "stack", "dtype": "f32", "shape": [2, 2, 1]},
      {"name": "bias", "dtype": "f32", "shape": [1]}]});
  // clang-format on
}

static int hasFault(const char *name) {
  const char *fault = getenv("FAULT");
  return fault && strcmp(fault, name) == 0;
}

static const char *lastError(void) { return "it was told to fail"; }

static MoeStatus create(const MoeContextOptions *options,
                        MoeContext **context) {
  *context = NULL;
  return MOE_SUCCESS;
}

static void destroy(MoeContext *context) {}

static MoeStatus workspaceSize(int64_t numTokens, size_t *size) {
  *size = kWorkspaceSize;
  return MOE_SUCCESS;
}

static size_t preparedSize(void) { return kBiasSize; }

static MoeStatus prepareWeights(MoeContext *context,
                                const MoePrepareArgs *args) {
  COPY(args->prepared, args->weights[2], kBiasSize, args->stream);
  return MOE_SUCCESS;
}

static MoeStatus forward(MoeContext *context, const MoeForwardArgs *args) {
  static int calls = 0;
  int isRepeat = calls++ > 0;
  if (hasFault("status"))
    return MOE_INVALID_ARGUMENT;
  if (hasFault("dies"))
    raise(SIGKILL);
  if (hasFault("not-capturable") && calls == 2)
    return MOE_NOT_CAPTURABLE;

  size_t floatSize = strcmp(FLOAT_NAME, "f32") == 0 ? 4 : 2;
  size_t tokens = args->num_tokens;
  const void *sources[] = {args->inputs[0], args->inputs[1], args->weights[0],
                           args->weights[1], args->prepared};
  size_t sizes[] = {tokens * 2 * floatSize, tokens * 4, 8 * floatSize,
                    kStackSize, kBiasSize};
  char *output = (char *)args->outputs[0];
  char *workspace = (char *)args->workspace;
  if (hasFault("after-output"))
    COPY(output + sizes[0], workspace, 1, args->stream);
  if (hasFault("before-workspace"))
    COPY(workspace - 1, workspace, 1, args->stream);
  if (hasFault("unwritten") || (hasFault("unwritten-later") && isRepeat))
    sizes[0] -= floatSize;
  if (hasFault("reads-workspace"))
    sources[0] = workspace;

  for (int i = 0; i < 5; ++i)
    if (sizes[i] > 0)
      COPY(args->outputs[i], sources[i], sizes[i], args->stream);
  return MOE_SUCCESS;
}

const MoeLibrary *moe_get_library(void) {
  static const MoeLibrary library = {sizeof(MoeLibrary),
                                     VERSION,
                                     manifest,
                                     lastError,
                                     create,
                                     destroy,
                                     workspaceSize,
                                     preparedSize,
                                     prepareWeights,
                                     forward};
  return &library;
}
