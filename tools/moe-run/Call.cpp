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

Call::Call(const Library &library, const Ranks &ranks, const Operands &operands)
    : library(library), ranks(ranks), operands(operands),
      context(nullptr, library.api->destroy), numTokens(operands.numTokens) {
  if (ArrayRef<int64_t> counts = operands.rankTokens; !counts.empty()) {
    firstToken = sum_of(counts.take_front(ranks.getIndex()));
    numTokens = counts[ranks.getIndex()];
  }
}

Error Call::load(const MoeContextOptions &options) {
  if (Error error = openDevice(options))
    return error;
  if (Error error = allocateResults())
    return error;
  if (Error error = uploadInputs())
    return error;
  if (Error error = uploadWeights())
    return error;
  return prepareWeights();
}

Error Call::connect() {
  if (ranks.getCount() == 1)
    return Error::success();
  return device->connect(ranks, library.manifest.mesh).moveInto(communicators);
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

Expected<char *> Call::allocateBytes(const Twine &name, size_t size) {
  Expected<char *> buffer = device->allocate(size);
  if (buffer)
    return buffer;
  return makeFileError(library.path, "has no room for {0}: {1}", name.str(),
                       toString(buffer.takeError()));
}

Expected<const void *> Call::upload(ArrayRef<TensorView> runs,
                                    const TensorSpec &spec) {
  const DType &dtype = *spec.dtype;
  size_t numElements = 0;
  for (const TensorView &run : runs)
    numElements += run.getNumElements();
  Expected<char *> buffer =
      allocateBytes("'" + spec.name + "'", numElements * dtype.size);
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

/// The elements of one token, or of a whole tensor that has no tokens.
static int64_t countRowElements(const TensorSpec &spec) {
  return product_of(ArrayRef(spec.shape).drop_front(spec.hasTokens() ? 1 : 0));
}

Error Call::uploadInputs() {
  for (auto [spec, all] : zip_equal(library.manifest.inputs, operands.inputs)) {
    size_t rowBytes = countRowElements(spec) * all.dtype->size;
    StringRef own =
        all.bytes.substr(firstToken * rowBytes, numTokens * rowBytes);
    if (Error error = upload(TensorView{all.dtype, {}, own}, spec)
                          .moveInto(inputs.emplace_back()))
      return error;
  }
  return Error::success();
}

Error Call::uploadWeights() {
  const Manifest &manifest = library.manifest;
  ShardOwner owner = {manifest.mesh, ranks.getIndex(), operands.placement};
  for (auto [spec, runs] : zip_equal(manifest.weights, operands.weights)) {
    std::string storage;
    if (Error error = upload(getOwnPart(spec, runs, owner, storage), spec)
                          .moveInto(weights.emplace_back()))
      return error;
  }
  return Error::success();
}

Error Call::allocateResults() {
  int64_t mostTokens = operands.rankTokens.empty()
                           ? numTokens
                           : *max_element(operands.rankTokens);
  size_t workspaceSize = 0;
  if (Error error = library.check(
          library.api->workspace_size(mostTokens, &workspaceSize)))
    return error;
  for (const TensorSpec &spec : library.manifest.outputs) {
    int64_t rows = spec.hasTokens() ? numTokens : 1;
    if (Error error =
            allocate(outputs.emplace_back(), "'" + spec.name + "'",
                     rows * countRowElements(spec) * spec.dtype->size))
      return error;
  }
  return allocate(workspace, "the workspace", workspaceSize);
}

Error Call::prepareWeights() {
  if (Error error = allocate(prepared, "the prepared weights",
                             library.api->prepared_size()))
    return error;
  if (prepared.size == 0)
    return Error::success();
  if (Error error = fillWithNan(prepared))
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
      allocateBytes(name, SaturatingAdd(size, 2 * kGuardSize));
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

Error Call::fillWithNan(const GuardedBuffer &buffer) {
  return fillsWithNan ? device->fill(buffer.data, kNanByte, buffer.size)
                      : Error::success();
}

Error Call::fillResultsWithNan() {
  for (const GuardedBuffer &output : outputs)
    if (Error error = fillWithNan(output))
      return error;
  return fillWithNan(workspace);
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
    args.communicator = communicators.all;
    args.tp_communicator = communicators.tp;
    args.ep_communicator = communicators.ep;
    if (!operands.rankTokens.empty())
      args.rank_tokens = operands.rankTokens.data();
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
  Expected<double> seconds = measureMedian(ranks, *device, getForward());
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
