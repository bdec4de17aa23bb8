//===- PerToken.cpp - A block's parts between its products ----------------===//

#include "PerToken.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "moe/Codegen/Common/ScalarMath.h"
#include "moe/Codegen/Common/Tables.h"
#include "moe/Dialect/Moe/IR/Moe.h"

#include <cmath>

using namespace mlir;
using namespace mlir::moe;

static Value createF32(ImplicitLocOpBuilder &b, double value) {
  return arith::ConstantOp::create(
      b, b.getF32FloatAttr(static_cast<float>(value)));
}

static Value extractF32(ImplicitLocOpBuilder &b, Value tensor,
                        ValueRange indices) {
  return convertFloat(b, tensor::ExtractOp::create(b, tensor, indices),
                      b.getF32Type());
}

static Value extractIndex(ImplicitLocOpBuilder &b, Value tensor,
                          ValueRange indices) {
  return arith::IndexCastOp::create(
      b, b.getIndexType(), tensor::ExtractOp::create(b, tensor, indices));
}

/// Keeps an index that a weight or an input gives within the width of `tensor`.
static Value clampTo(ImplicitLocOpBuilder &b, Value index, Value tensor) {
  return arith::MinUIOp::create(
      b, index, arith::ConstantIndexOp::create(b, getWidth(tensor) - 1));
}

namespace {
/// One term of a sum along a row.
struct Term {
  /// The row's element, as f32.
  Value element;
  Value row, sum, column;
};
} // namespace

/// Returns `count` sums for each row, each with a term for each of its columns.
static Value buildSums(ImplicitLocOpBuilder &b, Value rows, int64_t count,
                       function_ref<Value(const Term &)> getTerm) {
  AffineExpr row, sum, column;
  bindDims(b.getContext(), row, sum, column);
  Value empty =
      tensor::EmptyOp::create(b, {ShapedType::kDynamic, count}, b.getF32Type(),
                              ValueRange(tensor::DimOp::create(b, rows, 0)));
  Value zeros = linalg::FillOp::create(b, createF32(b, 0), empty).getResult(0);
  auto body = [&](OpBuilder &, Location, ValueRange in) {
    Term term = {convertFloat(b, in[0], b.getF32Type()),
                 linalg::IndexOp::create(b, 0), linalg::IndexOp::create(b, 1),
                 linalg::IndexOp::create(b, 2)};
    linalg::YieldOp::create(
        b, ValueRange(arith::AddFOp::create(b, in[1], getTerm(term))));
    for (Value index : {term.row, term.sum, term.column})
      if (index.use_empty())
        index.getDefiningOp()->erase();
  };
  using utils::IteratorType;
  return linalg::GenericOp::create(
             b, zeros.getType(), rows, zeros,
             AffineMap::inferFromExprList(
                 ArrayRef<ArrayRef<AffineExpr>>{{row, column}, {row, sum}},
                 b.getContext()),
             {IteratorType::parallel, IteratorType::parallel,
              IteratorType::reduction},
             body)
      .getResult(0);
}

Value moe::buildNorm(ImplicitLocOpBuilder &b, const NormSpec &norm, Value rows,
                     Value gain, Type element) {
  auto width = static_cast<double>(getWidth(rows));
  auto amplify = [&](ImplicitLocOpBuilder &b, Value x, Value factor) -> Value {
    if (norm.gain == Gain::Centered || norm.gain == Gain::CenteredBefore)
      factor = arith::AddFOp::create(b, factor, createF32(b, 1));
    if (norm.gain == Gain::OverRoot)
      factor =
          arith::MulFOp::create(b, factor, createF32(b, 1 / std::sqrt(width)));
    return arith::MulFOp::create(b, x, factor);
  };
  Value squares = buildSums(b, rows, 1, [&](const Term &term) {
    Value x = term.element;
    if (norm.gain == Gain::CenteredBefore)
      x = amplify(b, x, extractF32(b, gain, term.column));
    return arith::MulFOp::create(b, x, x);
  });
  return buildElementwise(
      b, element, {rows, squares, gain},
      [&](ImplicitLocOpBuilder &b, ValueRange in) {
        Value mean = arith::MulFOp::create(b, in[1], createF32(b, 1 / width));
        Value factor = math::RsqrtOp::create(
            b, arith::AddFOp::create(b, mean, createF32(b, norm.epsilon)));
        return amplify(b, arith::MulFOp::create(b, in[0], factor), in[2]);
      });
}

Value moe::buildReordering(ImplicitLocOpBuilder &b, Value rows, Value order) {
  return tabulate(b, rows.getType(), rows, [&](Value row, Value column) {
    Value place[] = {row, column};
    place[1] = clampTo(
        b,
        extractIndex(b, order,
                     ArrayRef(place).drop_front(hasRows(order) ? 0 : 1)),
        rows);
    return tensor::ExtractOp::create(b, rows, place);
  });
}

