//===- Plan.h - A plan as ordinary tensors ----------------------*- C++ -*-===//

#ifndef MOE_LIB_CONVERSION_MOETOLINALG_PLAN_H
#define MOE_LIB_CONVERSION_MOETOLINALG_PLAN_H

#include "mlir/IR/Builders.h"
#include "moe/Dialect/Moe/IR/Moe.h"

namespace mlir::moe {

/// The values that replace a `!moe.plan`. `counts` and `ends` have an entry
/// after the last expert's, for the slots that belong to no expert.
struct Plan {
  /// Sorts the slots of `ids` by expert.
  static Plan create(ImplicitLocOpBuilder &b, Value ids, PlanType type);

  static SmallVector<Type> getTypes(PlanType type);
  static Plan fromValues(ValueRange values) {
    return {values[0], values[1], values[2], values[3], values[4]};
  }
  SmallVector<Value> getValues() const {
    return {rowOfSlot, counts, ends, busyExperts, numBusyExperts};
  }
  Value countRows(ImplicitLocOpBuilder &b) const;

  /// `[token, slot]` to a row.
  Value rowOfSlot;
  /// Expert `e` holds the `counts[e]` rows before row `ends[e]`.
  Value counts, ends;
  /// The experts that hold rows are the first `numBusyExperts` entries.
  Value busyExperts, numBusyExperts;
};

} // namespace mlir::moe

#endif // MOE_LIB_CONVERSION_MOETOLINALG_PLAN_H
