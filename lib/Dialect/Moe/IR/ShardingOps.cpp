//===- ShardingOps.cpp - Verifiers and effects of the sharding ops --------===//
//
// These check each op by itself. Distribution.cpp checks how they fit together.
//
//===----------------------------------------------------------------------===//

#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Dialect/Moe/IR/RowSpace.h"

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

LogicalResult DestinationsOp::verify() {
  return failure(
      failed(verifyPerRank(*this, Axis::All, getWidth(getRanks()), "slots")) ||
      failed(
          verifyPerRank(*this, Axis::All, getWidth(getWeights()), "weights")) ||
      failed(verifyPlacement(*this, getPlacement())));
}

LogicalResult ReorderOp::verify() { return verifyTokens(*this, getInput()); }

LogicalResult AllReduceOp::verify() {
  return failure(failed(verifyInMesh(*this)) ||
                 failed(verifyHasRows(*this, getType())) ||
                 failed(verifyTokens(*this, getInput())));
}

template <typename OpT>
static LogicalResult verifyTokenCollective(OpT op) {
  return failure(failed(verifyPerRank(op, op.getAxis(), op.getCounts().size(),
                                      "counts")) ||
                 failed(verifyTokens(op, op.getInput())));
}

LogicalResult AllGatherOp::verify() { return verifyTokenCollective(*this); }

LogicalResult ReduceScatterOp::verify() { return verifyTokenCollective(*this); }

LogicalResult AllToAllOp::verify() {
  return failure(failed(verifyPerRank(*this, Axis::All, getNumOperands() - 1,
                                      "counts", /*each=*/2)) ||
                 failed(verifyHasRows(*this, getType())));
}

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

void CommunicateOp::getEffects(Effects &effects) {
  if (isa<MemRefType>(getInput().getType()))
    effects.emplace_back(MemoryEffects::Read::get(), &getInputMutable());
  if (isa<MemRefType>(getOutput().getType()))
    effects.emplace_back(MemoryEffects::Write::get(), &getOutputMutable());
  // The other ranks wait for this one, whether or not the output is used.
  effects.emplace_back(MemoryEffects::Write::get());
}
