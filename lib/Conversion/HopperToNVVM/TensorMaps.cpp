//===- TensorMaps.cpp - Describing buffers to TMA, on the host ------------===//

#include "../HostBuilder.h"
#include "mlir/Conversion/ConvertToLLVM/ToLLVMInterface.h"
#include "mlir/Conversion/LLVMCommon/Pattern.h"
#include "moe/Conversion/Passes.h"
#include "moe/Dialect/Hopper/IR/Hopper.h"

using namespace mlir;
using namespace mlir::moegpu::hopper;
using moe::HostBuilder;

namespace {
struct TensorMapLowering : ConvertOpToLLVMPattern<TensorMapOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(TensorMapOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    HostBuilder b(op, rewriter);
    MemRefDescriptor source(adaptor.getSource());
    int elementBytes = op.getSource().getType().getElementTypeBitWidth() / 8;
    SmallVector<Value> sizes, strides, box;
    for (int64_t size : llvm::reverse(op.getSizes()))
      sizes.push_back(ShapedType::isDynamic(size)
                          ? source.size(b, b.getLoc(), 0)
                          : b.integer(64, size));
    for (int64_t stride : llvm::reverse(op.getStrides().drop_back()))
      strides.push_back(b.integer(64, stride * elementBytes));
    for (int64_t size : llvm::reverse(op.getBox()))
      box.push_back(b.integer(32, size));

    Value map =
        b.allocate(LLVM::LLVMArrayType::get(b.getI8Type(), kTensorMapBytes),
                   kTensorMapAlignment);
    Value base = source.bufferPtr(b, b.getLoc(), *getTypeConverter(),
                                  op.getSource().getType());
    b.call("moeEncodeTensorMap",
           {map, base, b.integer(32, elementBytes), b.integer(32, sizes.size()),
            b.spill(sizes), b.spill(strides), b.spill(box)});
    rewriter.replaceOp(op, map);
    return success();
  }
};

struct HopperToLLVMInterface : ConvertToLLVMPatternInterface {
  using ConvertToLLVMPatternInterface::ConvertToLLVMPatternInterface;

  void populateConvertToLLVMConversionPatterns(
      ConversionTarget &target, LLVMTypeConverter &converter,
      RewritePatternSet &patterns) const final {
    converter.addConversion([](TensorMapType type) {
      return LLVM::LLVMPointerType::get(type.getContext());
    });
    target.addIllegalOp<TensorMapOp>();
    patterns.add<TensorMapLowering>(converter);
  }
};
} // namespace

void moe::registerConvertHopperToLLVMInterface(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *, HopperDialect *dialect) {
    dialect->addInterfaces<HopperToLLVMInterface>();
  });
}
