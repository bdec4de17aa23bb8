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

/// Returns the scale of the group that holds `values`.
static Value findScale(KernelBuilder &b, ArrayRef<Value> values,
                       QuantizationAttr quantization) {
  Value largest = constant(b, moe::FormatAttr::kMinMagnitude);
  for (Value value : values)
    largest =
        arith::MaxNumFOp::create(b, largest, math::AbsFOp::create(b, value));
  for (int lanes = 1; lanes < quantization.getGroup() / kVectorElements;
       lanes *= 2) {
    Value other = NVVM::ShflOp::create(b, b.getF32Type(), b.i32(-1), largest,
                                       b.i32(lanes), b.i32(kWarpSize - 1),
                                       NVVM::ShflKind::bfly, UnitAttr());
    largest = arith::MaxNumFOp::create(b, largest, other);
  }

  constexpr float kLargest = moe::FormatAttr::kMaxE4M3;
  Value reciprocal = constant(b, 1 / kLargest);
  Value scale = refine(b, arith::MulFOp::create(b, largest, reciprocal),
                       largest, constant(b, kLargest), reciprocal);
  if (!quantization.getPow2())
    return scale;
  constexpr int kFraction = (1 << 23) - 1;
  Int bits = b(arith::BitcastOp::create(b, b.getI32Type(), scale));
  return arith::BitcastOp::create(b, b.getF32Type(),
                                  (bits + kFraction) & ~kFraction);
}

static LogicalResult lowerStoreQuantized(StoreQuantizedOp op,
                                         PatternRewriter &rewriter) {
  AddressBuilder b(op.getLoc(), rewriter);
  QuantizationAttr quantization = op.getQuantization();
  Int column = b(op.getColumn());
  Value vector = op.getValues();
  if (quantization.getWidth() != quantization.getValueBytes())
    vector = arith::SelectOp::create(b, column < quantization.getWidth(),
                                     vector, b.zero(vector.getType()));
  SmallVector<Value> values;
  for (int i = 0; i < kVectorElements; ++i)
    values.push_back(moe::convertFloat(
        b, vector::ExtractOp::create(b, vector, i), b.getF32Type()));

  Value scale = findScale(b, values, quantization);
  if (op.getScale())
    scale = moe::halveDownTo(b, op.getScale(), scale);
  Value factor = invert(b, scale);
  SmallVector<Value> pairs;
  for (int i = 0; i < kVectorElements; i += 2)
    pairs.push_back(NVVM::ConvertF32x2ToF8x2Op::create(
        b, b.getI16Type(), arith::MulFOp::create(b, values[i + 1], factor),
        arith::MulFOp::create(b, values[i], factor), NVVM::FPRoundingMode::RN,
        NVVM::SaturationMode::SATFINITE, /*relu=*/false,
        b.getType<Float8E4M3FNType>()));
  Value bytes = vector::FromElementsOp::create(
      b, VectorType::get(kVectorElements / 2, b.getI16Type()), pairs);

  auto [matrix, pitch] = b.addressMatrix(op.getOutput());
  Value row = b.offset(matrix, b(op.getRow()).toI64() * pitch);
  Int isInside = b(op.getInside()) & (column < quantization.getValueBytes());
  b.when(isInside, [&] {
    LLVM::StoreOp::create(b, bytes, b.offset(row, column), kVectorElements);
  });
  Int place = column / quantization.getGroup() * kScaleBytes +
              quantization.getValueBytes();
  b.when(isInside & (column % quantization.getGroup() == 0), [&] {
    LLVM::StoreOp::create(b, scale, b.offset(row, place), kScaleBytes);
  });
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

namespace {
struct ConvertMoeGPUToNVVMPass
    : moe::impl::ConvertMoeGPUToNVVMPassBase<ConvertMoeGPUToNVVMPass> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(lowerAwaitInputs);
    patterns.add(lowerStartNext);
    patterns.add(lowerStoreQuantized);
    walkAndApplyPatterns(getOperation(), std::move(patterns));
  }
};
} // namespace
