//===- KernelOps.td - Operations that stand for whole launches ------------===//

#ifndef MOE_DIALECT_MOEGPU_IR_KERNELOPS_TD
#define MOE_DIALECT_MOEGPU_IR_KERNELOPS_TD

include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "moe/Dialect/MoeGPU/IR/MoeGPUBase.td"

def MoeGPU_Data : Type<Or<[AnyRankedTensor.predicate, AnyMemRef.predicate]>,
                       "tensor or buffer", "::mlir::ShapedType">;

/// The last `numOutputs` operands, a C++ expression, are the destinations.
class MoeGPU_KernelOp<string mnemonic, string numOutputs,
                      list<Trait> traits = []>
    : Op<MoeGPU_Dialect, mnemonic,
         traits # [DestinationStyleOpInterface, MemoryEffectsOpInterface]> {
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let hasVerifier = 1;
  code extraKernelDeclaration = "";
  let extraClassDeclaration = extraKernelDeclaration # [{
    ::mlir::MutableOperandRange getDpsInitsMutable() {
      unsigned count = }] # numOutputs # [{;
      return {*this, (*this)->getNumOperands() - count, count};
    }
    void getEffects(Effects &effects) { getKernelEffects(*this, effects); }
  }];
}

//===----------------------------------------------------------------------===//
// Routing and ordering
//===----------------------------------------------------------------------===//

def MoeGPU_RouteOp : MoeGPU_KernelOp<"route", "2", [AttrSizedOperandSegments]> {
  let summary = "`moe.route`, with a warp for each token";
  let arguments = (ins
    MoeGPU_Data:$logits, Optional<MoeGPU_Data>:$bias,
    Optional<MoeGPU_Data>:$given, MoeGPU_Data:$ids, MoeGPU_Data:$weights,
    MoeGPU_RoutingAttr:$routing);
  let assemblyFormat = [{
    $routing $logits (`bias` $bias^)? (`given` $given^)?
    `into` $ids `,` $weights attr-dict `:` functional-type(operands, results)
  }];
}

defvar MoeGPU_PlanInputs = (ins
  Optional<MoeGPU_Data>:$expert_map, Optional<MoeGPU_Data>:$padding,
  Variadic<I32>:$tile_rows);

defvar MoeGPU_PlanInputsFormat = [{
  (`expert_map` $expert_map^)? (`padding` $padding^)? `into`
}];

defvar MoeGPU_PlanOutputs = (ins
  MoeGPU_Data:$positions, MoeGPU_Data:$sources, MoeGPU_Data:$tiles,
  MoeGPU_Data:$counts, MoeGPU_Data:$scratch, UnitAttr:$shared,
  UnitAttr:$stable);

defvar MoeGPU_PlanFormat = [{
  $positions `,` $sources `,` $tiles `,` $counts `,` $scratch
  (`tile_rows` `(` $tile_rows^ `)`)?
  attr-dict `:` functional-type(operands, results)
}];

def MoeGPU_OrderOp : MoeGPU_KernelOp<"order", "5", [AttrSizedOperandSegments]> {
  let summary = "Sorts the slots by expert, into a plan";
  let description = [{
    A `!moe.plan` on the GPU is these `i32` buffers:

    - `positions`: the row of each slot of each token, or -1 for no expert.
    - `sources`: the token of each row.
    - `tiles`: the runs of rows that the matmuls work through. Entry 0 holds
      their number and three zeroed counters. Each later one holds an expert, a
      first row, a row count, and its place among that expert's entries.
    - `counts`: the rows of each expert.

    With `shared`, the rows begin with one for each token, in order. They belong
    to the expert after the last.

    With `stable`, an expert's rows are in the order of their slots. Otherwise
    their order differs from call to call.

    `expert_map` and `padding` are applied to the ids as by `moe.map_ids`. The
    latter holds a flag for each token, or the `i32` count of `moe.padding`.

    Schedule selection adds `tile_rows`: the most rows in a tile, the step in
    which an expert's rows are shared out evenly among its tiles, and the number
    that its tiles must be a multiple of. A tile may then be empty.
  }];
  let arguments = !con(
    (ins MoeGPU_Data:$ids), MoeGPU_PlanInputs, MoeGPU_PlanOutputs);
  let assemblyFormat =
      !strconcat("$ids", MoeGPU_PlanInputsFormat, MoeGPU_PlanFormat);
}

