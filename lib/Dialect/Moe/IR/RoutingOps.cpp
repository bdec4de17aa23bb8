//===- RoutingOps.cpp - From tokens to experts, and back ------------------===//

#include "VerifyEqual.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Dialect/Moe/IR/Moe.h"

using namespace mlir;
using namespace mlir::moe;

//===----------------------------------------------------------------------===//
// RouteOp and LookupOp
//===----------------------------------------------------------------------===//

LogicalResult GroupsAttr::verifyFor(Operation *op, int64_t experts,
                                    int64_t topK) const {
  if (experts % getCount() != 0)
    return op->emitOpError() << "cannot split " << experts << " experts into "
                             << getCount() << " equal groups";
  int64_t groupSize = experts / getCount();
  if (getTop() > groupSize)
    return op->emitOpError() << "scores a group by its top " << getTop()
                             << ", but a group's size is " << groupSize;
  int64_t candidates = getKeep() * groupSize;
  if (topK > candidates)
    return op->emitOpError()
           << "takes the top " << topK << ", but the kept groups hold "
           << candidates << " experts";
  return success();
}

/// Checks an operand that holds a value for each slot of each token.
static LogicalResult verifySlots(Operation *op, StringRef name, Value slots,
                                 StringRef topKName, int64_t topK) {
  return failure(slots &&
                 (failed(verifyEqual(op, "the " + name + "' width",
                                     getWidth(slots), topKName, topK)) ||
                  failed(verifyRowSpace(op, "'" + name + "'", slots,
                                        RowSpace::tokens()))));
}

LogicalResult RouteOp::verify() {
  if (failed(verifyRequiredOperands(*this, 1)))
    return failure();
  int64_t topK = getTopKAttr().getInt();
  if (topK < 1 || topK > getNumExperts())
    return emitOpError() << "cannot take the top " << topK << " of "
                         << getNumExperts() << " experts";
  if (failed(verifyEqual(*this, "the ids' width", getWidth(getIds()), "top-k",
                         topK)) ||
      failed(verifyEqual(*this, "the weights' width", getWidth(getWeights()),
                         "top-k", topK)))
    return failure();
  if (getBias() &&
      failed(verifyEqual(*this, "the bias's length", getWidth(getBias()),
                         "the logits' width", getNumExperts())))
    return failure();
  if (getGroups() &&
      failed(getGroups()->verifyFor(*this, getNumExperts(), topK)))
    return failure();
  if (getGiven() && (getBias() || getGroups() || getByLogits()))
    return emitOpError()
           << "is given its ids, so it takes no bias, groups or by_logits";
  if (failed(verifySlots(*this, "given ids", getGiven(), "top-k", topK)))
    return failure();
  if (getClamp() && !getRenormalize())
    return emitOpError() << "clamps a sum, but does not renormalize";
  if (std::optional<APFloat> epsilon = getRenormalize();
      epsilon && (epsilon->isNegative() || !epsilon->isFinite()))
    return emitOpError() << "epsilon must be finite and at least 0, but is "
                         << epsilon->convertToFloat();
  return verifyRowSpace(*this, "'logits'", getLogits(), RowSpace::tokens());
}

RowOrigin RouteOp::getRowOrigin(OpResult) {
  return {RowOrigin::Tokens, getOperand(0)};
}

void RouteOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  setName(getIds(), "ids");
  setName(getWeights(), "weights");
}

RowOrigin LookupOp::getRowOrigin(OpResult) {
  return {RowOrigin::Tokens, getOperands().back()};
}

LogicalResult LookupOp::verify() {
  if (getIndices().getType().hasStaticShape())
    return emitOpError() << "takes an index for each token, but is given "
                         << getIndices().getType();
  return failure(
      failed(verifyEqual(*this, "the result's width", getWidth(getResult()),
                         "the table's width", getWidth(getTable()))) ||
      failed(verifyEqual(
          *this, "the result's element type", getElementTypeOrSelf(getResult()),
          "the table's element type", getElementTypeOrSelf(getTable()))));
}

//===----------------------------------------------------------------------===//
// PaddingOp and MapIdsOp
//===----------------------------------------------------------------------===//

static LogicalResult verifyFlags(Operation *op, Value flags) {
  if (flags && !hasRows(flags))
    return op->emitOpError()
           << "needs a flag for each token, but has " << flags.getType();
  return success();
}

/// Returns the experts among which `ids` were chosen, if that is evident.
static std::optional<int64_t> countRoutedExperts(Value ids) {
  if (auto map = ids.getDefiningOp<MapIdsOp>();
      map && map->getNumOperands() == 2 && hasRows(map->getOperand(1)))
    ids = map->getOperand(0);
  auto route = ids.getDefiningOp<RouteOp>();
  if (!route || route->getNumOperands() == 0 ||
      !isRowsType(route->getOperand(0).getType()))
    return std::nullopt;
  return getWidth(route->getOperand(0));
}

LogicalResult PaddingOp::verify() {
  return failure(
      failed(verifyEqual(*this, "the count's size", getWidth(getCount()),
                         "that of one number", int64_t{1})) ||
      failed(verifyFlags(*this, getResult())) ||
      failed(
          verifyRowSpace(*this, "'tokens'", getTokens(), RowSpace::tokens())));
}

/// A token's result depends on its place in the batch.
bool PaddingOp::keepsTokensApart() { return false; }

