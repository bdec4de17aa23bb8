//===- ExposeBuffers.cpp - A layer on its caller's buffers ----------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "moe/ABI/ForwardFunction.h"
#include "moe/ABI/Passes.h"
#include "moe/Dialect/Moe/Analysis/LayerSignature.h"
#include "moe/Dialect/Moe/Analysis/RowCounts.h"
#include "moe/Dialect/Moe/IR/Moe.h"

namespace mlir::moe {
#define GEN_PASS_DEF_EXPOSEBUFFERSPASS
#include "moe/ABI/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moe;

static MemRefType getBufferType(Type type) {
  auto tensor = cast<RankedTensorType>(type);
  return MemRefType::get(tensor.getShape(), tensor.getElementType());
}

static void exposeArgument(BlockArgument argument) {
  auto builder = OpBuilder::atBlockBegin(argument.getOwner());
  Type type = argument.getType();
  argument.setType(getBufferType(type));
  auto tensor = bufferization::ToTensorOp::create(
      builder, argument.getLoc(), type, argument, /*restrict=*/true,
      /*writable=*/false);
  argument.replaceAllUsesExcept(tensor, tensor);

  // Ask the buffer for sizes, where unifyTokenCount finds them.
  for (Operation *user : llvm::make_early_inc_range(tensor->getUsers())) {
    auto dim = dyn_cast<tensor::DimOp>(user);
    if (!dim)
      continue;
    IRRewriter(dim).replaceOpWithNewOp<memref::DimOp>(dim, argument,
                                                      dim.getIndex());
  }
}

/// Returns the use of an empty tensor that loops or insertions of slices make
/// `result` of, or null.
static OpOperand *findPiecewiseDestination(Value result) {
  OpOperand *destination = nullptr;
  while (!result.getDefiningOp<tensor::EmptyOp>()) {
    if (auto loop = result.getDefiningOp<scf::ForOp>())
      destination = loop.getTiedLoopInit(cast<OpResult>(result));
    else if (auto insert = result.getDefiningOp<tensor::InsertSliceOp>())
      destination = &insert.getDestMutable();
    else
      return nullptr;
    result = destination->get();
  }
  return destination;
}

/// If `result` is another tensor reshaped, turns to that one and to a view of
/// `buffer`, so that its producer can write in place.
static void lookThroughReshape(Value &result, Value &buffer) {
  auto b = ImplicitLocOpBuilder::atBlockBegin(result.getLoc(),
                                              buffer.getParentBlock());
  if (auto expand = result.getDefiningOp<tensor::ExpandShapeOp>()) {
    result = expand.getSrc();
    buffer = memref::CollapseShapeOp::create(b, buffer,
                                             expand.getReassociationIndices());
  }
}

static void exposeResults(Block &body) {
  Operation *terminator = body.getTerminator();
  OpBuilder builder(terminator);
  Location loc = terminator->getLoc();
  for (Value result : terminator->getOperands()) {
    Value buffer = body.addArgument(getBufferType(result.getType()), loc);
    // The pieces must see the buffer before empty tensors are eliminated, which
    // would otherwise give them slices of a tensor that is then replaced.
    OpOperand *destination = findPiecewiseDestination(result);
    if (destination) {
      auto entry = OpBuilder::atBlockBegin(&body);
      destination->set(bufferization::ToTensorOp::create(
          entry, loc, result.getType(), buffer, /*restrict=*/true,
          /*writable=*/true));
    }
    lookThroughReshape(result, buffer);
    bufferization::MaterializeInDestinationOp::create(
        builder, loc, /*result=*/Type(), result, buffer,
        /*restrict=*/!destination, /*writable=*/true);
  }
  terminator->setOperands({});
}

/// Returns true if `value` is `origin`, updated by ops that can work in place.
static bool isUpdateOf(Value value, Value origin) {
  while (auto result = dyn_cast<OpResult>(value)) {
    if (auto loop = dyn_cast<scf::ForOp>(result.getOwner()))
      value = loop.getTiedLoopInit(result)->get();
    else if (auto op = dyn_cast<DestinationStyleOpInterface>(result.getOwner()))
      value = op.getTiedOpOperand(result)->get();
    else
      break;
  }
  return value == origin;
}

/// Copies a tensor that a turn of `loop` makes afresh into the one before's
/// buffer.
static LogicalResult carryInPlace(scf::ForOp loop, const RowCounts &counts) {
  OpBuilder builder(loop.getBody()->getTerminator());
  for (BlockArgument carried : loop.getRegionIterArgs()) {
    OpOperand &next = *loop.getTiedLoopYieldedValue(carried);
    auto type = dyn_cast<TensorType>(carried.getType());
    if (!type || isUpdateOf(next.get(), carried))
      continue;
    if (!type.hasStaticShape() && counts.get(next.get()) != counts.get(carried))
      return loop.emitOpError() << "carries a " << type
                                << " whose size may change from turn to turn";
    next.set(bufferization::MaterializeInDestinationOp::create(
                 builder, loop.getLoc(), next.get(), carried)
                 .getResult());
  }
  return success();
}

namespace {
struct ExposeBuffersPass : moe::impl::ExposeBuffersPassBase<ExposeBuffersPass> {
  void runOnOperation() override {
    FailureOr<LayerSignature> signature = LayerSignature::get(getOperation());
    if (failed(signature))
      return signalPassFailure();
    func::FuncOp function = *getLayerFunction(getOperation());
    if (!function.symbolKnownUseEmpty(getOperation())) {
      emitError(function.getLoc()) << "a layer's function cannot be called";
      return signalPassFailure();
    }

    RowCounts counts(function);
    if (function
            .walk([&](scf::ForOp loop) {
              return WalkResult(carryInPlace(loop, counts));
            })
            .wasInterrupted())
      return signalPassFailure();

    Block &body = function.front();
    Builder builder(&getContext());
    for (BlockArgument argument : llvm::reverse(body.getArguments()))
      exposeArgument(argument);
    exposeResults(body);
    body.addArgument(
        MemRefType::get({ShapedType::kDynamic}, builder.getI8Type()),
        function.getLoc());

    function.removeArgAttrsAttr();
    function.removeResAttrsAttr();
    function.setFunctionType(
        builder.getFunctionType(body.getArgumentTypes(), {}));
    for (auto [index, tensor] : llvm::enumerate(signature->tensors))
      function.setArgAttr(index, MoeDialect::kNameAttr,
                          builder.getStringAttr(tensor.name));
    function->setAttr(MoeDialect::kForwardAttr, builder.getUnitAttr());
    unifyTokenCount(function);
  }
};
} // namespace
