//===- ScheduleFile.cpp - Schedules as users write them -------------------===//

#include "moe/Dialect/MoeGPU/Transforms/ScheduleFile.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Interfaces/ViewLikeInterface.h"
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

std::string moegpu::printMembers(const Schedule &schedule) {
  SmallVector<std::string> members;
  schedule.forEachSetting([&](StringRef name, StringRef value) {
    members.push_back(llvm::formatv("\"{0}\": {1}", name, value));
  });
  return llvm::join(members, ", ");
}

/// Reads one member of a range. `place` begins an error.
static llvm::Error readMember(StringRef place, StringRef key,
                              const json::Value &value,
                              ScheduleFile::Range &range) {
  const Schedule::Key *known = Schedule::findKey(key);
  if (!known && key != "max_tokens")
    return makeFileError(place,
                         "has the key '{0}', but the keys are max_tokens, {1}",
                         key, Schedule::listKeys());
  int64_t number = value.getAsInteger().value_or(0);
  if (known && known->isFlag()) {
    std::optional<bool> flag = value.getAsBoolean();
    if (!flag)
      return makeFileError(place, "{0} is {1}, but must be true or false", key,
                           abbreviate(value));
    number = *flag;
  } else if (number < 1 || number > INT32_MAX) {
    return makeFileError(place,
                         "{0} is {1}, but must be an integer from 1 to {2}",
                         key, abbreviate(value), INT32_MAX);
  }

  if (known)
    (range.schedule ? *range.schedule : range.schedule.emplace())
        .set(*known, static_cast<int>(number));
  else
    range.maxTokens = number;
  return llvm::Error::success();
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
    if (range.schedule && range.schedule->rows == 0)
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
           << (range.schedule ? ", " : "");
      if (range.schedule)
        os << printMembers(*range.schedule);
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
  return llvm::formatv("k{0}_n{1}", op.getDepth(), op.getWeightRows());
}
