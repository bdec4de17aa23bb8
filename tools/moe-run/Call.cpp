//===- Call.cpp - One forward call, ready to be made ----------------------===//

#include "Call.h"

#include "Benchmark.h"
#include "moe/Support/Files.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace llvm;
using namespace mlir::moe;

/// Repeated, it is NaN in every float type and -1 in every signed one.
static constexpr uint8_t kNanByte = 0xFF;
/// It differs from `kNanByte`, so that a stray copy of scratch shows too.
static constexpr uint8_t kGuardByte = 0xFD;
static constexpr size_t kGuardSize = 4096;

//===----------------------------------------------------------------------===//
// Setting up
//===----------------------------------------------------------------------===//

Expected<std::unique_ptr<Call>> Call::create(const Library &library,
                                             const Operands &operands,
                                             const MoeContextOptions &options) {
  std::unique_ptr<Call> call(new Call(library));
  call->numTokens = operands.numTokens;
  if (Error error = call->openDevice(options))
    return error;
  if (Error error = call->allocateResults(operands))
    return error;
  if (Error error = call->uploadOperands(operands))
    return error;
  if (Error error = call->prepareWeights())
    return error;
  return call;
}

Error Call::openDevice(const MoeContextOptions &options) {
  StringRef target = library.manifest.target;
  if (target != "cpu" && !target.starts_with("sm_"))
    return makeFileError(library.path, "has the unknown target '{0}'", target);
  // The library goes first, since it knows best why a device will not do.
  MoeContext *created = nullptr;
  if (Error error = library.check(library.api->create(&options, &created)))
    return error;
  context.reset(created);
  if (target != "cpu")
    return createCudaDevice(options.device).moveInto(device);
  device = createHostDevice();
  return Error::success();
}

Expected<const void *> Call::upload(ArrayRef<TensorView> runs,
                                    const DType &dtype) {
  size_t numElements = 0;
  for (const TensorView &run : runs)
    numElements += run.getNumElements();
  Expected<char *> buffer = device->allocate(numElements * dtype.size);
  if (!buffer)
    return buffer.takeError();

  char *next = *buffer;
  std::string converted;
  for (const TensorView &run : runs) {
    StringRef bytes = run.bytes;
    if (run.dtype != &dtype) {
      converted.resize(run.getNumElements() * dtype.size);
      convertElements(run, dtype, converted.data());
      bytes = converted;
    }
    if (Error error = device->upload(next, bytes))
      return error;
    next += bytes.size();
  }
  return *buffer;
}

Error Call::uploadOperands(const Operands &operands) {
  const Manifest &manifest = library.manifest;
  for (auto [spec, input] : zip_equal(manifest.inputs, operands.inputs))
    if (Error error =
            upload(input, *spec.dtype).moveInto(inputs.emplace_back()))
      return error;
  for (auto [spec, runs] : zip_equal(manifest.weights, operands.weights))
    if (Error error =
            upload(runs, *spec.dtype).moveInto(weights.emplace_back()))
      return error;
  return Error::success();
}

Error Call::allocateResults(const Operands &operands) {
  size_t workspaceSize = 0;
  if (Error error =
          library.check(library.api->workspace_size(numTokens, &workspaceSize)))
    return error;
  for (auto [spec, shape] :
       zip_equal(library.manifest.outputs, operands.outputShapes))
    if (Error error = allocate(outputs.emplace_back(), "'" + spec.name + "'",
                               product_of(shape) * spec.dtype->size))
      return error;
  return allocate(workspace, "the workspace", workspaceSize);
}

Error Call::prepareWeights() {
  if (Error error = allocate(prepared, "the prepared weights",
                             library.api->prepared_size()))
    return error;
  if (prepared.size == 0)
    return Error::success();
  if (Error error = device->fill(prepared.data, kNanByte, prepared.size))
    return error;
  MoePrepareArgs args = {};
  args.struct_size = sizeof(args);
  args.weights = weights.data();
  args.prepared = prepared.data;
  args.prepared_size = prepared.size;
  args.stream = device->getStream();
  return device->run([&] {
    return library.check(library.api->prepare_weights(context.get(), &args));
  });
}

//===----------------------------------------------------------------------===//
// Guarded buffers
//===----------------------------------------------------------------------===//

Error Call::allocate(GuardedBuffer &buffer, std::string name, size_t size) {
  Expected<char *> start =
      device->allocate(SaturatingAdd(size, 2 * kGuardSize));
  if (!start)
    return start.takeError();
  buffer = {std::move(name), *start + kGuardSize, size};
  for (char *guard : {*start, buffer.data + size})
    if (Error error = device->fill(guard, kGuardByte, kGuardSize))
      return error;
  return Error::success();
}

Error Call::checkGuards(const GuardedBuffer &buffer) {
  for (bool isBefore : {true, false}) {
    std::string guard(kGuardSize, '\0');
    const char *source =
        isBefore ? buffer.data - kGuardSize : buffer.data + buffer.size;
    if (Error error = device->download(guard.data(), source, kGuardSize))
      return error;
    if (guard.find_first_not_of(static_cast<char>(kGuardByte)) !=
        std::string::npos)
      return makeFileError(library.path, "wrote {0} of {1}",
                           isBefore ? "before the start" : "past the end",
                           buffer.name);
  }
  return Error::success();
}

Error Call::fillResultsWithNan() {
  for (const GuardedBuffer &output : outputs)
    if (Error error = device->fill(output.data, kNanByte, output.size))
      return error;
  return device->fill(workspace.data, kNanByte, workspace.size);
}

Expected<Call::Outputs> Call::downloadOutputs() {
  for (const GuardedBuffer *buffer : {&prepared, &workspace})
    if (Error error = checkGuards(*buffer))
      return error;
  Outputs result;
  for (const GuardedBuffer &output : outputs) {
    if (Error error = checkGuards(output))
      return error;
    std::string &bytes = result.emplace_back(output.size, '\0');
    if (Error error = device->download(bytes.data(), output.data, output.size))
      return error;
  }
  return result;
}

//===----------------------------------------------------------------------===//
// Running
//===----------------------------------------------------------------------===//

Work Call::getForward() {
  SmallVector<void *> outputData;
  for (const GuardedBuffer &output : outputs)
    outputData.push_back(output.data);
  return [this, outputData = std::move(outputData)] {
    MoeForwardArgs args = {};
    args.struct_size = sizeof(args);
    args.num_tokens = numTokens;
    args.inputs = inputs.data();
    args.weights = weights.data();
    args.outputs = outputData.data();
    args.prepared = prepared.data;
    args.workspace = workspace.data;
    args.workspace_size = workspace.size;
    args.stream = device->getStream();
    return library.check(library.api->forward(context.get(), &args));
  };
}

Expected<Call::Outputs> Call::run() {
  if (Error error = fillResultsWithNan())
    return error;
  if (Error error = device->run(getForward()))
    return error;
  return downloadOutputs();
}

Expected<double> Call::benchmark(const Outputs &expected) {
  if (Error error = fillResultsWithNan())
    return error;
  Expected<double> seconds = measureMedian(*device, getForward());
  if (!seconds)
    return seconds.takeError();
  Expected<Outputs> replayed = downloadOutputs();
  if (!replayed)
    return replayed.takeError();
  if (*replayed != expected)
    return makeFileError(library.path,
                         "gave other bits when the same call was repeated");
  return *seconds;
}
