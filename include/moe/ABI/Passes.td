//===- Passes.td - From a layer to a library's interface ------------------===//

#ifndef MOE_ABI_PASSES_TD
#define MOE_ABI_PASSES_TD

include "mlir/Pass/PassBase.td"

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
    Defines `@moeLayerForward`, which the runtime calls. It makes memrefs of
    an array of pointers and calls the function marked `moe.forward`, which
    becomes private.
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect"];
}

#endif // MOE_ABI_PASSES_TD
