//===- Passes.td - Passes that know no target -----------------------------===//

#ifndef MOE_DIALECT_MOE_TRANSFORMS_PASSES_TD
#define MOE_DIALECT_MOE_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def MoeExpandMath : Pass<"moe-expand-math"> {
  let summary = "Expands math ops into arithmetic that needs no library";
  let description = [{
    An emitted library links neither libm nor libdevice. This pass leaves only
    the `math` ops that x86-64-v3 and NVPTX both have instructions for: `absf`,
    `copysign`, `sqrt`, `fma`, `floor`, `ceil`, `trunc`, `roundeven`, `isnan`,
    `isfinite` and the integer bit counts. 16-bit ops compute in `f32`.

    Over all of `f32`, the relative error is below 1e-6, and below 2e-5 for
    powers. A subnormal result may be flushed to zero.

    An `arith` or `math` op that would still need a library is an error:
    `arith.remf`, `math.ipowi`, transcendental functions in `f64`, rounding
    other than to the nearest even, and types that are not native, such as
    `i128`, `f80` and the 8-bit floats.
  }];
  let options = [
    Option<"keepExp", "keep-exp", "bool", "false",
           "Leave f32 math.exp to the target, also within other expansions">
  ];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::math::MathDialect",
    "::mlir::vector::VectorDialect"
  ];
}

def VerifyLayerPass : Pass<"moe-verify-layer", "::mlir::ModuleOp"> {
  let summary = "Refuses a module that no target can be given";
  let description = [{
    Both targets' pipelines begin with this. The module must have a layer's
    signature, keep to the limits on sizes, and call no function that has no
    body or takes tensors. It must be evident that the operands of each op have
    the row counts that it needs, and that each result of dynamic size has one
    row for each token. No op may suit only some token counts.
  }];
}

def DivideScalePass : Pass<"moe-divide-scale", "::mlir::ModuleOp"> {
  let summary = "Returns routed + shared / s in place of s * routed + shared";
  let description = [{
    This is the `divided` convention, which keeps large sums within `f16`. The
    result's `moe.divisor` becomes `s`. A layer without a shared expert still
    returns `s * routed`, and its divisor is 1.
  }];
  let dependentDialects = ["::mlir::moe::MoeDialect"];
}

def ShardPass : Pass<"moe-shard", "::mlir::ModuleOp"> {
  let summary = "Splits a layer's weights over ranks, and adds collectives";
  let description = [{
    The experts are shared out over `ep`, by a new argument `expert_placement`,
    and each expert's intermediate columns over `tp`. Shared experts are split
    by their intermediate columns too. Each partial sum is completed where it
    arises; `moe-fold-shared-reduction` merges those collectives. One rank
    leaves the layer as it is.
  }];
  let options = [
    Option<"tp", "tp", "int64_t", "1", "The ranks that share each expert">,
    Option<"ep", "ep", "int64_t", "1", "The groups that share out the experts">,
    Option<"dispatch", "dispatch", "std::string", [{"replicated"}],
           "replicated, all-gather or all-to-all">,
    Option<"fixedCapacity", "fixed-capacity", "int64_t", "256",
           "While no rank has more tokens than this, all-to-all sends buffers "
           "of fixed capacity and does not wait for the host">
  ];
  let dependentDialects = [
    "::mlir::linalg::LinalgDialect", "::mlir::moe::MoeDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect"
  ];
}

def FoldSharedReductionPass
    : Pass<"moe-fold-shared-reduction", "::mlir::ModuleOp"> {
  let summary = "Reduces a sum once, in place of each of its terms";
  let description = [{
    Where `moe.elementwise` ops are linear in the results of several
    all-reduces, or of several reduce-scatters, over one axis, they are applied
    to the partial values and one collective follows. Scales and gates are
    linear. A term that is already complete stays out of any reduction.
  }];
}

def LeavePartialPass : Pass<"moe-leave-partial", "::mlir::ModuleOp"> {
  let summary = "Leaves the output's all-reduce to the caller";
  let description = [{
    The result is declared `moe.partial`. It is an error if a sharded layer does
    not end in an all-reduce over all ranks.
  }];
}

