//===- TokenRanges.cpp - Which schedule at which token count --------------===//
//
// A few candidates are ranked by the cost model at many token counts. A range
// ends where its estimate crosses the next one's, so the time has no step.
//
//===----------------------------------------------------------------------===//

#include "TokenRanges.h"

#include "moe/Dialect/MoeGPU/IR/MatmulGenerator.h"
#include "moe/Dialect/MoeGPU/Utils/MatmulProblem.h"
#include "moe/Support/Files.h"

#include <cmath>
#include <numeric>
#include <set>

using namespace mlir;
using namespace mlir::moegpu;

/// A configuration has default schedules, without rows, in its gaps.
static bool isSet(const Schedule &schedule) { return schedule.rows != 0; }

/// Each range costs a kernel for each matmul, and so compile time. Only
/// experts on 16-bit inputs have candidates that repay a fourth.
static size_t getMaxTokenRanges(const MatmulProblem &problem) {
  return problem.grouped && !problem.group ? 4 : 3;
}

//===----------------------------------------------------------------------===//
// Ranking
//===----------------------------------------------------------------------===//

namespace {
class Selector {
public:
  Selector(ArrayRef<MatmulOp> matmuls, TargetAttr target);

  SmallVector<TokenRange> choose() const;

  /// Fills the gaps in `configuration` with what is fastest on the tiles of
  /// `given`.
  llvm::Error complete(Configuration &configuration, const Schedule &given,
                       int64_t tokens) const;

private:
  double estimate(const Configuration &configuration, int64_t tokens) const;
  SmallVector<Schedule> getCandidates(size_t index, int rows) const;
  Schedule findFastest(size_t index, ArrayRef<Schedule> schedules,
                       int64_t tokens) const;
  SmallVector<Configuration> findConfigurations() const;
  int64_t findCrossover(const TokenRange &before,
                        const Configuration &after) const;

  ArrayRef<MatmulOp> matmuls;
  TargetAttr target;
  const MatmulGenerator &generator;
  SmallVector<MatmulProblem, 2> problems;
  /// The token counts at which candidates are compared.
  SmallVector<int64_t> samples;
};
} // namespace

static int64_t getNextSample(int64_t tokens) { return tokens + 1 + tokens / 4; }

Selector::Selector(ArrayRef<MatmulOp> matmuls, TargetAttr target)
    : matmuls(matmuls), target(target), generator(target.getGenerator()),
      problems(matmuls.begin(), matmuls.end()) {
  // Nothing changes once the experts have many tiles each and fill the GPU.
  double last = std::max(65536.0, 1024 / problems.front().chance);
  for (int64_t tokens = 1; tokens <= last; tokens = getNextSample(tokens))
    samples.push_back(tokens);
}

double Selector::estimate(const Configuration &configuration,
                          int64_t tokens) const {
  double seconds = 0;
  for (auto [problem, schedule] : llvm::zip_equal(problems, configuration))
    seconds += generator.estimateSeconds(problem, schedule, tokens, target);
  return seconds;
}

/// Returns the candidates that fit with tiles of `rows`. The matmuls of a plan
/// share its tiles, so one that has no such candidate adapts its nearest.
SmallVector<Schedule> Selector::getCandidates(size_t index, int rows) const {
  SmallVector<Schedule> all = generator.getCandidates(problems[index], target);
  auto getDistance = [&](const Schedule &own) {
    return std::abs(own.rows - rows);
  };
  int nearest = *llvm::min_element(llvm::map_range(all, getDistance));
  SmallVector<Schedule> schedules;
  for (Schedule candidate : all) {
    if (getDistance(candidate) != nearest)
      continue;
    candidate.rows = rows;
    candidate.step = std::gcd(candidate.step, rows);
    if (std::optional<Schedule> schedule = llvm::expectedToOptional(
            generator.fit(matmuls[index], candidate, target)))
      schedules.push_back(*schedule);
  }
  return schedules;
}

/// Returns a gap if there is none.
Schedule Selector::findFastest(size_t index, ArrayRef<Schedule> schedules,
                               int64_t tokens) const {
  Schedule fastest;
  double least = INFINITY;
  for (Schedule schedule : schedules) {
    double seconds =
        generator.estimateSeconds(problems[index], schedule, tokens, target);
    if (seconds < least)
      std::tie(fastest, least) = {schedule, seconds};
  }
  return fastest;
}

static bool isComplete(const Configuration &configuration) {
  return llvm::all_of(configuration, isSet);
}

/// Returns the configurations that are the fastest on their tiles at any
/// sample.
SmallVector<Configuration> Selector::findConfigurations() const {
  std::set<int> heights;
  for (const MatmulProblem &problem : problems)
    for (Schedule schedule : generator.getCandidates(problem, target))
      heights.insert(schedule.rows);

  SmallVector<Configuration> configurations;
  for (int rows : heights) {
    SmallVector<SmallVector<Schedule>> candidates;
    for (size_t index = 0; index < matmuls.size(); ++index)
      candidates.push_back(getCandidates(index, rows));
    for (int64_t tokens : samples) {
      Configuration configuration;
      for (auto [index, schedules] : llvm::enumerate(candidates))
        configuration.push_back(findFastest(index, schedules, tokens));
      if (isComplete(configuration) &&
          !llvm::is_contained(configurations, configuration))
        configurations.push_back(configuration);
    }
  }
  return configurations;
}

