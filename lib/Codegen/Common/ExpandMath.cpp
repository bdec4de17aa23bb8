//===- ExpandMath.cpp - Arithmetic without library calls ------------------===//

#include "MathExpansions.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "moe/Codegen/Common/ScalarMath.h"
#include "moe/Codegen/Passes.h"

namespace mlir::moe {
#define GEN_PASS_DEF_MOEEXPANDMATH
#include "moe/Codegen/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moe;

static bool isHalfWidth(Type type) {
  return isa<BFloat16Type, Float16Type>(getElementTypeOrSelf(type));
}

/// Returns true if both targets have instructions for `op` in f32 and f64.
static bool isNative(Operation *op) {
  return isa<math::AbsFOp, math::AbsIOp, math::CeilOp, math::CopySignOp,
             math::CountLeadingZerosOp, math::CountTrailingZerosOp,
             math::CtPopOp, math::FloorOp, math::FmaOp, math::IsFiniteOp,
             math::IsNaNOp, math::RoundEvenOp, math::SqrtOp, math::TruncOp>(op);
}

static bool isNativeType(Type type) {
  if (auto integer = dyn_cast<IntegerType>(type))
    return integer.getWidth() <= 64;
  return isa<BFloat16Type, Float16Type, Float32Type, Float64Type, IndexType>(
      type);
}

/// Emits an error if an `arith` or `math` op cannot do without a library.
static LogicalResult verifyExpandable(Operation *op) {
  auto refuse = [op] {
    return op->emitOpError() << "would need a library call";
  };
  // LLVM would take the mode for a fact about the processor, and not set it.
  if (auto rounding = dyn_cast<arith::ArithRoundingModeInterface>(op))
    if (arith::RoundingModeAttr mode = rounding.getRoundingModeAttr();
        mode && mode.getValue() != arith::RoundingMode::to_nearest_even)
      return refuse() << " to round " << stringifyEnum(mode.getValue());
  // This is how quantised weights are read and padded.
  auto isByte = [](Type type) {
    return type.isIntOrFloat() && type.getIntOrFloatBitWidth() == 8;
  };
  if (isa<arith::BitcastOp, arith::ConstantOp>(op) &&
      isByte(getElementTypeOrSelf(op->getResult(0))))
    return success();
  SmallVector<Type> types(op->getOperandTypes());
  llvm::append_range(types, op->getResultTypes());
  for (Type type : types)
    if (!isNativeType(getElementTypeOrSelf(type)))
      return refuse() << " for " << getElementTypeOrSelf(type);
  if (isa<math::MathDialect>(op->getDialect()) && isa<TensorType>(types[0]))
    return op->emitOpError()
           << "can be expanded on scalars and vectors, but not on " << types[0];
  if (isa<arith::RemFOp, math::IPowIOp>(op))
    return refuse();
  if (op->getNumOperands() == 0 ||
      !getElementTypeOrSelf(op->getOperand(0)).isF64())
    return success();
  if (isa<arith::TruncFOp>(op) && isHalfWidth(op->getResult(0).getType()))
    return refuse() << " from 'f64': round to 'f32' first";
  if (isa<math::MathDialect>(op->getDialect()) && !isNative(op) &&
      !isa<math::ClampFOp, math::IsInfOp, math::IsNormalOp>(op))
    return refuse() << " for 'f64': compute it in 'f32'";
  return success();
}

/// Makes a 16-bit op compute in f32, and round its results.
static void widen(Operation *op) {
  // A number that is subnormal in f16 is normal in f32.
  if (isa<math::IsNormalOp>(op))
    return;
  ImplicitLocOpBuilder b(op->getLoc(), op);
  for (OpOperand &operand : op->getOpOperands())
    if (isHalfWidth(operand.get().getType()))
      operand.set(convertFloat(b, operand.get(), b.getF32Type()));
  b.setInsertionPointAfter(op);
  for (Value result : op->getResults()) {
    Type narrow = result.getType();
    if (!isHalfWidth(narrow))
      continue;
    result.setType(op->getOperand(0).getType());
    auto rounded = arith::TruncFOp::create(b, narrow, result);
    result.replaceAllUsesExcept(rounded, rounded);
  }
}

namespace {

struct ExpandMath : moe::impl::MoeExpandMathBase<ExpandMath> {
  using Base::Base;

  SmallVector<Operation *> collectMathOps() {
    SmallVector<Operation *> ops;
    getOperation()->walk([&](Operation *op) {
      if (isa_and_present<math::MathDialect>(op->getDialect()))
        ops.push_back(op);
    });
    return ops;
  }

  LogicalResult applyUpstreamPatterns() {
    RewritePatternSet patterns(&getContext());
    populateMathPolynomialApproximationPatterns(patterns, [&](StringRef name) {
      return !keepExp || name != math::ExpOp::getOperationName();
    });
    GreedyRewriteConfig config;
    config.setStrictness(GreedyRewriteStrictness::ExistingAndNewOps);
    return applyOpPatternsGreedily(collectMathOps(), std::move(patterns),
                                   config);
  }

  void runOnOperation() override {
    bool isExpandable = true;
    getOperation()->walk([&](Operation *op) {
      if (isa_and_present<arith::ArithDialect, math::MathDialect>(
              op->getDialect()))
        isExpandable &= succeeded(verifyExpandable(op));
    });
    if (!isExpandable)
      return signalPassFailure();

    IRRewriter rewriter(&getContext());
    for (Operation *op : collectMathOps()) {
      widen(op);
      rewriter.setInsertionPoint(op);
      SmallVector<Value> results = expandMathOp(rewriter, op, keepExp);
      if (!results.empty())
        rewriter.replaceOp(op, results);
    }
    if (failed(applyUpstreamPatterns()))
      return signalPassFailure();

    for (Operation *op : collectMathOps()) {
      if (isNative(op) || (keepExp && isa<math::ExpOp>(op)))
        continue;
      op->emitOpError() << "would need a library call";
      signalPassFailure();
    }
  }
};

} // namespace
