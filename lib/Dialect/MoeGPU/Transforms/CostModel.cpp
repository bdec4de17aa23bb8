//===- CostModel.cpp - How long a matmul takes ----------------------------===//
//
// A matmul waits for memory, or for the multiprocessors to get through their
// tiles. A tile in turn waits for the tensor cores, for L2, or for its ring.
// The constants are fitted together, to the times of all candidates on the
// benchmark's shapes, so none is a measurement of its own.
//
//===----------------------------------------------------------------------===//

#include "moe/Dialect/MoeGPU/Transforms/CostModel.h"

#include "mlir/IR/TypeUtilities.h"
#include "moe/Dialect/MoeGPU/IR/SharedLayout.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

#include <algorithm>
#include <cmath>

using namespace mlir;
using namespace mlir::moegpu;

constexpr double kLaunchSeconds = 1.5e-6;
/// From a stage's release to its being full again, while memory is busy.
constexpr double kRefillSeconds = 1.5e-6;
/// What it costs that lone blocks leave no room for the next kernel's to start.
constexpr double kNoRoomSeconds = 0.33e-6;
/// For a multiprocessor to take one sum through the body and store it.
constexpr double kStoreSeconds = 46e-12;
/// The tensor cores' sustained rate on e4m3, over that on 16 bits.
constexpr double kScaledSpeedup = 1.8;
/// For a multiprocessor to unpack one 4-bit weight, and what a lone consumer
/// stalls for on top of that.
constexpr double kUnpackSeconds = 21e-12;
constexpr double kUnpackStallSeconds = 20e-12;
/// What it adds to the tensor cores' time when each thread reads the scales of
/// many rows.
constexpr double kRowScalesOverhead = 0.48;
/// What gathering adds to the tensor cores' time.
constexpr double kGatherOverhead = 0.05;
/// What two blocks that share their loads wait for each other, in each tile.
constexpr double kClusterSeconds = 0.65e-6;
/// What each contiguous piece of weights costs memory, beyond its own bytes.
constexpr double kPieceOverheadBytes = 3;
/// The share of streamed weights that have left L2 when they are read again.
constexpr double kStreamingMisses = 0.75;
/// What weights that are not streamed push out of L2, for each of their bytes.
constexpr double kCrowdingMisses = 0.008;
/// The share of a tile's time for which the last ones leave the GPU idle.
constexpr double kTailTiles = 0.07;
/// What it adds to memory's time if a few tiles are left for a second round.
constexpr double kSecondRoundOverhead = 0.12;

//===----------------------------------------------------------------------===//
// The device
//===----------------------------------------------------------------------===//

FailureOr<Device> Device::parse(StringRef text, Location loc) {
  struct Property {
    StringRef name;
    double Device::*field;
    double unit, least, most;
  };
  static constexpr Property kProperties[] = {
      {"multiprocessors", &Device::multiprocessors, 1, 1, 1e4},
      {"bandwidth", &Device::bandwidth, 1e9, 1, 1e6},
      {"l2-bandwidth", &Device::l2Bandwidth, 1e9, 1, 1e6},
      {"tensor-rate", &Device::tensorRate, 1e12, 1, 1e6},
      {"shared-memory", &Device::sharedBytes, 1024, 64,
       kMaxSharedBytes / 1024.0}};

  Device device;
  SmallVector<StringRef> settings;
  text.split(settings, ',', /*MaxSplit=*/-1, /*KeepEmpty=*/false);
  for (StringRef setting : settings) {
    auto [name, number] = setting.split('=');
    const Property *property =
        llvm::find_if(kProperties, [name = name](const Property &property) {
          return property.name == name;
        });
    if (property == std::end(kProperties))
      return emitError(loc)
             << "the device has no property '" << name << "', only "
             << llvm::join(
                    llvm::map_range(kProperties, [](auto p) { return p.name; }),
                    ", ");
    double value = 0;
    if (number.getAsDouble(value) || std::isnan(value) ||
        value < property->least || value > property->most)
      return emitError(loc)
             << "the device's " << name << " is '" << number
             << "', but must be a number from " << std::lround(property->least)
             << " to " << std::lround(property->most);
    device.*property->field = value * property->unit;
  }
  return device;
}

