//===- Variant.h - A layer for one kind of processor ------------*- C++ -*-===//

#ifndef MOE_LIB_TARGET_VARIANT_H
#define MOE_LIB_TARGET_VARIANT_H

#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"
#include "moe/Target/Compiler.h"

#include <string>

namespace mlir::moe {

/// What a context of a library can choose.
struct Variant {
  /// Returns those of the options' target, the most demanding first.
  static FailureOr<SmallVector<Variant, 0>> list(MLIRContext &context,
                                                 const CompileOptions &options);

  /// Adds the passes up to the workspace's plan, or all of them.
  void buildPlanPipeline(OpPassManager &passes, NVVMOptions options) const;
  void buildPipeline(OpPassManager &passes, NVVMOptions options) const;

  StringRef name;
  /// Null on the CPU.
  moegpu::TargetAttr gpu = {};
  MoeProcessor processor = MoeProcessor::AVX2;

  /// The host's code, once it is lowered.
  OwningOpRef<ModuleOp> module = {};
  /// The kernels. Either may be empty.
  std::string cubin = {}, ptx = {};
};

} // namespace mlir::moe

#endif // MOE_LIB_TARGET_VARIANT_H
