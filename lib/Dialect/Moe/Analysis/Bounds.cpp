//===- Bounds.cpp - Ops that suit only some token counts ------------------===//
//
// Upstream ops trust their sizes and indices, and a library cannot check them
// as it runs. So they are worked out here for the least, the largest and an odd
// token count. An index that depends on data stays the author's to keep in
// range.
//
//===----------------------------------------------------------------------===//

#include "Bounds.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "moe/Codegen/Common/ScalarMath.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;
using namespace mlir::moe;

namespace {
/// Empty where it depends on data.
using Size = std::optional<int64_t>;

/// One call, in which each loop takes only its first or its last turn.
class Trial {
public:
  Trial(const RowCounts &counts, int64_t tokens, bool takesLastTurns)
      : counts(counts), tokens(tokens), takesLastTurns(takesLastTurns) {}

  LogicalResult visit(Region &region);

private:
  Size get(OpFoldResult value) const {
    Attribute constant = isa<Value>(value) ? known.lookup(cast<Value>(value))
                                           : cast<Attribute>(value);
    return constant ? getConstantIntValue(constant) : std::nullopt;
  }
  void set(Value value, Size size) {
    known[value] = size ? IntegerAttr::get(value.getType(), *size) : nullptr;
  }
  Size getSize(Value tensor, int64_t dim) const;

  InFlightDiagnostic emitError(Operation *op) const {
    return op->emitOpError()
           << "must suit every token count, but with " << tokens << " it ";
  }
  LogicalResult expectSize(Operation *op, Value tensor, int64_t dim, Size size);
  LogicalResult expectIndex(Operation *op, Value tensor, int64_t dim,
                            Size index);
  LogicalResult visitSlice(OffsetSizeAndStrideOpInterface op, Value whole);
  LogicalResult visitElement(Operation *op, Value tensor, ValueRange indices);
  LogicalResult visitLoop(scf::ForOp loop);
  LogicalResult visitLinalg(linalg::LinalgOp op);
  LogicalResult visit(Operation *op);

  const RowCounts &counts;
  int64_t tokens;
  bool takesLastTurns;
  DenseMap<Value, Attribute> known;
};
} // namespace

/// Returns `a * b + c`.
static Size multiplyAdd(Size a, Size b, Size c = 0) {
  return a && b && c ? llvm::checkedMulAdd(*a, *b, *c) : std::nullopt;
}

Size Trial::getSize(Value tensor, int64_t dim) const {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  if (!type || dim < 0 || dim >= type.getRank())
    return std::nullopt;
  if (!type.isDynamicDim(dim))
    return type.getDimSize(dim);
  if (auto cast = tensor.getDefiningOp<tensor::CastOp>())
    return getSize(cast.getSource(), dim);
  if (auto expand = tensor.getDefiningOp<tensor::ExpandShapeOp>())
    return get(expand.getMixedOutputShape()[dim]);
  if (dim != 0)
    return std::nullopt;
  Value count = counts.get(tensor);
  if (auto plan = dyn_cast<PlanType>(count.getType()))
    return multiplyAdd(counts.get(count) == counts.getTokens() ? Size(tokens)
                                                               : std::nullopt,
                       plan.getTopK());
  if (count == counts.getTokens())
    return tokens;
  return count.getType().isIndex() ? get(count) : std::nullopt;
}

LogicalResult Trial::expectSize(Operation *op, Value tensor, int64_t dim,
                                Size size) {
  Size found = getSize(tensor, dim);
  if (!found || !size || *found == *size)
    return success();
  return emitError(op) << "needs a size of " << *size << " in dimension " << dim
                       << " of " << tensor.getType() << ", which has "
                       << *found;
}

LogicalResult Trial::expectIndex(Operation *op, Value tensor, int64_t dim,
                                 Size index) {
  Size size = getSize(tensor, dim);
  if (!size || !index || (*index >= 0 && *index < *size))
    return success();
  return emitError(op) << "takes index " << *index << " in dimension " << dim
                       << " of " << tensor.getType() << ", which has " << *size;
}

LogicalResult Trial::visitSlice(OffsetSizeAndStrideOpInterface op,
                                Value whole) {
  for (auto [dim, offset, length, stride] : llvm::enumerate(
           op.getMixedOffsets(), op.getMixedSizes(), op.getMixedStrides())) {
    Size size = get(length);
    if (size.value_or(0) < 0)
      return emitError(op) << "has a size of " << *size;
    if (size.value_or(0) > 0 &&
        (failed(expectIndex(op, whole, dim, get(offset))) ||
         failed(expectIndex(op, whole, dim,
                            multiplyAdd(*size - 1, get(stride), get(offset))))))
      return failure();
  }
  return success();
}

LogicalResult Trial::visitElement(Operation *op, Value tensor,
                                  ValueRange indices) {
  for (auto [dim, index] : llvm::enumerate(indices))
    if (failed(expectIndex(op, tensor, dim, get(index))))
      return failure();
  return success();
}

LogicalResult Trial::visitLoop(scf::ForOp loop) {
  Size first = get(loop.getLowerBound()), end = get(loop.getUpperBound());
  Size step = get(loop.getStep());
  Size span = first && end ? llvm::checkedSub(*end, *first) : std::nullopt;
  if (span && *span <= 0)
    return success();
  if (span && step.value_or(0) > 0)
    set(loop.getInductionVar(),
        takesLastTurns ? *end - 1 - (*span - 1) % *step : *first);
  return visit(loop.getRegion());
}

