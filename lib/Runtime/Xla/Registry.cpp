//===- Registry.cpp - The libraries that custom calls can name ------------===//

#include "Registry.h"

#include "moe/Runtime/Group.h"
#include "moe/Support/Files.h"
#include "llvm/ADT/StringMap.h"

#include <map>
#include <mutex>

using namespace llvm;
using namespace mlir::moe;

namespace {
struct Entry {
  explicit Entry(Library library) : library(std::move(library)) {}

  const Library library;
  /// Loading one library's kernels must not hold up the calls of another.
  std::mutex mutex;
  /// By the count of threads on the CPU, and otherwise by device.
  std::map<int32_t, MoeContext *> contexts;
};

struct Registry {
  /// It is never destroyed: XLA's threads may outlive `main`.
  static Registry &get() {
    static auto *registry = new Registry;
    return *registry;
  }

  Entry *lookup(StringRef name) {
    std::scoped_lock lock(mutex);
    auto found = entries.find(name);
    return found == entries.end() ? nullptr : &found->second;
  }

  /// Returns the earlier entry, if there is one.
  Entry &insert(StringRef name, Library library) {
    std::scoped_lock lock(mutex);
    return entries.try_emplace(name, std::move(library)).first->second;
  }

private:
  std::mutex mutex;
  StringMap<Entry> entries;
};
} // namespace

static std::string describeLibrary(StringRef name) {
  return formatv("library '{0}'", name);
}

Error mlir::moe::addLibrary(StringRef name, const MoeLibrary *api) {
  std::string origin = describeLibrary(name);
  Expected<Library> library = Library::get(api, origin);
  if (!library)
    return library.takeError();
  if (int ranks = ::moe::countRanks(library->manifest.mesh); ranks > 1)
    return makeFileError(
        origin,
        "is sharded over {0} ranks, but a custom call has no communicator; "
        "give each device a layer of its local experts, and sum in XLA",
        ranks);
  if (api->prepared_size() > 0)
    return makeFileError(origin, "is of release 0.1 and needs prepared "
                                 "weights; compile it again");
  if (Registry::get().insert(name, std::move(*library)).library.api != api)
    return makeFileError(origin, "another library has this name");
  return Error::success();
}

Expected<Instance> mlir::moe::getInstance(StringRef name, Place place) {
  Entry *entry = Registry::get().lookup(name);
  if (!entry)
    return makeFileError(describeLibrary(name),
                         "is unknown to this process; pass it to "
                         "moe_mlir.jax.register or moe_xla_add_library");
  const Library &library = entry->library;
  if ((library.manifest.target == "cpu") != place.isCPU)
    return makeFileError(library.path, "is for {0}, but XLA runs it on {1}",
                         library.manifest.target,
                         StringRef(place.isCPU ? "the CPU" : "a GPU"));

  std::scoped_lock lock(entry->mutex);
  MoeContext *&context =
      entry->contexts[place.isCPU ? place.numThreads : place.device];
  if (!context) {
    MoeContextOptions options = {sizeof(options), place.device,
                                 place.numThreads, /*use_messenger=*/0,
                                 /*variant=*/nullptr};
    if (Error error = library.check(library.api->create(&options, &context)))
      return error;
  }
  return Instance{&library, context};
}
