//===- Product.cpp - Matrix products in upstream ops ----------------------===//

#include "Product.h"

#include "Builders.h"
#include "Formats.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Codegen/Common/ScalarMath.h"

using namespace mlir;
using namespace mlir::moe;

namespace {
/// The rows that meet one matrix: those of an expert, or else all.
struct Run {
  static Run ofBusyExpert(ImplicitLocOpBuilder &b, const Plan &plan,
                          Value index) {
    Value expert = tensor::ExtractOp::create(b, plan.busyExperts, index);
    Value count = tensor::ExtractOp::create(b, plan.counts, expert);
    Value end = tensor::ExtractOp::create(b, plan.ends, expert);
    return {expert, arith::SubIOp::create(b, end, count), count};
  }

  Value getRows(ImplicitLocOpBuilder &b, Value rows) const {
    return expert ? Slice::rows(rows, first, count).extract(b) : rows;
  }
  Value getWeights(ImplicitLocOpBuilder &b, Value weights) const {
    return expert ? Slice::at(weights, expert).extract(b) : weights;
  }

  Value expert, first, count;
};
} // namespace

/// Replaces each run's rows of `sums` by what `update` makes of them.
static Value updateRuns(ImplicitLocOpBuilder &b, const Plan *plan, Value sums,
                        function_ref<Value(const Run &, Value)> update) {
  Run run;
  if (!plan)
    return update(run, sums);
  return createForall(
      b, {plan->numBusyExperts}, sums,
      [&](Value all, ValueRange index) {
        run = Run::ofBusyExpert(b, *plan, index[0]);
        return Slice::rows(all, run.first, run.count);
      },
      [&](Value rows, ValueRange) { return update(run, rows); });
}

/// Sets each run's `rows` to its vector of `table`.
static Value broadcastRuns(ImplicitLocOpBuilder &b, const Plan *plan,
                           Value table, Value rows) {
  return updateRuns(b, plan, rows, [&](const Run &run, Value own) {
    return createMap(
        b, Indexed(run.getWeights(b, table), {1}), own,
        [&](ValueRange in) { return convertFloat(b, in[0], in[1].getType()); });
  });
}

Value moe::createExpertLookup(ImplicitLocOpBuilder &b, Value table,
                              const Plan &plan) {
  Value rows =
      tensor::EmptyOp::create(b, {ShapedType::kDynamic, getWidth(table)},
                              getElementTypeOrSelf(table), plan.countRows(b));
  return broadcastRuns(b, &plan, table, createZeroed(b, rows));
}

static Value addPlainProduct(ImplicitLocOpBuilder &b, MatmulOpInterface op,
                             const Run &run, Value weights, Value sums) {
  Value inputs[] = {run.getRows(b, op.getInput()), weights};
  if (op.getTransposed())
    return linalg::MatmulOp::create(b, sums.getType(), inputs, sums)
        .getResult(0);
  return linalg::MatmulTransposeBOp::create(b, b.getLoc(), sums.getType(),
                                            inputs, sums)
      .getResult(0);
}

namespace {
/// A run's quantised matrix.
struct QuantizedMatrix {
  QuantizedMatrix(ImplicitLocOpBuilder &b, MatmulOpInterface op, const Run &run)
      : op(op), elements(run.getWeights(b, op.getWeights())),
        scales(run.getWeights(b, op.getScales())) {
    if (op.getChannelScales())
      channels = run.getWeights(b, op.getChannelScales());
  }

  /// Decodes `element`. `getIndex` gives its index along a dimension.
  SmallVector<Value> decode(ImplicitLocOpBuilder &b, Value element,
                            function_ref<Value(int)> getIndex);

  MatmulOpInterface op;
  Value elements, scales, channels;
};
} // namespace

SmallVector<Value> QuantizedMatrix::decode(ImplicitLocOpBuilder &b,
                                           Value element,
                                           function_ref<Value(int)> getIndex) {
  FormatAttr format = op.getFormatAttr();
  auto getBlock = [&](int dim, int64_t size) -> Value {
    if (cast<ShapedType>(scales.getType()).getDimSize(dim) == 1)
      return createIndex(b, 0);
    return arith::DivUIOp::create(b, getIndex(dim), createIndex(b, size));
  };
  SmallVector<Value> place = {
      getBlock(0, format.getBlockRows()),
      getBlock(1, format.getBlockColumns() / format.getPacking())};
  BlockValues block;
  if (channels)
    block.channelScale = tensor::ExtractOp::create(b, channels, place.front());
  if (format.hasZeroPoints()) {
    place.push_back(createIndex(b, 1));
    block.zeroPoint = tensor::ExtractOp::create(b, scales, place);
    place.back() = createIndex(b, 0);
  }
  block.scale = tensor::ExtractOp::create(b, scales, place);
  return decodeWeights(b, op, element, block);
}

/// `inputs` holds the rows that each weight of a byte meets.
static Value addDecodedProduct(ImplicitLocOpBuilder &b, MatmulOpInterface op,
                               ArrayRef<Value> inputs, const Run &run,
                               Value sums) {
  enum Loop : unsigned { kRow, kColumn, kDepth };
  SmallVector<Indexed> operands;
  for (Value input : inputs)
    operands.push_back({run.getRows(b, input), {kRow, kDepth}});
  QuantizedMatrix matrix(b, op, run);
  operands.push_back({matrix.elements, {kColumn, kDepth}});
  return createContraction(b, operands, sums, [&](ValueRange in) {
    SmallVector<Value> weights =
        matrix.decode(b, in[inputs.size()], [&](int dim) {
          return linalg::IndexOp::create(b, kColumn + dim);
        });
    Value sum = in.back();
    for (auto [input, weight] : llvm::zip(in, weights))
      sum = arith::AddFOp::create(b, sum,
                                  arith::MulFOp::create(b, input, weight));
    return sum;
  });
}

