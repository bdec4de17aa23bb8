//===- Loader.cpp - The checkpoint loader, for ctypes ---------------------===//

#include "Export.h"
#include "moe/Runtime/Host/Checkpoint.h"
#include "moe/Runtime/Host/Manifest.h"
#include "moe/Runtime/Host/Shard.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

using namespace llvm;
using namespace mlir::moe;

namespace {
struct Request {
  const char *manifest;
  const char *model;
  /// Negative for the manifest's.
  int64_t layer;
  int64_t rank;
  const int32_t *placement;
  size_t placementSize;
  void (*fetch)(const char *path);
};

/// A layer's weights, found and checked.
struct Loader {
  Error open(const Request &request);

  Manifest manifest;
  std::optional<Checkpoint> checkpoint;
  Placement placement;
  int32_t rank = 0;
  WeightRuns weights;
};
} // namespace

Error Loader::open(const Request &request) {
  rank = request.rank;
  if (Error error =
          Manifest::parse(request.manifest, "the manifest").moveInto(manifest))
    return error;
  if (Error error =
          getPlacement(manifest, {request.placement, request.placementSize})
              .moveInto(placement))
    return error;
  auto fetch = [callback = request.fetch](StringRef path) {
    callback(path.str().c_str());
  };
  if (Error error = Checkpoint::open(request.model, fetch).moveInto(checkpoint))
    return error;
  std::optional<int64_t> layer = manifest.layer;
  if (request.layer >= 0)
    layer = request.layer;
  return checkpoint->findWeights(manifest, layer).moveInto(weights);
}

EXPORT const char *moeLoaderOpen(const void *request, void **handle) {
  auto loader = std::make_unique<Loader>();
  if (Error error = loader->open(*static_cast<const Request *>(request)))
    return report(std::move(error));
  *handle = loader.release();
  return "";
}

/// Writes this rank's part of the manifest's weight `index`, once.
EXPORT void moeLoaderRead(void *handle, size_t index, char *target) {
  Loader &loader = *static_cast<Loader *>(handle);
  const TensorSpec &spec = loader.manifest.weights[index];
  ShardOwner owner = {loader.manifest.mesh, loader.rank, loader.placement};
  // What had to be rearranged is freed on return.
  std::vector<TensorView> whole = std::move(loader.weights[index]);
  std::string storage;
  for (const TensorView &run : getOwnPart(spec, whole, owner, storage)) {
    convertElements(run, *spec.dtype, target);
    target += run.getNumElements() * spec.dtype->size;
  }
}

EXPORT void moeLoaderClose(void *loader) {
  delete static_cast<Loader *>(loader);
}
