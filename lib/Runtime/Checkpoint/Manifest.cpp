//===- Manifest.cpp - What an emitted library says of itself --------------===//

#include "moe/Runtime/Checkpoint/Manifest.h"

#include "moe/Support/Files.h"
#include "llvm/ADT/STLExtras.h"

using namespace llvm;
using namespace mlir::moe;

namespace mlir::moe {
/// Found by argument-dependent lookup, from `json::ObjectMapper`.
static bool fromJSON(const json::Value &value, TensorSpec &spec,
                     json::Path path) {
  std::string dtype;
  std::vector<int64_t> shape;
  json::ObjectMapper mapper(value, path);
  if (!mapper || !mapper.map("name", spec.name) ||
      !mapper.map("dtype", dtype) || !mapper.map("shape", shape) ||
      !mapper.mapOptional("checkpoint", spec.checkpoint))
    return false;
  if (spec.checkpoint.empty())
    spec.checkpoint = {spec.name};
  spec.dtype = DType::lookup(dtype);
  if (!spec.dtype) {
    path.field("dtype").report("unknown type");
    return false;
  }
  spec.shape.assign(shape.begin(), shape.end());
  ArrayRef<int64_t> sizes =
      ArrayRef(shape).drop_front(spec.hasTokens() ? 1 : 0);
  if (countBytes(sizes, *spec.dtype).value_or(0) == 0) {
    path.field("shape").report("impossible shape");
    return false;
  }
  return true;
}
} // namespace mlir::moe

Expected<Manifest> Manifest::parse(StringRef text, StringRef origin) {
  Expected<json::Object> object =
      parseJsonObject(text, (origin + " (manifest)").str());
  if (!object)
    return object.takeError();
  json::Value value(std::move(*object));
  json::Path::Root root("manifest");
  json::ObjectMapper mapper(value, root);
  Manifest manifest;
  if (!mapper.map("target", manifest.target) ||
      !mapper.map("layer", manifest.layer) ||
      !mapper.map("inputs", manifest.inputs) ||
      !mapper.map("weights", manifest.weights) ||
      !mapper.map("outputs", manifest.outputs))
    return makeFileError(origin, "{0}", toString(root.getError()));

  auto hasTokens = [](const TensorSpec &spec) { return spec.hasTokens(); };
  if (manifest.inputs.empty() || manifest.outputs.empty())
    return makeFileError(origin, "the manifest lacks an input or an output");
  if (!all_of(manifest.inputs, hasTokens) ||
      any_of(manifest.weights, hasTokens))
    return makeFileError(origin, "in the manifest, every input and no weight "
                                 "must begin with the token count");
  return manifest;
}
