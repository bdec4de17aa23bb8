//===- Wgmma.cpp - The tensor cores' instruction --------------------------===//

#include "Wgmma.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::hopper;

/// A descriptor counts addresses in these units.
constexpr int kDescriptorUnit = 16;

static Int getDescriptorAddress(TileBuilder &b, Value pointer) {
  // In a cluster, the bits above these hold the block's rank.
  constexpr int64_t kAddressMask = 0x3FFFF;
  Int address = b(LLVM::PtrToIntOp::create(b, b.getI32Type(), pointer));
  return (address & kAddressMask) / kDescriptorUnit;
}

/// Describes an operand to wgmma: lines under the 128-byte swizzle. Whether
/// they run along K or across it, eight follow each other.
static Int describe(Int address, int byteOffset) {
  constexpr int64_t kFragmentStride =
      int64_t{kFragmentSize * kLineBytes / kDescriptorUnit} << 32;
  constexpr int64_t kSwizzle128 = int64_t{1} << 62;
  // From one square to the next, if the lines run across K.
  constexpr int kLeadingOffset = kLineElements * kLineBytes / kDescriptorUnit
                                 << 16;
  return (address + (kLeadingOffset + byteOffset / kDescriptorUnit)).toI64() |
         (kFragmentStride | kSwizzle128);
}

/// Returns assembly that updates the registers of `block`. `inputs` follow them
/// among its operands.
static Value updateBlock(TileBuilder &b, Value block, StringRef assembly,
                         ValueRange inputs = {}) {
  auto type = cast<LLVM::LLVMStructType>(block.getType());
  SmallVector<std::string> constraints(type.getBody().size(), "=f");
  SmallVector<Value> operands(inputs);
  for (Value input : inputs)
    constraints.push_back(input.getType().isInteger(64) ? "l" : "r");
  for (size_t i = 0; i < type.getBody().size(); ++i) {
    operands.push_back(LLVM::ExtractValueOp::create(b, block, i));
    constraints.push_back(std::to_string(i));
  }
  return LLVM::InlineAsmOp::create(
             b, type, operands, assembly, llvm::join(constraints, ","),
             /*has_side_effects=*/true, /*is_align_stack=*/false,
             LLVM::TailCallKind::None, /*asm_dialect=*/nullptr,
             /*operand_attrs=*/nullptr)
      .getRes();
}

Wgmma::Wgmma(TileBuilder &b, Pipeline &pipeline, Int position, Int subtile,
             int rows)
    : b(b), pipeline(pipeline), rows(rows),
      weightAddress(getDescriptorAddress(b, pipeline.weightPanel(position, 0))),
      rowAddress(getDescriptorAddress(b, pipeline.rowPanel(position, 0))) {
  Int line = subtile * (kLineBytes / kDescriptorUnit);
  if (pipeline.schedule.unswapped)
    rowAddress = rowAddress + line * kMmaWeightRows;
  else
    weightAddress = weightAddress + line * pipeline.schedule.subtileN;
}

Int Wgmma::describeRows(int k) {
  if (pipeline.type.getGathersLines())
    return describe(rowAddress, k * kLineBytes);
  int byte = k * pipeline.type.getElementBytes();
  return describe(rowAddress,
                  byte / kLineBytes * pipeline.layout.rowPanelBytes +
                      byte % kLineBytes);
}

Value Wgmma::multiply(Value sums, int block, int k, bool adds) {
  bool transposed = pipeline.type.getTransposed();
  int panel = k / pipeline.type.getLineElements();
  int inPanel = k % pipeline.type.getLineElements() *
                (transposed ? kLineBytes : pipeline.type.getElementBytes());
  bool unswapped = pipeline.schedule.unswapped;
  int blockRows = unswapped ? pipeline.schedule.subtileN : kMmaWeightRows;
  Int left =
      describe(weightAddress, panel * pipeline.layout.weightPanelBytes +
                                  block * blockRows * kLineBytes + inPanel);
  Int right = describeRows(k);
  if (unswapped)
    std::swap(left, right);

  NVVM::WGMMATypes element =
      TypeSwitch<Type, NVVM::WGMMATypes>(pipeline.type.getElement())
          .Case([](BFloat16Type) { return NVVM::WGMMATypes::bf16; })
          .Case([](Float16Type) { return NVVM::WGMMATypes::f16; })
          .Case([](Float8E4M3FNType) { return NVVM::WGMMATypes::e4m3; })
          .DefaultUnreachable("the pipeline's verifier allows no other");
  return NVVM::WgmmaMmaAsyncOp::create(
      b, sums.getType(), sums, left, right,
      b.getAttr<NVVM::MMAShapeAttr>(kMmaWeightRows, rows, getStep()), element,
      element, NVVM::WGMMATypes::f32,
      adds ? NVVM::WGMMAScaleOut::one : NVVM::WGMMAScaleOut::zero,
      NVVM::WGMMAScaleIn::one, NVVM::WGMMAScaleIn::one,
      transposed ? NVVM::MMALayout::col : NVVM::MMALayout::row,
      pipeline.type.getGathersLines() ? NVVM::MMALayout::row
                                      : NVVM::MMALayout::col,
      /*satfinite=*/nullptr);
}

/// `nvvm` lacks this form.
Value Wgmma::multiply(Value sums, ValueRange weights, int k, bool adds) {
  int next = 0;
  auto take = [&](int count) {
    SmallVector<std::string> names;
    while (count-- > 0)
      names.push_back("$" + std::to_string(next++));
    return llvm::join(names, ", ");
  };
  std::string sumNames = take(rows * kMmaWeightRows / kWarpgroupSize);
  std::string weightNames = take(static_cast<int>(weights.size()));
  bool isE4M3 = pipeline.type.isScaled();
  StringRef element = pipeline.type.getElement().isBF16() ? "bf16" : "f16";
  std::string assembly =
      llvm::formatv("wgmma.mma_async.sync.aligned.m64n{0}k{1}.f32.{2}.{2} "
                    "{{{3}}, {{{4}}, {5}, {6}, 1, 1{7};",
                    rows, getStep(), isE4M3 ? "e4m3" : element, sumNames,
                    weightNames, take(1), adds ? 1 : 0, isE4M3 ? "" : ", 0");
  SmallVector<Value> inputs(weights);
  inputs.push_back(describeRows(k));
  return updateBlock(b, sums, assembly, inputs);
}

Value hopper::pin(TileBuilder &b, Value block) {
  return updateBlock(b, block, "");
}

SmallVector<Value> hopper::awaitSums(TileBuilder &b, ValueRange blocks) {
  NVVM::WgmmaWaitGroupSyncOp::create(b, 0);
  // The wait does not name the registers that it protects.
  return llvm::map_to_vector(blocks,
                             [&](Value block) { return pin(b, block); });
}
