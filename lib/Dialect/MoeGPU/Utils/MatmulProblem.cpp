//===- MatmulProblem.cpp - What a matmul's time depends on ----------------===//

#include "moe/Dialect/MoeGPU/Utils/MatmulProblem.h"

#include "mlir/IR/TypeUtilities.h"
#include "moe/Codegen/Common/MatmulOperands.h"
#include "moe/Dialect/MoeGPU/IR/MatmulGenerator.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using namespace mlir::moegpu;

/// Twice at the peak, but less when it is sustained.
constexpr double kE4M3Speedup = 1.8;

static double countBytes(Value buffer) {
  if (!buffer)
    return 0;
  auto type = cast<ShapedType>(buffer.getType());
  return static_cast<double>(type.getNumElements()) *
         type.getElementTypeBitWidth() / 8;
}

MatmulProblem::MatmulProblem(MatmulOp op)
    : depth(op.getDepth()), weightRows(op.getWeightRows()),
      experts(op.getNumExperts()), grouped(op.getTiles()),
      gathers(op.getSources()), hasShared(op.getSharedWeights()),
      encodingOp(op.getEncoding() ? op : MatmulOp()),
      format(op.getFormatAttr()), expands(op.getExpanded()),
      group(getInputGroup(op)),
      weightBytes((countBytes(op.getWeights()) + countBytes(op.getScales())) /
                  (experts * weightRows * depth)),
      inputBytes(static_cast<double>(getRowBytes(op.getInput())) / depth),
      tensorSpeedup(group ? kE4M3Speedup : 1) {
  for (ValueRange buffers : {op.getInputs(), op.getOutputs()})
    for (Value buffer : buffers)
      if (moe::hasDynamicRows(buffer))
        epilogueRowBytes += getRowBytes(buffer);
  if (!op.getExtension().empty())
    extensionDepth = moe::getWidth(op.getExtension().front());
  if (!grouped)
    return;
  int64_t topK = 1;
  // With an expert map or over `ep`, the other slots are other ranks' experts'.
  moe::MeshAttr mesh = moe::MeshAttr::lookup(op);
  double allExperts = experts * (mesh ? mesh.getEp() : 1);
  for (Operation *user : op.getTiles().getUsers())
    TypeSwitch<Operation *>(user).Case<OrderOp, RouteAndOrderOp>(
        [&](auto plan) {
          topK = moe::getWidth(plan.getPositions());
          if constexpr (std::is_same_v<decltype(plan), RouteAndOrderOp>)
            allExperts = moe::getWidth(plan.getLogits());
          if (Value map = plan.getExpertMap())
            allExperts = moe::getWidth(map);
        });
  rowsPerToken = topK + hasShared;
  chance = std::min(1.0, topK / allExperts);
}

double MatmulProblem::countWeightBytes(int64_t tokens) const {
  double hit = experts * (1 - std::pow(1 - chance, tokens)) + hasShared;
  return hit * getExpertBytes();
}

double MatmulProblem::getTensorSeconds(int64_t tokens,
                                       TargetAttr target) const {
  double rows = tokens * (chance * experts + hasShared);
  return 2 * rows * weightRows * depth /
         (target.getFlopsPerSecond() * tensorSpeedup);
}

/// An expert's rows are binomially distributed. Their scatter is what makes
/// some experts take one tile more than the mean would.
RowTiles MatmulProblem::cutRows(double tokens, const Schedule &schedule) const {
  RowTiles result;
  double cluster = schedule.getRowTilesPerCluster(), step = schedule.step;
  double clusterRows = schedule.rows * cluster;
  auto add = [&](double count, double rows) {
    double tiles = std::ceil(rows / clusterRows) * cluster;
    result.experts += count;
    result.tiles += count * tiles;
    result.rows += count * rows;
    result.paddedRows += count * std::max(std::ceil(rows / step), tiles) * step;
  };
  double mean = tokens * chance;
  if (hasShared)
    add(1, tokens);
  if (chance == 1) {
    add(experts, tokens);
    return result;
  }
  double reach = 4 * std::sqrt(mean);
  int64_t first = std::max(1.0, mean - reach);
  int64_t last = std::min(tokens, mean + reach + 4);
  int64_t stride = (1 + (last - first) / 64) | 1;
  for (int64_t rows = first; rows <= last; rows += stride) {
    double logOdds = std::lgamma(tokens + 1) - std::lgamma(rows + 1) -
                     std::lgamma(tokens - rows + 1) + rows * std::log(chance) +
                     (tokens - rows) * std::log1p(-chance);
    add(std::exp(logOdds) * stride * experts, rows);
  }
  return result;
}
