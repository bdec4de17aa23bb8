//===- Canonicalization.cpp - Simplifications of the moe ops --------------===//
//
// No pattern here changes a bit of any result.
//
//===----------------------------------------------------------------------===//

#include "mlir/IR/TypeUtilities.h"
#include "moe/Dialect/Moe/IR/Moe.h"

using namespace mlir;
using namespace mlir::moe;

LogicalResult RouteOp::canonicalize(RouteOp op, PatternRewriter &rewriter) {
  GroupsAttr groups = op.getGroupsAttr();
  if (!groups || groups.getKeep() != groups.getCount())
    return rewriter.notifyMatchFailure(op, "some groups are rejected");
  rewriter.modifyOpInPlace(op, [&] { op.removeGroupsAttr(); });
  return success();
}

/// Removes an op that passes its one input through. Where it also rounds, and
/// the input is an unrounded sum, the op that sums takes over the rounding.
template <typename OpT>
static LogicalResult removeIdentity(OpT op, PatternRewriter &rewriter) {
  Block &body = op.getBody().front();
  if (body.getNumArguments() != 1 ||
      body.getTerminator()->getOperand(0) != body.getArgument(0))
    return rewriter.notifyMatchFailure(op, "not the identity");
  Value input = op->getOperand(0);
  if (input == op.getResult())
    return rewriter.notifyMatchFailure(op, "is a cycle, in a graph region");
  if (getWidth(input) != getWidth(op.getResult()))
    return rewriter.notifyMatchFailure(op, "broadcasts");
  if (input.getType() != op.getType()) {
    Operation *producer = input.getDefiningOp();
    if (!isa_and_present<MatmulOp, ExpertMatmulOp, CombineOp>(producer) ||
        !getElementTypeOrSelf(input).isF32() || !input.hasOneUse())
      return rewriter.notifyMatchFailure(op, "the producer cannot round");
    rewriter.modifyOpInPlace(producer, [&] { input.setType(op.getType()); });
  }
  rewriter.replaceOp(op, input);
  return success();
}

LogicalResult ActivationOp::canonicalize(ActivationOp op,
                                         PatternRewriter &rewriter) {
  return removeIdentity(op, rewriter);
}

/// Drops an input that the body ignores, or that an earlier input repeats.
static LogicalResult removeSpareInput(ElementwiseOp op,
                                      PatternRewriter &rewriter) {
  Block &body = op.getBody().front();
  int64_t numWithRows = llvm::count_if(op.getInputs().getTypes(), isRowsType);
  for (auto [index, input] : llvm::enumerate(op.getInputs())) {
    BlockArgument argument = body.getArgument(index);
    size_t first = llvm::find(op.getInputs(), input) - op.getInputs().begin();
    bool givesRowCount = isRowsType(input.getType()) && numWithRows == 1;
    if (first == index && (!argument.use_empty() || givesRowCount))
      continue;
    if (first != index)
      rewriter.replaceAllUsesWith(argument, body.getArgument(first));
    rewriter.modifyOpInPlace(op, [&] {
      op.getInputsMutable().erase(argument.getArgNumber());
      body.eraseArgument(argument.getArgNumber());
    });
    return success();
  }
  return rewriter.notifyMatchFailure(op, "every input is needed");
}

/// Merges an elementwise op into its only user, where nothing rounds between
/// the two.
static LogicalResult mergeProducer(ElementwiseOp op,
                                   PatternRewriter &rewriter) {
  Block &body = op.getBody().front();
  for (auto [index, input] : llvm::enumerate(op.getInputs())) {
    auto producer = input.getDefiningOp<ElementwiseOp>();
    // A column's own per-column vectors would not fit a wider result.
    if (!producer || producer == op || !input.hasOneUse() ||
        !getElementTypeOrSelf(input).isF32() ||
        getWidth(input) != getWidth(op.getResult()))
      continue;
    Block &source = producer.getBody().front();
    Operation *yield = source.getTerminator();
    BlockArgument replaced = body.getArgument(index);

    rewriter.startOpModification(op);
    SmallVector<Value> arguments;
    for (BlockArgument argument : source.getArguments())
      arguments.push_back(
          body.addArgument(argument.getType(), argument.getLoc()));
    op.getInputsMutable().append(producer.getInputs());
    rewriter.inlineBlockBefore(&source, &body.front(), arguments);
    rewriter.replaceAllUsesWith(replaced, yield->getOperand(0));
    rewriter.eraseOp(yield);
    op.getInputsMutable().erase(index);
    body.eraseArgument(index);
    rewriter.finalizeOpModification(op);
    rewriter.eraseOp(producer);
    return success();
  }
  return rewriter.notifyMatchFailure(op, "no producer to merge");
}

void ElementwiseOp::getCanonicalizationPatterns(RewritePatternSet &patterns,
                                                MLIRContext *) {
  patterns.add(removeIdentity<ElementwiseOp>);
  patterns.add(removeSpareInput);
  patterns.add(mergeProducer);
}
