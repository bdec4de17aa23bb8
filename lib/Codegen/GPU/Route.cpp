//===- Route.cpp - Routing one token with one warp ------------------------===//
//
// A list that is *spread* over the warp has item i in lane i % 32, as element
// i / 32 of a vector. Keys are compared as ranks, because the hardware reduces
// integers across a warp in one instruction.
//
//===----------------------------------------------------------------------===//

#include "Kernels.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Codegen/Common/ScalarMath.h"

using namespace mlir;
using namespace mlir::moegpu;
using Values = KernelBuilder::Values;

namespace {
/// The highest rank of a spread list, and the lowest index that has it.
struct Best {
  Int rank;
  Int index;
};

class TokenRouter {
public:
  TokenRouter(KernelBuilder &b, const Routing &routing, Int token)
      : b(b), routing(routing), token(token),
        experts(moe::getWidth(routing.logits)) {}

  void build();
  Int chooseExpert(Int slot);

private:
  // Spread lists.
  Int spreadIndices(int64_t length);
  Value spreadLoad(Value buffer, ArrayRef<Int> row, Int indices);
  Value splat(Value scalar, Value like);
  Int findHighestRank(Int ranks);
  Value sum(Value values, Int isValid);
  Best findBest(Int ranks, Int indices);
  Int without(Int ranks, Int indices, Int index);

  // The steps of moe.route.
  void prepareSoftmax(Value logits, Int isValid);
  Value exponential(Value logits);
  Value score(Value logits);
  Int scoreGroups(Int ranks, Int groupOfExpert, moe::GroupsAttr groups);
  Int rejectGroups(Int ranks, Int indices, moe::GroupsAttr groups);
  Int rankExperts(Value logits);
  Int chooseExperts(Int ranks, Int slots);
  int64_t getTopK() const { return moe::getWidth(routing.ids); }
  Int loadGivenIds(Int slots);
  void storeSlots(Value values, Value buffer);

  KernelBuilder &b;
  const Routing &routing;
  Int token;
  int64_t experts;
  Value maxLogit, softmaxSum;
};
} // namespace

static int64_t getLength(Value vector) {
  return cast<VectorType>(vector.getType()).getNumElements();
}

//===----------------------------------------------------------------------===//
// Spread lists
//===----------------------------------------------------------------------===//

Int TokenRouter::spreadIndices(int64_t length) {
  SmallVector<int32_t> starts;
  for (int32_t start = 0; start < length; start += kWarpSize)
    starts.push_back(start);
  return b(arith::ConstantOp::create(b, b.getI32VectorAttr(starts))) +
         b.laneId();
}

/// Loads `buffer[row..., indices]` as f32. Indices past the end are clamped.
Value TokenRouter::spreadLoad(Value buffer, ArrayRef<Int> row, Int indices) {
  Value clamped = indices.min(experts - 1);
  Values elements;
  for (int64_t i = 0; i < getLength(indices); ++i) {
    SmallVector<Int> address(row);
    address.push_back(b(vector::ExtractOp::create(b, clamped, i)));
    elements.push_back(
        moe::convertFloat(b, b.load(buffer, address), b.getF32Type()));
  }
  return vector::FromElementsOp::create(
      b, VectorType::get(getLength(indices), b.getF32Type()), elements);
}

Value TokenRouter::splat(Value scalar, Value like) {
  return vector::BroadcastOp::create(
      b, VectorType::get(getLength(like), scalar.getType()), scalar);
}

Int TokenRouter::findHighestRank(Int ranks) {
  Int own =
      b(vector::ReductionOp::create(b, vector::CombiningKind::MAXUI, ranks));
  // Upstream lowers only signed reductions to redux.sync.
  return b(gpu::SubgroupReduceOp::create(b, own ^ INT32_MIN,
                                         gpu::AllReduceOperation::MAXSI,
                                         /*uniform=*/true)) ^
         INT32_MIN;
}

/// Sums the valid items, in an order that depends only on their number.
Value TokenRouter::sum(Value values, Int isValid) {
  values =
      arith::SelectOp::create(b, isValid, values, b.zero(values.getType()));
  Value total =
      vector::ReductionOp::create(b, vector::CombiningKind::ADD, values);
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    auto other = gpu::ShuffleOp::create(b, total, distance, kWarpSize,
                                        gpu::ShuffleMode::XOR);
    total = arith::AddFOp::create(b, total, other.getShuffleResult());
  }
  return total;
}

