//===- moe-compile.cpp - Compiles a layer into a library ------------------===//

#include "../IRFile.h"
#include "../ImportFlags.h"
#include "../Tool.h"
#include "mlir/IR/AsmState.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Support/Timing.h"
#include "mlir/Transforms/Passes.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Import/Import.h"
#include "moe/Pipelines/Pipelines.h"
#include "moe/Support/Files.h"
#include "moe/Support/Outputs.h"
#include "moe/Target/Compiler.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
using namespace mlir::moe;
namespace cl = llvm::cl;
namespace path = llvm::sys::path;

namespace {
enum class ResultKind : uint8_t { Complete, Partial };
enum class ScaleConvention : uint8_t { Plain, Divided };

struct Flags {
  cl::OptionCategory category{"moe-compile options"};
  PathFlag input{cl::Positional, cl::Required, cl::cat(category),
                 cl::desc("<model folder, config.json or layer.mlir>")};
  PathFlag output{"o", cl::cat(category), cl::value_desc("layer.so"),
                  cl::desc("The output (default for text: stdout)")};
  cl::opt<std::string> target{
      "target", cl::Required, cl::cat(category),
      cl::value_desc("cpu|sm_NN,..."),
      cl::desc(
          "Where the layer runs: cpu, or any of sm_80 (A100), sm_86 (RTX 30), "
          "sm_89 (L40S, RTX 40), sm_90a (H100), sm_100 (B200) and sm_120 (RTX "
          "50)")};
  cl::opt<OutputKind> emit{
      "emit", cl::init(OutputKind::Library), cl::cat(category),
      cl::desc("What to write"),
      cl::values(clEnumValN(OutputKind::Library, "library",
                            "A shared library and its header (default)"),
                 clEnumValN(OutputKind::Object, "object",
                            "An object file and its header"),
                 clEnumValN(OutputKind::PTX, "ptx", "The GPU's kernels"),
                 clEnumValN(OutputKind::LLVM, "llvm", "The host's LLVM IR"),
                 clEnumValN(OutputKind::MLIR, "mlir", "The lowered module"),
                 clEnumValN(OutputKind::Schedule, "schedule",
                            "The chosen schedules, as a file for --schedule"))};
  IntegerFlag<int64_t> tp{"tp", cl::init(1), cl::cat(category),
                          cl::value_desc("N"),
                          cl::desc("The ranks that share each expert")};
  IntegerFlag<int64_t> ep{"ep", cl::init(1), cl::cat(category),
                          cl::value_desc("N"),
                          cl::desc("The groups that share out the experts")};
  cl::opt<DispatchMode> dispatch{
      "dispatch", cl::init(DispatchMode::Replicated), cl::cat(category),
      cl::desc("How tokens reach their experts' ranks"),
      cl::values(clEnumValN(DispatchMode::Replicated, "replicated",
                            "Every rank has all the tokens (default)"),
                 clEnumValN(DispatchMode::AllGather, "all-gather",
                            "Each has its own, and gathers the others'"),
                 clEnumValN(DispatchMode::AllToAll, "all-to-all",
                            "Each has its own, and sends them where needed"))};
  IntegerFlag<int64_t> fixedCapacity{
      "fixed-capacity", cl::init(ShardPassOptions().fixedCapacity),
      cl::cat(category), cl::value_desc("tokens"),
      cl::desc("Up to this many tokens a rank, all-to-all never waits for the "
               "host (default: 256)")};
  cl::opt<bool> foldSharedReduction{
      "fold-shared-reduction", cl::init(true), cl::cat(category),
      cl::desc("Reduce routed and shared experts together (default: true)")};
  cl::opt<ResultKind> result{
      "result", cl::init(ResultKind::Complete), cl::cat(category),
      cl::desc("What a rank returns"),
      cl::values(clEnumValN(ResultKind::Complete, "complete",
                            "The layer's output (default)"),
                 clEnumValN(ResultKind::Partial, "partial",
                            "Its term of it, for the caller to all-reduce"))};
  cl::opt<ScaleConvention> scaleConvention{
      "scale-convention", cl::init(ScaleConvention::Plain), cl::cat(category),
      cl::desc("Where the routed scale s goes"),
      cl::values(clEnumValN(ScaleConvention::Plain, "plain",
                            "s * routed + shared (default)"),
                 clEnumValN(ScaleConvention::Divided, "divided",
                            "routed + shared / s"))};
  IntegerFlag<int64_t> chunkSize{
      "chunk-size", cl::cat(category), cl::value_desc("tokens"),
      cl::desc("Work on at most this many tokens at once")};
  cl::opt<std::string> workspaceLimit{
      "workspace-limit", cl::cat(category), cl::value_desc("256MiB"),
      cl::desc("Pick the largest chunk size whose workspace fits in this")};
  IntegerFlag<int64_t> microBatches{
      "micro-batches", cl::init(1), cl::cat(category), cl::value_desc("count"),
      cl::desc("Split the tokens into parts that can overlap")};
  cl::list<std::string> gradients{
      "gradients", cl::CommaSeparated, cl::cat(category),
      cl::value_desc("name,..."),
      cl::desc("Add a backward pass, for these inputs and weights")};
  cl::opt<bool> recompute{"recompute", cl::cat(category),
                          cl::desc("Save nothing for the backward pass, which "
                                   "then repeats the forward one")};
  cl::opt<bool> backward{
      "backward", cl::cat(category),
      cl::desc(
          "With --gradients, make --emit and --report show the backward pass")};
  PathFlag schedule{
      "schedule", cl::cat(category), cl::value_desc("file.json"),
      cl::desc("Schedules to use in place of the compiler's choices")};
  cl::opt<std::string> device{
      "device", cl::cat(category), cl::value_desc("name=value,..."),
      cl::desc(
          "How the GPU differs from the target's usual one: multiprocessors, "
          "bandwidth and l2-bandwidth (GB/s), tensor-rate (TFLOP/s), "
          "shared-memory (KiB)")};
  cl::opt<bool> report{
      "report", cl::cat(category),
      cl::desc("Print the kernels, schedules, workspace and floor for each "
               "range of token counts; without -o or --emit, only that")};
  cl::opt<std::string> prefix{
      "prefix", cl::cat(category), cl::value_desc("name"),
      cl::desc("Begins the exported names (default: the output's stem)")};
  cl::opt<std::string> ptxas{
      "ptxas", cl::cat(category), cl::value_desc("path"),
      cl::desc("NVIDIA's assembler, or 'none' to embed PTX (default: search)")};
  cl::opt<std::string> pipeline{
      "pipeline", cl::cat(category), cl::value_desc("passes"),
      cl::desc("Passes to run in place of the target's pipeline")};
  cl::opt<bool> verbose{
      "verbose", cl::cat(category),
      cl::desc("Print the chosen chunk size, and the assembler's report")};
  ImportFlags import{category};
};
} // namespace

