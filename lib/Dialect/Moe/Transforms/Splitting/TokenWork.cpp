//===- TokenWork.cpp - The ops that can run on a part of the tokens -------===//

#include "TokenWork.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::moe;

//===----------------------------------------------------------------------===//
// Parts of values
//===----------------------------------------------------------------------===//

namespace {
struct Slice {
  Slice(Builder &b, Value tensor, RowRange range)
      : offsets{range.first}, sizes{range.count}, strides{b.getIndexAttr(1)} {
    for (int64_t size :
         cast<TensorType>(tensor.getType()).getShape().drop_front()) {
      offsets.push_back(b.getIndexAttr(0));
      sizes.push_back(b.getIndexAttr(size));
      strides.push_back(b.getIndexAttr(1));
    }
  }

  SmallVector<OpFoldResult> offsets, sizes, strides;
};
} // namespace

Value moe::extractRows(ImplicitLocOpBuilder &b, Value tensor, RowRange range) {
  Slice slice(b, tensor, range);
  return tensor::ExtractSliceOp::create(b, tensor, slice.offsets, slice.sizes,
                                        slice.strides);
}

Value moe::insertRows(ImplicitLocOpBuilder &b, Value rows, Value tensor,
                      RowRange range) {
  Slice slice(b, tensor, range);
  return tensor::InsertSliceOp::create(b, rows, tensor, slice.offsets,
                                       slice.sizes, slice.strides);
}

Value moe::addCounts(ImplicitLocOpBuilder &b, Value total, Value counts) {
  return linalg::AddOp::create(b, ValueRange{total, counts}, total)
      .getResult(0);
}

Value moe::createChunkRows(ImplicitLocOpBuilder &b, Value tokens, Value first,
                           int64_t chunkSize) {
  auto map = AffineMap::get(1, 1,
                            {b.getAffineSymbolExpr(0) - b.getAffineDimExpr(0),
                             b.getAffineConstantExpr(chunkSize)},
                            b.getContext());
  Value rows = affine::AffineMinOp::create(b, map, ValueRange{first, tokens});
  return arith::MaxSIOp::create(b, rows, arith::ConstantIndexOp::create(b, 0));
}

/// Returns what createChunkRows has made of `tokens` in `user`, or null.
static Value matchChunkRows(Operation *user) {
  if (!isa<affine::AffineMinOp>(user) || !user->hasOneUse())
    return nullptr;
  auto rows = dyn_cast<arith::MaxSIOp>(*user->user_begin());
  return rows && matchPattern(rows.getRhs(), m_Zero()) ? rows : Value();
}

//===----------------------------------------------------------------------===//
// Finding the work
//===----------------------------------------------------------------------===//

static bool variesWithTokens(Value value) {
  return hasRows(value) || isa<PlanType>(value.getType());
}

static bool touchesTokens(Operation *op) {
  return llvm::any_of(op->getResults(), variesWithTokens) ||
         llvm::any_of(getUsedValues(op), variesWithTokens);
}

static InFlightDiagnostic emitCannotSplit(Operation *op) {
  return op->emitError() << "cannot split the tokens into parts: '"
                         << op->getName() << "' ";
}

/// Returns true if `op` is one that micro-batching has cut rows with.
static bool isSliceOfPart(Operation *op) {
  return isa<tensor::ExtractSliceOp, tensor::InsertSliceOp>(op) &&
         op->getParentOfType<func::FuncOp>()->hasAttr(
             MoeDialect::kMicroBatchesAttr);
}

/// Sharding and micro-batching leave arithmetic on sizes behind.
static bool isInCutLayer(Operation *op) {
  auto layer = op->getParentOfType<func::FuncOp>();
  return MeshAttr::lookup(layer) ||
         layer->hasAttr(MoeDialect::kMicroBatchesAttr);
}

/// Returns the operand that says how many rows an op makes or takes, or null.
static OpOperand *getRowCountOperand(Operation *op) {
  using namespace tensor;
  if (op->getNumResults() != 1 || !hasRows(op->getResult(0)))
    return nullptr;
  MutableOperandRange sizes =
      TypeSwitch<Operation *, MutableOperandRange>(op)
          .Case<EmptyOp, SplatOp>(
              [](auto op) { return op.getDynamicSizesMutable(); })
          .Case([](GenerateOp op) { return op.getDynamicExtentsMutable(); })
          .Case([](ExpandShapeOp op) { return op.getOutputShapeMutable(); })
          .Case<ExtractSliceOp, InsertSliceOp>(
              [](auto op) { return op.getSizesMutable(); })
          .Default(MutableOperandRange(op, 0, 0));
  return sizes.empty() ? nullptr : &sizes[0];
}

