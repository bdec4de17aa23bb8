//===- ProductBody.h - A product's factors, on vectors ----------*- C++ -*-===//

#ifndef MOE_LIB_CONVERSION_LINALGTOVECTOR_PRODUCTBODY_H
#define MOE_LIB_CONVERSION_LINALGTOVECTOR_PRODUCTBODY_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/IRMapping.h"

#include <array>
#include <optional>

namespace mlir::moe {

/// The f32 values in an AVX2 register.
constexpr int64_t kLanes = 8;

/// The body of an op on buffers that adds `f(m, k) * g(n, k)` to the f32
/// `result[m, n]`, once or several times. A factor may be any elementwise
/// function of the inputs, such as one that decodes a weight.
class ProductBody {
public:
  enum Loop : unsigned { kRow, kColumn, kDepth };

  struct Term {
    Value rowFactor, columnFactor;
  };

  /// A place in the loops, and the `lanes - 1` that follow along `laneLoop`.
  struct Point {
    std::array<Value, 3> indices;
    int64_t lanes;
    IRMapping known = {};
  };

  static std::optional<ProductBody> match(linalg::LinalgOp op);

  /// Computes a factor at `point`, as a vector.
  Value evaluate(ImplicitLocOpBuilder &b, Value factor, Point &point);

  linalg::LinalgOp op;
  SmallVector<Term> terms;
  /// The input that the columns index.
  Value weights;
  /// The loop along which the weights are contiguous.
  Loop laneLoop = kDepth;

private:
  bool isInside(Value value) { return value.getParentBlock() == op.getBlock(); }
  SmallVector<unsigned> getLoops(OpOperand &input);
  bool isStreamable(OpOperand &input);
  std::optional<unsigned> findLoops(Value value);
  std::optional<unsigned> computeLoops(Value value);
  LogicalResult addTerms(Value sum);
  Value compute(ImplicitLocOpBuilder &b, Value value, Point &point);

  DenseMap<Value, std::optional<unsigned>> knownLoops;
};

} // namespace mlir::moe

#endif // MOE_LIB_CONVERSION_LINALGTOVECTOR_PRODUCTBODY_H
