//===- FuseMaps.cpp - Moving a map into its producer ----------------------===//

#include "FuseMaps.h"

#include "mlir/IR/TypeUtilities.h"
#include "moe/Codegen/Common/ScalarMath.h"
#include "moe/Dialect/MoeGPU/Utils/Destinations.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace mlir::moegpu;
using moe::getWidth;

/// Each output unrolls the stores of a whole tile once more.
constexpr size_t kMaxOutputs = 4;

namespace {
/// Builds the body of a fused op, for one element of the map's output.
class FusedBody {
public:
  /// The body takes `numSums` of the producer's own values, and then those of
  /// `inputs`.
  FusedBody(PatternRewriter &rewriter, Region &region, unsigned numSums,
            ValueRange inputs, std::optional<moe::Gating> gating, MapOp map);

  /// Computes a result of `producer`, rounded as if it had gone through memory.
  /// If the map takes it as gate and up, the body runs for each.
  void compute(Value result, Region &body, ValueRange inputs);

  void yield(Region &body, ValueRange inputs, bool takesSums);

private:
  ImplicitLocOpBuilder b;
  ValueRange sums;
  MapOp map;
  /// For each tensor, its element, or its gate and its up.
  DenseMap<Value, SmallVector<Value, 2>> elements;
};
} // namespace

FusedBody::FusedBody(PatternRewriter &rewriter, Region &region,
                     unsigned numSums, ValueRange inputs,
                     std::optional<moe::Gating> gating, MapOp map)
    : b(map.getLoc(), rewriter), map(map) {
  int64_t width = getWidth(map.getOutput());
  unsigned count = numSums + countArguments(inputs, gating, width);
  ValueRange arguments =
      b.createBlock(&region, {}, SmallVector<Type>(count, b.getF32Type()),
                    SmallVector<Location>(count, b.getLoc()))
          ->getArguments();
  sums = arguments.take_front(numSums);
  arguments = arguments.drop_front(numSums);
  for (Value input : inputs) {
    unsigned own = countArguments(input, gating, width);
    elements[input] = arguments.take_front(own);
    arguments = arguments.drop_front(own);
  }
}

void FusedBody::compute(Value result, Region &body, ValueRange inputs) {
  unsigned runs =
      countArguments(result, map.getGating(), getWidth(map.getOutput()));
  for (unsigned run = 0; run < runs; ++run) {
    SmallVector<Value> arguments;
    auto add = [&](ValueRange values) {
      llvm::append_range(arguments, runs > 1 && values.size() > 1
                                        ? values.slice(run, 1)
                                        : values);
    };
    add(sums);
    for (Value input : inputs)
      add(elements.at(input));
    Value value = moe::cloneScalarBody(b, body, arguments);
    value = moe::convertFloat(b, value, getElementTypeOrSelf(result));
    elements[result].push_back(moe::convertFloat(b, value, b.getF32Type()));
  }
}

void FusedBody::yield(Region &body, ValueRange inputs, bool takesSums) {
  SmallVector<Value> arguments(takesSums ? sums : ValueRange());
  for (Value input : inputs)
    llvm::append_range(arguments, elements.at(input));
  moe::YieldOp::create(b, moe::cloneScalarBody(b, body, arguments));
}

bool moegpu::isUsedBefore(Operation *producer, Operation *op) {
  return llvm::any_of(producer->getUsers(), [&](Operation *user) {
    return op->getBlock()->findAncestorOpInBlock(*user)->isBeforeInBlock(op);
  });
}

static bool isOnlyUser(MapOp map, Value value) {
  return llvm::all_of(value.getUsers(),
                      [&](Operation *user) { return user == map; });
}

/// Returns true if the producer of `input`, which has this `gating`, can work
/// on the same elements as `map`.
static bool isAligned(Value input, std::optional<moe::Gating> gating,
                      MapOp map) {
  int64_t width = getWidth(map.getOutput());
  if (input.getParentBlock() != map->getBlock())
    return false;
  if (countArguments(input, map.getGating(), width) == 2)
    return !gating;
  return getWidth(input) == width &&
         (!gating || !map.getGating() || gating == map.getGating());
}

