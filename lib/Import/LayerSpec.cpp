//===- LayerSpec.cpp - Reads a config by its family's entry ---------------===//

#include "LayerSpec.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::moe;
namespace json = llvm::json;

static constexpr int64_t kMaxLayers = 1 << 16;
static constexpr int64_t kMaxExperts = 16384;
static constexpr int64_t kMaxTopK = 256;
static constexpr int64_t kMaxWidth = 1 << 20;

/// Returns the entry of `table` that a setting names, or fails with null.
template <typename T>
static const T *readChoice(Config &config, const Setting<StringRef> &setting,
                           ArrayRef<T> table, StringRef T::*name) {
  StringRef choice = config.getString(setting);
  StringRef key = config.getKey(setting);
  SmallVector<StringRef> names;
  for (const T &entry : table) {
    if (entry.*name == choice)
      return &entry;
    names.push_back(entry.*name);
  }
  config.fail("'{0}' is {1}, but the supported values are {2}", key,
              config.lookup(key) ? abbreviate(choice) : "missing",
              llvm::join(names, ", "));
  return nullptr;
}

static Precision readDtype(Config &config) {
  struct Dtype {
    StringRef name;
    Precision precision;
  };
  static constexpr Dtype kDtypes[] = {{"bfloat16", Precision::BF16},
                                      {"float16", Precision::F16},
                                      {"float32", Precision::F32}};
  // As in transformers, the newer key wins where the two disagree.
  StringRef key = config.lookup("dtype") ? "dtype" : "torch_dtype";
  const auto *dtype =
      readChoice<Dtype>(config, {{key}, "bfloat16", /*ifNull=*/"bfloat16"},
                        kDtypes, &Dtype::name);
  return dtype ? dtype->precision : Precision::BF16;
}

/// Returns the requested layer, or else the first that is not dense.
static int64_t chooseLayer(Config &config, const Family &family,
                           std::optional<int64_t> requested) {
  int64_t numLayers = config.getInteger(family.numLayers, 1, kMaxLayers);
  int64_t first = config.getInteger(family.firstSparseLayer, 0, kMaxLayers);
  int64_t step = config.getInteger(family.sparseStep, 1, kMaxLayers);
  llvm::DenseSet<int64_t> listed;
  for (int64_t layer : config.getIntegers(family.denseLayersKey))
    if (layer >= 0 && layer < numLayers)
      listed.insert(layer);

  auto findWhyDense = [&](int64_t layer) -> std::string {
    if (layer < first)
      return llvm::formatv("'{0}' is {1}",
                           config.getKey(family.firstSparseLayer), first);
    if ((layer + 1) % step != 0)
      return llvm::formatv("'{0}' is {1}", config.getKey(family.sparseStep),
                           step);
    if (listed.contains(layer))
      return llvm::formatv("'{0}' lists it", family.denseLayersKey);
    return "";
  };

  if (!requested) {
    for (int64_t layer : llvm::seq(numLayers))
      if (findWhyDense(layer).empty())
        return layer;
    config.fail("all {0} layers are dense, the last because {1}", numLayers,
                findWhyDense(numLayers - 1));
    return 0;
  }
  if (*requested < 0 || *requested >= numLayers)
    config.fail("there is no layer {0}, because '{1}' is {2}", *requested,
                config.getKey(family.numLayers), numLayers);
  else if (std::string why = findWhyDense(*requested); !why.empty())
    config.fail("layer {0} is dense and has no experts, because {1}",
                *requested, why);
  return *requested;
}

/// Returns nothing where every expert is a candidate.
static std::optional<GroupSpec> readGroups(Config &config, const Family &family,
                                           const LayerSpec &spec) {
  int64_t count = config.getInteger(family.numGroups, 1, kMaxExperts);
  // Of a single group there is nothing to choose, so the config need not say.
  Family::Integer keptGroups = family.keptGroups;
  if (count == 1)
    keptGroups = {keptGroups.keys, 1, /*ifNull=*/1};
  int64_t keep = config.getInteger(keptGroups, 1, kMaxExperts);
  StringRef countKey = config.getKey(family.numGroups);
  StringRef keepKey = config.getKey(keptGroups);
  int64_t size = spec.numExperts / count;

  if (spec.numExperts % count != 0)
    config.fail("'{0}' is {1}, which does not divide '{2}', {3}", countKey,
                count, config.getKey(family.numExperts), spec.numExperts);
  if (keep > count)
    config.fail("'{0}' is {1}, but '{2}' is only {3}", keepKey, keep, countKey,
                count);
  if (keep == count)
    return std::nullopt;
  if (size < family.groupTop)
    config.fail("'{0}' is {1}, which leaves {2} in a group, but a group is "
                "scored by its best {3} experts",
                countKey, count, size, family.groupTop);
  if (spec.topK > keep * size)
    config.fail("'{0}' is {1}, but '{2}' is {3}, which keeps only {4} experts",
                config.getKey(family.topK), spec.topK, keepKey, keep,
                keep * size);
  return GroupSpec{keep, count, family.groupTop};
}

