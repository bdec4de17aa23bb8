//===- Identity.cpp - Refusing another model's checkpoint -----------------===//

#include "Rearrange.h"
#include "moe/Model/LayerSpec.h"
#include "moe/Runtime/Host/Checkpoint.h"
#include "moe/Support/Choices.h"
#include "moe/Support/Files.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

#include <cstring>
#include <vector>

using namespace llvm;
using namespace mlir::moe;

std::optional<TensorView> Checkpoint::peek(StringRef pattern, int64_t layer) {
  for (StringRef name : expandChoices(substitute(
           substitute(pattern, kLayerField, layer), kExpertField, 0)))
    if (auto found = locations.find(name); found != locations.end()) {
      Expected<const SafetensorsFile &> file = getFile(found->second.front());
      if (file)
        return file->lookup(name);
      consumeError(file.takeError());
    }
  return std::nullopt;
}

bool Checkpoint::hasF32Router(const LayerSpec &spec, int64_t layer) {
  auto isWide = [](const std::optional<TensorView> &tensor) {
    return tensor && tensor->dtype->isFloat() && tensor->dtype->size > 2;
  };
  std::optional<TensorView> router = peek(spec.router.gate, layer);
  const DType &dtype =
      *DType::lookup(spec.dtype == Precision::F16 ? "f16" : "bf16");
  return isWide(router) && !isExact(*router, dtype) &&
         none_of(spec.experts.out.weights, [&](ArrayRef<std::string> names) {
           return isWide(peek(names.front(), layer));
         });
}

/// Returns the model's type, and then its text model's.
static Expected<SmallVector<std::string, 2>> readModelTypes(StringRef path) {
  SmallVector<std::string, 2> types;
  if (!sys::fs::exists(path))
    return types;
  Expected<json::Object> config = readJsonObject(path);
  if (!config)
    return config.takeError();
  for (const json::Object *object :
       {&*config, config->getObject("text_config")})
    if (auto type = object ? object->getString("model_type") : std::nullopt)
      types.emplace_back(*type);
  return types;
}

Error Checkpoint::checkConfig(const Manifest &manifest, int64_t layer) {
  Expected<LayerSpec> spec =
      readStoredLayerSpec(config, layer, manifest.modelTypes.front());
  if (!spec)
    return spec.takeError();
  for (const auto &[name, value, key] : spec->identity.traits)
    if (auto own = manifest.config.find(name.str());
        own != manifest.config.end() && own->second != value)
      return makeFileError(
          config,
          "by '{0}', the layer's {1} is {2}, but it was compiled with {3}",
          key.empty() ? "model_type" : key, name, value, own->second);

  const TensorSpec *router = manifest.lookupWeight("gate");
  if (!router || router->dtype->size > 2 ||
      manifest.lookupWeight("gate_remainder") ||
      manifest.config.count(kRoundedRouter.str()))
    return Error::success();
  spec->dtype = router->dtype->name == "f16" ? Precision::F16 : Precision::BF16;
  if (hasF32Router(*spec, layer))
    return makeFileError(
        origin,
        "holds the router in f32, and rounding it to {0} would send tokens to "
        "other experts; compile the layer with --f32-router",
        router->dtype->name);
  return Error::success();
}

Error Checkpoint::checkGptq(StringRef module, int64_t layer) {
  auto peekUnused = [&](StringRef part) {
    std::string name = (module + part).str();
    return used.contains(name) ? std::nullopt : peek(name, layer);
  };
  // The first format stores each zero point less one. They have 4 bits or 8.
  std::optional<TensorView> zeros = peekUnused(".qzeros");
  auto isThroughout = [&](char byte) {
    return zeros->bytes.find_first_not_of(byte) == StringRef::npos;
  };
  if (zeros && none_of(StringRef("\x77\x88\x7F\x80"), isThroughout))
    return makeFileError(
        origin,
        "'{0}.qzeros' holds zero points, but the layer's weights are symmetric",
        module);
  std::optional<TensorView> groups = peekUnused(".g_idx");
  if (!groups)
    return Error::success();
  std::vector<int32_t> indices(product_of(groups->shape));
  if (groups->dtype->name == "i32")
    std::memcpy(indices.data(), groups->bytes.data(), groups->bytes.size());
  if (groups->dtype->name != "i32" || !is_sorted(indices))
    return makeFileError(
        origin, "'{0}.g_idx' may reorder its columns, which the layer does not",
        module);
  return Error::success();
}

Error Checkpoint::checkUnusedTensors(const Manifest &manifest, int64_t layer) {
  auto isUnused = [&](StringRef name) {
    return contains(name) && !used.contains(name);
  };
  auto refuse = [&](StringRef name) {
    return makeFileError(origin,
                         "holds '{0}', but the layer was compiled for a model "
                         "that has no such part",
                         name);
  };
  for (StringRef pattern : manifest.foreignTensors)
    for (StringRef name :
         expandChoices(substitute(pattern, kLayerField, layer)))
      if (isUnused(name))
        return refuse(name);
  if (manifest.modelTypes.empty())
    return Error::success();

  // What would change a projection. Some quantisers store zeros for none.
  SmallVector<StringRef> names(used.keys());
  llvm::sort(names);
  for (StringRef name : names) {
    bool isGptq = name.consume_back(".qweight");
    if (isGptq)
      if (Error error = checkGptq(name, layer))
        return error;
    bool isModule = isGptq || name.consume_back(".weight") ||
                    name.consume_back(".weight_packed");
    if (!isModule && !name.consume_back("_blocks"))
      name.consume_back("_packed");
    for (StringRef part :
         {"bias", "pre_quant_scale", "weight_zero_point", "zero_point",
          "weight_global_scale", "weight_scale_2"}) {
      std::string other = (name + (isModule ? "." : "_") + part).str();
      if (!isUnused(other))
        continue;
      std::optional<TensorView> tensor = peek(other, layer);
      if (!tensor || tensor->bytes.find_first_not_of('\0') != StringRef::npos)
        return refuse(other);
    }
  }
  return Error::success();
}

Error Checkpoint::checkModel(const Manifest &manifest, int64_t layer) {
  ArrayRef<std::string> wanted = manifest.modelTypes;
  SmallVector<std::string, 2> types;
  if (!wanted.empty())
    if (Error error = readModelTypes(config).moveInto(types))
      return error;
  auto isWanted = [&](StringRef type) { return is_contained(wanted, type); };
  if (!types.empty() && none_of(types, isWanted))
    return makeFileError(
        config, "'model_type' is {0}, but the layer was compiled for {1}",
        types.front(), join(wanted, " or "));
  if (!types.empty() && !manifest.config.empty())
    if (Error error = checkConfig(manifest, layer))
      return error;
  return checkUnusedTensors(manifest, layer);
}