Value moe::buildScaledWeights(ImplicitLocOpBuilder &b, Value ids, Value weights,
                              Value scales) {
  return tabulate(b, weights.getType(), weights, [&](Value token, Value slot) {
    Value scale = extractF32(
        b, scales, clampTo(b, extractIndex(b, ids, {token, slot}), scales));
    return arith::MulFOp::create(b, extractF32(b, weights, {token, slot}),
                                 scale);
  });
}

Value moe::buildNearSoftmax(ImplicitLocOpBuilder &b, Value logits, Value ids,
                            float nearness) {
  Value sums = buildSums(b, logits, getWidth(ids), [&](const Term &term) {
    Value id = extractIndex(b, ids, {term.row, term.sum});
    Value first =
        extractIndex(b, ids, {term.row, arith::ConstantIndexOp::create(b, 0)});
    Value own = extractF32(b, logits, {term.row, id});
    Value gap = arith::SubFOp::create(b, own, term.element);
    Value size = arith::MaximumFOp::create(
        b, math::AbsFOp::create(b, term.element), own);
    Value share = arith::DivFOp::create(b, gap, size);
    Value isFar = arith::CmpFOp::create(b, arith::CmpFPredicate::OGT, share,
                                        createF32(b, nearness));
    Value isFirst =
        arith::CmpIOp::create(b, arith::CmpIPredicate::eq, term.column, first);
    Value isLater =
        arith::CmpIOp::create(b, arith::CmpIPredicate::ne, id, first);
    Value isOut = arith::OrIOp::create(
        b, isFar, arith::AndIOp::create(b, isFirst, isLater));
    Value exp = math::ExpOp::create(b, arith::NegFOp::create(b, gap));
    return arith::SelectOp::create(b, isOut, createF32(b, 0), exp);
  });
  return buildElementwise(
      b, b.getF32Type(), sums, [](ImplicitLocOpBuilder &b, ValueRange in) {
        return arith::DivFOp::create(b, createF32(b, 1), in[0]);
      });
}

Value moe::buildColumns(ImplicitLocOpBuilder &b, Value rows, int64_t first,
                        int64_t count) {
  OpFoldResult one = b.getIndexAttr(1);
  return tensor::ExtractSliceOp::create(
      b, rows, {b.getIndexAttr(0), b.getIndexAttr(first)},
      {tensor::getMixedSize(b, b.getLoc(), rows, 0), b.getIndexAttr(count)},
      {one, one});
}

void moe::normalizeTogether(ImplicitLocOpBuilder &b, Value &first,
                            Value &second, Value total) {
  auto sum = [&](Value weights) {
    return buildSums(b, weights, 1, [&](const Term &term) {
      return arith::DivFOp::create(
          b, term.element,
          extractF32(b, total, {arith::ConstantIndexOp::create(b, 0)}));
    });
  };
  Value sums[] = {sum(first), sum(second)};
  for (Value *weights : {&first, &second})
    *weights = buildElementwise(b, b.getF32Type(), {*weights, sums[0], sums[1]},
                                [](ImplicitLocOpBuilder &b, ValueRange in) {
                                  return arith::DivFOp::create(
                                      b, in[0],
                                      arith::AddFOp::create(b, in[1], in[2]));
                                });
}

Value moe::buildWeightOfIds(ImplicitLocOpBuilder &b, Value ids, Value weights,
                            int64_t first, int64_t end) {
  return buildSums(b, weights, 1, [&](const Term &term) {
    Value id = extractIndex(b, ids, {term.row, term.column});
    Value offset =
        arith::SubIOp::create(b, id, arith::ConstantIndexOp::create(b, first));
    Value isAmong =
        arith::CmpIOp::create(b, arith::CmpIPredicate::ult, offset,
                              arith::ConstantIndexOp::create(b, end - first));
    return arith::SelectOp::create(b, isAmong, term.element, createF32(b, 0));
  });
}

Value moe::buildAdapterMask(ImplicitLocOpBuilder &b, Value ids, Type type,
                            int64_t rank) {
  return tabulate(b, type, ids, [&](Value token, Value column) {
    Value owner = arith::DivUIOp::create(
        b, column, arith::ConstantIndexOp::create(b, rank));
    Value isOwn = arith::CmpIOp::create(b, arith::CmpIPredicate::eq, owner,
                                        extractIndex(b, ids, token));
    return convertFloat(b, arith::UIToFPOp::create(b, b.getF32Type(), isOwn),
                        getElementTypeOrSelf(type));
  });
}
