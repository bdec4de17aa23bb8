//===- KernelOperands.cpp - The types that kernels take -------------------===//

#include "KernelOperands.h"

#include "mlir/IR/TypeUtilities.h"
#include "moe/Dialect/MoeGPU/IR/MatmulGenerator.h"

using namespace mlir;
using namespace mlir::moegpu;

namespace {
/// In an expected shape: any size, and any that is static and positive.
constexpr int64_t kRows = ShapedType::kDynamic;
constexpr int64_t kAny = -1;

/// Kernels index a row with 32 bits.
constexpr int64_t kMaxSize = int64_t{1} << 30;

using Shape = SmallVector<int64_t, 3>;
using Elements = SmallVector<Type, 8>;

/// Checks one operand after another, and reports only the first that is wrong.
class Checker {
public:
  /// `op` has `required` operands ahead of its optional ones, and `outputs`
  /// behind them.
  template <typename OpT>
  Checker(OpT op, size_t required, size_t outputs = 1) : op(op), b(op) {
    if (op->template hasTrait<OpTrait::AttrSizedOperandSegments>())
      status = moe::verifyRequiredOperands(op, required, outputs);
  }

  bool hasFailed() const { return failed(status); }
  LogicalResult finish() const { return status; }

  /// Checks `operand` unless it is null. Returns its last size, or `kAny`.
  int64_t expect(StringRef name, Value operand, const Shape &shape,
                 const Elements &elements);

  void expectAtMost(StringRef what, int64_t value, int64_t limit) {
    if (!hasFailed() && value > limit)
      status = op->emitOpError()
               << what << " is " << value << ", but can be at most " << limit;
  }

  /// Checks the values that a body takes for each element of `width` columns.
  void expectBroadcast(ValueRange inputs, int64_t width,
                       std::optional<moe::Gating> gating = std::nullopt);

private:
  Operation *op;
  Builder b;
  LogicalResult status = success();

public:
  const Type i32 = b.getI32Type();
  const Type f32 = b.getF32Type();
  const Type e4m3 = b.getType<Float8E4M3FNType>();
  const Type e8m0 = b.getType<Float8E8M0FNUType>();
  const Type byte = b.getI8Type();
  const Elements ids = {i32, b.getI64Type()};
  const Elements halves = {b.getBF16Type(), b.getF16Type()};
  const Elements floats = {halves[0], halves[1], f32};
};
} // namespace

int64_t Checker::expect(StringRef name, Value operand, const Shape &shape,
                        const Elements &elements) {
  if (hasFailed() || !operand)
    return kAny;
  auto type = cast<ShapedType>(operand.getType());
  auto fits = [](int64_t size, int64_t expected) {
    if (expected == kAny)
      return size > 0 && size <= kMaxSize;
    return expected == kRows || size == expected;
  };
  if (llvm::is_contained(elements, type.getElementType()) &&
      llvm::equal(type.getShape(), shape, fits))
    return type.getShape().back();

  InFlightDiagnostic error = op->emitOpError();
  error << "'" << name << "' is " << type << ", but must have the shape ";
  llvm::interleave(
      shape,
      [&](int64_t size) {
        error << (size == kRows  ? "?"
                  : size == kAny ? "N"
                                 : std::to_string(size));
      },
      [&] { error << "x"; });
  error << " and hold one of " << ArrayRef(elements);
  status = error;
  return kAny;
}

void Checker::expectBroadcast(ValueRange inputs, int64_t width,
                              std::optional<moe::Gating> gating) {
  for (Value input : inputs) {
    ArrayRef<int64_t> shape = cast<ShapedType>(input.getType()).getShape();
    bool isColumn = shape.size() == 2 && shape.back() == 1;
    int64_t own =
        shape.empty() ? width : width * countArguments(input, gating, width);
    expect("inputs", input,
           shape.size() == 1 ? Shape{own} : Shape{kRows, isColumn ? 1 : own},
           floats);
  }
}

//===----------------------------------------------------------------------===//
// Routing and ordering
//===----------------------------------------------------------------------===//

template <typename OpT>
static LogicalResult verifyRouting(OpT op) {
  Checker is(op, 1, op.getNumDpsInits());
  if (is.hasFailed())
    return failure();
  int64_t experts =
      is.expect("logits", op.getLogits(), {kRows, kAny}, is.floats);
  int64_t topK = is.expect("ids", op.getIds(), {kRows, kAny}, is.ids);
  is.expect("bias", op.getBias(), {experts}, is.floats);
  is.expect("given", op.getGiven(), {kRows, topK}, is.ids);
  is.expect("weights", op.getWeights(), {kRows, topK}, {is.f32});
  is.expectAtMost("the expert count", experts, kMaxExperts);
  is.expectAtMost("top-k", topK, experts);
  moe::GroupsAttr groups = op.getRouting().getGroups();
  return groups && !is.hasFailed() ? groups.verifyFor(op, experts, topK)
                                   : is.finish();
}