def MoeGPU_RouteAndOrderOp
    : MoeGPU_KernelOp<"route_and_order", "7", [AttrSizedOperandSegments]> {
  let summary = "`moe_gpu.route` and `moe_gpu.order` in one";
  let arguments = !con(
    (ins MoeGPU_Data:$logits, Optional<MoeGPU_Data>:$bias,
         Optional<MoeGPU_Data>:$given),
    MoeGPU_PlanInputs, (ins MoeGPU_Data:$ids, MoeGPU_Data:$weights),
    MoeGPU_PlanOutputs, (ins MoeGPU_RoutingAttr:$routing));
  let assemblyFormat = !strconcat(
      "$routing $logits (`bias` $bias^)? (`given` $given^)? ",
      MoeGPU_PlanInputsFormat, "$ids `,` $weights `,` ", MoeGPU_PlanFormat);
}

//===----------------------------------------------------------------------===//
// Computing rows
//===----------------------------------------------------------------------===//

def MoeGPU_CopyOp : MoeGPU_KernelOp<"copy", "1"> {
  let summary = "Copies rows, or gathers them, and pads them with zeros";
  let arguments = (ins
    MoeGPU_Data:$input, Optional<MoeGPU_Data>:$sources, MoeGPU_Data:$output);
  let assemblyFormat = [{
    $input (`gather` $sources^)? `into` $output
    attr-dict `:` functional-type(operands, results)
  }];
}

def MoeGPU_ScatterOp : MoeGPU_KernelOp<"scatter", "1"> {
  let summary = "Writes each token to its slots' rows, times their weights";
  let arguments = (ins
    MoeGPU_Data:$input, MoeGPU_Data:$positions, MoeGPU_Data:$weights,
    MoeGPU_Data:$output);
  let assemblyFormat = [{
    $input `,` $weights `into` $output `[` $positions `]`
    attr-dict `:` functional-type(operands, results)
  }];
}

def MoeGPU_EncodeOp : MoeGPU_KernelOp<"encode", "1"> {
  let summary = "Quantises rows, by a static `scale` or their own, or shuffles them";
  let description = [{
    With `early`, the next kernel may start while the one before still runs.
  }];
  let arguments = (ins
    MoeGPU_Data:$input, Optional<MoeGPU_Data>:$scale, MoeGPU_Data:$output,
    MoeGPU_RowEncodingAttr:$encoding, UnitAttr:$early);
  let assemblyFormat = [{
    $encoding $input (`by` $scale^)? `into` $output
    attr-dict `:` functional-type(operands, results)
  }];
}

def MoeGPU_RowwiseOp : MoeGPU_KernelOp<"rowwise", "getOutputs().size()", [
    AttrSizedOperandSegments, IsolatedFromAbove, NoTerminator]> {
  let summary = "Any function of each row, as the code of one thread";
  let description = [{
    `threads` threads work on each row of the outputs, and have `shared_bytes`
    of shared memory. The body takes the row's index, the thread's number, and
    then the outputs and the inputs, with buffers for tensors. Outputs of rank 0,
    and vectors of a static size, are one row.
  }];
  let arguments = (ins
    Variadic<AnyType>:$inputs, Variadic<MoeGPU_Data>:$outputs,
    ConfinedAttr<I32Attr, [IntMinValue<32>, IntMaxValue<1024>]>:$threads,
    DefaultValuedAttr<I32Attr, "0">:$shared_bytes);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $inputs `into` $outputs attr-dict `:` functional-type(operands, results) $body
  }];
  let extraKernelDeclaration = [{
    /// Whether the first dimension of `output` counts rows.
    static bool hasRowDimension(Value output) {
      return moe::hasDynamicRows(output) ||
             cast<ShapedType>(output.getType()).getRank() > 1;
    }
    /// Whether a warp has a row to itself, as it has in routing.
    bool isWarpwise() { return getThreads() == kWarpSize; }
  }];
}

