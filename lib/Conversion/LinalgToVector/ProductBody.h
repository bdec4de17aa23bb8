//===- ProductBody.h - A product's factors, on vectors ----------*- C++ -*-===//

#ifndef MOE_LIB_CONVERSION_LINALGTOVECTOR_PRODUCTBODY_H
#define MOE_LIB_CONVERSION_LINALGTOVECTOR_PRODUCTBODY_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/IRMapping.h"

#include <array>
#include <optional>

namespace mlir::moe {

/// The f32 values in a register.
constexpr int64_t kAVX2Lanes = 8;
constexpr int64_t kAVX512Lanes = 16;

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
    /// The start of its block along the depth.
    Value block;
    IRMapping known = {};
  };

  static std::optional<ProductBody> match(linalg::LinalgOp op, int64_t lanes);

  /// Whether all factors are widened from bf16, and lie in pairs along the
  /// depth.
  bool multipliesPairs() const;

  /// Takes from the only term's column factor a scale that stays the same for a
  /// block, and returns it. Returns null if there is none.
  Value factorOutScale();

  /// Computes a factor at `point`, as a vector.
  Value evaluate(ImplicitLocOpBuilder &b, Value factor, Point &point);

  /// Likewise, but a function of 4 bits is computed for their 16 values, once
  /// for each block, and then looked up. That takes AVX-512.
  Value lookUp(ImplicitLocOpBuilder &b, Value factor, Point &point);

  linalg::LinalgOp op;
  SmallVector<Term> terms;
  /// The input that the columns index.
  Value weights;
  /// The loop along which the weights are contiguous.
  Loop laneLoop = kDepth;
  int64_t lanes;
  /// The depth for which all scales stay the same, or 0 for all of it.
  int64_t blockDepth = 0;

private:
  bool isInside(Value value) { return value.getParentBlock() == op.getBlock(); }
  SmallVector<unsigned> getLoops(OpOperand &input);
  bool isStreamable(OpOperand &input);
  std::optional<unsigned> findLoops(Value value);
  std::optional<unsigned> computeLoops(Value value);
  void findVaryingInputs(Value value, SetVector<Value> &inputs);
  LogicalResult addTerms(Value sum);
  Value compute(ImplicitLocOpBuilder &b, Value value, Point &point);

  DenseMap<Value, std::optional<unsigned>> knownLoops;
};

} // namespace mlir::moe

#endif // MOE_LIB_CONVERSION_LINALGTOVECTOR_PRODUCTBODY_H
