//===- Differentiate.cpp - The two calls of a training step ---------------===//
//
// The backward call starts as a copy of the whole layer, with its gradients
// appended. What the forward call saves then becomes its arguments, and all
// that nothing needs any more is erased.
//
//===----------------------------------------------------------------------===//

#include "ReverseSweep.h"
#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "moe/Dialect/Moe/Analysis/LayerSignature.h"
#include "moe/Dialect/Moe/Analysis/RowCounts.h"
#include "moe/Dialect/Moe/Transforms/Passes.h"

namespace mlir::moe {
#define GEN_PASS_DEF_DIFFERENTIATEPASS
#include "moe/Dialect/Moe/Transforms/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moe;

constexpr StringLiteral kGradientPrefix = "grad_";

static bool holdsFloats(const LayerTensor &tensor) {
  return isa<BFloat16Type, Float16Type, Float32Type>(
      tensor.type.getElementType());
}

namespace {
/// A value that the forward call can save.
struct Saved {
  /// In the forward call. Expert rows come with their plan.
  Value value, plan;
  /// In the backward call.
  BlockArgument argument;
};

class Differentiator {
public:
  Differentiator(func::FuncOp forward, const LayerSignature &signature)
      : forward(forward),
        backward(cast<func::FuncOp>(forward->clone(inBackward))),
        signature(signature), mesh(signature.mesh) {}

  LogicalResult run(ArrayRef<std::string> names, bool saves);

  func::FuncOp forward;
  /// Maps the forward call's values and ops to their copies.
  IRMapping inBackward;
  OwningOpRef<func::FuncOp> backward;

private:
  FailureOr<SmallVector<Value>> findVariables(ArrayRef<std::string> names);
  BlockArgument addInput(Type type, const Twine &name);
  LogicalResult seed(ReverseSweep &sweep);
  Value finish(ReverseSweep &sweep, BlockArgument variable);
  void offer(ReverseSweep &sweep, Value value, Value copy);
  void offerSavedValues(ReverseSweep &sweep);
  void save();
  void eraseUnusedInputs();