def ExpandShardingPass : Pass<"moe-expand-sharding"> {
  let summary = "Gives the ops of a sharded layer the form of both targets";
  let description = [{
    Collectives become `moe.communicate`, and the ops that read the placement
    become `linalg.generic`.
  }];
  let dependentDialects = [
    "::mlir::linalg::LinalgDialect", "::mlir::moe::MoeDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect"
  ];
}

defvar WholeOption = Option<"whole", "whole", "bool", "false",
    "Refuse a module that cannot be split as one layer">;

def ChunkActivationsPass : Pass<"moe-chunk-activations", "::mlir::ModuleOp"> {
  let summary = "Works through the tokens in chunks";
  let description = [{
    Puts the layer into an `scf.for` over the token count, whose last chunk may
    be short. Inputs are sliced and weights are not. Each chunk fills its own
    rows of the results, and expert counts are summed. Where ranks hold
    different tokens, all make as many rounds as the one with the most.

    A module that is no layer, or has an op of another dialect that may mix the
    rows of tokens, is a host: each layer within it gets a loop of its own.
  }];
  let options = [
    Option<"chunkSize", "chunk-size", "int64_t", "0",
           "The most tokens in a chunk">,
    WholeOption
  ];
  let dependentDialects = [
    "::mlir::affine::AffineDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::moe::MoeDialect", "::mlir::scf::SCFDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def MicroBatchPass : Pass<"moe-micro-batch", "::mlir::ModuleOp"> {
  let summary = "Splits the tokens into parts that do not depend on each other";
  let description = [{
    Repeats the layer, or the body of its loop over chunks, for each part. Their
    sizes differ by at most one, and may be zero. The parts take turns at each
    collective, so that one's can run beside the next one's arithmetic. The
    function is marked `moe.micro_batches`. In a host, each layer is split on
    its own.
  }];
  let options = [
    Option<"count", "count", "int64_t", "2", "The number of parts">,
    WholeOption
  ];
  let dependentDialects = [
    "::mlir::linalg::LinalgDialect", "::mlir::moe::MoeDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def ExposeBuffersPass : Pass<"moe-expose-buffers", "::mlir::ModuleOp"> {
  let summary = "Makes the layer work on its caller's buffers";
  let description = [{
    Marks the layer's function `moe.forward`. It then returns nothing, and takes
    memrefs: its old arguments, one for each old result, and the workspace
    (`memref<?xi8>`). Its body stays on tensors, for `one-shot-bufferize`, which
    never writes to an old argument. Each tensor that a loop carries stays in
    one buffer.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::bufferization::BufferizationDialect",
    "::mlir::memref::MemRefDialect",
    "::mlir::moe::MoeDialect"
  ];
}

def PlanWorkspacePass : Pass<"moe-plan-workspace", "::mlir::ModuleOp"> {
  let summary = "Places the forward function's allocations in the workspace";
  let description = [{
    Replaces each `memref.alloc` of the `moe.forward` function by a view of the
    workspace, at a multiple of 256 bytes, and defines `@moeLayerWorkspaceSize`.

    A buffer lives from its first use to its last, through any alias. A
    `memref.dealloc` is a use, and one inside a region counts for the whole op
    that holds the region. Buffers that are never alive together may share
    memory. Within a block that frees some buffers, the others live to its end.

    Sizes are `arith` and `affine` functions of the token count and of `scf.for`
    counters. A buffer gets room for the largest size that it can have at any
    count up to the present one, so the workspace never shrinks as the count
    grows. An `scf.if` that compares the count with a constant caps it.
  }];
  let dependentDialects = [
    "::mlir::affine::AffineDialect",
    "::mlir::arith::ArithDialect",
    "::mlir::memref::MemRefDialect"
  ];
}

def EmitEntryPointsPass : Pass<"moe-emit-entry-points", "::mlir::ModuleOp"> {
  let summary = "Defines the functions that the runtime calls";
  let description = [{
    Defines `@moeLayerForward` of `moe/Runtime/Generated.h`. It makes memrefs of
    an array of pointers and calls the function marked `moe.forward`, which
    becomes private.
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect"];
}

#endif // MOE_DIALECT_MOE_TRANSFORMS_PASSES_TD
