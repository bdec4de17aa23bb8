//===- Lowering.cpp - What the tile ops' lowerings share ------------------===//

#include "Lowering.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::moegpu;

Type TileBuilder::pointerType(NVVM::NVVMMemorySpace space) {
  return getType<LLVM::LLVMPointerType>(static_cast<unsigned>(space));
}

Value TileBuilder::offset(Value pointer, Int::Operand bytes) {
  return LLVM::GEPOp::create(*this, pointer.getType(), getI8Type(), pointer,
                             ValueRange(bytes.get(*this, getI32Type())),
                             LLVM::GEPNoWrapFlags::inbounds);
}

std::pair<Value, Int> TileBuilder::addressMatrix(Value matrix) {
  KernelBuilder &b = *this;
  auto metadata = memref::ExtractStridedMetadataOp::create(b, matrix);
  int bytes = cast<MemRefType>(matrix.getType()).getElementTypeBitWidth() / 8;
  Int address = b(memref::ExtractAlignedPointerAsIndexOp::create(b, matrix)) +
                b(metadata.getOffset()) * bytes;
  return {LLVM::IntToPtrOp::create(b,
                                   pointerType(NVVM::NVVMMemorySpace::Global),
                                   Value(address.toI64())),
          (b(metadata.getStrides().front()) * bytes).toI64()};
}

void TileBuilder::wait(Value barrier, Int parity, bool acrossCluster) {
  KernelBuilder &b = *this;
  // An acquiring wait at the cluster's scope would also empty the L1 cache.
  auto scope =
      acrossCluster ? NVVM::MemScopeKind::CLUSTER : NVVM::MemScopeKind::CTA;
  scf::WhileOp::create(
      b, TypeRange(), ValueRange(),
      [&](OpBuilder &, Location, ValueRange) {
        Value done = NVVM::MBarrierTryWaitOp::create(
            b, b.getI1Type(), barrier, parity, /*ticks=*/nullptr, scope,
            /*relaxed=*/acrossCluster);
        scf::ConditionOp::create(b, b(done) == 0, ValueRange());
      },
      [&](OpBuilder &, Location, ValueRange) { scf::YieldOp::create(b); });
  if (acrossCluster)
    NVVM::FenceSyncRestrictOp::create(b, NVVM::MemOrderKind::ACQUIRE);
}

Value TileBuilder::loadShared(VectorType type, Value pointer) {
  return LLVM::LoadOp::create(*this, type, pointer,
                              type.getNumElements() *
                                  type.getElementTypeBitWidth() / 8);
}

Value Ring::stage(Int position) {
  return b.offset(base, position % schedule.getStages() * layout.stageBytes);
}

Value Ring::weightPanel(Int position, int panel) {
  return b.offset(stage(position), int64_t{panel} * layout.weightPanelBytes);
}

Value Ring::rowPanel(Int position, int panel) {
  return b.offset(stage(position),
                  layout.rowsOffset + panel * layout.rowPanelBytes);
}

Value Ring::scales(Int position) {
  return b.offset(base, position % schedule.getStages() * layout.scaleBytes +
                            layout.scalesOffset);
}

Value Ring::scale(Int position, int64_t group, Int slot) {
  return b.offset(scales(position),
                  (slot + group * type.getScalesPerGroup()) * kScaleBytes);
}

Int Ring::getWeightScaleByte(Int k) {
  return k / type.getFormat().getBlockColumns() * type.getWeightScaleBytes();
}

Value Ring::stagingBuffer(Int team, int parity) {
  Int buffer = team * 2 + parity;
  return b.offset(base, buffer * layout.stagedRows * layout.stagingPitch +
                            layout.stagingOffset);
}

Value Ring::barrier(int offset, Int index) {
  return b.offset(base, index * SharedLayout::kBarrierBytes + offset);
}

Value Ring::fullBarrier(Int position) {
  return barrier(layout.fullOffset, position % schedule.getStages());
}

Value Ring::emptyBarrier(Int position) {
  return barrier(layout.emptyOffset, position % schedule.getStages());
}

Value Ring::turnBarrier(Int ordinal) {
  return barrier(layout.turnOffset, ordinal % schedule.getConsumers());
}

Value Ring::queueEntry(Int ordinal) {
  return barrier(layout.queueOffset, ordinal % layout.queueLength);
}

LLVM::LLVMStructType moegpu::getFragmentsType(AccumulatorType type) {
  MLIRContext *context = type.getContext();
  return LLVM::LLVMStructType::getLiteral(
      context,
      SmallVector<Type>(kMmaWeightRows * type.getRows() / kWarpgroupSize,
                        Float32Type::get(context)));
}
