//===- MoeGPUBase.td - The moe_gpu dialect, its types and attributes ------===//

#ifndef MOE_DIALECT_MOEGPU_IR_MOEGPUBASE_TD
#define MOE_DIALECT_MOEGPU_IR_MOEGPUBASE_TD

include "moe/Dialect/Moe/IR/MoeBase.td"

def MoeGPU_Dialect : Dialect {
  let name = "moe_gpu";
  let cppNamespace = "::mlir::moegpu";
  let summary = "The steps between moe and nvvm";
  let description = [{
    This dialect is internal: it may change in any release. It has two levels.

    *Kernel ops* stand for whole launches. They are in destination-passing
    style, on tensors while they are fused and on buffers while they are
    scheduled.

    *Tile ops* make up the matmul kernel, among `scf` and `arith` ops. Loaders
    fill a ring of shared-memory stages, and consumers multiply what the stages
    hold. A *position* counts the stages that a block has gone through since it
    started, and so names both a stage and its phase.
  }];
  let dependentDialects = ["::mlir::moe::MoeDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

def MoeGPU_RoutingAttr : AttrDef<MoeGPU_Dialect, "Routing"> {
  let mnemonic = "routing";
  let summary = "the options of a `moe.route`";
  let parameters = (ins
    EnumParameter<Moe_ScoreFunction>:$score,
    OptionalParameter<"::mlir::moe::GroupsAttr">:$groups,
    OptionalParameter<"::mlir::FloatAttr">:$renormalize,
    DefaultValuedParameter<"bool", "false">:$clamp,
    DefaultValuedParameter<"bool", "false">:$byLogits);
  let assemblyFormat = "`<` struct(params) `>`";
}

def MoeGPU_ForecastAttr : AttrDef<MoeGPU_Dialect, "Forecast"> {
  let mnemonic = "forecast";
  let summary = "how a matmul finds a token's experts before it has a plan";
  let description = [{
    With `routing`, the matmul's `clues` are the logits and any bias. Without,
    they are the ids.
  }];
  let parameters = (ins
    AttrParameter<"int", "the slots of a token">:$topK,
    OptionalParameter<"RoutingAttr">:$routing);
  let assemblyFormat = "`<` struct(params) `>`";
}

def MoeGPU_QuantizationAttr : AttrDef<MoeGPU_Dialect, "Quantization"> {
  let mnemonic = "quantization";
  let summary = "how rows become the input of an `e4m3` matmul";
  let description = [{
    A *quantised row* holds its values, zeros up to a whole line, and then an
    `f32` scale for each group. So it is gathered like any other row.
  }];
  let parameters = (ins
    AttrParameter<"::mlir::Type", "what the values are rounded to first">:$element,
    AttrParameter<"int64_t", "the values of a row">:$width,
    AttrParameter<"int", "the values that share a scale">:$group,
    DefaultValuedParameter<"bool", "false",
                           "scales are rounded up to a power of two">:$pow2);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    int64_t getValueBytes() const { return padToLine(getWidth()); }
    int64_t getRowBytes() const {
      return getValueBytes() +
             padToLine(getValueBytes() / getGroup() * kScaleBytes);
    }
  }];
}

def MoeGPU_ScheduleAttr : AttrDef<MoeGPU_Dialect, "Schedule"> {
  let mnemonic = "schedule";
  let summary = "how a matmul is cut into tiles";
  let description = [{
    Unless it is `upright`, the weights are the tensor cores' 64-row operand and
    the activation rows their flexible one, so a tile pays only for the rows that
    it has. No parameter changes a bit of the result.
  }];
  let parameters = (ins
    AttrParameter<"int", "the most activation rows in a tile">:$rows,
    AttrParameter<"int", "a tile's rows are rounded up to this">:$step,
    AttrParameter<"int", "the weight rows of one consumer">:$slab,
    AttrParameter<"int", "the elements of K in a stage">:$depth,
    AttrParameter<"int", "the stages of the ring">:$stages,
    DefaultValuedParameter<"int", "1",
                           "the warpgroups that multiply">:$consumers,
    DefaultValuedParameter<"bool", "false", "consumers take tiles in turn, so "
        "that one's stores hide behind the other's mma">:$alternate,
    DefaultValuedParameter<"bool", "false", "two blocks take tiles of the same "
        "expert and columns, and each loads half the weights for both">:$paired,
    DefaultValuedParameter<"bool", "false", "two blocks take tiles of the same "
        "rows, and each loads half the rows for both">:$twin,
    DefaultValuedParameter<"int", "1",
        "the blocks launched for each multiprocessor">:$blocks,
    DefaultValuedParameter<"int", "16", "the row tiles, or pairs of them, that "
        "pass over an expert's weights together, to meet them in L2">:$band,
    DefaultValuedParameter<"bool", "false",
        "weights are read once, so L2 evicts them first">:$streaming,
    DefaultValuedParameter<"bool", "false", "each consumer takes 64 rows and all "
        "the weights, so a thread needs the `e4m3` scales of only two rows">:$upright);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// The number of consumers that work on one tile.
    int getSlabsPerTile() const { return getAlternate() ? 1 : getConsumers(); }
    int getWeightRows() const { return getSlab() * getSlabsPerTile(); }
    int getCluster() const {
      return getRowTilesPerCluster() * getColumnTilesPerCluster();
    }
    int getColumnTilesPerCluster() const { return getTwin() ? 2 : 1; }
    int getRowTilesPerCluster() const { return getPaired() ? 2 : 1; }
    /// One warpgroup loads, and comes first.
    int getThreads() const { return (1 + getConsumers()) * kWarpgroupSize; }
  }];
}

