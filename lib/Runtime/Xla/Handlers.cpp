//===- Handlers.cpp - From XLA's buffers to a library's call --------------===//

#include "Registry.h"
#include "moe-c/Xla.h"
#include "moe/Support/Files.h"
#include "xla/ffi/api/ffi.h"
#include "llvm/ADT/STLExtras.h"

using namespace llvm;
using namespace mlir::moe;
namespace ffi = xla::ffi;

//===----------------------------------------------------------------------===//
// Buffers
//===----------------------------------------------------------------------===//

/// As a manifest spells it.
static StringRef getTypeName(const ffi::AnyBuffer &buffer) {
  static constexpr std::pair<ffi::DataType, StringLiteral> kNames[] = {
      {ffi::BF16, "bf16"},       {ffi::F16, "f16"},        {ffi::F32, "f32"},
      {ffi::F8E4M3FN, "f8e4m3"}, {ffi::F8E8M0FNU, "e8m0"}, {ffi::U8, "u8"},
      {ffi::S32, "i32"},         {ffi::S64, "i64"}};
  for (auto [type, name] : kNames)
    if (type == buffer.element_type())
      return name;
  return "of another type";
}

static ArrayRef<int64_t> getShape(const ffi::AnyBuffer &buffer) {
  return {buffer.dimensions().begin(), buffer.dimensions().size()};
}

/// Any leading dimensions count tokens. Returns nothing if the rows differ.
static std::optional<int64_t> countTokens(const TensorSpec &spec,
                                          ArrayRef<int64_t> shape) {
  ArrayRef<int64_t> row = ArrayRef(spec.shape).drop_front();
  if (shape.take_back(row.size()) != row)
    return std::nullopt;
  return product_of(shape.drop_back(row.size()));
}

/// Checks all that the library cannot see in a pointer.
static Error checkBuffer(const Library &library, const TensorSpec &spec,
                         const ffi::AnyBuffer &buffer, int64_t tokens) {
  ArrayRef<int64_t> shape = getShape(buffer);
  if (getTypeName(buffer) == spec.dtype->name &&
      (spec.hasTokens() ? countTokens(spec, shape) == tokens
                        : shape == ArrayRef(spec.shape)))
    return Error::success();
  Shape wanted = spec.shape;
  if (spec.hasTokens())
    wanted.front() = tokens;
  return makeFileError(library.path, "'{0}' is {1} {2}, but must be {3} {4}",
                       spec.name, getTypeName(buffer), formatShape(shape),
                       spec.dtype->name, formatShape(wanted));
}

/// Returns the operands and then the results.
static SmallVector<ffi::AnyBuffer, 16> getBuffers(ffi::RemainingArgs operands,
                                                  ffi::RemainingRets results) {
  SmallVector<ffi::AnyBuffer, 16> buffers;
  for (size_t i = 0; i < operands.size(); ++i)
    if (auto buffer = operands.get<ffi::AnyBuffer>(i); buffer.has_value())
      buffers.push_back(*buffer);
  for (size_t i = 0; i < results.size(); ++i)
    if (auto buffer = results.get<ffi::AnyBuffer>(i); buffer.has_value())
      buffers.push_back(**buffer);
  return buffers;
}

//===----------------------------------------------------------------------===//
// The call
//===----------------------------------------------------------------------===//

static Error forward(StringRef name, Place place, void *stream,
                     ffi::RemainingArgs operands, ffi::RemainingRets results) {
  Expected<Instance> instance = getInstance(name, place);
  if (!instance)
    return instance.takeError();
  const Library &library = *instance->library;
  const Manifest &manifest = library.manifest;
  size_t numOperands = manifest.inputs.size() + manifest.weights.size();
  size_t numResults = manifest.outputs.size() + 1;
  auto buffers = getBuffers(operands, results);
  if (operands.size() != numOperands ||
      buffers.size() != numOperands + numResults)
    return makeFileError(library.path,
                         "takes {0} operands and {1} results, of which the "
                         "last is the workspace, but was given {2} and {3}",
                         numOperands, numResults, operands.size(),
                         results.size());
  ffi::AnyBuffer workspace = buffers.pop_back_val();
  if (workspace.element_type() != ffi::U8)
    return makeFileError(library.path, "the workspace is {0}, but must be u8",
                         getTypeName(workspace));

  int64_t tokens = countTokens(manifest.inputs.front(), getShape(buffers[0]))
                       .value_or(TensorSpec::kTokens);
  SmallVector<void *, 16> pointers;
  for (auto [spec, buffer] :
       zip_equal(concat<const TensorSpec>(manifest.inputs, manifest.weights,
                                          manifest.outputs),
                 buffers)) {
    if (Error error = checkBuffer(library, spec, buffer, tokens))
      return error;
    pointers.push_back(buffer.untyped_data());
  }

  MoeForwardArgs args = {};
  args.struct_size = sizeof(args);
  args.num_tokens = tokens;
  args.inputs = pointers.data();
  args.weights = pointers.data() + manifest.inputs.size();
  args.outputs = pointers.data() + numOperands;
  args.workspace = workspace.untyped_data();
  args.workspace_size = workspace.size_bytes();
  args.stream = stream;
  return library.check(library.api->forward(instance->context, &args));
}

static ffi::Error report(Error error) {
  if (!error)
    return ffi::Error::Success();
  return {ffi::ErrorCode::kFailedPrecondition, toString(std::move(error))};
}

static ffi::Error executeOnCPU(std::string_view name, int32_t numThreads,
                               ffi::RemainingArgs operands,
                               ffi::RemainingRets results) {
  return report(forward(name, {/*isCPU=*/true, /*device=*/0, numThreads},
                        /*stream=*/nullptr, operands, results));
}

static ffi::Error initializeOnGPU(std::string_view name, int32_t numThreads,
                                  ffi::RemainingArgs, ffi::RemainingRets,
                                  int32_t device) {
  return report(
      getInstance(name, {/*isCPU=*/false, device, numThreads}).takeError());
}

static ffi::Error executeOnGPU(std::string_view name, int32_t numThreads,
                               ffi::RemainingArgs operands,
                               ffi::RemainingRets results, int32_t device,
                               void *stream) {
  return report(forward(name, {/*isCPU=*/false, device, numThreads}, stream,
                        operands, results));
}

//===----------------------------------------------------------------------===//
// The interface
//===----------------------------------------------------------------------===//

template <ffi::ExecutionStage stage = ffi::ExecutionStage::kExecute>
static auto bindCall() {
  return ffi::Ffi::Bind<stage>()
      .template Attr<std::string_view>("library")
      .template Attr<int32_t>("num_threads")
      .RemainingArgs()
      .RemainingRets();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(moe_xla_execute_cpu, executeOnCPU, bindCall());

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    moe_xla_initialize_cuda, initializeOnGPU,
    bindCall<ffi::ExecutionStage::kInitialize>().Ctx<ffi::DeviceOrdinal>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    moe_xla_execute_cuda, executeOnGPU,
    bindCall().Ctx<ffi::DeviceOrdinal>().Ctx<ffi::PlatformStream<void *>>(),
    {ffi::Traits::kCmdBufferCompatible});

const char *moe_xla_add_library(const char *name, const MoeLibrary *library) {
  if (!name || !library)
    return "the name or the library is null";
  thread_local std::string message;
  message = toString(addLibrary(name, library));
  return message.empty() ? nullptr : message.c_str();
}
