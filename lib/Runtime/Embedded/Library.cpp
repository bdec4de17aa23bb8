//===- Library.cpp - The interface of an emitted library ------------------===//
//
// Checks each call, and passes it on to the target.
//
//===----------------------------------------------------------------------===//

#include "Device.h"
#include "Ranks.h"
#include "moe/Runtime/Generated.h"

#include <alloca.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

using namespace moe::library;

struct MoeContext {
  /// Tells this library's contexts from another's, so it must stay first.
  const void *owner;
  Device *device;
  /// Null unless the layer is sharded.
  Transport *transport;
};

/// Only its address matters. Were it constant, a linker could merge it.
static char thisLibrary;

static thread_local char lastError[2048];

MoeStatus moe::library::fail(MoeStatus status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(lastError, sizeof(lastError), format, arguments);
  va_end(arguments);
  return status;
}

#define REFUSE(...) fail(MOE_INVALID_ARGUMENT, __VA_ARGS__)

//===----------------------------------------------------------------------===//
// Checks
//===----------------------------------------------------------------------===//

/// Copies a struct of any version. What an older one lacks is zero; what a
/// newer one adds must be.
template <typename Struct>
static MoeStatus readStruct(const char *name, const Struct *given,
                            Struct &copy) {
  constexpr size_t kMaxSize = 4096;
  if (!given)
    return REFUSE("the %s are null", name);
  size_t size = given->struct_size;
  if (size == 0 || size > kMaxSize || size % alignof(Struct) != 0)
    return REFUSE("struct_size is %zu, but sizeof(%s) is %zu", size, name,
                  sizeof(Struct));
  const char *bytes = reinterpret_cast<const char *>(given);
  for (size_t offset = sizeof(Struct); offset < size; ++offset) {
    if (bytes[offset] != 0)
      return REFUSE("%s sets a field at byte %zu, but this library knows only "
                    "the first %zu bytes",
                    name, offset, sizeof(Struct));
  }
  copy = {};
  memcpy(&copy, given, size < sizeof(Struct) ? size : sizeof(Struct));
  return MOE_SUCCESS;
}

static MoeStatus checkContext(const MoeContext *context) {
  if (!context)
    return REFUSE("the context is null");
  if (context->owner != &thisLibrary)
    return REFUSE("the context was created by another library");
  return MOE_SUCCESS;
}

static MoeStatus checkTokens(int64_t numTokens) {
  if (numTokens < 0 || numTokens > moeMaxTokens)
    return REFUSE("num_tokens is %" PRId64 ", but must be from 0 to %" PRId64,
                  numTokens, moeMaxTokens);
  return MOE_SUCCESS;
}

static MoeStatus findForcedVariant(const MoeContextOptions &options,
                                   const MoeVariant *&forced) {
  const char *name = options.variant ? options.variant : getenv("MOE_VARIANT");
  if (!name || !*name)
    return MOE_SUCCESS;
  char names[128] = "";
  for (forced = moeVariants; forced < moeVariants + moeVariantCount; ++forced) {
    if (strcmp(forced->name, name) == 0)
      return MOE_SUCCESS;
    size_t length = strlen(names);
    snprintf(names + length, sizeof(names) - length, " %s", forced->name);
  }
  return REFUSE("%s is '%s', but this library has only:%s",
                options.variant ? "the variant" : "MOE_VARIANT", name, names);
}

/// Callers ask without a context, so the size must serve every variant.
static size_t getWorkspaceSize(int64_t numTokens) {
  // GPUs compare their variants in the workspace.
  int64_t most =
      mustShareVariant() ? moe::countRanks(moeMesh) * sizeof(int64_t) : 0;
  for (int32_t i = 0; i < moeVariantCount; ++i) {
    int64_t size = moeVariants[i].getWorkspaceSize(numTokens);
    most = size > most ? size : most;
  }
  return most;
}

namespace {
/// The memory that a call uses of one buffer.
struct Buffer {
  uintptr_t getAddress() const { return reinterpret_cast<uintptr_t>(data); }

  bool overlaps(const Buffer &other) const {
    return bytes > 0 && other.bytes > 0 &&
           (getAddress() - other.getAddress() < other.bytes ||
            other.getAddress() - getAddress() < bytes);
  }

  const char *kind;
  const char *name;
  const void *data;
  size_t bytes;
  int64_t alignment;
  bool isWritten;
};
} // namespace

/// Describes the tensors of one role, from the caller's array of pointers.
static MoeStatus describeTensors(MoeRole role, const void *const *pointers,
                                 int64_t numTokens, Buffer *buffers) {
  const char *kind = role == MoeRole::Input    ? "input"
                     : role == MoeRole::Weight ? "weight"
                                               : "output";
  for (int32_t i = 0; i < moeTensorCount; ++i) {
    const MoeTensor &tensor = moeTensors[i];
    if (tensor.role != role)
      continue;
    if (!pointers)
      return REFUSE("the array of %ss is null, but must point to '%s'", kind,
                    tensor.name);
    size_t bytes = tensor.fixedBytes + numTokens * tensor.tokenBytes;
    buffers[i] = {kind,  tensor.name,      pointers[tensor.index],
                  bytes, tensor.alignment, role == MoeRole::Output};
  }
  return MOE_SUCCESS;
}

