//===- Mma.cpp - Accumulators and wgmma -----------------------------------===//

#include "Lowering.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::moegpu;

static int getNumBlocks(AccumulatorType type) {
  return type.getSlab() / kMmaWeightRows;
}

/// A descriptor counts addresses in these units.
constexpr int kDescriptorUnit = 16;

static Int getDescriptorAddress(TileBuilder &b, Value pointer) {
  // In a cluster, the bits above these hold the block's rank.
  constexpr int64_t kAddressMask = 0x3FFFF;
  Int address = b(LLVM::PtrToIntOp::create(b, b.getI32Type(), pointer));
  return (address & kAddressMask) / kDescriptorUnit;
}

/// Describes an operand to wgmma: K-major, under the 128-byte swizzle.
static Int describe(Int address, int byteOffset) {
  constexpr int64_t kFragmentStride =
      int64_t{kFragmentSize * kLineBytes / kDescriptorUnit} << 32;
  constexpr int64_t kSwizzle128 = int64_t{1} << 62;
  constexpr int kLeadingOffset = 1 << 16; // Unused when swizzled.
  return (address + (kLeadingOffset + byteOffset / kDescriptorUnit)).toI64() |
         (kFragmentStride | kSwizzle128);
}

static Replacement lowerZero(TileBuilder &b, ZeroOp op, Operands<ZeroOp>) {
  Value zero = LLVM::ZeroOp::create(b, getFragmentsType(op.getType()));
  return Replacement(getNumBlocks(op.getType()), zero);
}

static Replacement lowerMma(TileBuilder &b, MmaOp op,
                            Operands<MmaOp> operands) {
  Ring ring = getRing(b, op, operands);
  Int position = b(operands.getPosition().front());
  Int slabOffset =
      b(operands.getSlab().front()) * ring.schedule.getSlab() * kLineBytes;
  Int weights = getDescriptorAddress(
      b, b.offset(ring.weightPanel(position, 0), slabOffset));
  Int rows = getDescriptorAddress(b, ring.rowPanel(position, 0));

  auto shape = b.getAttr<NVVM::MMAShapeAttr>(kMmaWeightRows,
                                             op.getType().getRows(), kMmaDepth);
  NVVM::WGMMATypes element = ring.type.getElement().isBF16()
                                 ? NVVM::WGMMATypes::bf16
                                 : NVVM::WGMMATypes::f16;
  Replacement blocks(operands.getAcc());
  NVVM::WgmmaFenceAlignedOp::create(b);
  for (int k = 0; k < ring.schedule.getDepth(); k += kMmaDepth) {
    int panel = k / kLineElements, inLine = k % kLineElements * kElementBytes;
    int weightBytes = panel * ring.layout.weightPanelBytes + inLine;
    int rowBytes = panel * ring.layout.rowPanelBytes + inLine;
    for (Value &block : blocks) {
      block = NVVM::WgmmaMmaAsyncOp::create(
          b, block.getType(), block, describe(weights, weightBytes),
          describe(rows, rowBytes), shape, element, element,
          NVVM::WGMMATypes::f32, NVVM::WGMMAScaleOut::one,
          NVVM::WGMMAScaleIn::one, NVVM::WGMMAScaleIn::one,
          NVVM::MMALayout::row, NVVM::MMALayout::col, /*satfinite=*/nullptr);
      weightBytes += kMmaWeightRows * kLineBytes;
    }
  }
  NVVM::WgmmaGroupSyncAlignedOp::create(b);
  return blocks;
}

static Replacement lowerMmaThrottle(TileBuilder &b, MmaThrottleOp,
                                    Operands<MmaThrottleOp>) {
  NVVM::WgmmaWaitGroupSyncOp::create(b, 1);
  return {};
}

/// Passes `block` through empty assembly. The wait does not name the registers
/// that it protects, so nothing else keeps LLVM from reading them before it.
static Value pin(TileBuilder &b, Value block) {
  auto type = cast<LLVM::LLVMStructType>(block.getType());
  SmallVector<Value> sums;
  SmallVector<std::string> constraints(type.getBody().size(), "=f");
  for (size_t i = 0; i < type.getBody().size(); ++i) {
    sums.push_back(LLVM::ExtractValueOp::create(b, block, i));
    constraints.push_back(std::to_string(i));
  }
  return LLVM::InlineAsmOp::create(
             b, type, sums, /*asm_string=*/"", llvm::join(constraints, ","),
             /*has_side_effects=*/true, /*is_align_stack=*/false,
             LLVM::TailCallKind::None, /*asm_dialect=*/nullptr,
             /*operand_attrs=*/nullptr)
      .getRes();
}

static Replacement lowerMmaWait(TileBuilder &b, MmaWaitOp,
                                Operands<MmaWaitOp> operands) {
  NVVM::WgmmaWaitGroupSyncOp::create(b, 0);
  return llvm::map_to_vector(operands.getAcc(),
                             [&](Value block) { return pin(b, block); });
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

void moegpu::populateMmaPatterns(RewritePatternSet &patterns,
                                 const TypeConverter &converter) {
  addLowering(patterns, converter, lowerZero);
  addLowering(patterns, converter, lowerMma);
  addLowering(patterns, converter, lowerMmaThrottle);
  addLowering(patterns, converter, lowerMmaWait);
  addLowering(patterns, converter, lowerWiden);
}