class MoeGPU_BodyKernelOp<string mnemonic, list<Trait> traits = []>
    : MoeGPU_KernelOp<mnemonic, "1", traits # [
        IsolatedFromAbove, Moe_HasScalarBody]> {
  let regions = (region SizedRegion<1>:$body);
  let hasRegionVerifier = 1;
}

def MoeGPU_MapOp : MoeGPU_BodyKernelOp<"map"> {
  let summary = "`moe.elementwise` and `moe.activation`, or a chain of them";
  let description = [{
    The body takes a value from each of `inputs`. With `gating`, an input that
    is twice as wide as the output gives two: a gate and an up.
  }];
  let arguments = (ins
    Variadic<MoeGPU_Data>:$inputs, MoeGPU_Data:$output,
    OptionalAttr<Moe_Gating>:$gating);
  let assemblyFormat = [{
    ($gating^)? $inputs `into` $output
    attr-dict `:` functional-type(operands, results) $body
  }];
}

def MoeGPU_CombineOp
    : MoeGPU_BodyKernelOp<"combine", [AttrSizedOperandSegments]> {
  let summary = "`moe.combine`, followed by an elementwise body";
  let description = [{
    The body takes the weighted sum, then a value from each of `inputs`. With
    `prologue`, `positions` and `weights` may be read while the kernel before is
    still running.
  }];
  let arguments = (ins
    MoeGPU_Data:$rows, MoeGPU_Data:$positions, Optional<MoeGPU_Data>:$weights,
    Variadic<MoeGPU_Data>:$inputs, MoeGPU_Data:$output, UnitAttr:$prologue);
  let assemblyFormat = [{
    $rows `[` $positions `]` (`,` $weights^)? (`with` $inputs^)? `into` $output
    attr-dict `:` functional-type(operands, results) $body
  }];
}