template <typename OpT>
static LogicalResult verifyPlan(OpT op) {
  Checker is(op, 1, op.getNumDpsInits());
  if (is.hasFailed())
    return failure();
  int64_t topK = is.expect("ids", op.getIds(), {kRows, kAny}, is.ids);
  is.expect("expert_map", op.getExpertMap(), {kAny}, {is.i32});
  if (op.getPadding() && moe::hasDynamicRows(op.getPadding()))
    is.expect("padding", op.getPadding(), {kRows}, {is.byte});
  else
    is.expect("padding", op.getPadding(), {1}, {is.i32});
  int64_t experts = is.expect("counts", op.getCounts(), {kAny}, {is.i32});
  is.expect("positions", op.getPositions(), {kRows, topK}, {is.i32});
  is.expect("sources", op.getSources(), {kRows}, {is.i32});
  is.expect("tiles", op.getTiles(), {kRows, kTileWidth}, {is.i32});
  is.expect("scratch", op.getScratch(), {kAny, kAny}, {is.i32});
  is.expectAtMost("the expert count", experts, kMaxExperts);
  return is.finish();
}

LogicalResult RouteOp::verify() { return verifyRouting(*this); }

LogicalResult OrderOp::verify() { return verifyPlan(*this); }

LogicalResult RouteAndOrderOp::verify() {
  return failure(failed(verifyRouting(*this)) || failed(verifyPlan(*this)));
}

//===----------------------------------------------------------------------===//
// Computing rows
//===----------------------------------------------------------------------===//

LogicalResult CopyOp::verify() {
  Checker is(*this, 1);
  Elements elements = {is.e4m3, is.e8m0, is.byte};
  llvm::append_range(elements, llvm::concat<const Type>(is.floats, is.ids));
  Shape shape = {kRows, kAny};
  if (getInput().getType().getRank() == 3 && !getSources())
    shape = {kAny, kAny, kAny};
  int64_t width = is.expect("input", getInput(), shape, elements);
  int64_t padded = is.expect("output", getOutput(), shape,
                             {getElementTypeOrSelf(getInput())});
  is.expect("sources", getSources(), {kRows}, {is.i32});
  is.expectAtMost("the input's width", width, padded);
  return is.finish();
}

LogicalResult ScatterOp::verify() {
  Checker is(*this, 3);
  int64_t width = is.expect("input", getInput(), {kRows, kAny}, is.floats);
  int64_t topK =
      is.expect("positions", getPositions(), {kRows, kAny}, {is.i32});
  is.expect("weights", getWeights(), {kRows, topK}, is.floats);
  is.expect("output", getOutput(), {kRows, width}, is.floats);
  return is.finish();
}

LogicalResult moegpu::verifyOperands(EncodeOp op) {
  Checker is(op, 1);
  is.expect("input", op.getInput(), {kRows, kAny},
            {op.getEncoding().getElement()});
  is.expect("scale", op.getScale(), {1}, {is.f32});
  is.expect("output", op.getOutput(), {kRows, kAny},
            {getElementTypeOrSelf(op.getOutput())});
  return is.finish();
}

LogicalResult MapOp::verify() {
  if (getInputs().empty())
    return emitOpError() << "needs an input";
  Checker is(*this, 0);
  int64_t width = is.expect("output", getOutput(), {kRows, kAny}, is.floats);
  is.expectBroadcast(getInputs(), width, getGating());
  return is.finish();
}

LogicalResult CombineOp::verify() {
  Checker is(*this, 2);
  if (is.hasFailed())
    return failure();
  int64_t width = is.expect("rows", getRows(), {kRows, kAny}, is.floats);
  int64_t topK =
      is.expect("positions", getPositions(), {kRows, kAny}, {is.i32});
  is.expect("weights", getWeights(), {kRows, topK}, is.floats);
  is.expect("output", getOutput(), {kRows, width}, is.floats);
  is.expectBroadcast(getInputs(), width);
  return is.finish();
}

