//===- Mma.cpp - Accumulators and plain mmas ------------------------------===//

#include "Wgmma.h"

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::hopper;

static Replacement lowerZero(TileBuilder &b, ZeroOp op, Operands<ZeroOp>) {
  Value zero = LLVM::ZeroOp::create(b, getFragmentsType(op.getType()));
  return Replacement(op.getType().getBlocks(), zero);
}

static Replacement lowerMma(TileBuilder &b, MmaOp op,
                            Operands<MmaOp> operands) {
  Pipeline pipeline = getPipeline(b, op, operands);
  Wgmma wgmma(b, pipeline, b(operands.getPosition().front()),
              b(operands.getSubtile().front()), op.getType().getRows());
  Replacement blocks(operands.getAcc());
  NVVM::WgmmaFenceAlignedOp::create(b);
  int depth = std::min<int64_t>(pipeline.schedule.depth,
                                op.getDepth().value_or(INT_MAX));
  for (int k = 0; k < depth; k += wgmma.getStep())
    for (int block = 0; block < op.getType().getBlocks(); ++block)
      blocks[block] = wgmma.multiply(blocks[block], block, k);
  NVVM::WgmmaGroupSyncAlignedOp::create(b);
  return blocks;
}

static Replacement lowerMmaThrottle(TileBuilder &b, MmaThrottleOp,
                                    Operands<MmaThrottleOp>) {
  NVVM::WgmmaWaitGroupSyncOp::create(b, 1);
  return {};
}

static Replacement lowerMmaWait(TileBuilder &b, MmaWaitOp,
                                Operands<MmaWaitOp> operands) {
  return awaitSums(b, operands.getAcc());
}

/// Fragments lie in the order of their rows, so the narrow ones are a prefix.
static Replacement lowerWiden(TileBuilder &b, WidenOp op,
                              Operands<WidenOp> operands) {
  size_t length = getFragmentsType(op.getAcc().getType()).getBody().size();
  return llvm::map_to_vector(operands.getAcc(), [&](Value block) {
    Value wide = LLVM::UndefOp::create(b, getFragmentsType(op.getType()));
    for (size_t i = 0; i < length; ++i)
      wide = LLVM::InsertValueOp::create(
          b, wide, LLVM::ExtractValueOp::create(b, block, i), i);
    return wide;
  });
}

void hopper::populateMmaPatterns(RewritePatternSet &patterns,
                                 const TypeConverter &converter) {
  addLowering(patterns, converter, lowerZero);
  addLowering(patterns, converter, lowerMma);
  addLowering(patterns, converter, lowerMmaThrottle);
  addLowering(patterns, converter, lowerMmaWait);
  addLowering(patterns, converter, lowerWiden);
}
