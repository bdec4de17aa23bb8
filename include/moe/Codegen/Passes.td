//===- Passes.td - Passes that generate code ------------------------------===//

#ifndef MOE_CODEGEN_PASSES_TD
#define MOE_CODEGEN_PASSES_TD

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

def BuildKernelsPass : Pass<"moe-gpu-build-kernels", "func::FuncOp"> {
  let summary = "Expands kernel ops into `gpu.launch` ops";
  let description = [{
    A matmul's kernel comes from the target's generator. The other
    kernels are plain `gpu`, `vector`, `scf` and `arith`.
  }];
  let dependentDialects = [
    "arith::ArithDialect", "gpu::GPUDialect", "math::MathDialect",
    "memref::MemRefDialect", "scf::SCFDialect", "vector::VectorDialect"
  ];
}

def OutlineKernelsPass : Pass<"moe-gpu-outline-kernels", "ModuleOp"> {
  let summary = "Moves every launch's body into one `gpu.module`";
  let description = [{
    Unlike `--gpu-kernel-outlining`, this makes a single module, in which equal
    kernels appear once.
  }];
  let dependentDialects = ["gpu::GPUDialect"];
}

#endif // MOE_CODEGEN_PASSES_TD
