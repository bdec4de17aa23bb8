//===- Host.cpp - Libraries, manifests, NCCL and ptxas, for ctypes --------===//

#include "Export.h"
#include "moe/Runtime/Host/Communicators.h"
#include "moe/Runtime/Host/Library.h"
#include "moe/Support/Toolkit.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

#include <memory>

using namespace llvm;
using namespace mlir::moe;

EXPORT const char *moeCheckIsWhole(const char *path) {
  return report(Library::checkIsWhole(path));
}

EXPORT const char *moeOpenLibrary(const char *path, const MoeLibrary **api) {
  Expected<Library> library = Library::open(path);
  if (library)
    *api = library->api;
  return report(library.takeError());
}

/// Gives the fields of each of Python's `TensorSpec`.
static json::Array summarize(ArrayRef<TensorSpec> specs) {
  json::Array summary;
  for (const TensorSpec &spec : specs)
    summary.push_back(json::Array{spec.name, spec.dtype->name,
                                  json::Array(spec.shape), spec.isPlacement,
                                  spec.alignment, spec.isSaved});
  return summary;
}

/// Gives the fields of Python's `Manifest` as JSON, by `keep`.
EXPORT const char *moeReadManifest(const char *text, const char **fields) {
  Expected<Manifest> manifest = Manifest::parse(text, "the manifest");
  if (!manifest)
    return report(manifest.takeError());
  json::Value summary =
      json::Object{{"target", manifest->target},
                   {"inputs", summarize(manifest->inputs)},
                   {"weights", summarize(manifest->weights)},
                   {"outputs", summarize(manifest->outputs)},
                   {"tp", manifest->mesh.tp},
                   {"ep", manifest->mesh.ep},
                   {"splits_tokens", manifest->splitsTokens()},
                   {"flops_per_token", manifest->flopsPerToken},
                   {"gradients", manifest->gradients},
                   {"has_independent_tokens", manifest->hasIndependentTokens}};
  *fields = keep(formatv("{0}", summary));
  return "";
}

/// Gives the path by `keep`. It is empty if the compiler would embed PTX.
EXPORT const char *moeFindPtxas(const char *option, const char **path) {
  Expected<std::optional<std::string>> found = findPtxas(option);
  if (!found)
    return report(found.takeError());
  *path = keep(found->value_or(""));
  return "";
}

EXPORT size_t moeNcclIdsSize() { return sizeof(NcclCommunicators::Ids); }

/// The communicators are never destroyed, since a captured graph may hold them.
EXPORT const char *moeNcclMakeIds(int32_t tp, int32_t ep, int32_t rank,
                                  NcclCommunicators::Ids *ids,
                                  NcclCommunicators **handle) {
  auto nccl = std::make_unique<NcclCommunicators>(MoeMesh{tp, ep, 1}, rank);
  if (Error error = nccl->makeIds().moveInto(*ids))
    return report(std::move(error));
  *handle = nccl.release();
  return "";
}

EXPORT const char *moeNcclConnect(NcclCommunicators *nccl,
                                  const NcclCommunicators::Ids *ids,
                                  size_t numRanks, Communicators *result) {
  return report(nccl->connect({ids, numRanks}).moveInto(*result));
}
