//===- FastMath.cpp - Arithmetic on the special function unit -------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "moe/Conversion/Passes.h"

namespace mlir::moe {
#define GEN_PASS_DEF_CONVERTFASTMATHTONVVMPASS
#include "moe/Conversion/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;

/// Replaces an f32 op by what `lower` makes of each element's operands.
static LogicalResult
replaceElements(Operation *op, PatternRewriter &rewriter,
                function_ref<Value(ImplicitLocOpBuilder &, ValueRange)> lower) {
  // No thread has the registers for more.
  constexpr int64_t kMaxElements = 256;
  Type type = op->getResult(0).getType();
  auto vectorType = dyn_cast<VectorType>(type);
  if (!getElementTypeOrSelf(type).isF32() ||
      (vectorType && (vectorType.getRank() != 1 ||
                      vectorType.getNumElements() > kMaxElements)))
    return rewriter.notifyMatchFailure(op, "not f32, or a short row of them");
  ImplicitLocOpBuilder b(op->getLoc(), rewriter);
  if (!vectorType) {
    rewriter.replaceOp(op, lower(b, op->getOperands()));
    return success();
  }
  SmallVector<Value> elements;
  for (int64_t i = 0; i < vectorType.getNumElements(); ++i)
    elements.push_back(
        lower(b, llvm::map_to_vector(op->getOperands(), [&](Value operand) {
                return vector::ExtractOp::create(b, operand, i).getResult();
              })));
  rewriter.replaceOpWithNewOp<vector::FromElementsOp>(op, type, elements);
  return success();
}

static Value callIntrinsic(ImplicitLocOpBuilder &b, StringRef name,
                           ValueRange operands) {
  return LLVM::CallIntrinsicOp::create(b, b.getF32Type(), b.getStringAttr(name),
                                       operands)
      .getResult(0);
}

static LogicalResult lowerExp(math::ExpOp op, PatternRewriter &rewriter) {
  return replaceElements(
      op, rewriter, [](ImplicitLocOpBuilder &b, ValueRange x) {
        Value log2e = arith::ConstantOp::create(
            b, b.getF32FloatAttr(llvm::numbers::log2ef));
        Value exponent = arith::MulFOp::create(b, x[0], log2e);
        return callIntrinsic(b, "llvm.nvvm.ex2.approx.ftz", exponent);
      });
}

static LogicalResult lowerDivision(arith::DivFOp op,
                                   PatternRewriter &rewriter) {
  if (!bitEnumContainsAll(op.getFastmath(), arith::FastMathFlags::arcp))
    return rewriter.notifyMatchFailure(op, "must be correctly rounded");
  return replaceElements(
      op, rewriter, [](ImplicitLocOpBuilder &b, ValueRange operands) {
        return callIntrinsic(b, "llvm.nvvm.div.approx.ftz.f", operands);
      });
}

namespace {
struct ConvertFastMathToNVVMPass
    : moe::impl::ConvertFastMathToNVVMPassBase<ConvertFastMathToNVVMPass> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(lowerExp);
    patterns.add(lowerDivision);
    walkAndApplyPatterns(getOperation(), std::move(patterns));
  }
};
} // namespace