  const LayerSignature &signature;
  MeshAttr mesh;
  SmallVector<Saved> offered;
  /// The inputs that the backward call has gained, ahead of the layer's own.
  unsigned numAdded = 0;
};
} // namespace

FailureOr<SmallVector<Value>>
Differentiator::findVariables(ArrayRef<std::string> names) {
  auto arguments =
      ArrayRef(signature.tensors).take_front(forward.getNumArguments());
  SmallVector<StringRef> choices;
  for (const LayerTensor &tensor :
       llvm::make_filter_range(arguments, holdsFloats))
    choices.push_back(tensor.name);
  SetVector<Value> variables;
  for (const std::string &name : names) {
    if (!llvm::is_contained(choices, name))
      return emitError(forward.getLoc())
             << "'" << name
             << "' has no gradient: the layer's inputs and weights "
             << "of bf16, f16 or f32 are " << llvm::join(choices, ", ");
    const auto *found = llvm::find_if(
        arguments, [&](auto &tensor) { return tensor.name == name; });
    if (!variables.insert(backward->getArgument(found - arguments.begin())))
      return emitError(forward.getLoc())
             << "the gradient of '" << name << "' is asked for twice";
  }
  if (variables.empty())
    return emitError(forward.getLoc())
           << "no gradient is asked for; choose among "
           << llvm::join(choices, ", ");
  return llvm::to_vector_of<Value>(variables);
}

BlockArgument Differentiator::addInput(Type type, const Twine &name) {
  Builder b(forward);
  (void)backward->insertArgument(
      numAdded, type,
      b.getDictionaryAttr(
          b.getNamedAttr(MoeDialect::kNameAttr, b.getStringAttr(name))),
      forward.getLoc());
  return backward->getArgument(numAdded++);
}

//===----------------------------------------------------------------------===//
// The ends of the sweep
//===----------------------------------------------------------------------===//

/// Returns `tensor` on the first rank of `axis`, and zeros on the others.
static Value keepOnFirstRank(ImplicitLocOpBuilder &b, Value tensor, Axis axis) {
  Value isFirst = arith::CmpIOp::create(
      b, arith::CmpIPredicate::eq, RankOp::create(b, b.getIndexType(), axis),
      arith::ConstantIndexOp::create(b, 0));
  auto select = [&](OpBuilder &, Location, ValueRange in) {
    Value zero = arith::ConstantOp::create(b, b.getZeroAttr(in[0].getType()));
    linalg::YieldOp::create(
        b, ValueRange(arith::SelectOp::create(b, isFirst, in[0], zero)));
  };
  return linalg::MapOp::create(b, tensor,
                               createEmpty(b, tensor.getType(), tensor), select)
      ->getResult(0);
}

LogicalResult Differentiator::seed(ReverseSweep &sweep) {
  for (auto [tensor, value] :
       llvm::zip_equal(signature.getTensors(MoeRole::Output),
                       backward->front().back().getOperands())) {
    Value result = value;
    if (!holdsFloats(tensor))
      continue;
    if (!tensor.hasTokens()) {
      if (sweep.isActive(result))
        return emitError(result.getLoc())
               << "'" << tensor.name << "' has no row for each "
               << "token, so it can be given no gradient";
      continue;
    }
    Value gradient = addInput(tensor.type, kGradientPrefix + tensor.name);
    // Ranks that return the same result are given the same gradient, which must
    // count once. A last all-reduce would then hand it to all of them again.
    auto sum = result.getDefiningOp<AllReduceOp>();
    if (!mesh || mesh.splitsTokens() || tensor.isPartial)
      sweep.add(result, [&] { return gradient; });
    else if (sum && sum.getAxis() == Axis::All)
      sweep.add(sum.getInput(), [&] { return gradient; });
    else
      sweep.add(result,
                [&] { return keepOnFirstRank(sweep.b, gradient, Axis::All); });
  }
  return success();
}

/// Returns the gradient of `variable`, summed over the ranks that hold a copy.
Value Differentiator::finish(ReverseSweep &sweep, BlockArgument variable) {
  ImplicitLocOpBuilder &b = sweep.b;
  const LayerTensor &tensor =
      signature.tensors[variable.getArgNumber() - numAdded];
  Value gradient = sweep.take(variable);
  if (!gradient)
    return createZeros(b, tensor.type, variable);
  gradient = convertElements(b, gradient, tensor.type.getElementType());
  if (!mesh || (tensor.hasTokens() && mesh.splitsTokens()))
    return gradient;
  Axes copies = llvm::to_underlying(Axis::All);
  for (SplitAttr split : tensor.splits) {
    copies &= ~llvm::to_underlying(split.getAxis());
    // The other ranks' zeros must stay zeros.
    if (split.getOnce())
      gradient = keepOnFirstRank(b, gradient, split.getAxis());
  }
  if (copies == 0 || mesh.getSize(static_cast<Axis>(copies)) == 1)
    return gradient;
  return AllReduceOp::create(b, gradient.getType(), static_cast<Axis>(copies),
                             gradient);
}

//===----------------------------------------------------------------------===//
// What is saved
//===----------------------------------------------------------------------===//

/// Makes the users of `copy` take `value` from the forward call.
void Differentiator::offer(ReverseSweep &sweep, Value value, Value copy) {
  auto isOffered = [&](const Saved &saved) { return saved.value == value; };
  if (isa<BlockArgument>(value) || llvm::any_of(offered, isOffered))
    return;
  Value plan = sweep.findPlan(copy);
  auto type = cast<RankedTensorType>(value.getType());
  if (!plan) {
    offered.push_back({value, nullptr, addInput(type, "saved")});
    return copy.replaceAllUsesWith(offered.back().argument);
  }
  int64_t topK = cast<PlanType>(plan.getType()).getTopK();
  offered.push_back(
      {value, RowCounts(forward).get(value),
       addInput(type.clone({ShapedType::kDynamic, topK, getWidth(value)}),
                "saved")});
  ImplicitLocOpBuilder b(copy.getLoc(), copy.getDefiningOp());
  copy.replaceAllUsesWith(
      RestoreRowsOp::create(b, type, offered.back().argument, plan));
}

/// With these, no expert's product is repeated. The routing is among them since
/// a later layer's could differ, were it made again from rounded values.
void Differentiator::offerSavedValues(ReverseSweep &sweep) {
  for (Operation &op : llvm::make_early_inc_range(forward.front())) {
    if (auto activation = dyn_cast<ActivationOp>(op)) {
      auto copy = cast<ActivationOp>(inBackward.lookup(&op));
      SmallVector<Value> inputs(sweep.getPreActivations(copy));
      ImplicitLocOpBuilder b(op.getLoc(),
                             inputs.back().getDefiningOp()->getNextNode());
      auto repeated = ElementwiseOp::create(b, copy.getType(), inputs);
      repeated.getBody().takeBody(copy.getBody());
      copy.replaceAllUsesWith(repeated.getResult());
      copy.erase();
      for (auto [value, own] :
           llvm::zip_equal(createPreActivations(activation), inputs))
        offer(sweep, value, own);
    } else if (auto dispatch = dyn_cast<DispatchOp>(op)) {
      offer(sweep, dispatch.getIds(),
            cast<DispatchOp>(inBackward.lookup(&op)).getIds());
    } else if (isa<CombineOp, RouteOp>(op)) {
      for (Value result : op.getResults())
        offer(sweep, result, inBackward.lookup(result));
    }
  }
}

/// Saves those of the offered values that the backward call has kept using.
void Differentiator::save() {
  Operation *end = forward.front().getTerminator();
  ImplicitLocOpBuilder b(end->getLoc(), end);
  int count = 0;
  for (auto [value, plan, argument] : offered) {
    if (argument.use_empty())
      continue;
    StringAttr name = b.getStringAttr("saved_" + Twine(count++));
    backward->setArgAttr(argument.getArgNumber(), MoeDialect::kNameAttr, name);
    end->insertOperands(
        end->getNumOperands(),
        plan ? SaveRowsOp::create(b, argument.getType(), value, plan) : value);
    (void)forward.insertResult(
        forward.getNumResults(), argument.getType(),
        b.getDictionaryAttr({{MoeDialect::kNameAttr, name},
                             {MoeDialect::kSavedAttr, b.getUnitAttr()}}));
  }
}

void Differentiator::eraseUnusedInputs() {
  BitVector unused(backward->getNumArguments());
  for (BlockArgument argument : backward->getArguments()) {
    auto name = backward->getArgAttrOfType<StringAttr>(argument.getArgNumber(),
                                                       MoeDialect::kNameAttr);
    bool isSeed = argument.getArgNumber() < numAdded &&
                  name.getValue().starts_with(kGradientPrefix);
    unused[argument.getArgNumber()] =
        hasRows(argument) && argument.use_empty() && !isSeed;
  }
  (void)backward->eraseArguments(unused);
}

//===----------------------------------------------------------------------===//
// The whole
//===----------------------------------------------------------------------===//

/// All ranks run this code, so they also drop a collective together.
static void eraseUnusedOps(func::FuncOp layer) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(layer.front())))
    if (op.use_empty() && op.getNumResults() > 0)
      op.erase();
}

