//===- moe-run.cpp - Runs, checks and times an emitted library ------------===//

#include "../Tool.h"
#include "Assemble.h"
#include "Call.h"
#include "Compare.h"
#include "Operands.h"
#include "Ranks.h"
#include "moe/Runtime/Group.h"
#include "moe/Runtime/Host/Library.h"
#include "moe/Support/Files.h"
#include "moe/Support/Outputs.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Threading.h"

#include <algorithm>
#include <cmath>
#include <unistd.h>

using namespace llvm;
using namespace mlir::moe;

namespace {
struct Flags {
  cl::OptionCategory category{"moe-run options"};
  PathFlag library{cl::Positional, cl::Required, cl::cat(category),
                   cl::desc("<layer.so>")};
  PathFlag weights{
      "weights", cl::cat(category), cl::value_desc("MODEL"),
      cl::desc("A model folder, its config.json, an index or a .safetensors")};
  IntegerFlag<int64_t> layer{
      "layer", cl::cat(category), cl::value_desc("N"),
      cl::desc("Whose weights to load (default: the compiled layer's)")};
  PathFlag input{"input", cl::Required, cl::cat(category),
                 cl::value_desc("in.safetensors"),
                 cl::desc("The layer's inputs")};
  PathFlag output{"output", cl::cat(category),
                  cl::value_desc("out.safetensors"),
                  cl::desc("Receives the layer's outputs")};
  PathFlag expect{"expect", cl::cat(category),
                  cl::value_desc("expected.safetensors"),
                  cl::desc("Compares the outputs with these")};
  cl::opt<double> tolerance{
      "tolerance", cl::cat(category),
      cl::desc("The relative error that a row may have (default: that of a "
               "case.json beside the expected file, or 0.015)")};
  cl::opt<bool> benchmark{"benchmark", cl::cat(category),
                          cl::desc("Prints the median time of a call")};
  cl::opt<bool> uninitialized{
      "uninitialized", cl::cat(category),
      cl::desc("Does not fill the outputs and the workspace with NaN first")};
  IntegerFlag<int32_t> threads{
      "threads", cl::cat(category), cl::value_desc("N"),
      cl::desc("CPU: how many threads compute (default: one a core)")};
  cl::opt<std::string> variant{
      "variant", cl::cat(category), cl::value_desc("name"),
      cl::desc("Which of the library's variants runs (default: the best)")};
  IntegerFlag<int32_t> device{
      "device", cl::cat(category), cl::value_desc("N"),
      cl::desc("GPU: the CUDA device (default: the host's "
               "in turn, for the ranks on it)")};
  IntegersFlag<int64_t> rankTokens{
      "rank-tokens", cl::cat(category), cl::CommaSeparated,
      cl::value_desc("N,N,..."),
      cl::desc(
          "How many of the tokens each rank takes (default: even shares)")};
  IntegersFlag<int32_t> placement{
      "placement", cl::cat(category), cl::CommaSeparated,
      cl::value_desc("N,N,..."),
      cl::desc("The slot of each expert, counted over "
               "all ranks (default: in order)")};
};

/// The files of a run, opened and checked.
struct Job {
  Error open(const Flags &flags, const Ranks &ranks);

  Library library;
  std::optional<Checkpoint> checkpoint;
  std::optional<SafetensorsFile> inputs;
  Operands operands;
  std::optional<Expectation> expectation;
};
} // namespace

template <typename T, typename Parser>
static Error checkNotNegative(const cl::opt<T, false, Parser> &flag) {
  T value = flag;
  if (value >= 0 && std::isfinite(value))
    return Error::success();
  return createStringError(formatv(
      "--{0} must be finite and at least 0, but is {1}", flag.ArgStr, value));
}

static Error checkFlags(const Flags &flags) {
  if (flags.output.empty() && flags.expect.empty() && !flags.benchmark)
    return createStringError("give --output, --expect or --benchmark");
  if (getIfGiven(flags.tolerance) && flags.expect.empty())
    return createStringError("--tolerance needs --expect");
  return joinErrors(joinErrors(checkNotNegative(flags.layer),
                               checkNotNegative(flags.tolerance)),
                    joinErrors(checkNotNegative(flags.threads),
                               checkNotNegative(flags.device)));
}

static Error checkRankCount(const Library &library, const Ranks &ranks) {
  const MoeMesh &mesh = library.manifest.mesh;
  int32_t needed = ::moe::countRanks(mesh);
  if (needed == ranks.getCount())
    return Error::success();
  return makeFileError(
      library.path,
      "has tp={0} and ep={1}, so start it with `mpirun -n {2}`, "
      "but the number of ranks is {3}",
      mesh.tp, mesh.ep, needed, ranks.getCount());
}

