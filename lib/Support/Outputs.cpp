//===- Outputs.cpp - Writing files whole or not at all --------------------===//

#include "moe/Support/Outputs.h"

#include "moe/Support/Files.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Signals.h"
#include "llvm/Support/raw_ostream.h"

#include <filesystem>
#include <vector>

using namespace llvm;
using namespace mlir;
using namespace mlir::moe;

static std::error_code writePieces(StringRef path, ArrayRef<StringRef> pieces,
                                   sys::fs::CreationDisposition disposition) {
  std::error_code error;
  raw_fd_ostream stream(path, error, disposition);
  if (error)
    return error;
  for (StringRef piece : pieces)
    stream << piece;
  // Some file systems report a full disk only on closing.
  if (path == "-")
    stream.flush();
  else
    stream.close();
  // A stream that still has an error aborts when it is destroyed.
  error = stream.error();
  stream.clear_error();
  return error;
}

/// Returns the end of a chain of symbolic links, which need not exist yet.
static ErrorOr<std::string> followLinks(StringRef path) {
  constexpr int kMaxLinks = 40;
  std::filesystem::path end = path.str();
  for (int i = 0; i <= kMaxLinks; ++i) {
    std::error_code isNoLink;
    std::filesystem::path next = std::filesystem::read_symlink(end, isNoLink);
    if (isNoLink)
      return end.string();
    end = end.parent_path() / next;
  }
  return std::errc::too_many_symbolic_link_levels;
}

/// Unlike a mapping, a copy outlasts a write to the file.
static ErrorOr<std::unique_ptr<MemoryBuffer>> copyContents(StringRef path) {
  return MemoryBuffer::getFile(path, /*IsText=*/false,
                               /*RequiresNullTerminator=*/true,
                               /*IsVolatile=*/true);
}

namespace {
/// New contents, which lie beside their file until they are committed. LLVM's
/// `TempFile` would take each `%` in the folder's name for a random digit.
class StagedFile {
public:
  StagedFile() = default;
  StagedFile(const StagedFile &) = delete;
  StagedFile &operator=(const StagedFile &) = delete;
  ~StagedFile() {
    if (staged.empty())
      return;
    (void)sys::fs::remove(staged);
    sys::DontRemoveFileOnSignal(staged);
  }

  std::error_code write(StringRef path, ArrayRef<StringRef> pieces) {
    ErrorOr<std::string> end = followLinks(path);
    if (!end)
      return end.getError();
    target = *end;
    ErrorOr<sys::fs::perms> permissions = sys::fs::getPermissions(target);
    if (permissions)
      if (std::error_code error =
              sys::fs::access(target, sys::fs::AccessMode::Write))
        return error;

    SmallString<32> name;
    sys::fs::createUniquePath("moe-%%%%%%%%%%%%.tmp", name,
                              /*MakeAbsolute=*/false);
    staged = joinPath(sys::path::parent_path(target), name);
    sys::RemoveFileOnSignal(staged);
    std::error_code error = writePieces(staged, pieces, sys::fs::CD_CreateNew);
    // Not every file system has permissions.
    if (!error && permissions)
      (void)sys::fs::setPermissions(staged, *permissions);
    return error;
  }

  std::error_code commit() {
    std::error_code error = sys::fs::rename(staged, target);
    if (error != std::errc::device_or_resource_busy)
      return error;
    // A file that is mounted into a container can only be overwritten.
    ErrorOr<std::unique_ptr<MemoryBuffer>> old = copyContents(target);
    error = sys::fs::copy_file(staged, target);
    if (error && old)
      (void)writePieces(target, {(*old)->getBuffer()},
                        sys::fs::CD_CreateAlways);
    return error;
  }

  StringRef getTarget() const { return target; }

private:
  std::string target;
  std::string staged;
};
} // namespace

static std::error_code writeAndRename(StringRef path,
                                      ArrayRef<StringRef> pieces) {
  StagedFile file;
  std::error_code error = file.write(path, pieces);
  return error ? error : file.commit();
}

static bool canReplace(StringRef path) {
  if (path == "-")
    return false;
  if (!sys::fs::exists(path))
    return true;
  // /dev/stdout may lead to a file that no longer has a name.
  ErrorOr<std::string> end = followLinks(path);
  return end && sys::fs::is_regular_file(*end);
}

Error moe::writeFile(StringRef path, ArrayRef<StringRef> pieces) {
  if (std::error_code error =
          canReplace(path)
              ? writeAndRename(path, pieces)
              : writePieces(path, pieces, sys::fs::CD_CreateAlways))
    return makeFileError(path == "-" ? "standard output" : path,
                         "cannot write: {0}", error.message());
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
    replaced.push_back(copyContents(file.path));
  }

  for (auto [index, stage] : enumerate(staged)) {
    std::error_code error = stage.commit();
    if (!error)
      continue;
    for (auto [done, old] : zip(ArrayRef(staged).take_front(index), replaced)) {
      if (old)
        (void)writeAndRename(done.getTarget(), {(*old)->getBuffer()});
      else if (old.getError() == std::errc::no_such_file_or_directory)
        (void)sys::fs::remove(done.getTarget());
    }
    return makeFileError(files[index].path, "cannot write: {0}",
                         error.message());
  }
  return Error::success();
}

Error moe::checkIsNoInput(StringRef output, ArrayRef<std::string> inputs) {
  if (!canReplace(output))
    return Error::success();
  for (StringRef input : inputs)
    if (sys::fs::equivalent(output, input))
      return makeFileError(output, "cannot be both an input and an output");
  return Error::success();
}
