//===- Plan.cpp - A plan as ordinary tensors ------------------------------===//

#include "Plan.h"

#include "Builders.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::moe;

SmallVector<Type> Plan::getTypes(PlanType type) {
  Type index = IndexType::get(type.getContext());
  Type perBucket = RankedTensorType::get({type.getNumExperts() + 1}, index);
  return {RankedTensorType::get({ShapedType::kDynamic, type.getTopK()}, index),
          perBucket, perBucket,
          RankedTensorType::get({type.getNumExperts()}, index), index};
}

Value Plan::countRows(ImplicitLocOpBuilder &b) const {
  return arith::MulIOp::create(b, createRowCount(b, rowOfSlot),
                               createIndex(b, getWidth(rowOfSlot)));
}

namespace {
/// One slot of one token, and the expert that it counts for.
struct Slot {
  Value token, slot, bucket;
};
} // namespace

/// Visits the slots in order. An invalid id is in the bucket `numExperts`.
static SmallVector<Value>
forEachSlot(ImplicitLocOpBuilder &b, Value ids, Value numExperts,
            ValueRange carried,
            function_ref<SmallVector<Value>(Slot, ValueRange)> body) {
  Value topK = createIndex(b, getWidth(ids));
  return createFor(
      b, createRowCount(b, ids), carried, [&](Value token, ValueRange outer) {
        return createFor(b, topK, outer, [&](Value slot, ValueRange inner) {
          Value id = arith::IndexCastOp::create(
              b, b.getIndexType(),
              tensor::ExtractOp::create(b, ids, ValueRange{token, slot}));
          // A negative id is a huge unsigned one.
          Value bucket = arith::MinUIOp::create(b, id, numExperts);
          return body({token, slot, bucket}, inner);
        });
      });
}

Plan Plan::create(ImplicitLocOpBuilder &b, Value ids, PlanType type) {
  auto createTable = [&](int64_t size) -> Value {
    return tensor::EmptyOp::create(b, ArrayRef(size), b.getIndexType());
  };
  Value zero = createIndex(b, 0);
  Value one = createIndex(b, 1);
  Value numExperts = createIndex(b, type.getNumExperts());
  Plan plan;

  Value noCounts = createZeroed(b, createTable(type.getNumExperts() + 1));
  plan.counts = forEachSlot(
      b, ids, numExperts, noCounts,
      [&](Slot slot, ValueRange counts) -> SmallVector<Value> {
        Value count = tensor::ExtractOp::create(b, counts[0], slot.bucket);
        Value next = arith::AddIOp::create(b, count, one);
        return {tensor::InsertOp::create(b, next, counts[0], slot.bucket)};
      })[0];

  SmallVector<Value> scan =
      createFor(b, numExperts, {createTable(type.getNumExperts() + 1), zero},
                [&](Value expert, ValueRange carried) -> SmallVector<Value> {
                  Value starts = carried[0], total = carried[1];
                  Value count =
                      tensor::ExtractOp::create(b, plan.counts, expert);
                  return {tensor::InsertOp::create(b, total, starts, expert),
                          arith::AddIOp::create(b, total, count)};
                });
  Value starts = tensor::InsertOp::create(b, scan[1], scan[0], numExperts);

  // Handing out an expert's rows moves its cursor from its start to its end.
  SmallVector<Value> placed = forEachSlot(
      b, ids, numExperts,
      {starts, createEmptyRows(b, ids, type.getTopK(), b.getIndexType())},
      [&](Slot slot, ValueRange carried) -> SmallVector<Value> {
        Value cursors = carried[0], rowOfSlot = carried[1];
        Value row = tensor::ExtractOp::create(b, cursors, slot.bucket);
        Value next = arith::AddIOp::create(b, row, one);
        return {tensor::InsertOp::create(b, next, cursors, slot.bucket),
                tensor::InsertOp::create(b, row, rowOfSlot,
                                         ValueRange{slot.token, slot.slot})};
      });
  plan.ends = placed[0];
  plan.rowOfSlot = placed[1];

  // An idle expert is overwritten by the next one.
  SmallVector<Value> busy =
      createFor(b, numExperts, {createTable(type.getNumExperts()), zero},
                [&](Value expert, ValueRange carried) -> SmallVector<Value> {
                  Value list = carried[0], length = carried[1];
                  Value count =
                      tensor::ExtractOp::create(b, plan.counts, expert);
                  Value growth = arith::MinUIOp::create(b, count, one);
                  return {tensor::InsertOp::create(b, expert, list, length),
                          arith::AddIOp::create(b, length, growth)};
                });
  plan.busyExperts = busy[0];
  plan.numBusyExperts = busy[1];
  return plan;
}
