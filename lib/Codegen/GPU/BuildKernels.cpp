//===- BuildKernels.cpp - From kernel ops to launches ---------------------===//

#include "Kernels.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "moe/Codegen/Passes.h"
#include "moe/Dialect/MoeGPU/IR/MatmulGenerator.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::moe {
#define GEN_PASS_DEF_BUILDKERNELSPASS
#include "moe/Codegen/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moegpu;

static void launch(KernelBuilder &b, const Kernel &kernel, TargetAttr target) {
  Value blocks = kernel.blocks.toIndex();
  Value threads = b.index(kernel.threads);
  Value one = b.index(1);
  auto op = gpu::LaunchOp::create(b, blocks, one, one, threads, one, one,
                                  b.i32(kernel.sharedBytes));
  op.setFunction(kernel.name);
  if (kernel.residentBlocks != 0)
    op->setDiscardableAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                           b.getI32IntegerAttr(kernel.residentBlocks));
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(&op.getBody().front());
  kernel.emitBody();
  gpu::TerminatorOp::create(b);
  if (!target.getDependentLaunch())
    op.walk([](Operation *inner) {
      if (isa<AwaitInputsOp, StartNextOp>(inner))
        inner->erase();
    });
}

/// Returns a kernel that runs `guest` in blocks after those of `host`, several
/// to a block. The guest may use neither barriers nor shared memory.
static Kernel join(KernelBuilder &b, const Kernel &host, const Kernel &guest) {
  assert(host.threads % guest.threads == 0 && guest.sharedBytes == 0);
  int guests = host.threads / guest.threads;
  Int hostBlocks = host.blocks.toI32(), guestBlocks = guest.blocks.toI32();
  auto emitGuest = [=, &b] {
    Int block =
        (b.blockId() - hostBlocks) * guests + b.threadId() / guest.threads;
    b.when(block < guestBlocks, [&] {
      b.within({b.threadId() % guest.threads, block, guestBlocks},
               guest.emitBody);
    });
  };
  auto emitBody = [=, &b] {
    b.when(
        b.blockId() < hostBlocks,
        [&] { b.within({nullptr, nullptr, hostBlocks}, host.emitBody); },
        emitGuest);
  };
  return {host.name + "_" + guest.name,
          hostBlocks + guestBlocks.ceilDiv(guests),
          host.threads,
          host.sharedBytes,
          emitBody,
          host.residentBlocks};
}

/// Kernels take each buffer to be dense, and aligned as the caller's are.
static bool isAddressable(MemRefType type) {
  SmallVector<int64_t> strides;
  int64_t offset;
  if (failed(type.getStridesAndOffset(strides, offset)) ||
      !type.areTrailingDimsContiguous(type.getRank()))
    return false;
  return ShapedType::isDynamic(offset) ||
         offset * type.getElementTypeBitWidth() / 8 % kVectorBytes == 0;
}

/// Returns true if `buffer` is part of an argument, and so on the device.
static bool isOnDevice(Value buffer) {
  while (auto view = buffer.getDefiningOp<ViewLikeOpInterface>())
    buffer = view.getViewSource();
  return isa<BlockArgument>(buffer);
}

/// What became no kernel stays on the host, which has memory of its own.
static WalkResult verifyHostOp(Operation *op) {
  if (isa<gpu::LaunchOp>(op))
    return WalkResult::skip();
  if (isa<linalg::LinalgOp, memref::GetGlobalOp>(op))
    return op->emitOpError() << "is on buffers, but only ops on tensors get a "
                                "kernel on the GPU";
  auto hasGaps = [](Type type) {
    auto buffer = dyn_cast<MemRefType>(type);
    return !buffer || !buffer.areTrailingDimsContiguous(buffer.getRank());
  };
  if (isa<memref::CopyOp>(op) && llvm::any_of(op->getOperandTypes(), hasGaps))
    return emitError(op->getLoc())
           << "on the GPU, only whole rows can be copied";
  auto load = dyn_cast<memref::LoadOp>(op);
  auto store = dyn_cast<memref::StoreOp>(op);
  if ((load && isOnDevice(load.getMemRef())) ||
      (store && isOnDevice(store.getMemRef())))
    return emitError(op->getLoc())
           << "on the GPU, only ops on whole tensors can touch their elements; "
              "do this in the body of a linalg.generic";
  return WalkResult::advance();
}

static bool isKernelOp(Operation *op) {
  return isa_and_present<MoeGPUDialect>(op->getDialect()) &&
         isa<DestinationStyleOpInterface, TogetherOp>(op);
}

static LogicalResult verifyReady(DestinationStyleOpInterface op) {
  if (!op.hasPureBufferSemantics())
    return op.emitOpError() << "is on tensors, but kernels need buffers";
  for (Type type : op->getOperandTypes())
    if (auto buffer = dyn_cast<MemRefType>(type);
        buffer && !isAddressable(buffer))
      return op.emitOpError()
             << "takes the slice " << buffer << ", but a kernel needs whole "
             << "rows that start at a multiple of " << kVectorBytes << " bytes";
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

static Kernels createAnyKernels(KernelBuilder &b, Operation *op) {
  return TypeSwitch<Operation *, Kernels>(op)
      .Case<MatmulOp, OuterProductOp>([&](auto op) -> Kernels {
        return {TargetAttr::lookup(op).getGenerator().createKernel(b, op)};
      })
      .Case<CombineOp, CopyOp, EncodeOp, MapOp, OrderOp, RouteAndOrderOp,
            RouteOp, RowwiseOp, ScatterOp>(
          [&](auto op) { return createKernels(b, op); })
      .Case([&](TogetherOp together) {
        for (Operation &inner :
             llvm::make_early_inc_range(together.getBody().front()))
          if (!isKernelOp(&inner))
            inner.moveBefore(together);
        Kernels kernels = createKernels(b, together);
        for (EncodeOp encode : together.getOps<EncodeOp>())
          kernels.front() =
              join(b, kernels.front(), createKernels(b, encode).front());
        return kernels;
      })
      .DefaultUnreachable("a kernel op has no generator");
}

namespace {
struct BuildKernelsPass : moe::impl::BuildKernelsPassBase<BuildKernelsPass> {
  void runOnOperation() override {
    TargetAttr target = TargetAttr::require(getOperation());
    if (!target)
      return signalPassFailure();
    auto verify = [](DestinationStyleOpInterface op) {
      return WalkResult(isKernelOp(op) ? verifyReady(op) : success());
    };
    if (getOperation().walk(verify).wasInterrupted())
      return signalPassFailure();
    getOperation().walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (!isKernelOp(op))
        return WalkResult::advance();
      relaxDivisions(op);
      KernelBuilder b(op->getLoc(), op);
      for (const Kernel &kernel : createAnyKernels(b, op))
        launch(b, kernel, target);
      op->erase();
      return WalkResult::skip();
    });
    if (getOperation().walk<WalkOrder::PreOrder>(verifyHostOp).wasInterrupted())
      signalPassFailure();
  }
};
} // namespace
