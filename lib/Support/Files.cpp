//===- Files.cpp - Reading and writing users' files -----------------------===//

#include "moe/Support/Files.h"

#include "moe/Support/Limits.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/raw_ostream.h"

#include <optional>
#include <vector>

using namespace llvm;
using namespace mlir;
using namespace mlir::moe;

std::string moe::joinPath(StringRef folder, StringRef name) {
  SmallString<256> path(folder);
  sys::path::append(path, name);
  return std::string(path);
}

Expected<std::unique_ptr<MemoryBuffer>> moe::mapFile(StringRef path) {
  // A device such as /dev/zero would be read for ever.
  sys::fs::file_type type = sys::fs::get_file_type(path);
  if (type == sys::fs::file_type::character_file ||
      type == sys::fs::file_type::block_file)
    return makeFileError(path, "is a device, not a file");
  ErrorOr<std::unique_ptr<MemoryBuffer>> file = MemoryBuffer::getFile(
      path, /*IsText=*/false, /*RequiresNullTerminator=*/false);
  if (!file)
    return makeFileError(path, "cannot read: {0}", file.getError().message());
  if ((*file)->getBuffer().starts_with("version https://git-lfs"))
    return makeFileError(path, "is a Git LFS pointer, not the file itself; "
                               "fetch it with 'git lfs pull'");
  return std::move(*file);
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

Expected<json::Object> moe::parseJsonObject(StringRef text, StringRef origin) {
  if (Error error = checkTextLimits(text, origin))
    return error;
  text.consume_front("\xEF\xBB\xBF");
  Expected<json::Value> value = json::parse(toStrictJson(text));
  if (!value)
    return makeFileError(origin, "is not valid JSON: {0}",
                         toString(value.takeError()));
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

//===----------------------------------------------------------------------===//
// Output
//===----------------------------------------------------------------------===//

static std::error_code writePieces(raw_fd_ostream &stream,
                                   ArrayRef<StringRef> pieces) {
  for (StringRef piece : pieces)
    stream << piece;
  stream.flush();
  // A stream that still has an error aborts when it is destroyed.
  std::error_code error = stream.error();
  stream.clear_error();
  return error;
}

static std::error_code writeInPlace(StringRef path,
                                    ArrayRef<StringRef> pieces) {
  std::error_code error;
  raw_fd_ostream stream(path, error);
  return error ? error : writePieces(stream, pieces);
}

namespace {
/// New contents, which lie beside their file until they are committed.
class StagedFile {
public:
  ~StagedFile() {
    if (file)
      consumeError(file->discard());
  }

  std::error_code write(StringRef path, ArrayRef<StringRef> pieces) {
    // Replace what a symbolic link points to, and not the link.
    if (sys::fs::real_path(path, target))
      target = path;
    if (Error error =
            sys::fs::TempFile::create(target + ".%%%%%%.tmp").moveInto(file))
      return errorToErrorCode(std::move(error));
    raw_fd_ostream stream(file->FD, /*shouldClose=*/false);
    return writePieces(stream, pieces);
  }

  std::error_code commit() { return errorToErrorCode(file->keep(target)); }

private:
  SmallString<256> target;
  std::optional<sys::fs::TempFile> file;
};
} // namespace

static std::error_code writeAndRename(StringRef path,
                                      ArrayRef<StringRef> pieces) {
  StagedFile file;
  std::error_code error = file.write(path, pieces);
  return error ? error : file.commit();
}

static bool canReplace(StringRef path) {
  return path != "-" &&
         (!sys::fs::exists(path) || sys::fs::is_regular_file(path));
}

Error moe::writeFile(StringRef path, ArrayRef<StringRef> pieces) {
  if (std::error_code error = canReplace(path) ? writeAndRename(path, pieces)
                                               : writeInPlace(path, pieces))
    return makeFileError(path, "cannot write: {0}", error.message());
  return Error::success();
}

Error moe::writeFiles(ArrayRef<FileContents> files) {
  std::vector<StagedFile> staged(files.size());
  SmallVector<ErrorOr<std::unique_ptr<MemoryBuffer>>> replaced;
  for (auto [file, stage] : zip_equal(files, staged)) {
    if (!canReplace(file.path))
      return makeFileError(file.path, "cannot write: not a regular file");
    if (std::error_code error = stage.write(file.path, {file.bytes}))
      return makeFileError(file.path, "cannot write: {0}", error.message());
    replaced.push_back(MemoryBuffer::getFile(file.path));
  }

  for (auto [index, stage] : enumerate(staged)) {
    std::error_code error = stage.commit();
    if (!error)
      continue;
    for (auto [file, old] : zip(files.take_front(index), replaced)) {
      if (old)
        (void)writeAndRename(file.path, {(*old)->getBuffer()});
      else if (old.getError() == std::errc::no_such_file_or_directory)
        (void)sys::fs::remove(file.path);
    }
    return makeFileError(files[index].path, "cannot write: {0}",
                         error.message());
  }
  return Error::success();
}
