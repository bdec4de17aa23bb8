//===- KernelOps.td - Operations that stand for whole launches ------------===//

#ifndef MOE_DIALECT_MOEGPU_IR_KERNELOPS_TD
#define MOE_DIALECT_MOEGPU_IR_KERNELOPS_TD

include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "moe/Dialect/MoeGPU/IR/MoeGPUBase.td"

def MoeGPU_Data : Type<Or<[AnyRankedTensor.predicate, AnyMemRef.predicate]>,
                       "tensor or buffer", "::mlir::ShapedType">;

/// The last `numOutputs` operands are the destinations.
class MoeGPU_KernelOp<string mnemonic, int numOutputs, list<Trait> traits = []>
    : Op<MoeGPU_Dialect, mnemonic,
         traits # [DestinationStyleOpInterface, MemoryEffectsOpInterface]> {
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let extraClassDeclaration = [{
    static constexpr unsigned kNumOutputs = }] # numOutputs # [{;

    ::mlir::MutableOperandRange getDpsInitsMutable() {
      return {*this, (*this)->getNumOperands() - kNumOutputs, kNumOutputs};
    }
    void getEffects(Effects &effects) { getKernelEffects(*this, effects); }
  }];
}

//===----------------------------------------------------------------------===//
// Routing and ordering
//===----------------------------------------------------------------------===//

def MoeGPU_RouteOp : MoeGPU_KernelOp<"route", 2, [AttrSizedOperandSegments]> {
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

defvar MoeGPU_PlanOutputs = (ins
  MoeGPU_Data:$positions, MoeGPU_Data:$sources, MoeGPU_Data:$tiles,
  MoeGPU_Data:$counts, MoeGPU_Data:$scratch);

defvar MoeGPU_PlanFormat = [{
  $positions `,` $sources `,` $tiles `,` $counts `,` $scratch
  (`tile_rows` `(` $tile_rows^ `)`)?
  attr-dict `:` functional-type(operands, results)
}];

def MoeGPU_OrderOp : MoeGPU_KernelOp<"order", 5> {
  let summary = "Sorts the slots by expert, into a plan";
  let description = [{
    A `!moe.plan` on the GPU is these `i32` buffers:

    - `positions`: the row of each slot of each token, or -1 for no expert.
    - `sources`: the token of each row.
    - `tiles`: the runs of rows that the matmuls work through. Entry 0 holds
      their number and three zeroed counters. Each later one holds an expert, a
      first row and a row count.
    - `counts`: the rows of each expert.

    Schedule selection adds `tile_rows`: the most rows in a tile, the step in
    which an expert's rows are shared out evenly among its tiles, and the number
    that its tiles must be a multiple of. A tile may then be empty.
  }];
  let arguments = !con(
    (ins MoeGPU_Data:$ids, Variadic<I32>:$tile_rows), MoeGPU_PlanOutputs);
  let assemblyFormat = !strconcat("$ids `into` ", MoeGPU_PlanFormat);
}

def MoeGPU_RouteAndOrderOp
    : MoeGPU_KernelOp<"route_and_order", 7, [AttrSizedOperandSegments]> {
  let summary = "`moe_gpu.route` and `moe_gpu.order` in one";
  let arguments = !con(
    (ins MoeGPU_Data:$logits, Optional<MoeGPU_Data>:$bias,
         Optional<MoeGPU_Data>:$given, Variadic<I32>:$tile_rows,
         MoeGPU_Data:$ids, MoeGPU_Data:$weights),
    MoeGPU_PlanOutputs, (ins MoeGPU_RoutingAttr:$routing));
  let assemblyFormat = !strconcat(
      "$routing $logits (`bias` $bias^)? (`given` $given^)? ",
      "`into` $ids `,` $weights `,` ", MoeGPU_PlanFormat);
}

//===----------------------------------------------------------------------===//
// Computing rows
//===----------------------------------------------------------------------===//

def MoeGPU_CopyOp : MoeGPU_KernelOp<"copy", 1> {
  let summary = "Copies rows, or gathers them, and pads them with zeros";
  let arguments = (ins
    MoeGPU_Data:$input, Optional<MoeGPU_Data>:$sources, MoeGPU_Data:$output);
  let assemblyFormat = [{
    $input (`gather` $sources^)? `into` $output
    attr-dict `:` functional-type(operands, results)
  }];
}

def MoeGPU_ScatterOp : MoeGPU_KernelOp<"scatter", 1> {
  let summary = "Writes each token to its slots' rows, times their weights";
  let arguments = (ins
    MoeGPU_Data:$input, MoeGPU_Data:$positions, MoeGPU_Data:$weights,
    MoeGPU_Data:$output);
  let assemblyFormat = [{
    $input `,` $weights `into` $output `[` $positions `]`
    attr-dict `:` functional-type(operands, results)
  }];
}

class MoeGPU_BodyKernelOp<string mnemonic, list<Trait> traits = []>
    : MoeGPU_KernelOp<mnemonic, 1, traits # [IsolatedFromAbove]> {
  let regions = (region SizedRegion<1>:$body);
  let hasRegionVerifier = 1;
}

def MoeGPU_MapOp : MoeGPU_BodyKernelOp<"map"> {
  let summary = "`moe.elementwise`, or `moe.activation` with gating";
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
    `early`, `positions` and `weights` may be read while the kernel before is
    still running.
  }];
  let arguments = (ins
    MoeGPU_Data:$rows, MoeGPU_Data:$positions, Optional<MoeGPU_Data>:$weights,
    Variadic<MoeGPU_Data>:$inputs, MoeGPU_Data:$output, UnitAttr:$early);
  let assemblyFormat = [{
    $rows `[` $positions `]` (`,` $weights^)? (`with` $inputs^)? `into` $output
    attr-dict `:` functional-type(operands, results) $body
  }];
}

def MoeGPU_MatmulOp
    : MoeGPU_BodyKernelOp<"matmul", [AttrSizedOperandSegments]> {
  let summary = "A dense or grouped matmul, followed by an activation";
  let description = [{
    With a plan's `tiles` it is `moe.expert_matmul`, and without `moe.matmul`.
    With `sources` it gathers its input's rows as it loads them. `gating` and
    the body are those of `moe.activation`. With `early`, `tiles` and `weights`
    may be read while the kernel before is still running. With `counter`, blocks
    claim their tiles from that one of the plan's counters, which must be zero.
  }];
  let arguments = (ins
    MoeGPU_Data:$input, MoeGPU_Data:$weights, Optional<MoeGPU_Data>:$tiles,
    Optional<MoeGPU_Data>:$sources, MoeGPU_Data:$output,
    OptionalAttr<Moe_Gating>:$gating,
    OptionalAttr<MoeGPU_ScheduleAttr>:$schedule, UnitAttr:$early,
    OptionalAttr<I32Attr>:$counter);
  let assemblyFormat = [{
    ($gating^)? $input (`gather` $sources^)? `,` $weights (`by` $tiles^)?
    `into` $output attr-dict `:` functional-type(operands, results) $body
  }];
  let hasVerifier = 1;
}

#endif // MOE_DIALECT_MOEGPU_IR_KERNELOPS_TD
