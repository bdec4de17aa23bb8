//===- Forecast.cpp - Loading weights before there is a plan --------------===//
//
// The blocks take the first token's slots in turn, and each brings a share of
// that expert's first tiles into L2. These are a few whole tiles, and not the
// start of every tile, or memory would idle again while all blocks read L2.
//
//===----------------------------------------------------------------------===//

#include "Forecast.h"

#include "../Kernels.h"

using namespace mlir;
using namespace mlir::moegpu;

/// What memory delivers while a plan is made. More holds the plan up, as its
/// kernel cannot end before memory's queues have drained.
constexpr int64_t kForecastBytes = int64_t{8} << 20;

/// Returns the number of experts if the slot has none.
static Int findExpert(KernelBuilder &b, MatmulOp op, Int slot) {
  ValueRange clues = op.getClues();
  RoutingAttr options = op.getForecastAttr().getRouting();
  Int token = b.i32(0);
  if (!options)
    return b(b.load(clues[0], {token, slot})).min(op.getNumExperts()).toI32();
  Value bias = clues.size() > 1 ? clues[1] : Value();
  return emitChooseExpert(b, {options, clues[0], bias}, token, slot);
}

void moegpu::emitForecast(KernelBuilder &b, MatmulOp op, Weights &weights) {
  int topK = op.getForecastAttr().getTopK();
  Int slot = b.blockId() % topK;
  Int expert = findExpert(b, op, slot);
  b.when(expert < op.getNumExperts(), [&] {
    weights.prefetch(expert, kForecastBytes / topK, b.blockId() / topK,
                     (b.numBlocks() - slot).ceilDiv(topK));
  });
}
