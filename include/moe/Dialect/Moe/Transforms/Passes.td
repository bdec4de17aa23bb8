//===- Passes.td - Passes that know no target -----------------------------===//

#ifndef MOE_DIALECT_MOE_TRANSFORMS_PASSES_TD
#define MOE_DIALECT_MOE_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def ExpandTensorMathPass : Pass<"moe-expand-tensor-math"> {
  let summary = "Turns softmax and arithmetic on tensors into linalg.generic";
  let dependentDialects = ["::mlir::moe::MoeDialect"];
}

def RaiseElementwisePass : Pass<"moe-raise-elementwise"> {
  let summary = "Turns linalg maps of rows into moe.elementwise and moe.activation";
  let description = [{
    Chains of maps are fused first, also into the reduction that they feed. A
    map of both halves of one tensor, or of its even and odd columns, becomes a
    gated activation. Sharding and the GPU's fusion then treat these as if they
    had been written so.
  }];
  let dependentDialects = [
    "::mlir::affine::AffineDialect", "::mlir::moe::MoeDialect"
  ];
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

def DifferentiatePass : Pass<"moe-differentiate", "::mlir::ModuleOp"> {
  let summary = "Turns a layer into one of the two calls of a training step";
  let description = [{
    The `forward` call is the layer itself, with further results that are marked
    `moe.saved`: its routing, the inputs of its activations, and those results
    of combines that a gradient depends on.

    The `backward` call takes `grad_NAME` for each of the layer's results that
    holds floats, then the inputs that it needs, what was saved, and all of the
    weights. It returns `grad_NAME` for each argument in `gradients`.

    A sharded layer saves nothing, and neither does one with `recompute`. Only
    such calls can then be chunked or micro-batched.
  }];
  let options = [
    ListOption<"gradients", "gradients", "std::string",
               "The inputs and weights whose gradients are wanted">,
    Option<"backward", "backward", "bool", "true",
           "Give the backward call, and not the forward one">,
    Option<"recompute", "recompute", "bool", "false",
           "Save nothing, and repeat the forward pass in the backward call">
  ];
  let dependentDialects = [
    "::mlir::affine::AffineDialect", "::mlir::moe::MoeDialect"
  ];
}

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

#endif // MOE_DIALECT_MOE_TRANSFORMS_PASSES_TD