LogicalResult Trial::visitLinalg(linalg::LinalgOp op) {
  SmallVector<Size> ranges(op.getNumLoops());
  for (OpOperand &operand : op->getOpOperands()) {
    for (auto [dim, index] :
         llvm::enumerate(op.getMatchingIndexingMap(&operand).getResults())) {
      auto loop = dyn_cast<AffineDimExpr>(index);
      if (!loop)
        continue;
      Size &range = ranges[loop.getPosition()];
      if (failed(expectSize(op, operand.get(), dim, range)))
        return failure();
      range = range ? range : getSize(operand.get(), dim);
    }
  }
  if (llvm::is_contained(ranges, 0))
    return success();

  SmallVector<Size> firsts(ranges.size(), 0), lasts;
  for (Size range : ranges)
    lasts.push_back(multiplyAdd(range, 1, -1));
  for (OpOperand &operand : op->getOpOperands())
    for (auto [dim, index] :
         llvm::enumerate(op.getMatchingIndexingMap(&operand).getResults()))
      if (failed(
              expectIndex(op, operand.get(), dim,
                          getBoundForAffineExpr(index, ranges.size(), 0, firsts,
                                                lasts, takesLastTurns))))
        return failure();
  for (auto index : op.getBlock()->getOps<linalg::IndexOp>())
    set(index, (takesLastTurns ? lasts : firsts)[index.getDim()]);
  return visit(op->getRegion(0));
}

LogicalResult Trial::visit(Operation *op) {
  using namespace tensor;
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case([&](DimOp dim) {
        set(dim, getSize(dim.getSource(), get(dim.getIndex()).value_or(-1)));
        return success();
      })
      .Case([&](CastOp cast) {
        return cast.getType().hasRank() && cast.getType().getRank() > 0
                   ? expectSize(op, cast.getSource(), 0, getSize(cast, 0))
                   : success();
      })
      .Case([&](ConcatOp concat) {
        Size rows = concat.getDim() == 0 ? std::nullopt : getSize(concat, 0);
        return success(llvm::all_of(concat.getInputs(), [&](Value input) {
          return succeeded(expectSize(op, input, 0, rows));
        }));
      })
      .Case([&](ExpandShapeOp expand) {
        Size rows = 1;
        for (const ReassociationIndices &group :
             ArrayRef(expand.getReassociationIndices()).take_front())
          for (int64_t dim : group)
            rows = multiplyAdd(rows, getSize(expand, dim));
        return expectSize(op, expand.getSrc(), 0, rows);
      })
      .Case([&](ExtractSliceOp slice) {
        return visitSlice(slice, slice.getSource());
      })
      .Case([&](InsertSliceOp slice) {
        if (slice.getSourceType().getRank() == slice.getType().getRank() &&
            slice.getType().getRank() > 0 &&
            failed(expectSize(op, slice.getSource(), 0,
                              get(slice.getMixedSizes().front()))))
          return failure();
        return visitSlice(slice, slice.getDest());
      })
      .Case([&](ExtractOp extract) {
        return visitElement(op, extract.getTensor(), extract.getIndices());
      })
      .Case([&](InsertOp insert) {
        return visitElement(op, insert.getDest(), insert.getIndices());
      })
      .Case([&](GenerateOp generate) {
        for (BlockArgument index : generate.getBody().getArguments()) {
          Size size = getSize(generate, index.getArgNumber());
          if (size == 0)
            return success();
          set(index, takesLastTurns ? multiplyAdd(size, 1, -1) : 0);
        }
        return visit(generate.getBody());
      })
      .Case([&](linalg::LinalgOp linalg) { return visitLinalg(linalg); })
      .Case([&](scf::ForOp loop) { return visitLoop(loop); })
      .Case(
          [&](scf::ExecuteRegionOp block) { return visit(block.getRegion()); })
      .Case([&](scf::IfOp branch) {
        // What a condition on data guards is taken on trust.
        Size condition = get(branch.getCondition());
        return condition ? visit(branch->getRegion(*condition == 0))
                         : success();
      })
      .Default([&](Operation *) {
        auto isKnown = [&](Value operand) { return !!known.lookup(operand); };
        if (op->getNumRegions() == 0 && op->getNumResults() == 1 &&
            op->getResult(0).getType().isIntOrIndex() &&
            llvm::all_of(op->getOperands(), isKnown))
          foldConstants(*op, known);
        return success();
      });
}

LogicalResult Trial::visit(Region &region) {
  return success(llvm::all_of(
      region.getOps(), [&](Operation &op) { return succeeded(visit(&op)); }));
}

LogicalResult moe::verifyBounds(func::FuncOp layer, const RowCounts &counts,
                                int64_t maxTokens) {
  // This samples the edges and a prime between them; it is no proof.
  for (int64_t tokens :
       {int64_t{1}, int64_t{0}, int64_t{2}, int64_t{1021}, maxTokens})
    for (bool takesLastTurns : {false, true})
      if (failed(Trial(counts, tokens, takesLastTurns).visit(layer.getBody())))
        return failure();
  return success();
}
