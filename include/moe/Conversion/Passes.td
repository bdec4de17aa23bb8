//===- Passes.td - Conversions towards a target ---------------------------===//

#ifndef MOE_CONVERSION_PASSES_TD
#define MOE_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

def ConvertMoeToLinalg : Pass<"convert-moe-to-linalg"> {
  let summary = "Converts moe ops to upstream dialects, on tensors";
  let description = [{
    The result is something that stock `mlir-opt` can bufferize and lower. Ops
    of other dialects stay as they are, unless they carry a `!moe.plan`. That
    becomes five values: the row of each slot, each expert's row count and end,
    and the list of the experts that hold rows, with its length.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect", "::mlir::scf::SCFDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def ConvertLinalgToTasks : Pass<"convert-linalg-to-tasks"> {
  let summary = "Tiles linalg ops on buffers into scf.forall, for CPU threads";
  let description = [{
    A matrix product is tiled by rows and columns. Within a loop over experts
    its column blocks join that loop. Any other op with a dynamic first
    dimension, `memref.copy` included, is tiled by rows. No reduction is split.
  }];
  let dependentDialects = [
    "::mlir::affine::AffineDialect", "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect"
  ];
}

def ConvertLinalgToVector : Pass<"convert-linalg-to-vector"> {
  let summary = "Vectorises linalg ops on buffers for AVX2";
  let description = [{
    A product with a transposed second operand becomes tiles of dot products,
    each summed in one fixed order. Elementwise ops go through upstream's
    vectoriser. Other ops are left for `convert-linalg-to-loops`.
  }];
  let dependentDialects = [
    "::mlir::affine::AffineDialect", "::mlir::arith::ArithDialect",
    "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect",
    "::mlir::ub::UBDialect", "::mlir::vector::VectorDialect"
  ];
}

def ConvertTasksToRuntime
    : Pass<"convert-tasks-to-runtime", "::mlir::ModuleOp"> {
  let summary = "Outlines scf.forall into calls of moeParallelFor";
  let description = [{
    The body of each outermost `scf.forall` on buffers becomes a function of a
    task's number and a struct of captured values. Inner ones become `scf.for`.
  }];
  let dependentDialects = [
    "::mlir::affine::AffineDialect", "::mlir::arith::ArithDialect",
    "::mlir::LLVM::LLVMDialect"
  ];
}

#endif // MOE_CONVERSION_PASSES_TD
