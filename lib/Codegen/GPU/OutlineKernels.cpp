//===- OutlineKernels.cpp - From launches to one gpu.module ---------------===//

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/GPU/Utils/GPUUtils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "moe/Codegen/Passes.h"

namespace mlir::moe {
#define GEN_PASS_DEF_OUTLINEKERNELSPASS
#include "moe/Codegen/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;

static bool isSameKernel(gpu::GPUFuncOp lhs, gpu::GPUFuncOp rhs) {
  return lhs.getKnownBlockSize() == rhs.getKnownBlockSize() &&
         OperationEquivalence::isRegionEquivalentTo(
             &lhs.getBody(), &rhs.getBody(),
             OperationEquivalence::IgnoreLocations);
}

/// Adds `kernel` to `kernels`, or erases it in favour of its equal.
static gpu::GPUFuncOp insertOnce(gpu::GPUFuncOp kernel, SymbolTable &kernels) {
  for (auto other :
       cast<gpu::GPUModuleOp>(kernels.getOp()).getOps<gpu::GPUFuncOp>()) {
    if (isSameKernel(kernel, other)) {
      kernel.erase();
      return other;
    }
  }
  kernels.insert(kernel);
  return kernel;
}

static LogicalResult outline(gpu::LaunchOp launch, SymbolTable &kernels) {
  if (failed(sinkOperationsIntoLaunchOp(launch, [](Operation *op) {
        return op->hasTrait<OpTrait::ConstantLike>();
      })))
    return failure();
  SmallVector<Value> operands;
  gpu::GPUFuncOp kernel = outlineKernelFunc(
      launch, launch.getFunction().value_or("kernel"), operands);
  for (NamedAttribute attr : launch->getDiscardableAttrs())
    kernel->setAttr(attr.getName(), attr.getValue());
  kernel = insertOnce(kernel, kernels);
  OpBuilder b(launch);
  gpu::LaunchFuncOp::create(b, launch.getLoc(), kernel,
                            launch.getGridSizeOperandValues(),
                            launch.getBlockSizeOperandValues(),
                            launch.getDynamicSharedMemorySize(), operands);
  launch.erase();
  return success();
}

namespace {
struct OutlineKernelsPass
    : moe::impl::OutlineKernelsPassBase<OutlineKernelsPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    SmallVector<gpu::LaunchOp> launches;
    module.walk([&](gpu::LaunchOp launch) { launches.push_back(launch); });

    OpBuilder b(&getContext());
    auto container = gpu::GPUModuleOp::create(b, module.getLoc(), "kernels");
    SymbolTable(module).insert(container);
    module->setAttr(gpu::GPUDialect::getContainerModuleAttrName(),
                    b.getUnitAttr());
    SymbolTable kernels(container);
    for (gpu::LaunchOp launch : launches)
      if (failed(outline(launch, kernels)))
        return signalPassFailure();
    // Constant tensors live on the device.
    container.walk([&](memref::GetGlobalOp use) {
      if (Operation *global = module.lookupSymbol(use.getName()))
        global->moveBefore(&container.getBody()->front());
    });
  }
};
} // namespace