/// Asks for a row count where it arises, so that no product is run for its
/// size.
static LogicalResult countRowsAtSource(tensor::DimOp dim,
                                       PatternRewriter &rewriter) {
  auto result = dyn_cast<OpResult>(dim.getSource());
  auto op = result ? dyn_cast<RowsOpInterface>(result.getOwner()) : nullptr;
  if (!op || dim.getConstantIndex() != 0 || !hasRows(result))
    return failure();
  Value source = op.getRowOrigin(result).source;
  if (source && isa<PlanType>(source.getType())) {
    auto dispatch = source.getDefiningOp<DispatchOp>();
    if (!dispatch)
      return failure();
    source = op.getRowOrigin(result).kind == RowOrigin::ExpertRows
                 ? Value(dispatch.getRows())
                 : dispatch.getIds();
  }
  if (!source || source == result)
    return failure();
  if (source.getType().isIndex())
    rewriter.replaceOp(dim, source);
  else
    rewriter.modifyOpInPlace(dim,
                             [&] { dim.getSourceMutable().assign(source); });
  return success();
}

/// Drops what gradients read only for its size, or not at all.
static LogicalResult simplify(func::FuncOp layer) {
  eraseUnusedOps(layer);
  RewritePatternSet patterns(layer.getContext());
  linalg::populateEraseUnusedOperandsAndResultsPatterns(patterns);
  patterns.add(countRowsAtSource);
  if (failed(applyPatternsGreedily(layer, std::move(patterns))))
    return failure();
  eraseUnusedOps(layer);
  return success();
}

