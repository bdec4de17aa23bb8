//===- Config.cpp - Checked access to a config.json -----------------------===//

#include "Config.h"

#include "moe/Model/ImportOptions.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

#include <cmath>
#include <limits>
#include <utility>

using namespace mlir;
using namespace mlir::moe;
namespace json = llvm::json;

std::string moe::getConfigPath(StringRef model) {
  return llvm::sys::fs::is_directory(model) ? joinPath(model, "config.json")
                                            : model.str();
}

llvm::Expected<Config> Config::open(StringRef model) {
  std::string path = getConfigPath(model);
  llvm::Expected<json::Object> object = readJsonObject(path);
  if (!object)
    return object.takeError();
  Config config;
  config.file = std::make_shared<File>();
  config.file->path = std::move(path);
  config.file->root = std::move(*object);
  config.object = &config.file->root;
  return config;
}

/// A string that stands in place of an object is taken for what that would
/// hold.
static const json::Value *find(const json::Object &object, StringRef key) {
  if (const json::Value *value = key.empty() ? nullptr : object.get(key))
    return value;
  auto [outer, inner] = key.split('.');
  const json::Value *holder = inner.empty() ? nullptr : object.get(outer);
  if (!holder || holder->getAsString())
    return holder;
  return holder->getAsObject() ? find(*holder->getAsObject(), inner) : nullptr;
}

StringRef Config::getKey(ArrayRef<StringRef> keys) const {
  // An alias that has a value comes before one that is null.
  for (StringRef key : keys)
    if (lookup(key))
      return key;
  for (StringRef key : keys)
    if (find(*object, key))
      return key;
  return keys.empty() ? StringRef() : keys.front();
}

const json::Value *Config::lookup(StringRef key) const {
  const json::Value *value = find(*object, key);
  return value && !value->getAsNull() ? value : nullptr;
}

template <typename T, typename ConvertFn>
T Config::get(const Setting<T> &setting, StringRef expected,
              ConvertFn convert) {
  markRead(setting.keys);
  StringRef key = getKey(setting);
  const json::Value *value = find(*object, key);
  if (!value)
    return setting.fallback;
  auto pick = [&](const json::Value *given) {
    const json::Array *list = given->getAsArray();
    return setting.isPerLayer && list && layer < list->size() ? &(*list)[layer]
                                                              : given;
  };
  value = pick(value);
  for (StringRef alias : setting.keys)
    if (const json::Value *other = lookup(alias);
        other && *pick(other) != *value)
      fail("'{0}' is {1}, but its alias '{2}' is {3}", key, abbreviate(*value),
           alias, abbreviate(*other));
  if (std::optional<T> result =
          value->getAsNull() ? setting.ifNull : convert(*value))
    return *result;
  fail("'{0}' must be {1}, but is {2}", key, expected, abbreviate(*value));
  return setting.fallback;
}

int64_t Config::getInteger(const Setting<int64_t> &setting, int64_t min,
                           int64_t max) {
  std::string expected = llvm::formatv("an integer from {0} to {1}", min, max);
  int64_t result = get(setting, expected, [&](const json::Value &value) {
    std::optional<int64_t> integer = value.getAsInteger();
    return integer >= min && integer <= max ? integer : std::nullopt;
  });
  if (result >= min)
    return result;
  fail("'{0}' must be {1}, but is missing", getKey(setting), expected);
  return min;
}

bool Config::getBool(const Setting<bool> &setting) {
  return get(setting, "true or false",
             [](const json::Value &value) { return value.getAsBoolean(); });
}

float Config::getFloat(const Setting<float> &setting) {
  return get(setting, "a number that is finite in f32",
             [](const json::Value &value) -> std::optional<float> {
               std::optional<double> number = value.getAsNumber();
               if (!number ||
                   std::abs(*number) > std::numeric_limits<float>::max())
                 return std::nullopt;
               return static_cast<float>(*number);
             });
}

float Config::getPositive(const Setting<float> &setting) {
  float value = getFloat(setting);
  if (value <= 0)
    fail("'{0}' must be positive, but is {1}", getKey(setting),
         json::Value(value));
  return value;
}

StringRef Config::getString(const Setting<StringRef> &setting) {
  return get(setting, "a string",
             [](const json::Value &value) { return value.getAsString(); });
}

SmallVector<int64_t> Config::getIntegers(StringRef key) {
  using List = SmallVector<int64_t>;
  return get(Setting<List>{{key}, List(), List()}, "a list of integers",
             [](const json::Value &value) -> std::optional<List> {
               std::vector<int64_t> list;
               json::Path::Root root;
               if (!json::fromJSON(value, list, root))
                 return std::nullopt;
               return List(list.begin(), list.end());
             });
}

std::vector<StringRef> Config::getStrings(StringRef key) {
  using List = std::vector<StringRef>;
  return get(Setting<List>{{key}, List(), List()}, "a list of strings",
             [](const json::Value &value) -> std::optional<List> {
               const json::Array *array = value.getAsArray();
               if (!array)
                 return std::nullopt;
               List list;
               for (const json::Value &element : *array) {
                 std::optional<StringRef> string = element.getAsString();
                 if (!string)
                   return std::nullopt;
                 list.push_back(*string);
               }
               return list;
             });
}

Config Config::getSection(StringRef key) {
  using Pointer = const json::Object *;
  Config config;
  config.file = file;
  config.section = (section.empty() ? "" : section + ".") + key.str();
  config.object = get(Setting<Pointer>{{key}, &file->empty, &file->empty},
                      "an object", [](const json::Value &value) {
                        Pointer object = value.getAsObject();
                        return object ? std::optional(object) : std::nullopt;
                      });
  return config;
}

size_t Config::getChoice(const Setting<StringRef> &setting,
                         ArrayRef<StringRef> choices) {
  StringRef choice = getString(setting);
  if (const auto *found = llvm::find(choices, choice); found != choices.end())
    return found - choices.begin();
  StringRef key = getKey(setting);
  fail("'{0}' is {1}, but the supported values are {2}", key,
       lookup(key) ? abbreviate(choice) : "missing", llvm::join(choices, ", "));
  return 0;
}

void Config::require(StringRef key, const json::Value &harmless,
                     StringRef owner) {
  const json::Value *value = lookup(key);
  if (!value || *value == harmless)
    return;
  if (harmless.getAsNull())
    fail("'{0}' is not supported, but is {1}", key, abbreviate(*value));
  else
    fail("'{0}' is {1}, but {2} supports only {3}", key, abbreviate(*value),
         owner, abbreviate(harmless));
}

SmallVector<StringRef> Config::getKeys() const {
  SmallVector<StringRef> keys;
  for (const auto *entry : json::sortedElements(*object))
    keys.push_back(entry->first);
  return keys;
}

llvm::Error Config::takeError() {
  if (!hasFailed())
    return llvm::Error::success();
  return makeFileError(file->path, "{0}", std::exchange(file->firstError, {}));
}
