//===- Manifest.cpp - What an emitted library says of itself --------------===//

#include "moe/Runtime/Host/Manifest.h"

#include "moe/Runtime/Group.h"
#include "moe/Support/Files.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/MathExtras.h"

using namespace llvm;
using namespace mlir::moe;

namespace mlir::moe {
// These are found by argument-dependent lookup, from `json::ObjectMapper`.

static bool fromJSON(const json::Value &value, Split &split, json::Path path) {
  std::string name;
  json::ObjectMapper mapper(value, path);
  if (!mapper || !mapper.map("dim", split.dim) || !mapper.map("axis", name) ||
      !mapper.mapOptional("parts", split.parts))
    return false;
  auto axis = StringSwitch<std::optional<MoeAxis>>(name)
                  .Case("all", MoeAxis::All)
                  .Case("tp", MoeAxis::TP)
                  .Case("ep", MoeAxis::EP)
                  .Default(std::nullopt);
  if (!axis) {
    path.field("axis").report("unknown axis");
    return false;
  }
  split.axis = *axis;
  return true;
}

/// Checks what says how a checkpoint fills a weight.
static bool checkSource(const TensorSpec &spec, json::Path path) {
  constexpr int64_t kMaxLargestOf = 1 << 24;
  if (any_of(spec.alternatives, [](auto &names) { return names.empty(); }))
    path.field("alternatives").report("expected names");
  else if (!spec.repeat.empty() && (spec.repeat.size() != spec.shape.size() ||
                                    *min_element(spec.repeat) < 1))
    path.field("repeat").report("expected a factor for each dimension");
  else if (spec.largestOf != 0 &&
           (spec.largestOf < 0 || spec.largestOf > kMaxLargestOf ||
            spec.fullShape != Shape{1} || !spec.dtype->isFloat()))
    path.field("largest").report("expected a count, on a single float");
  else if (any_of(spec.conversion.steps, [](auto &step) {
             return !WeightConversion::isStep(step.first, step.second);
           }))
    path.field("conversion").report("unknown step");
  else
    return true;
  return false;
}

static bool fromJSON(const json::Value &value, TensorSpec &spec,
                     json::Path path) {
  std::string dtype;
  std::string role;
  std::vector<int64_t> shape;
  json::ObjectMapper mapper(value, path);
  if (!mapper || !mapper.map("name", spec.name) ||
      !mapper.map("dtype", dtype) || !mapper.map("shape", shape) ||
      !mapper.mapOptional("alignment", spec.alignment) ||
      !mapper.mapOptional("checkpoint", spec.checkpoint) ||
      !mapper.mapOptional("alternatives", spec.alternatives) ||
      !mapper.mapOptional("transposed", spec.isTransposed) ||
      !mapper.mapOptional("conversion", spec.conversion.steps) ||
      !mapper.mapOptional("repeat", spec.repeat) ||
      !mapper.mapOptional("largest", spec.largestOf) ||
      !mapper.mapOptional("remainder_of", spec.remainderOf) ||
      !mapper.mapOptional("shard", spec.splits) ||
      !mapper.mapOptional("role", role))
    return false;
  std::vector<int64_t> fullShape = shape;
  if (!mapper.mapOptional("full_shape", fullShape))
    return false;
  spec.fullShape.assign(fullShape.begin(), fullShape.end());
  spec.isPlacement = role == "expert_placement";
  spec.isSaved = role == "saved";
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
  return checkSource(spec, path);
}
} // namespace mlir::moe

/// Reads the mesh, if there is one.
static bool readMesh(const json::Object &object, Manifest &manifest,
                     json::Path path) {
  constexpr int kMaxRanks = 1 << 15;
  const json::Value *value = object.get("mesh");
  if (!value)
    return true;
  MoeMesh &mesh = manifest.mesh;
  std::string dispatch;
  std::string result;
  json::ObjectMapper mapper(*value, path);
  if (!mapper || !mapper.map("tp", mesh.tp) || !mapper.map("ep", mesh.ep) ||
      !mapper.map("dispatch", dispatch) ||
      !mapper.mapOptional("result", result))
    return false;
  if (mesh.tp < 1 || mesh.ep < 1 || mesh.tp > kMaxRanks / mesh.ep) {
    path.report("impossible size");
    return false;
  }
  mesh.tokenParts = dispatch == "replicated" ? 1 : ::moe::countRanks(mesh);
  for (TensorSpec &output : manifest.outputs)
    output.isPartial = result == "partial" && &output == &manifest.outputs[0];
  return true;
}

