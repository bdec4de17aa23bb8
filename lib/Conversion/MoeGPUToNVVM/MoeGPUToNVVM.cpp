//===- MoeGPUToNVVM.cpp - The ops that all kernels may use ----------------===//

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "moe/Codegen/Common/AddressBuilder.h"
#include "moe/Codegen/Common/ScalarMath.h"
#include "moe/Conversion/Passes.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"

namespace mlir::moe {
#define GEN_PASS_DEF_CONVERTMOEGPUTONVVMPASS
#include "moe/Conversion/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moegpu;

static Value constant(KernelBuilder &b, float value) {
  return arith::ConstantOp::create(b, b.getF32FloatAttr(value));
}

/// Refines `quotient` to `dividend / divisor` by one step of Newton's. A full
/// division would take longer than the rest of the quantisation.
static Value refine(KernelBuilder &b, Value quotient, Value dividend,
                    Value divisor, Value reciprocal) {
  Value remainder = math::FmaOp::create(b, arith::NegFOp::create(b, divisor),
                                        quotient, dividend);
  return math::FmaOp::create(b, remainder, reciprocal, quotient);
}

static Value invert(KernelBuilder &b, Value scale) {
  Value rough = NVVM::RcpApproxFtzF32Op::create(b, b.getF32Type(), scale);
  return refine(b, rough, constant(b, 1), scale, rough);
}

/// Returns the value of the lane whose number differs in the bit `lanes`.
static Value exchange(KernelBuilder &b, Value value, int lanes) {
  return NVVM::ShflOp::create(b, value.getType(), b.i32(-1), value,
                              b.i32(lanes), b.i32(kWarpSize - 1),
                              NVVM::ShflKind::bfly, UnitAttr());
}

/// Returns the scale of the group that holds `values`.
static Value findScale(KernelBuilder &b, ArrayRef<Value> values,
                       RowEncodingAttr encoding) {
  Value largest = constant(b, moe::FormatAttr::kMinMagnitude);
  for (Value value : values)
    largest =
        arith::MaxNumFOp::create(b, largest, math::AbsFOp::create(b, value));
  for (int lanes = 1; lanes < encoding.getGroup() / kVectorElements;
       lanes *= 2) {
    largest = arith::MaxNumFOp::create(b, largest, exchange(b, largest, lanes));
  }

  constexpr float kLargest = moe::FormatAttr::kMaxE4M3;
  Value reciprocal = constant(b, 1 / kLargest);
  Value scale = refine(b, arith::MulFOp::create(b, largest, reciprocal),
                       largest, constant(b, kLargest), reciprocal);
  if (!encoding.getPow2())
    return scale;
  constexpr int kFraction = (1 << 23) - 1;
  Int bits = b(arith::BitcastOp::create(b, b.getI32Type(), scale));
  return arith::BitcastOp::create(b, b.getF32Type(),
                                  (bits + kFraction) & ~kFraction);
}

static void storeQuantized(AddressBuilder &b, StoreEncodedOp op, Value row) {
  RowEncodingAttr encoding = op.getEncoding();
  Int column = b(op.getColumn());
  Value vector = op.getValues();
  if (encoding.getWidth() != encoding.getPaddedWidth())
    vector = arith::SelectOp::create(b, column < encoding.getWidth(), vector,
                                     b.zero(vector.getType()));
  SmallVector<Value> values;
  for (int i = 0; i < kVectorElements; ++i)
    values.push_back(moe::convertFloat(
        b, vector::ExtractOp::create(b, vector, i), b.getF32Type()));

  Value scale = findScale(b, values, encoding);
  if (op.getScale())
    scale = moe::halveDownTo(b, op.getScale(), scale);
  Value factor = invert(b, scale);
  if (encoding.getShuffled())
    values = llvm::map_to_vector(ArrayRef<int>{0, 2, 4, 6, 1, 3, 5, 7},
                                 [&](int i) { return values[i]; });
  SmallVector<Value> pairs;
  for (int i = 0; i < kVectorElements; i += 2)
    pairs.push_back(NVVM::ConvertF32x2ToF8x2Op::create(
        b, b.getI16Type(), arith::MulFOp::create(b, values[i + 1], factor),
        arith::MulFOp::create(b, values[i], factor), NVVM::FPRoundingMode::RN,
        NVVM::SaturationMode::SATFINITE, /*relu=*/false,
        b.getType<Float8E4M3FNType>()));
  Value bytes = vector::FromElementsOp::create(
      b, VectorType::get(kVectorElements / 2, b.getI16Type()), pairs);

  Int isInside = b(op.getInside()) & (column < encoding.getPaddedWidth());
  b.when(isInside, [&] {
    if (!encoding.getShuffled()) {
      LLVM::StoreOp::create(b, bytes, b.offset(row, column), kVectorElements);
      return;
    }
    Value words =
        vector::BitCastOp::create(b, VectorType::get(2, b.getI32Type()), bytes);
    Int first = column - column % kRunLength / 2;
    for (int64_t word : {0, 1})
      LLVM::StoreOp::create(b, vector::ExtractOp::create(b, words, word),
                            b.offset(row, first + word * kRunLength / 2),
                            kVectorElements / 2);
  });
  Int place =
      column / encoding.getGroup() * kScaleBytes + encoding.getPaddedWidth();
  b.when(isInside & (column % encoding.getGroup() == 0), [&] {
    LLVM::StoreOp::create(b, scale, b.offset(row, place), kScaleBytes);
  });

  // Copies read the padding after the scales, so the last line's lanes zero it.
  int64_t width = encoding.getPaddedWidth();
  int64_t end = encoding.getRowsType().getDimSize(1);
  constexpr int kLanes = kLineBytes / kVectorElements;
  b.when(isInside & (column >= width - kLineBytes), [&] {
    for (int64_t first = width + width / encoding.getGroup() * kScaleBytes;
         first < end; first += int64_t{kLanes} * kScaleBytes) {
      Int own = column / kVectorElements % kLanes * kScaleBytes + first;
      LLVM::StoreOp::create(
          b, b.i32(0), b.offset(row, own.min(end - kScaleBytes)), kScaleBytes);
    }
  });
}

/// Four lanes hold a run. Each pairs its values r and r + 4 in a word, and then
/// they transpose their words.
static void storeShuffled(AddressBuilder &b, StoreEncodedOp op, Value row) {
  constexpr int kWords = 4;
  auto type = VectorType::get(kWords, b.getI32Type());
  Value paired =
      vector::ShuffleOp::create(b, op.getValues(), op.getValues(),
                                ArrayRef<int64_t>{0, 4, 1, 5, 2, 6, 3, 7});
  SmallVector<Value> words = vector::ToElementsOp::create(
                                 b, vector::BitCastOp::create(b, type, paired))
                                 .getResults();
  for (int lanes = 1; lanes < kWords; lanes *= 2) {
    Int isLow = (b.laneId() & lanes) == 0;
    for (int low = 0; low < kWords; ++low) {
      if (low & lanes)
        continue;
      Int first = b(words[low]), second = b(words[low + lanes]);
      Int other = b(exchange(b, isLow.select(second, first), lanes));
      words[low] = isLow.select(first, other);
      words[low + lanes] = isLow.select(other, second);
    }
  }
  Int column = b(op.getColumn());
  b.when(b(op.getInside()) & (column < op.getEncoding().getWidth()), [&] {
    LLVM::StoreOp::create(b, vector::FromElementsOp::create(b, type, words),
                          b.offset(row, column * kElementBytes), kVectorBytes);
  });
}

static LogicalResult lowerStoreEncoded(StoreEncodedOp op,
                                       PatternRewriter &rewriter) {
  AddressBuilder b(op.getLoc(), rewriter);
  auto [matrix, pitch] = b.addressMatrix(op.getOutput());
  auto *store = op.getEncoding().isQuantized() ? storeQuantized : storeShuffled;
  store(b, op, b.offset(matrix, b(op.getRow()).toI64() * pitch));
  rewriter.eraseOp(op);
  return success();
}

static LogicalResult lowerAwaitInputs(AwaitInputsOp op,
                                      PatternRewriter &rewriter) {
  for (auto action : {NVVM::GridDepActionKind::wait,
                      NVVM::GridDepActionKind::launch_dependents})
    NVVM::GriddepcontrolOp::create(rewriter, op.getLoc(), action);
  rewriter.eraseOp(op);
  return success();
}

static LogicalResult lowerStartNext(StartNextOp op, PatternRewriter &rewriter) {
  rewriter.replaceOpWithNewOp<NVVM::GriddepcontrolOp>(
      op, NVVM::GridDepActionKind::launch_dependents);
  return success();
}

static LogicalResult lowerSyncWarp(SyncWarpOp op, PatternRewriter &rewriter) {
  KernelBuilder b(op.getLoc(), rewriter);
  rewriter.replaceOpWithNewOp<NVVM::SyncWarpOp>(op, b.i32(-1));
  return success();
}

namespace {
struct ConvertMoeGPUToNVVMPass
    : moe::impl::ConvertMoeGPUToNVVMPassBase<ConvertMoeGPUToNVVMPass> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(lowerAwaitInputs);
    patterns.add(lowerStartNext);
    patterns.add(lowerStoreEncoded);
    patterns.add(lowerSyncWarp);
    walkAndApplyPatterns(getOperation(), std::move(patterns));
  }
};
} // namespace
