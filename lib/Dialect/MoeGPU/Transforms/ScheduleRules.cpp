//===- ScheduleRules.cpp - Which schedule suits which matmul --------------===//
//
// A few candidates are ranked by the cost model at many token counts. A regime
// ends where its estimate crosses the next one's, so the time has no step.
//
//===----------------------------------------------------------------------===//

#include "ScheduleRules.h"

#include "moe/Support/Files.h"

#include <cmath>
#include <set>

using namespace mlir;
using namespace mlir::moegpu;

/// Each regime costs a kernel for each matmul, and so compile time. Only
/// experts of 16 bits have candidates that repay a fourth.
static size_t getMaxRegimes(const MatmulProblem &problem) {
  return problem.grouped && !problem.format ? 4 : 3;
}

//===----------------------------------------------------------------------===//
// Candidates
//===----------------------------------------------------------------------===//

/// The narrowest tiles spread even one token's weights over the whole GPU.
static void draftFewRows(const MatmulProblem &problem,
                         SmallVectorImpl<Draft> &drafts) {
  for (int rows : {16, 32}) {
    Draft draft{rows, /*step=*/16, /*slab=*/64};
    draft.streaming = problem.grouped;
    // Long rows stream best in long pieces.
    draft.depth = 256;
    drafts.push_back(draft);
    // A second block keeps loading while the first goes from tile to tile.
    draft.depth = 128;
    draft.blocks = 2;
    drafts.push_back(draft);
  }
}

/// One tile holds all of an expert's rows, so each weight is loaded once.
static void draftSomeRows(const MatmulProblem &problem,
                          SmallVectorImpl<Draft> &drafts) {
  Draft draft{/*rows=*/192, /*step=*/32, /*slab=*/64};
  draft.consumers = 2;
  draft.band = 4;
  // Keeps the tokens in L2, since each is gathered several times.
  draft.streaming = problem.gathers;
  drafts.push_back(draft);
}

/// The largest tiles that leave four stages, shared between two blocks.
static void draftManyRows(const MatmulProblem &problem,
                          SmallVectorImpl<Draft> &drafts) {
  Draft draft{/*rows=*/176, /*step=*/16, /*slab=*/128};
  // A dense matmul has one ragged tile, so fewer shapes do, and compile sooner.
  if (!problem.grouped)
    std::tie(draft.rows, draft.step) = std::pair(160, 32);
  // A gate is too narrow to repay the time that these take to compile.
  if (!problem.grouped && problem.weightRows <= draft.slab)
    return;
  draft.consumers = 2;
  draft.band = 8;
  draft.paired = true;
  drafts.push_back(draft);
  if (problem.gathers) {
    // Gathering slows the tensor cores, which for wide experts outweighs a
    // copy.
    draft.copiesRows = true;
  } else {
    // With a short K, storing takes too long to leave the tensor cores idle.
    draft.paired = false;
    draft.alternate = true;
    draft.twin = problem.weightRows > draft.slab;
  }
  drafts.push_back(draft);
}

/// Scaling needs a second set of sums, which leaves room for fewer rows.
static void draftScaled(const MatmulProblem &problem,
                        SmallVectorImpl<Draft> &drafts) {
  Draft few{/*rows=*/16, /*step=*/16, /*slab=*/64, /*depth=*/256};
  few.streaming = problem.grouped;
  few.blocks = 2;
  drafts.push_back(few);
  few.depth = 512;
  few.blocks = 1;
  drafts.push_back(few);

  Draft many{/*rows=*/128, /*step=*/16, /*slab=*/128, /*depth=*/128};
  many.consumers = 2;
  many.band = 8;
  many.streaming = problem.grouped;
  drafts.push_back(many);
  many.streaming = false;
  drafts.push_back(many);
  // Reading many rows' scales crowds shared memory, which padding does not.
  many.step = kMmaWeightRows;
  many.upright = true;
  drafts.push_back(many);
}