//===----------------------------------------------------------------------===//
// The problem
//===----------------------------------------------------------------------===//

/// The bytes along the last dimension.
static double getRowBytes(Value buffer) {
  return static_cast<double>(moe::getWidth(buffer)) *
         getElementTypeOrSelf(buffer).getIntOrFloatBitWidth() / 8;
}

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
      quantizing(op.getQuantization() ? op : MatmulOp()),
      format(op.getFormatAttr()),
      weightBytes((countBytes(op.getWeights()) + countBytes(op.getScales())) /
                  (experts * weightRows * depth)),
      inputBytes(getRowBytes(op.getInput()) / depth),
      outputRowBytes(getRowBytes(op.getOutput())),
      tensorSpeedup(isScaled() ? kScaledSpeedup : 1) {
  if (!grouped)
    return;
  int64_t topK = 1;
  for (Operation *user : op.getTiles().getUsers())
    TypeSwitch<Operation *>(user).Case<OrderOp, RouteAndOrderOp>(
        [&](auto plan) { topK = moe::getWidth(plan.getPositions()); });
  rowsPerToken = topK + hasShared;
  // Under expert parallelism, the other rows belong to other ranks' experts.
  moe::MeshAttr mesh = moe::MeshAttr::lookup(op);
  double allExperts = experts * (mesh ? mesh.getEp() : 1);
  chance = std::min(1.0, topK / allExperts);
}

double MatmulProblem::countWeightBytes(int64_t tokens) const {
  double hit = experts * (1 - std::pow(1 - chance, tokens)) + hasShared;
  return hit * getExpertBytes();
}

double MatmulProblem::getTensorSeconds(int64_t tokens,
                                       const Device &device) const {
  double rows = tokens * (chance * experts + hasShared);
  return 2 * rows * weightRows * depth / (device.tensorRate * tensorSpeedup);
}

//===----------------------------------------------------------------------===//
// The estimate
//===----------------------------------------------------------------------===//

namespace {
/// What the plan is expected to hold, over all experts.
struct RowTiles {
  double experts = 0;
  double tiles = 0;
  double rows = 0;
  /// The rows that the tensor cores multiply, ragged ends rounded up.
  double paddedRows = 0;
};
} // namespace

/// An expert's rows are binomially distributed. Their scatter is what makes
/// some experts take one tile more than the mean would.
static RowTiles cutRows(const MatmulProblem &problem, double tokens,
                        ScheduleAttr schedule) {
  RowTiles result;
  double cluster = schedule.getRowTilesPerCluster(), step = schedule.getStep();
  double clusterRows = schedule.getRows() * cluster;
  auto add = [&](double experts, double rows) {
    double tiles = std::ceil(rows / clusterRows) * cluster;
    result.experts += experts;
    result.tiles += experts * tiles;
    result.rows += experts * rows;
    result.paddedRows +=
        experts * std::max(std::ceil(rows / step), tiles) * step;
  };
  double chance = problem.chance, mean = tokens * chance;
  if (problem.hasShared)
    add(1, tokens);
  if (chance == 1) {
    add(problem.experts, tokens);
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
    add(std::exp(logOdds) * stride * problem.experts, rows);
  }
  return result;
}

/// The time of two things that overlap: the longer one's, and up to 19% more
/// where they are alike, as each then stalls the other at times.
static double overlap(double a, double b) {
  constexpr double kSharpness = 4;
  return std::pow(std::pow(a, kSharpness) + std::pow(b, kSharpness),
                  1 / kSharpness);
}