/// Returns the producer's inputs and the map's, without what the producer
/// makes.
static SmallVector<Value> joinInputs(Operation *producer, ValueRange own,
                                     MapOp map) {
  SetVector<Value> inputs(own.begin(), own.end());
  for (Value input : map.getInputs())
    if (input.getDefiningOp() != producer)
      inputs.insert(input);
  return llvm::to_vector(inputs);
}

LogicalResult moegpu::fuseMapIntoMap(MapOp map, PatternRewriter &rewriter) {
  for (Value input : map.getInputs()) {
    auto producer = input.getDefiningOp<MapOp>();
    if (!producer || !isOnlyUser(map, input) ||
        !isAligned(input, producer.getGating(), map))
      continue;
    SmallVector<Value> inputs = joinInputs(producer, producer.getInputs(), map);
    auto fused = MapOp::create(
        rewriter, map.getLoc(), map.getResultTypes(), inputs, map.getOutput(),
        map.getGating() ? map.getGatingAttr() : producer.getGatingAttr());
    FusedBody body(rewriter, fused.getBody(), 0, inputs, fused.getGating(),
                   map);
    body.compute(input, producer.getBody(), producer.getInputs());
    body.yield(map.getBody(), map.getInputs(), /*takesSums=*/false);
    rewriter.replaceOp(map, fused);
    rewriter.eraseOp(producer);
    return success();
  }
  return rewriter.notifyMatchFailure(map, "not a map's only user");
}

LogicalResult moegpu::fuseMapIntoCombine(MapOp map, PatternRewriter &rewriter) {
  for (Value input : map.getInputs()) {
    auto combine = input.getDefiningOp<CombineOp>();
    if (!combine || map.getGating() || !isOnlyUser(map, input) ||
        !isAligned(input, std::nullopt, map))
      continue;
    SmallVector<Value> inputs = joinInputs(combine, combine.getInputs(), map);
    auto fused = CombineOp::create(
        rewriter, combine.getLoc(), map.getResultTypes(), combine.getRows(),
        combine.getPositions(), combine.getWeights(), inputs, map.getOutput());
    FusedBody body(rewriter, fused.getBody(), 1, inputs, std::nullopt, map);
    body.compute(input, combine.getBody(), combine.getInputs());
    body.yield(map.getBody(), map.getInputs(), /*takesSums=*/false);
    rewriter.replaceOp(map, fused);
    rewriter.eraseOp(combine);
    return success();
  }
  return rewriter.notifyMatchFailure(map, "not a combine's only user");
}

/// Returns the results of `matmul` that something other than `map` needs.
static SmallVector<OpResult> getKeptResults(MatmulOp matmul, MapOp map) {
  return llvm::filter_to_vector(matmul->getResults(), [&](Value result) {
    return !isOnlyUser(map, result);
  });
}

static bool canGate(MatmulOp matmul, int64_t width) {
  return matmul.getColumns() == 2 * width && width % kFragmentSize == 0 &&
         !matmul.getTransposed();
}

/// An op's results and regions are fixed, so it is built anew.
static MatmulOp cloneWithOutputs(PatternRewriter &rewriter, MatmulOp matmul,
                                 ValueRange outputs) {
  OperationState state(matmul.getLoc(), matmul->getName(),
                       matmul->getOperands(), outputs.getTypes(),
                       matmul->getAttrs());
  for (size_t index = 0; index < outputs.size(); ++index)
    state.addRegion();
  auto clone = cast<MatmulOp>(rewriter.create(state));
  clone.getOutputsMutable().assign(outputs);
  return clone;
}

static bool canBeEpilogue(MapOp map, MatmulOp matmul) {
  if (matmul.getEncoding() ||
      !isAligned(matmul->getResult(0), matmul.getGating(), map) ||
      isUsedBefore(matmul, map))
    return false;
  // The matmul would no longer run beside the collective.
  if (llvm::any_of(map.getInputs(), [](Value input) {
        return input.getDefiningOp<moe::CommunicateOp>();
      }))
    return false;

  size_t kept = getKeptResults(matmul, map).size();
  // The kernel that follows reads the sums anyway, and needs only them.
  if (kept > 0 && feedsLinalg(map))
    return false;
  if (!map.getGating() || matmul.getGating())
    return kept < kMaxOutputs;
  // The matmul starts to gate, so it must make both halves, and only for `map`.
  return kept == 0 && canGate(matmul, getWidth(map.getOutput()));
}

