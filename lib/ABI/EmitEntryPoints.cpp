//===- EmitEntryPoints.cpp - From arrays of pointers to memrefs -----------===//

#include "EntryPoints.h"
#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "moe/ABI/ForwardFunction.h"
#include "moe/ABI/Passes.h"
#include "moe/Dialect/Moe/Analysis/LayerSignature.h"

namespace mlir::moe {
#define GEN_PASS_DEF_EMITENTRYPOINTSPASS
#include "moe/ABI/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moe;

/// Builds a dense memref at `pointer`. `rows` is its first size, if dynamic.
static Value buildMemRef(ImplicitLocOpBuilder &builder, MemRefType type,
                         Value pointer, Value rows) {
  Location loc = builder.getLoc();
  LLVMTypeConverter converter(builder.getContext());
  auto descriptor =
      MemRefDescriptor::poison(builder, loc, converter.convertType(type));
  descriptor.setAllocatedPtr(builder, loc, pointer);
  descriptor.setAlignedPtr(builder, loc, pointer);
  descriptor.setConstantOffset(builder, loc, 0);
  SmallVector<int64_t> strides = type.getStridesAndOffset().first;
  for (auto [dim, size] : llvm::enumerate(type.getShape())) {
    if (ShapedType::isDynamic(size))
      descriptor.setSize(builder, loc, dim, rows);
    else
      descriptor.setConstantSize(builder, loc, dim, size);
    descriptor.setConstantStride(builder, loc, dim, strides[dim]);
  }
  return UnrealizedConversionCastOp::create(builder, type, Value(descriptor))
      .getResult(0);
}

namespace {
/// The dynamic sizes of a call's buffers, as i64.
struct CallSizes {
  Value tokens;
  Value workspaceBytes;
};
} // namespace

static void buildCall(ImplicitLocOpBuilder &builder, func::FuncOp callee,
                      Value buffers, CallSizes sizes) {
  Type pointerType = buffers.getType();
  SmallVector<Value> operands;
  for (BlockArgument argument : callee.getArguments()) {
    auto index = static_cast<int32_t>(argument.getArgNumber());
    Value address = LLVM::GEPOp::create(builder, pointerType, pointerType,
                                        buffers, ArrayRef<LLVM::GEPArg>{index});
    Value pointer = LLVM::LoadOp::create(builder, pointerType, address);
    bool isWorkspace = argument == getWorkspaceArgument(callee);
    operands.push_back(
        buildMemRef(builder, cast<MemRefType>(argument.getType()), pointer,
                    isWorkspace ? sizes.workspaceBytes : sizes.tokens));
  }
  func::CallOp::create(builder, callee, operands);

  // The names have no translation to LLVM IR.
  callee.removeArgAttrsAttr();
  callee.setPrivate();
}

static LogicalResult emitEntryPoints(ModuleOp module) {
  FailureOr<func::FuncOp> forward = getForwardFunction(module);
  if (failed(forward))
    return failure();
  auto workspaceSize = module.lookupSymbol<func::FuncOp>(kWorkspaceSizeEntry);
  if (!workspaceSize)
    return emitError(module.getLoc()) << "expected @" << kWorkspaceSizeEntry
                                      << ", which moe-plan-workspace defines";

  ImplicitLocOpBuilder builder(forward->getLoc(), module.getContext());
  Type i64 = builder.getI64Type();
  Type pointer = builder.getType<LLVM::LLVMPointerType>();

  FailureOr<func::FuncOp> entry =
      addEntryPoint(builder, module, kForwardEntry,
                    builder.getFunctionType({i64, pointer}, {}));
  if (failed(entry))
    return failure();
  Value tokens = entry->getArgument(0);
  Value bytes =
      func::CallOp::create(builder, workspaceSize, tokens).getResult(0);
  buildCall(builder, *forward, entry->getArgument(1), {tokens, bytes});
  func::ReturnOp::create(builder);
  return success();
}

namespace {
struct EmitEntryPointsPass
    : moe::impl::EmitEntryPointsPassBase<EmitEntryPointsPass> {
  void runOnOperation() override {
    if (failed(emitEntryPoints(getOperation())))
      signalPassFailure();
  }
};
} // namespace
