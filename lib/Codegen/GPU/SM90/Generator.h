//===- Generator.h - Hopper's matmul generator ------------------*- C++ -*-===//

#ifndef MOE_LIB_CODEGEN_GPU_SM90_GENERATOR_H
#define MOE_LIB_CODEGEN_GPU_SM90_GENERATOR_H

#include "moe/Dialect/Hopper/IR/Hopper.h"
#include "moe/Dialect/MoeGPU/IR/MatmulGenerator.h"

namespace mlir::moegpu::hopper {

class SM90Generator final : public MatmulGenerator {
public:
  using MatmulGenerator::MatmulGenerator;

  bool hasE4M3(TargetAttr) const override { return true; }
  bool canExtend() const override { return true; }
  SmallVector<Schedule> getCandidates(const MatmulProblem &problem,
                                      TargetAttr target) const override;
  llvm::Expected<Schedule> fit(MatmulOp op, Schedule schedule,
                               TargetAttr target) const override;
  Costs getCosts(TargetAttr target) const override;
  double estimateSeconds(const MatmulProblem &problem, const Schedule &schedule,
                         int64_t tokens, TargetAttr target) const override;
  Kernel createKernel(KernelBuilder &b, MatmulOp op) const override;
  Kernel createKernel(KernelBuilder &b, OuterProductOp op) const override;
};

} // namespace mlir::moegpu::hopper

#endif // MOE_LIB_CODEGEN_GPU_SM90_GENERATOR_H
