//===- Files.cpp - Reading users' files -----------------------------------===//

#include "moe/Support/Files.h"

#include "moe/Support/Limits.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <algorithm>

using namespace llvm;
using namespace mlir;
using namespace mlir::moe;

StringRef moe::getFolder(StringRef path) {
  StringRef folder = sys::path::parent_path(path);
  return folder.empty() ? "." : folder;
}

std::string moe::joinPath(StringRef folder, StringRef name) {
  SmallString<256> path(folder);
  sys::path::append(path, name);
  return std::string(path);
}

Expected<std::unique_ptr<MemoryBuffer>> moe::mapFile(StringRef path) {
  // A device such as /dev/zero would be read for ever.
  sys::fs::file_type type = sys::fs::get_file_type(path);
  if ((type == sys::fs::file_type::character_file && path != "/dev/null") ||
      type == sys::fs::file_type::block_file)
    return makeFileError(path, "is a device, not a file");
  ErrorOr<std::unique_ptr<MemoryBuffer>> file = MemoryBuffer::getFileOrSTDIN(
      path, /*IsText=*/false, /*RequiresNullTerminator=*/false);
  if (file.getError() == std::errc::no_such_file_or_directory &&
      sys::fs::is_symlink_file(path))
    return makeFileError(path, "is a symbolic link to a missing file");
  if (!file)
    return makeFileError(path, "cannot read: {0}", file.getError().message());
  if ((*file)->getBuffer().starts_with("version https://git-lfs"))
    return makeFileError(path, "is a Git LFS pointer, not the file itself; "
                               "fetch it with 'git lfs pull'");
  return std::move(*file);
}

Expected<std::string> moe::decodeText(StringRef bytes, StringRef origin) {
  if (Error error = checkTextSize(bytes, origin))
    return error;
  std::string text;
  // PowerShell writes UTF-16.
  if (ArrayRef<char> units(bytes.data(), bytes.size());
      !hasUTF16ByteOrderMark(units)) {
    bytes.consume_front("\xEF\xBB\xBF");
    text = bytes;
  } else if (!convertUTF16ToUTF8String(units, text)) {
    return makeFileError(origin, "begins as UTF-16, but is not valid as such");
  }
  if (size_t zero = text.find('\0'); zero != std::string::npos)
    return makeFileError(origin, "is not UTF-8 text: byte {0} is zero", zero);
  return text;
}

//===----------------------------------------------------------------------===//
// JSON
//===----------------------------------------------------------------------===//

/// Returns the length of the string literal that `text` begins with.
static size_t measureString(StringRef text) {
  size_t end = 1;
  while (end < text.size() && text[end] != '"')
    end += text[end] == '\\' ? 2 : 1;
  return std::min(end + 1, text.size());
}

/// Quotes Python's non-finite numbers.
static std::string toStrictJson(StringRef text) {
  std::string strict;
  strict.reserve(text.size());
  while (!text.empty()) {
    StringRef before = text;
    if (text.consume_front("NaN") || text.consume_front("Infinity") ||
        text.consume_front("-Infinity")) {
      strict += ("\"" + before.drop_back(text.size()) + "\"").str();
      continue;
    }
    size_t length = text.front() == '"' ? measureString(text) : 1;
    strict += text.take_front(length);
    text = text.drop_front(length);
  }
  return strict;
}

/// Makes each floating-point 2^63 unsigned. `json::Value::getAsInteger` takes
/// that one number to fit an `int64_t`, and its conversion is undefined.
static void avoidIntegerOverflow(json::Value &value) {
  if (json::Array *array = value.getAsArray()) {
    for (json::Value &element : *array)
      avoidIntegerOverflow(element);
  } else if (json::Object *object = value.getAsObject()) {
    for (auto &member : *object)
      avoidIntegerOverflow(member.second);
  } else if (value.getAsNumber() == 0x1p63 && !value.getAsUINT64()) {
    value = uint64_t{1} << 63;
  }
}

Expected<json::Object> moe::parseJsonObject(StringRef bytes, StringRef origin) {
  Expected<std::string> text = decodeText(bytes, origin);
  if (!text)
    return text.takeError();
  if (Error error = checkNesting(*text, origin))
    return error;
  Expected<json::Value> value = json::parse(toStrictJson(*text));
  if (!value)
    return makeFileError(origin, "is not valid JSON: {0}",
                         toString(value.takeError()));
  avoidIntegerOverflow(*value);
  if (json::Object *object = value->getAsObject())
    return std::move(*object);
  return makeFileError(origin, "must hold a JSON object, but holds {0}",
                       abbreviate(*value));
}

Expected<json::Object> moe::readJsonObject(StringRef path) {
  Expected<std::unique_ptr<MemoryBuffer>> file = mapFile(path);
  if (!file)
    return file.takeError();
  return parseJsonObject((*file)->getBuffer(), path);
}

std::string moe::abbreviate(const json::Value &value) {
  constexpr size_t kMaxLength = 100;
  std::string text = formatv("{0}", value);
  if (text.size() > kMaxLength)
    return json::fixUTF8(text.substr(0, kMaxLength) + "...");
  return text;
}
