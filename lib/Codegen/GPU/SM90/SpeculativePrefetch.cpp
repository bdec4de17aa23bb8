//===- SpeculativePrefetch.cpp - Loading weights before there is a plan ---===//
//
// The blocks take the first token's slots in turn, and each brings a share of
// that expert's first tiles into L2. These are a few whole tiles, and not the
// start of every tile, or memory would idle again while all blocks read L2.
//
//===----------------------------------------------------------------------===//

#include "SpeculativePrefetch.h"

#include "../Kernels.h"

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::hopper;

/// What memory delivers while a plan is made. More holds the plan up, as its
/// kernel cannot end before memory's queues have drained.
constexpr int64_t kPrefetchBytes = int64_t{8} << 20;

/// Returns the number of experts if the slot has none.
static Int findExpert(KernelBuilder &b, MatmulOp op, Int slot) {
  ValueRange hints = op.getHints();
  RoutingAttr options = op.getPrefetchAttr().getRouting();
  Int token = b.i32(0);
  if (!options)
    return b(b.load(hints[0], {token, slot})).min(op.getNumExperts()).toI32();
  Value bias = hints.size() > 1 ? hints[1] : Value();
  return emitChooseExpert(b, {options, hints[0], bias}, token, slot);
}

void hopper::emitSpeculativePrefetch(KernelBuilder &b, MatmulOp op,
                                     Weights &weights) {
  int topK = op.getPrefetchAttr().getTopK();
  Int slot = b.blockId() % topK;
  Int expert = findExpert(b, op, slot);
  b.when(expert < op.getNumExperts(), [&] {
    weights.prefetch(expert, kPrefetchBytes / topK, b.blockId() / topK,
                     (b.numBlocks() - slot).ceilDiv(topK));
  });
}
