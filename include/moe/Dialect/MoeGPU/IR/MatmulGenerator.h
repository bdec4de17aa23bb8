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

  /// Whether it multiplies e4m3 by e4m3. If not, inputs are never quantised.
  virtual bool hasE4M3(TargetAttr target) const = 0;

  /// Whether a matmul of 16-bit weights can have an extension.
  virtual bool canExtend() const = 0;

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
  virtual Kernel createKernel(KernelBuilder &b, OuterProductOp op) const = 0;
};

/// Whether a matmul by such weights quantises its input on the target of `op`.
bool quantizesInput(moe::FormatAttr format, Operation *op);

/// Returns how many of the input's values share a scale, or 0 if it has none.
int getInputGroup(MatmulOp op);

/// A value must be a multiple of `unit`, from `least` to `most`.
struct Bounded {
  StringRef name;
  int value, unit, least, most;
};
llvm::Error verifyBounds(ArrayRef<Bounded> values);

/// Returns `schedule` if it fits in shared memory. If it states no stages, it
/// gets as many as fit, up to `most`.
llvm::Expected<Schedule>
fitStages(Schedule schedule, int most, TargetAttr target,
          function_ref<llvm::Expected<int>(const Schedule &)> countBytes);

/// The time of two things that overlap: the longer one's, and up to 19% more
/// where they are alike, as each then stalls the other at times.
double overlap(double a, double b);

} // namespace mlir::moegpu

#endif // MOE_DIALECT_MOEGPU_IR_MATMULGENERATOR_H