/// Returns the last count, before the next sample, at which `before` wins.
int64_t Selector::findCrossover(const TokenRange &before,
                                const Configuration &after) const {
  int64_t wins = before.maxTokens, loses = *llvm::upper_bound(samples, wins);
  while (loses - wins > 1) {
    int64_t middle = (wins + loses) / 2;
    bool isFaster =
        estimate(before.schedules, middle) <= estimate(after, middle);
    (isFaster ? wins : loses) = middle;
  }
  return wins;
}

/// Finds the ranges with the least geometric mean of the time over the
/// samples, by dynamic programming.
SmallVector<TokenRange> Selector::choose() const {
  // A further range must gain this much, summed over its samples.
  constexpr double kLeastGain = 0.003;
  struct Path {
    double cost = INFINITY;
    SmallVector<TokenRange, 0> ranges;
  };
  auto cheapest = [](ArrayRef<Path> paths) {
    return *llvm::min_element(
        paths, [](const Path &a, const Path &b) { return a.cost < b.cost; });
  };

  // paths[n][i] is the best so far that has n changes and ends in configuration
  // i.
  SmallVector<Configuration> configurations = findConfigurations();
  if (configurations.empty())
    return {};
  size_t most = getMaxTokenRanges(problems.front());
  SmallVector<SmallVector<Path, 0>> paths(
      most, SmallVector<Path, 0>(configurations.size()));
  for (auto [path, configuration] :
       llvm::zip_equal(paths.front(), configurations))
    path = {0, {TokenRange{0, configuration}}};
  for (int64_t tokens : samples) {
    for (size_t changes = most - 1; changes > 0; --changes) {
      Path before = cheapest(paths[changes - 1]);
      before.cost += kLeastGain;
      for (auto [path, configuration] :
           llvm::zip_equal(paths[changes], configurations)) {
        if (tokens == 1 || before.cost >= path.cost)
          continue;
        path = before;
        path.ranges.push_back({0, configuration});
      }
    }
    // A sample stands for the counts up to the next, on a logarithmic scale.
    double weight = std::log(getNextSample(tokens)) - std::log(tokens);
    for (auto [index, configuration] : llvm::enumerate(configurations)) {
      double cost = weight * std::log(estimate(configuration, tokens));
      for (MutableArrayRef<Path> row : paths) {
        row[index].cost += cost;
        if (!row[index].ranges.empty())
          row[index].ranges.back().maxTokens = tokens;
      }
    }
  }

  SmallVector<TokenRange> ranges(
      cheapest(llvm::map_to_vector(paths, cheapest)).ranges);
  for (auto [before, after] : llvm::zip(ranges, llvm::drop_begin(ranges)))
    before.maxTokens = findCrossover(before, after.schedules);
  ranges.back().maxTokens = kAllTokens;
  return ranges;
}

llvm::Error Selector::complete(Configuration &configuration,
                               const Schedule &given, int64_t tokens) const {
  for (auto [index, schedule] : llvm::enumerate(configuration)) {
    if (isSet(schedule))
      continue;
    schedule = findFastest(index, getCandidates(index, given.rows),
                           std::min(tokens, samples.back()));
    if (!isSet(schedule))
      return llvm::createStringError(
          llvm::formatv("no schedule for {0} has tiles of {1} rows",
                        getMatmulName(matmuls[index]), given.rows));
  }
  return llvm::Error::success();
}

//===----------------------------------------------------------------------===//
// The file's part
//===----------------------------------------------------------------------===//

static ArrayRef<ScheduleFile::Range> getRanges(const ScheduleFile &file,
                                               MatmulOp op) {
  auto entry = file.matmuls.find(getMatmulName(op));
  if (entry == file.matmuls.end())
    return {};
  return entry->second;
}

/// Returns the index of the range that holds `tokens`, or their
/// count.
template <typename RangesT>
static size_t findRange(const RangesT &ranges, int64_t tokens) {
  return llvm::count_if(
      ranges, [&](const auto &range) { return range.maxTokens < tokens; });
}

