//===- Schedule.cpp - How a matmul is cut into tiles ----------------------===//

#include "moe/Dialect/MoeGPU/IR/Schedule.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::moegpu;

/// The names are part of the format of schedule files.
static constexpr Schedule::Key kKeys[] = {
    {"rows", &Schedule::rows},
    {"step", &Schedule::step},
    {"slab", &Schedule::subtileN},
    {"depth", &Schedule::depth},
    {"stages", &Schedule::stages},
    {"consumers", &Schedule::consumers},
    {"blocks", &Schedule::blocks},
    {"band", &Schedule::rasterGroup},
    {"alternate", &Schedule::pingPong},
    {"paired", &Schedule::multicastsWeights},
    {"twin", &Schedule::multicastsRows},
    {"streaming", &Schedule::streaming},
    {"upright", &Schedule::unswapped},
    {"copy_rows", &Schedule::copiesRows}};

const Schedule::Key *Schedule::findKey(StringRef name) {
  const Key *found =
      llvm::find_if(kKeys, [&](const Key &key) { return key.name == name; });
  return found == std::end(kKeys) ? nullptr : found;
}

std::string Schedule::listKeys() {
  return llvm::join(
      llvm::map_range(kKeys, [](const Key &key) { return key.name; }), ", ");
}

int Schedule::get(const Key &key) const {
  return std::visit([&](auto field) -> int { return this->*field; }, key.field);
}

void Schedule::set(const Key &key, int value) {
  std::visit([&](auto field) { this->*field = value; }, key.field);
}

void Schedule::forEachSetting(
    function_ref<void(StringRef, StringRef)> visit) const {
  for (const Key &key : kKeys)
    if (get(key) != Schedule().get(key))
      visit(key.name, key.isFlag() ? "true" : std::to_string(get(key)));
}

FailureOr<Schedule> Schedule::parse(AsmParser &parser) {
  Schedule schedule;
  auto parseSetting = [&]() -> ParseResult {
    SMLoc loc = parser.getCurrentLocation();
    StringRef name;
    int value = 0;
    if (parser.parseKeyword(&name) || parser.parseEqual() ||
        parser.parseInteger(value))
      return failure();
    const Key *key = findKey(name);
    if (!key)
      return parser.emitError(loc)
             << "a schedule has no key '" << name << "', only " << listKeys();
    schedule.set(*key, value);
    return success();
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater,
                                     parseSetting))
    return failure();
  return schedule;
}

void Schedule::print(AsmPrinter &printer) const {
  llvm::ListSeparator comma;
  printer << '<';
  forEachSetting([&](StringRef name, StringRef value) {
    printer << StringRef(comma) << name << " = " << value;
  });
  printer << '>';
}

bool Schedule::operator==(const Schedule &other) const {
  return llvm::all_of(
      kKeys, [&](const Key &key) { return get(key) == other.get(key); });
}

llvm::hash_code moegpu::hash_value(const Schedule &schedule) {
  return llvm::hash_combine_range(llvm::map_range(
      kKeys, [&](const Schedule::Key &key) { return schedule.get(key); }));
}
