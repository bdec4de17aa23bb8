//===- Quantize.cpp - Writing quantised rows ------------------------------===//

#include "Lowering.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "moe/Codegen/Common/ScalarMath.h"

using namespace mlir;
using namespace mlir::moegpu;

static Value constant(TileBuilder &b, float value) {
  return arith::ConstantOp::create(b, b.getF32FloatAttr(value));
}

/// Refines `quotient` to `dividend / divisor` by one step of Newton's. A full
/// division would take longer than the rest of the quantisation.
static Value refine(TileBuilder &b, Value quotient, Value dividend,
                    Value divisor, Value reciprocal) {
  Value remainder = math::FmaOp::create(b, arith::NegFOp::create(b, divisor),
                                        quotient, dividend);
  return math::FmaOp::create(b, remainder, reciprocal, quotient);
}

static Value invert(TileBuilder &b, Value scale) {
  Value rough = NVVM::RcpApproxFtzF32Op::create(b, b.getF32Type(), scale);
  return refine(b, rough, constant(b, 1), scale, rough);
}

/// Returns the scale of the group that holds `values`.
static Value findScale(TileBuilder &b, ArrayRef<Value> values,
                       QuantizationAttr quantization) {
  Value largest = constant(b, moe::FormatAttr::kMinMagnitude);
  for (Value value : values)
    largest =
        arith::MaxNumFOp::create(b, largest, math::AbsFOp::create(b, value));
  for (int lanes = 1; lanes < quantization.getGroup() / kVectorElements;
       lanes *= 2) {
    Value other = NVVM::ShflOp::create(b, b.getF32Type(), b.i32(-1), largest,
                                       b.i32(lanes), b.i32(kWarpSize - 1),
                                       NVVM::ShflKind::bfly, UnitAttr());
    largest = arith::MaxNumFOp::create(b, largest, other);
  }

  constexpr float kLargest = moe::FormatAttr::kMaxE4M3;
  Value reciprocal = constant(b, 1 / kLargest);
  Value scale = refine(b, arith::MulFOp::create(b, largest, reciprocal),
                       largest, constant(b, kLargest), reciprocal);
  if (!quantization.getPow2())
    return scale;
  constexpr int kFraction = (1 << 23) - 1;
  Int bits = b(arith::BitcastOp::create(b, b.getI32Type(), scale));
  return arith::BitcastOp::create(b, b.getF32Type(),
                                  (bits + kFraction) & ~kFraction);
}

static Replacement lowerStoreQuantized(TileBuilder &b, StoreQuantizedOp op,
                                       Operands<StoreQuantizedOp> operands) {
  QuantizationAttr quantization = op.getQuantization();
  Int column = b(operands.getColumn().front());
  Value vector = operands.getValues().front();
  if (quantization.getWidth() != quantization.getValueBytes())
    vector = arith::SelectOp::create(b, column < quantization.getWidth(),
                                     vector, b.zero(vector.getType()));
  SmallVector<Value> values;
  for (int i = 0; i < kVectorElements; ++i)
    values.push_back(moe::convertFloat(
        b, vector::ExtractOp::create(b, vector, i), b.getF32Type()));

  Value scale = findScale(b, values, quantization);
  if (op.getScale())
    scale = moe::halveDownTo(b, operands.getScale().front(), scale);
  Value factor = invert(b, scale);
  SmallVector<Value> pairs;
  for (int i = 0; i < kVectorElements; i += 2)
    pairs.push_back(NVVM::ConvertF32x2ToF8x2Op::create(
        b, b.getI16Type(), arith::MulFOp::create(b, values[i + 1], factor),
        arith::MulFOp::create(b, values[i], factor), NVVM::FPRoundingMode::RN,
        NVVM::SaturationMode::SATFINITE, /*relu=*/false,
        b.getType<Float8E4M3FNType>()));
  Value bytes = vector::FromElementsOp::create(
      b, VectorType::get(kVectorElements / 2, b.getI16Type()), pairs);

  auto [matrix, pitch] = b.addressMatrix(operands.getOutput().front());
  Value row = b.offset(matrix, b(operands.getRow().front()).toI64() * pitch);
  Int isInside =
      b(operands.getInside().front()) & (column < quantization.getValueBytes());
  b.when(isInside, [&] {
    LLVM::StoreOp::create(b, bytes, b.offset(row, column), kVectorElements);
  });
  Int place = column / quantization.getGroup() * kScaleBytes +
              quantization.getValueBytes();
  b.when(isInside & (column % quantization.getGroup() == 0), [&] {
    LLVM::StoreOp::create(b, scale, b.offset(row, place), kScaleBytes);
  });
  return {};
}

void moegpu::populateQuantizePatterns(RewritePatternSet &patterns,
                                      const TypeConverter &converter) {
  addLowering(patterns, converter, lowerStoreQuantized);
}