Best TokenRouter::findBest(Int ranks, Int indices) {
  Int rank = findHighestRank(ranks);
  Value own =
      vector::ReductionOp::create(b, vector::CombiningKind::MINSI,
                                  (ranks == rank).select(indices, INT32_MAX));
  return {rank, b(gpu::SubgroupReduceOp::create(
                    b, own, gpu::AllReduceOperation::MINSI, /*uniform=*/true))};
}

Int TokenRouter::without(Int ranks, Int indices, Int index) {
  return (indices != index).select(ranks, 0);
}

//===----------------------------------------------------------------------===//
// Scores
//===----------------------------------------------------------------------===//

Value TokenRouter::exponential(Value logits) {
  return math::ExpOp::create(
      b, arith::SubFOp::create(b, logits, splat(maxLogit, logits)));
}

void TokenRouter::prepareSoftmax(Value logits, Int isValid) {
  if (routing.options.getScore() != moe::ScoreFunction::Softmax)
    return;
  Int ranks = isValid.select(b(moe::createRank(b, logits)), 0);
  maxLogit = moe::createKeyOfRank(b, findHighestRank(ranks));
  softmaxSum = sum(exponential(logits), isValid);
}

Value TokenRouter::score(Value logits) {
  if (routing.options.getScore() != moe::ScoreFunction::Softmax)
    return moe::createScore(b, routing.options.getScore(), logits);
  return arith::DivFOp::create(b, exponential(logits),
                               splat(softmaxSum, logits),
                               arith::FastMathFlags::arcp);
}

//===----------------------------------------------------------------------===//
// Choosing
//===----------------------------------------------------------------------===//

/// Returns the spread ranks of the groups.
Int TokenRouter::scoreGroups(Int ranks, Int groupOfExpert,
                             moe::GroupsAttr groups) {
  Int indices = spreadIndices(experts);
  Int groupIndices = spreadIndices(groups.getCount());
  auto scoreGroup = [&](Int group, ValueRange groupRanks) {
    Int members = (groupOfExpert == group).select(ranks, 0);
    Values summed =
        b.fold(b.i32(0), groups.getTop(), 1, {members, b.zero(b.getF32Type())},
               [&](Int, ValueRange state) {
                 Best best = findBest(b(state[0]), indices);
                 Value key = moe::createKeyOfRank(b, best.rank);
                 return Values{without(b(state[0]), indices, best.index),
                               arith::AddFOp::create(b, state[1], key)};
               });
    Int rank = b(moe::createRank(b, summed[1]));
    return Values{(groupIndices != group).select(b(groupRanks[0]), rank)};
  };
  return b(b.fold(b.i32(0), groups.getCount(), 1,
                  b.zero(Value(groupIndices).getType()), scoreGroup)
               .front());
}

/// Returns `ranks`, with zeros outside the best groups.
Int TokenRouter::rejectGroups(Int ranks, Int indices, moe::GroupsAttr groups) {
  Int groupOfExpert = indices / (experts / groups.getCount());
  Int groupIndices = spreadIndices(groups.getCount());
  Values state = {b.zero(Value(ranks).getType()),
                  scoreGroups(ranks, groupOfExpert, groups)};
  state =
      b.fold(b.i32(0), groups.getKeep(), 1, state, [&](Int, ValueRange last) {
        Int group = findBest(b(last[1]), groupIndices).index;
        return Values{(groupOfExpert == group).select(ranks, b(last[0])),
                      without(b(last[1]), groupIndices, group)};
      });
  return b(state[0]);
}

/// Returns the spread ranks of all experts, from their spread logits.
Int TokenRouter::rankExperts(Value logits) {
  Int indices = spreadIndices(experts);
  // Loaded ahead of the softmax, whose reductions then hide the wait.
  Value bias = routing.bias ? spreadLoad(routing.bias, {}, indices) : nullptr;
  Value keys = logits;
  if (!routing.options.getByLogits()) {
    prepareSoftmax(logits, indices < experts);
    keys = score(logits);
  }
  if (bias)
    keys = arith::AddFOp::create(b, keys, bias);
  Int ranks = (indices < experts).select(b(moe::createRank(b, keys)), 0);
  if (moe::GroupsAttr groups = routing.options.getGroups())
    ranks = rejectGroups(ranks, indices, groups);
  return ranks;
}

