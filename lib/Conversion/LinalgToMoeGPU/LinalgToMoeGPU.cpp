//===- LinalgToMoeGPU.cpp - Which per-token ops share a kernel ------------===//

#include "RowKernel.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "moe/Conversion/Passes.h"
#include "moe/Dialect/Moe/Analysis/RowCounts.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"
#include "llvm/ADT/TypeSwitch.h"

#include <list>

namespace mlir::moe {
#define GEN_PASS_DEF_CONVERTLINALGTOMOEGPUPASS
#include "moe/Conversion/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moegpu;
using moe::getUsedValues;
using moe::hasRows;

//===----------------------------------------------------------------------===//
// What needs a kernel
//===----------------------------------------------------------------------===//

/// Returns true if kernels cannot take `slice` as a dense, aligned view.
static bool isScattered(OffsetSizeAndStrideOpInterface slice,
                        ShapedType whole) {
  bool hasSeveral = false;
  int64_t first = 0;
  for (auto [offset, size, stride, extent] :
       llvm::zip_equal(slice.getStaticOffsets(), slice.getStaticSizes(),
                       slice.getStaticStrides(), whole.getShape())) {
    if ((hasSeveral && size != extent) || (size != 1 && stride != 1))
      return true;
    hasSeveral |= size != 1;
    first = first * std::max<int64_t>(extent, 0) + std::max<int64_t>(offset, 0);
  }
  return whole.hasStaticShape() && whole.getElementType().isIntOrFloat() &&
         first * whole.getElementTypeBitWidth() / 8 % kVectorBytes != 0;
}

/// Returns true if `op` computes elements. Other ops on tensors are views,
/// copies of whole rows, or kernel ops already.
static bool computesElements(Operation *op) {
  if (auto concat = dyn_cast<tensor::ConcatOp>(op))
    return concat.getDim() != 0 || concat.getType().hasStaticShape();
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return isScattered(slice, slice.getSourceType());
  if (auto slice = dyn_cast<tensor::InsertSliceOp>(op))
    return isScattered(slice, slice.getDestType());
  if (isa<linalg::LinalgOp>(op))
    return op->getNumResults() > 0 && !isInlinedEverywhere(op);
  return isa<tensor::GenerateOp, tensor::PadOp>(op);
}

static bool isReshape(Operation *op) {
  return isa<tensor::CastOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp>(
      op);
}

/// A map is a kernel op already, but saves a launch if it joins its neighbours.
static bool isBesideRowKernel(MapOp map) {
  auto isRouting = llvm::IsaPred<RouteAndOrderOp, RouteOp>;
  return feedsLinalg(map) ||
         llvm::any_of(map->getUsers(),
                      [&](Operation *user) {
                        return computesElements(user) || isRouting(user);
                      }) ||
         llvm::any_of(map.getInputs(), [&](Value input) {
           return input.getDefiningOp() && isRouting(input.getDefiningOp());
         });
}

/// The code that looks something up in a plan is ours, and may read any row.
static bool readsPlan(Operation *op) {
  return llvm::any_of(getUsedValues(op), [](Value value) {
    auto result = dyn_cast<OpResult>(value);
    return result && TypeSwitch<Operation *, bool>(result.getOwner())
                         .Case<OrderOp, RouteAndOrderOp>([&](auto plan) {
                           Value part = cast<DestinationStyleOpInterface>(*plan)
                                            .getTiedOpOperand(result)
                                            ->get();
                           return part == plan.getTiles() ||
                                  part == plan.getPositions();
                         })
                         .Default(false);
  });
}

static LogicalResult verifyComputable(Operation *op) {
  SetVector<Value> values = getUsedValues(op);
  values.insert_range(op->getResults());
  auto isStatic = [](Value value) {
    auto type = dyn_cast<ShapedType>(value.getType());
    return !type || type.hasStaticShape();
  };
  if (!llvm::all_of(values, isStatic) &&
      moe::getRowAccess(op) == moe::RowAccess::Mixed && !readsPlan(op))
    return op->emitOpError()
           << "mixes the rows of several tokens, but on the GPU a row of a "
              "result may depend only on the same row of the operands, and on "
              "weights";
  if (auto structured = dyn_cast<linalg::LinalgOp>(op)) {
    auto maps = llvm::to_vector(llvm::drop_begin(
        structured.getIndexingMapsArray(), structured.getNumDpsInputs()));
    if (!llvm::all_equal(maps) ||
        !maps.front().isProjectedPermutation(/*allowZeroInResults=*/true))
      return op->emitOpError() << "scatters its results, but on the GPU all "
                                  "must be indexed by the same loops";
  }
  WalkResult result = op->walk([&](Operation *inner) -> WalkResult {
    bool hasTensors =
        llvm::any_of(inner->getOperandTypes(), llvm::IsaPred<ShapedType>) ||
        llvm::any_of(inner->getResultTypes(), llvm::IsaPred<TensorType>);
    if (inner == op || !hasTensors || isa<tensor::ExtractOp>(inner))
      return WalkResult::advance();
    return inner->emitOpError() << "is in the body of '" << op->getName()
                                << "', which on the GPU may only take single "
                                   "elements of tensors";
  });
  return failure(result.wasInterrupted());
}

//===----------------------------------------------------------------------===//
// Clustering
//===----------------------------------------------------------------------===//

namespace {
/// Walks a block. An op joins the clusters whose results or rows it reads,
/// until another kind of op needs one of their results.
class Clustering {
public:
  explicit Clustering(const moe::RowCounts &counts) : counts(counts) {}