/// Between the ops of the rows' gradients, these would part their kernel.
static void deferWeightGradients(func::FuncOp layer) {
  SetVector<Operation *> deferred;
  for (Operation &op : layer.front().without_terminator())
    if (isa<OuterProductOp>(op) ||
        llvm::any_of(getUsedValues(&op), [&](Value value) {
          return deferred.contains(value.getDefiningOp());
        }))
      deferred.insert(&op);
  for (Operation *op : deferred)
    op->moveBefore(layer.front().getTerminator());
}

/// Returns the type that the layer's products take.
static Type findNarrowType(func::FuncOp layer) {
  Type type = BFloat16Type::get(layer.getContext());
  layer.walk([&](MatmulOpInterface op) {
    type = getElementTypeOrSelf(op.getInput());
  });
  return type;
}

LogicalResult Differentiator::run(ArrayRef<std::string> names, bool saves) {
  FailureOr<SmallVector<Value>> variables = findVariables(names);
  if (failed(variables))
    return failure();
  Builder b(forward);
  (*backward)->setAttr(MoeDialect::kBackwardAttr, b.getUnitAttr());
  for (unsigned index = 0; index < forward.getNumArguments(); ++index)
    backward->setArgAttr(index, MoeDialect::kNameAttr,
                         b.getStringAttr(signature.tensors[index].name));

  ReverseSweep sweep(*backward, *variables, findNarrowType(forward));
  if (failed(seed(sweep)) || failed(sweep.run()))
    return failure();
  SmallVector<Value> gradients;
  SmallVector<DictionaryAttr> attrs;
  for (Value variable : *variables) {
    auto argument = cast<BlockArgument>(variable);
    gradients.push_back(finish(sweep, argument));
    StringRef name = signature.tensors[argument.getArgNumber() - numAdded].name;
    attrs.push_back(b.getDictionaryAttr(b.getNamedAttr(
        MoeDialect::kNameAttr, b.getStringAttr(kGradientPrefix + name))));
  }
  backward->front().getTerminator()->setOperands(gradients);
  backward->setType(b.getFunctionType(backward->getArgumentTypes(),
                                      ValueRange(gradients).getTypes()));
  backward->setAllResultAttrs(attrs);

  if (saves)
    offerSavedValues(sweep);
  if (failed(simplify(*backward)))
    return failure();
  save();
  eraseUnusedInputs();
  deferWeightGradients(*backward);
  for (auto op : llvm::make_early_inc_range(forward.getOps<ActivationOp>()))
    if (op->use_empty())
      op.erase();
  return success();
}

namespace {
struct DifferentiatePass : moe::impl::DifferentiatePassBase<DifferentiatePass> {
  using Base::Base;

  LogicalResult differentiate(ModuleOp module) {
    if (failed(verifyLayer(module)))
      return failure();
    LayerSignature signature = *LayerSignature::get(module);
    func::FuncOp layer = *getLayerFunction(module);
    Differentiator differentiator(layer, signature);
    // A rank's expert rows are not bounded by its own tokens, as a result's
    // are.
    if (failed(differentiator.run(gradients, !recompute && !signature.mesh)))
      return failure();
    if (backward) {
      OpBuilder(layer).insert(differentiator.backward.release());
      layer.erase();
    }
    return success();
  }

  void runOnOperation() override {
    if (failed(differentiate(getOperation())))
      signalPassFailure();
  }
};
} // namespace
