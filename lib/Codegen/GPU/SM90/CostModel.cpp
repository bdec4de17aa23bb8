//===- CostModel.cpp - How long a matmul takes on Hopper ------------------===//
//
// A matmul waits for memory, or for the multiprocessors to get through their
// tiles. A tile in turn waits for the tensor cores, for L2, or for a free
// stage. The constants are fitted together to the times of all candidates, as
// utils/fit-cost-model does, so none is a measurement of its own.
//
//===----------------------------------------------------------------------===//

#include "Generator.h"
#include "moe/Dialect/MoeGPU/Utils/MatmulProblem.h"

#include <algorithm>
#include <cmath>

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::hopper;

namespace {
struct Constants {
  /// Takes those that the target replaces.
  explicit Constants(TargetAttr target);

  double launchSeconds = 1.5e-6;
  /// From a stage's release to its being full again, while memory is busy.
  double refillSeconds = 1.5e-6;
  /// What it costs that lone blocks leave no room for the next kernel's to
  /// start.
  double noRoomSeconds = 0.33e-6;
  /// For a multiprocessor to take one sum through the body and store it.
  double storeSeconds = 46e-12;
  /// What unpacking one weight adds to the tensor cores' time, and what
  /// each consumer of a multiprocessor beyond two adds to that.
  double unpackSeconds = 15e-12;
  double unpackCrowdingSeconds = 1e-12;
  /// The share of their time that the tensor cores gain on e4m3 in a cluster,
  /// which draws less power.
  double multicastGain = 0.04;
  /// What it adds to the tensor cores' time when each thread reads the scales
  /// of many rows.
  double rowScalesOverhead = 0.48;
  /// What gathering adds to the tensor cores' time.
  double gatherOverhead = 0.05;
  /// What two blocks that share their loads wait for each other, in each tile.
  double clusterSeconds = 0.65e-6;
  /// What each contiguous piece of weights costs memory, beyond its own bytes.
  double pieceOverheadBytes = 3;
  /// The share of streamed weights that have left L2 when they are read again.
  double streamingMisses = 0.75;
  /// What weights that are not streamed push out of L2, for each of their
  /// bytes.
  double crowdingMisses = 0.008;
  /// The share of a tile's time for which the last ones leave the GPU idle.
  double tailTiles = 0.07;
  /// What it adds to the time if a few tiles are left for a second round.
  double secondRoundOverhead = 0.12;
};
} // namespace

constexpr std::pair<StringLiteral, double Constants::*> kNames[] = {
    {"launch-seconds", &Constants::launchSeconds},
    {"refill-seconds", &Constants::refillSeconds},
    {"no-room-seconds", &Constants::noRoomSeconds},
    {"store-seconds", &Constants::storeSeconds},
    {"unpack-seconds", &Constants::unpackSeconds},
    {"unpack-crowding-seconds", &Constants::unpackCrowdingSeconds},
    {"multicast-gain", &Constants::multicastGain},
    {"row-scales-overhead", &Constants::rowScalesOverhead},
    {"gather-overhead", &Constants::gatherOverhead},
    {"cluster-seconds", &Constants::clusterSeconds},
    {"piece-overhead-bytes", &Constants::pieceOverheadBytes},
    {"streaming-misses", &Constants::streamingMisses},
    {"crowding-misses", &Constants::crowdingMisses},
    {"tail-tiles", &Constants::tailTiles},
    {"second-round-overhead", &Constants::secondRoundOverhead}};

Constants::Constants(TargetAttr target) {
  if (DictionaryAttr given = target.getCosts())
    for (auto [name, field] : kNames)
      if (auto value = given.getAs<FloatAttr>(name))
        this->*field = value.getValueAsDouble();
}

MatmulGenerator::Costs SM90Generator::getCosts(TargetAttr target) const {
  Constants constants(target);
  Costs costs;
  for (auto [name, field] : kNames)
    costs.emplace_back(name, constants.*field);
  return costs;
}

