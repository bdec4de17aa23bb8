//===- RowSpace.cpp - What a dynamic dimension counts ---------------------===//

#include "moe/Dialect/Moe/IR/RowSpace.h"

#include "mlir/Interfaces/FunctionInterfaces.h"
#include "moe/Dialect/Moe/IR/Moe.h"

using namespace mlir;
using namespace mlir::moe;

static std::optional<RowSpace> findPlan(ValueRange values) {
  for (Value value : values)
    if (isa<PlanType>(value.getType()))
      return RowSpace{value};
  return std::nullopt;
}

std::optional<RowSpace> moe::getRowSpace(Value value) {
  // Dominance is verified after the ops are, so the chain may still be a cycle,
  // or lead to a later op that has not been verified. Each op of a chain asks,
  // so the limit also keeps verification linear.
  constexpr int kMaxSteps = 64;
  for (int step = 0; Operation *op = value.getDefiningOp(); ++step) {
    if (step == kMaxSteps || op->getNumOperands() == 0)
      return std::nullopt;
    if (isa<DispatchOp>(op))
      return findPlan(op->getResults());
    if (isa<ExpertMatmulOp, ReorderOp>(op))
      return findPlan(op->getOperands());
    if (isa<RouteOp, LookupOp, CombineOp, AllGatherOp, ReduceScatterOp>(op))
      return RowSpace::tokens();
    if (auto elementwise = dyn_cast<ElementwiseOp>(op))
      value = elementwise.getFirstRowsInput();
    else if (isa<MatmulOp, ActivationOp, AllReduceOp, LocalIdsOp,
                 DestinationsOp>(op))
      value = op->getOperand(0);
    else
      value = nullptr;
    if (!value)
      return std::nullopt;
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
