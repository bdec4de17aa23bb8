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

def OutlineLayersPass : Pass<"moe-outline-layers", "::mlir::ModuleOp"> {
  let summary = "Replaces a host's moe ops by calls of emitted libraries";
  let description = [{
    Each layer in the module's functions becomes a module of its own, named
    `layer0`, `layer1` and so on, for `moe-compile`. Equal layers share one. In
    its place the host calls `@layer0_call`, a function on tensors that holds
    only upstream ops and calls the library whose prefix is `layer0`.
  }];
  let options = [
    Option<"directory", "directory", "std::string", "",
           "Write the layers there, instead of nesting them in the module">,
    Option<"prefix", "prefix", "std::string", [{"layer"}],
           "Begins the names of the layers">,
    Option<"stream", "stream", "std::string", "",
           "The host's function that returns its current CUDA stream">,
    Option<"onError", "on-error", "std::string", "",
           "The host's function that takes a failed call's status and message">
  ];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::bufferization::BufferizationDialect", "::mlir::func::FuncDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect"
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
  let summary = "Vectorises linalg ops on buffers for AVX2, AVX-512 or AMX";
  let description = [{
    A product becomes tiles of dot products, each summed in one fixed order. Its
    body may decode the weights. Elementwise ops go through upstream's
    vectoriser. Other ops are left for `convert-linalg-to-loops`.
  }];
  let dependentDialects = [
    "::mlir::affine::AffineDialect", "::mlir::arith::ArithDialect",
    "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect",
    "::mlir::ub::UBDialect", "::mlir::vector::VectorDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::x86vector::X86VectorDialect",
    "::mlir::amx::AMXDialect"
  ];
  let options = [
    Option<"avx512", "avx512", "bool", "false", "Use AVX-512">,
    Option<"bf16Dot", "bf16-dot", "bool", "false",
           "With that, use its dot products of bf16 pairs">,
    Option<"amx", "amx", "bool", "false",
           "With that, multiply bf16 weights on AMX's tiles">
  ];
}

def ConvertAMXToLLVM : Pass<"moe-convert-amx-to-llvm"> {
  let summary = "Converts AMX's ops, and the branches that carry its tiles";
  let description = [{
    Upstream does both only in `convert-to-llvm`, which aborts unless every loaded
    dialect has had its conversion registered.
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect"];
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

def ConvertCollectivesToRuntimePass
    : Pass<"convert-collectives-to-runtime", "::mlir::ModuleOp"> {
  let summary = "Converts collectives on buffers to runtime calls";
  let description = [{
    The calls are the same on every target: the runtime passes them on to MPI or
    to NCCL.
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect"];
}

def ConvertMoeToMoeGPUPass
    : Pass<"convert-moe-to-moe-gpu", "::mlir::ModuleOp"> {
  let summary = "Converts each moe op to a kernel op, on tensors";
  let description = [{
    A plan becomes the tensors of `moe_gpu.order`. A matmul's operands are
    padded with zeros where their rows are not aligned to 16 bytes. The module
    gets the `moe_gpu.target` that all later passes go by.
  }];
  let options = [
    Option<"chip", "chip", "std::string", "", "The target; by default sm_90a">,
    Option<"device", "device", "std::string", "",
           "How the GPU differs from the target's usual one, as name=value,...">
  ];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::moegpu::MoeGPUDialect", "::mlir::scf::SCFDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def ConvertLinalgToMoeGPUPass
    : Pass<"convert-linalg-to-moe-gpu", "::mlir::ModuleOp"> {
  let summary = "Fuses the linalg and tensor ops that remain into row kernels";
  let description = [{
    Ops that work on the same rows become one `moe_gpu.rowwise`, unless a kernel
    op must run between them. Slices of whole rows stay views. An op that mixes
    the rows of several tokens is an error.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::gpu::GPUDialect",
    "::mlir::memref::MemRefDialect", "::mlir::moegpu::MoeGPUDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect",
    "::mlir::vector::VectorDialect"
  ];
}

def ConvertMoeGPUToRuntimePass
    : Pass<"convert-moe-gpu-to-runtime", "::mlir::ModuleOp"> {
  let summary = "Converts the host's launches and copies to runtime calls";
  let description = [{
    Also defines the table of kernels that the runtime loads. Of a memref, a
    launch passes the aligned pointer and then the offset, sizes and strides
    that its type leaves dynamic.
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect"];
}

def ConvertHopperToNVVMPass
    : Pass<"convert-hopper-to-nvvm", "::mlir::gpu::GPUModuleOp"> {
  let summary = "Converts tile ops to mbarriers, TMA, cp.async and wgmma";
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect",
    "::mlir::NVVM::NVVMDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"
  ];
}

def FinalizeHopperToNVVMPass
    : Pass<"finalize-hopper-to-nvvm", "::mlir::LLVM::LLVMFuncOp"> {
  let summary = "Gives a matmul the attributes that only an llvm.func may have";
  let description = [{
    These are its cluster, its blocks for each multiprocessor, and tensor maps
    that are passed by value.
  }];
}

def ConvertMoeGPUToNVVMPass
    : Pass<"convert-moe-gpu-to-nvvm", "::mlir::gpu::GPUModuleOp"> {
  let summary = "Converts the moe_gpu ops within kernels";
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect",
    "::mlir::NVVM::NVVMDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect"
  ];
}

def FinalizeMoeGPUToNVVMPass
    : Pass<"finalize-moe-gpu-to-nvvm", "::mlir::gpu::GPUModuleOp"> {
  let summary = "Converts the kernels' functions, gpu ops and memrefs";
  let description = [{
    This is `convert-gpu-to-nvvm`, but for two things. It leaves LLVM's math
    intrinsics alone, which upstream turns into calls of libdevice. And a
    kernel takes a memref as `convert-moe-gpu-to-runtime` passes it.
  }];
  let dependentDialects = [
    "::mlir::LLVM::LLVMDialect", "::mlir::NVVM::NVVMDialect"
  ];
}

def ConvertFastMathToNVVMPass
    : Pass<"convert-fast-math-to-nvvm", "::mlir::gpu::GPUModuleOp"> {
  let summary = "Moves exponentials and divisions to the special function unit";
  let description = [{
    In `f32`, `math.exp` becomes `ex2.approx`, and an `arith.divf` that allows
    reciprocals becomes `div.approx`. Each instruction is within two units in
    the last place, and takes subnormal values and reciprocals to be zero.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::vector::VectorDialect"
  ];
}

#endif // MOE_CONVERSION_PASSES_TD
