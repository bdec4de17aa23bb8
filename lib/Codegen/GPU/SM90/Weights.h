//===- Weights.h - How a matmul kernel reaches its weights ------*- C++ -*-===//

#ifndef MOE_LIB_CODEGEN_GPU_SM90_WEIGHTS_H
#define MOE_LIB_CODEGEN_GPU_SM90_WEIGHTS_H

#include "../TileWalk.h"
#include "moe/Dialect/Hopper/IR/Hopper.h"

namespace mlir::moegpu::hopper {

/// A matmul's weights, with their scales and bias. A shared expert's lie apart.
class Weights {
public:
  using Values = KernelBuilder::Values;

  /// On the host: describes the weights to the copy engine.
  Weights(KernelBuilder &b, MatmulOp op);

  Values getMaps() const;

  /// In a loader: starts to copy the stage of `tile` that begins at `k`.
  void load(const Tile &tile, Value pipeline, Int position, Int k,
            bool isExtension);

  /// Likewise for its `e4m3` scales, in a loader of `threads` threads.
  void loadScales(const Tile &tile, Value pipeline, Int position, Int k,
                  int threads);

  /// Returns where in the odd scales the n-th weight row lies that follows the
  /// start of the result's `column`.
  Int findScaleRow(const Tile &tile, Int column, Int n);

  /// In a loader: starts to copy a stage's odd scales, of these `rows`.
  void loadOddScales(const Tile &tile, Value pipeline, Int position, Int k,
                     ValueRange rows);

  /// In a warp: brings an expert's first tiles into L2, up to `bytes` in all.
  /// The warp does the `part`-th of `parts` shares of that.
  void prefetch(Int expert, int64_t bytes, Int part, Int parts);

  /// Each has a value for each of a thread's weight rows, or none.
  struct RowValues {
    Values channelScales, bias;
  };

  /// In a consumer whose subtile starts at the result's `column`.
  RowValues loadRowValues(const Tile &tile, Int column);

private:
  struct Maps {
    Value values, scales;
  };

  Value map(Value buffer, int lineBytes);
  Maps map(Value values, Value scales);
  Values getCoordinates(Int expert, Int column, Int k);
  Values loadOwnRows(Value vectors, Value ofShared, const Tile &tile,
                     Int column);
  void forOwner(const Tile &tile, function_ref<void(bool, Int)> body);

  KernelBuilder &b;
  MatmulOp op;
  Schedule schedule;
  PipelineType pipeline;
  Maps routed, shared, extension;
};

} // namespace mlir::moegpu::hopper

#endif // MOE_LIB_CODEGEN_GPU_SM90_WEIGHTS_H