/// The time for which the mean tile occupies a multiprocessor.
static double estimateTile(const MatmulProblem &problem, const RowTiles &cut,
                           const Schedule &schedule, double waves,
                           TargetAttr target) {
  Constants costs(target);
  MmaKind kind = getMmaKind(problem.format);
  double rows = cut.rows / cut.tiles, padded = cut.paddedRows / cut.tiles;
  double weightRows = schedule.getWeightRows();
  double depth =
      problem.depth + llvm::alignTo(problem.extensionDepth, schedule.depth);

  // A narrow mma waits for shared memory to deliver its weights.
  double mmaRows = std::max(padded, (kMmaWeightRows + padded) / 2);
  double multiply = 2 * mmaRows * weightRows * depth *
                    target.getMultiprocessors() /
                    (target.getFlopsPerSecond() * problem.tensorSpeedup);
  if (kind == MmaKind::Scaled && !schedule.unswapped)
    multiply *= 1 + costs.rowScalesOverhead;
  if (problem.gathers && !schedule.copiesRows)
    multiply *= 1 + costs.gatherOverhead;
  if (kind == MmaKind::Scaled && schedule.getCluster() > 1)
    multiply *= 1 - costs.multicastGain;
  if (problem.format && !problem.format.getTraits().isNative()) {
    int crowd = std::max(0, schedule.consumers * schedule.blocks - 2);
    multiply += weightRows * depth *
                (costs.unpackSeconds + crowd * costs.unpackCrowdingSeconds);
  }

  if (problem.expands)
    multiply = overlap(multiply, 2 * weightRows * depth * costs.unpackSeconds);

  // What a cluster shares must still enter each multiprocessor.
  double bytesPerColumn =
      weightRows * problem.weightBytes + rows * problem.inputBytes;
  double load = bytesPerColumn * depth * target.getMultiprocessors() /
                target.getL2BytesPerSecond();
  double blocks = std::clamp<double>(waves, 1, schedule.blocks);
  double refill = std::ceil(depth / schedule.depth) * costs.refillSeconds /
                  (schedule.stages * blocks);
  double loop = overlap(multiply, overlap(load, refill));
  if (schedule.getCluster() > 1)
    loop += costs.clusterSeconds;

  double store = rows * weightRows * costs.storeSeconds;
  bool hidesStores = schedule.pingPong || schedule.blocks > 1;
  return hidesStores ? overlap(loop, store) : loop + store;
}

double SM90Generator::estimateSeconds(const MatmulProblem &problem,
                                      const Schedule &schedule, int64_t tokens,
                                      TargetAttr target) const {
  Constants costs(target);
  RowTiles cut = problem.cutRows(tokens, schedule);
  int clusterTiles = schedule.getColumnTilesPerCluster();
  double columnTiles =
      llvm::divideCeilSigned(problem.weightRows,
                             schedule.getWeightRows() * clusterTiles) *
      clusterTiles;
  double waves = cut.tiles * columnTiles / target.getMultiprocessors();
  // Equal tiles leave a last wave partly idle, whereas unequal ones even out.
  if (!problem.grouped && waves > 1)
    waves = std::ceil(waves);
  double tile = estimateTile(problem, cut, schedule, waves, target);

  double reads = cut.experts;
  if (schedule.streaming)
    reads += costs.streamingMisses *
             (cut.tiles / schedule.getRowTilesPerCluster() - cut.experts);
  else
    reads *= 1 + costs.crowdingMisses;
  double weightRowBytes =
      problem.depth *
      (problem.weightBytes + costs.pieceOverheadBytes / schedule.depth);
  double inputRowBytes = problem.depth * problem.inputBytes;
  double inputRows = problem.gathers && !schedule.copiesRows
                         ? std::min<double>(tokens, cut.rows)
                         : cut.rows;
  double bytes = reads * problem.weightRows * weightRowBytes +
                 inputRows * inputRowBytes +
                 cut.rows * problem.epilogueRowBytes;

  double memory = bytes / target.getBytesPerSecond();
  double tiles = std::max(1.0, waves) * tile;
  // Tiles of few rows wait for memory, or else for their unpacking.
  if (double rounds = waves / schedule.blocks; rounds > 1 && rounds < 2)
    (getMmaKind(problem.format) == MmaKind::Packed ? tiles : memory) *=
        1 + costs.secondRoundOverhead * (2 - rounds) / rounds;

  double seconds = costs.launchSeconds + overlap(memory, tiles) +
                   costs.tailTiles * std::min(1.0, waves) * tile;
  if (schedule.blocks == 1 && waves > 1)
    seconds += costs.noRoomSeconds;
  // A copy reads and writes each row, and leaves none of them in L2.
  if (schedule.copiesRows)
    seconds += costs.launchSeconds + 3.0 * tokens * problem.rowsPerToken *
                                         inputRowBytes /
                                         target.getBytesPerSecond();
  // Narrow tiles leave the encoding to a kernel of its own.
  if (MatmulOp op = problem.encodingOp; op && !op.canEncode(schedule))
    seconds += costs.launchSeconds + 2 * kElementBytes * cut.rows *
                                         problem.epilogueRowBytes /
                                         target.getBytesPerSecond();
  return seconds;
}
