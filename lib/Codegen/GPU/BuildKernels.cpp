//===- BuildKernels.cpp - From kernel ops to launches ---------------------===//

#include "Kernels.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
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

static Kernels createKernels(KernelBuilder &b, MatmulOp op) {
  return {TargetAttr::lookup(op).getGenerator().createKernel(b, op)};
}

static void launch(KernelBuilder &b, const Kernel &kernel, TargetAttr target) {
  Value blocks = kernel.blocks.toIndex();
  Value threads = b.index(kernel.threads);
  Value one = b.index(1);
  auto op = gpu::LaunchOp::create(b, blocks, one, one, threads, one, one,
                                  b.i32(kernel.sharedBytes));
  op.setFunction(kernel.name);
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
          hostBlocks + guestBlocks.ceilDiv(guests), host.threads,
          host.sharedBytes, emitBody};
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
  if (isa<memref::GetGlobalOp>(op))
    return emitError(op->getLoc())
           << "the GPU has no constant tensors; make this one an argument";
  if (isa<linalg::LinalgOp>(op))
    return op->emitOpError()
           << "has no kernel on the GPU; use moe ops to compute on tensors";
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
           << "on the GPU, only moe ops can touch a tensor's elements";
  return WalkResult::advance();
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

/// Gives no kernels for an op that stays on the host.
static FailureOr<Kernels> createAnyKernels(KernelBuilder &b, Operation *op) {
  return TypeSwitch<Operation *, FailureOr<Kernels>>(op)
      .Case<CombineOp, CopyOp, EncodeOp, MapOp, MatmulOp, OrderOp,
            RouteAndOrderOp, RouteOp, ScatterOp>(
          [&](auto op) -> FailureOr<Kernels> {
            if (failed(verifyReady(cast<DestinationStyleOpInterface>(*op))))
              return failure();
            relaxDivisions(op);
            return createKernels(b, op);
          })
      .Case([&](TogetherOp together) -> FailureOr<Kernels> {
        auto ops = together.getKernelOps();
        for (Operation &inner :
             llvm::make_early_inc_range(together.getBody().front()))
          if (!isa<DestinationStyleOpInterface>(inner))
            inner.moveBefore(together);
        FailureOr<Kernels> host = createAnyKernels(b, ops[0]),
                           guest = createAnyKernels(b, ops[1]);
        if (failed(host) || failed(guest))
          return failure();
        host->front() = join(b, host->front(), guest->front());
        return host;
      })
      .Case<linalg::AddOp, linalg::FillOp>([&](auto op) {
        return worksOnCounts(op) ? Kernels{createCountsKernel(b, op)}
                                 : Kernels();
      })
      .Case([&](linalg::GenericOp op) {
        return isTable(op) ? Kernels{createTableKernel(b, op)} : Kernels();
      })
      .Default([](Operation *op) {
        assert(!isa<MoeGPUDialect>(op->getDialect()) &&
               "a kernel op has no generator");
        return Kernels();
      });
}

namespace {
struct BuildKernelsPass : moe::impl::BuildKernelsPassBase<BuildKernelsPass> {
  void runOnOperation() override {
    TargetAttr target = TargetAttr::require(getOperation());
    if (!target)
      return signalPassFailure();
    getOperation().walk([&](Operation *op) {
      if (!isa<DestinationStyleOpInterface, TogetherOp>(op) ||
          isa<TogetherOp>(op->getParentOp()))
        return;
      KernelBuilder b(op->getLoc(), op);
      FailureOr<Kernels> kernels = createAnyKernels(b, op);
      if (failed(kernels))
        return signalPassFailure();
      for (const Kernel &kernel : *kernels)
        launch(b, kernel, target);
      if (!kernels->empty())
        op->erase();
    });
    if (getOperation().walk<WalkOrder::PreOrder>(verifyHostOp).wasInterrupted())
      signalPassFailure();
  }
};
} // namespace
