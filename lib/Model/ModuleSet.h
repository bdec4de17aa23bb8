//===- ModuleSet.h - The modules that a list of patterns names --*- C++ -*-===//

#ifndef MOE_LIB_MODEL_MODULESET_H
#define MOE_LIB_MODEL_MODULESET_H

#include "Config.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"

#include <memory>
#include <string>

// NOLINTNEXTLINE(readability-identifier-naming): PCRE2's `pcre2_code`.
struct pcre2_real_code_8;

namespace mlir::moe {

/// Lists can run to megabytes, so each pattern is filed under text that a match
/// must contain, and is compiled only when a name contains that.
class ModuleSet {
public:
  /// `re:` begins a regular expression in all.
  enum class Syntax : uint8_t {
    /// Any other entry is one too.
    Expression,
    /// Any other entry is a module's whole name.
    Exact,
    /// Any other is a run of a name's components, and may hold wildcards.
    Partial
  };

  /// Adds an entry of the list `key`.
  void add(StringRef key, StringRef entry, Syntax syntax);

  /// Fails `config` at a pattern that is invalid, or takes too long.
  bool contains(Config &config, StringRef name);

private:
  struct Pattern {
    StringRef key;
    StringRef entry;
    /// As Python spells it.
    std::string source;
    /// What each match contains.
    SmallVector<std::string, 2> texts;
    std::shared_ptr<pcre2_real_code_8> compiled = nullptr;
  };

  static bool matches(Config &config, Pattern &pattern, StringRef name);

  llvm::StringSet<> sources;
  llvm::StringMap<SmallVector<Pattern, 0>> patterns;
  llvm::SetVector<size_t> textLengths;
};

} // namespace mlir::moe

#endif // MOE_LIB_MODEL_MODULESET_H