def MoeGPU_RingType : TypeDef<MoeGPU_Dialect, "Ring"> {
  let mnemonic = "ring";
  let summary = "a block's shared memory";
  let description = [{
    The stages, their barriers, and the buffers through which results leave.
    `SharedLayout` places them.
  }];
  let parameters = (ins
    AttrParameter<"::mlir::Type", "what the tensor cores multiply">:$element,
    "ScheduleAttr":$schedule,
    DefaultValuedParameter<"bool", "false",
        "activation rows are gathered, not copied by TMA">:$gathers,
    DefaultValuedParameter<"int", "0", "the result columns of a consumer; zero "
        "if it stores them straight from registers">:$staged_columns,
    DefaultValuedParameter<"int", "1",
        "the consumers that stage their results side by side">:$team,
    OptionalParameter<"::mlir::moe::FormatAttr", "that of the weights">:$format,
    DefaultValuedParameter<"bool", "false",
        "the weights' lines run along N">:$transposed,
    DefaultValuedParameter<"int", "0", "the `e4m3` weight scales of a slab and "
        "group: one, one for gate and one for up, or one a row">:$slab_scales,
    DefaultValuedParameter<"int", "0", "the bytes in a row of a 4-bit weight's "
        "scales, if TMA cannot step by that">:$odd_scale_bytes);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// Whether rows and weights are `e4m3`, and a stage holds their scales.
    bool isScaled() const { return getFormat() && getFormat().quantizesInput(); }
    /// Whether the weights have four bits, and a stage holds their scales.
    bool isPacked() const { return getFormat() && !isScaled(); }

    int getElementBytes() const { return isScaled() ? 1 : kElementBytes; }
    int getLineElements() const { return kLineBytes / getElementBytes(); }
    /// The elements of K that share a scale, or a stage's if that is less.
    int getGroup() const;
    int getGroupsPerStage() const { return getSchedule().getDepth() / getGroup(); }
    /// The `e4m3` scales of one group: each row's, then each slab's.
    int getScalesPerGroup() const;
    /// The size of a 4-bit weight's scale.
    int getWeightScaleBytes() const;
    /// Whether loaders copy the scales by `cp.async`, word by word.
    bool copiesScales() const { return isScaled() || getOddScaleBytes() != 0; }
    /// The aligned words that cover a stage's part of a row of odd scales.
    int getOddScaleWords() const;
  }];
}

def MoeGPU_AccumulatorType : TypeDef<MoeGPU_Dialect, "Accumulator"> {
  let mnemonic = "acc";
  let summary = "f32 sums in a warpgroup's registers";
  let parameters = (ins
    AttrParameter<"int", "weight rows">:$slab,
    AttrParameter<"int", "activation rows">:$rows);
  let assemblyFormat = "`<` $slab `,` $rows `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// One wgmma makes a *block* of 64 weight rows. A thread has two of each.
    int getBlocks() const { return getSlab() / kMmaWeightRows; }
    int getWeightRowsPerThread() const { return 2 * getBlocks(); }
  }];
}

def MoeGPU_TensorMapType : TypeDef<MoeGPU_Dialect, "TensorMap"> {
  let mnemonic = "tensor_map";
  let summary = "a buffer as the copy engine sees it";
  let assemblyFormat = "";
}

#endif // MOE_DIALECT_MOEGPU_IR_MOEGPUBASE_TD
