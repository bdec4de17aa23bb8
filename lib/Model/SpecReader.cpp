//===- SpecReader.cpp - Reads a config by its family's entry --------------===//

#include "SpecReader.h"

#include "Identity.h"
#include "LayerKinds.h"
#include "moe/Support/Limits.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSwitch.h"

#include <utility>

using namespace mlir;
using namespace mlir::moe;
namespace json = llvm::json;

void SpecReader::read(std::optional<int64_t> requestedLayer) {
  SparseLayer layer = chooseLayer(config, family.layers, requestedLayer);
  spec.identity = identifyFamily(family, prefix);
  spec.layer = layer.index;
  config.setLayer(layer.index);
  spec.hiddenSize = config.getInteger(family.hiddenSize, 1, kMaxWidth);
  spec.numExperts = config.getInteger(family.numExperts, 1, kMaxExperts);
  readActivation();
  size_t numTraits = spec.identity.traits.size();
  readRouter(layer.hasIdTable);
  // The caller's ids and weights take the place of all routing.
  if (spec.routing == Routing::Ids) {
    spec.identity.traits.truncate(numTraits);
    spec.router.scale = 1;
  }
  readExperts();
  readNorms();
}

void SpecReader::readNorms() {
  for (const Norm &norm : family.norms) {
    bool isPresent = config.getBool(norm.isPresent);
    if (!norm.isPresent.keys.empty())
      note(norm.isPresent.keys.front(), norm.isPresent, isPresent);
    if (!isPresent)
      continue;
    spec.norms.push_back({norm.place, norm.gain, (root + norm.tensor).str(),
                          config.getPositive(norm.epsilon)});
    note(norm.epsilon.keys.front(), norm.epsilon, spec.norms.back().epsilon);
  }
}

/// Returns nothing where every expert is a candidate.
std::optional<GroupSpec> SpecReader::readGroups() {
  bool isGreedy = family.topKMethod.fallback == "greedy";
  if (!family.topKMethod.keys.empty())
    isGreedy = config.getChoice(family.topKMethod,
                                {"greedy", "group_limited_greedy"}) == 0;
  if (isGreedy) {
    config.markRead(family.numGroups.keys);
    return std::nullopt;
  }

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
  if (spec.router.topK > keep * size)
    config.fail("'{0}' is {1}, but '{2}' is {3}, which keeps only {4} experts",
                config.getKey(family.topK), spec.router.topK, keepKey, keep,
                keep * size);
  return GroupSpec{keep, count, family.groupTop};
}

void SpecReader::readRouter(bool hasIdTable) {
  RouterSpec &router = spec.router;
  router.gate = qualify(names.gate);
  router.transposedGate = qualify(names.transposedGate);
  router.routerBias = qualify(names.routerBias);
  router.expertScales = qualify(names.expertScales);
  router.numZeroExperts = config.getInteger(family.numZeroExperts, 0,
                                            kMaxExperts - spec.numExperts);
  router.logitScale = config.getFloat(family.logitScale);
  if (!family.logitScale.keys.empty())
    note("logit_scale", family.logitScale, router.logitScale);
  if (family.jitter) {
    router.nearness = 2 * config.getFloat(*family.jitter);
    note("nearness", *family.jitter, *router.nearness);
  }
  if (hasIdTable) {
    router.idTable = qualify(names.idTable);
    router.vocabularySize =
        config.getInteger(family.vocabularySize, 1, RouterSpec::kMaxVocabulary);
  } else if (config.getBool(family.hasGateBias)) {
    router.gateBias = qualify(names.gateBias);
  }
  if (!family.hasGateBias.keys.empty())
    note("selection_bias", family.hasGateBias, !router.gateBias.empty());
  router.logitCap = config.getFloat(family.logitCap);
  if (!family.logitCap.keys.empty())
    note("logit_cap", family.logitCap, router.logitCap);

  note("id_table", family.layers.numTableLayers, hasIdTable);

  StringRef score =
      family.scores[config.getChoice(family.score, family.scores)];
  router.score = llvm::StringSwitch<ScoreFunction>(score)
                     .Case("softmax", ScoreFunction::Softmax)
                     .Case("sigmoid", ScoreFunction::Sigmoid)
                     .Case("sqrtsoftplus", ScoreFunction::SqrtSoftplus);
  note("score", family.score, score);
  router.choosesByLogits = family.choosesByLogits;
  router.topK = config.getInteger(family.topK, 1, kMaxTopK);
  if (router.topK > spec.numExperts)
    config.fail("'{0}' is {1}, but '{2}' is only {3}",
                config.getKey(family.topK), router.topK,
                config.getKey(family.numExperts), spec.numExperts);
  note("top_k", family.topK, router.topK);
  router.groups = readGroups();
  note("groups", family.numGroups,
       router.groups ? llvm::formatv("{0} of {1}", router.groups->keep,
                                     router.groups->count)
                           .str()
                     : "none");
  readNormalization();
  router.weightsInput = family.weightsInput;
}

