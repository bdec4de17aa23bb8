//===- HopperBase.td - The hopper dialect and its types -------------------===//

#ifndef MOE_DIALECT_HOPPER_IR_HOPPERBASE_TD
#define MOE_DIALECT_HOPPER_IR_HOPPERBASE_TD

include "moe/Dialect/MoeGPU/IR/MoeGPUBase.td"

def Hopper_Dialect : Dialect {
  let name = "hopper";
  let cppNamespace = "::mlir::moegpu::hopper";
  let summary = "The tile ops of a GEMM on TMA, mbarriers and wgmma";
  let description = [{
    This dialect is internal: it may change in any release.

    Its ops make up the matmul kernel for `sm_90a`, among `scf` and `arith` ops.
    Loaders fill a pipeline of shared-memory stages, and consumers multiply what
    the stages hold. A *position* counts the stages that a block has gone
    through since it started, and so names both a stage and its phase. A
    *subtile* is one consumer's part of a tile's weight rows.
  }];
  let dependentDialects = ["::mlir::moegpu::MoeGPUDialect"];
  let useDefaultTypePrinterParser = 1;
}

def Hopper_PipelineType : TypeDef<Hopper_Dialect, "Pipeline"> {
  let mnemonic = "pipeline";
  let summary = "a block's shared memory";
  let description = [{
    The stages, their barriers, and the buffers through which results leave.
    `SharedLayout` places them.
  }];
  let parameters = (ins
    AttrParameter<"::mlir::Type", "what the tensor cores multiply">:$element,
    MoeGPU_Schedule:$schedule,
    DefaultValuedParameter<"bool", "false",
        "activation rows are gathered, not copied by TMA">:$gathers,
    DefaultValuedParameter<"int", "0", "the result columns of a consumer; zero "
        "if it stores them straight from registers">:$staged_columns,
    DefaultValuedParameter<"int", "1",
        "the consumers that stage their results side by side">:$team,
    OptionalParameter<"::mlir::moe::FormatAttr", "that of the weights">:$format,
    DefaultValuedParameter<"bool", "false",
        "the weights' lines run along N">:$transposed,
    DefaultValuedParameter<"int", "0", "the `e4m3` weight scales of a subtile and "
        "group: one, one for gate and one for up, or one a row">:$subtile_scales,
    DefaultValuedParameter<"int", "0", "the bytes in a row of packed weights' "
        "scales, if TMA cannot step by that">:$odd_scale_bytes,
    DefaultValuedParameter<"bool", "false",
        "the loader's own threads write the weights">:$writes_weights,
    DefaultValuedParameter<"bool", "false",
        "both operands are gathered, a line for each step of K">:$gathers_lines);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// Whether `e4m3` is multiplied, and a stage holds both operands' scales.
    bool isScaled() const { return getMmaKind(getFormat()) == MmaKind::Scaled; }
    /// Whether weights become 16-bit values, and a stage holds their scales.
    bool isPacked() const { return getMmaKind(getFormat()) == MmaKind::Packed; }

    /// Whether consumers read the weights into registers, and decode them.
    bool decodes() const { return getFormat() && !getFormat().getTraits().isNative(); }
    /// The weights that share an element of their buffer.
    int getPacking() const { return getFormat() ? getFormat().getPacking() : 1; }
    int getElementBytes() const { return isScaled() ? 1 : kElementBytes; }
    int getLineElements() const { return kLineBytes / getElementBytes(); }
    /// The elements of K that share a scale, or a stage's if that is less.
    int getGroup() const;
    int getGroupsPerStage() const { return getSchedule().depth / getGroup(); }
    /// The `e4m3` scales of one group: each row's, then each subtile's.
    int getScalesPerGroup() const;
    /// The size of a packed weight's scale, with any zero point.
    int getWeightScaleBytes() const;
    /// Whether loaders copy the scales by `cp.async`, word by word.
    bool copiesScales() const { return isScaled() || getOddScaleBytes() != 0; }
    /// The aligned words that cover a stage's part of a row of odd scales.
    int getOddScaleWords() const;
  }];
}

def Hopper_AccumulatorType : TypeDef<Hopper_Dialect, "Accumulator"> {
  let mnemonic = "acc";
  let summary = "f32 sums in a warpgroup's registers";
  let description = [{
    While it is `in_flight`, the tensor cores may still be writing it. Only
    `hopper.mma` and `hopper.mma_wait` take such an accumulator.
  }];
  let parameters = (ins
    AttrParameter<"int", "weight rows">:$subtileN,
    AttrParameter<"int", "activation rows">:$rows,
    DefaultValuedParameter<"bool", "false">:$inFlight);
  let assemblyFormat = [{
    `<` $subtileN `,` $rows (`,` `in_flight` `` custom<Flag>($inFlight)^)? `>`
  }];
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    AccumulatorType getCompleted() const {
      return get(getContext(), getSubtileN(), getRows(), /*inFlight=*/false);
    }
    /// One wgmma makes a *block* of 64 weight rows. A thread has two of each.
    int getBlocks() const { return getSubtileN() / kMmaWeightRows; }
    int getWeightRowsPerThread() const { return 2 * getBlocks(); }
  }];
}

defvar Hopper_IsInFlight =
    CPred<"::llvm::cast<AccumulatorType>($_self).getInFlight()">;

def Hopper_InFlightSums : ConfinedType<Hopper_AccumulatorType,
    [Hopper_IsInFlight], "an accumulator in flight">;
def Hopper_CompletedSums : ConfinedType<Hopper_AccumulatorType,
    [Neg<Hopper_IsInFlight>], "an accumulator that is not in flight">;

def Hopper_TensorMapType : TypeDef<Hopper_Dialect, "TensorMap"> {
  let mnemonic = "tensor_map";
  let summary = "a buffer as the copy engine sees it";
  let assemblyFormat = "";
}

#endif // MOE_DIALECT_HOPPER_IR_HOPPERBASE_TD
