//===- Route.cpp - moe.route in upstream ops ------------------------------===//
//
// Experts and groups are compared as *entries*: 64 bits, with the rank above
// the inverted index. No two entries are equal, and the larger is the better.
//
//===----------------------------------------------------------------------===//

#include "Route.h"

#include "Builders.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Codegen/Common/ScalarMath.h"
#include "moe/Codegen/Common/Tables.h"

using namespace mlir;
using namespace mlir::moe;

static Value createI64(ImplicitLocOpBuilder &b, int64_t value) {
  return arith::ConstantIntOp::create(b, value, 64);
}

static Value createEntry(ImplicitLocOpBuilder &b, Value rank, Value index) {
  Value high = arith::ExtUIOp::create(b, b.getI64Type(), rank);
  high = arith::ShLIOp::create(b, high, createI64(b, 32));
  Value low = arith::IndexCastOp::create(b, b.getI64Type(), index);
  low = arith::XOrIOp::create(b, low, createI64(b, UINT32_MAX));
  return arith::OrIOp::create(b, high, low);
}

static Value createRankOfEntry(ImplicitLocOpBuilder &b, Value entry) {
  Value high = arith::ShRUIOp::create(b, entry, createI64(b, 32));
  return arith::TruncIOp::create(b, b.getI32Type(), high);
}

static Value createIndexOfEntry(ImplicitLocOpBuilder &b, Value entry) {
  Value inverted = arith::XOrIOp::create(b, entry, createI64(b, -1));
  Value low = arith::AndIOp::create(b, inverted, createI64(b, UINT32_MAX));
  return arith::IndexCastOp::create(b, b.getIndexType(), low);
}

/// Returns the best entry of the vector `ranks` that is worse than `bound`.
static Value createNextBest(ImplicitLocOpBuilder &b, Value ranks, Value bound) {
  Value none = createI64(b, 0);
  return createFor(b, createIndex(b, getWidth(ranks)), none,
                   [&](Value index, ValueRange best) -> SmallVector<Value> {
                     Value rank = tensor::ExtractOp::create(b, ranks, index);
                     Value entry = createEntry(b, rank, index);
                     Value isLeft = arith::CmpIOp::create(
                         b, arith::CmpIPredicate::ult, entry, bound);
                     entry = arith::SelectOp::create(b, isLeft, entry, none);
                     return {arith::MaxUIOp::create(b, best[0], entry)};
                   })[0];
}

/// Returns the `count` best entries along the last dimension, best first.
static Value createBestEntries(ImplicitLocOpBuilder &b, Value ranks,
                               int64_t count) {
  SmallVector<int64_t> rowShape(
      cast<ShapedType>(ranks.getType()).getShape().drop_front());
  rowShape.back() = count;
  SmallVector<OpFoldResult> bounds =
      tensor::getMixedSizes(b, b.getLoc(), ranks);
  bounds.pop_back();
  return createForall(
      b, bounds, createEmptyRows(b, ranks, rowShape, b.getI64Type()), Slice::at,
      [&](Value entries, ValueRange indices) {
        Value row = Slice::at(ranks, indices).extract(b);
        Value aboveAll = createI64(b, -1);
        return createFor(
            b, createIndex(b, count), {entries, aboveAll},
            [&](Value place, ValueRange carried) -> SmallVector<Value> {
              Value best = createNextBest(b, row, carried[1]);
              return {tensor::InsertOp::create(b, best, carried[0], place),
                      best};
            })[0];
      });
}

static Value createRowSums(ImplicitLocOpBuilder &b, Value rows) {
  Value zeros = createZeroed(b, createEmptyRows(b, rows, {}, b.getF32Type()));
  return createReduction(b, rows, zeros, [&](ValueRange in) -> Value {
    return arith::AddFOp::create(b, in[1], in[0]);
  });
}

static Value createScores(ImplicitLocOpBuilder &b, ScoreFunction function,
                          Value logits) {
  Type f32 = b.getF32Type();
  Value scores = createEmptyRows(b, logits, getWidth(logits), f32);
  if (function != ScoreFunction::Softmax)
    return createMap(b, {logits}, scores, [&](ValueRange in) {
      return createScore(b, function, in[0]);
    });

  Value lowest = createFilled(
      b, createEmptyRows(b, logits, {}, f32),
      b.getFloatAttr(f32, APFloat::getInf(APFloat::IEEEsingle(), true)));
  Value maxima = createReduction(b, logits, lowest, [&](ValueRange in) {
    return arith::MaximumFOp::create(b, in[1], in[0]);
  });
  scores = createMap(b, {logits, maxima}, scores, [&](ValueRange in) {
    return math::ExpOp::create(b, arith::SubFOp::create(b, in[0], in[1]));
  });
  return createMap(b, {createRowSums(b, scores)}, scores, [&](ValueRange in) {
    return arith::DivFOp::create(b, in[1], in[0]);
  });
}

