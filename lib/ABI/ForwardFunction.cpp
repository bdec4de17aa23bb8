//===- ForwardFunction.cpp - A layer after moe-expose-buffers -------------===//

#include "moe/ABI/ForwardFunction.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "moe/Dialect/Moe/IR/Moe.h"

using namespace mlir;
using namespace mlir::moe;

static bool takesBuffers(func::FuncOp function) {
  auto isBuffer = [](Type type) {
    auto memref = dyn_cast<MemRefType>(type);
    return memref && memref.getLayout().isIdentity() &&
           memref.getNumDynamicDims() ==
               (memref.getRank() > 0 && memref.isDynamicDim(0));
  };
  if (function.isExternal() || function.getNumResults() != 0 ||
      function.getNumArguments() < 2 ||
      !llvm::all_of(function.getArgumentTypes(), isBuffer))
    return false;
  Type byte = IntegerType::get(function.getContext(), 8);
  return getWorkspaceArgument(function).getType() ==
             MemRefType::get({ShapedType::kDynamic}, byte) &&
         !getTokenArguments(function).empty();
}

FailureOr<func::FuncOp> moe::getForwardFunction(ModuleOp module) {
  auto functions = llvm::filter_to_vector(
      module.getOps<func::FuncOp>(), [](func::FuncOp function) {
        return function->hasAttr(MoeDialect::kForwardAttr);
      });
  if (functions.size() != 1)
    return emitError(module.getLoc())
           << "expected 1 function marked " << MoeDialect::kForwardAttr
           << " by moe-expose-buffers, but found " << functions.size();
  func::FuncOp function = functions.front();
  if (!takesBuffers(function))
    return emitError(function.getLoc())
           << "expected the signature that moe-expose-buffers gives, but found "
           << function.getFunctionType();
  return function;
}

SmallVector<BlockArgument> moe::getTokenArguments(func::FuncOp function) {
  return llvm::filter_to_vector(function.getArguments().drop_back(),
                                hasDynamicRows);
}

Value moe::unifyTokenCount(func::FuncOp function) {
  SmallVector<BlockArgument> arguments = getTokenArguments(function);
  auto builder = OpBuilder::atBlockBegin(&function.front());
  auto count =
      memref::DimOp::create(builder, function.getLoc(), arguments.front(), 0);
  function.walk([&](memref::DimOp dim) {
    if (dim == count || dim.getConstantIndex() != 0 ||
        !llvm::is_contained(arguments, dim.getSource()))
      return;
    dim.replaceAllUsesWith(count.getResult());
    dim.erase();
  });
  return count;
}
