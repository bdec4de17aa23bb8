//===- HopperOps.td - The tile ops ----------------------------------------===//

#ifndef MOE_DIALECT_HOPPER_IR_HOPPEROPS_TD
#define MOE_DIALECT_HOPPER_IR_HOPPEROPS_TD

include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "moe/Dialect/Hopper/IR/HopperBase.td"

def Hopper_Resource : Resource<"::mlir::moegpu::hopper::PipelineResource">;
def Hopper_UsesPipeline
    : MemoryEffects<[MemRead<Hopper_Resource>, MemWrite<Hopper_Resource>]>;

let cppNamespace = "::mlir::moegpu::hopper" in {
def Hopper_LoaderOnly : NativeOpTrait<"LoaderOnly">;
def Hopper_ConsumerOnly : NativeOpTrait<"ConsumerOnly">;
}

class Hopper_Op<string mnemonic, list<Trait> traits = []>
    : Op<Hopper_Dialect, mnemonic, traits>;
class Hopper_LoaderOp<string mnemonic, list<Trait> traits = []>
    : Hopper_Op<mnemonic, traits # [Hopper_UsesPipeline, Hopper_LoaderOnly]>;
class Hopper_ConsumerOp<string mnemonic, list<Trait> traits = []>
    : Hopper_Op<mnemonic, traits # [Hopper_UsesPipeline, Hopper_ConsumerOnly]>;

class Hopper_Read<Constraint buffer> : Arg<buffer, "", [MemRead]>;

//===----------------------------------------------------------------------===//
// Setting up
//===----------------------------------------------------------------------===//

def Hopper_TensorMapOp : Hopper_Op<"tensor_map", [Pure]> {
  let summary = "Describes a buffer to the copy engine, on the host";
  let description = [{
    Sizes, strides and the box count elements, outermost dimension first. A
    dynamic size is the buffer's row count. What lies outside reads as zero. In
    shared memory, the box's lines are swizzled over their whole length.
  }];
  let arguments = (ins
    AnyMemRef:$source, DenseI64ArrayAttr:$sizes, DenseI64ArrayAttr:$strides,
    DenseI64ArrayAttr:$box);
  let results = (outs Hopper_TensorMapType:$result);
  let assemblyFormat = [{
    $source `sizes` custom<Sizes>($sizes) `strides` $strides `box` $box
    attr-dict `:` type($source)
  }];
  let hasVerifier = 1;
}

def Hopper_PipelineOp : Hopper_Op<"pipeline", [Hopper_UsesPipeline]> {
  let summary = "Sets up an empty pipeline; every thread takes part";
  let arguments = (ins Variadic<Hopper_TensorMapType>:$prefetch);
  let results = (outs Hopper_PipelineType:$result);
  let assemblyFormat =
      "(`prefetch` $prefetch^)? attr-dict `:` qualified(type($result))";
}

def Hopper_RolesOp : Hopper_Op<"roles",
    [NoTerminator, RecursiveMemoryEffects, SingleBlock]> {
  let summary = "Splits the block into loaders and consumers";
  let description = [{
    A pipeline that gathers has one loader, which is a whole warpgroup. Otherwise
    the first two loaders are single threads, and any other is a warp. Each
    consumer is a warpgroup, whose number is the region's argument.

    The verifier checks the protocol: each op is in its own role, a stage is
    acquired before it is loaded and awaited before it is multiplied, it is not
    released under its mma, and a consumer that awaits stages releases them.
  }];
  let arguments = (ins Hopper_PipelineType:$pipeline);
  let regions = (region
    SizedRegion<1>:$consumer, VariadicRegion<SizedRegion<1>>:$loaders);
  let assemblyFormat = [{
    $pipeline attr-dict `:` qualified(type($pipeline))
    `loaders` $loaders `consumer` $consumer
  }];
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Synchronising
//===----------------------------------------------------------------------===//

class Hopper_IndexOp<string mnemonic, list<Trait> role, string text>
    : Hopper_Op<mnemonic, role # [Hopper_UsesPipeline]> {
  let summary = text;
  let arguments = (ins Hopper_PipelineType:$pipeline, I32:$index);
  let assemblyFormat =
      "$pipeline `[` $index `]` attr-dict `:` qualified(type($pipeline))";
}

