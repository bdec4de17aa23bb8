//===- MicroBatch.cpp - Parts of the tokens that can overlap --------------===//

#include "TokenWork.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "moe/Dialect/Moe/Analysis/LayerSignature.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Dialect/Moe/Transforms/HostLayers.h"
#include "moe/Dialect/Moe/Transforms/Passes.h"

namespace mlir::moe {
#define GEN_PASS_DEF_MICROBATCHPASS
#include "moe/Dialect/Moe/Transforms/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moe;

namespace {
struct Part {
  RowRange range;
  IRMapping mapping;
};
} // namespace

/// Gives each of `count` parts its inputs. Their sizes differ by at most one.
static SmallVector<Part, 0> createParts(ImplicitLocOpBuilder &b,
                                        const TokenWork &work, Value tokens,
                                        int64_t count) {
  SmallVector<Part, 0> parts;
  Value first = arith::ConstantIndexOp::create(b, 0);
  Value divisor = arith::ConstantIndexOp::create(b, count);
  for (int64_t later = count - 1; later >= 0; --later) {
    Value excess = arith::ConstantIndexOp::create(b, later);
    auto getShare = [&](Value whole) -> Value {
      return arith::DivUIOp::create(
          b, b.createOrFold<arith::AddIOp>(whole, excess), divisor);
    };
    Part &part = parts.emplace_back();
    part.range = {first, getShare(tokens)};
    for (Value rankCount : work.rankCounts)
      part.mapping.map(rankCount, getShare(rankCount));
    for (Value input : work.inputs)
      part.mapping.map(input, extractRows(b, input, part.range));
    if (later > 0)
      first = b.createOrFold<arith::AddIOp>(part.range.count, first);
  }
  return parts;
}

/// Returns what the parts put their rows of `output` into: a chunk's own rows
/// of the layer's result, if `output` is inserted there.
static Value createDestination(ImplicitLocOpBuilder &b, Value output,
                               Value tokens) {
  for (Operation *user : output.getUsers()) {
    auto insert = dyn_cast<tensor::InsertSliceOp>(user);
    if (insert && insert.getSource() == output &&
        isa<BlockArgument>(insert.getDest()) &&
        isa<scf::ForOp>(insert->getParentOp()))
      return tensor::ExtractSliceOp::create(
          b, insert.getSourceType(), insert.getDest(), insert.getMixedOffsets(),
          insert.getMixedSizes(), insert.getMixedStrides());
  }
  return tensor::EmptyOp::create(b, output.getType(), tokens);
}

/// Returns the ops up to the end of the first run of collectives, which alone
/// of a layer's ops have effects.
static ArrayRef<Operation *> getFirstStage(ArrayRef<Operation *> ops) {
  size_t size = ops.take_while(isMemoryEffectFree).size();
  return ops.take_front(
      size + ops.drop_front(size).take_until(isMemoryEffectFree).size());
}

static void split(TokenWork &work, int64_t count) {
  ImplicitLocOpBuilder b(work.ops.front()->getLoc(), work.ops.front());
  Value tokens = b.createOrFold<tensor::DimOp>(work.inputs.front(), 0);
  SmallVector<Part, 0> parts = createParts(b, work, tokens, count);
  auto totals = llvm::map_to_vector(work.outputs, [&](Value output) {
    return hasRows(output) ? createDestination(b, output, tokens) : Value();
  });

  auto emit = [&](Operation *op, Part &part) {
    b.clone(*op, part.mapping);
    for (auto [output, total] : llvm::zip_equal(work.outputs, totals)) {
      if (output.getDefiningOp() != op)
        continue;
      Value own = part.mapping.lookup(output);
      if (hasRows(output))
        total = insertRows(b, own, total, part.range);
      else
        total = total ? addCounts(b, total, own) : own;
    }
  };

  // Collectives run in the order of their text. The parts take turns, so that
  // none has a collective queued behind the whole of another part.
  for (ArrayRef<Operation *> rest = work.ops; !rest.empty();) {
    ArrayRef<Operation *> stage = getFirstStage(rest);
    for (Part &part : parts)
      for (Operation *op : stage)
        emit(op, part);
    rest = rest.drop_front(stage.size());
  }
  work.replaceWith(totals);
}

static LogicalResult splitLayer(ModuleOp module, int64_t count) {
  if (failed(LayerSignature::get(module)))
    return failure();
  func::FuncOp layer = *getLayerFunction(module);
  // A loop of a fixed length is over layers, and not over chunks.
  auto loops =
      llvm::make_filter_range(layer.getOps<scf::ForOp>(), [](scf::ForOp loop) {
        return !loop.getStaticTripCount();
      });
  FailureOr<TokenWork> work = llvm::hasSingleElement(loops)
                                  ? TokenWork::find(*loops.begin())
                                  : TokenWork::find(layer);
  if (failed(work))
    return failure();
  if (work->ops.empty())
    return success();
  split(*work, count);
  layer->setAttr(MoeDialect::kMicroBatchesAttr,
                 UnitAttr::get(layer.getContext()));
  return success();
}

namespace {
struct MicroBatchPass : moe::impl::MicroBatchPassBase<MicroBatchPass> {
  using Base::Base;

  void runOnOperation() override {
    if (count < 1 || count > kMaxMicroBatches) {
      emitError(UnknownLoc::get(&getContext()))
          << "the count of micro-batches is " << count.getValue()
          << ", but must be from 1 to " << kMaxMicroBatches;
      return signalPassFailure();
    }
    if (count == 1)
      return;
    auto transform = [&](ModuleOp module) { return splitLayer(module, count); };
    if (failed(whole ? transform(getOperation())
                     : transformLayers(getOperation(), transform)))
      signalPassFailure();
  }

  /// Each part is a copy of the host's code.
  static constexpr int64_t kMaxMicroBatches = 256;
};
} // namespace
