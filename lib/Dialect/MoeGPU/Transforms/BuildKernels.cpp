//===- BuildKernels.cpp - From kernel ops to launches ---------------------===//

#include "Kernels/Kernels.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "moe/Dialect/MoeGPU/Transforms/Passes.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::moegpu {
#define GEN_PASS_DEF_BUILDKERNELSPASS
#include "moe/Dialect/MoeGPU/Transforms/Passes.h.inc"
} // namespace mlir::moegpu

using namespace mlir;
using namespace mlir::moegpu;

void moegpu::emitLaunch(KernelBuilder &b, const Launch &launch,
                        function_ref<void()> body) {
  Value blocks = launch.blocks.toIndex();
  Value threads = b.index(launch.threads);
  Value one = b.index(1);
  auto op = gpu::LaunchOp::create(b, blocks, one, one, threads, one, one,
                                  b.i32(launch.sharedBytes));
  op.setFunction(launch.name);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(&op.getBody().front());
  body();
  gpu::TerminatorOp::create(b);
}

static LogicalResult verifyReady(DestinationStyleOpInterface op) {
  if (!op.hasPureBufferSemantics())
    return op.emitOpError() << "is on tensors, but kernels need buffers";
  bool scheduled =
      TypeSwitch<Operation *, bool>(op)
          .Case([](MatmulOp op) { return op.getSchedule().has_value(); })
          .Case<OrderOp, RouteAndOrderOp>(
              [](auto op) { return op.getTileRows().size() == 3; })
          .Default(true);
  if (!scheduled)
    return op.emitOpError()
           << "has not been through --moe-gpu-select-schedules";
  return success();
}

/// Lets a body divide within two units in the last place. A correctly rounded
/// division would take longer than the rest of an activation.
static void relaxDivisions(Operation *kernel) {
  kernel->walk([](arith::DivFOp op) {
    op.setFastmath(op.getFastmath() | arith::FastMathFlags::arcp);
  });
}

namespace {
struct BuildKernelsPass : moegpu::impl::BuildKernelsPassBase<BuildKernelsPass> {
  void runOnOperation() override {
    getOperation().walk([&](DestinationStyleOpInterface kernel) {
      TypeSwitch<Operation *>(kernel)
          .Case<CombineOp, CopyOp, MapOp, MatmulOp, OrderOp, RouteAndOrderOp,
                RouteOp>([&](auto op) {
            if (failed(verifyReady(kernel)))
              return signalPassFailure();
            relaxDivisions(op);
            KernelBuilder b(op.getLoc(), op);
            buildKernel(b, op);
            op.erase();
          })
          .Case([](linalg::GenericOp op) {
            if (!isTable(op))
              return;
            KernelBuilder b(op.getLoc(), op);
            buildTableKernel(b, op);
            op.erase();
          });
    });
  }
};
} // namespace