def Hopper_AcquireOp : Hopper_IndexOp<"acquire", [Hopper_LoaderOnly],
    "A loader waits until the stage at a position is free">;
def Hopper_AwaitOp : Hopper_IndexOp<"await", [Hopper_ConsumerOnly],
    "A consumer waits until weights and rows have arrived at a position">;
def Hopper_ReleaseOp : Hopper_IndexOp<"release", [Hopper_ConsumerOnly],
    "A consumer frees the stage at a position">;
def Hopper_PublishOp : Hopper_IndexOp<"publish", [Hopper_LoaderOnly],
    "Each thread of a loader has written its weights at a position">;
def Hopper_TakeTurnOp : Hopper_IndexOp<"take_turn", [Hopper_ConsumerOnly],
    "A ping-pong consumer waits until it may multiply the block's n-th tile">;
def Hopper_PassTurnOp : Hopper_IndexOp<"pass_turn", [Hopper_ConsumerOnly],
    "A ping-pong consumer has issued the last mma of the block's n-th tile">;

def Hopper_AnnounceTileOp : Hopper_LoaderOp<"announce_tile"> {
  let summary = "A loader tells its whole cluster which is its n-th tile";
  let arguments = (ins Hopper_PipelineType:$pipeline, I32:$ordinal, I32:$tile);
  let assemblyFormat =
      "$tile `as` $pipeline `[` $ordinal `]` attr-dict `:` qualified(type($pipeline))";
}

def Hopper_NextTileOp : Hopper_IndexOp<"next_tile", [],
    "Waits until the block's n-th tile has been announced; n is at least 1"> {
  let results = (outs I32:$tile);
}

//===----------------------------------------------------------------------===//
// Loading
//===----------------------------------------------------------------------===//

def Hopper_LoadWeightsOp : Hopper_LoaderOp<"load_weights", [AttrSizedOperandSegments]> {
  let summary = "Starts to copy a stage's weights by TMA";
  let description = [{
    The coordinates end in a weight row and a place in K, however the weights
    lie. Packed weights bring their `scales`, unless those are odd.
  }];
  let arguments = (ins
    Hopper_PipelineType:$pipeline, I32:$position, Hopper_TensorMapType:$map,
    Optional<Hopper_TensorMapType>:$scales, Variadic<I32>:$coordinates);
  let assemblyFormat = [{
    $map `[` $coordinates `]` (`scales` $scales^)? `into` $pipeline `[` $position `]`
    attr-dict `:` qualified(type($pipeline))
  }];
}

def Hopper_WriteWeightsOp : Hopper_LoaderOp<"write_weights"> {
  let summary = "Writes a vector of a stage's transposed weights";
  let arguments = (ins
    Hopper_PipelineType:$pipeline, I32:$position,
    VectorOfLengthAndType<[4], [I32]>:$words, I32:$line, I32:$column);
  let assemblyFormat = [{
    $words `into` $pipeline `[` $position `]` `at` $line `,` $column
    attr-dict `:` type($words) `,` qualified(type($pipeline))
  }];
}

def Hopper_PrefetchWeightsOp : Hopper_Op<"prefetch_weights",
    [MemoryEffects<[MemRead, MemWrite<Hopper_Resource>]>]> {
  let summary = "Starts to bring a box of weights into L2";
  let arguments = (ins Hopper_TensorMapType:$map, Variadic<I32>:$coordinates);
  let assemblyFormat = "$map `[` $coordinates `]` attr-dict";
}

def Hopper_LoadRowsOp : Hopper_LoaderOp<"load_rows"> {
  let summary = "Starts to copy a stage's activation rows by TMA";
  let arguments = (ins
    Hopper_PipelineType:$pipeline, I32:$position, Hopper_TensorMapType:$map,
    I32:$row, I32:$k, I32:$count);
  let assemblyFormat = [{
    $count `of` $map `[` $row `,` $k `]` `into` $pipeline `[` $position `]`
    attr-dict `:` qualified(type($pipeline))
  }];
}

