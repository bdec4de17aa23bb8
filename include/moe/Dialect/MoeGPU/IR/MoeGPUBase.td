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

def MoeGPU_ScheduleAttr : AttrDef<MoeGPU_Dialect, "Schedule"> {
  let mnemonic = "schedule";
  let summary = "how a matmul is cut into tiles";
  let description = [{
    The weights are always the tensor cores' 64-row operand and the activation
    rows their flexible one, so a tile pays only for the rows that it has. No
    parameter changes a bit of the result.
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
        "pass over the weights together, to meet them in L2">:$band,
    DefaultValuedParameter<"bool", "false",
        "weights are read once, so L2 evicts them first">:$streaming);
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
    "::mlir::Type":$element,
    "ScheduleAttr":$schedule,
    DefaultValuedParameter<"bool", "false",
        "activation rows are gathered, not copied by TMA">:$gathers,
    DefaultValuedParameter<"int", "0", "the result columns of a consumer; zero "
        "if it stores them straight from registers">:$staged_columns);
  let assemblyFormat = "`<` struct(params) `>`";
}

def MoeGPU_AccumulatorType : TypeDef<MoeGPU_Dialect, "Accumulator"> {
  let mnemonic = "acc";
  let summary = "f32 sums in a warpgroup's registers";
  let parameters = (ins
    AttrParameter<"int", "weight rows">:$slab,
    AttrParameter<"int", "activation rows">:$rows);
  let assemblyFormat = "`<` $slab `,` $rows `>`";
}

def MoeGPU_TensorMapType : TypeDef<MoeGPU_Dialect, "TensorMap"> {
  let mnemonic = "tensor_map";
  let summary = "a buffer as the copy engine sees it";
  let assemblyFormat = "";
}

#endif // MOE_DIALECT_MOEGPU_IR_MOEGPUBASE_TD
