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
        run.expert = tensor::ExtractOp::create(b, plan->busyExperts, index);
        run.count = tensor::ExtractOp::create(b, plan->counts, run.expert);
        Value end = tensor::ExtractOp::create(b, plan->ends, run.expert);
        run.first = arith::SubIOp::create(b, end, run.count);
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
  Value count = arith::MulIOp::create(b, createRowCount(b, plan.rowOfSlot),
                                      createIndex(b, getWidth(plan.rowOfSlot)));
  Value rows =
      tensor::EmptyOp::create(b, {ShapedType::kDynamic, getWidth(table)},
                              getElementTypeOrSelf(table), count);
  return broadcastRuns(b, &plan, table, createZeroed(b, rows));
}

static Value addPlainProduct(ImplicitLocOpBuilder &b, MatmulOpInterface op,
                             const Run &run, Value sums) {
  Value inputs[] = {run.getRows(b, op.getInput()),
                    run.getWeights(b, op.getWeights())};
  if (op.getTransposed())
    return linalg::MatmulOp::create(b, sums.getType(), inputs, sums)
        .getResult(0);
  return linalg::MatmulTransposeBOp::create(b, b.getLoc(), sums.getType(),
                                            inputs, sums)
      .getResult(0);
}

/// `inputs` holds the rows that each weight of a byte meets.
static Value addDecodedProduct(ImplicitLocOpBuilder &b, MatmulOpInterface op,
                               ArrayRef<Value> inputs, const Run &run,
                               Value sums) {
  enum Loop : unsigned { kRow, kColumn, kDepth };
  SmallVector<Indexed> operands;
  for (Value input : inputs)
    operands.push_back({run.getRows(b, input), {kRow, kDepth}});
  operands.push_back({run.getWeights(b, op.getWeights()), {kColumn, kDepth}});
  Value scales = run.getWeights(b, op.getScales());
  Value channels = op.getChannelScales();
  if (channels)
    channels = run.getWeights(b, channels);

  FormatAttr format = op.getFormatAttr();
  auto getBlock = [&](Loop loop, int64_t dim, int64_t size) -> Value {
    if (cast<ShapedType>(scales.getType()).getDimSize(dim) == 1)
      return createIndex(b, 0);
    return arith::DivUIOp::create(b, linalg::IndexOp::create(b, loop),
                                  createIndex(b, size));
  };
  return createContraction(b, operands, sums, [&](ValueRange in) {
    SmallVector<Value> place = {
        getBlock(kColumn, 0, format.getBlockRows()),
        getBlock(kDepth, 1, format.getBlockColumns() / format.getPacking())};
    BlockValues block;
    if (channels)
      block.channelScale =
          tensor::ExtractOp::create(b, channels, place.front());
    if (format.hasZeroPoints()) {
      place.push_back(createIndex(b, 1));
      block.zeroPoint = tensor::ExtractOp::create(b, scales, place);
      place.back() = createIndex(b, 0);
    }
    block.scale = tensor::ExtractOp::create(b, scales, place);
    SmallVector<Value> weights = decodeWeights(b, op, in[inputs.size()], block);
    Value sum = in.back();
    for (auto [input, weight] : llvm::zip(in, weights))
      sum = arith::AddFOp::create(b, sum,
                                  arith::MulFOp::create(b, input, weight));
    return sum;
  });
}

Value moe::createProduct(ImplicitLocOpBuilder &b, MatmulOpInterface op,
                         const Plan *plan) {
  Value result = op->getResult(0);
  SmallVector<Value> inputs;
  if (op.getFormatAttr())
    inputs = prepareInput(b, op);

  Value sums = createZeroed(
      b, createEmptyRows(b, op.getInput(), getWidth(result), b.getF32Type()));
  // In a loop of its own, so that the product's loop can be split by columns.
  if (op.getBias())
    sums = broadcastRuns(b, plan, op.getBias(), sums);
  sums = updateRuns(b, plan, sums, [&](const Run &run, Value rows) {
    return op.getFormatAttr() ? addDecodedProduct(b, op, inputs, run, rows)
                              : addPlainProduct(b, op, run, rows);
  });
  return createRounded(b, sums, getElementTypeOrSelf(result));
}
