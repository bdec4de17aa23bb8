//===- Counts.cpp - Clearing and adding vectors of expert counts ----------===//

#include "Kernels.h"

using namespace mlir;
using namespace mlir::moegpu;

bool moegpu::worksOnCounts(linalg::LinalgOp op) {
  if (!isa<linalg::AddOp, linalg::FillOp>(op) || !op.hasPureBufferSemantics())
    return false;
  auto type = cast<MemRefType>(op.getDpsInits().front().getType());
  return type.getRank() == 1 && type.hasStaticShape() &&
         llvm::all_of(op.getBlock()->getArgumentTypes(), [](Type element) {
           return element.isSignlessInteger(32);
         });
}

Kernel moegpu::createCountsKernel(KernelBuilder &b, linalg::LinalgOp op) {
  constexpr int kThreads = 256;
  SmallVector<Value> inputs = op.getDpsInputs();
  Value output = op.getDpsInits().front();
  bool fills = isa<linalg::FillOp>(op);
  auto body = [=, &b] {
    AwaitInputsOp::create(b);
    b.forEach(b.threadId(), moe::getWidth(output), kThreads, [&](Int i) {
      Int count = fills ? b(inputs[0])
                        : b(b.load(inputs[0], i)) + b(b.load(inputs[1], i));
      b.store(count, output, i);
    });
  };
  return {fills ? "fill_counts" : "add_counts", b.index(1), kThreads,
          /*sharedBytes=*/0, body};
}