void SpecReader::readNormalization() {
  RouterSpec &router = spec.router;
  float epsilon = config.getFloat(family.epsilon);
  if (epsilon < 0)
    config.fail("'{0}' must be at least 0, but is {1}",
                config.getKey(family.epsilon), json::Value(epsilon));
  float order = family.normOrder ? config.getFloat(*family.normOrder) : 0;
  if (family.normOrder && order != 0)
    config.require(config.getKey(*family.normOrder), 1, family.modelType);
  if (order != 0 || config.getBool(family.renormalize))
    router.renormalize = epsilon;
  router.clampsSum = family.clampsSum;
  router.scale = config.getFloat(family.routedScale);
  if (family.renormalizesOrScales && router.renormalize &&
      (router.topK == 1 || router.scale != 1))
    config.fail("'{0}' is true, on which the publisher's code and engines "
                "agree only if '{1}' is 1 and '{2}' is more",
                config.getKey(family.renormalize),
                config.getKey(family.routedScale), config.getKey(family.topK));
  note("renormalize", family.renormalize, router.renormalize.has_value());
  if (!family.epsilon.keys.empty())
    note("epsilon", family.epsilon, epsilon);
  note("scale", family.routedScale, router.scale);
}

namespace {
struct ActivationName {
  StringRef name;
  Nonlinearity function;
};
} // namespace

/// The values of `hidden_act`.
static constexpr ActivationName kActivations[] = {
    {"gelu", Nonlinearity::Gelu},
    {"gelu_accurate", Nonlinearity::GeluTanh},
    {"gelu_fast", Nonlinearity::GeluTanh},
    {"gelu_new", Nonlinearity::GeluTanh},
    {"gelu_python", Nonlinearity::Gelu},
    {"gelu_python_tanh", Nonlinearity::GeluTanh},
    {"gelu_pytorch_tanh", Nonlinearity::GeluTanh},
    {"hardswish", Nonlinearity::HardSwish},
    {"leaky_relu", Nonlinearity::LeakyRelu},
    {"linear", Nonlinearity::Linear},
    {"mish", Nonlinearity::Mish},
    {"quick_gelu", Nonlinearity::QuickGelu},
    {"relu", Nonlinearity::Relu},
    {"relu2", Nonlinearity::SquaredRelu},
    {"relu6", Nonlinearity::Relu6},
    {"sigmoid", Nonlinearity::Sigmoid},
    {"silu", Nonlinearity::Silu},
    {"situ", Nonlinearity::Situ},
    {"swish", Nonlinearity::Silu},
    {"tanh", Nonlinearity::Tanh},
};

void SpecReader::readActivation() {
  ActivationSpec &activation = spec.activation;
  activation.gating = family.gating;
  activation.function =
      config
          .getEntry<ActivationName>(family.activation, kActivations,
                                    &ActivationName::name)
          .function;
  auto isSame = [&](ActivationName entry) {
    return entry.function == activation.function;
  };
  note("activation", family.activation,
       llvm::find_if(kActivations, isSame)->name);
  if (activation.function == Nonlinearity::Situ) {
    activation.gateCap = config.getPositive(family.gateCap);
    activation.upCap = config.getFloat(family.upCap);
    note("gate_cap", family.gateCap, activation.gateCap);
    note("up_cap", family.upCap, activation.upCap);
  }
  activation.upOffset = family.upOffset;
  activation.limitsActivated = family.limitsActivated;
  if (family.limit)
    activation.limit = readLimit("limit", *family.limit);
  spec.sharedLimit = family.sharedLimit
                         ? readLimit("shared_limit", *family.sharedLimit)
                         : activation.limit;
}

