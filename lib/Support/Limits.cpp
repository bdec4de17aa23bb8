//===- Limits.cpp - The largest layers and files that are taken -----------===//

#include "moe/Support/Limits.h"

#include "moe/Support/Files.h"

using namespace llvm;
using namespace mlir;

/// The safetensors format has the same limit for its header.
static constexpr size_t kMaxTextBytes = 100'000'000;
static constexpr int kMaxDepth = 128;

Error moe::checkTextSize(StringRef text, StringRef origin) {
  if (text.size() > kMaxTextBytes)
    return makeFileError(origin, "has {0} bytes, but the limit is {1}",
                         text.size(), kMaxTextBytes);
  return Error::success();
}

Error moe::checkNesting(StringRef text, StringRef origin) {
  int depth = 0;
  bool inString = false;
  while (!text.empty()) {
    if (!inString && text.starts_with("//")) {
      text = text.substr(text.find('\n'));
      continue;
    }
    if (!inString && (text.consume_front("->") || text.consume_front("<=") ||
                      text.consume_front(">=")))
      continue;
    char first = text.front();
    text = text.substr(inString && first == '\\' ? 2 : 1);
    if (first == '"')
      inString = !inString;
    else if (!inString && StringRef(")]}>").contains(first))
      --depth;
    else if (!inString && StringRef("([{<").contains(first) &&
             ++depth > kMaxDepth)
      return makeFileError(origin, "nests deeper than the limit of {0} levels",
                           kMaxDepth);
  }
  return Error::success();
}
