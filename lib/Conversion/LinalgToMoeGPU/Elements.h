//===- Elements.h - One element of a tensor ---------------------*- C++ -*-===//

#ifndef MOE_LIB_CONVERSION_LINALGTOMOEGPU_ELEMENTS_H
#define MOE_LIB_CONVERSION_LINALGTOMOEGPU_ELEMENTS_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "moe/Codegen/Common/KernelBuilder.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"
#include "llvm/Support/SaveAndRestore.h"

#include <map>

namespace mlir::moegpu {

using Indices = SmallVector<Value, 4>;

/// Returns the loops of `op` that its results do not have, outermost first.
SmallVector<unsigned> getReducedLoops(linalg::LinalgOp op);

inline bool canFormVector(Type element) {
  return element.isIntOrFloat() && element.getIntOrFloatBitWidth() % 8 == 0;
}

/// Inserts the code for single elements of tensors, and so fuses the ops that
/// make them: an element is computed from its operands' elements where it is
/// needed, unless its tensor is in memory.
class ElementEmitter {
public:
  virtual ~ElementEmitter() = default;

protected:
  explicit ElementEmitter(KernelBuilder &b) : b(b), zero(b.index(0)) {}

  /// Returns the buffer that holds `tensor`, or null if it must be computed.
  virtual Value findBuffer(Value tensor) = 0;
  /// Returns what stands for a scalar of the host.
  virtual Value capture(Value scalar) = 0;

  Value getElement(Value tensor, Indices indices);
  /// Makes `getElement` give `element`, within the current region.
  void remember(Value tensor, const Indices &indices, Value element);

  /// Inserts a region's code. What it computes is forgotten afterwards.
  template <typename BodyT>
  auto inScope(BodyT body) {
    llvm::SaveAndRestore restore(known);
    return body();
  }

  /// Returns `count` indices from `first` on, which is a multiple of `count`.
  /// Their elements are then loaded as one vector.
  Indices createRun(Int first, int64_t count);
  Indices delinearize(Int index, ArrayRef<int64_t> shape);

  /// Returns the index of each of `op`'s loops that its results have.
  Indices findLoops(linalg::LinalgOp op, ArrayRef<Value> resultIndices);
  /// Runs the body of `op` at one point of its loops.
  KernelBuilder::Values applyBody(linalg::LinalgOp op, ArrayRef<Value> loops,
                                  ValueRange accumulators);

  KernelBuilder &b;
  /// The index of every dimension of size 1.
  Value zero;

private:
  /// An index is the `lane`-th of a run.
  struct RunLane {
    Value first;
    int64_t count, lane;
  };

  Value getScalar(OpFoldResult scalar);
  Value shift(Value index, int64_t distance);
  Value load(Value buffer, Indices indices);
  KernelBuilder::Values inlineBody(Block &body, ValueRange arguments,
                                   ArrayRef<Value> loops = {});
  Value choose(Value condition, function_ref<Value()> then,
               function_ref<Value()> otherwise);

  Value compute(OpResult result, const Indices &indices);
  Value computeLinalg(linalg::LinalgOp op, OpResult result,
                      const Indices &indices);
  Value computeMap(MapOp op, const Indices &indices);
  Value computeReshape(Value source, Value result, const Indices &indices);
  Value computeSlice(tensor::ExtractSliceOp op, const Indices &indices);
  Value computeConcat(tensor::ConcatOp op, Indices indices, size_t first = 0);
  Value computeOverlay(Value source, ArrayRef<OpFoldResult> offsets,
                       ArrayRef<int64_t> sizes, ArrayRef<OpFoldResult> strides,
                       const Indices &indices,
                       function_ref<Value()> background);

  /// By a tensor or a buffer, followed by the indices.
  std::map<SmallVector<void *>, Value> known;
  DenseMap<Value, RunLane> runs;
};

} // namespace mlir::moegpu

#endif // MOE_LIB_CONVERSION_LINALGTOMOEGPU_ELEMENTS_H
