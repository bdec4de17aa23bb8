//===- StageLoader.h - Fetching a tile's operands ---------------*- C++ -*-===//

#ifndef MOE_LIB_CODEGEN_GPU_SM80_STAGELOADER_H
#define MOE_LIB_CODEGEN_GPU_SM80_STAGELOADER_H

#include "../TileWalk.h"
#include "TileLayout.h"

namespace mlir::moegpu::ampere {

class StageLoader {
public:
  StageLoader(AddressBuilder &b, MatmulOp op, const Tile &tile, Value memory);

  Value addressStage(Int stage);

  /// Starts one of the `parts` of a stage's copies, which are one group. What
  /// lies outside an operand is not read, and arrives as zeros.
  void copy(Int stage, size_t part = 0, size_t parts = 1);

  /// Returns a vector of a stage's scales for each of this thread's weight
  /// rows. Past the end of K, any of the row's will do.
  KernelBuilder::Values loadScales(Int stage);

private:
  /// What this thread copies into each stage.
  struct Copy {
    Int isActive;
    /// Its source exists if `top` is below `lines`. Copies share the latter,
    /// where each would need a register for a flag.
    Int top, lines;
    Int target;
    Value source;
    int bytes;
    /// The source moves by `stride` bytes a stage, for this many stages.
    int64_t stride;
    Int stages;
    bool isStreamed = false;
  };

  struct Vector {
    Int line;
    int top;
    Int byte;
    /// Its byte within the panel, and whether the panel has that.
    Int place, isActive;
  };

  Value addressWeights(Value routed, Value shared, Int row);
  Value addressInput(Int line, int top);
  void forEachVector(TileLayout::Panel panel, function_ref<void(Vector)> visit);
  void planWeights();
  void planRows();
  void expandWeights(Int stage);

  AddressBuilder &b;
  MatmulOp op;
  const Tile &tile;
  Value memory;
  Schedule schedule;
  TileLayout layout;
  SmallVector<Copy, 0> copies;
  /// Where the scales of each of this thread's weight rows start.
  KernelBuilder::Values scaleRows;
};

} // namespace mlir::moegpu::ampere

#endif // MOE_LIB_CODEGEN_GPU_SM80_STAGELOADER_H