/// Reads a count of bytes such as 4096, 256MiB or 2GB.
static std::optional<int64_t> parseBytes(StringRef text) {
  uint64_t count = 0;
  if (text.consumeInteger(/*Radix=*/10, count))
    return std::nullopt;
  uint64_t unit = llvm::StringSwitch<uint64_t>(text)
                      .Cases({"", "B"}, 1)
                      .Case("KiB", 1 << 10)
                      .Case("MiB", 1 << 20)
                      .Case("GiB", 1 << 30)
                      .Cases({"kB", "KB"}, 1'000)
                      .Case("MB", 1'000'000)
                      .Case("GB", 1'000'000'000)
                      .Default(0);
  if (unit == 0)
    return std::nullopt;
  return std::min<uint64_t>(llvm::SaturatingMultiply(count, unit), INT64_MAX);
}

static OutputKind getOutputKind(const Flags &flags) {
  bool asksForOutput =
      flags.output.getNumOccurrences() + flags.emit.getNumOccurrences() > 0;
  return flags.report && !asksForOutput ? OutputKind::Report
                                        : flags.emit.getValue();
}

static llvm::Expected<CompileOptions> getOptions(const Flags &flags) {
  CompileOptions options;
  options.target = flags.target;
  options.output = getOutputKind(flags);
  options.gpu.schedules.scheduleFile = flags.schedule;
  options.gpu.device = flags.device;
  options.distribute.shard = {flags.tp, flags.ep,
                              stringifyDispatchMode(flags.dispatch).str(),
                              flags.fixedCapacity};
  options.distribute.foldSharedReduction = flags.foldSharedReduction;
  options.distribute.leavePartial = flags.result == ResultKind::Partial;
  options.distribute.divideScale =
      flags.scaleConvention == ScaleConvention::Divided;
  options.distribute.chunkSize = getIfGiven(flags.chunkSize);
  if (flags.workspaceLimit.getNumOccurrences() > 0) {
    options.workspaceLimit = parseBytes(flags.workspaceLimit);
    if (!options.workspaceLimit)
      return llvm::createStringError("--workspace-limit is '" +
                                     flags.workspaceLimit +
                                     "', but must be a size such as 256MiB");
  }
  options.distribute.microBatches = flags.microBatches;
  options.distribute.training = {
      {flags.gradients.begin(), flags.gradients.end()},
      flags.backward,
      flags.recompute};
  if (flags.backward && !options.isForTraining())
    return llvm::createStringError("--backward needs --gradients");
  if (flags.prefix.getNumOccurrences() > 0)
    options.prefix = flags.prefix;
  else if (flags.output != "-")
    options.prefix = makePrefix(path::stem(flags.output));
  options.soname = path::filename(flags.output);
  options.ptxas = flags.ptxas;
  options.pipeline = flags.pipeline;
  options.verbose = flags.verbose;
  options.configurePasses = [](PassManager &passes) {
    applyDefaultTimingPassManagerCLOptions(passes);
    return applyPassManagerCLOptions(passes);
  };
  return options;
}

/// Returns the output's path, and then the header's if there is one.
static llvm::Expected<SmallVector<std::string, 2>>
getOutputPaths(const Flags &flags) {
  SmallVector<std::string, 2> paths = {
      flags.output.empty() ? "-" : flags.output.getValue()};
  if (hasHeader(getOutputKind(flags))) {
    if (paths[0] == "-")
      return llvm::createStringError(
          "a library or an object needs a file's name, as in -o layer.so");
    SmallString<128> header(paths[0]);
    path::replace_extension(header, "h");
    if (header == paths[0] || llvm::sys::fs::equivalent(header, paths[0]))
      return makeFileError(header, "cannot be both the output and its header");
    paths.emplace_back(header);
  }
  for (StringRef output : paths)
    if (llvm::Error error = checkIsNoInput(
            output, {getConfigPath(flags.input), flags.schedule}))
      return error;
  return paths;
}

static bool isIR(StringRef input) {
  return input == "-" ||
         (llvm::is_contained({".mlir", ".mlirbc"}, path::extension(input)) &&
          !llvm::sys::fs::is_directory(input));
}

/// Gives null if it has emitted diagnostics.
static llvm::Expected<OwningOpRef<ModuleOp>>
loadLayer(const Flags &flags, MLIRContext &context, llvm::SourceMgr &sources) {
  if (!isIR(flags.input)) {
    // An op that the user never wrote would explain nothing.
    context.printOpOnDiagnostic(false);
    return importModel(context, flags.input, flags.import.getOptions());
  }
  if (StringRef flag = flags.import.findGivenFlag(); !flag.empty())
    return makeFileError(flags.input, "is already a layer; --{0} is for models",
                         flag);
  llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> file =
      readIRFile(flags.input);
  if (!file)
    return file.takeError();
  sources.AddNewSourceBuffer(std::move(*file), llvm::SMLoc());
  return parseSourceFile<ModuleOp>(sources, &context);
}

/// Prints a diagnostic that is about no place in a file.
static LogicalResult printWithoutPlace(Diagnostic &diagnostic) {
  Location loc = diagnostic.getLocation();
  if (loc->findInstanceOf<FileLineColRange>() || !diagnostic.getNotes().empty())
    return failure();
  DiagnosticSeverity severity = diagnostic.getSeverity();
  llvm::errs() << "moe-compile: "
               << (severity == DiagnosticSeverity::Error     ? "error: "
                   : severity == DiagnosticSeverity::Warning ? "warning: "
                                                             : "note: ");
  if (auto named = loc->findInstanceOf<NameLoc>())
    llvm::errs() << "in '" << named.getName().getValue() << "': ";
  llvm::errs() << diagnostic << "\n";
  return success();
}

static bool printsIR() {
  return llvm::any_of(cl::getRegisteredOptions(), [](const auto &entry) {
    return entry.second->ArgStr.starts_with("mlir-print-ir") &&
           entry.second->getNumOccurrences() > 0;
  });
}

int main(int argc, char **argv) {
  InitTool init("moe-compile", argc, argv);
  Flags flags;
  registerPasses();
  registerTransformsPasses();
  registerAsmPrinterCLOptions();
  registerMLIRContextCLOptions();
  registerPassManagerCLOptions();
  registerDefaultTimingManagerCLOptions();
  cl::HideUnrelatedOptions(flags.category);
  cl::ParseCommandLineOptions(argc, argv,
                              "Compiles an MoE layer into a library\n");

  llvm::ExitOnError exitOnError("moe-compile: error: ");
  SmallVector<std::string, 2> paths = exitOnError(getOutputPaths(flags));
  CompileOptions options = exitOnError(getOptions(flags));

  DialectRegistry registry;
  registerCompilerDialects(registry);
  // The CPU's layer is one function, and threads would shuffle dumps of the IR.
  bool usesThreads = options.isForGPU() && !printsIR();
  MLIRContext context(registry, usesThreads ? MLIRContext::Threading::ENABLED
                                            : MLIRContext::Threading::DISABLED);
  llvm::SourceMgr sources;
  SourceMgrDiagnosticHandler withPlace(sources, &context);
  ScopedDiagnosticHandler withoutPlace(&context, printWithoutPlace);

  OwningOpRef<ModuleOp> module =
      exitOnError(loadLayer(flags, context, sources));
  if (!module)
    return 1;
  if (flags.report && options.output != OutputKind::Report) {
    CompileOptions reporting = options;
    reporting.output = OutputKind::Report;
    OwningOpRef<ModuleOp> copy = module->clone();
    FailureOr<Artifacts> report = compile(*copy, reporting);
    if (failed(report))
      return 1;
    (paths[0] == "-" ? llvm::errs() : llvm::outs()) << report->output;
  }
  FailureOr<Artifacts> artifacts = compile(*module, options);
  if (failed(artifacts))
    return 1;
  if (paths.size() == 1)
    exitOnError(writeFile(paths[0], {artifacts->output}));
  else
    exitOnError(writeFiles(
        {{paths[0], artifacts->output}, {paths[1], artifacts->header}}));
  return 0;
}
