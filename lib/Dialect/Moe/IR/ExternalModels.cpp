//===- ExternalModels.cpp - The rows of other dialects' ops ---------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::moe;

namespace {
/// One model serves many ops. None of them is sharded by columns.
template <typename ModelT>
struct Model : RowsOpInterface::FallbackModel<ModelT> {
  ColumnUse getColumnUse(Operation *, OpOperand &) const {
    return ColumnUse::Whole;
  }
  Linearity getLinearity(Operation *op,
                         function_ref<bool(OpOperand &)> isVariable) const {
    return Linearity::getDefault(op, isVariable);
  }

  template <typename... OpTs>
  static void attach(MLIRContext &context) {
    (OpTs::template attachInterface<ModelT>(context), ...);
  }
};

struct LinalgModel : Model<LinalgModel> {
  RowOrigin getRowOrigin(Operation *op, OpResult result) const {
    return {
        RowOrigin::SameAs,
        cast<DestinationStyleOpInterface>(op).getTiedOpOperand(result)->get()};
  }

  bool keepsTokensApart(Operation *op) const {
    return getRowAccess(op) == RowAccess::Own;
  }

  LogicalResult inferDistribution(Operation *op,
                                  DistributionAnalysis &analysis) const {
    if (isa<linalg::AddOp>(op) && op->getNumResults() == 1)
      return analysis.visitJoin(op, op->getOperands(), op->getResult(0));
    return analysis.visitOpaque(op);
  }
};

struct TensorModel : Model<TensorModel> {
  /// Returns the tensor or the size that gives `result` its rows, or null.
  static Value findRows(Operation *op, OpResult result) {
    using namespace tensor;
    auto takeIf = [](bool condition, Value source) {
      return condition && hasDynamicRows(source) ? source : Value();
    };
    if (auto dim = dyn_cast<DimOp>(op))
      return takeIf(dim.getConstantIndex() == 0, dim.getSource());
    if (!hasDynamicRows(result))
      return nullptr;
    return TypeSwitch<Operation *, Value>(op)
        .Case<EmptyOp, SplatOp>(
            [](auto op) { return op.getDynamicSizes().front(); })
        .Case([](GenerateOp op) { return op.getDynamicExtents().front(); })
        .Case([](ExtractSliceOp op) { return op.getSizes().front(); })
        .Case<InsertOp, InsertSliceOp>([](auto op) { return op.getDest(); })
        .Case([&](CastOp op) { return takeIf(true, op.getSource()); })
        .Case<CollapseShapeOp, ExpandShapeOp>([&](auto op) {
          return takeIf(getRowAccess(op) == RowAccess::Own, op.getSrc());
        })
        .Case([&](PadOp op) {
          return takeIf(isZeroInteger(op.getMixedLowPad().front()) &&
                            isZeroInteger(op.getMixedHighPad().front()),
                        op.getSource());
        })
        .Case([&](ConcatOp op) {
          return takeIf(op.getDim() != 0, op.getInputs().front());
        });
  }

  RowOrigin getRowOrigin(Operation *op, OpResult result) const {
    Value source = findRows(op, result);
    return {source ? RowOrigin::SameAs : RowOrigin::Unknown, source};
  }

  bool keepsTokensApart(Operation *op) const {
    return getRowAccess(op) == RowAccess::Own;
  }

  LogicalResult inferDistribution(Operation *op,
                                  DistributionAnalysis &analysis) const {
    using namespace tensor;
    if (isa<CastOp, ConcatOp, ExtractSliceOp, InsertSliceOp>(op))
      return analysis.visitJoin(op, op->getOperands(), op->getResult(0));
    return isa<DimOp>(op) ? success() : analysis.visitOpaque(op);
  }
};

/// Sums and conversions.
struct ArithModel : Model<ArithModel> {
  RowOrigin getRowOrigin(Operation *op, OpResult) const {
    return RowOrigin::getDefault(op);
  }
  bool keepsTokensApart(Operation *) const { return true; }
  LogicalResult inferDistribution(Operation *op,
                                  DistributionAnalysis &analysis) const {
    return analysis.visitJoin(op, op->getOperands(), op->getResult(0));
  }
};
} // namespace

void MoeDialect::attachRowsModels() {
  using namespace tensor;
  LinalgModel::attach<
#define GET_OP_LIST
#include "mlir/Dialect/Linalg/IR/LinalgStructuredOps.cpp.inc"
      , linalg::SoftmaxOp>(*getContext());
  TensorModel::attach<CastOp, CollapseShapeOp, ConcatOp, DimOp, EmptyOp,
                      ExpandShapeOp, ExtractSliceOp, GenerateOp, InsertOp,
                      InsertSliceOp, PadOp, SplatOp>(*getContext());
  ArithModel::attach<arith::AddFOp, arith::AddIOp, arith::ExtFOp, arith::SubFOp,
                     arith::TruncFOp>(*getContext());
}