/// A part has another row count than the whole, so no element may depend on it.
/// Returns true if `count` only gives sizes to rows and to collectives.
static bool onlyGivesSizes(Value count) {
  SetVector<Value> sizes;
  sizes.insert(count);
  for (size_t next = 0; next < sizes.size(); ++next) {
    for (OpOperand &use : sizes[next].getUses()) {
      Operation *user = use.getOwner();
      if (isa<AllGatherOp, AllToAllOp, CommunicateOp, ReduceScatterOp>(user) ||
          isSliceOfPart(user) || getRowCountOperand(user) == &use)
        continue;
      if (!isInCutLayer(user))
        return false;
      if (isa<scf::YieldOp>(user) && isa<scf::IfOp>(user->getParentOp()))
        sizes.insert(user->getParentOp()->getResult(use.getOperandNumber()));
      else if (isa<arith::AddIOp, arith::DivUIOp, arith::MinSIOp,
                   arith::SelectOp, arith::ShRUIOp>(user))
        sizes.insert(user->getResult(0));
      else
        return false;
    }
  }
  return true;
}

static bool keepsTokensApart(Operation *op) {
  if (!touchesTokens(op) || op->hasTrait<OpTrait::Elementwise>() ||
      isa<scf::ForOp, scf::IfOp, scf::YieldOp>(op) || isSliceOfPart(op))
    return true;
  // These see the token count, which is another in a part.
  if (auto dim = dyn_cast<tensor::DimOp>(op))
    return dim.getConstantIndex() == 0 && onlyGivesSizes(dim);
  if (OpOperand *rows = getRowCountOperand(op);
      rows && !rows->get().getDefiningOp<tensor::DimOp>() && !isInCutLayer(op))
    return false;
  // The op around an element's use answers for it.
  if (isa<tensor::EmptyOp>(op) ||
      (isa<tensor::ExtractOp>(op) && op->getParentOfType<RowsOpInterface>()))
    return true;
  auto rows = dyn_cast<RowsOpInterface>(op);
  return rows && rows.keepsTokensApart();
}

/// The parts' results of such an op add up to the whole's.
static bool sumsOverTokens(Operation *op) {
  return isa<ExpertCountsOp, OuterProductOp>(op);
}

/// Returns true if the work uses `sum` for anything but to size a collective.
/// In a part, it would see that part's sum.
static bool dependsOnSum(Operation *sum, const DenseSet<Operation *> &work) {
  auto isForSizes = llvm::IsaPred<AllToAllOp, CommunicateOp, ReadCountsOp>;
  return llvm::any_of(sum->getUsers(), [&](Operation *user) {
    return (!work.contains(sum) || work.contains(user)) &&
           !(MeshAttr::lookup(user) && isForSizes(user));
  });
}

static LogicalResult verifyWork(const TokenWork &work) {
  DenseSet<Operation *> ops(llvm::from_range, work.ops);
  for (Operation *op : work.ops) {
    WalkResult result = op->walk([&](Operation *inner) -> WalkResult {
      if (!keepsTokensApart(inner))
        return emitCannotSplit(inner) << "may mix the rows of several tokens";
      if (sumsOverTokens(inner) && dependsOnSum(inner, ops))
        return emitCannotSplit(inner)
               << "counts all tokens, and they depend on it";
      return WalkResult::advance();
    });
    if (result.wasInterrupted())
      return failure();
    for (Value value : getUsedValues(op)) {
      if (variesWithTokens(value) && !ops.contains(value.getDefiningOp()) &&
          !llvm::is_contained(work.inputs, value))
        return emitCannotSplit(op) << "takes rows that come from no input";
    }
  }
  for (Value output : work.outputs) {
    if (!hasRows(output) && !sumsOverTokens(output.getDefiningOp()))
      return emitCannotSplit(output.getDefiningOp())
             << "gives " << output.getType()
             << ", which is neither rows of tokens nor a sum over them";
  }
  return success();
}

/// The work is repeated, and the ops around it change places.
static WalkResult refuseEffects(Operation *op) {
  if (isa_and_present<MoeDialect>(op->getDialect()) ||
      op->hasTrait<OpTrait::HasRecursiveMemoryEffects>() ||
      op->hasTrait<OpTrait::IsTerminator>() || isMemoryEffectFree(op))
    return WalkResult::advance();
  return emitCannotSplit(op) << "may have effects";
}

/// Leaves the rounding of `op` until the parts have been added up.
static void roundAfterwards(OuterProductOp op) {
  RankedTensorType type = op.getType();
  OpBuilder b(op->getNextNode());
  if (type.getElementType().isF32())
    return;
  op.getResult().setType(type.clone(b.getF32Type()));
  auto rounded = arith::TruncFOp::create(b, op.getLoc(), type, op);
  op.getResult().replaceAllUsesExcept(rounded, rounded);
}

