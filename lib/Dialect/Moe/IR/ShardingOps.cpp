//===- ShardingOps.cpp - Ops that span or tell apart ranks ----------------===//

#include "moe/Dialect/Moe/IR/Moe.h"

using namespace mlir;
using namespace mlir::moe;

using Effects = SmallVectorImpl<MemoryEffects::EffectInstance>;

static LogicalResult verifyInMesh(Operation *op) {
  if (!MeshAttr::lookup(op))
    return op->emitOpError()
           << "must be in a function with " << MoeDialect::kMeshAttr;
  return success();
}

/// Checks that `op` has `each` of `what` for each rank of `axis`.
static LogicalResult verifyPerRank(Operation *op, Axis axis, int64_t count,
                                   StringRef what, int64_t each = 1) {
  if (failed(verifyInMesh(op)))
    return failure();
  int64_t ranks = MeshAttr::lookup(op).getSize(axis);
  if (count != ranks * each)
    return op->emitOpError()
           << "has " << count << " " << what << ", but the " << ranks
           << " ranks of '" << stringifyAxis(axis) << "' need " << ranks * each;
  return success();
}

/// Ranks may order a plan's rows differently, so only tokens line up.
static LogicalResult verifyTokens(Operation *op, Value input) {
  return verifyRowSpace(op, "'input'", input, RowSpace::tokens());
}

static LogicalResult verifyPlacement(Operation *op, Value placement) {
  if (placement && !isWeightsType(placement.getType(), 1))
    return op->emitOpError() << "the placement is " << placement.getType()
                             << ", but must hold one entry for each expert";
  return success();
}

/// Checks that `type` is a run of rows of one static size.
static LogicalResult verifyHasRows(Operation *op, ShapedType type) {
  if (type.getRank() == 0 ||
      ShapedType::isDynamicShape(type.getShape().drop_front()))
    return op->emitOpError() << "takes rows of one static size, not " << type;
  return success();
}

LogicalResult RankOp::verify() { return verifyInMesh(*this); }

LogicalResult RankTokensOp::verify() {
  if (failed(verifyPerRank(*this, getAxis(), getNumResults(), "results")))
    return failure();
  if (!MeshAttr::lookup(*this).splitsTokens())
    return emitOpError() << "needs ranks that hold tokens of their own, but "
                            "the mesh's dispatch is replicated";
  return success();
}

LogicalResult LocalIdsOp::verify() {
  return failure(failed(verifyInMesh(*this)) ||
                 failed(verifyPlacement(*this, getPlacement())));
}

LogicalResult LocalIdsOp::inferDistribution(DistributionAnalysis &analysis) {
  if (failed(analysis.visitRowwise(*this)))
    return failure();
  Distribution ids = analysis.get(getResult());
  ids.experts = analysis.getAxes(Axis::EP);
  return analysis.set(getResult(), ids);
}

LogicalResult DestinationsOp::verify() {
  return failure(
      failed(verifyPerRank(*this, Axis::All, getWidth(getRanks()), "slots")) ||
      failed(
          verifyPerRank(*this, Axis::All, getWidth(getWeights()), "weights")) ||
      failed(verifyPlacement(*this, getPlacement())));
}

LogicalResult
DestinationsOp::inferDistribution(DistributionAnalysis &analysis) {
  if (failed(analysis.visitRowwise(*this)))
    return failure();
  Distribution ids = analysis.get(getRanks());
  ids.namesRanks = true;
  return analysis.set(getResults(), ids);
}

LogicalResult ReorderOp::verify() { return verifyTokens(*this, getInput()); }

LogicalResult ReorderOp::inferDistribution(DistributionAnalysis &analysis) {
  if (failed(analysis.expectSameTokens(*this)))
    return failure();
  return analysis.set(getResult(), analysis.get(getInput()));
}

//===----------------------------------------------------------------------===//
// Collectives
//===----------------------------------------------------------------------===//

static LogicalResult inferSum(Operation *op, Axis axis,
                              DistributionAnalysis &analysis) {
  Value input = op->getOperand(0);
  Distribution result = analysis.get(input);
  Axes axes = analysis.getAxes(axis);
  bool scatters = isa<ReduceScatterOp>(op);
  if (analysis.knows(input) || analysis.isConstant(input)) {
    if (!axes || (axes & ~result.partial))
      return op->emitOpError()
             << "reduces over '" << stringifyAxis(axis)
             << "', but its input is " << result.describeSum();
    if (result.gathered == Distribution::kReceived ||
        (scatters && result.gathered != axes))
      return op->emitOpError()
             << "reduces over '" << stringifyAxis(axis)
             << "', but its input holds " << result.describeTokens();
  }
  result.partial &= ~axes;
  if (scatters)
    result.gathered = 0;
  return analysis.set(op->getResults(), result);
}