LogicalResult MapIdsOp::verify() {
  if (failed(verifyRequiredOperands(*this, 1, 0)) ||
      failed(verifyFlags(*this, getPadding())) ||
      failed(verifyRowSpace(*this, "'ids'", getIds(), RowSpace::tokens())))
    return failure();
  std::optional<int64_t> routed = countRoutedExperts(getIds());
  if (!getExpertMap() || !routed)
    return success();
  return verifyEqual(*this, "the routed expert count", *routed,
                     "the map's size", getWidth(getExpertMap()));
}

//===----------------------------------------------------------------------===//
// DispatchOp, ExpertCountsOp and CombineOp
//===----------------------------------------------------------------------===//

LogicalResult DispatchOp::verify() {
  PlanType plan = getPlan().getType();
  if (failed(verifyEqual(*this, "the rows' type", getRows().getType(),
                         "the input's type", getInput().getType())) ||
      failed(verifyEqual(*this, "the ids' width", getWidth(getIds()),
                         "the plan's top-k", plan.getTopK())) ||
      failed(verifySlots(*this, "weights", getWeights(), "the plan's top-k",
                         plan.getTopK())))
    return failure();
  if (std::optional<int64_t> routed = countRoutedExperts(getIds());
      routed && *routed < plan.getNumExperts())
    return emitOpError() << "has " << plan.getNumExperts()
                         << " experts, but the route reaches only " << *routed;
  return success(
      succeeded(
          verifyRowSpace(*this, "'input'", getInput(), RowSpace::tokens())) &&
      succeeded(verifyRowSpace(*this, "'ids'", getIds(), RowSpace::tokens())));
}

RowOrigin DispatchOp::getRowOrigin(OpResult result) {
  if (isa<PlanType>(result.getType()) && getNumOperands() > 1)
    return {RowOrigin::Tokens, getIds()};
  return RowOrigin::getDefault(*this);
}

LogicalResult DispatchOp::inferDistribution(DistributionAnalysis &analysis) {
  if (failed(analysis.expectSameTokens(*this)) ||
      (getWeights() && failed(analysis.expectComplete(*this, getWeights()))))
    return failure();
  Distribution rows = analysis.get(getInput()), plan = analysis.get(getIds());
  plan.gathered |= rows.gathered;
  (void)analysis.set(getPlan(), plan);
  return analysis.set(getRows(), rows);
}

void DispatchOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  setName(getRows(), "rows");
  setName(getPlan(), "plan");
}

LogicalResult ExpertCountsOp::verify() {
  auto expected = RankedTensorType::get({getPlan().getType().getNumExperts()},
                                        getElementTypeOrSelf(getCounts()));
  return verifyEqual<Type>(*this, "the result's type", getCounts().getType(),
                           "one count for each expert", expected);
}

LogicalResult
ExpertCountsOp::inferDistribution(DistributionAnalysis &analysis) {
  Distribution plan = analysis.get(getPlan()), counts;
  if (!plan.namesRanks)
    counts.partial =
        analysis.getAxes(Axis::All) & ~analysis.getAxesWithSameTokens(plan);
  counts.columns = plan.experts;
  return analysis.set(getCounts(), counts);
}

void ExpertCountsOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  setName(getCounts(), "counts");
}

LogicalResult ExpertLookupOp::verify() {
  RankedTensorType rows = getType();
  return verifyEqual<Type>(
      *this, "the table's type", getTable().getType(),
      "a row of the result for each expert",
      rows.clone({getPlan().getType().getNumExperts(), rows.getDimSize(1)}));
}

LogicalResult
ExpertLookupOp::inferDistribution(DistributionAnalysis &analysis) {
  Distribution plan = analysis.get(getPlan()), rows = analysis.get(getTable());
  if (Axes experts = analysis.getSplitAxes(getTable(), 2);
      experts != plan.experts)
    return emitOpError() << "the table's experts are split over "
                         << Distribution::describe(experts)
                         << ", but the plan's over "
                         << Distribution::describe(plan.experts);
  rows.gathered = plan.gathered;
  return analysis.set(getResult(), rows);
}

LogicalResult CombineOp::verify() {
  if (!getScale().isFinite())
    return emitOpError() << "the scale must be finite, but is "
                         << getScale().convertToFloat();
  return failure(
      failed(verifyEqual(*this, "the result's width", getWidth(getResult()),
                         "the rows' width", getWidth(getRows()))) ||
      failed(verifyRowSpace(*this, "'rows'", getRows(), {getPlan()})) ||
      failed(verifySlots(*this, "weights", getWeights(), "the plan's top-k",
                         getPlan().getType().getTopK())));
}

RowOrigin CombineOp::getRowOrigin(OpResult) {
  return {RowOrigin::Tokens, getOperands().back()};
}

LogicalResult CombineOp::inferDistribution(DistributionAnalysis &analysis) {
  if (getWeights() && failed(analysis.expectComplete(*this, getWeights())))
    return failure();
  Distribution result = analysis.get(getRows()), plan = analysis.get(getPlan());
  if (!plan.namesRanks) {
    result.partial |= plan.experts;
    if (failed(analysis.expectSameTokens(*this)))
      return failure();
  } else if (result.partial != analysis.getAxes(Axis::All)) {
    return emitOpError() << "sums the rows of all ranks, but they are "
                         << result.describeSum();
  } else {
    result.partial = 0;
    result.gathered = plan.gathered;
  }
  return analysis.set(getResult(), result);
}
