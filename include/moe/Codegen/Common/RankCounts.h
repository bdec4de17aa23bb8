//===- RankCounts.h - Arithmetic on a count for each rank -------*- C++ -*-===//

#ifndef MOE_CODEGEN_COMMON_RANKCOUNTS_H
#define MOE_CODEGEN_COMMON_RANKCOUNTS_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Builders.h"

namespace mlir::moe {

/// Joins `counts`, of which there is at least one, by the binary op `OpT`.
template <typename OpT>
Value reduceCounts(ImplicitLocOpBuilder &b, ValueRange counts) {
  Value result = counts.front();
  for (Value count : counts.drop_front())
    result = b.createOrFold<OpT>(result, count);
  return result;
}

/// Returns `counts[index]`.
inline Value selectCount(ImplicitLocOpBuilder &b, ValueRange counts,
                         Value index) {
  Value result = counts.front();
  for (size_t i = 1; i < counts.size(); ++i) {
    Value isChosen =
        arith::CmpIOp::create(b, arith::CmpIPredicate::eq, index,
                              arith::ConstantIndexOp::create(b, i));
    result = arith::SelectOp::create(b, isChosen, counts[i], result);
  }
  return result;
}

} // namespace mlir::moe

#endif // MOE_CODEGEN_COMMON_RANKCOUNTS_H
