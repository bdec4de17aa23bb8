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
    `arith.remf`, `math.ipowi`, transcendental functions in `f64`, and types
    that are not native, such as `i128`, `f80` and the 8-bit floats.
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

def ExposeBuffersPass : Pass<"moe-expose-buffers", "::mlir::ModuleOp"> {
  let summary = "Makes the layer work on its caller's buffers";
  let description = [{
    Marks the layer's function `moe.forward`. It then returns nothing, and takes
    memrefs: its old arguments, one for each old result, the prepared weights
    (`memref<0xi8>`) and the workspace (`memref<?xi8>`). Its body stays on
    tensors, for `one-shot-bufferize`, which never writes to an old argument.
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

    A buffer lives from its first use to its last, through any alias; a use
    inside a region counts for the whole op that holds the region. Buffers that
    are never alive together may share memory.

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
    Defines `@moeLayerForward`, `@moeLayerPrepare` and `@moeLayerPreparedSize`
    of `moe/Runtime/Generated.h`. The first two make memrefs of an array of
    pointers and call the functions marked `moe.forward` and `moe.prepare`, which
    become private.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::LLVM::LLVMDialect"
  ];
}

#endif // MOE_DIALECT_MOE_TRANSFORMS_PASSES_TD
