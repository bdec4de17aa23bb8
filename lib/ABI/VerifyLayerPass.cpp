//===- VerifyLayerPass.cpp - The first pass of each target ----------------===//

#include "moe/ABI/Passes.h"
#include "moe/Dialect/Moe/Analysis/LayerSignature.h"

namespace mlir::moe {
#define GEN_PASS_DEF_VERIFYLAYERPASS
#include "moe/ABI/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moe;

namespace {
struct VerifyLayerPass : moe::impl::VerifyLayerPassBase<VerifyLayerPass> {
  void runOnOperation() override {
    if (failed(verifyLayer(getOperation())))
      return signalPassFailure();
    markAllAnalysesPreserved();
  }
};
} // namespace
