//===- Toolkit.cpp - Finds NVIDIA's assembler -----------------------------===//

#include "moe/Support/Toolkit.h"

#include "moe/Support/Files.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"

using namespace llvm;
using namespace mlir::moe;

Expected<std::optional<std::string>> mlir::moe::findPtxas(StringRef option) {
  using sys::Process;
  std::string named =
      option.empty() ? Process::GetEnv("MOE_PTXAS").value_or("") : option.str();
  if (named == "none")
    return std::nullopt;
  if (!named.empty()) {
    ErrorOr<std::string> path = sys::findProgramByName(named);
    if (!path || !sys::fs::can_execute(*path))
      return makeFileError(named, "was named as ptxas, but is not a program");
    return *path;
  }

  SmallVector<std::string> candidates;
  if (std::optional<std::string> home = Process::GetEnv("CUDA_HOME");
      home && !home->empty())
    candidates.push_back(joinPath(*home, "bin/ptxas"));
  if (ErrorOr<std::string> path = sys::findProgramByName("ptxas"))
    candidates.push_back(*path);
  candidates.push_back("/usr/local/cuda/bin/ptxas");
  candidates.push_back(MOE_CONFIGURED_PTXAS);
  auto *found = find_if(candidates, [](const std::string &path) {
    return sys::fs::can_execute(path);
  });
  if (found == candidates.end())
    return std::nullopt;
  return *found;
}
