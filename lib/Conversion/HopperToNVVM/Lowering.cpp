//===- Lowering.cpp - What the tile ops' lowerings share ------------------===//

#include "Lowering.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::hopper;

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

Value Pipeline::stage(Int position) {
  return b.offset(base, position % schedule.stages * layout.stageBytes);
}

Value Pipeline::weightPanel(Int position, int panel) {
  return b.offset(stage(position), int64_t{panel} * layout.weightPanelBytes);
}

Value Pipeline::rowPanel(Int position, int panel) {
  return b.offset(stage(position),
                  layout.rowsOffset + panel * layout.rowPanelBytes);
}

Value Pipeline::scales(Int position) {
  return b.offset(base, position % schedule.stages * layout.scaleBytes +
                            layout.scalesOffset);
}

Value Pipeline::scale(Int position, int64_t group, Int slot) {
  return b.offset(scales(position),
                  (slot + group * type.getScalesPerGroup()) * kScaleBytes);
}

Value Pipeline::rowScales(Int position, Int k, Int row) {
  Int age = k / schedule.depth % layout.rowScaleStages;
  Int slot = (position - age) % layout.rowScaleSlots;
  return b.offset(base, (slot * schedule.rows + row) * layout.rowScalePitch +
                            age * type.getGroupsPerStage() * kScaleBytes +
                            layout.rowScalesOffset);
}

Int Pipeline::getWeightScaleByte(Int k) {
  return k / type.getFormat().getBlockColumns() * type.getWeightScaleBytes();
}

Value Pipeline::stagingBuffer(Int team, int parity) {
  Int buffer = team * 2 + parity;
  return b.offset(base, buffer * layout.stagedRows * layout.stagingPitch +
                            layout.stagingOffset);
}

Value Pipeline::barrier(int offset, Int index) {
  return b.offset(base, index * SharedLayout::kBarrierBytes + offset);
}

Value Pipeline::fullBarrier(Int position) {
  return barrier(layout.fullOffset, position % schedule.stages);
}

Value Pipeline::emptyBarrier(Int position) {
  return barrier(layout.emptyOffset, position % schedule.stages);
}

Value Pipeline::turnBarrier(Int ordinal) {
  return barrier(layout.turnOffset, ordinal % schedule.consumers);
}

Value Pipeline::queueEntry(Int ordinal) {
  return barrier(layout.queueOffset, ordinal % layout.queueLength);
}

LLVM::LLVMStructType hopper::getFragmentsType(AccumulatorType type) {
  MLIRContext *context = type.getContext();
  return LLVM::LLVMStructType::getLiteral(
      context,
      SmallVector<Type>(kMmaWeightRows * type.getRows() / kWarpgroupSize,
                        Float32Type::get(context)));
}