/// Reading other tensors stalls a main loop, so the shortest one takes the map.
static MatmulOp chooseMatmul(MapOp map) {
  MatmulOp chosen;
  for (Value input : map.getInputs())
    if (auto matmul = input.getDefiningOp<MatmulOp>();
        matmul && canBeEpilogue(map, matmul) &&
        (!chosen || matmul.getDepth() <= chosen.getDepth()))
      chosen = matmul;
  return chosen;
}

LogicalResult moegpu::fuseMapIntoMatmul(MapOp map, PatternRewriter &rewriter) {
  MatmulOp matmul = chooseMatmul(map);
  if (!matmul)
    return rewriter.notifyMatchFailure(map, "cannot be a matmul's epilogue");
  auto getEpilogue = [&](OpResult result) -> Region & {
    return matmul.getEpilogues()[result.getResultNumber()];
  };
  SmallVector<OpResult> kept = getKeptResults(matmul, map);
  SmallVector<Value> outputs = {map.getOutput()};
  for (OpResult result : kept)
    outputs.push_back(matmul.getTiedOpOperand(result)->get());

  MatmulOp fused = cloneWithOutputs(rewriter, matmul, outputs);
  fused.getInputsMutable().assign(joinInputs(matmul, matmul.getInputs(), map));
  if (map.getGating())
    fused.setGating(map.getGating());

  auto startEpilogue = [&](size_t index) {
    return FusedBody(rewriter, fused.getEpilogues()[index],
                     fused.getSumsPerColumn(), fused.getInputs(),
                     fused.getGating(), map);
  };
  FusedBody body = startEpilogue(0);
  for (OpResult result : matmul->getResults())
    if (llvm::is_contained(map.getInputs(), result))
      body.compute(result, getEpilogue(result), matmul.getInputs());
  body.yield(map.getBody(), map.getInputs(), /*takesSums=*/false);
  for (auto [index, result] : llvm::enumerate(kept))
    startEpilogue(index + 1).yield(getEpilogue(result), matmul.getInputs(),
                                   /*takesSums=*/true);

  rewriter.replaceOp(map, fused->getResult(0));
  for (auto [index, result] : llvm::enumerate(kept))
    rewriter.replaceAllUsesWith(result, fused->getResult(index + 1));
  rewriter.eraseOp(matmul);
  return success();
}

LogicalResult moegpu::splitGateAndUp(MatmulOp matmul,
                                     PatternRewriter &rewriter) {
  Value result = matmul->getResult(0);
  if (matmul.getGating() || matmul.getEncoding() ||
      matmul->getNumResults() > 1 || !matmul.getInputs().empty() ||
      !result.hasNUsesOrMore(2))
    return rewriter.notifyMatchFailure(matmul,
                                       "no plain sums with several uses");
  SmallVector<MapOp> maps;
  for (Operation *user : result.getUsers()) {
    auto map = dyn_cast<MapOp>(user);
    if (!map || !map.getGating() ||
        !canGate(matmul, getWidth(map.getOutput())) ||
        llvm::is_contained(maps, map) ||
        (!maps.empty() && map.getGating() != maps.front().getGating()))
      return rewriter.notifyMatchFailure(matmul, "not all users gate alike");
    maps.push_back(map);
  }

  ImplicitLocOpBuilder b(matmul.getLoc(), rewriter);
  Type type =
      maps.front().getOutput().getType().clone(getElementTypeOrSelf(result));
  Value halves[] = {createEmptyLike(b, type, result),
                    createEmptyLike(b, type, result)};
  MatmulOp gated = cloneWithOutputs(rewriter, matmul, halves);
  gated.setGating(maps.front().getGating());
  for (auto [index, epilogue] : llvm::enumerate(gated.getEpilogues())) {
    Block *block =
        b.createBlock(&epilogue, {}, {b.getF32Type(), b.getF32Type()},
                      {b.getLoc(), b.getLoc()});
    moe::YieldOp::create(b, moe::cloneScalarBody(b, matmul.getEpilogues()[0],
                                                 block->getArgument(index)));
  }
  for (MapOp map : maps)
    rewriter.modifyOpInPlace(map, [&] {
      unsigned index =
          llvm::find(map.getInputs(), result) - map.getInputs().begin();
      map.getInputsMutable().slice(index, 1).assign(gated->getResults());
    });
  rewriter.eraseOp(matmul);
  return success();
}