Error Job::open(const Flags &flags, const Ranks &ranks) {
  if (Error error = checkFlags(flags))
    return error;
  if (Error error = Library::open(flags.library).moveInto(library))
    return error;
  if (Error error = checkRankCount(library, ranks))
    return error;
  const Manifest &manifest = library.manifest;

  if (!manifest.weights.empty()) {
    if (flags.weights.empty())
      return makeFileError(library.path, "has weights, so give --weights");
    if (Error error = Checkpoint::open(flags.weights).moveInto(checkpoint))
      return error;
  }
  std::vector<std::string> sources = {flags.library, flags.input};
  if (!flags.expect.empty())
    sources.insert(sources.end(),
                   {flags.expect, Expectation::getCasePath(flags.expect)});
  if (checkpoint)
    append_range(sources, checkpoint->getPaths());
  if (Error error = checkIsNoInput(flags.output, sources))
    return error;
  if (Error error = SafetensorsFile::open(flags.input).moveInto(inputs))
    return error;
  std::optional<int64_t> layer = getIfGiven(flags.layer);
  if (Error error =
          Operands::find(manifest, *inputs, checkpoint ? &*checkpoint : nullptr,
                         layer ? layer : manifest.layer)
              .moveInto(operands))
    return error;
  if (Error error = operands.splitTokens(manifest, flags.rankTokens))
    return error;
  if (Error error =
          getPlacement(manifest, flags.placement).moveInto(operands.placement))
    return error;

  if (flags.expect.empty())
    return Error::success();
  return Expectation::open(flags.expect, manifest, operands,
                           getIfGiven(flags.tolerance))
      .moveInto(expectation);
}

/// By default, the ranks of a host share out its cores or its GPUs.
static MoeContextOptions getOptions(const Flags &flags, const Job &job,
                                    const Ranks &ranks) {
  MoeContextOptions options = {};
  options.struct_size = sizeof(options);
  options.device = flags.device;
  options.num_threads = flags.threads;
  options.variant = flags.variant.empty() ? nullptr : flags.variant.c_str();
  if (ranks.getLocalCount() == 1)
    return options;
  if (job.library.manifest.target != "cpu") {
    if (!getIfGiven(flags.device))
      options.device = ranks.getLocalIndex() % std::max(countCudaDevices(), 1);
  } else if (options.num_threads == 0) {
    // mpirun may have bound this rank to fewer cores than its share.
    options.num_threads = std::clamp<int64_t>(
        sysconf(_SC_NPROCESSORS_ONLN) / ranks.getLocalCount(), 1,
        hardware_concurrency().compute_thread_count());
  }
  return options;
}

/// Makes the call, and does with its outputs what the flags ask.
static Error runCall(const Flags &flags, const Job &job, const Ranks &ranks,
                     Call &call) {
  if (Error error = call.connect())
    return error;
  Expected<Call::Outputs> own = call.run();
  if (!own)
    return own.takeError();
  Expected<Call::Outputs> whole = assembleOutputs(job.library, ranks, *own);
  if (!whole)
    return whole.takeError();
  const Manifest &manifest = job.library.manifest;
  std::vector<NamedTensor> outputs;
  for (auto [bytes, spec, shape] :
       zip_first(*whole, manifest.outputs, job.operands.outputShapes))
    outputs.push_back({spec.name, {spec.dtype, shape, bytes}});

  // A result is checked before it is timed, and a failed run writes nothing.
  bool reports = ranks.getIndex() == 0;
  raw_ostream &report = flags.output == "-" ? errs() : outs();
  ranks.exitOnAnyError(reports && job.expectation
                           ? job.expectation->compare(outputs, report)
                           : Error::success());
  if (flags.benchmark) {
    Expected<double> seconds = call.benchmark(*own);
    if (!seconds)
      return seconds.takeError();
    ranks.waitForAll();
    // One write, so that no other rank's output splits the line.
    if (reports)
      report << formatv("median time: {0:f1} us for {1} tokens on {2}{3}\n",
                        *seconds * 1e6, job.operands.numTokens, manifest.target,
                        call.isUncaptured() ? ", without a graph" : "")
                    .str();
  }
  outs().flush();
  if (outs().has_error())
    return makeFileError("standard output", "cannot write: {0}",
                         outs().error().message());
  if (!reports || flags.output.empty())
    return Error::success();
  return writeSafetensors(flags.output, outputs);
}

/// Opens and checks every file before any memory or device is taken.
static void run(const Flags &flags, const Ranks &ranks) {
  Job job;
  ranks.exitOnAnyError(job.open(flags, ranks));
  Call call(job.library, ranks, job.operands);
  call.fillsWithNan = !flags.uninitialized;
  ranks.exitOnAnyError(call.load(getOptions(flags, job, ranks)));
  ranks.exitOnError(runCall(flags, job, ranks, call));
}

int main(int argc, char **argv) {
  InitTool init("moe-run", argc, argv);
  Flags flags;
  cl::HideUnrelatedOptions(flags.category);
  cl::ParseCommandLineOptions(argc, argv,
                              "Runs a library that moe-compile has emitted\n");
  Ranks ranks;
  ranks.exitOnError(ranks.start());
  run(flags, ranks);
  ranks.finish();
  return 0;
}
