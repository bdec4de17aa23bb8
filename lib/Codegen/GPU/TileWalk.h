//===- TileWalk.h - Which block multiplies which tile -----------*- C++ -*-===//

#ifndef MOE_LIB_CODEGEN_GPU_TILEWALK_H
#define MOE_LIB_CODEGEN_GPU_TILEWALK_H

#include "moe/Codegen/Common/KernelBuilder.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"

namespace mlir::moegpu {

struct Tile {
  /// How many tiles the block has had before this one.
  Int ordinal;
  Int expert;
  Int row;
  Int count;
  /// The first column of the result.
  Int column;
};

/// Names the kernel of a scheduled matmul by its sizes and those of its tiles.
std::string getKernelName(MatmulOp op);

/// How the loader that claims tiles tells the other roles of its cluster.
class TileQueue {
public:
  virtual ~TileQueue() = default;
  virtual void announce(Int ordinal, Int index) = 0;
  /// Waits for the index of the block's n-th tile, where n is at least 1.
  virtual Value receive(Int ordinal) = 0;
};

/// Shares a matmul's tiles among persistent blocks. The tiles that a cluster's
/// blocks take together have one *index*.
///
/// Without a counter, a cluster takes every n-th index. With one, it claims the
/// next that is free. Neighbouring tiles then start together however unequal
/// the earlier ones were, and so find each other's operands in L2.
class TileWalk {
public:
  using Body = function_ref<void(const Tile &)>;

  TileWalk(KernelBuilder &b, MatmulOp op, TileQueue &queue);

  /// On the host: the size of the grid.
  Int countBlocks();

  /// Visits the block's tiles, and chooses them for the other roles. Of a
  /// loader with several threads, the block's first thread chooses.
  void lead(bool hasSeveralThreads, Body body);

  /// Visits the block's tiles, in another loader.
  void follow(Body body);

  /// Visits the tiles that one consumer works on.
  void consume(Int consumer, Body body);

  /// Returns the first result column of one of a tile's subtiles.
  Int getSubtileColumn(const Tile &tile, Int subtile) const {
    return tile.column + subtile * subtileColumns;
  }

private:
  Int countRowTiles();
  Int getCluster() { return b.blockId() / schedule.getCluster(); }
  Int countClusters() { return b.numBlocks() / schedule.getCluster(); }
  std::pair<Int, Int> findRasterGroup(Int rowIndex, Int rowIndices);
  Tile locate(Int ordinal, Int index, Int rowIndices);
  Int getIndex(Int ordinal);
  Int walk(Int first, int stride, function_ref<Int(Int)> indexOf, Body body);

  /// The result columns of one subtile, and of one tile.
  int subtileColumns, tileColumns;
  KernelBuilder &b;
  MatmulOp op;
  TileQueue &queue;
  Schedule schedule;
  int64_t columnIndices;
};

} // namespace mlir::moegpu

#endif // MOE_LIB_CODEGEN_GPU_TILEWALK_H
