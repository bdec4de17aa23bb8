//===- WeightExpander.h - Decoding transposed weights -----------*- C++ -*-===//
//
// A backward pass multiplies by quantised weights along their other axis, where
// neighbours in K have different scales. So threads decode them on their way
// into shared memory, and the tensor cores see 16-bit weights.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_CODEGEN_COMMON_WEIGHTEXPANDER_H
#define MOE_CODEGEN_COMMON_WEIGHTEXPANDER_H

#include "moe/Codegen/Common/AddressBuilder.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"

namespace mlir::moegpu {

/// A *piece* is a run of neighbouring weights in one line of a stage.
class WeightExpander {
public:
  using Values = KernelBuilder::Values;

  /// The pieces are those of a scheduled `op`, in the tile of `expert` that
  /// starts at the result's `column`.
  WeightExpander(AddressBuilder &b, MatmulOp op, Int expert, Int column);

  int countPieces() const {
    return schedule.depth * schedule.getWeightRows() / kRunLength;
  }

  /// Returns what `expand` needs of a piece of the stage at `k`. One outside
  /// the weights repeats another, and meets zeros or is never stored.
  Values load(Int piece, Int k);

  /// Passes each vector of the piece, as words, with its line and its column.
  void expand(Int piece, ValueRange loaded,
              function_ref<void(Value, Int, Int)> store);

private:
  std::pair<Int, Int> locate(Int piece);
  Value address(Value buffer, Int row, Int byte);

  AddressBuilder &b;
  MatmulOp op;
  Schedule schedule;
  moe::FormatAttr format;
  Type element;
  Int expert, column;
};

} // namespace mlir::moegpu

#endif // MOE_CODEGEN_COMMON_WEIGHTEXPANDER_H
