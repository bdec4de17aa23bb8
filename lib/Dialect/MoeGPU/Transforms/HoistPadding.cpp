//===- HoistPadding.cpp - Padding weights once ----------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"
#include "moe/Dialect/MoeGPU/Transforms/Passes.h"
#include "moe/Dialect/MoeGPU/Transforms/ScheduleFile.h"

namespace mlir::moegpu {
#define GEN_PASS_DEF_HOISTPADDINGPASS
#include "moe/Dialect/MoeGPU/Transforms/Passes.h.inc"
} // namespace mlir::moegpu

using namespace mlir;
using namespace mlir::moegpu;
using moe::MoeDialect;

/// Keeps each copy's rows on the cache lines that their width allows.
constexpr int64_t kCopyAlignment = 256;

/// Returns true if `copy` alone writes to its output, which is an allocation.
static bool ownsOutput(CopyOp copy) {
  Value output = copy.getOutput();
  return output.getDefiningOp<memref::AllocOp>() &&
         llvm::none_of(output.getUsers(), [&](Operation *user) {
           return user != copy && hasEffect<MemoryEffects::Write>(user, output);
         });
}

static bool padsWeight(CopyOp copy, func::FuncOp forward) {
  auto weight = dyn_cast<BlockArgument>(copy.getInput());
  return weight && weight.getOwner() == &forward.front() &&
         cast<ShapedType>(weight.getType()).hasStaticShape() &&
         !copy.getSources() && copy.getOutput().getType().hasStaticShape() &&
         ownsOutput(copy);
}

/// Returns true for a forward function whose prepared weights are still empty.
static bool awaitsPreparedWeights(func::FuncOp function) {
  ArrayRef<Type> types = function.getArgumentTypes();
  return function->hasAttr(MoeDialect::kForwardAttr) && types.size() >= 2 &&
         types.end()[-2] == MemRefType::get(0, Builder(function).getI8Type());
}

/// Erases `copy` in favour of an equal one, as each micro-batch brings its own.
static bool mergeInto(CopyOp copy, ArrayRef<CopyOp> earlier) {
  for (CopyOp other : earlier) {
    if (other.getInput() != copy.getInput() ||
        other.getOutput().getType() != copy.getOutput().getType())
      continue;
    Operation *alloc = copy.getOutput().getDefiningOp();
    copy.erase();
    alloc->getResult(0).replaceAllUsesWith(other.getOutput());
    alloc->erase();
    return true;
  }
  return false;
}

/// Replaces the destinations of `copies` by views of the prepared weights.
static void placeCopies(ArrayRef<CopyOp> copies, func::FuncOp forward) {
  BlockArgument prepared = forward.getArguments().end()[-2];
  auto b = OpBuilder::atBlockBegin(&forward.front());
  int64_t bytes = 0;
  for (CopyOp copy : copies) {
    auto alloc = copy.getOutput().getDefiningOp<memref::AllocOp>();
    MemRefType type = alloc.getType();
    Value offset = arith::ConstantIndexOp::create(b, copy.getLoc(), bytes);
    auto view =
        memref::ViewOp::create(b, copy.getLoc(), type, prepared, offset, {});
    // Schedule files know a matmul by the name of its weights.
    unsigned weight = cast<BlockArgument>(copy.getInput()).getArgNumber();
    if (Attribute name = forward.getArgAttr(weight, MoeDialect::kNameAttr))
      view->setAttr(kWeightNameAttr, name);
    alloc.replaceAllUsesWith(view.getResult());
    alloc.erase();
    bytes +=
        llvm::alignTo(type.getNumElements() * type.getElementTypeBitWidth() / 8,
                      kCopyAlignment);
  }
  prepared.setType(MemRefType::get(bytes, b.getI8Type()));
  forward.setType(b.getFunctionType(forward.front().getArgumentTypes(), {}));
}

/// Moves `copies` into a new function with the signature of `forward`.
static func::FuncOp outlineCopies(ArrayRef<CopyOp> copies,
                                  func::FuncOp forward) {
  OpBuilder b(forward.getContext());
  auto prepare = func::FuncOp::create(b, forward.getLoc(), "prepare",
                                      forward.getFunctionType());
  prepare->setAttr(MoeDialect::kPrepareAttr, b.getUnitAttr());
  b.setInsertionPointToStart(prepare.addEntryBlock());
  IRMapping mapping;
  mapping.map(forward.getArguments(), prepare.getArguments());
  for (CopyOp copy : copies) {
    auto view = copy.getOutput().getDefiningOp<memref::ViewOp>();
    b.clone(*view.getByteShift().getDefiningOp(), mapping);
    b.clone(*view, mapping);
    b.clone(*copy, mapping);
    copy.erase();
  }
  func::ReturnOp::create(b, forward.getLoc());
  return prepare;
}

namespace {
struct HoistPaddingPass : moegpu::impl::HoistPaddingPassBase<HoistPaddingPass> {
  void runOnOperation() override {
    for (auto forward :
         llvm::make_early_inc_range(getOperation().getOps<func::FuncOp>())) {
      if (!awaitsPreparedWeights(forward))
        continue;
      SmallVector<CopyOp> copies;
      forward.walk([&](CopyOp copy) {
        if (padsWeight(copy, forward) && !mergeInto(copy, copies))
          copies.push_back(copy);
      });
      if (copies.empty())
        continue;
      placeCopies(copies, forward);
      SymbolTable(getOperation()).insert(outlineCopies(copies, forward));
    }
  }
};
} // namespace
