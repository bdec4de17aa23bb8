//===- MockXla.cpp - Calls the CUDA handlers as XLA does ------------------===//
//
// It is linked with examples/tiny_layer.mlir, for the GPU.
//
//===----------------------------------------------------------------------===//

#include "moe-c/Xla.h"
#include "xla/ffi/api/c_api.h"

#include <initializer_list>
#include <stdio.h>

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" const MoeLibrary *layer_get_library();

static int32_t device;

static XLA_FFI_Api makeApi() {
  XLA_FFI_Api api = {};
  api.XLA_FFI_Error_Create = [](XLA_FFI_Error_Create_Args *args) {
    printf("error: %s\n", args->message);
    return reinterpret_cast<XLA_FFI_Error *>(&device);
  };
  api.XLA_FFI_DeviceOrdinal_Get = [](auto *args) -> XLA_FFI_Error * {
    args->device_ordinal = device;
    return nullptr;
  };
  api.XLA_FFI_Stream_Get = [](auto *args) -> XLA_FFI_Error * {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it is only ever printed.
    args->stream = reinterpret_cast<void *>(uintptr_t{0x70} + device);
    return nullptr;
  };
  return api;
}

static void printTraits(XLA_FFI_CallFrame frame) {
  XLA_FFI_Metadata metadata = {XLA_FFI_Metadata_STRUCT_SIZE};
  XLA_FFI_Metadata_Extension query = {
      {XLA_FFI_Metadata_Extension_STRUCT_SIZE, XLA_FFI_Extension_Metadata},
      &metadata};
  frame.extension_start = &query.extension_base;
  moe_xla_execute_cuda(&frame);
  if (metadata.traits & XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE)
    puts("suits command buffers");
}

int main() {
  const MoeLibrary *library = layer_get_library();
  MoeLibrary other = *library;
  if (moe_xla_add_library("tiny", library))
    return 1;
  puts(moe_xla_add_library("tiny", &other));

  size_t bytes = 0;
  library->workspace_size(5, &bytes);
  int64_t rows[] = {5, 64}, gate[] = {4, 64}, experts[] = {4, 64, 64},
          workspace[] = {static_cast<int64_t>(bytes)};
  alignas(MOE_ALIGNMENT) static char memory[5][1 << 20];
  constexpr size_t kSize = XLA_FFI_Buffer_STRUCT_SIZE;
  XLA_FFI_Buffer buffers[] = {
      {kSize, nullptr, XLA_FFI_DataType_BF16, memory[0], 2, rows},
      {kSize, nullptr, XLA_FFI_DataType_BF16, memory[1], 2, gate},
      {kSize, nullptr, XLA_FFI_DataType_BF16, memory[2], 3, experts},
      {kSize, nullptr, XLA_FFI_DataType_F32, memory[3], 2, rows},
      {kSize, nullptr, XLA_FFI_DataType_U8, memory[4], 1, workspace}};
  void *operands[] = {&buffers[0], &buffers[1], &buffers[2]};
  void *results[] = {&buffers[3], &buffers[4]};
  XLA_FFI_ArgType operandTypes[] = {
      XLA_FFI_ArgType_BUFFER, XLA_FFI_ArgType_BUFFER, XLA_FFI_ArgType_BUFFER};
  XLA_FFI_RetType resultTypes[] = {XLA_FFI_RetType_BUFFER,
                                   XLA_FFI_RetType_BUFFER};

  int32_t zero = 0;
  XLA_FFI_ByteSpan name = {"tiny", 4};
  XLA_FFI_Scalar threads = {XLA_FFI_DataType_S32, &zero};
  XLA_FFI_ByteSpan keys[] = {{"library", 7}, {"num_threads", 11}};
  XLA_FFI_ByteSpan *names[] = {&keys[0], &keys[1]};
  XLA_FFI_AttrType types[] = {XLA_FFI_AttrType_STRING, XLA_FFI_AttrType_SCALAR};
  void *values[] = {&name, &threads};

  XLA_FFI_Api api = makeApi();
  XLA_FFI_CallFrame frame = {XLA_FFI_CallFrame_STRUCT_SIZE, nullptr, &api};
  frame.args = {XLA_FFI_Args_STRUCT_SIZE, nullptr, 3, operandTypes, operands};
  frame.rets = {XLA_FFI_Rets_STRUCT_SIZE, nullptr, 2, resultTypes, results};
  frame.attrs = {XLA_FFI_Attrs_STRUCT_SIZE, nullptr, 2, types, names, values};
  printTraits(frame);
  for (int32_t next : {1, 0, 1}) {
    device = next;
    frame.stage = XLA_FFI_ExecutionStage_INITIALIZE;
    if (moe_xla_initialize_cuda(&frame))
      continue;
    printf("initialized %d\n", device);
    frame.stage = XLA_FFI_ExecutionStage_EXECUTE;
    moe_xla_execute_cuda(&frame);
  }
  return 0;
}
