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
    dynamic size is the buffer's row count. What lies outside reads as zero.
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
    each loader is a single thread. Each consumer is a warpgroup, whose number
    is the region's argument.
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

def MoeGPU_LoadWeightsOp : MoeGPU_Op<"load_weights"> {
  let summary = "Starts to copy a stage's weights by TMA";
  let arguments = (ins
    MoeGPU_RingType:$ring, I32:$position, MoeGPU_TensorMapType:$map,
    Variadic<I32>:$coordinates);
  let assemblyFormat = [{
    $map `[` $coordinates `]` `into` $ring `[` $position `]`
    attr-dict `:` qualified(type($ring))
  }];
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
  let arguments = (ins
    MoeGPU_RingType:$ring, I32:$position, MemRefRankOf<[BF16, F16], [2]>:$input,
    VectorOfRankAndType<[1], [I32]>:$rows, I32:$k);
  let assemblyFormat = [{
    $input `[` $rows `,` $k `]` `into` $ring `[` $position `]` attr-dict `:`
    type($input) `,` type($rows) `,` qualified(type($ring))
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

def MoeGPU_StoreOp : MoeGPU_Op<"store", [IsolatedFromAbove]> {
  let summary = "Maps the sums through a body and stores `count` rows";
  let description = [{
    A body with two arguments gates: the slab then alternates between 8 gate
    rows and their 8 up rows, which puts each pair in one thread's registers.
    Columns past the output's width are not stored.
  }];
  let arguments = (ins
    MoeGPU_RingType:$ring, MoeGPU_AccumulatorType:$acc,
    MemRefRankOf<[Moe_Float], [2]>:$output, I32:$row, I32:$column, I32:$count);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $count `of` $acc `through` $ring `into` $output `[` $row `,` $column `]`
    attr-dict `:` qualified(type($acc)) `,` qualified(type($ring)) `,`
    type($output) $body
  }];
  let extraClassDeclaration = [{
    bool isGated() { return getBody().getNumArguments() == 2; }
  }];
  let hasRegionVerifier = 1;
}

#endif // MOE_DIALECT_MOEGPU_IR_TILEOPS_TD
