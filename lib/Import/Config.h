//===- Config.h - Checked access to a config.json ---------------*- C++ -*-===//

#ifndef MOE_LIB_IMPORT_CONFIG_H
#define MOE_LIB_IMPORT_CONFIG_H

#include "mlir/Support/LLVM.h"
#include "moe/Support/Files.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/JSON.h"

#include <optional>
#include <string>

namespace mlir::moe {

/// Where a config holds a value.
template <typename T>
struct Setting {
  /// A value that no key can change.
  static Setting fixed(T value) { return {{}, value}; }

  /// The key and its aliases. Those that are present must agree.
  SmallVector<StringRef, 3> keys;
  /// The value when no key is present.
  T fallback = {};
  /// What null means, if it is allowed.
  std::optional<T> ifNull = std::nullopt;
};

/// Reads settings and checks their types and ranges. The first error is kept
/// for `takeError`, and a read that fails still gives a value in range, so a
/// run of reads needs only one check.
class Config {
public:
  /// `model` is a folder or its config.json.
  static llvm::Expected<Config> open(StringRef model);

  int64_t getInteger(const Setting<int64_t> &setting, int64_t min, int64_t max);
  bool getBool(const Setting<bool> &setting);
  /// The value is finite.
  float getFloat(const Setting<float> &setting);
  StringRef getString(const Setting<StringRef> &setting);
  /// Reads a list of integers, which is empty if absent or null.
  SmallVector<int64_t> getIntegers(StringRef key);

  /// Returns the value of `key`, unless it is absent or null.
  const llvm::json::Value *lookup(StringRef key) const;

  /// Returns the key by which this file spells a setting.
  template <typename T>
  StringRef getKey(const Setting<T> &setting) const {
    return getKey(setting.keys);
  }

  /// Returns true if a setting that was read has this key.
  bool wasRead(StringRef key) const { return readKeys.contains(key); }

  template <typename... Ts>
  void fail(const char *format, const Ts &...values) {
    if (firstError.empty())
      firstError = llvm::formatv(format, values...);
  }

  llvm::Error takeError();

private:
  Config(std::string path, llvm::json::Object object)
      : path(std::move(path)), object(std::move(object)) {}

  StringRef getKey(ArrayRef<StringRef> keys) const;

  /// `convert` gives nothing for a value that is not what is `expected`.
  template <typename T, typename ConvertFn>
  T get(const Setting<T> &setting, StringRef expected, ConvertFn convert);

  std::string path;
  llvm::json::Object object;
  llvm::StringSet<> readKeys;
  std::string firstError;
};

} // namespace mlir::moe

#endif // MOE_LIB_IMPORT_CONFIG_H
