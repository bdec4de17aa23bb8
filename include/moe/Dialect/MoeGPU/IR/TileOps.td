//===- TileOps.td - Operations within the kernels -------------------------===//

#ifndef MOE_DIALECT_MOEGPU_IR_TILEOPS_TD
#define MOE_DIALECT_MOEGPU_IR_TILEOPS_TD

include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "moe/Dialect/MoeGPU/IR/MoeGPUBase.td"

class MoeGPU_Op<string mnemonic, list<Trait> traits = []>
    : Op<MoeGPU_Dialect, mnemonic, traits>;

//===----------------------------------------------------------------------===//
// Setting up
//===----------------------------------------------------------------------===//

def MoeGPU_TensorMapOp : MoeGPU_Op<"tensor_map", [Pure]> {
  let summary = "Describes a buffer to the copy engine, on the host";
  let description = [{
    Sizes, strides and the box count elements, outermost dimension first. A
    dynamic size is the buffer's row count. What lies outside reads as zero. In
    shared memory, the box's lines are swizzled over their whole length.
  }];
  let arguments = (ins
    AnyMemRef:$source, DenseI64ArrayAttr:$sizes, DenseI64ArrayAttr:$strides,
    DenseI64ArrayAttr:$box);
  let results = (outs MoeGPU_TensorMapType:$result);
  let assemblyFormat = [{
    $source `sizes` custom<Sizes>($sizes) `strides` $strides `box` $box
    attr-dict `:` type($source)
  }];
  let hasVerifier = 1;
}

def MoeGPU_MultiprocessorsOp : MoeGPU_Op<"multiprocessors",
    [MemoryEffects<[MemRead]>]> {
  let summary = "Gives the multiprocessors that a launch may use, on the host";
  let results = (outs Index:$result);
  let assemblyFormat = "attr-dict";
}

def MoeGPU_AwaitInputsOp : MoeGPU_Op<"await_inputs"> {
  let summary = "Waits for the kernel before, then lets the next one start";
  let description = [{
    Launches overlap. Since each kernel lets the next start only once it has
    waited itself, everything but the kernel just before has finished by the
    time that a kernel starts.
  }];
  let assemblyFormat = "attr-dict";
}

def MoeGPU_RingOp : MoeGPU_Op<"ring"> {
  let summary = "Sets up an empty ring; every thread takes part";
  let arguments = (ins Variadic<MoeGPU_TensorMapType>:$prefetch);
  let results = (outs MoeGPU_RingType:$result);
  let assemblyFormat =
      "(`prefetch` $prefetch^)? attr-dict `:` qualified(type($result))";
}

