//===- BufferizableOpInterfaceImpl.cpp - Kernel ops onto buffers ----------===//

#include "mlir/Dialect/Bufferization/IR/DstBufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Utils/StructuredOpsUtils.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"
#include "moe/Dialect/MoeGPU/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::bufferization;

namespace {
template <typename OpT>
struct KernelModel
    : DstBufferizableOpInterfaceExternalModel<KernelModel<OpT>, OpT> {
  bool bufferizesToMemoryRead(Operation *op, OpOperand &operand,
                              const AnalysisState &) const {
    return !cast<OpT>(op).isDpsInit(&operand);
  }

  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    SmallVector<Value> operands(op->getOperands());
    for (Value &operand : operands) {
      if (!isa<TensorType>(operand.getType()))
        continue;
      FailureOr<Value> buffer = getBuffer(rewriter, operand, options, state);
      if (failed(buffer))
        return failure();
      operand = *buffer;
    }
    clone(rewriter, op, /*newResultTypes=*/{}, operands);
    replaceOpWithBufferizedValues(
        rewriter, op,
        ArrayRef(operands).take_back(cast<OpT>(op).getNumDpsInits()));
    return success();
  }
};
} // namespace

template <typename... OpTs>
static void attachModels(MLIRContext &context) {
  (OpTs::template attachInterface<KernelModel<OpTs>>(context), ...);
}

void moegpu::registerBufferizableOpInterfaceExternalModels(
    DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, MoeGPUDialect *) {
    attachModels<CombineOp, CopyOp, MapOp, MatmulOp, OrderOp, OuterProductOp,
                 EncodeOp, RouteAndOrderOp, RouteOp, RowwiseOp, ScatterOp>(
        *context);
  });
}
