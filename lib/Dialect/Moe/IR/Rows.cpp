//===- Rows.cpp - What a dynamic dimension counts -------------------------===//

#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Transforms/RegionUtils.h"
#include "moe/Dialect/Moe/IR/Moe.h"

using namespace mlir;
using namespace mlir::moe;

bool moe::hasDynamicRows(Value value) {
  auto type = dyn_cast<ShapedType>(value.getType());
  return type && type.hasRank() && type.getRank() > 0 && type.isDynamicDim(0);
}

bool moe::hasRows(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && type.getNumDynamicDims() == 1 && type.isDynamicDim(0);
}

RowOrigin RowOrigin::getDefault(Operation *op) {
  for (ValueRange values :
       {ValueRange(op->getResults()), ValueRange(op->getOperands())})
    for (Value value : values)
      if (isa<PlanType>(value.getType()))
        return {ExpertRows, value};
  auto rows = llvm::find_if(op->getOperands(), hasDynamicRows);
  return rows == op->operand_end() ? RowOrigin() : RowOrigin{SameAs, *rows};
}

SetVector<Value> moe::getUsedValues(Operation *op) {
  SetVector<Value> values(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), values);
  return values;
}

bool moe::isColumnwise(Operation *op) {
  auto map = dyn_cast_if_present<RowsOpInterface>(op);
  return map && op->getNumResults() == 1 && op->getNumOperands() > 0 &&
         llvm::none_of(op->getOpOperands(), [&](OpOperand &operand) {
           return map.getColumnUse(operand) == ColumnUse::Whole;
         });
}

std::optional<RowSpace> moe::getRowSpace(Value value) {
  // Dominance is verified after the ops are, so the chain may still be a cycle,
  // or lead to a later op that has not been verified, for which upstream's
  // accessors are not safe. Each op of a chain asks, so the limit also keeps
  // verification linear.
  constexpr int kMaxSteps = 64;
  for (int step = 0; auto result = dyn_cast<OpResult>(value); ++step) {
    auto op = dyn_cast<RowsOpInterface>(result.getOwner());
    if (step == kMaxSteps || !op || !isa<MoeDialect>(op->getDialect()) ||
        op->getNumOperands() == 0 || !hasDynamicRows(value))
      return std::nullopt;
    RowOrigin origin = op.getRowOrigin(result);
    switch (origin.kind) {
    case RowOrigin::Unknown:
      return std::nullopt;
    case RowOrigin::Tokens:
    case RowOrigin::OwnTokens:
      return RowSpace::tokens();
    case RowOrigin::ExpertRows:
      return RowSpace{origin.source};
    case RowOrigin::SameAs:
      value = origin.source;
    }
  }
  if (isa<FunctionOpInterface>(value.getParentBlock()->getParentOp()))
    return RowSpace::tokens();
  return std::nullopt;
}

LogicalResult moe::verifyRowSpace(Operation *op, const Twine &name,
                                  Value operand, RowSpace expected) {
  // A plan from outside may have brought its rows along as arguments.
  if (expected.plan && !expected.plan.getDefiningOp<DispatchOp>())
    return success();
  std::optional<RowSpace> found = getRowSpace(operand);
  if (!found || found->plan == expected.plan)
    return success();

  InFlightDiagnostic error = op->emitOpError() << name << " holds ";
  if (found->isTokens())
    error << "tokens, but the expert rows of a plan are expected";
  else if (expected.isTokens())
    error << "expert rows, but tokens are expected";
  else
    error << "the expert rows of one plan, but those of another are expected";
  if (found->plan)
    error.attachNote(found->plan.getLoc()) << "its rows are ordered here";
  if (expected.plan)
    error.attachNote(expected.plan.getLoc()) << "the expected plan is here";
  return error;
}
