//===- Compiler.h - From a layer to a library -------------------*- C++ -*-===//

#ifndef MOE_TARGET_COMPILER_H
#define MOE_TARGET_COMPILER_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Pass/PassManager.h"
#include "moe/Pipelines/Pipelines.h"

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace mlir::moe {

enum class OutputKind : uint8_t {
  Library,
  Object,
  PTX,
  LLVM,
  /// The host's LLVM IR before it is optimised, to be linked into another's.
  Bitcode,
  MLIR,
  Schedule,
  Report
};

inline bool hasHeader(OutputKind kind) {
  return kind == OutputKind::Library || kind == OutputKind::Object;
}

struct CompileOptions {
  bool isForGPU() const { return StringRef(target).starts_with("sm_"); }
  bool isForTraining() const { return !distribute.training.gradients.empty(); }

  /// "cpu", one of its variants, or GPUs as in "sm_80,sm_90a".
  std::string target = "cpu";
  OutputKind output = OutputKind::Library;

  /// With gradients, a library or an object holds both calls of a training
  /// step. Other outputs show the one that these options name.
  DistributeOptions distribute;

  /// For a GPU: the schedule file and the device.
  NVVMOptions gpu;

  /// The most bytes of workspace, at any token count. It picks the chunk size.
  std::optional<int64_t> workspaceLimit;

  /// Begins the name of each exported function. A C identifier.
  std::string prefix = "layer";

  /// The name that programs which link the library will look for.
  std::string soname = "layer.so";

  /// The assembler's path, "none" to embed PTX, or empty to search for it.
  std::string ptxas;

  /// Registered passes, as text, that run in place of the target's pipeline.
  std::string pipeline;

  /// Whether to remark on the chosen chunk size, the schedules' estimates and
  /// the assembler's report.
  bool verbose = false;

  /// Sees the pass manager before it runs, to add instrumentation.
  std::function<LogicalResult(PassManager &)> configurePasses;
};

struct Artifacts {
  std::string output;
  /// The C header of a library or an object; otherwise empty.
  std::string header;
};

/// Registers all that `compile` needs of its module's context.
void registerCompilerDialects(DialectRegistry &registry);

/// Makes a valid prefix of any text.
std::string makePrefix(StringRef text);

/// Distributes `module` in place, and emits it. All that it has to say goes to
/// the context's diagnostic handlers. The context's threads share the kernels.
FailureOr<Artifacts> compile(ModuleOp module, const CompileOptions &options);

} // namespace mlir::moe

#endif // MOE_TARGET_COMPILER_H
