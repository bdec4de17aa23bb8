//===- HiddenLayer.h - The columns that ranks share out ---------*- C++ -*-===//

#ifndef MOE_LIB_DIALECT_MOE_TRANSFORMS_SHARDING_HIDDENLAYER_H
#define MOE_LIB_DIALECT_MOE_TRANSFORMS_SHARDING_HIDDENLAYER_H

#include "moe/Dialect/Moe/IR/Moe.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

#include <optional>

namespace mlir::moe {

/// The values between some *up* products and the *down* products that they
/// feed. Each column is computed by itself, so ranks can share the columns out.
class HiddenLayer {
public:
  /// Finds the one that `down` reads. Gives nothing if anything but such
  /// products makes or uses its values.
  static std::optional<HiddenLayer> find(MatmulOpInterface down);

  /// Without one, it is more likely the waist of a low-rank product.
  bool hasActivation() const;

  /// Leaves the down products' results partial over `axis`.
  void split(MeshAttr mesh, Axis axis);

  ArrayRef<Operation *> getUps() const { return ups.getArrayRef(); }
  ArrayRef<Operation *> getDowns() const { return downs.getArrayRef(); }
  /// The rows that come from outside.
  ArrayRef<OpOperand *> getInputs() const { return inputs; }

private:
  LogicalResult add(Value value, int64_t parts);
  LogicalResult addSources(Value value, int64_t parts);
  LogicalResult addUser(OpOperand &use, int64_t parts);
  DenseMap<Value, Attribute> foldPadding() const;

  SetVector<Operation *> ups, downs;
  /// Rows and per-column weights, with the number of runs in their columns.
  llvm::MapVector<Value, int64_t> values;
  SmallVector<OpOperand *> inputs;
};

} // namespace mlir::moe

#endif // MOE_LIB_DIALECT_MOE_TRANSFORMS_SHARDING_HIDDENLAYER_H
