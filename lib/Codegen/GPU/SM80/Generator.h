//===- Generator.h - The matmul generator for mma.sync ----------*- C++ -*-===//

#ifndef MOE_LIB_CODEGEN_GPU_SM80_GENERATOR_H
#define MOE_LIB_CODEGEN_GPU_SM80_GENERATOR_H

#include "moe/Dialect/MoeGPU/IR/MatmulGenerator.h"

namespace mlir::moegpu::ampere {

/// Holds the generator. It has no ops, as the kernel is built from `nvvm`'s.
struct AmpereDialect : Dialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(AmpereDialect)

  explicit AmpereDialect(MLIRContext *context);
  static constexpr StringLiteral getDialectNamespace() { return {"ampere"}; }
};

/// But for e4m3, it uses only instructions that every GPU since the A100 has.
class SM80Generator final : public MatmulGenerator {
public:
  using MatmulGenerator::MatmulGenerator;

  /// Hopper's and the B200's mma.sync would only emulate it.
  bool hasE4M3(TargetAttr target) const override {
    return target.getCapability() == 89 || target.getCapability() >= 120;
  }
  bool canExtend() const override { return false; }
  SmallVector<Schedule> getCandidates(const MatmulProblem &problem,
                                      TargetAttr target) const override;
  llvm::Expected<Schedule> fit(MatmulOp op, Schedule schedule,
                               TargetAttr target) const override;
  Costs getCosts(TargetAttr) const override { return {}; }
  double estimateSeconds(const MatmulProblem &problem, const Schedule &schedule,
                         int64_t tokens, TargetAttr target) const override;
  Kernel createKernel(KernelBuilder &b, MatmulOp op) const override;
  Kernel createKernel(KernelBuilder &b, OuterProductOp op) const override;
};

} // namespace mlir::moegpu::ampere

#endif // MOE_LIB_CODEGEN_GPU_SM80_GENERATOR_H