/// Returns what the file gives at `tokens`, with gaps where it is silent.
static llvm::Expected<Configuration>
readConfiguration(ArrayRef<MatmulOp> matmuls, const ScheduleFile &file,
                  TargetAttr target, int64_t tokens) {
  Configuration configuration(matmuls.size());
  std::string firstPlace;
  int firstRows = 0;
  for (auto [op, schedule] : llvm::zip_equal(matmuls, configuration)) {
    ArrayRef<ScheduleFile::Range> ranges = getRanges(file, op);
    size_t index = findRange(ranges, tokens);
    std::optional<Schedule> candidate =
        index < ranges.size() ? ranges[index].schedule : std::nullopt;
    if (!candidate)
      continue;
    std::string place = llvm::formatv("{0}[{1}]", getMatmulName(op), index);
    if (llvm::Error error = target.getGenerator()
                                .fit(op, *candidate, target)
                                .moveInto(schedule))
      return moe::makeFileError(file.path, "{0}: {1}", place,
                                llvm::toString(std::move(error)));
    if (firstRows == 0)
      std::tie(firstPlace, firstRows) = {place, candidate->rows};
    if (candidate->rows != firstRows)
      return moe::makeFileError(
          file.path,
          "{0} has {1} rows and {2} has {3}, but the matmuls of a plan share "
          "its tiles",
          firstPlace, firstRows, place, candidate->rows);
  }
  return configuration;
}

/// Says why there is no configuration, by a matmul's first candidate.
static llvm::Error explainMisfit(ArrayRef<MatmulOp> matmuls,
                                 TargetAttr target) {
  const MatmulGenerator &generator = target.getGenerator();
  for (MatmulOp op : matmuls) {
    Schedule first = generator.getCandidates(MatmulProblem(op), target).front();
    if (llvm::Error error = generator.fit(op, first, target).takeError())
      return llvm::createStringError(
          "no schedule for " + getMatmulName(op) +
          " fits the device: " + llvm::toString(std::move(error)));
  }
  return llvm::createStringError("no tiles suit all matmuls of " +
                                 getMatmulName(matmuls.front()) + "'s plan");
}

llvm::Expected<SmallVector<TokenRange>>
moegpu::chooseTokenRanges(ArrayRef<MatmulOp> matmuls, const ScheduleFile &file,
                          TargetAttr target) {
  Selector selector(matmuls, target);
  SmallVector<TokenRange> usual = selector.choose();
  if (usual.empty())
    return explainMisfit(matmuls, target);

  std::set<int64_t> fileEnds = {kAllTokens};
  for (MatmulOp op : matmuls)
    for (const ScheduleFile::Range &range : getRanges(file, op))
      fileEnds.insert(range.maxTokens);

  SmallVector<TokenRange> ranges;
  int64_t start = 1;
  for (int64_t end : fileEnds) {
    llvm::Expected<Configuration> configuration =
        readConfiguration(matmuls, file, target, end);
    if (!configuration)
      return configuration.takeError();
    const Schedule *given = llvm::find_if(*configuration, isSet);
    if (given == configuration->end()) {
      for (size_t index = findRange(usual, start);
           index <= findRange(usual, end); ++index)
        ranges.push_back(
            {std::min(end, usual[index].maxTokens), usual[index].schedules});
    } else {
      if (llvm::Error error = selector.complete(*configuration, *given, end))
        return moe::makeFileError(file.path, "{0}",
                                  llvm::toString(std::move(error)));
      ranges.push_back({end, *configuration});
    }
    start = end + (end != kAllTokens);
  }
  return ranges;
}

//===----------------------------------------------------------------------===//
// The explanation
//===----------------------------------------------------------------------===//

constexpr int64_t kExplainedTokens[] = {1, 4, 16, 64, 256, 1024, 4096, 16384};

std::string moegpu::explainTokenRanges(ArrayRef<MatmulOp> matmuls,
                                       ArrayRef<TokenRange> ranges,
                                       TargetAttr target) {
  const MatmulGenerator &generator = target.getGenerator();
  std::string text;
  llvm::raw_string_ostream os(text);
  os << "estimates in us, with * for what runs. A plan's matmuls share their "
        "rows, and have at most "
     << getMaxTokenRanges(MatmulProblem(matmuls.front())) << " token ranges";
  for (auto [index, op] : llvm::enumerate(matmuls)) {
    os << "\n";
    for (int64_t tokens : kExplainedTokens)
      os << llvm::formatv("{0,10} ", tokens);
    os << " tokens of " << getMatmulName(op);

    MatmulProblem problem(op);
    for (const Schedule &candidate : generator.getCandidates(problem, target)) {
      os << "\n";
      llvm::Expected<Schedule> fitted = generator.fit(op, candidate, target);
      if (!fitted) {
        os << "  not {" << printMembers(candidate)
           << "}: " << llvm::toString(fitted.takeError());
        continue;
      }
      for (int64_t tokens : kExplainedTokens) {
        bool runs =
            ranges[findRange(ranges, tokens)].schedules[index] == *fitted;
        os << llvm::formatv(
            "{0,10:F2}{1}",
            1e6 * generator.estimateSeconds(problem, *fitted, tokens, target),
            runs ? '*' : ' ');
      }
      os << " {" << printMembers(*fitted) << "}";
    }
  }
  os << "\n  costs: ";
  llvm::interleave(
      generator.getCosts(target), os,
      [&](auto cost) { os << cost.first << llvm::format("=%g", cost.second); },
      ",");
  return text;
}