/// Completes `work` from its inputs and counts. `sinks` stay out of it.
static FailureOr<TokenWork> collect(TokenWork work, Block &block,
                                    ArrayRef<Operation *> sinks) {
  if (block.walk(refuseEffects).wasInterrupted())
    return failure();
  llvm::for_each(block.getOps<OuterProductOp>(), roundAfterwards);
  DenseSet<Value> varying(llvm::from_range, work.inputs);
  varying.insert_range(work.rankCounts);
  SmallVector<Operation *> dependents;
  for (Operation &op : block.without_terminator()) {
    auto varies = [&](Value value) { return varying.contains(value); };
    if (llvm::none_of(getUsedValues(&op), varies) ||
        llvm::any_of(op.getResults(), varies))
      continue;
    dependents.push_back(&op);
    varying.insert_range(op.getResults());
  }

  // What only works on summed counts comes after the parts.
  DenseSet<Operation *> needed;
  Operation *next = block.getTerminator();
  for (Operation *op : llvm::reverse(dependents)) {
    if (isOpTriviallyDead(op)) {
      op->erase();
    } else if (needed.contains(op) ||
               (touchesTokens(op) && !llvm::is_contained(sinks, op))) {
      work.ops.push_back(op);
      for (Value value : getUsedValues(op))
        needed.insert(value.getDefiningOp());
    } else {
      op->moveBefore(next);
      next = op;
    }
  }
  std::reverse(work.ops.begin(), work.ops.end());
  for (Operation *op : work.ops)
    op->moveBefore(next);

  for (Operation *op : work.ops) {
    for (Value result : op->getResults()) {
      if (llvm::any_of(result.getUsers(), [&](Operation *user) {
            return work.ops.back()->isBeforeInBlock(
                block.findAncestorOpInBlock(*user));
          }))
        work.outputs.push_back(result);
    }
  }
  if (failed(verifyWork(work)))
    return failure();
  return work;
}

FailureOr<TokenWork> TokenWork::find(func::FuncOp layer) {
  TokenWork work;
  llvm::copy_if(layer.getArguments(), std::back_inserter(work.inputs), hasRows);
  // Padding is found for the whole batch, and then cut as an input is.
  for (PaddingOp padding : llvm::to_vector(layer.getOps<PaddingOp>())) {
    if (!llvm::all_of(padding->getOperands(), llvm::IsaPred<BlockArgument>))
      continue;
    padding->moveBefore(&layer.front(), layer.front().begin());
    work.inputs.push_back(padding);
  }
  SmallVector<RankTokensOp> queries;
  layer.walk([&](RankTokensOp query) { queries.push_back(query); });
  for (RankTokensOp query : queries) {
    query->moveBefore(&layer.front(), layer.front().begin());
    llvm::append_range(work.rankCounts, query.getCounts());
  }
  return collect(std::move(work), layer.front(), /*sinks=*/{});
}

FailureOr<TokenWork> TokenWork::find(scf::ForOp chunks) {
  auto emitNoChunks = [&]() -> LogicalResult {
    return emitCannotSplit(chunks) << "is no loop over chunks of the tokens";
  };
  TokenWork work;
  SmallVector<OpFoldResult> rowCounts;
  for (auto slice : chunks.getOps<tensor::ExtractSliceOp>()) {
    if (!hasRows(slice) || !chunks.isDefinedOutsideOfLoop(slice.getSource()))
      continue;
    work.inputs.push_back(slice);
    rowCounts.push_back(slice.getMixedSizes().front());
  }

  SmallVector<Operation *> sinks;
  for (Value yielded : chunks.getYieldedValues()) {
    sinks.push_back(yielded.getDefiningOp());
    if (auto insert = yielded.getDefiningOp<tensor::InsertSliceOp>())
      rowCounts.push_back(insert.getMixedSizes().front());
    else if (!yielded.getDefiningOp<linalg::AddOp>())
      return emitNoChunks();
  }
  if (work.inputs.empty() || !llvm::all_equal(rowCounts))
    return emitNoChunks();

  for (auto query : chunks->getBlock()->getOps<RankTokensOp>()) {
    for (Operation *user : query->getUsers()) {
      if (!chunks->isProperAncestor(user))
        continue;
      Value rows = matchChunkRows(user);
      if (!rows)
        return emitNoChunks();
      work.rankCounts.push_back(rows);
    }
  }
  return collect(std::move(work), *chunks.getBody(), sinks);
}

void TokenWork::replaceWith(ValueRange values) {
  for (auto [output, value] : llvm::zip_equal(outputs, values))
    output.replaceAllUsesWith(value);
  for (Operation *op : llvm::reverse(ops))
    op->erase();
}
