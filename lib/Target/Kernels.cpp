//===- Kernels.cpp - From a GPU module to what the driver loads -----------===//

#include "Kernels.h"

#include "Backend.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "moe/Support/Scratch.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"

using namespace mlir;
using namespace mlir::moe;

constexpr MachineSpec kHopper = {"nvptx64-nvidia-cuda", "sm_90a", "+ptx87"};

FailureOr<std::string> moe::extractPTX(ModuleOp module) {
  auto gpuModules = llvm::to_vector(module.getOps<gpu::GPUModuleOp>());
  if (gpuModules.size() != 1)
    return emitError(module.getLoc())
           << "expected the pipeline to leave 1 gpu.module, but found "
           << gpuModules.size();
  std::unique_ptr<Backend> backend = Backend::create(gpuModules[0], kHopper);
  gpuModules[0].erase();
  if (!backend || failed(backend->optimize()))
    return failure();
  for (const llvm::Function &function : backend->getModule()) {
    if (function.isDeclaration() && !function.isIntrinsic() &&
        !function.use_empty())
      return emitUnresolvedSymbol(backend->getLoc(), function.getName());
  }
  return backend->generate(llvm::CodeGenFileType::AssemblyFile);
}

//===----------------------------------------------------------------------===//
// ptxas
//===----------------------------------------------------------------------===//

/// Returns the path of ptxas, or an empty one if PTX is to be embedded.
static llvm::Expected<std::string> findPtxas(StringRef option) {
  using llvm::sys::Process;
  std::string named =
      option.empty() ? Process::GetEnv("MOE_PTXAS").value_or("") : option.str();
  if (named == "none")
    return "";
  if (!named.empty()) {
    llvm::ErrorOr<std::string> path = llvm::sys::findProgramByName(named);
    if (!path || !llvm::sys::fs::can_execute(*path))
      return makeFileError(named, "was named as ptxas, but is not a program");
    return *path;
  }

  SmallVector<std::string> candidates;
  if (std::optional<std::string> home = Process::GetEnv("CUDA_HOME");
      home && !home->empty())
    candidates.push_back(joinPath(*home, "bin/ptxas"));
  if (llvm::ErrorOr<std::string> path = llvm::sys::findProgramByName("ptxas"))
    candidates.push_back(*path);
  candidates.push_back("/usr/local/cuda/bin/ptxas");
  candidates.push_back(MOE_CONFIGURED_PTXAS);
  auto *found = llvm::find_if(candidates, [](const std::string &path) {
    return llvm::sys::fs::can_execute(path);
  });
  return found == candidates.end() ? "" : *found;
}

namespace {
struct Assembly {
  std::string cubin;
  std::string report;
};
} // namespace

static llvm::Expected<Assembly> runPtxas(StringRef ptxas, StringRef ptx,
                                         StringRef folder) {
  std::string input = joinPath(folder, "layer.ptx");
  std::string output = joinPath(folder, "layer.cubin");
  std::string log = joinPath(folder, "ptxas.log");
  if (llvm::Error error = writeFile(input, {ptx}))
    return error;

  std::string problem;
  int status = llvm::sys::ExecuteAndWait(
      ptxas,
      {ptxas, "--gpu-name", kHopper.processor, "--verbose", input, "-o",
       output},
      /*Env=*/std::nullopt, {StringRef(), StringRef(log), StringRef(log)},
      /*SecondsToWait=*/0, /*MemoryLimit=*/0, &problem);
  llvm::Expected<std::string> report = readFile(log);
  if (!report)
    return report.takeError();
  if (status != 0)
    return makeFileError(ptxas,
                         "failed with status {0}. It must be from CUDA 12.8 or "
                         "later; --ptxas=none does without it.\n{1}{2}",
                         status, problem, StringRef(*report).rtrim());
  llvm::Expected<std::string> cubin = readFile(output);
  if (!cubin)
    return cubin.takeError();
  return Assembly{std::move(*cubin), std::move(*report)};
}

/// ptxas mentions lost performance only in passing, and still succeeds.
static void warnOfSlowCode(Location loc, StringRef report) {
  StringRef kernel;
  for (StringRef line : llvm::split(report, '\n')) {
    if (StringRef name = line.split("Function properties for ").second;
        !name.empty())
      kernel = name;
    else if (line.contains("(C75") || line.starts_with("ptxas warning"))
      emitWarning(loc, line);
    else if (line.contains("spill stores") &&
             !line.contains(" 0 bytes spill stores"))
      emitWarning(loc) << "kernel " << kernel
                       << " spills registers: " << line.trim();
  }
}

FailureOr<std::string> moe::buildKernelImage(Location loc, StringRef ptx,
                                             const CompileOptions &options) {
  llvm::Expected<std::string> ptxas = findPtxas(options.ptxas);
  if (!ptxas)
    return emitError(loc, toString(ptxas.takeError()));
  if (ptxas->empty()) {
    emitRemark(loc, "no ptxas: embedding PTX, which a driver for CUDA 12.8 or "
                    "later compiles when a context is created");
    return ptx.str();
  }

  llvm::Expected<Assembly> assembly = withScratchFolder(
      [&](StringRef folder) { return runPtxas(*ptxas, ptx, folder); });
  if (!assembly)
    return emitError(loc, toString(assembly.takeError()));
  if (options.verbose)
    emitRemark(loc) << *ptxas << " reports:\n"
                    << StringRef(assembly->report).rtrim();
  warnOfSlowCode(loc, assembly->report);
  return std::move(assembly->cubin);
}
