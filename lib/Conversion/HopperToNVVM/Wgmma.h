//===- Wgmma.h - The tensor cores' instruction ------------------*- C++ -*-===//

#ifndef MOE_LIB_CONVERSION_HOPPERTONVVM_WGMMA_H
#define MOE_LIB_CONVERSION_HOPPERTONVVM_WGMMA_H

#include "Lowering.h"

namespace mlir::moegpu::hopper {

/// Issues wgmmas on one subtile of a stage. Each multiplies a block of weight
/// rows by the first `rows` rows, over the step of K that starts at `k`. In an
/// unswapped tile, `subtile` picks the rows instead, and a block is a whole
/// subtile.
class Wgmma {
public:
  Wgmma(TileBuilder &b, Pipeline &pipeline, Int position, Int subtile,
        int rows);

  int getRows() const { return rows; }

  /// The elements of K in a step.
  int getStep() const {
    return kMmaDepthBytes / pipeline.type.getElementBytes();
  }

  /// Adds to `sums`, or else overwrites them.
  Value multiply(Value sums, int block, int k, bool adds = true);

  /// Takes the weights from four registers instead.
  Value multiply(Value sums, ValueRange weights, int k, bool adds = true);

private:
  Int describeRows(int k);

  TileBuilder &b;
  Pipeline &pipeline;
  int rows;
  Int weightAddress, rowAddress;
};

/// Passes `block` through empty assembly, across which LLVM moves nothing.
Value pin(TileBuilder &b, Value block);

/// Waits for every wgmma, and gives back the finished `blocks`.
SmallVector<Value> awaitSums(TileBuilder &b, ValueRange blocks);

} // namespace mlir::moegpu::hopper

#endif // MOE_LIB_CONVERSION_HOPPERTONVVM_WGMMA_H