std::optional<float> SpecReader::readLimit(StringRef name,
                                           const Setting<float> &setting) {
  // Where there is usually a limit, engines take 0 for none, and transformers
  // does not.
  bool isNone = setting.fallback == 0 && config.getFloat(setting) == 0;
  float limit = isNone ? 0 : config.getPositive(setting);
  note(name, setting, limit);
  return isNone ? std::nullopt : std::optional(limit);
}

ProjectionPair SpecReader::describeExpert(ArrayRef<ExpertNames> layouts,
                                          int64_t width,
                                          int64_t intermediateSize) const {
  ProjectionPair expert;
  expert.in.width = (family.gating ? 2 : 1) * intermediateSize;
  expert.in.parts = family.gating == Gating::Stacked ? 2 : 1;
  expert.in.isInterleaved = family.gating == Gating::Interleaved;
  expert.in.alternates = names.alternates;
  expert.in.depth = expert.out.width = width;
  expert.out.depth = intermediateSize;
  for (const ExpertNames &layout : layouts) {
    auto &gateUp = expert.in.weights.emplace_back();
    for (StringRef name : layout.gateUp)
      gateUp.push_back((prefix + layout.prefix + name).str());
    expert.out.weights.push_back(
        {(prefix + layout.prefix + layout.down).str()});
  }
  return expert;
}

int64_t SpecReader::readSharedSize(int64_t intermediateSize) {
  int64_t count = config.getInteger(family.numSharedExperts, 0, kMaxExperts);
  int64_t size =
      family.sharedSize
          ? config.getInteger(*family.sharedSize,
                              family.sharedIsOptional ? 0 : 1, kMaxWidth)
          : intermediateSize;
  if (count * size > kMaxWidth)
    config.fail("'{0}' is {1}, which makes them {2} wide, but the limit is {3}",
                config.getKey(family.numSharedExperts), count, count * size,
                kMaxWidth);
  return count * size;
}

void SpecReader::readExperts() {
  int64_t hidden = spec.hiddenSize;
  int64_t size = config.getInteger(config.lookup(family.denseSizeKey)
                                       ? Family::Integer{{"intermediate_size"}}
                                       : family.intermediateSize,
                                   1, kMaxWidth);
  int64_t latent = config.getInteger(family.latentSize, 0, kMaxWidth);
  bool hasDenseBias = config.getBool(family.hasDenseBias);

  spec.experts =
      describeExpert(names.experts, latent > 0 ? latent : hidden, size);
  spec.experts.in.name = "gate_up";
  spec.experts.out.name = "down";
  for (Projection *projection : {&spec.experts.in, &spec.experts.out}) {
    projection->numExperts = spec.numExperts;
    projection->isTransposed = names.isTransposed;
    projection->isFlat = names.isFlat;
    projection->hasBias = family.hasExpertBias;
  }
  spec.experts.out.isTransposed |= names.isFlat;
  spec.outputBias = qualify(names.outputBias);

  if (latent > 0) {
    spec.latent = {
        {"latent_in", latent, hidden, {{qualify(names.latentIn)}}},
        {"latent_out", hidden, latent, {{qualify(names.latentOut)}}}};
    spec.latent->in.hasBias = spec.latent->out.hasBias = hasDenseBias;
  }

  if (int64_t sharedSize = readSharedSize(size)) {
    SmallVector<ExpertNames, 2> layouts = {names.shared};
    if (!names.sharedGateUp.empty())
      layouts.push_back({names.shared.prefix, {names.sharedGateUp}});
    if (names.storedShared)
      layouts.insert(layouts.begin(), *names.storedShared);
    int64_t count = names.globalScale.empty() ? 0 : sharedSize / size;
    spec.router.numSharedLogits = count;
    spec.router.globalScale = qualify(names.globalScale);
    spec.shared = describeExpert(layouts, hidden, count ? size : sharedSize);
    for (Projection *projection : {&spec.shared->in, &spec.shared->out}) {
      projection->numExperts = count;
      projection->isTransposed = names.storedShared && names.isTransposed;
    }
    spec.shared->in.name = "shared_gate_up";
    spec.shared->out.name = "shared_down";
    spec.shared->in.hasBias = spec.shared->out.hasBias = hasDenseBias;
    spec.sharedGate = qualify(names.sharedGate);
  }
  if (!names.globalScale.empty() && !spec.shared)
    config.fail("'{0}' must be at least 1",
                config.getKey(family.numSharedExperts));
  spec.averagesShared =
      config.getChoice(family.sharedCombination, {"sum", "average"}) == 1 &&
      spec.shared;
  if (!family.sharedCombination.keys.empty())
    note("average", family.sharedCombination, spec.averagesShared);
  note("shared_expert", family.sharedSize.value_or(family.numSharedExperts),
       spec.shared.has_value());
  if (!family.latentSize.keys.empty())
    note("latent", family.latentSize, spec.latent.has_value());
  if (spec.shared || spec.latent)
    note("dense_bias", family.hasDenseBias, hasDenseBias);
}