/// Returns a run's transposed weights in the input's type. A vector of them
/// would span several scales, so they are not decoded as they are multiplied.
static Value expandWeights(ImplicitLocOpBuilder &b, MatmulOpInterface op,
                           const Run &run) {
  QuantizedMatrix matrix(b, op, run);
  Type type = getElementTypeOrSelf(op.getInput());
  int64_t depth = getWidth(op.getInput());
  Value packing = createIndex(b, op.getFormatAttr().getPacking());
  auto expandRow = [&](Value row, ValueRange k) {
    auto expand = [&](Value index, ValueRange carried) -> SmallVector<Value> {
      Value place[] = {k[0], index}, updated = carried[0];
      Value column = arith::MulIOp::create(b, index, packing);
      for (Value weight : matrix.decode(
               b, tensor::ExtractOp::create(b, matrix.elements, place),
               [&](int dim) { return place[dim]; })) {
        updated = tensor::InsertOp::create(b, convertFloat(b, weight, type),
                                           updated, column);
        column = arith::AddIOp::create(b, column, createIndex(b, 1));
      }
      return {updated};
    };
    return createFor(b, createIndex(b, getWidth(matrix.elements)), row,
                     expand)[0];
  };
  int64_t shape[] = {depth, getWidth(op->getResult(0))};
  return createForall(b, {b.getIndexAttr(depth)},
                      tensor::EmptyOp::create(b, shape, type), Slice::at,
                      expandRow);
}

/// The experts take turns, so that only one matrix is expanded at a time.
static Value addExpandedProduct(ImplicitLocOpBuilder &b, MatmulOpInterface op,
                                const Plan *plan, Value sums) {
  if (!plan)
    return addPlainProduct(b, op, {}, expandWeights(b, op, {}), sums);
  auto addRun = [&](Value index, ValueRange all) -> SmallVector<Value> {
    Run run = Run::ofBusyExpert(b, *plan, index);
    Slice rows = Slice::rows(all[0], run.first, run.count);
    Value weights = expandWeights(b, op, run);
    return {
        rows.insert(b, addPlainProduct(b, op, run, weights, rows.extract(b)))};
  };
  return createFor(b, plan->numBusyExperts, sums, addRun)[0];
}

Value moe::createProduct(ImplicitLocOpBuilder &b, MatmulOpInterface op,
                         const Plan *plan) {
  Value result = op->getResult(0);
  bool expands = op.getFormatAttr() && op.getTransposed();
  SmallVector<Value> inputs;
  if (op.getFormatAttr() && !expands)
    inputs = prepareInput(b, op);
  Value sums = createZeroed(
      b, createEmptyRows(b, op.getInput(), getWidth(result), b.getF32Type()));
  // In a loop of its own, so that the product's loop can be split by columns.
  if (op.getBias())
    sums = broadcastRuns(b, plan, op.getBias(), sums);
  auto addRun = [&](const Run &run, Value rows) {
    return op.getFormatAttr()
               ? addDecodedProduct(b, op, inputs, run, rows)
               : addPlainProduct(b, op, run, run.getWeights(b, op.getWeights()),
                                 rows);
  };
  sums = expands ? addExpandedProduct(b, op, plan, sums)
                 : updateRuns(b, plan, sums, addRun);
  return createRounded(b, sums, getElementTypeOrSelf(result));
}

Value moe::createOuterProduct(ImplicitLocOpBuilder &b, OuterProductOp op,
                              const Plan *plan) {
  auto add = [&](Value lhs, Value rhs, Value sums) {
    return linalg::MatmulTransposeAOp::create(b, b.getLoc(), sums.getType(),
                                              ValueRange{lhs, rhs}, sums)
        .getResult(0);
  };
  auto addRun = [&](const Run &run, Value sums) {
    return add(run.getRows(b, op.getLhs()), run.getRows(b, op.getRhs()), sums);
  };
  RankedTensorType type = op.getType();
  Value sums = createZeroed(
      b, tensor::EmptyOp::create(b, type.getShape(), b.getF32Type()));
  if (!plan) {
    sums = addRun({}, sums);
  } else if (type.getRank() == 2) {
    Value last = createIndex(b, op.getPlan().getType().getNumExperts() - 1);
    sums = addRun({last, createIndex(b, 0),
                   tensor::ExtractOp::create(b, plan->ends, last)},
                  sums);
  } else {
    Run run;
    sums = createForall(
        b, {plan->numBusyExperts}, sums,
        [&](Value all, ValueRange index) {
          run = Run::ofBusyExpert(b, *plan, index[0]);
          return Slice::at(all, run.expert);
        },
        [&](Value matrix, ValueRange) { return addRun(run, matrix); });
  }
  if (type.getElementType().isF32())
    return sums;
  return createMap(b, {sums}, tensor::EmptyOp::create(b, type, ValueRange()),
                   [&](ValueRange in) {
                     return convertFloat(b, in[0], type.getElementType());
                   });
}