/// Unpacking needs many warps to hide its latencies, and many rows to pay off.
static void draftPacked(const MatmulProblem &problem,
                        SmallVectorImpl<Draft> &drafts) {
  // Short tiles share a loader, and long ones stay narrow to finish together.
  bool isShort = problem.depth <= 1024;
  Draft few{/*rows=*/16, /*step=*/16, /*slab=*/64, /*depth=*/256};
  few.streaming = problem.grouped;
  few.consumers = isShort ? 2 : 1;
  few.blocks = isShort ? 2 : 3;
  drafts.push_back(few);
  few.rows = 32;
  few.blocks = 2;
  drafts.push_back(few);

  Draft many{/*rows=*/160, /*step=*/32, /*slab=*/128, /*depth=*/64};
  many.consumers = 2;
  many.band = 8;
  drafts.push_back(many);
}

static SmallVector<Draft> draftCandidates(const MatmulProblem &problem) {
  SmallVector<Draft> drafts;
  if (problem.format) {
    (problem.isScaled() ? draftScaled : draftPacked)(problem, drafts);
  } else {
    draftFewRows(problem, drafts);
    draftSomeRows(problem, drafts);
    draftManyRows(problem, drafts);
  }
  // Weights this small stay in L2 from one row tile to the next without a band.
  if (problem.grouped && problem.getExpertBytes() <= kL2Bytes / 4.0)
    for (Draft &draft : drafts)
      draft.band = 1;
  return drafts;
}

//===----------------------------------------------------------------------===//
// Ranking
//===----------------------------------------------------------------------===//

namespace {
class Selector {
public:
  Selector(ArrayRef<MatmulOp> matmuls, const Device &device);

  SmallVector<Regime> choose() const;

  /// Fills the gaps in `lineup` with what is fastest on the tiles of `given`.
  llvm::Error complete(Lineup &lineup, ScheduleAttr given,
                       int64_t tokens) const;

private:
  double estimate(const Lineup &lineup, int64_t tokens) const;
  SmallVector<Choice> fitAll(size_t index, ArrayRef<Draft> drafts) const;
  Choice findFastest(size_t index, ArrayRef<Choice> choices, int rows,
                     int64_t tokens) const;
  SmallVector<Lineup> findLineups() const;
  int64_t findCrossover(const Regime &before, const Lineup &after) const;

  ArrayRef<MatmulOp> matmuls;
  const Device &device;
  SmallVector<MatmulProblem, 2> problems;
  /// The token counts at which candidates are compared.
  SmallVector<int64_t> samples;
};
} // namespace

static int64_t getNextSample(int64_t tokens) { return tokens + 1 + tokens / 4; }

Selector::Selector(ArrayRef<MatmulOp> matmuls, const Device &device)
    : matmuls(matmuls), device(device),
      problems(matmuls.begin(), matmuls.end()) {
  // Nothing changes once the experts have many tiles each and fill the GPU.
  double last = std::max(65536.0, 1024 / problems.front().chance);
  for (int64_t tokens = 1; tokens <= last; tokens = getNextSample(tokens))
    samples.push_back(tokens);
}

double Selector::estimate(const Lineup &lineup, int64_t tokens) const {
  double seconds = 0;
  for (auto [problem, choice] : llvm::zip_equal(problems, lineup))
    seconds += problem.estimateSeconds(tokens, choice, device);
  return seconds;
}

/// Leaves out the drafts that do not fit.
SmallVector<Choice> Selector::fitAll(size_t index,
                                     ArrayRef<Draft> drafts) const {
  SmallVector<Choice> choices;
  for (const Draft &draft : drafts)
    if (std::optional<Choice> choice =
            llvm::expectedToOptional(draft.fit(matmuls[index], device)))
      choices.push_back(*choice);
  return choices;
}

/// Returns a choice without a schedule if none has tiles of `rows`.
Choice Selector::findFastest(size_t index, ArrayRef<Choice> choices, int rows,
                             int64_t tokens) const {
  Choice fastest;
  double least = INFINITY;
  for (Choice choice : choices) {
    if (choice.schedule.getRows() != rows)
      continue;
    double seconds = problems[index].estimateSeconds(tokens, choice, device);
    if (seconds < least)
      std::tie(fastest, least) = {choice, seconds};
  }
  return fastest;
}