def MoeGPU_MatmulOp : MoeGPU_KernelOp<"matmul", "getOutputs().size()", [
    AttrSizedOperandSegments, IsolatedFromAbove, Moe_HasScalarBody]> {
  let summary = "A dense or grouped GEMM with its epilogues";
  let description = [{
    With a plan's `tiles` it is `moe.expert_matmul`, and without `moe.matmul`.
    With `sources` it gathers its input's rows as it loads them.
    `shared_weights` belong to the expert after the last. Scales and zero points
    alternate along the last dimension.

    Transposed weights that are quantised have no `format`, but are `expanded`
    from theirs as they are loaded. From there on they are 16-bit weights.

    An `extension` is a second input and its weights, whose products go into
    the same sums. It is how a low-rank adapter lengthens K.

    Each of `outputs` has an epilogue, which takes the sum, or with `gating` a
    gate's and an up's. Then it takes values from `inputs`, as the body of a
    `moe_gpu.map` does. With `encoding`, the one output goes on as in
    `moe_gpu.encode`.

    With `prologue`, `tiles` and all that is static may be read while the kernel
    before is still running. With `counter`, blocks claim their tiles from that
    one of the plan's counters, which must be zero.

    Memory idles while a plan is made. With `prefetch`, the matmul meanwhile
    finds the first token's experts from its `hints`, and brings some of their
    weights into L2. No result depends on that.
  }];
  let arguments = (ins
    MoeGPU_Data:$input, MoeGPU_Data:$weights, Optional<MoeGPU_Data>:$tiles,
    Optional<MoeGPU_Data>:$sources, Optional<MoeGPU_Data>:$scales,
    Optional<MoeGPU_Data>:$bias, Optional<MoeGPU_Data>:$shared_weights,
    Optional<MoeGPU_Data>:$shared_scales, Optional<MoeGPU_Data>:$channel_scales,
    Optional<MoeGPU_Data>:$shared_channel_scales, Optional<MoeGPU_Data>:$output_scale,
    Variadic<MoeGPU_Data>:$extension,
    Variadic<MoeGPU_Data>:$hints, Variadic<MoeGPU_Data>:$inputs,
    Variadic<MoeGPU_Data>:$outputs,
    OptionalAttr<Moe_Gating>:$gating, OptionalAttr<Moe_FormatAttr>:$format,
    UnitAttr:$transposed, OptionalAttr<Moe_FormatAttr>:$expanded,
    OptionalAttr<MoeGPU_RowEncodingAttr>:$encoding,
    OptionalAttr<MoeGPU_ScheduleAttr>:$schedule, UnitAttr:$prologue,
    OptionalAttr<I32Attr>:$counter, OptionalAttr<MoeGPU_PrefetchAttr>:$prefetch);
  let regions = (region VariadicRegion<SizedRegion<1>>:$epilogues);
  let builders = [OpBuilder<(ins "::mlir::Value":$input,
      "::mlir::Value":$weights, "::mlir::ValueRange":$outputs)>];
  let assemblyFormat = [{
    ($gating^)? $input (`gather` $sources^)? `,` $weights (`by` $tiles^)?
    (`scales` $scales^)? (`bias` $bias^)? (`shared` $shared_weights^)?
    (`shared_scales` $shared_scales^)? (`channel_scales` $channel_scales^)?
    (`shared_channel_scales` $shared_channel_scales^)? (`output_scale` $output_scale^)?
    (`plus` $extension^)? (`hints` $hints^)? (`with` $inputs^)? `into` $outputs
    attr-dict `:` functional-type(operands, results) $epilogues
  }];
  let hasRegionVerifier = 1;
  let extraKernelDeclaration = [{
    /// The first output. All have the same shape.
    TypedValue<ShapedType> getOutput() {
      return cast<TypedValue<ShapedType>>(getOutputs().front());
    }
    /// The experts of `weights`; a dense matmul has one.
    int64_t getNumExperts();
    /// K, with the padding that the operands have.
    int64_t getDepth();
    /// The values in a row of the result.
    int64_t getColumns();
    /// The sums that make one of them.
    int getSumsPerColumn() { return getGating() ? 2 : 1; }
    /// N: the rows of one expert's weights.
    int64_t getWeightRows() { return getColumns() * getSumsPerColumn(); }

    /// The result columns of one consumer, and of a whole tile.
    int getSubtileColumns(const Schedule &schedule) {
      return schedule.subtileN / getSumsPerColumn();
    }
    int getTileColumns(const Schedule &schedule) {
      return schedule.getWeightRows() / getSumsPerColumn();
    }
    /// Whether a tile holds all that is encoded together.
    bool canEncode(const Schedule &schedule) {
      return getTileColumns(schedule) % getEncoding()->getUnit() == 0;
    }
  }];
}

def MoeGPU_OuterProductOp
    : MoeGPU_KernelOp<"outer_product", "1", [AttrSizedOperandSegments]> {
  let summary = "`moe.outer_product`: a GEMM whose K runs over the rows";
  let description = [{
    Matrix `i` of the output is summed over the rows from `offsets[i]` up to
    `offsets[i + 1]`. Without `offsets`, the one matrix is summed over all. An
    operand with sources is gathered as it is loaded. Either may have columns of
    padding that the output lacks.
  }];
  let arguments = (ins
    MoeGPU_Data:$lhs, MoeGPU_Data:$rhs, Optional<MoeGPU_Data>:$lhs_sources,
    Optional<MoeGPU_Data>:$rhs_sources, Optional<MoeGPU_Data>:$offsets,
    MoeGPU_Data:$output);
  let assemblyFormat = [{
    $lhs (`gather` $lhs_sources^)? `,` $rhs (`gather` $rhs_sources^)?
    (`by` $offsets^)? `into` $output
    attr-dict `:` functional-type(operands, results)
  }];
  let extraKernelDeclaration = [{
    /// The sizes of one matrix of the output.
    int64_t getHeight() { return getOutput().getType().getShape().end()[-2]; }
    int64_t getColumns() { return moe::getWidth(getOutput()); }
    int64_t getNumMatrices() {
      return getOutput().getType().getNumElements() / getHeight() / getColumns();
    }
  }];
}

#endif // MOE_DIALECT_MOEGPU_IR_KERNELOPS_TD