/// Whether the splits of `weight` cut its full shape down to its shape.
static bool isShardConsistent(const TensorSpec &weight, const MoeMesh &mesh) {
  if (weight.isPlacement)
    return weight.shape.size() == 1 && weight.dtype->name == "i32";
  if (countBytes(weight.fullShape, *weight.dtype).value_or(0) == 0 ||
      weight.fullShape.size() != weight.shape.size())
    return false;
  Shape shape = weight.fullShape;
  for (auto [dim, axis, parts] : weight.splits) {
    if (static_cast<size_t>(dim) >= shape.size() || parts < 1 ||
        shape[dim] != weight.fullShape[dim] || shape[dim] % parts != 0)
      return false;
    int64_t ranks = ::moe::Group::get(mesh, axis, /*rank=*/0).size;
    // A share may be rounded up, to whole blocks of a format.
    if (weight.shape[dim] % parts != 0 ||
        weight.shape[dim] / parts < divideCeilSigned(shape[dim] / parts, ranks))
      return false;
    shape[dim] = weight.shape[dim];
  }
  return shape == weight.shape;
}

const TensorSpec *Manifest::lookupWeight(StringRef name) const {
  auto found = find_if(
      weights, [&](const TensorSpec &spec) { return spec.name == name; });
  return found == weights.end() ? nullptr : &*found;
}

static bool canHoldRemainder(const TensorSpec &weight, const TensorSpec *of) {
  return of && of->remainderOf.empty() && of->dtype->isFloat() &&
         weight.dtype->isFloat() && weight.fullShape == of->fullShape;
}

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
      !mapper.mapOptional("flops_per_token", manifest.flopsPerToken) ||
      !mapper.mapOptional("independent_tokens",
                          manifest.hasIndependentTokens) ||
      !mapper.mapOptional("gradients", manifest.gradients) ||
      !mapper.mapOptional("model_types", manifest.modelTypes) ||
      !mapper.mapOptional("foreign_tensors", manifest.foreignTensors) ||
      !mapper.mapOptional("config", manifest.config) ||
      !mapper.map("inputs", manifest.inputs) ||
      !mapper.map("weights", manifest.weights) ||
      !mapper.map("outputs", manifest.outputs) ||
      !readMesh(*value.getAsObject(), manifest, json::Path(root).field("mesh")))
    return makeFileError(origin, "{0}", toString(root.getError()));

  auto hasTokens = [](const TensorSpec &spec) { return spec.hasTokens(); };
  if (manifest.inputs.empty() || manifest.outputs.empty())
    return makeFileError(origin, "the manifest lacks an input or an output");
  if (!all_of(manifest.inputs, hasTokens) ||
      any_of(manifest.weights, hasTokens))
    return makeFileError(origin, "in the manifest, every input and no weight "
                                 "must begin with the token count");
  for (const TensorSpec &weight : manifest.weights)
    if (!isShardConsistent(weight, manifest.mesh))
      return makeFileError(origin,
                           "in the manifest, weight '{0}' has the shape {1}, "
                           "which is no shard of {2}",
                           weight.name, formatShape(weight.shape),
                           formatShape(weight.fullShape));
  for (const TensorSpec &weight : manifest.weights)
    if (!weight.remainderOf.empty() &&
        !canHoldRemainder(weight, manifest.lookupWeight(weight.remainderOf)))
      return makeFileError(origin,
                           "in the manifest, weight '{0}' is the remainder of "
                           "'{1}', but they are not floats of one shape",
                           weight.name, weight.remainderOf);
  return manifest;
}