/// The time for which the mean tile occupies a multiprocessor.
static double estimateTile(const MatmulProblem &problem, const RowTiles &cut,
                           Choice choice, double waves, const Device &device) {
  ScheduleAttr schedule = choice.schedule;
  double rows = cut.rows / cut.tiles, padded = cut.paddedRows / cut.tiles;
  double weightRows = schedule.getWeightRows(), depth = problem.depth;

  // A narrow mma waits for shared memory to deliver its weights.
  double mmaRows = std::max(padded, (kMmaWeightRows + padded) / 2);
  double multiply = 2 * mmaRows * weightRows * depth * device.multiprocessors /
                    (device.tensorRate * problem.tensorSpeedup);
  if (problem.isScaled() && !schedule.getUpright())
    multiply *= 1 + kRowScalesOverhead;
  if (problem.gathers && !choice.copiesRows)
    multiply *= 1 + kGatherOverhead;
  if (problem.isPacked()) {
    int consumers = schedule.getConsumers() * schedule.getBlocks();
    multiply = overlap(multiply,
                       weightRows * depth *
                           (kUnpackSeconds + kUnpackStallSeconds / consumers));
  }

  // What a cluster shares must still enter each multiprocessor.
  double bytesPerColumn =
      weightRows * problem.weightBytes + rows * problem.inputBytes;
  double load =
      bytesPerColumn * depth * device.multiprocessors / device.l2Bandwidth;
  double blocks = std::clamp<double>(waves, 1, schedule.getBlocks());
  double refill = std::ceil(depth / schedule.getDepth()) * kRefillSeconds /
                  (schedule.getStages() * blocks);
  double loop = overlap(multiply, overlap(load, refill));
  if (schedule.getCluster() > 1)
    loop += kClusterSeconds;

  double store = rows * weightRows * kStoreSeconds;
  bool hidesStores = schedule.getAlternate() || schedule.getBlocks() > 1;
  return hidesStores ? overlap(loop, store) : loop + store;
}

double MatmulProblem::estimateSeconds(int64_t tokens, Choice choice,
                                      const Device &device) const {
  ScheduleAttr schedule = choice.schedule;
  RowTiles cut = cutRows(*this, tokens, schedule);
  int twins = schedule.getColumnTilesPerCluster();
  double columnTiles =
      llvm::divideCeilSigned(weightRows, schedule.getWeightRows() * twins) *
      twins;
  double waves = cut.tiles * columnTiles / device.multiprocessors;
  // Equal tiles leave a last wave partly idle, whereas unequal ones even out.
  if (!grouped && waves > 1)
    waves = std::ceil(waves);
  double tile = estimateTile(*this, cut, choice, waves, device);

  double reads = cut.experts;
  if (schedule.getStreaming())
    reads += kStreamingMisses *
             (cut.tiles / schedule.getRowTilesPerCluster() - cut.experts);
  else
    reads *= 1 + kCrowdingMisses;
  double weightRowBytes =
      depth * (weightBytes + kPieceOverheadBytes / schedule.getDepth());
  double inputRowBytes = depth * inputBytes;
  double inputRows = gathers && !choice.copiesRows
                         ? std::min<double>(tokens, cut.rows)
                         : cut.rows;
  double bytes = reads * weightRows * weightRowBytes +
                 inputRows * inputRowBytes + cut.rows * outputRowBytes;

  double memory = bytes / device.bandwidth;
  if (double rounds = waves / schedule.getBlocks(); rounds > 1 && rounds < 2)
    memory *= 1 + kSecondRoundOverhead * (2 - rounds) / rounds;

  double seconds = kLaunchSeconds +
                   overlap(memory, std::max(1.0, waves) * tile) +
                   kTailTiles * std::min(1.0, waves) * tile;
  if (schedule.getBlocks() == 1 && waves > 1)
    seconds += kNoRoomSeconds;
  // A copy reads and writes each row, and leaves none of them in L2.
  if (choice.copiesRows)
    seconds += kLaunchSeconds +
               3.0 * tokens * rowsPerToken * inputRowBytes / device.bandwidth;
  // Narrow tiles leave the quantisation to a kernel of its own.
  if (quantizing && !canQuantize(quantizing, schedule))
    seconds += kLaunchSeconds +
               2 * kElementBytes * cut.rows * outputRowBytes / device.bandwidth;
  return seconds;
}
