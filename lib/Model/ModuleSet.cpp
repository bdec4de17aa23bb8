//===- ModuleSet.cpp - The modules that a list of patterns names ----------===//

#include "ModuleSet.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

#include <algorithm>
#include <iterator>
#include <utility>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

using namespace mlir;
using namespace mlir::moe;

static constexpr size_t kMaxTried = 1000;
/// Of backtracking, for one expression on one name: a few milliseconds.
static constexpr uint32_t kMaxSteps = 200'000;

static bool isWordCharacter(char c) { return llvm::isAlnum(c) || c == '_'; }

/// People leave the dots between a pattern's words unescaped, so that they
/// match either separator.
static std::string unifySeparators(std::string text) {
  std::replace(text.begin(), text.end(), '_', '.');
  return text;
}

/// Whether `regex` begins with what lets its letters stand for others: a flag
/// such as `(?i)`, a comment, or a character's code.
static bool changesLetters(StringRef regex) {
  if (regex.consume_front("(?"))
    return regex.find_first_of(":=!<>P") != 0;
  return regex.consume_front("\\") && regex.find_first_of("x0123456789") == 0;
}

/// Returns the index of the `]` that ends the class which begins at `start`.
static size_t skipClass(StringRef regex, size_t start) {
  size_t i = start + (regex.substr(start).starts_with("[^") ? 2 : 1);
  // The first member may be a `]`.
  for (size_t first = i; i < regex.size() && (i == first || regex[i] != ']');)
    i += regex[i] == '\\' ? 2 : 1;
  return i;
}

/// Returns texts that each match of `regex` contains, the longest first. There
/// is at least one, which may be empty.
static SmallVector<std::string, 2> findRequiredTexts(StringRef regex) {
  SmallVector<std::string, 2> texts;
  std::string run;
  auto endRun = [&] {
    if (!run.empty())
      texts.push_back(unifySeparators(run));
    run.clear();
  };
  int depth = 0;
  for (size_t i = 0; i < regex.size(); ++i) {
    char c = regex[i];
    char next = i + 1 < regex.size() ? regex[i + 1] : '\0';
    bool isText = isWordCharacter(c);
    if (changesLetters(regex.substr(i)) || (c == '|' && depth == 0))
      return {""};
    if (c == '\\') {
      ++i;
      isText = next == '.';
      c = next;
    } else if (c == '.') {
      isText = !run.empty() && run.back() != '.' && isWordCharacter(next);
    } else if (c == '[') {
      i = skipClass(regex, i);
    } else {
      if (StringRef("*?{").contains(c) && !run.empty())
        run.pop_back();
      depth += StringRef("({").contains(c) - StringRef(")}").contains(c);
    }
    if (isText && depth == 0)
      run += c;
    else
      endRun();
  }
  endRun();
  if (texts.empty())
    return {""};
  llvm::sort(texts,
             [](StringRef a, StringRef b) { return a.size() > b.size(); });
  return texts;
}

static std::string toRegex(StringRef entry, ModuleSet::Syntax syntax) {
  if (entry.consume_front("re:") || syntax == ModuleSet::Syntax::Expression)
    return entry.str();
  entry.consume_back(".weight");
  if (syntax == ModuleSet::Syntax::Exact)
    return llvm::Regex::escape(entry) + "$";
  entry.consume_back(".");
  // transformers takes these as expressions, and other tools as globs.
  std::string regex = "(.*\\.)?";
  for (auto [index, c] : llvm::enumerate(entry)) {
    if (c == '*' &&
        (index == 0 || !StringRef(".)]").contains(entry[index - 1])))
      regex += '.';
    regex += c;
  }
  return regex + "(\\.|$)";
}

void ModuleSet::add(StringRef key, StringRef entry, Syntax syntax) {
  std::string source = toRegex(entry, syntax);
  if (!sources.insert(source).second)
    return;
  SmallVector<std::string, 2> texts = findRequiredTexts(source);
  // Many entries may share their longest text.
  std::string rarest = *llvm::min_element(texts, [&](StringRef a, StringRef b) {
    return patterns[a].size() < patterns[b].size();
  });
  textLengths.insert(rarest.size());
  patterns[rarest].push_back({key, entry, std::move(source), std::move(texts)});
}

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T *)>;

static std::string describePcre2Error(int code) {
  PCRE2_UCHAR text[256] = {};
  pcre2_get_error_message(code, text, std::size(text));
  return reinterpret_cast<const char *>(text);
}

/// PCRE2 reads Python's expressions. Its `\Z` would also match before a final
/// newline, but no module's name has one.
bool ModuleSet::matches(Config &config, Pattern &pattern, StringRef name) {
  if (!pattern.compiled) {
    // Before release 10.43, PCRE2 takes `{,n}` for text.
    std::string source = llvm::join(llvm::split(pattern.source, "{,"), "{0,");
    int error = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code *code =
        pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()),
                      source.size(), PCRE2_ANCHORED, &error, &offset, nullptr);
    if (!code) {
      config.fail("'{0}' holds {1}, which is no regular expression: {2}",
                  pattern.key, abbreviate(pattern.entry),
                  describePcre2Error(error));
      return false;
    }
    pattern.compiled = {code, pcre2_code_free};
  }
  Owned<pcre2_match_context> limits(pcre2_match_context_create(nullptr),
                                    pcre2_match_context_free);
  Owned<pcre2_match_data> match(pcre2_match_data_create(1, nullptr),
                                pcre2_match_data_free);
  int result = PCRE2_ERROR_NOMEMORY;
  if (limits && match) {
    pcre2_set_match_limit(limits.get(), kMaxSteps);
    result = pcre2_match(pattern.compiled.get(), name.bytes_begin(),
                         name.size(), 0, 0, match.get(), limits.get());
  }
  if (result < 0 && result != PCRE2_ERROR_NOMATCH)
    config.fail("'{0}' holds {1}, which cannot be tried on '{2}': {3}",
                pattern.key, abbreviate(pattern.entry), name,
                describePcre2Error(result));
  return result >= 0;
}

bool ModuleSet::contains(Config &config, StringRef name) {
  std::string text = unifySeparators(name.str());
  auto isInName = [&](StringRef part) {
    return StringRef(text).contains(part);
  };
  size_t numTried = 0;
  for (size_t length : textLengths) {
    size_t end = length == 0 ? 0 : text.size();
    for (size_t start = 0; start + length <= end; ++start) {
      auto found = patterns.find(StringRef(text).substr(start, length));
      if (found == patterns.end())
        continue;
      for (Pattern &pattern : found->second) {
        if (config.hasFailed())
          return false;
        if (!llvm::all_of(pattern.texts, isInName))
          continue;
        if (matches(config, pattern, name))
          return true;
        if (++numTried > kMaxTried)
          config.fail("'{0}' holds more than the limit of {1} expressions that "
                      "must be tried on '{2}'",
                      pattern.key, kMaxTried, name);
      }
    }
  }
  return false;
}
