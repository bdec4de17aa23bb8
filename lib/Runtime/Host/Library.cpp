//===- Library.cpp - An emitted library, loaded ---------------------------===//

#include "moe/Runtime/Host/Library.h"

#include "moe/Support/Files.h"

#include <cstring>
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>

using namespace llvm;
using namespace mlir::moe;

Error Library::checkIsWhole(StringRef path) {
  Expected<std::unique_ptr<MemoryBuffer>> file = mapFile(path);
  if (!file)
    return file.takeError();
  StringRef bytes = (*file)->getBuffer();
  Elf64_Ehdr header;
  if (!bytes.starts_with(ELFMAG) || bytes.size() < sizeof(header))
    return makeFileError(path, "is not a shared library");
  std::memcpy(&header, bytes.data(), sizeof(header));
  // The section headers come last.
  uint64_t end = header.e_shoff + uint64_t{header.e_shnum} * header.e_shentsize;
  if (end > bytes.size())
    return makeFileError(path, "is truncated: it has {0} bytes of {1}",
                         bytes.size(), end);
  return Error::success();
}

/// Returns a name under which dlopen finds this very file. It would expand a
/// `$LIB` in the path, and search the system's folders for a bare name.
static std::string getLiteralName(StringRef path) {
  if (!path.contains('$'))
    return path.contains('/') ? path.str() : joinPath(".", path);
  // The descriptor stays open, as dlopen knows a loaded library by its name.
  return "/proc/self/fd/" +
         std::to_string(::open(path.str().c_str(), O_RDONLY | O_CLOEXEC));
}

Expected<Library> Library::open(StringRef path) {
  if (Error error = checkIsWhole(path))
    return error;
  void *handle = dlopen(getLiteralName(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle)
    return makeFileError(path, "cannot load: {0}", StringRef(dlerror()));
  auto getLibrary =
      reinterpret_cast<MoeGetLibraryFn>(dlsym(handle, MOE_GET_LIBRARY_SYMBOL));
  if (!getLibrary)
    return makeFileError(path, "was not made by moe-compile: it has no {0}",
                         StringRef(MOE_GET_LIBRARY_SYMBOL));
  return get(getLibrary(), path);
}

Expected<Library> Library::get(const MoeLibrary *api, StringRef path) {
  if (api->format_version != MOE_FORMAT_VERSION)
    return makeFileError(
        path, "has format version {0}, but this moe-mlir reads version {1}",
        api->format_version, MOE_FORMAT_VERSION);
  Expected<Manifest> manifest = Manifest::parse(api->manifest(), path);
  if (!manifest)
    return manifest.takeError();
  return Library{path.str(), api, std::move(*manifest)};
}

Error Library::check(MoeStatus status) const {
  if (status == MOE_SUCCESS)
    return Error::success();
  if (status == MOE_NOT_CAPTURABLE)
    return make_error<NotCapturableError>(path + ": " + api->last_error(),
                                          inconvertibleErrorCode());
  return makeFileError(path, "{0}", api->last_error());
}