/// Refuses each key that changes an MoE layer in some model or engine, unless
/// the family has read it or it only restates what the layer does anyway.
void SpecReader::refuseOtherOptions() {
  const RouterSpec &router = spec.router;
  int64_t sharedSize = spec.shared ? spec.shared->out.depth : 0;
  bool sumsToOne =
      router.renormalize ||
      (router.choosesByLogits && router.score == ScoreFunction::Softmax);
  const std::pair<StringRef, json::Value> options[] = {
      {"expert_dtype", nullptr},
      {"block_configs", nullptr},
      {"use_moe", true},
      {"mlp_layer_types", nullptr},
      {"moe_layers", nullptr},
      {"moe_layer_freq", 1},
      {"first_k_dense_replace", 0},
      {"decoder_sparse_step", 1},
      {"mlp_only_layers", json::Array()},
      {"num_hash_layers", 0},
      {"vision_n_layers", 0},
      {"num_experts", spec.numExperts},
      {"n_routed_experts", spec.numExperts},
      {"scoring_func", family.score.fallback},
      {"moe_gate_act", family.score.fallback},
      {"topk_method", family.topKMethod.fallback},
      {"n_group", 1},
      {"norm_topk_prob", sumsToOne},
      {"routed_scaling_factor", 1},
      {"use_routing_bias", !names.gateBias.empty()},
      {"moe_use_aux_free", !names.gateBias.empty()},
      {"n_shared_experts", spec.shared ? 1 : 0},
      {"shared_expert_intermediate_size", sharedSize},
      {"shared_intermediate_size", sharedSize},
      {"moe_shared_expert_intermediate_size", sharedSize},
      {"mlp_bias", false},
      {"swiglu_limit", spec.activation.limit},
      {"swiglu_alpha", family.swigluAlpha},
      {"moe_latent_size", nullptr},
      {"routed_expert_hidden_size", nullptr},
      {"zero_expert_num", 0},
      {"score_func", family.score.fallback},
      {"score_function", family.score.fallback},
      {"moe_router_activation", family.score.fallback},
      {"moe_router_activation_func", family.score.fallback},
      {"moe_router_use_sigmoid", router.score == ScoreFunction::Sigmoid},
      {"route_norm", sumsToOne},
      {"norm_expert_weight", sumsToOne},
      {"moe_router_enable_expert_bias", !names.gateBias.empty()},
      {"use_moe_router_bias", !names.gateBias.empty()},
      {"moe_apply_router_weight_on_input", router.weightsInput},
  };
  config.markRead(family.unusedKeys);
  for (const auto &[key, value] : family.fixedKeys)
    config.require(key, value, family.modelType);
  for (const auto &[key, harmless] : options)
    if (!config.wasRead(key))
      config.require(key, harmless, family.modelType);

  // Single layers may have values of their own, such as for attention.
  Config layers = config.getSection("per_layer_config");
  for (StringRef layer : layers.getKeys()) {
    Config own = layers.getSection(layer);
    for (StringRef key : own.getKeys())
      if (config.wasRead(key) ||
          llvm::is_contained(llvm::make_first_range(options), key))
        own.require(key, nullptr, family.modelType);
  }
}
