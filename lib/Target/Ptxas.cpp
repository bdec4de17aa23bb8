//===- Ptxas.cpp - Runs NVIDIA's assembler --------------------------------===//

#include "Ptxas.h"

#include "mlir/IR/Diagnostics.h"
#include "moe/Support/Outputs.h"
#include "moe/Support/Scratch.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Program.h"

using namespace mlir;
using namespace mlir::moe;

/// A layer has about this many large kernels.
constexpr StringLiteral kThreads = "8";

namespace {
struct Assembly {
  std::string cubin;
  std::string report;
};
} // namespace

static llvm::Expected<Assembly>
run(const Ptxas &ptxas, ArrayRef<std::string> modules, StringRef folder) {
  SmallVector<std::string> inputs;
  for (auto [index, ptx] : llvm::enumerate(modules)) {
    inputs.push_back(
        joinPath(folder, "kernels" + llvm::utostr(index) + ".ptx"));
    if (llvm::Error error = writeFile(inputs.back(), {ptx}))
      return error;
  }
  std::string output = joinPath(folder, "layer.cubin");
  std::string log = joinPath(folder, "ptxas.log");
  // The cubin records these flags, so they must not depend on the machine.
  SmallVector<StringRef> arguments = {ptxas.path,        "--gpu-name",
                                      ptxas.processor,   "--verbose",
                                      "--split-compile", kThreads};
  llvm::append_range(arguments, inputs);
  arguments.append({"-o", output});

  std::string problem;
  int status = llvm::sys::ExecuteAndWait(
      ptxas.path, arguments,
      /*Env=*/std::nullopt, {StringRef(), StringRef(log), StringRef(log)},
      /*SecondsToWait=*/0, /*MemoryLimit=*/0, &problem);
  if (status < 0)
    return makeFileError(ptxas.path, "did not run to its end: {0}", problem);
  llvm::Expected<std::string> report = readFile(log);
  if (!report)
    return report.takeError();
  if (status != 0)
    return makeFileError(ptxas.path,
                         "failed with status {0}. It must be from CUDA 12.8 or "
                         "later; --ptxas=none does without it.\n{1}",
                         status, StringRef(*report).rtrim());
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

FailureOr<std::string> Ptxas::assemble(Location loc,
                                       ArrayRef<std::string> modules) const {
  llvm::Expected<Assembly> assembly = withScratchFolder(
      [&](StringRef folder) { return run(*this, modules, folder); });
  if (!assembly)
    return emitError(loc, toString(assembly.takeError()));
  if (verbose)
    emitRemark(loc) << path << " reports:\n"
                    << StringRef(assembly->report).rtrim();
  warnOfSlowCode(loc, assembly->report);
  return std::move(assembly->cubin);
}
