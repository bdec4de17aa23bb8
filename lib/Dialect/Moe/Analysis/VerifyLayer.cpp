//===- VerifyLayer.cpp - What both targets ask of a layer -----------------===//

#include "Bounds.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "moe/Dialect/Moe/Analysis/LayerSignature.h"
#include "moe/Dialect/Moe/Analysis/RowCounts.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Support/Limits.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;
using namespace mlir::moe;

/// Holds a layer that is written in IR to the limits of an imported one.
static LogicalResult verifyLimits(Operation *op) {
  auto check = [&](StringRef what, int64_t value, int64_t limit) {
    if (value > limit)
      emitError(op->getLoc()) << "'" << op->getName() << "' has " << what << " "
                              << value << ", but the limit is " << limit;
    return value <= limit;
  };
  auto checkRouting = [&](int64_t experts, int64_t topK) {
    // Sharding may give a token a slot for each rank.
    MeshAttr mesh = MeshAttr::lookup(op);
    int64_t ranks = mesh ? mesh.getSize(Axis::All) : 1;
    return success(check("an expert count of", experts, kMaxExperts) &&
                   check("a top-k of", topK, kMaxTopK * ranks));
  };
  if (auto route = dyn_cast<RouteOp>(op))
    return checkRouting(route.getNumExperts(), getWidth(route.getIds()));
  if (auto dispatch = dyn_cast<DispatchOp>(op)) {
    PlanType plan = dispatch.getPlan().getType();
    return checkRouting(plan.getNumExperts(), plan.getTopK());
  }
  if (!isa<MatmulOpInterface>(op))
    return success();
  int64_t width =
      std::max(getWidth(op->getOperand(0)), getWidth(op->getResult(0)));
  // Gate and up are one product.
  return success(check("a width of", width, 2 * kMaxWidth));
}

/// A splat is short as text, but a library holds each of its elements.
static LogicalResult verifyConstant(arith::ConstantOp constant) {
  constexpr uint64_t kMaxElements = 1 << 26;
  auto type = dyn_cast<ShapedType>(constant.getType());
  if (!type || !type.hasStaticShape())
    return success();
  uint64_t elements = 1;
  for (uint64_t size : type.getShape())
    elements = llvm::SaturatingMultiply(elements, size);
  if (elements > kMaxElements)
    return emitError(constant.getLoc())
           << "a constant has at most " << kMaxElements
           << " elements, but this "
           << "one is " << type << "; make it an argument";
  return success();
}

static LogicalResult verifyCall(func::CallOp call) {
  auto callee = SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(
      call, call.getCalleeAttr());
  if (callee.isExternal())
    return call.emitOpError()
           << "needs " << call.getCalleeAttr()
           << ", which has no body, but a library calls nothing outside itself";
  auto isData = llvm::IsaPred<TensorType, PlanType>;
  if (llvm::any_of(call.getOperandTypes(), isData) ||
      llvm::any_of(call.getResultTypes(), isData))
    return call.emitOpError() << "passes tensors or plans, so it must be "
                                 "inlined first, which recursion prevents";
  return success();
}

/// Returns true if `count` is that of expert rows, as many as `plan` orders. A
/// plan that comes out of a branch is another value than those of its rows.
static bool fitsPlan(Value count, Value plan, const RowCounts &counts) {
  if (auto type = dyn_cast<PlanType>(count.getType()))
    return count == plan ||
           (!plan.getDefiningOp<DispatchOp>() && type == plan.getType() &&
            counts.get(count) == counts.get(plan));
  Operation *branch = count.getDefiningOp();
  if (!isa_and_present<scf::IfOp, scf::IndexSwitchOp>(branch))
    return false;
  return llvm::all_of(branch->getRegions(), [&](Region &region) {
    Value rows = region.front().getTerminator()->getOperand(
        cast<OpResult>(count).getResultNumber());
    return fitsPlan(counts.get(rows), plan, counts);
  });
}

/// An op's own verifier cannot see through other dialects' ops, yet operands of
/// different lengths would have it read or write out of bounds.
static LogicalResult verifyOperandRows(Operation *op, const RowCounts &counts) {
  auto found = llvm::find_if(op->getOperandTypes(), llvm::IsaPred<PlanType>);
  Value plan;
  if (found != op->operand_type_end())
    plan = op->getOperand(std::distance(op->operand_type_begin(), found));

  Value expected = plan ? counts.get(plan) : Value();
  for (auto [index, operand] : llvm::enumerate(op->getOperands())) {
    if (!hasDynamicRows(operand))
      continue;
    Value count = counts.get(operand);
    expected = expected ? expected : count;
    bool takesExpertRows =
        isa<OuterProductOp>(op)
            ? static_cast<bool>(plan)
            : index == 0 &&
                  isa<CombineOp, ExpertMatmulOp, RowsToSlotsOp, SaveRowsOp>(op);
    Value needed = takesExpertRows ? plan : expected;
    if (takesExpertRows ? fitsPlan(count, plan, counts) : count == needed)
      continue;
    InFlightDiagnostic error = op->emitOpError();
    error << "operand " << index << " " << counts.describe(count)
          << ", and may differ in length from one that "
          << counts.describe(needed);
    error.attachNote(count.getLoc()) << "the one's length comes from here";
    error.attachNote(needed.getLoc()) << "the other's comes from here";
    return error;
  }
  return success();
}

LogicalResult moe::verifyLayer(ModuleOp module) {
  FailureOr<LayerSignature> signature = LayerSignature::get(module);
  if (failed(signature))
    return failure();
  func::FuncOp layer = *getLayerFunction(module);
  RowCounts counts(layer);
  // Over ranks, the distribution's verifier tells whose tokens a value holds.
  bool checksRows = !MeshAttr::lookup(layer);
  WalkResult result = module.walk([&](Operation *op) -> WalkResult {
    if (auto call = dyn_cast<func::CallOp>(op))
      return verifyCall(call);
    if (auto constant = dyn_cast<arith::ConstantOp>(op))
      return verifyConstant(constant);
    if (!isa_and_present<MoeDialect>(op->getDialect()))
      return WalkResult::advance();
    return success(succeeded(verifyLimits(op)) &&
                   (!checksRows || !layer->isAncestor(op) ||
                    succeeded(verifyOperandRows(op, counts))));
  });
  // `counts` takes what a rank gets back in a micro-batch for all its tokens.
  bool checksBounds =
      checksRows || !layer->hasAttr(MoeDialect::kMicroBatchesAttr);
  if (result.wasInterrupted() ||
      (checksBounds &&
       failed(verifyBounds(layer, counts, signature->maxTokens))))
    return failure();
  return counts.verifyResults(/*allowUnknown=*/false);
}