static MoeStatus checkBuffer(const Buffer *buffers, int32_t index) {
  const Buffer &buffer = buffers[index];
  if (buffer.bytes == 0)
    return MOE_SUCCESS;
  if (!buffer.data)
    return REFUSE("%s '%s' is null, but must hold %zu bytes", buffer.kind,
                  buffer.name, buffer.bytes);
  if (buffer.getAddress() % buffer.alignment != 0)
    return REFUSE("%s '%s' is at %p, but must be aligned to %" PRId64 " bytes",
                  buffer.kind, buffer.name, buffer.data, buffer.alignment);
  for (int32_t i = 0; i < index; ++i) {
    const Buffer &other = buffers[i];
    if ((buffer.isWritten || other.isWritten) && buffer.overlaps(other))
      return REFUSE("%s '%s' (%zu bytes at %p) overlaps %s '%s' (%zu bytes at "
                    "%p)",
                    buffer.kind, buffer.name, buffer.bytes, buffer.data,
                    other.kind, other.name, other.bytes, other.data);
  }
  return MOE_SUCCESS;
}

//===----------------------------------------------------------------------===//
// The interface. The compiler replaces `moe_prefix` by the library's prefix.
//===----------------------------------------------------------------------===//

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

const char *moe_prefix_manifest() { return moeManifest; }

const char *moe_prefix_last_error() { return lastError; }

MoeStatus moe_prefix_create(const MoeContextOptions *given,
                            MoeContext **result) {
  if (!result)
    return REFUSE("the pointer that receives the context is null");
  *result = nullptr;
  MoeContextOptions options = {};
  if (given)
    MOE_RETURN_IF_FAILED(readStruct("MoeContextOptions", given, options));

  const MoeVariant *forced = nullptr;
  MOE_RETURN_IF_FAILED(findForcedVariant(options, forced));

  auto *context = static_cast<MoeContext *>(calloc(1, sizeof(MoeContext)));
  if (!context)
    return fail(MOE_OUT_OF_RESOURCES, "out of host memory");
  MoeStatus status =
      isSharded() ? createTransport(options, context->transport) : MOE_SUCCESS;
  if (status == MOE_SUCCESS)
    status = createDevice(options, forced, context->device);
  if (status != MOE_SUCCESS) {
    free(context->transport);
    free(context);
    return status;
  }
  context->owner = &thisLibrary;
  *result = context;
  return MOE_SUCCESS;
}

void moe_prefix_destroy(MoeContext *context) {
  if (!context || checkContext(context) != MOE_SUCCESS)
    return;
  destroyDevice(context->device);
  free(context->transport);
  free(context);
}

MoeStatus moe_prefix_workspace_size(int64_t numTokens, size_t *size) {
  if (!size)
    return REFUSE("the pointer that receives the size is null");
  MOE_RETURN_IF_FAILED(checkTokens(numTokens));
  *size = getWorkspaceSize(numTokens);
  return MOE_SUCCESS;
}

// Kernels read the weights as they are in each call, so nothing can go stale.
size_t moe_prefix_prepared_size() { return 0; }

MoeStatus moe_prefix_prepare_weights(MoeContext *context,
                                     const MoePrepareArgs *) {
  return checkContext(context);
}

MoeStatus moe_prefix_forward(MoeContext *context, const MoeForwardArgs *given) {
  MoeForwardArgs args;
  MOE_RETURN_IF_FAILED(checkContext(context));
  MOE_RETURN_IF_FAILED(readStruct("MoeForwardArgs", given, args));
  int64_t tokens = args.num_tokens;
  MOE_RETURN_IF_FAILED(checkTokens(tokens));
  if (args.max_multiprocessors < 0)
    return REFUSE("max_multiprocessors is %" PRId64 ", but must be at least 0",
                  args.max_multiprocessors);
  Rank rank = {context->transport, &args, /*mostTokens=*/tokens, /*index=*/0};
  if (isSharded())
    MOE_RETURN_IF_FAILED(findMostTokens(args, rank.mostTokens));
  size_t workspaceSize = getWorkspaceSize(rank.mostTokens);
  if (args.workspace_size < workspaceSize)
    return REFUSE("workspace_size is %zu, but %" PRId64
                  " tokens need %zu bytes",
                  args.workspace_size, rank.mostTokens, workspaceSize);

  int32_t numBuffers = moeTensorCount + 1;
  auto *buffers = static_cast<Buffer *>(alloca(numBuffers * sizeof(Buffer)));
  MOE_RETURN_IF_FAILED(
      describeTensors(MoeRole::Input, args.inputs, tokens, buffers));
  MOE_RETURN_IF_FAILED(
      describeTensors(MoeRole::Weight, args.weights, tokens, buffers));
  MOE_RETURN_IF_FAILED(
      describeTensors(MoeRole::Output, args.outputs, tokens, buffers));
  buffers[moeTensorCount] = {"buffer",      "workspace",   args.workspace,
                             workspaceSize, MOE_ALIGNMENT, /*isWritten=*/true};

  auto *pointers = static_cast<void **>(alloca(numBuffers * sizeof(void *)));
  for (int32_t i = 0; i < numBuffers; ++i) {
    MOE_RETURN_IF_FAILED(checkBuffer(buffers, i));
    pointers[i] = const_cast<void *>(buffers[i].data);
  }
  return runAsRank(rank, *context->device,
                   {tokens, pointers, args.stream, args.max_multiprocessors});
}

const MoeLibrary *moe_prefix_get_backward() {
  return moeGetBackward ? moeGetBackward() : nullptr;
}

const MoeLibrary *moe_prefix_get_library() {
  static constexpr MoeLibrary kLibrary = {
      sizeof(MoeLibrary),         MOE_FORMAT_VERSION,
      moe_prefix_manifest,        moe_prefix_last_error,
      moe_prefix_create,          moe_prefix_destroy,
      moe_prefix_workspace_size,  moe_prefix_prepared_size,
      moe_prefix_prepare_weights, moe_prefix_forward,
      moe_prefix_get_backward};
  return &kLibrary;
}
}
// NOLINTEND(readability-identifier-naming)