def MoeGPU_RolesOp : MoeGPU_Op<"roles", [NoTerminator, SingleBlock]> {
  let summary = "Splits the block into loaders and consumers";
  let description = [{
    A ring that gathers has one loader, which is a whole warpgroup. Otherwise
    the first two loaders are single threads, and any other is a warp. Each
    consumer is a warpgroup, whose number is the region's argument.
  }];
  let arguments = (ins MoeGPU_RingType:$ring);
  let regions = (region
    SizedRegion<1>:$consumer, VariadicRegion<SizedRegion<1>>:$loaders);
  let assemblyFormat = [{
    $ring attr-dict `:` qualified(type($ring))
    `loaders` $loaders `consumer` $consumer
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Synchronising
//===----------------------------------------------------------------------===//

class MoeGPU_RingIndexOp<string mnemonic, string text> : MoeGPU_Op<mnemonic> {
  let summary = text;
  let arguments = (ins MoeGPU_RingType:$ring, I32:$index);
  let assemblyFormat =
      "$ring `[` $index `]` attr-dict `:` qualified(type($ring))";
}

def MoeGPU_AcquireOp : MoeGPU_RingIndexOp<"acquire",
    "A loader waits until the stage at a position is free">;
def MoeGPU_AwaitOp : MoeGPU_RingIndexOp<"await",
    "A consumer waits until weights and rows have arrived at a position">;
def MoeGPU_ReleaseOp : MoeGPU_RingIndexOp<"release",
    "A consumer frees the stage at a position">;
def MoeGPU_TakeTurnOp : MoeGPU_RingIndexOp<"take_turn",
    "A consumer waits until it may multiply the block's n-th tile">;
def MoeGPU_PassTurnOp : MoeGPU_RingIndexOp<"pass_turn",
    "A consumer has issued the last mma of the block's n-th tile">;

def MoeGPU_AnnounceTileOp : MoeGPU_Op<"announce_tile"> {
  let summary = "A loader tells its whole cluster which is its n-th tile";
  let arguments = (ins MoeGPU_RingType:$ring, I32:$ordinal, I32:$tile);
  let assemblyFormat =
      "$tile `as` $ring `[` $ordinal `]` attr-dict `:` qualified(type($ring))";
}

def MoeGPU_NextTileOp : MoeGPU_RingIndexOp<"next_tile",
    "Waits until the block's n-th tile has been announced; n is at least 1"> {
  let results = (outs I32:$tile);
}

//===----------------------------------------------------------------------===//
// Loading
//===----------------------------------------------------------------------===//

def MoeGPU_LoadWeightsOp : MoeGPU_Op<"load_weights", [AttrSizedOperandSegments]> {
  let summary = "Starts to copy a stage's weights by TMA";
  let description = [{
    The coordinates end in a weight row and a place in K, however the weights
    lie. 4-bit weights bring their `scales`, unless those are odd.
  }];
  let arguments = (ins
    MoeGPU_RingType:$ring, I32:$position, MoeGPU_TensorMapType:$map,
    Optional<MoeGPU_TensorMapType>:$scales, Variadic<I32>:$coordinates);
  let assemblyFormat = [{
    $map `[` $coordinates `]` (`scales` $scales^)? `into` $ring `[` $position `]`
    attr-dict `:` qualified(type($ring))
  }];
}

def MoeGPU_PrefetchWeightsOp : MoeGPU_Op<"prefetch_weights"> {
  let summary = "Starts to bring a box of weights into L2";
  let arguments = (ins MoeGPU_TensorMapType:$map, Variadic<I32>:$coordinates);
  let assemblyFormat = "$map `[` $coordinates `]` attr-dict";
}

def MoeGPU_LoadRowsOp : MoeGPU_Op<"load_rows"> {
  let summary = "Starts to copy a stage's activation rows by TMA";
  let arguments = (ins
    MoeGPU_RingType:$ring, I32:$position, MoeGPU_TensorMapType:$map,
    I32:$row, I32:$k, I32:$count);
  let assemblyFormat = [{
    $count `of` $map `[` $row `,` $k `]` `into` $ring `[` $position `]`
    attr-dict `:` qualified(type($ring))
  }];
}

def MoeGPU_LookupRowsOp : MoeGPU_Op<"lookup_rows"> {
  let summary = "Reads which rows this thread gathers for a tile";
  let arguments = (ins
    Arg<MemRefRankOf<[I32], [1]>, "", [MemRead]>:$sources, I32:$row,
    I32:$count);
  let results = (outs VectorOfRankAndType<[1], [I32]>:$result);
  let assemblyFormat = [{
    $count `of` $sources `[` $row `]`
    attr-dict `:` type($sources) `->` type($result)
  }];
}

def MoeGPU_GatherRowsOp : MoeGPU_Op<"gather_rows"> {
  let summary = "Starts to gather a stage's activation rows by `cp.async`";
  let description = [{
    Columns from `width` on read as zero.
  }];
  let arguments = (ins
    MoeGPU_RingType:$ring, I32:$position,
    MemRefRankOf<[BF16, F16, F8E4M3FN], [2]>:$input,
    VectorOfRankAndType<[1], [I32]>:$rows, I32:$k, I64Attr:$width);
  let assemblyFormat = [{
    $input `[` $rows `,` $k `]` `width` $width `into` $ring `[` $position `]`
    attr-dict `:` type($input) `,` type($rows) `,` qualified(type($ring))
  }];
}

def MoeGPU_LoadWeightScaleOp : MoeGPU_Op<"load_weight_scale"> {
  let summary = "Starts to copy one `e4m3` weight scale to a stage";
  let description = [{
    `index` counts the elements of `scales`, and `slot` the tile's scales for
    one group. The stage's `moe_gpu.load_row_scales` must follow.
  }];
  let arguments = (ins
    MoeGPU_RingType:$ring, I32:$position, MemRefOf<[F32]>:$scales, I64:$index,
    I32:$slot, I32Attr:$group);
  let assemblyFormat = [{
    $scales `[` $index `]` `into` $ring `[` $position `]` `group` $group
    `slot` $slot attr-dict `:` type($scales) `,` qualified(type($ring))
  }];
}

def MoeGPU_LoadOddScalesOp : MoeGPU_Op<"load_odd_scales"> {
  let summary = "Starts to copy 4-bit weights' scales whose rows are unaligned";
  let description = [{
    The loader's threads take the tile's weight rows in turn, and `rows` says
    where this thread's lie in `scales`. The copies are whole words, with zeros
    past a row's end. In a ring that gathers, the stage's `moe_gpu.gather_rows`
    must follow.
  }];
  let arguments = (ins
    MoeGPU_RingType:$ring, I32:$position,
    MemRefOf<[BF16, F16, F8E8M0FNU]>:$scales, Variadic<I32>:$rows, I32:$k);
  let assemblyFormat = [{
    $scales `[` $rows `]` `at` $k `into` $ring `[` $position `]`
    attr-dict `:` type($scales) `,` qualified(type($ring))
  }];
}

def MoeGPU_LoadRowScalesOp : MoeGPU_Op<"load_row_scales"> {
  let summary = "Starts to copy the scales of a stage's quantised rows";
  let description = [{
    The loader's threads take the tile's rows in turn, and `rows` says where
    this thread's lie in `input`, or is -1. Their values are `width` bytes. In a
    ring that gathers, the stage's `moe_gpu.gather_rows` must follow.
  }];
  let arguments = (ins
    MoeGPU_RingType:$ring, I32:$position, MemRefRankOf<[F8E4M3FN], [2]>:$input,
    Variadic<I32>:$rows, I32:$k, I64Attr:$width);
  let assemblyFormat = [{
    $input `[` $rows `]` `at` $k `width` $width `into` $ring `[` $position `]`
    attr-dict `:` type($input) `,` qualified(type($ring))
  }];
}

//===----------------------------------------------------------------------===//
// Multiplying and storing
//===----------------------------------------------------------------------===//

def MoeGPU_ZeroOp : MoeGPU_Op<"zero", [Pure]> {
  let summary = "Gives an accumulator of zeros";
  let results = (outs MoeGPU_AccumulatorType:$result);
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
}

def MoeGPU_MmaOp : MoeGPU_Op<"mma", [AllTypesMatch<["acc", "result"]>]> {
  let summary = "Starts to add the product of a stage's slab and rows";
  let description = [{
    Until a `moe_gpu.mma_wait` has given it back, the result may go only to
    another `moe_gpu.mma`.
  }];
  let arguments = (ins
    MoeGPU_RingType:$ring, I32:$position, I32:$slab,
    MoeGPU_AccumulatorType:$acc);
  let results = (outs MoeGPU_AccumulatorType:$result);
  let assemblyFormat = [{
    $ring `[` $position `]` `slab` $slab `into` $acc
    attr-dict `:` qualified(type($ring)) `,` qualified(type($acc))
  }];
  let hasVerifier = 1;
}

def MoeGPU_ScaledMmaOp
    : MoeGPU_Op<"scaled_mma", [AllTypesMatch<["acc", "result"]>]> {
  let summary = "Adds the product of a stage's `e4m3` slab and rows, and waits";
  let description = [{
    Each group is summed on its own, then scaled and added in `f32`.
  }];
  let arguments = (ins
    MoeGPU_RingType:$ring, I32:$position, I32:$slab,
    MoeGPU_AccumulatorType:$acc);
  let results = (outs MoeGPU_AccumulatorType:$result);
  let assemblyFormat = [{
    $ring `[` $position `]` `slab` $slab `into` $acc
    attr-dict `:` qualified(type($ring)) `,` qualified(type($acc))
  }];
  let hasVerifier = 1;
}

def MoeGPU_PackedMmaOp
    : MoeGPU_Op<"packed_mma", [AllTypesMatch<["acc", "result"]>]> {
  let summary = "Adds the product of a stage's 4-bit slab and rows, and waits";
  let description = [{
    The weights are unpacked and scaled in registers. The stage starts at `k`.
    With odd scales, `scale_rows` says where this thread's first two weight rows
    have theirs.
  }];
  let arguments = (ins
    MoeGPU_RingType:$ring, I32:$position, I32:$slab, I32:$k,
    MoeGPU_AccumulatorType:$acc, Variadic<I32>:$scale_rows);
  let results = (outs MoeGPU_AccumulatorType:$result);
  let assemblyFormat = [{
    $ring `[` $position `]` `slab` $slab `at` $k
    (`scale_rows` $scale_rows^)? `into` $acc
    attr-dict `:` qualified(type($ring)) `,` qualified(type($acc))
  }];
  let hasVerifier = 1;
}

def MoeGPU_MmaThrottleOp : MoeGPU_Op<"mma_throttle"> {
  let summary = "Waits for every mma but the latest";
  let assemblyFormat = "attr-dict";
}

def MoeGPU_MmaWaitOp
    : MoeGPU_Op<"mma_wait", [AllTypesMatch<["acc", "result"]>]> {
  let summary = "Waits for every mma, and gives the finished sums";
  let arguments = (ins MoeGPU_AccumulatorType:$acc);
  let results = (outs MoeGPU_AccumulatorType:$result);
  let assemblyFormat = "$acc attr-dict `:` qualified(type($acc))";
}

def MoeGPU_WidenOp : MoeGPU_Op<"widen", [Pure]> {
  let summary = "Appends undefined rows to an accumulator";
  let arguments = (ins MoeGPU_AccumulatorType:$acc);
  let results = (outs MoeGPU_AccumulatorType:$result);
  let assemblyFormat = [{
    $acc attr-dict `:` qualified(type($acc)) `to` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def MoeGPU_StoreOp : MoeGPU_Op<"store", [
    AttrSizedOperandSegments, IsolatedFromAbove, Moe_HasScalarBody]> {
  let summary = "Maps the sums through a body and stores `count` rows";
  let description = [{
    A body with two arguments gates: the slab then alternates between 8 gate
    rows and their 8 up rows, which puts each pair in one thread's registers.
    `bias` has a value for each of this thread's weight rows. Columns past the
    output's width are not stored.
  }];
  let arguments = (ins
    MoeGPU_RingType:$ring, MoeGPU_AccumulatorType:$acc,
    MemRefRankOf<[Moe_Float, F8E4M3FN], [2]>:$output, I32:$row, I32:$column,
    I32:$count, Variadic<F32>:$bias, Optional<F32>:$scale,
    OptionalAttr<MoeGPU_QuantizationAttr>:$quantization);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $count `of` $acc (`bias` $bias^)? (`scale` $scale^)? `through` $ring
    `into` $output `[` $row `,` $column `]` attr-dict `:` qualified(type($acc))
    `,` qualified(type($ring)) `,` type($output) $body
  }];
  let extraClassDeclaration = [{
    bool isGated() { return getBody().getNumArguments() == 2; }
  }];
  let hasRegionVerifier = 1;
}

def MoeGPU_StoreQuantizedOp : MoeGPU_Op<"store_quantized"> {
  let summary = "Quantises 8 values of a row, and stores them if `inside`";
  let description = [{
    The whole warp takes part, and neighbouring lanes hold a group's values.
  }];
  let arguments = (ins
    VectorOfLengthAndType<[8], [BF16, F16]>:$values, Optional<F32>:$scale,
    MemRefRankOf<[F8E4M3FN], [2]>:$output, I32:$row, I32:$column, I1:$inside,
    MoeGPU_QuantizationAttr:$quantization);
  let assemblyFormat = [{
    $quantization $values (`by` $scale^)? `into` $output `[` $row `,` $column `]`
    `if` $inside attr-dict `:` type($values) `,` type($output)
  }];
}

#endif // MOE_DIALECT_MOEGPU_IR_TILEOPS_TD