def Hopper_LookupRowsOp : Hopper_Op<"lookup_rows"> {
  let summary = "Reads which rows this thread gathers for a tile";
  let description = [{
    Without `sources`, they are the tile's own.
  }];
  let arguments = (ins
    Hopper_Read<Optional<MemRefRankOf<[I32], [1]>>>:$sources, I32:$row,
    I32:$count);
  let results = (outs VectorOfRankAndType<[1], [I32]>:$result);
  let assemblyFormat = [{
    $count `from` $row (`of` $sources^ `:` type($sources))?
    attr-dict `->` type($result)
  }];
}

def Hopper_GatherRowsOp : Hopper_LoaderOp<"gather_rows"> {
  let summary = "Starts to gather a stage's activation rows by `cp.async`";
  let description = [{
    Columns from `width` on read as zero.
  }];
  let arguments = (ins
    Hopper_PipelineType:$pipeline, I32:$position,
    Hopper_Read<MemRefRankOf<[BF16, F16, F8E4M3FN], [2]>>:$input,
    VectorOfRankAndType<[1], [I32]>:$rows, I32:$k, I64Attr:$width);
  let assemblyFormat = [{
    $input `[` $rows `,` $k `]` `width` $width `into` $pipeline `[` $position `]`
    attr-dict `:` type($input) `,` type($rows) `,` qualified(type($pipeline))
  }];
}

def Hopper_GatherLinesOp : Hopper_LoaderOp<"gather_lines", [AttrSizedOperandSegments]> {
  let summary = "Starts to copy both operands of an outer product's stage";
  let description = [{
    `lhs` takes the place of the activation rows, and `rhs` that of the weights.
    Each gives some rows, from a column on. A row of -1 reads as zeros.

    An operand with a map has its rows in order, from `row` on. TMA copies them,
    unless `row` is -1: it cannot stop short of another expert's rows.
  }];
  let arguments = (ins
    Hopper_PipelineType:$pipeline, I32:$position, I32:$row,
    Hopper_Read<MemRefRankOf<[BF16, F16], [2]>>:$lhs,
    VectorOfRankAndType<[1], [I32]>:$lhs_rows, I32:$lhs_column,
    Optional<Hopper_TensorMapType>:$lhs_map,
    Hopper_Read<MemRefRankOf<[BF16, F16], [2]>>:$rhs,
    VectorOfRankAndType<[1], [I32]>:$rhs_rows, I32:$rhs_column,
    Optional<Hopper_TensorMapType>:$rhs_map);
  let assemblyFormat = [{
    $lhs `[` $lhs_rows `,` $lhs_column `]` (`or` $lhs_map^)? `,`
    $rhs `[` $rhs_rows `,` $rhs_column `]` (`or` $rhs_map^)? `from` $row
    `into` $pipeline `[` $position `]` attr-dict `:` type($lhs) `,` type($lhs_rows)
    `,` type($rhs) `,` type($rhs_rows) `,` qualified(type($pipeline))
  }];
}

def Hopper_LoadWeightScaleOp : Hopper_LoaderOp<"load_weight_scale"> {
  let summary = "Starts to copy one `e4m3` weight scale to a stage";
  let description = [{
    `index` counts the elements of `scales`, and `slot` the tile's scales for
    one group. The stage's `hopper.load_row_scales` must follow.
  }];
  let arguments = (ins
    Hopper_PipelineType:$pipeline, I32:$position,
    Hopper_Read<MemRefOf<[F32]>>:$scales, I64:$index,
    I32:$slot, I32Attr:$group);
  let assemblyFormat = [{
    $scales `[` $index `]` `into` $pipeline `[` $position `]` `group` $group
    `slot` $slot attr-dict `:` type($scales) `,` qualified(type($pipeline))
  }];
}

