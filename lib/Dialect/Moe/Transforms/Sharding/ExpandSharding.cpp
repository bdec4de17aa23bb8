//===- ExpandSharding.cpp - Sharding ops in the form of both targets ------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Codegen/Common/RankCounts.h"
#include "moe/Codegen/Common/Tables.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Dialect/Moe/Transforms/Passes.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::moe {
#define GEN_PASS_DEF_EXPANDSHARDINGPASS
#include "moe/Dialect/Moe/Transforms/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moe;
using Predicate = arith::CmpIPredicate;
using Values = SmallVector<Value>;

static Value createIndex(ImplicitLocOpBuilder &b, int64_t value) {
  return arith::ConstantIndexOp::create(b, value);
}

//===----------------------------------------------------------------------===//
// Collectives
//===----------------------------------------------------------------------===//

/// `countRows` gives the result's row count, where that is dynamic.
static Values communicate(ImplicitLocOpBuilder &b, Operation *op,
                          Collective kind, Axis axis,
                          function_ref<Value()> countRows) {
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  Value output = tensor::EmptyOp::create(
      b, type, type.hasStaticShape() ? Values() : Values{countRows()});
  return {CommunicateOp::create(b, type, kind, axis, op->getOperand(0), output,
                                op->getOperands().drop_front())
              .getResult()};
}

static Values expand(ImplicitLocOpBuilder &b, AllReduceOp op) {
  return communicate(b, op, Collective::AllReduce, op.getAxis(), [&] {
    return tensor::DimOp::create(b, op.getInput(), 0).getResult();
  });
}

static Values expand(ImplicitLocOpBuilder &b, AllGatherOp op) {
  return communicate(b, op, Collective::AllGather, op.getAxis(), [&] {
    return reduceCounts<arith::AddIOp>(b, op.getCounts());
  });
}

static Values expand(ImplicitLocOpBuilder &b, ReduceScatterOp op) {
  return communicate(b, op, Collective::ReduceScatter, op.getAxis(), [&] {
    return selectCount(b, op.getCounts(),
                       RankOp::create(b, b.getIndexType(), op.getAxis()));
  });
}

static Values expand(ImplicitLocOpBuilder &b, AllToAllOp op) {
  return communicate(b, op, Collective::AllToAll, Axis::All, [&] {
    return reduceCounts<arith::AddIOp>(b, op.getReceive());
  });
}

//===----------------------------------------------------------------------===//
// The placement
//===----------------------------------------------------------------------===//

namespace {
/// Where a slot's expert lies among the experts of the ranks at one `ep` index.
struct LocalSlot {
  Value isHeld, index;
};
} // namespace

static LocalSlot findSlot(ImplicitLocOpBuilder &b, MeshAttr mesh, Value id,
                          Value placement, Value epIndex) {
  int64_t experts = getWidth(placement);
  Value share = createIndex(b, mesh.getShare(experts, Axis::EP));
  Value last = createIndex(b, experts - 1);

  // Unsigned, a negative number is as far out of range as a large one.
  id = arith::IndexCastOp::create(b, b.getIndexType(), id);
  Value isValid = arith::CmpIOp::create(b, Predicate::ule, id, last);
  Value safeId = arith::MinUIOp::create(b, id, last);
  Value place = arith::IndexCastOp::create(
      b, b.getIndexType(), tensor::ExtractOp::create(b, placement, safeId));
  Value index =
      arith::SubIOp::create(b, place, arith::MulIOp::create(b, epIndex, share));
  Value isHere = arith::CmpIOp::create(b, Predicate::ult, index, share);
  return {arith::AndIOp::create(b, isValid, isHere), index};
}

static Values expand(ImplicitLocOpBuilder &b, LocalIdsOp op) {
  Value epIndex = RankOp::create(b, b.getIndexType(), Axis::EP);
  Type type = getElementTypeOrSelf(op.getType());
  return {tabulate(b, op.getType(), op.getIds(), [&](Value token, Value slot) {
    Value id = tensor::ExtractOp::create(b, op.getIds(), Values{token, slot});
    LocalSlot local =
        findSlot(b, MeshAttr::lookup(op), id, op.getPlacement(), epIndex);
    Value index = arith::IndexCastOp::create(b, type, local.index);
    return arith::SelectOp::create(b, local.isHeld, index,
                                   arith::ConstantIntOp::create(b, type, -1));
  })};
}

static Values expand(ImplicitLocOpBuilder &b, DestinationsOp op) {
  MeshAttr mesh = MeshAttr::lookup(op);
  Value ids = op.getIds();
  // A mask of all ones turns a rank's number into -1.
  Value needed = arith::ConstantIntOp::create(b, 0, 32);
  Value spared = arith::ConstantIntOp::create(b, -1, 32);
  Value initial =
      arith::SelectOp::create(b, op.getEverywhere(), needed, spared);

  auto findRank = [&](Value token, Value rank) -> Value {
    Value number = arith::IndexCastOp::create(b, b.getI32Type(), rank);
    if (!op.getPlacement())
      return number;
    Value epIndex =
        arith::DivUIOp::create(b, rank, createIndex(b, mesh.getTp()));
    auto visit = [&](OpBuilder &, Location, Value slot, ValueRange mask) {
      Value id = tensor::ExtractOp::create(b, ids, Values{token, slot});
      Value isHeld = findSlot(b, mesh, id, op.getPlacement(), epIndex).isHeld;
      Value next = arith::SelectOp::create(b, isHeld, needed, mask[0]);
      scf::YieldOp::create(b, next);
    };
    Value first = createIndex(b, 0), end = createIndex(b, getWidth(ids));
    auto slots =
        scf::ForOp::create(b, first, end, createIndex(b, 1), initial, visit);
    return arith::OrIOp::create(b, number, slots.getResult(0));
  };
  return {tabulate(b, op.getRanks().getType(), ids, findRank),
          tabulate(b, op.getWeights().getType(), ids, [&](Value, Value) {
            return arith::ConstantOp::create(b, b.getF32FloatAttr(1));
          })};
}

namespace {
struct ExpandShardingPass
    : moe::impl::ExpandShardingPassBase<ExpandShardingPass> {
  void runOnOperation() override {
    getOperation()->walk([](Operation *op) {
      TypeSwitch<Operation *>(op)
          .Case<AllGatherOp, AllReduceOp, AllToAllOp, DestinationsOp,
                LocalIdsOp, ReduceScatterOp>([](auto op) {
            ImplicitLocOpBuilder b(op.getLoc(), op);
            op->replaceAllUsesWith(expand(b, op));
            op.erase();
          })
          // Without those ops, the verifier could not tell what is partial.
          .Case([](func::FuncOp function) {
            for (unsigned i = 0; i < function.getNumArguments(); ++i)
              function.removeArgAttr(i, MoeDialect::kShardAttr);
            for (unsigned i = 0; i < function.getNumResults(); ++i)
              function.removeResultAttr(
                  i, StringAttr::get(function.getContext(),
                                     MoeDialect::kPartialAttr));
          });
    });
  }
};
} // namespace