LogicalResult AllReduceOp::verify() {
  return failure(failed(verifyInMesh(*this)) ||
                 failed(verifyHasRows(*this, getType())) ||
                 failed(verifyTokens(*this, getInput())));
}

RowOrigin AllReduceOp::getRowOrigin(OpResult) {
  return RowOrigin::getDefault(*this);
}

LogicalResult AllReduceOp::inferDistribution(DistributionAnalysis &analysis) {
  return inferSum(*this, getAxis(), analysis);
}

template <typename OpT>
static LogicalResult verifyTokenCollective(OpT op) {
  return failure(failed(verifyPerRank(op, op.getAxis(), op.getCounts().size(),
                                      "counts")) ||
                 failed(verifyTokens(op, op.getInput())));
}

LogicalResult AllGatherOp::verify() { return verifyTokenCollective(*this); }

RowOrigin AllGatherOp::getRowOrigin(OpResult) { return {RowOrigin::Tokens}; }

LogicalResult AllGatherOp::inferDistribution(DistributionAnalysis &analysis) {
  if (failed(analysis.expectComplete(*this, getInput())))
    return failure();
  Distribution result = analysis.get(getInput());
  if (!MeshAttr::lookup(*this).splitsTokens() || result.gathered)
    return emitOpError() << "gathers tokens that the ranks already share";
  result.gathered = analysis.getAxes(getAxis());
  return analysis.set(getResult(), result);
}

LogicalResult ReduceScatterOp::verify() { return verifyTokenCollective(*this); }

RowOrigin ReduceScatterOp::getRowOrigin(OpResult) {
  return {RowOrigin::OwnTokens};
}

LogicalResult
ReduceScatterOp::inferDistribution(DistributionAnalysis &analysis) {
  return inferSum(*this, getAxis(), analysis);
}

LogicalResult AllToAllOp::verify() {
  return failure(failed(verifyPerRank(*this, Axis::All, getNumOperands() - 1,
                                      "counts", /*each=*/2)) ||
                 failed(verifyHasRows(*this, getType())));
}

RowOrigin AllToAllOp::getRowOrigin(OpResult) { return {}; }

LogicalResult AllToAllOp::inferDistribution(DistributionAnalysis &analysis) {
  Distribution result = analysis.get(getInput());
  result.gathered = Distribution::kReceived;
  return analysis.set(getResult(), result);
}

//===----------------------------------------------------------------------===//
// On tensors or on buffers
//===----------------------------------------------------------------------===//

LogicalResult ReadCountsOp::verify() {
  ShapedType type = getInput().getType();
  int64_t count = getNumResults();
  if (count == 0 || type.getShape() != ArrayRef(count) ||
      !type.getElementType().isInteger(32))
    return emitOpError() << "gives " << count << " counts, but reads " << type;
  return success();
}

void ReadCountsOp::getEffects(Effects &effects) {
  if (isa<MemRefType>(getInput().getType()))
    effects.emplace_back(MemoryEffects::Read::get(), &getInputMutable());
}

LogicalResult CommunicateOp::verify() {
  ShapedType input = getInput().getType(), output = getOutput().getType();
  if (failed(verifyHasRows(*this, input)) ||
      failed(verifyHasRows(*this, output)))
    return failure();
  if (input.getElementType() != output.getElementType() ||
      input.getShape().drop_front() != output.getShape().drop_front())
    return emitOpError() << "the rows of " << input << " and of " << output
                         << " differ";
  int64_t each = getKind() == Collective::AllReduce  ? 0
                 : getKind() == Collective::AllToAll ? 2
                                                     : 1;
  return verifyPerRank(*this, getAxis(), getCounts().size(), "counts", each);
}

RowOrigin CommunicateOp::getRowOrigin(OpResult) {
  if (getNumOperands() < 2 || !getKindAttr())
    return {};
  if (getKind() == Collective::ReduceScatter)
    return {RowOrigin::OwnTokens};
  return {RowOrigin::SameAs, getOutput()};
}

void CommunicateOp::getEffects(Effects &effects) {
  if (isa<MemRefType>(getInput().getType()))
    effects.emplace_back(MemoryEffects::Read::get(), &getInputMutable());
  if (isa<MemRefType>(getOutput().getType()))
    effects.emplace_back(MemoryEffects::Write::get(), &getOutputMutable());
  // The other ranks wait for this one, whether or not the output is used.
  effects.emplace_back(MemoryEffects::Write::get());
}