def Hopper_LoadOddScalesOp : Hopper_LoaderOp<"load_odd_scales"> {
  let summary = "Starts to copy packed weights' scales whose rows are unaligned";
  let description = [{
    The loader's threads take the tile's weight rows in turn, and `rows` says
    where this thread's lie in `scales`. The copies are whole words, with zeros
    past a row's end. In a pipeline that gathers, the stage's `hopper.gather_rows`
    must follow.
  }];
  let arguments = (ins
    Hopper_PipelineType:$pipeline, I32:$position,
    Hopper_Read<MemRefOf<[BF16, F16, F8E4M3FN, F8E8M0FNU]>>:$scales,
    Variadic<I32>:$rows, I32:$k);
  let assemblyFormat = [{
    $scales `[` $rows `]` `at` $k `into` $pipeline `[` $position `]`
    attr-dict `:` type($scales) `,` qualified(type($pipeline))
  }];
}

def Hopper_LoadRowScalesOp : Hopper_LoaderOp<"load_row_scales"> {
  let summary = "Starts to copy the scales of a stage's quantised rows";
  let description = [{
    The loader's threads take the tile's rows in turn, and `rows` says where
    this thread's lie in `input`, or is -1. Their values are `width` bytes. In a
    pipeline that gathers, the stage's `hopper.gather_rows` must follow.
  }];
  let arguments = (ins
    Hopper_PipelineType:$pipeline, I32:$position,
    Hopper_Read<MemRefRankOf<[F8E4M3FN], [2]>>:$input,
    Variadic<I32>:$rows, I32:$k, I64Attr:$width);
  let assemblyFormat = [{
    $input `[` $rows `]` `at` $k `width` $width `into` $pipeline `[` $position `]`
    attr-dict `:` type($input) `,` qualified(type($pipeline))
  }];
}

//===----------------------------------------------------------------------===//
// Multiplying and storing
//===----------------------------------------------------------------------===//

def Hopper_ZeroOp : Hopper_Op<"zero", [Pure]> {
  let summary = "Gives an accumulator of zeros";
  let results = (outs Hopper_AccumulatorType:$result);
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
}

def Hopper_MmaOp : Hopper_ConsumerOp<"mma", [AllTypesMatch<["acc", "result"]>]> {
  let summary = "Starts to add the product of a stage's subtile and rows";
  let description = [{
    With a `depth`, only so many of the stage's elements count.
  }];
  let arguments = (ins
    Hopper_PipelineType:$pipeline, I32:$position, I32:$subtile,
    Hopper_InFlightSums:$acc, OptionalAttr<I32Attr>:$depth);
  let results = (outs Hopper_InFlightSums:$result);
  let assemblyFormat = [{
    $pipeline `[` $position `]` `subtile` $subtile (`depth` $depth^)? `into` $acc
    attr-dict `:` qualified(type($pipeline)) `,` qualified(type($acc))
  }];
  let hasVerifier = 1;
}

def Hopper_ScaledMmaOp
    : Hopper_ConsumerOp<"scaled_mma", [AllTypesMatch<["acc", "result"]>]> {
  let summary = "Adds the product of a stage's `e4m3` subtile and rows, and waits";
  let description = [{
    Each group is summed on its own, then scaled and added in `f32`. The stage
    starts at `k`. 4-bit weights become `e4m3` in registers.
  }];
  let arguments = (ins
    Hopper_PipelineType:$pipeline, I32:$position, I32:$subtile, I32:$k,
    Hopper_CompletedSums:$acc);
  let results = (outs Hopper_CompletedSums:$result);
  let assemblyFormat = [{
    $pipeline `[` $position `]` `subtile` $subtile `at` $k `into` $acc
    attr-dict `:` qualified(type($pipeline)) `,` qualified(type($acc))
  }];
  let hasVerifier = 1;
}

