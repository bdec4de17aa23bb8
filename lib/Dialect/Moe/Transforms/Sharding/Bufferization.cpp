//===- Bufferization.cpp - Collectives onto buffers -----------------------===//

#include "mlir/Dialect/Bufferization/IR/DstBufferizableOpInterfaceImpl.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Dialect/Moe/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::bufferization;
using namespace mlir::moe;

namespace {
struct CommunicateModel
    : DstBufferizableOpInterfaceExternalModel<CommunicateModel, CommunicateOp> {
  bool bufferizesToMemoryRead(Operation *op, OpOperand &operand,
                              const AnalysisState &) const {
    return !cast<CommunicateOp>(op).isDpsInit(&operand);
  }

  LogicalResult bufferize(Operation *operation, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    auto op = cast<CommunicateOp>(operation);
    FailureOr<Value> input = getBuffer(rewriter, op.getInput(), options, state);
    FailureOr<Value> output =
        getBuffer(rewriter, op.getOutput(), options, state);
    if (failed(input) || failed(output))
      return failure();
    CommunicateOp::create(rewriter, op.getLoc(), /*result=*/Type(),
                          op.getKind(), op.getAxis(), *input, *output,
                          op.getCounts())
        ->setDiscardableAttrs(op->getDiscardableAttrDictionary());
    replaceOpWithBufferizedValues(rewriter, op, *output);
    return success();
  }
};

struct ReadCountsModel
    : BufferizableOpInterface::ExternalModel<ReadCountsModel, ReadCountsOp> {
  bool bufferizesToMemoryRead(Operation *, OpOperand &,
                              const AnalysisState &) const {
    return true;
  }
  bool bufferizesToMemoryWrite(Operation *, OpOperand &,
                               const AnalysisState &) const {
    return false;
  }
  AliasingValueList getAliasingValues(Operation *, OpOperand &,
                                      const AnalysisState &) const {
    return {};
  }

  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    FailureOr<Value> input =
        getBuffer(rewriter, op->getOperand(0), options, state);
    if (failed(input))
      return failure();
    rewriter.replaceOpWithNewOp<ReadCountsOp>(op, op->getResultTypes(), *input);
    return success();
  }
};
} // namespace

void moe::registerCollectiveBufferizationModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, MoeDialect *) {
    CommunicateOp::attachInterface<CommunicateModel>(*context);
    ReadCountsOp::attachInterface<ReadCountsModel>(*context);
  });
}
