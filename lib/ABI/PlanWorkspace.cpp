//===- PlanWorkspace.cpp - Allocations become views of the workspace ------===//
//
// Sizes are only known at run time. So the buffers are packed once, at a large
// token count, and all that is kept of it is which buffer lies above which. At
// any count, a buffer then starts where the last of those below it ends.
//
//===----------------------------------------------------------------------===//

#include "EntryPoints.h"
#include "SizeBounds.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/Transforms/BufferViewFlowAnalysis.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "moe/ABI/ForwardFunction.h"
#include "moe/ABI/Passes.h"
#include "moe/Codegen/Common/RankCounts.h"
#include "moe/Dialect/Moe/Analysis/LayerSignature.h"

namespace mlir::moe {
#define GEN_PASS_DEF_PLANWORKSPACEPASS
#include "moe/ABI/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moe;

constexpr int64_t kAlignment = 256;

/// Memory matters most at a count like this.
constexpr int64_t kPackingTokens = 32768;

namespace {

/// A run of ops in the order of their text, both ends included.
struct Span {
  bool overlaps(Span other) const {
    return first <= other.last && other.first <= last;
  }
  void include(Span other) {
    first = std::min(first, other.first);
    last = std::max(last, other.last);
  }

  int64_t first = INT64_MAX;
  int64_t last = INT64_MIN;
};

struct Buffer {
  memref::AllocOp alloc;
  Span life;
  /// Where it lies at kPackingTokens.
  int64_t offset = 0;
  int64_t bytes = 0;
};

struct Layout {
  SmallVector<Value> offsets;
  Value size;
};

class Liveness {
public:
  explicit Liveness(func::FuncOp function) : aliases(function) {
    int64_t position = 0;
    function.walk([&](Operation *op, const WalkStage &stage) {
      spans[op].include({position, position});
      ++position;
    });
  }

  FailureOr<Span> getLife(memref::AllocOp alloc) const;

private:
  BufferViewFlowAnalysis aliases;
  DenseMap<Operation *, Span> spans;
};

} // namespace

FailureOr<Span> Liveness::getLife(memref::AllocOp alloc) const {
  auto loop = alloc->getParentOfType<LoopLikeOpInterface>();
  Span life;
  for (Value alias : aliases.resolve(alloc)) {
    for (Operation *user : alias.getUsers()) {
      if (isa<memref::DimOp>(user))
        continue;
      if (user->hasTrait<OpTrait::IsTerminator>() &&
          user->getParentOp() == loop)
        return emitError(alloc.getLoc())
               << "this buffer outlives its loop iteration, so it cannot have "
                  "one place in the workspace";

      // A view touches no memory, and its own uses are seen in their turn.
      auto view = dyn_cast<ViewLikeOpInterface>(user);
      if (view && view.getViewSource() == alias && isMemoryEffectFree(user))
        continue;

      Operation *holder = user;
      while (!holder->getParentRegion()->isAncestor(alloc->getParentRegion()))
        holder = holder->getParentOp();
      life.include(spans.lookup(holder));

      // The address escapes in a form that has no known aliases.
      if (isMemoryEffectFree(user) && user->getNumResults() > 0 &&
          !isa<arith::SelectOp, RegionBranchOpInterface>(user))
        life.last = INT64_MAX;
    }
  }

  if (llvm::any_of(alloc->getUsers(), llvm::IsaPred<memref::DeallocOp>))
    return life;
  for (Operation *op = alloc; !isa<func::FuncOp>(op); op = op->getParentOp()) {
    if (!op->getBlock()->getOps<memref::DeallocOp>().empty())
      life.include(spans.lookup(op->getBlock()->getTerminator()));
  }
  return life;
}

static LogicalResult verifyPlaceable(memref::AllocOp alloc) {
  MemRefType type = alloc.getType();
  if (!type.getLayout().isIdentity() || type.getMemorySpace())
    return emitError(alloc.getLoc())
           << "the workspace holds dense buffers in the default memory space, "
           << "not " << type;
  // The data layout aborts on a type that it does not know.
  if (!isa<ComplexType, FloatType, IndexType, IntegerType, VectorType>(
          type.getElementType()))
    return emitError(alloc.getLoc())
           << "the workspace holds buffers of numbers, not " << type;
  for (Operation *parent = alloc->getParentOp(); !isa<func::FuncOp>(parent);
       parent = parent->getParentOp()) {
    if (!isa<scf::IfOp, scf::IndexSwitchOp, scf::ForOp>(parent))
      return emitError(alloc.getLoc())
             << "a buffer that is allocated inside '" << parent->getName()
             << "' cannot have one place in the workspace";
  }
  return success();
}

/// Rewrites the sizes of buffers and views in terms of what they are made from.
static void resolveDims(func::FuncOp function) {
  RewritePatternSet patterns(function.getContext());
  memref::DimOp::getCanonicalizationPatterns(patterns, function.getContext());
  memref::populateResolveRankedShapedTypeResultDimsPatterns(patterns);
  SmallVector<Operation *> dims;
  function.walk([&](memref::DimOp dim) { dims.push_back(dim); });
  // A size that stays unresolved is reported where it is needed.
  (void)applyOpPatternsGreedily(
      dims, std::move(patterns),
      GreedyRewriteConfig().setStrictness(
          GreedyRewriteStrictness::ExistingAndNewOps));
}

namespace {
class Planner {
public:
  explicit Planner(func::FuncOp function)
      : function(function), tokenCount(unifyTokenCount(function)) {}

