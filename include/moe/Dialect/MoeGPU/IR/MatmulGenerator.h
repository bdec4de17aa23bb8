//===- MatmulGenerator.h - What an architecture provides --------*- C++ -*-===//

#ifndef MOE_DIALECT_MOEGPU_IR_MATMULGENERATOR_H
#define MOE_DIALECT_MOEGPU_IR_MATMULGENERATOR_H

#include "mlir/IR/DialectInterface.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"
#include "llvm/Support/Error.h"

namespace mlir::moegpu {

class KernelBuilder;
struct Kernel;
struct MatmulProblem;

/// Builds the matmul kernel for one architecture, and knows how fast it is. The
/// dialect that a `#moe_gpu.target` names implements this. Every other kernel
/// is the same on all targets.
class MatmulGenerator : public DialectInterface::Base<MatmulGenerator> {
public:
  using Costs = SmallVector<std::pair<StringRef, double>>;

  explicit MatmulGenerator(Dialect *dialect) : Base(dialect) {}

  /// Returns the schedules that are worth ranking. Some may not fit.
  virtual SmallVector<Schedule> getCandidates(const MatmulProblem &problem,
                                              TargetAttr target) const = 0;

  /// Returns `schedule` with its stages filled in, or says why `op` cannot have
  /// it.
  virtual llvm::Expected<Schedule> fit(MatmulOp op, Schedule schedule,
                                       TargetAttr target) const = 0;

  /// Returns the cost model's fitted constants, by name.
  virtual Costs getCosts(TargetAttr target) const = 0;

  virtual double estimateSeconds(const MatmulProblem &problem,
                                 const Schedule &schedule, int64_t tokens,
                                 TargetAttr target) const = 0;

  /// Inserts what the host must do for a scheduled `op`, but for the launch.
  virtual Kernel createKernel(KernelBuilder &b, MatmulOp op) const = 0;
};

} // namespace mlir::moegpu

#endif // MOE_DIALECT_MOEGPU_IR_MATMULGENERATOR_H
