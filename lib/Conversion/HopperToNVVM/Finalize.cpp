//===- Finalize.cpp - The attributes of a matmul's kernel -----------------===//

#include "Lowering.h"
#include "moe/Conversion/Passes.h"

namespace mlir::moe {
#define GEN_PASS_DEF_FINALIZEHOPPERTONVVMPASS
#include "moe/Conversion/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::hopper;

/// TMA reads a map straight from the kernel's parameters.
static void passMapByValue(LLVM::LLVMFuncOp kernel, unsigned index) {
  Builder b(kernel.getContext());
  kernel.setArgAttr(
      index, LLVM::LLVMDialect::getByValAttrName(),
      TypeAttr::get(LLVM::LLVMArrayType::get(b.getI8Type(), kTensorMapBytes)));
  kernel.setArgAttr(index, LLVM::LLVMDialect::getAlignAttrName(),
                    b.getI64IntegerAttr(kTensorMapAlignment));
  kernel.setArgAttr(index, NVVM::NVVMDialect::getGridConstantAttrName(),
                    b.getUnitAttr());
}

static void finalizeKernel(LLVM::LLVMFuncOp kernel) {
  auto attr =
      dyn_cast_if_present<ScheduleAttr>(kernel->removeAttr(kScheduleAttr));
  if (!attr)
    return;
  const Schedule &schedule = attr.getValue();
  kernel.walk([&](NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp copy) {
    auto map = dyn_cast<BlockArgument>(copy.getTmaDescriptor());
    if (map && map.getOwner()->isEntryBlock())
      passMapByValue(kernel, map.getArgNumber());
  });
  Builder b(kernel.getContext());
  // Without a bound on its blocks, ptxas ignores a kernel's setmaxnreg.
  kernel->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                  b.getI32IntegerAttr(schedule.blocks));
  if (int size = schedule.getCluster(); size > 1)
    kernel->setAttr(NVVM::NVVMDialect::getClusterDimAttrName(),
                    b.getDenseI32ArrayAttr({size, 1, 1}));
}

namespace {
struct FinalizeHopperToNVVMPass
    : moe::impl::FinalizeHopperToNVVMPassBase<FinalizeHopperToNVVMPass> {
  void runOnOperation() override { finalizeKernel(getOperation()); }
};
} // namespace
