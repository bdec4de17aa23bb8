//===- ModuleSet.cpp - The modules that a list of patterns names ----------===//

#include "ModuleSet.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <algorithm>
#include <utility>

using namespace mlir;
using namespace mlir::moe;

static constexpr size_t kMaxTried = 1000;

static bool isWordCharacter(char c) { return llvm::isAlnum(c) || c == '_'; }

/// People leave the dots between a pattern's words unescaped, so that they
/// match either separator.
static std::string unifySeparators(std::string text) {
  std::replace(text.begin(), text.end(), '_', '.');
  return text;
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
    if (c == '\\') {
      ++i;
      isText = next == '.';
      c = next;
    } else if (c == '.') {
      isText = !run.empty() && run.back() != '.' && isWordCharacter(next);
    } else if (c == '|' && depth == 0) {
      return {""};
    } else {
      if (StringRef("*?{").contains(c) && !run.empty())
        run.pop_back();
      depth += StringRef("([{").contains(c) - StringRef(")]}").contains(c);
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

/// Respells a Python expression for `llvm::Regex`. What has no spelling, such
/// as a lookahead, gives an invalid one.
static std::string toPosix(StringRef regex) {
  std::string result;
  bool isInBrackets = false;
  auto addClass = [&](StringRef members) {
    result += isInBrackets ? members.str() : ("[" + members + "]").str();
  };
  while (!regex.empty()) {
    if (regex.consume_front("\\d")) {
      addClass("0-9");
    } else if (regex.consume_front("\\w")) {
      addClass("[:alnum:]_");
    } else if (regex.front() == '\\') {
      if (regex.size() == 1 || llvm::isAlnum(regex[1]))
        return "(";
      result += regex.take_front(2).drop_front(isInBrackets ? 1 : 0);
      regex = regex.drop_front(2);
    } else if (regex.consume_front("(?:")) {
      result += '(';
    } else {
      char c = regex.front();
      regex = regex.drop_front();
      result += c;
      isInBrackets = c == '[' || (isInBrackets && c != ']');
      // A lazy quantifier matches the same names.
      if (!isInBrackets && StringRef("*+?").contains(c))
        regex.consume_front("?");
    }
  }
  return result;
}

static std::string toRegex(StringRef entry, ModuleSet::Syntax syntax) {
  if (entry.consume_front("re:"))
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

void ModuleSet::add(Config &config, StringRef key, Syntax syntax) {
  for (StringRef entry : config.getStrings(key)) {
    std::string source = toRegex(entry, syntax);
    if (!sources.insert(source).second)
      continue;
    SmallVector<std::string, 2> texts = findRequiredTexts(source);
    // Many entries may share their longest text.
    std::string rarest =
        *llvm::min_element(texts, [&](StringRef a, StringRef b) {
          return patterns[a].size() < patterns[b].size();
        });
    textLengths.insert(rarest.size());
    patterns[rarest].push_back(
        {key, entry, std::move(source), std::move(texts)});
  }
}

bool ModuleSet::matches(Config &config, Pattern &pattern, StringRef name) {
  if (!pattern.compiled)
    pattern.compiled.emplace("^(" + toPosix(pattern.source) + ")");
  if (pattern.compiled->isValid())
    return pattern.compiled->match(name);
  config.fail("'{0}' holds {1}, which is no supported regular expression",
              pattern.key, abbreviate(pattern.entry));
  return false;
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