  void visit(Block &block);

  /// Each comes after those that it needs.
  std::list<Cluster> closed;

private:
  bool isOpen(Value value) const;
  bool joins(Operation *op) const;
  void add(Operation *op);

  const moe::RowCounts &counts;
  std::list<Cluster> open;
};
} // namespace

static bool makes(const Cluster &cluster, Value value) {
  return llvm::is_contained(cluster.ops, value.getDefiningOp());
}

static bool reads(const Cluster &cluster, Value value) {
  return hasRows(value) && !isInlinedEverywhere(value.getDefiningOp()) &&
         llvm::any_of(cluster.ops, [&](Operation *op) {
           return getUsedValues(op).contains(value);
         });
}

bool Clustering::isOpen(Value value) const {
  return llvm::any_of(
      open, [&](const Cluster &cluster) { return makes(cluster, value); });
}

bool Clustering::joins(Operation *op) const {
  if (auto map = dyn_cast<MapOp>(op))
    return isBesideRowKernel(map) ||
           llvm::any_of(map.getInputs(),
                        [&](Value input) { return isOpen(input); });
  if (isReshape(op))
    // A view that no member reads is free, and the kernel keeps its vectors.
    return isOpen(op->getOperand(0)) &&
           llvm::any_of(op->getUsers(),
                        [](Operation *user) {
                          return computesElements(user) || isa<MapOp>(user) ||
                                 isReshape(user);
                        }) &&
           moe::getRowAccess(op) == moe::RowAccess::Own;
  return computesElements(op);
}

void Clustering::add(Operation *op) {
  bool isMember = joins(op);
  Cluster own = {{op}, nullptr};
  if (isMember && hasRows(op->getResult(0)))
    own.rows = counts.get(op->getResult(0));
  SetVector<Value> used = getUsedValues(op);
  for (auto cluster = open.begin(); cluster != open.end();) {
    auto current = cluster++;
    bool isNeeded =
        llvm::any_of(used, [&](Value value) { return makes(*current, value); });
    bool isSibling =
        llvm::any_of(used, [&](Value value) { return reads(*current, value); });
    if (own.rows == current->rows && (isNeeded || isSibling)) {
      own.ops.append(current->ops);
      open.erase(current);
    } else if (isNeeded) {
      closed.splice(closed.end(), open, current);
    }
  }
  if (!isMember)
    return;
  llvm::sort(own.ops,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  (own.rows ? open : closed).push_back(own);
}

void Clustering::visit(Block &block) {
  for (Operation &op : block) {
    add(&op);
    if (computesElements(&op) || op.hasTrait<OpTrait::IsIsolatedFromAbove>())
      continue;
    for (Region &region : op.getRegions()) {
      for (Block &inner : region) {
        Clustering nested(counts);
        nested.visit(inner);
        closed.splice(closed.end(), nested.closed);
      }
    }
  }
  closed.splice(closed.end(), open);
}

/// No row count may depend on an op that a kernel replaces.
static LogicalResult resolveDims(func::FuncOp layer) {
  RewritePatternSet patterns(layer.getContext());
  memref::populateResolveRankedShapedTypeResultDimsPatterns(patterns);
  tensor::DimOp::getCanonicalizationPatterns(patterns, layer.getContext());
  return applyPatternsGreedily(layer, std::move(patterns));
}

static LogicalResult convert(func::FuncOp layer,
                             SymbolTableCollection &symbols) {
  auto verify = [](Operation *op) {
    return WalkResult(computesElements(op) ? verifyComputable(op) : success());
  };
  if (failed(resolveDims(layer)) || layer.walk(verify).wasInterrupted())
    return failure();
  moe::RowCounts counts(layer);
  Clustering clustering(counts);
  clustering.visit(layer.front());
  // Later clusters go first, while the values that name their rows still exist.
  for (const Cluster &cluster : llvm::reverse(clustering.closed))
    replaceWithKernel(cluster, symbols);

  // What kernels compute for themselves may still be needed in memory.
  SmallVector<Operation *> rest;
  layer.walk([&](Operation *op) {
    if (isInlinedEverywhere(op) && !isa<tensor::EmptyOp>(op))
      rest.push_back(op);
  });
  for (Operation *op : llvm::reverse(rest)) {
    Value result = op->getResult(0);
    replaceWithKernel({{op}, hasRows(result) ? counts.get(result) : Value()},
                      symbols);
  }
  return success();
}

namespace {
struct ConvertLinalgToMoeGPUPass
    : moe::impl::ConvertLinalgToMoeGPUPassBase<ConvertLinalgToMoeGPUPass> {
  void runOnOperation() override {
    SymbolTableCollection symbols;
    for (auto layer : llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      if (!layer.isExternal() && failed(convert(layer, symbols)))
        return signalPassFailure();
  }
};
} // namespace
