//===- Weights.h - Cutting weights into shards ------------------*- C++ -*-===//

#ifndef MOE_LIB_DIALECT_MOE_TRANSFORMS_SHARDING_WEIGHTS_H
#define MOE_LIB_DIALECT_MOE_TRANSFORMS_SHARDING_WEIGHTS_H

#include "moe/Dialect/Moe/IR/Moe.h"
#include "llvm/ADT/MapVector.h"

#include <optional>

namespace mlir::moe {

/// Returns the weights of `op`, and its scales and bias where it has them.
SmallVector<Value> getWeightTensors(MatmulOpInterface op);

/// Returns true if those are arguments of the function that `op` alone uses, so
/// that they can be cut to suit it.
bool ownsWeights(MatmulOpInterface op);

/// Makes such an argument a shard of `size` along `split`'s dimension. The
/// function's type is left to the caller.
void splitWeight(Value weight, SplitAttr split, int64_t size);

/// Leaves the vectors that `op` adds to rows that are partial over `axis` to
/// one rank of it.
void countBiasesOnce(ElementwiseOp op, Axis axis);

/// The values between a down projection and the products that feed it. Each
/// column is computed by itself, so ranks can share the columns out.
class HiddenLayer {
public:
  /// Gives nothing unless all that leads to `down` is private to it.
  static std::optional<HiddenLayer> find(MatmulOpInterface down);

  /// Leaves the down projection's result partial over `axis`.
  void split(MeshAttr mesh, Axis axis);

  /// The rows that come from outside.
  ArrayRef<OpOperand *> getInputs() const { return inputs; }

private:
  explicit HiddenLayer(MatmulOpInterface down) : down(down) {}
  LogicalResult add(Value value, int64_t parts);
  LogicalResult addSources(Value value, int64_t parts);
  int64_t getShare(MeshAttr mesh, Axis axis);
  bool isZeroInPadding();

  MatmulOpInterface down;
  /// Rows and per-column weights, with the number of runs in their columns.
  llvm::MapVector<Value, int64_t> values;
  SmallVector<OpOperand *> inputs;
};

} // namespace mlir::moe

#endif // MOE_LIB_DIALECT_MOE_TRANSFORMS_SHARDING_WEIGHTS_H
