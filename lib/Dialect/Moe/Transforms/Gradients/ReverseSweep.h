//===- ReverseSweep.h - Reverse-mode differentiation of a layer -*- C++ -*-===//

#ifndef MOE_LIB_DIALECT_MOE_TRANSFORMS_GRADIENTS_REVERSESWEEP_H
#define MOE_LIB_DIALECT_MOE_TRANSFORMS_GRADIENTS_REVERSESWEEP_H

#include "Builders.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "moe/Dialect/Moe/IR/Moe.h"

namespace mlir::moe {

/// Walks a layer's ops from last to first, and appends those of its gradients.
/// A gradient has its value's shape, and floats of any width.
///
/// Over ranks, each rank's copy of a value has a gradient of its own, and the
/// true one is their sum. A collective is then a linear map like any other.
class ReverseSweep {
public:
  /// `narrow` is the type that the tensor cores multiply.
  ReverseSweep(func::FuncOp layer, ArrayRef<Value> variables, Type narrow);

  /// Passes the gradients that have been added so far on to the variables.
  LogicalResult run();

  /// Returns true if `value` holds floats that depend on a variable.
  bool isActive(Value value) const { return active.contains(value); }

  /// Adds to the gradient of `value`. A term is built only if that is active.
  void add(Value value, function_ref<Value()> buildTerm);

  /// Returns the whole gradient of `value`, or null if it has none.
  Value take(Value value);

  /// Differentiates what `build` makes in place of `value`, which it must equal
  /// but for rounding. Nothing uses its result, so the layer keeps its bits.
  void substitute(Value value,
                  function_ref<Value(ImplicitLocOpBuilder &)> build);

  /// Returns the plan whose expert rows `rows` holds, or null.
  Value findPlan(Value rows);

  /// Returns `lhs` times `rhs`, summed over their rows, as a weight of `type`.
  /// With `byExpert`, each expert has its own sum.
  Value sumProducts(Value lhs, Value rhs, Type element, bool byExpert);

  /// Likewise for the rows themselves, in the shape of `weight`.
  Value sumRows(Value rows, Value weight, bool byExpert);

  /// Returns the one or two values that an activation takes, in its result's
  /// type. Its derivative is taken there, and they are what a layer saves.
  ArrayRef<Value> getPreActivations(ActivationOp op);

  /// It stands at the end of the layer.
  ImplicitLocOpBuilder b;

private:
  void markActive(iterator_range<Block::iterator> ops);

  func::FuncOp layer;
  Type narrow;
  /// The sweep goes on with the op before this one.
  Operation *visited = nullptr;
  DenseSet<Value> active;
  DenseMap<Value, SmallVector<Value, 2>> terms;
  DenseMap<Operation *, SmallVector<Value, 2>> preActivations;
};

/// Inserts those of `op` behind it.
SmallVector<Value, 2> createPreActivations(ActivationOp op);

/// These pass the gradients of `op`'s results on to what it uses. They emit an
/// error if they cannot.
LogicalResult differentiateMoeOp(ReverseSweep &sweep, Operation *op);
LogicalResult differentiateUpstreamOp(ReverseSweep &sweep, Operation *op);

} // namespace mlir::moe

#endif // MOE_LIB_DIALECT_MOE_TRANSFORMS_GRADIENTS_REVERSESWEEP_H