LogicalResult moegpu::verifyOperands(MatmulOp op) {
  Checker is(op, 2, /*outputs=*/0);
  if (is.hasFailed())
    return failure();
  size_t outputs = op.getOutputs().size();
  if (outputs == 0 || outputs != op.getEpilogues().size() ||
      (outputs > 1 && op.getEncoding()))
    return op.emitOpError() << "needs an output for each epilogue: one if it "
                               "encodes, and otherwise at least one";
  Elements input = is.halves, weights = {getElementTypeOrSelf(op.getInput())};
  Elements scales = weights;
  moe::FormatAttr format =
      op.getFormat() ? op.getFormatAttr() : op.getExpandedAttr();
  if (format) {
    weights = {format.getStorageType()};
    scales = {format.getScaleType(scales.front())};
    if (quantizesInput(op.getFormatAttr(), op))
      input = {is.e4m3};
  }
  int64_t depth = is.expect("input", op.getInput(), {kRows, kAny}, input);
  is.expect("output", op.getOutput(), {kRows, kAny},
            op.getEncoding() ? Elements{getElementTypeOrSelf(op.getOutput())}
                             : is.floats);
  is.expect("tiles", op.getTiles(), {kRows, kTileWidth}, {is.i32});
  is.expect("sources", op.getSources(), {kRows}, {is.i32});
  is.expect("output_scale", op.getOutputScale(), {1}, {is.f32});
  if (is.hasFailed())
    return failure();

  for (Value output : op.getOutputs().drop_front())
    is.expect("outputs", output, {kRows, op.getColumns()}, is.floats);
  is.expectBroadcast(op.getInputs(), op.getColumns(), op.getGating());

  // Padding leaves the other sizes open.
  Shape matrix = {op.getWeightRows(), format ? kAny : depth};
  if (op.getTransposed())
    matrix = {kAny, kAny};
  auto perExpert = [&](Shape shape) {
    if (op.getTiles())
      shape.insert(shape.begin(), kAny);
    return shape;
  };
  is.expect("weights", op.getWeights(), perExpert(matrix), weights);
  is.expect("shared_weights", op.getSharedWeights(), matrix, weights);
  if (ValueRange extension = op.getExtension(); !extension.empty()) {
    if (extension.size() != 2 || format || op.getSharedWeights())
      return op.emitOpError()
             << "can be extended by one input and its weights, "
                "if it has no format and no shared expert";
    int64_t rank = is.expect("extension", extension[0], {kRows, kAny}, weights);
    is.expect("extension", extension[1],
              perExpert(op.getTransposed() ? matrix
                                           : Shape{op.getWeightRows(), rank}),
              weights);
  }
  is.expect("bias", op.getBias(), perExpert({op.getWeightRows()}), is.floats);
  if (format) {
    is.expect("scales", op.getScales(), perExpert({kAny, kAny}), scales);
    is.expect("shared_scales", op.getSharedScales(), {kAny, kAny}, scales);
  }
  is.expect("channel_scales", op.getChannelScales(),
            perExpert({op.getExpanded() ? kAny : op.getWeightRows()}),
            {is.f32});
  is.expect("shared_channel_scales", op.getSharedChannelScales(),
            {op.getWeightRows()}, {is.f32});
  bool hasChannels = format && format.hasChannelScales();
  if (hasChannels != !!op.getChannelScales() ||
      (hasChannels && op.getSharedWeights()) != !!op.getSharedChannelScales())
    return op.emitOpError()
           << "needs channel scales if its format has them, and otherwise none";
  is.expectAtMost("the counter", op.getCounter().value_or(0), kTileWidth - 1);
  return is.finish();
}

LogicalResult OuterProductOp::verify() {
  Checker is(*this, 2);
  if (is.hasFailed())
    return failure();
  int64_t height = is.expect("lhs", getLhs(), {kRows, kAny}, is.halves);
  int64_t width = is.expect("rhs", getRhs(), {kRows, kAny},
                            {getElementTypeOrSelf(getLhs())});
  bool isStack = getOffsets() && getOutput().getType().getRank() == 3;
  is.expect("output", getOutput(), Shape(2 + isStack, kAny), is.floats);
  if (is.hasFailed())
    return failure();
  if (height % kVectorElements != 0 || width % kVectorElements != 0 ||
      ((getLhsSources() || getRhsSources()) && !getOffsets()))
    return emitOpError()
           << "needs rows of whole vectors, and offsets to gather them";
  is.expectAtMost("the output's height", getHeight(), height);
  is.expectAtMost("the output's width", getColumns(), width);
  is.expect("lhs_sources", getLhsSources(), {kRows}, {is.i32});
  is.expect("rhs_sources", getRhsSources(), {kRows}, {is.i32});
  is.expect("offsets", getOffsets(), {getNumMatrices() + 1}, {is.i32});
  return is.finish();
}
