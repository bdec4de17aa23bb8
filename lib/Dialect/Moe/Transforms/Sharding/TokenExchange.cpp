//===- TokenExchange.cpp - Tokens to their experts' ranks -----------------===//

#include "TokenExchange.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "moe/Codegen/Common/RankCounts.h"

using namespace mlir;
using namespace mlir::moe;

static Value createAllToAll(ImplicitLocOpBuilder &b, Value rows,
                            ValueRange send, ValueRange receive) {
  return AllToAllOp::create(b, rows.getType(), rows, send, receive);
}

TokenExchange::TokenExchange(DispatchOp dispatch, const Options &options) {
  ImplicitLocOpBuilder b(dispatch.getLoc(), dispatch);
  int64_t ranks = options.rankTokens.size();
  Value isFixed = arith::CmpIOp::create(
      b, arith::CmpIPredicate::sle,
      reduceCounts<arith::MaxSIOp>(b, options.rankTokens),
      arith::ConstantIndexOp::create(b, options.fixedCapacity));

  auto slotsOf = [&](Type element) {
    return RankedTensorType::get({ShapedType::kDynamic, ranks}, element);
  };
  auto destinations = DestinationsOp::create(
      b, slotsOf(b.getI32Type()), slotsOf(b.getF32Type()), dispatch.getIds(),
      isFixed, options.placement);
  auto overRanks = DispatchOp::create(
      b, dispatch.getRows().getType(), b.getType<PlanType>(ranks, ranks),
      dispatch.getInput(), destinations.getRanks(), /*weights=*/nullptr);
  ones = destinations.getWeights();
  plan = overRanks.getPlan();
  countRows(b, dispatch.getIds(), isFixed, options.rankTokens);
  receivedTokens = createAllToAll(b, overRanks.getRows(), outgoing, incoming);
}

void TokenExchange::countRows(ImplicitLocOpBuilder &b, Value ids, Value isFixed,
                              ValueRange rankTokens) {
  int64_t ranks = rankTokens.size();
  SmallVector<Value> capacities(ranks, tensor::DimOp::create(b, ids, 0));
  llvm::append_range(capacities, rankTokens);

  auto fixed = [&](OpBuilder &, Location) {
    scf::YieldOp::create(b, capacities);
  };
  auto exact = [&](OpBuilder &, Location) {
    Value sent = ExpertCountsOp::create(
        b, RankedTensorType::get(ranks, b.getI32Type()), plan);
    SmallVector<Value> oneEach(ranks, arith::ConstantIndexOp::create(b, 1));
    Value received = createAllToAll(b, sent, oneEach, oneEach);

    SmallVector<Type> indices(ranks, b.getIndexType());
    SmallVector<Value> rows;
    for (Value counts : {sent, received})
      llvm::append_range(rows,
                         ReadCountsOp::create(b, indices, counts).getCounts());
    // This bounds the buffers, whatever another rank has sent.
    for (auto [count, capacity] : llvm::zip_equal(rows, capacities))
      count = arith::MinSIOp::create(b, count, capacity);
    scf::YieldOp::create(b, rows);
  };
  ValueRange rows = scf::IfOp::create(b, isFixed, fixed, exact).getResults();
  outgoing = rows.take_front(ranks);
  incoming = rows.drop_front(ranks);
}

Value TokenExchange::send(Value tokens, Operation *user) {
  ImplicitLocOpBuilder b(user->getLoc(), user);
  return createAllToAll(b, ReorderOp::create(b, tokens.getType(), tokens, plan),
                        outgoing, incoming);
}

void TokenExchange::sendBack(CombineOp combine) {
  ImplicitLocOpBuilder b(combine.getLoc(), combine);
  // Rows travel in the experts' own type, and are scaled once they are summed.
  Value partial = CombineOp::create(b, combine.getRows().getType(),
                                    combine.getRows(), combine.getWeights(),
                                    combine.getPlan(), b.getF32FloatAttr(1));
  combine->setOperands(
      {createAllToAll(b, partial, incoming, outgoing), ones, plan});
}
