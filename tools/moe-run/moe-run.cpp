//===- moe-run.cpp - Runs, checks and times an emitted library ------------===//

#include "Call.h"
#include "Compare.h"
#include "Library.h"
#include "Operands.h"
#include "moe/Support/Files.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/InitLLVM.h"

#include <cmath>

using namespace llvm;
using namespace mlir::moe;

namespace {
struct Flags {
  cl::OptionCategory category{"moe-run options"};
  cl::opt<std::string> library{cl::Positional, cl::Required, cl::cat(category),
                               cl::desc("<layer.so>")};
  cl::opt<std::string> weights{
      "weights", cl::cat(category), cl::value_desc("MODEL"),
      cl::desc("A model folder, its config.json, an index or a .safetensors")};
  cl::opt<int64_t> layer{
      "layer", cl::cat(category), cl::value_desc("N"),
      cl::desc("Whose weights to load (default: the compiled layer's)")};
  cl::opt<std::string> input{"input", cl::Required, cl::cat(category),
                             cl::value_desc("in.safetensors"),
                             cl::desc("The layer's inputs")};
  cl::opt<std::string> output{"output", cl::cat(category),
                              cl::value_desc("out.safetensors"),
                              cl::desc("Receives the layer's outputs")};
  cl::opt<std::string> expect{"expect", cl::cat(category),
                              cl::value_desc("expected.safetensors"),
                              cl::desc("Compares the outputs with these")};
  cl::opt<double> tolerance{
      "tolerance", cl::cat(category),
      cl::desc("The relative error that a row may have (default: that of a "
               "case.json beside the expected file, or 0.015)")};
  cl::opt<bool> benchmark{"benchmark", cl::cat(category),
                          cl::desc("Prints the median time of a call")};
  cl::opt<int32_t> threads{
      "threads", cl::cat(category), cl::value_desc("N"),
      cl::desc("CPU: how many threads compute (default: one a core)")};
  cl::opt<int32_t> device{"device", cl::cat(category), cl::value_desc("N"),
                          cl::desc("GPU: the CUDA device (default: 0)")};
};
} // namespace

template <typename T>
static std::optional<T> getIfGiven(const cl::opt<T> &flag) {
  if (flag.getNumOccurrences() == 0)
    return std::nullopt;
  return flag.getValue();
}

template <typename T>
static Error checkNotNegative(const cl::opt<T> &flag) {
  T value = flag;
  if (value >= 0 && std::isfinite(value))
    return Error::success();
  return createStringError(formatv(
      "--{0} must be finite and at least 0, but is {1}", flag.ArgStr, value));
}

static Error checkFlags(const Flags &flags) {
  // An unset shell variable must not turn a check off.
  for (const auto *path :
       {&flags.weights, &flags.input, &flags.output, &flags.expect})
    if (getIfGiven(*path) == "")
      return createStringError("--" + path->ArgStr + " is empty");
  if (flags.output.empty() && flags.expect.empty() && !flags.benchmark)
    return createStringError("give --output, --expect or --benchmark");
  if (getIfGiven(flags.tolerance) && flags.expect.empty())
    return createStringError("--tolerance needs --expect");
  return joinErrors(joinErrors(checkNotNegative(flags.layer),
                               checkNotNegative(flags.tolerance)),
                    joinErrors(checkNotNegative(flags.threads),
                               checkNotNegative(flags.device)));
}

/// Makes the call, and does with its outputs what the flags ask.
static Error runCall(const Flags &flags, const Library &library,
                     const Operands &operands,
                     const std::optional<Expectation> &expectation) {
  MoeContextOptions options = {};
  options.struct_size = sizeof(options);
  options.device = flags.device;
  options.num_threads = flags.threads;
  Expected<std::unique_ptr<Call>> call =
      Call::create(library, operands, options);
  if (!call)
    return call.takeError();
  Expected<Call::Outputs> results = (*call)->run();
  if (!results)
    return results.takeError();
  std::vector<NamedTensor> outputs;
  for (auto [spec, shape, bytes] :
       zip_equal(library.manifest.outputs, operands.outputShapes, *results))
    outputs.push_back({spec.name, {spec.dtype, shape, bytes}});

  // A result is checked before it is timed, and a failed run writes nothing.
  raw_ostream &report = flags.output == "-" ? errs() : outs();
  if (expectation)
    if (Error error = expectation->compare(outputs, report))
      return error;
  if (flags.benchmark) {
    Expected<double> seconds = (*call)->benchmark(*results);
    if (!seconds)
      return seconds.takeError();
    report << formatv("median time: {0:f1} us for {1} tokens on {2}\n",
                      *seconds * 1e6, operands.numTokens,
                      library.manifest.target);
  }
  if (flags.output.empty())
    return Error::success();
  return writeSafetensors(flags.output, outputs);
}

/// Opens and checks every file before any memory or device is taken.
static Error run(const Flags &flags) {
  if (Error error = checkFlags(flags))
    return error;
  Expected<Library> library = Library::open(flags.library);
  if (!library)
    return library.takeError();
  const Manifest &manifest = library->manifest;

  std::optional<Checkpoint> checkpoint;
  if (!manifest.weights.empty()) {
    if (flags.weights.empty())
      return makeFileError(library->path, "has weights, so give --weights");
    if (Error error = Checkpoint::open(flags.weights).moveInto(checkpoint))
      return error;
  }
  Expected<SafetensorsFile> inputs = SafetensorsFile::open(flags.input);
  if (!inputs)
    return inputs.takeError();
  std::optional<int64_t> layer = getIfGiven(flags.layer);
  Expected<Operands> operands =
      Operands::find(manifest, *inputs, checkpoint ? &*checkpoint : nullptr,
                     layer ? layer : manifest.layer);
  if (!operands)
    return operands.takeError();

  std::optional<Expectation> expectation;
  if (!flags.expect.empty())
    if (Error error = Expectation::open(flags.expect, manifest, *operands,
                                        getIfGiven(flags.tolerance))
                          .moveInto(expectation))
      return error;
  return runCall(flags, *library, *operands, expectation);
}

int main(int argc, char **argv) {
  InitLLVM init(argc, argv);
  Flags flags;
  cl::HideUnrelatedOptions(flags.category);
  cl::ParseCommandLineOptions(argc, argv,
                              "Runs a library that moe-compile has emitted\n");
  Error error = run(flags);
  outs().flush();
  if (!error)
    return 0;
  errs() << "moe-run: error: " << toString(std::move(error)) << "\n";
  return 1;
}