def Hopper_PackedMmaOp
    : Hopper_ConsumerOp<"packed_mma", [AllTypesMatch<["acc", "result"]>]> {
  let summary = "Adds the product of a stage's packed subtile and rows, and waits";
  let description = [{
    The weights are unpacked and scaled in registers. The stage starts at `k`,
    and only its first `depth` elements count. With odd scales, `scale_rows` says
    where this thread's first two weight rows have theirs.
  }];
  let arguments = (ins
    Hopper_PipelineType:$pipeline, I32:$position, I32:$subtile, I32:$k,
    Hopper_CompletedSums:$acc, Variadic<I32>:$scale_rows, I32Attr:$depth);
  let results = (outs Hopper_CompletedSums:$result);
  let assemblyFormat = [{
    $pipeline `[` $position `]` `subtile` $subtile `at` $k `depth` $depth
    (`scale_rows` $scale_rows^)? `into` $acc
    attr-dict `:` qualified(type($pipeline)) `,` qualified(type($acc))
  }];
  let hasVerifier = 1;
}

def Hopper_MmaThrottleOp : Hopper_ConsumerOp<"mma_throttle"> {
  let summary = "Waits for every mma but the latest";
  let assemblyFormat = "attr-dict";
}

def Hopper_MmaWaitOp
    : Hopper_ConsumerOp<"mma_wait", [
    TypesMatchWith<"the result is the completed accumulator", "acc", "result",
                   "::llvm::cast<AccumulatorType>($_self).getCompleted()">]> {
  let summary = "Waits for every mma, and gives the completed sums";
  let arguments = (ins Hopper_InFlightSums:$acc);
  let results = (outs Hopper_CompletedSums:$result);
  let assemblyFormat = "$acc attr-dict `:` qualified(type($acc))";
}

def Hopper_WidenOp : Hopper_Op<"widen", [Pure]> {
  let summary = "Appends undefined rows to an accumulator";
  let arguments = (ins Hopper_CompletedSums:$acc);
  let results = (outs Hopper_CompletedSums:$result);
  let assemblyFormat = [{
    $acc attr-dict `:` qualified(type($acc)) `to` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Hopper_StoreOp : Hopper_ConsumerOp<"store", [
    AttrSizedOperandSegments, IsolatedFromAbove, Moe_HasScalarBody]> {
  let summary = "Maps the sums through an epilogue and stores `count` rows";
  let description = [{
    The epilogue and its `inputs` are those of `moe_gpu.matmul`. With `gating`,
    the subtile alternates between 8 gate rows and their 8 up rows, which puts
    each pair in one thread's registers. `channel_scales` and `bias` have a value
    for each of this thread's weight rows. Columns past the output's width are not stored.
  }];
  let arguments = (ins
    Hopper_PipelineType:$pipeline, Hopper_CompletedSums:$acc,
    Arg<MemRefRankOf<[Moe_Float, F8E4M3FN], [2]>, "", [MemWrite]>:$output,
    I32:$row, I32:$column, I32:$count, Variadic<F32>:$channel_scales,
    Variadic<F32>:$bias,
    Optional<F32>:$scale,
    Hopper_Read<Variadic<MemRefRankOf<[Moe_Float], [1, 2]>>>:$inputs,
    OptionalAttr<Moe_Gating>:$gating,
    OptionalAttr<MoeGPU_RowEncodingAttr>:$encoding);
  let regions = (region SizedRegion<1>:$epilogue);
  let assemblyFormat = [{
    ($gating^)? $count `of` $acc (`times` $channel_scales^)? (`bias` $bias^)?
    (`scale` $scale^)?
    (`with` `(` $inputs^ `:` type($inputs) `)`)? `through` $pipeline
    `into` $output `[` $row `,` $column `]` attr-dict `:` qualified(type($acc))
    `,` qualified(type($pipeline)) `,` type($output) $epilogue
  }];
  let extraClassDeclaration = [{
    bool isGated() { return getGating().has_value(); }
    /// The values in a row of the output.
    int64_t getColumns();
    /// Whether the results go through shared memory.
    bool isStaged();
  }];
  let hasRegionVerifier = 1;
}

#endif // MOE_DIALECT_HOPPER_IR_HOPPEROPS_TD