static void readRouter(Config &config, const Family &family, LayerSpec &spec) {
  spec.score = family.score;
  spec.topK = config.getInteger(family.topK, 1, kMaxTopK);
  if (spec.topK > spec.numExperts)
    config.fail("'{0}' is {1}, but '{2}' is only {3}",
                config.getKey(family.topK), spec.topK,
                config.getKey(family.numExperts), spec.numExperts);
  spec.groups = readGroups(config, family, spec);
  if (config.getBool(family.renormalize))
    spec.renormalize = family.epsilon;
  spec.routedScale = config.getFloat(family.routedScale);
}

static int64_t readSharedSize(Config &config, const Family &family,
                              const LayerSpec &spec) {
  int64_t count = config.getInteger(family.numSharedExperts, 0, kMaxExperts);
  int64_t size = family.sharedSize
                     ? config.getInteger(*family.sharedSize, 0, kMaxWidth)
                     : spec.intermediateSize;
  if (count * size > kMaxWidth)
    config.fail("'{0}' is {1}, which makes them {2} wide, but the limit is {3}",
                config.getKey(family.numSharedExperts), count, count * size,
                kMaxWidth);
  return count * size;
}

/// Refuses each key that changes an MoE layer in some model or engine, unless
/// the family has read it or it only restates what the layer does anyway.
static void refuseOtherOptions(Config &config, const Family &family,
                               const LayerSpec &spec) {
  struct Option {
    StringRef key;
    json::Value harmless;
  };
  const Option options[] = {
      {"quantization_config", nullptr},
      {"compression_config", nullptr},
      {"quantization", nullptr},
      {"expert_dtype", nullptr},
      {"per_layer_config", nullptr},
      {"mlp_layer_types", nullptr},
      {"moe_layer_freq", 1},
      {"first_k_dense_replace", 0},
      {"decoder_sparse_step", 1},
      {"mlp_only_layers", json::Array()},
      {"num_hash_layers", 0},
      {"num_experts", spec.numExperts},
      {"n_routed_experts", spec.numExperts},
      {"scoring_func", stringifyScoreFunction(spec.score)},
      {"topk_method", family.topKMethod},
      {"n_group", 1},
      {"norm_topk_prob", spec.renormalize.has_value()},
      {"routed_scaling_factor", 1},
      {"use_routing_bias", !spec.tensors.gateBias.empty()},
      {"n_shared_experts", spec.sharedSize > 0 ? 1 : 0},
      {"shared_expert_intermediate_size", spec.sharedSize},
      {"mlp_bias", false},
      {"swiglu_limit", nullptr},
      {"moe_latent_size", nullptr},
  };
  for (const auto &[key, harmless] : options) {
    const json::Value *value = config.lookup(key);
    if (!value || config.wasRead(key) || *value == harmless)
      continue;
    if (harmless.getAsNull())
      config.fail("'{0}' is not supported, but is {1}", key,
                  abbreviate(*value));
    else
      config.fail("'{0}' is {1}, but {2} supports only {3}", key,
                  abbreviate(*value), family.modelType, abbreviate(harmless));
  }
}

llvm::Expected<LayerSpec> moe::readLayerSpec(Config &config,
                                             const ImportOptions &options) {
  const Family *family =
      readChoice(config, {{"model_type"}}, getFamilies(), &Family::modelType);
  if (!family)
    return config.takeError();

  LayerSpec spec;
  spec.layer = chooseLayer(config, *family, options.layer);
  spec.routing = options.routing;
  spec.dtype = options.dtype ? *options.dtype : readDtype(config);
  spec.tensors = family->tensors;
  spec.hiddenSize = config.getInteger(family->hiddenSize, 1, kMaxWidth);
  spec.intermediateSize =
      config.getInteger(family->intermediateSize, 1, kMaxWidth);
  spec.numExperts = config.getInteger(family->numExperts, 1, kMaxExperts);
  spec.activation = readChoice(config, family->activation, getActivations(),
                               &Activation::name);
  readRouter(config, *family, spec);
  spec.sharedSize = readSharedSize(config, *family, spec);
  refuseOtherOptions(config, *family, spec);
  if (llvm::Error error = config.takeError())
    return error;
  return spec;
}
