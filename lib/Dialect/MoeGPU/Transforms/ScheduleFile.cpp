//===- ScheduleFile.cpp - Schedules as users write them -------------------===//

#include "moe/Dialect/MoeGPU/Transforms/ScheduleFile.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/Interfaces/ViewLikeInterface.h"
#include "moe/Dialect/MoeGPU/IR/SharedLayout.h"
#include "moe/Support/Files.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::moegpu;
using moe::abbreviate;
using moe::makeFileError;
namespace json = llvm::json;

constexpr int64_t kFormatVersion = 1;
/// Each range may cost a kernel.
constexpr size_t kMaxRanges = 64;

constexpr std::pair<StringLiteral, int Draft::*> kNumbers[] = {
    {"rows", &Draft::rows},     {"step", &Draft::step},
    {"slab", &Draft::slab},     {"depth", &Draft::depth},
    {"stages", &Draft::stages}, {"consumers", &Draft::consumers},
    {"blocks", &Draft::blocks}, {"band", &Draft::band}};
constexpr std::pair<StringLiteral, bool Draft::*> kFlags[] = {
    {"alternate", &Draft::alternate}, {"paired", &Draft::paired},
    {"twin", &Draft::twin},           {"streaming", &Draft::streaming},
    {"upright", &Draft::upright},     {"copy_rows", &Draft::copiesRows}};

//===----------------------------------------------------------------------===//
// Drafts
//===----------------------------------------------------------------------===//

Draft Draft::from(Choice choice) {
  ScheduleAttr s = choice.schedule;
  return {s.getRows(),      s.getStep(),      s.getSlab(),   s.getDepth(),
          s.getStages(),    s.getConsumers(), s.getBlocks(), s.getBand(),
          s.getAlternate(), s.getPaired(),    s.getTwin(),   s.getStreaming(),
          s.getUpright(),   choice.copiesRows};
}

llvm::Expected<Choice> Draft::fit(MatmulOp op, const Device &device) const {
  bool copies = copiesRows && op.getSources();
  if (twin && op.getSources() && !copies)
    return llvm::createStringError(
        "the matmul gathers its rows, so twin needs copy_rows");

  if (upright && op.getBias())
    return llvm::createStringError(
        "the matmul has a bias, so cannot be upright");

  // The system keeps 1 KiB for each block.
  constexpr int kReservedBytes = 1024;
  constexpr int kMostStages = 16, kFewestStages = 2;
  int room = (device.sharedBytes + kReservedBytes) / blocks - kReservedBytes;
  std::string problem;
  ScopedDiagnosticHandler handler(op.getContext(), [&](Diagnostic &diagnostic) {
    problem = diagnostic.str();
  });
  for (int count = stages ? stages : kMostStages;; --count) {
    auto schedule = ScheduleAttr::getChecked(
        [&] { return emitError(op.getLoc()); }, op.getContext(), rows, step,
        slab, depth, count, consumers, alternate, paired, twin, blocks, band,
        streaming, upright);
    if (!schedule)
      return llvm::createStringError(problem);
    RingType ring = getRingType(op, schedule);
    int bytes = SharedLayout(ring).totalBytes;
    if (bytes <= room) {
      if (failed(verifySchedule(ring, [&] { return emitError(op.getLoc()); })))
        return llvm::createStringError(problem);
      return Choice{schedule, copies};
    }
    if (stages || count == kFewestStages)
      return llvm::createStringError(llvm::formatv(
          "{0} stages take {1} bytes of shared memory, but a block has {2}",
          count, bytes, room));
  }
}

void Draft::print(raw_ostream &os) const {
  llvm::ListSeparator comma;
  for (auto [name, field] : kNumbers)
    if (this->*field != Draft().*field)
      os << comma << '"' << name << "\": " << this->*field;
  for (auto [name, field] : kFlags)
    if (this->*field)
      os << comma << '"' << name << "\": true";
}

//===----------------------------------------------------------------------===//
// Files
//===----------------------------------------------------------------------===//

/// Reads one member of a range. `place` begins an error.
static llvm::Error readMember(StringRef place, StringRef key,
                              const json::Value &value,
                              ScheduleFile::Range &range) {
  auto readNumber = [&](auto &field) -> llvm::Error {
    int64_t number = value.getAsInteger().value_or(0);
    if (number < 1 || number > INT32_MAX)
      return makeFileError(place,
                           "{0} is {1}, but must be an integer from 1 to {2}",
                           key, abbreviate(value), INT32_MAX);
    field = number;
    return llvm::Error::success();
  };
  if (key == "max_tokens")
    return readNumber(range.maxTokens);

  Draft &draft = range.draft ? *range.draft : range.draft.emplace();
  std::string known = "max_tokens";
  for (auto [name, field] : kNumbers) {
    if (key == name)
      return readNumber(draft.*field);
    known += ", " + name.str();
  }
  for (auto [name, field] : kFlags) {
    known += ", " + name.str();
    if (key != name)
      continue;
    std::optional<bool> flag = value.getAsBoolean();
    if (!flag)
      return makeFileError(place, "{0} is {1}, but must be true or false", key,
                           abbreviate(value));
    draft.*field = *flag;
    return llvm::Error::success();
  }
  return makeFileError(place, "has the key '{0}', but the keys are {1}", key,
                       known);
}