static bool isComplete(const Lineup &lineup) {
  return llvm::all_of(lineup, [](Choice choice) { return choice.schedule; });
}

/// Returns the lineups that are the fastest on their tiles at any sample.
SmallVector<Lineup> Selector::findLineups() const {
  SmallVector<SmallVector<Choice>> candidates;
  for (auto [index, problem] : llvm::enumerate(problems))
    candidates.push_back(fitAll(index, draftCandidates(problem)));
  std::set<int> heights;
  for (Choice choice : candidates.front())
    heights.insert(choice.schedule.getRows());

  SmallVector<Lineup> lineups;
  for (int rows : heights) {
    for (int64_t tokens : samples) {
      Lineup lineup;
      for (auto [index, choices] : llvm::enumerate(candidates))
        lineup.push_back(findFastest(index, choices, rows, tokens));
      if (isComplete(lineup) && !llvm::is_contained(lineups, lineup))
        lineups.push_back(lineup);
    }
  }
  return lineups;
}

/// Returns the last count, before the next sample, at which `before` wins.
int64_t Selector::findCrossover(const Regime &before,
                                const Lineup &after) const {
  int64_t wins = before.maxTokens, loses = *llvm::upper_bound(samples, wins);
  while (loses - wins > 1) {
    int64_t middle = (wins + loses) / 2;
    bool isFaster = estimate(before.choices, middle) <= estimate(after, middle);
    (isFaster ? wins : loses) = middle;
  }
  return wins;
}

/// Finds the regimes with the least geometric mean of the time over the
/// samples, by dynamic programming.
SmallVector<Regime> Selector::choose() const {
  // A further regime must gain this much, summed over its samples.
  constexpr double kLeastGain = 0.003;
  struct Path {
    double cost = INFINITY;
    SmallVector<Regime, 0> regimes;
  };
  auto cheapest = [](ArrayRef<Path> paths) {
    return *llvm::min_element(
        paths, [](const Path &a, const Path &b) { return a.cost < b.cost; });
  };

  // paths[n][i] is the best so far that has n changes and ends in lineup i.
  SmallVector<Lineup> lineups = findLineups();
  if (lineups.empty())
    return {};
  size_t most = getMaxRegimes(problems.front());
  SmallVector<SmallVector<Path, 0>> paths(most,
                                          SmallVector<Path, 0>(lineups.size()));
  for (auto [path, lineup] : llvm::zip_equal(paths.front(), lineups))
    path = {0, {Regime{0, lineup}}};
  for (int64_t tokens : samples) {
    for (size_t changes = most - 1; changes > 0; --changes) {
      Path before = cheapest(paths[changes - 1]);
      before.cost += kLeastGain;
      for (auto [path, lineup] : llvm::zip_equal(paths[changes], lineups)) {
        if (tokens == 1 || before.cost >= path.cost)
          continue;
        path = before;
        path.regimes.push_back({0, lineup});
      }
    }
    // A sample stands for the counts up to the next, on a logarithmic scale.
    double weight = std::log(getNextSample(tokens)) - std::log(tokens);
    for (auto [index, lineup] : llvm::enumerate(lineups)) {
      double cost = weight * std::log(estimate(lineup, tokens));
      for (MutableArrayRef<Path> row : paths) {
        row[index].cost += cost;
        if (!row[index].regimes.empty())
          row[index].regimes.back().maxTokens = tokens;
      }
    }
  }

  SmallVector<Regime> regimes(
      cheapest(llvm::map_to_vector(paths, cheapest)).regimes);
  for (auto [before, after] : llvm::zip(regimes, llvm::drop_begin(regimes)))
    before.maxTokens = findCrossover(before, after.choices);
  regimes.back().maxTokens = kAllTokens;
  return regimes;
}