  LogicalResult collectBuffers();
  void pack();
  LogicalResult emitSizeFunction();
  void replaceAllocations();

private:
  FailureOr<Value> buildRoom(ImplicitLocOpBuilder &builder,
                             memref::AllocOp alloc, Value tokens);
  Layout buildLayout(ImplicitLocOpBuilder &builder, Value tokens);

  func::FuncOp function;
  Value tokenCount;
  /// Once packed, in the order of their offsets.
  SmallVector<Buffer> buffers;
};
} // namespace

FailureOr<Value> Planner::buildRoom(ImplicitLocOpBuilder &builder,
                                    memref::AllocOp alloc, Value tokens) {
  FailureOr<Value> bytes = buildMaxBytes(builder, alloc, tokenCount, tokens);
  if (failed(bytes))
    return failure();
  Value alignment = arith::ConstantIndexOp::create(builder, kAlignment);
  return builder.createOrFold<arith::MulIOp>(
      builder.createOrFold<arith::CeilDivSIOp>(*bytes, alignment), alignment);
}

LogicalResult Planner::collectBuffers() {
  Liveness liveness(function);
  Block scratch;
  auto builder = ImplicitLocOpBuilder(function.getLoc(), function.getContext());
  builder.setInsertionPointToStart(&scratch);
  Value tokens = arith::ConstantIndexOp::create(builder, kPackingTokens);

  WalkResult result = function.walk([&](memref::AllocOp alloc) {
    if (failed(verifyPlaceable(alloc)))
      return WalkResult::interrupt();
    FailureOr<Span> life = liveness.getLife(alloc);
    FailureOr<Value> room = buildRoom(builder, alloc, tokens);
    if (failed(life) || failed(room))
      return WalkResult::interrupt();
    int64_t bytes = getConstantIntValue(*room).value_or(0);
    // An empty buffer has to take a side too: it may have bytes at other
    // counts.
    buffers.push_back({alloc, *life, 0, std::max(bytes, kAlignment)});
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

/// Largest first, each into the lowest gap that is free for all of its life.
void Planner::pack() {
  llvm::sort(buffers, [](const Buffer &a, const Buffer &b) {
    return std::pair(-a.bytes, a.life.first) <
           std::pair(-b.bytes, b.life.first);
  });
  SmallVector<Buffer> placed;
  for (Buffer buffer : buffers) {
    for (const Buffer &other : placed) {
      if (other.life.overlaps(buffer.life) &&
          other.offset < buffer.offset + buffer.bytes)
        buffer.offset = std::max(buffer.offset, other.offset + other.bytes);
    }
    placed.insert(llvm::partition_point(placed,
                                        [&](const Buffer &other) {
                                          return other.offset <= buffer.offset;
                                        }),
                  buffer);
  }
  buffers = std::move(placed);
}

Layout Planner::buildLayout(ImplicitLocOpBuilder &builder, Value tokens) {
  Value zero = arith::ConstantIndexOp::create(builder, 0);
  auto getMax = [&](Value a, Value b) {
    return a == zero ? b : builder.createOrFold<arith::MaxSIOp>(a, b);
  };

  Layout layout = {{}, zero};
  SmallVector<Value> ends;
  for (const Buffer &buffer : buffers) {
    Value offset = zero;
    for (auto [below, end] : llvm::zip(buffers, ends)) {
      if (below.life.overlaps(buffer.life))
        offset = getMax(offset, end);
    }
    layout.offsets.push_back(offset);
    // collectBuffers has already built this once.
    Value room = *buildRoom(builder, buffer.alloc, tokens);
    ends.push_back(builder.createOrFold<arith::AddIOp>(room, offset));
    layout.size = getMax(layout.size, ends.back());
  }
  return layout;
}

static void eraseUnusedOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (isOpTriviallyDead(&op))
      op.erase();
  }
}

LogicalResult Planner::emitSizeFunction() {
  ImplicitLocOpBuilder builder(function.getLoc(), function.getContext());
  Type i64 = builder.getI64Type();
  FailureOr<func::FuncOp> entry =
      addEntryPoint(builder, function->getParentOfType<ModuleOp>(),
                    kWorkspaceSizeEntry, builder.getFunctionType(i64, i64));
  if (failed(entry))
    return failure();
  Value tokens = arith::IndexCastOp::create(builder, builder.getIndexType(),
                                            entry->getArgument(0));
  Value size = buildLayout(builder, tokens).size;
  func::ReturnOp::create(builder,
                         builder.createOrFold<arith::IndexCastOp>(i64, size));
  eraseUnusedOps(entry->front());
  return success();
}

void Planner::replaceAllocations() {
  function.walk([](memref::DeallocOp dealloc) { dealloc.erase(); });

  ImplicitLocOpBuilder builder(function.getLoc(), function.getContext());
  builder.setInsertionPointAfterValue(tokenCount);
  Value tokens = tokenCount;
  if (MeshAttr mesh = MeshAttr::lookup(function); mesh && mesh.splitsTokens())
    tokens = reduceCounts<arith::MaxSIOp>(
        builder, RankTokensOp::create(builder, mesh, Axis::All).getCounts());
  Layout layout = buildLayout(builder, tokens);

  IRRewriter rewriter(function.getContext());
  for (auto [buffer, offset] : llvm::zip_equal(buffers, layout.offsets)) {
    rewriter.setInsertionPoint(buffer.alloc);
    rewriter.replaceOpWithNewOp<memref::ViewOp>(
        buffer.alloc, buffer.alloc.getType(), getWorkspaceArgument(function),
        offset, buffer.alloc.getDynamicSizes());
  }
  eraseUnusedOps(function.front());
}

namespace {
struct PlanWorkspacePass : moe::impl::PlanWorkspacePassBase<PlanWorkspacePass> {
  void runOnOperation() override {
    FailureOr<func::FuncOp> function = getForwardFunction(getOperation());
    if (failed(function))
      return signalPassFailure();
    // Lives go by the order of the text, which a branch need not follow.
    if (!function->getBody().hasOneBlock()) {
      function->emitOpError()
          << "must have 1 block for its workspace to be "
          << "planned, but has " << function->getBlocks().size();
      return signalPassFailure();
    }
    resolveDims(*function);
    Planner planner(*function);
    if (failed(planner.collectBuffers()))
      return signalPassFailure();
    planner.pack();
    if (failed(planner.emitSizeFunction()))
      return signalPassFailure();
    planner.replaceAllocations();
  }
};
} // namespace