static llvm::Error readRanges(StringRef path, StringRef name,
                              const json::Value &value,
                              SmallVectorImpl<ScheduleFile::Range> &ranges) {
  const json::Array *entries = value.getAsArray();
  if (!entries || entries->size() > kMaxRanges)
    return makeFileError(path,
                         "{0} is {1}, but must be a list of up to {2} ranges",
                         name, abbreviate(value), kMaxRanges);
  for (auto [index, entry] : llvm::enumerate(*entries)) {
    std::string place = llvm::formatv("{0}: {1}[{2}]", path, name, index);
    const json::Object *members = entry.getAsObject();
    if (!members)
      return makeFileError(place, "is {0}, but must be an object",
                           abbreviate(entry));
    ScheduleFile::Range range;
    for (const auto &[key, member] : *members)
      if (llvm::Error error = readMember(place, key, member, range))
        return error;
    if (range.draft && range.draft->rows == 0)
      return makeFileError(place, "has a schedule without rows");
    int64_t start = ranges.empty() ? 0 : ranges.back().maxTokens;
    if (start == kAllTokens)
      return makeFileError(place, "follows a range without max_tokens");
    if (range.maxTokens <= start)
      return makeFileError(
          place, "max_tokens is {0}, but the range before ends at {1}",
          range.maxTokens, start);
    ranges.push_back(range);
  }
  return llvm::Error::success();
}

llvm::Expected<ScheduleFile> ScheduleFile::read(StringRef path) {
  llvm::Expected<json::Object> root = moe::readJsonObject(path);
  if (!root)
    return root.takeError();
  auto describe = [&](StringRef key) {
    const json::Value *value = root->get(key);
    return value ? abbreviate(*value) : "missing";
  };
  if (root->getInteger("format_version") != kFormatVersion)
    return makeFileError(path, "format_version is {0}, but must be {1}",
                         describe("format_version"), kFormatVersion);
  const json::Object *matmuls = root->getObject("matmuls");
  if (!matmuls)
    return makeFileError(path, "matmuls is {0}, but must be an object",
                         describe("matmuls"));
  for (const auto &[key, value] : *root)
    if (key != "format_version" && key != "matmuls")
      return makeFileError(
          path, "has the key '{0}', but the keys are format_version, matmuls",
          key.str());

  ScheduleFile file;
  file.path = path;
  for (const auto &[name, ranges] : *matmuls)
    if (llvm::Error error =
            readRanges(path, name, ranges, file.matmuls[name.str()]))
      return error;
  return file;
}

std::string ScheduleFile::print() const {
  std::string text;
  llvm::raw_string_ostream os(text);
  os << "{\n  \"format_version\": " << kFormatVersion << ",\n  \"matmuls\": {";
  llvm::ListSeparator betweenMatmuls(",");
  for (const auto &[name, ranges] : matmuls) {
    os << betweenMatmuls << "\n    " << json::Value(name) << ": [";
    llvm::ListSeparator betweenRanges(",");
    for (const Range &range : ranges) {
      os << betweenRanges << "\n      {";
      if (range.maxTokens != kAllTokens)
        os << "\"max_tokens\": " << range.maxTokens
           << (range.draft ? ", " : "");
      if (range.draft)
        range.draft->print(os);
      os << "}";
    }
    os << "\n    ]";
  }
  os << "\n  }\n}\n";
  return text;
}

std::string moegpu::getMatmulName(MatmulOp op) {
  Value weights = op.getWeights();
  // Weights that need padding reach the matmul as a copy.
  for (Operation *user : weights.getUsers())
    if (auto copy = dyn_cast<CopyOp>(user);
        copy && copy.getOutput() == op.getWeights())
      weights = copy.getInput();
  while (auto view = weights.getDefiningOp<ViewLikeOpInterface>())
    weights = view.getViewSource();
  if (auto argument = dyn_cast<BlockArgument>(weights))
    if (auto function =
            dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp()))
      if (auto name = function.getArgAttrOfType<StringAttr>(
              argument.getArgNumber(), moe::MoeDialect::kNameAttr))
        return name.str();
  MatmulProblem sizes(op);
  return llvm::formatv("k{0}_n{1}", sizes.depth, sizes.weightRows);
}
