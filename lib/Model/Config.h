//===- Config.h - Checked access to a config.json ---------------*- C++ -*-===//

#ifndef MOE_LIB_MODEL_CONFIG_H
#define MOE_LIB_MODEL_CONFIG_H

#include "mlir/Support/LLVM.h"
#include "moe/Support/Files.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/JSON.h"

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace mlir::moe {

/// Where a config holds a value.
template <typename T>
struct Setting {
  /// A value that no key can change.
  static Setting fixed(T value) { return {{}, value}; }

  /// The key and its aliases. Those that are present must agree. A dot leads
  /// into an object.
  SmallVector<StringRef, 3> keys;
  /// The value when no key is present. If it is not allowed, one must be.
  T fallback = {};
  /// What null means, if it is allowed.
  std::optional<T> ifNull = std::nullopt;
  /// Whether a list may give a value for each layer.
  bool isPerLayer = false;
};

/// Reads the settings of a file, or of an object in it, and checks their types
/// and ranges. The file's first error is kept for `takeError`, and a read that
/// fails still gives a value in range, so a run of reads needs only one check.
class Config {
public:
  /// `model` is a folder or its config.json.
  static llvm::Expected<Config> open(StringRef model);

  /// Says which item of a list a setting for each layer takes.
  void setLayer(int64_t index) { layer = index; }

  int64_t getInteger(const Setting<int64_t> &setting, int64_t min, int64_t max);
  bool getBool(const Setting<bool> &setting);
  /// The value is finite.
  float getFloat(const Setting<float> &setting);
  float getPositive(const Setting<float> &setting);
  StringRef getString(const Setting<StringRef> &setting);
  /// These read a list, which is empty if absent or null.
  SmallVector<int64_t> getIntegers(StringRef key);
  std::vector<StringRef> getStrings(StringRef key);
  /// Reads an object, which is likewise empty.
  Config getSection(StringRef key);

  /// Reads one of `choices`, and returns its index.
  size_t getChoice(const Setting<StringRef> &setting,
                   ArrayRef<StringRef> choices);
  /// Returns the entry of `table` whose `name` a setting gives.
  template <typename T>
  const T &getEntry(const Setting<StringRef> &setting, ArrayRef<T> table,
                    StringRef T::*name) {
    SmallVector<StringRef> names;
    for (const T &entry : table)
      names.push_back(entry.*name);
    return table[getChoice(setting, names)];
  }

  /// Fails unless `key` is absent, null or `harmless`. `owner` is what supports
  /// no other value.
  void require(StringRef key, const llvm::json::Value &harmless,
               StringRef owner);

  /// Returns the value of `key`, unless it is absent or null.
  const llvm::json::Value *lookup(StringRef key) const;
  StringRef getPath() const { return file->path; }
  /// Returns the keys in alphabetical order.
  SmallVector<StringRef> getKeys() const;

  /// Returns the key by which this file spells a setting.
  StringRef getKey(ArrayRef<StringRef> keys) const;
  template <typename T>
  StringRef getKey(const Setting<T> &setting) const {
    return getKey(setting.keys);
  }

  /// Returns true if a setting that was read has this key.
  bool wasRead(StringRef key) const { return readKeys.contains(key); }
  void markRead(ArrayRef<StringRef> keys) { readKeys.insert_range(keys); }

  template <typename... Ts>
  void fail(const char *format, const Ts &...values) {
    if (!hasFailed())
      file->firstError = (section.empty() ? "" : "in '" + section + "', ") +
                         llvm::formatv(format, values...).str();
  }

  bool hasFailed() const { return !file->firstError.empty(); }
  llvm::Error takeError();

private:
  struct File {
    std::string path;
    llvm::json::Object root;
    llvm::json::Object empty;
    std::string firstError;
  };

  Config() = default;

  /// `convert` gives nothing for a value that is not what is `expected`.
  template <typename T, typename ConvertFn>
  T get(const Setting<T> &setting, StringRef expected, ConvertFn convert);

  std::shared_ptr<File> file;
  const llvm::json::Object *object = nullptr;
  /// The keys that lead to `object`.
  std::string section;
  llvm::StringSet<> readKeys;
  size_t layer = 0;
};

} // namespace mlir::moe

#endif // MOE_LIB_MODEL_CONFIG_H