static Value createRanks(ImplicitLocOpBuilder &b, Value keys, Value bias) {
  SmallVector<Indexed> inputs = {keys};
  if (bias)
    inputs.push_back({bias, {1}});
  Value ranks = createEmptyRows(b, keys, getWidth(keys), b.getI32Type());
  return createMap(b, inputs, ranks, [&](ValueRange in) {
    Value key = in[0];
    if (bias)
      key =
          arith::AddFOp::create(b, key, convertFloat(b, in[1], b.getF32Type()));
    return createRank(b, key);
  });
}

/// Gives rank 0 to the experts of all but the best groups.
static Value keepBestGroups(ImplicitLocOpBuilder &b, Value ranks,
                            GroupsAttr groups) {
  SmallVector<ReassociationIndices> splitExperts = {{0}, {1, 2}};
  auto groupedType =
      RankedTensorType::get({ShapedType::kDynamic, groups.getCount(),
                             getWidth(ranks) / groups.getCount()},
                            b.getI32Type());
  Value grouped =
      tensor::ExpandShapeOp::create(b, groupedType, ranks, splitExperts);

  Value leaders = createBestEntries(b, grouped, groups.getTop());
  Value zeros = createZeroed(
      b, createEmptyRows(b, ranks, groups.getCount(), b.getF32Type()));
  Value groupKeys = createReduction(b, leaders, zeros, [&](ValueRange in) {
    Value key = createKeyOfRank(b, createRankOfEntry(b, in[0]));
    return arith::AddFOp::create(b, in[1], key);
  });
  Value groupRanks = createRanks(b, groupKeys, /*bias=*/nullptr);
  Value kept = createBestEntries(b, groupRanks, groups.getKeep());

  Value lastPlace = createIndex(b, groups.getKeep() - 1);
  Value zero = arith::ConstantIntOp::create(b, 0, 32);
  grouped = createMap(b, {groupRanks}, grouped, [&](ValueRange in) {
    Value token = linalg::IndexOp::create(b, 0);
    Value entry = createEntry(b, in[0], linalg::IndexOp::create(b, 1));
    Value last =
        tensor::ExtractOp::create(b, kept, ValueRange{token, lastPlace});
    Value isKept =
        arith::CmpIOp::create(b, arith::CmpIPredicate::uge, entry, last);
    return arith::SelectOp::create(b, isKept, in[1], zero);
  });
  return tensor::CollapseShapeOp::create(b, grouped, splitExperts);
}

static Value chooseIds(ImplicitLocOpBuilder &b, RouteOp op, Value keys) {
  Type idType = getElementTypeOrSelf(op.getIds());
  Value ids = createEmptyRows(b, keys, getWidth(op.getIds()), idType);
  if (op.getGiven())
    return createMap(b, {op.getGiven()}, ids, [&](ValueRange in) {
      Value id = arith::IndexCastOp::create(b, b.getIndexType(), in[0]);
      Value isValid = arith::CmpIOp::create(b, arith::CmpIPredicate::ult, id,
                                            createIndex(b, op.getNumExperts()));
      id = arith::SelectOp::create(b, isValid, id, createIndex(b, -1));
      return arith::IndexCastOp::create(b, idType, id);
    });

  Value ranks = createRanks(b, keys, op.getBias());
  if (op.getGroups())
    ranks = keepBestGroups(b, ranks, op.getGroupsAttr());
  Value chosen = createBestEntries(b, ranks, getWidth(ids));
  return createMap(b, {chosen}, ids, [&](ValueRange in) {
    return arith::IndexCastOp::create(b, idType, createIndexOfEntry(b, in[0]));
  });
}

/// Returns what `values` holds for each slot's expert, or 0 for an id of -1.
static Value gatherSlots(ImplicitLocOpBuilder &b, Value values, Value ids) {
  Value slots = createEmptyRows(b, values, getWidth(ids), b.getF32Type());
  return createMap(b, {ids}, slots, [&](ValueRange in) {
    Value expert = arith::IndexCastOp::create(b, b.getIndexType(), in[0]);
    return createCheckedExtract(b, values,
                                {linalg::IndexOp::create(b, 0), expert},
                                /*dim=*/1, b.getF32FloatAttr(0));
  });
}

SmallVector<Value> moe::createRouting(ImplicitLocOpBuilder &b, RouteOp op) {
  Value values = createRounded(b, op.getLogits(), b.getF32Type());
  if (!op.getByLogits())
    values = createScores(b, op.getScore(), values);
  Value ids = chooseIds(b, op, values);
  Value weights = gatherSlots(b, values, ids);
  if (op.getByLogits())
    weights = createScores(b, op.getScore(), weights);
  if (std::optional<APFloat> epsilon = op.getRenormalize())
    weights =
        createMap(b, {createRowSums(b, weights)}, weights, [&](ValueRange in) {
          return createRenormalized(b, in[1], in[0], epsilon->convertToFloat(),
                                    op.getClamp());
        });
  return {ids, weights};
}