llvm::Error Selector::complete(Lineup &lineup, ScheduleAttr given,
                               int64_t tokens) const {
  for (auto [index, choice] : llvm::enumerate(lineup)) {
    if (choice.schedule)
      continue;
    SmallVector<Draft> drafts = draftCandidates(problems[index]);
    auto hasRows = [&](Draft draft) { return draft.rows == given.getRows(); };
    if (llvm::none_of(drafts, hasRows))
      for (Draft &draft : drafts)
        std::tie(draft.rows, draft.step) =
            std::pair(given.getRows(), given.getStep());
    choice = findFastest(index, fitAll(index, drafts), given.getRows(),
                         std::min(tokens, samples.back()));
    if (!choice.schedule)
      return llvm::createStringError(
          llvm::formatv("no schedule for {0} has tiles of {1} rows",
                        getMatmulName(matmuls[index]), given.getRows()));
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

/// Returns the index of the range or regime that holds `tokens`, or their
/// count.
template <typename RangesT>
static size_t findRange(const RangesT &ranges, int64_t tokens) {
  return llvm::count_if(
      ranges, [&](const auto &range) { return range.maxTokens < tokens; });
}

/// Returns what the file gives at `tokens`, with gaps where it is silent.
static llvm::Expected<Lineup> readLineup(ArrayRef<MatmulOp> matmuls,
                                         const ScheduleFile &file,
                                         const Device &device, int64_t tokens) {
  Lineup lineup(matmuls.size());
  std::string firstPlace;
  int firstRows = 0;
  for (auto [op, choice] : llvm::zip_equal(matmuls, lineup)) {
    ArrayRef<ScheduleFile::Range> ranges = getRanges(file, op);
    size_t index = findRange(ranges, tokens);
    std::optional<Draft> draft =
        index < ranges.size() ? ranges[index].draft : std::nullopt;
    if (!draft)
      continue;
    std::string place = llvm::formatv("{0}[{1}]", getMatmulName(op), index);
    if (llvm::Error error = draft->fit(op, device).moveInto(choice))
      return moe::makeFileError(file.path, "{0}: {1}", place,
                                llvm::toString(std::move(error)));
    if (firstRows == 0)
      std::tie(firstPlace, firstRows) = {place, draft->rows};
    if (draft->rows != firstRows)
      return moe::makeFileError(
          file.path,
          "{0} has {1} rows and {2} has {3}, but the matmuls of a plan share "
          "its tiles",
          firstPlace, firstRows, place, draft->rows);
  }
  return lineup;
}

llvm::Expected<SmallVector<Regime>>
moegpu::chooseRegimes(ArrayRef<MatmulOp> matmuls, const ScheduleFile &file,
                      const Device &device) {
  Selector selector(matmuls, device);
  SmallVector<Regime> usual = selector.choose();
  if (usual.empty())
    return llvm::createStringError("no schedule for " +
                                   getMatmulName(matmuls.front()) +
                                   " fits the device's shared memory");

  std::set<int64_t> fileEnds = {kAllTokens};
  for (MatmulOp op : matmuls)
    for (const ScheduleFile::Range &range : getRanges(file, op))
      fileEnds.insert(range.maxTokens);

  SmallVector<Regime> regimes;
  int64_t start = 1;
  for (int64_t end : fileEnds) {
    llvm::Expected<Lineup> lineup = readLineup(matmuls, file, device, end);
    if (!lineup)
      return lineup.takeError();
    const Choice *given =
        llvm::find_if(*lineup, [](Choice choice) { return choice.schedule; });
    if (given == lineup->end()) {
      for (size_t index = findRange(usual, start);
           index <= findRange(usual, end); ++index)
        regimes.push_back(
            {std::min(end, usual[index].maxTokens), usual[index].choices});
    } else {
      if (llvm::Error error = selector.complete(*lineup, given->schedule, end))
        return moe::makeFileError(file.path, "{0}",
                                  llvm::toString(std::move(error)));
      regimes.push_back({end, *lineup});
    }
    start = end + (end != kAllTokens);
  }
  return regimes;
}