/// Returns the spread ids of the slots.
Int TokenRouter::chooseExperts(Int ranks, Int slots) {
  Int indices = spreadIndices(experts);
  Values state = {b.zero(Value(slots).getType()), ranks};
  state = b.fold(b.i32(0), getTopK(), 1, state, [&](Int slot, ValueRange last) {
    Int expert = findBest(b(last[1]), indices).index;
    return Values{(slots != slot).select(b(last[0]), expert),
                  without(b(last[1]), indices, expert)};
  });
  return b(state[0]);
}

Int TokenRouter::chooseExpert(Int slot) {
  Int indices = spreadIndices(experts);
  Int ranks = rankExperts(spreadLoad(routing.logits, token, indices));
  Values rest = b.fold(b.i32(0), slot, 1, {ranks}, [&](Int, ValueRange last) {
    Int expert = findBest(b(last[0]), indices).index;
    return Values{without(b(last[0]), indices, expert)};
  });
  return findBest(b(rest[0]), indices).index;
}

/// Returns the spread ids of the slots, with -1 for those of no expert.
Int TokenRouter::loadGivenIds(Int slots) {
  Value clamped = slots.min(getTopK() - 1);
  Values ids;
  for (int64_t i = 0; i < getLength(slots); ++i) {
    Int slot = b(vector::ExtractOp::create(b, clamped, i));
    Int id = b(b.load(routing.given, {token, slot}));
    ids.push_back((id < experts).select(id.toI32(), -1));
  }
  return b(vector::FromElementsOp::create(b, clamped.getType(), ids));
}

void TokenRouter::storeSlots(Value values, Value buffer) {
  for (int64_t i = 0; i < getLength(values); ++i) {
    Int slot = b.laneId() + i * kWarpSize;
    b.when(slot < getTopK(), [&] {
      Value value = vector::ExtractOp::create(b, values, i);
      if (getElementTypeOrSelf(buffer).isInteger(64))
        value = arith::ExtSIOp::create(b, b.getI64Type(), value);
      b.store(value, buffer, {token, slot});
    });
  }
}

void TokenRouter::build() {
  RoutingAttr options = routing.options;
  int64_t topK = getTopK();
  Int indices = spreadIndices(experts), slots = spreadIndices(topK);
  Value logits = spreadLoad(routing.logits, token, indices);
  if (routing.given && !options.getByLogits())
    prepareSoftmax(logits, indices < experts);
  Int ids = routing.given ? loadGivenIds(slots)
                          : chooseExperts(rankExperts(logits), slots);
  storeSlots(ids, routing.ids);

  // Scoring the chosen logits again is cheaper than fetching other lanes'.
  Value chosen = spreadLoad(routing.logits, token, ids);
  if (options.getByLogits())
    prepareSoftmax(chosen, slots < topK);
  Value weights = score(chosen);
  if (routing.given)
    weights = arith::SelectOp::create(b, ids < experts, weights,
                                      b.zero(weights.getType()));
  if (FloatAttr epsilon = options.getRenormalize())
    weights = moe::createRenormalized(
        b, weights, splat(sum(weights, slots < topK), weights),
        epsilon.getValue().convertToFloat(), options.getClamp());
  storeSlots(weights, routing.weights);
}

void moegpu::emitRouteToken(KernelBuilder &b, const Routing &routing,
                            Int token) {
  TokenRouter(b, routing, token).build();
}

Int moegpu::emitChooseExpert(KernelBuilder &b, const Routing &routing,
                             Int token, Int slot) {
  return TokenRouter(b, routing, token).chooseExpert(slot);
}

Kernels moegpu::createKernels(KernelBuilder &b, RouteOp op) {
  constexpr int kWarps = 4;
  Routing routing(op);
  auto body = [&b, routing] {
    AwaitInputsOp::create(b);
    Int token = b.blockId() * kWarps + b.warpId();
    b.when(token < b.rowCount(routing.logits).toI32(),
           [&] { emitRouteToken(b, routing, token); });
  };
  Int blocks = b.rowCount(routing.logits).ceilDiv(kWarps);
  return {{"route", blocks, kWarps * kWarpSize, /*sharedBytes=*/0, body}};
}
