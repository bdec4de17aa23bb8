//===- Choices.cpp - Names with several spellings -------------------------===//

#include "moe/Support/Choices.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/Twine.h"

#include <utility>

using namespace llvm;
using namespace mlir;

static constexpr size_t kMaxSpellings = 256;

std::string moe::substitute(StringRef name, StringRef field, int64_t value) {
  SmallVector<StringRef> parts;
  name.split(parts, field);
  return join(parts, std::to_string(value));
}

SmallVector<std::string> moe::expandChoices(StringRef name) {
  SmallVector<std::string> spellings = {""};
  while (!name.empty()) {
    size_t end = name.find('}');
    size_t length = end == StringRef::npos ? name.size() : end + 1;
    StringRef piece = name.take_front(length);
    name = name.drop_front(length);

    auto [head, group] = piece.rsplit('{');
    SmallVector<StringRef> choices;
    if (group.contains('|') && group.consume_back("}")) {
      group.split(choices, '|');
    } else {
      head = piece;
      choices = {""};
    }
    SmallVector<std::string> longer;
    for (StringRef spelling : spellings)
      for (StringRef choice : choices)
        if (longer.size() < kMaxSpellings)
          longer.push_back((spelling + head + choice).str());
    spellings = std::move(longer);
  }
  return spellings;
}
