//===- LayerSpec.cpp - Reads a config by its family's entry ---------------===//

#include "moe/Model/LayerSpec.h"

#include "Description.h"
#include "Families.h"
#include "Identity.h"
#include "LayerKinds.h"
#include "Quantization.h"
#include "moe/Support/Limits.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSwitch.h"

#include <utility>

using namespace mlir;
using namespace mlir::moe;
namespace json = llvm::json;

/// As in transformers, the newer key wins where the two disagree.
static StringRef getDtypeKey(const Config &config) {
  return config.lookup("dtype") ? "dtype" : "torch_dtype";
}

static Precision readDtype(Config &config) {
  StringRef key = getDtypeKey(config);
  StringRef name = config.getString({{key}, "auto", /*ifNull=*/"auto"});
  StringRef stem = name;
  stem.consume_front("torch.");
  if (stem == "float16" || stem == "half")
    return Precision::F16;
  if (stem == "float32" || stem == "float")
    return Precision::F32;
  if (stem != "bfloat16" && stem != "auto")
    config.fail("'{0}' is {1}, but the supported values are bfloat16, float16, "
                "float32; --dtype overrides it",
                key, abbreviate(name));
  return Precision::BF16;
}

namespace {
/// Reads one layer of a text model.
class SpecReader {
public:
  SpecReader(Config &config, const Family &family, StringRef root,
             LayerSpec &spec)
      : config(config), family(family), names(family.tensors), root(root),
        prefix((root + names.block).str()), spec(spec) {}

  void read(std::optional<int64_t> requestedLayer);
  void refuseOtherOptions();

private:
  void readRouter(bool hasIdTable);
  std::optional<GroupSpec> readGroups();
  void readNormalization();
  void readActivation();
  std::optional<float> readLimit(StringRef name, const Setting<float> &setting);
  void readExperts();
  void readNorms();
  int64_t readSharedSize(int64_t intermediateSize);
  ProjectionPair describeExpert(ArrayRef<ExpertNames> layouts, int64_t width,
                                int64_t intermediateSize) const;

  /// Records a trait that `setting` decides.
  template <typename T>
  void note(StringRef name, const Setting<T> &setting,
            const json::Value &value) {
    std::optional<StringRef> text = value.getAsString();
    spec.identity.traits.push_back(
        {name, text ? text->str() : abbreviate(value), config.getKey(setting)});
  }

  /// Gives the whole name of a tensor that the family has.
  std::string qualify(StringRef name) const {
    return name.empty() ? "" : prefix + name.str();
  }

  Config &config;
  const Family &family;
  const TensorNames &names;
  StringRef root;
  std::string prefix;
  LayerSpec &spec;
};
} // namespace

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

/// `quantization` is null for a model that has none.
static void quantize(LayerSpec &spec, Quantization *quantization) {
  auto quantizePair = [&](ProjectionPair &pair) {
    for (Projection *projection : {&pair.in, &pair.out}) {
      if (quantization)
        projection->scheme = quantization->findScheme(*projection, spec.layer);
      spec.identity.traits.push_back(
          {projection->name, describeStorage(*projection), kQuantizationKey});
    }
  };
  quantizePair(spec.experts);
  if (spec.latent)
    quantizePair(*spec.latent);
  if (spec.shared)
    quantizePair(*spec.shared);
}

static bool isKnown(StringRef modelType) {
  auto hasIt = [&](const auto &entry) { return entry.modelType == modelType; };
  return llvm::any_of(getFamilies(), hasIt) ||
         llvm::any_of(getWrappers(), hasIt);
}

/// Returns the config's `model_type`, or `otherwise` for an unknown one.
static StringRef readModelType(Config &config, StringRef otherwise) {
  StringRef type = config.getString({{"model_type"}, "", /*ifNull=*/""});
  if (isKnown(type))
    return type;
  if (type.empty())
    for (StringRef name : config.getStrings("architectures"))
      for (const Family &family : getFamilies())
        if (!family.architecture.empty() &&
            name.starts_with(family.architecture))
          return family.modelType;
  if (otherwise.empty())
    config.fail(
        "'model_type' is {0}, which is no known family; if its MoE block is "
        "that of a known one, name that with --family",
        type.empty() ? "missing" : abbreviate(type));
  return otherwise;
}

/// Returns nothing for a text model.
static std::optional<Wrapper> findWrapper(Config &config, StringRef type) {
  for (const Wrapper &wrapper : getWrappers())
    if (wrapper.modelType == type)
      return wrapper;
  if (config.lookup("text_config") &&
      config.getString({{"model_type"}, "", ""}) != type)
    return Wrapper{"", type};
  return std::nullopt;
}

static const Family &findFamily(Config &config, StringRef type) {
  for (const Family &family : getFamilies())
    if (family.modelType == type)
      return family;
  config.fail("'model_type' is {0}, which is no text model's",
              abbreviate(type));
  return getFamilies().front();
}

static void keepOnlyExperts(LayerSpec &spec) {
  spec.hiddenSize = spec.experts.in.depth;
  spec.latent.reset();
  spec.shared.reset();
  spec.sharedGate.clear();
  spec.averagesShared = false;
  spec.outputBias.clear();
  spec.router.numZeroExperts = 0;
  llvm::erase_if(spec.norms, [](const NormSpec &norm) {
    return norm.place != NormPlace::ExpertOutput;
  });
  spec.identity.foreignTensors.clear();
}

static llvm::Expected<LayerSpec> readSpec(Config config,
                                          const ImportOptions &options) {
  StringRef type = readModelType(config, options.family);
  std::optional<Wrapper> wrapper = findWrapper(config, type);
  Config text = config;
  if (wrapper) {
    if (!wrapper->section.empty())
      text = config.getSection(wrapper->section);
    type = wrapper->textType;
    // Some publishers put the text model's keys at the top.
    if (text.lookup("text_config")) {
      text = text.getSection("text_config");
      bool mayBeUnknown = !options.family.empty() || !text.lookup("model_type");
      type = readModelType(text, mayBeUnknown ? type : "");
    }
  }
  const Family &family = findFamily(text, type);

  LayerSpec spec;
  spec.routing = options.routing;
  spec.dtype =
      options.dtype
          ? *options.dtype
          : readDtype(config.lookup(getDtypeKey(config)) ? config : text);
  SpecReader reader(text, family, wrapper ? wrapper->root : family.tensors.root,
                    spec);
  reader.read(options.layer);
  spec.router.hasF32Gate = options.f32Router.value_or(family.hasF32Gate);
  if (StringRef own = config.getString({{"model_type"}, "", ""});
      !own.empty() && !llvm::is_contained(spec.identity.modelTypes, own))
    spec.identity.modelTypes.emplace_back(own);

  Config &quantized = config.lookup(kQuantizationKey) ? config : text;
  std::optional<Quantization> quantization;
  if (llvm::Error error =
          Quantization::find(quantized, text).moveInto(quantization))
    return error;
  quantize(spec, quantization ? &*quantization : nullptr);
  for (Config *section : {&config, &text})
    for (StringRef key :
         {"compression_config", "quantization", "moe_quant_algo"})
      section->require(key, nullptr, family.modelType);
  reader.refuseOtherOptions();
  if (llvm::Error error = config.takeError())
    return error;
  if (quantization)
    if (llvm::Error error = quantization->takeError())
      return error;
  if (options.expertsOnly && spec.routing != Routing::Ids &&
      spec.router.numZeroExperts + spec.router.numSharedLogits > 0)
    return llvm::createStringError(
        "the router weighs more than the routed experts, so --experts-only "
        "needs --routing=ids");
  if (!options.expertsOnly && spec.routing == Routing::Ids &&
      spec.router.numSharedLogits > 0)
    return llvm::createStringError("the router weighs the shared experts, so "
                                   "--routing=ids needs --experts-only");
  if (options.expertsOnly)
    keepOnlyExperts(spec);
  return spec;
}

static llvm::Error addAdapters(LayerSpec &spec, LoRA lora) {
  auto [least, most] = std::minmax(lora.inRank, lora.outRank);
  if (least < 0 || lora.adapters < 0 ||
      most > kMaxWidth / std::max<int64_t>(lora.adapters, 1))
    return llvm::createStringError("--lora-rank and --lora-adapters cannot be "
                                   "negative, and their product is at most " +
                                   Twine(kMaxWidth));
  if (most == 0 && lora.adapters > 0)
    return llvm::createStringError("--lora-adapters needs a --lora-rank");
  for (const Projection *projection : {&spec.experts.in, &spec.experts.out})
    if (most > 0 && projection->scheme && projection->scheme->isReordered)
      return llvm::createStringError(
          "'" + projection->name +
          "' has reordered columns, so it takes no adapter");
  spec.lora = lora;
  return llvm::Error::success();
}

llvm::Expected<LayerSpec> moe::readLayerSpec(StringRef model,
                                             const ImportOptions &options) {
  if (options.expertsOnly && options.routing == Routing::Gate)
    return llvm::createStringError(
        "--experts-only needs --routing=logits or --routing=ids");
  if (!options.family.empty() && !isKnown(options.family))
    return llvm::createStringError("--family is '" + options.family +
                                   "', which is no known family");
  llvm::Expected<Config> config = Config::open(model);
  if (!config)
    return config.takeError();
  llvm::Expected<LayerSpec> spec = isDescription(*config)
                                       ? readDescription(*config, options)
                                       : readSpec(*config, options);
  if (llvm::Error error =
          spec ? addAdapters(*spec, options.lora) : spec.takeError())
    return error;
  return spec;
}

llvm::Expected<LayerSpec>
moe::readStoredLayerSpec(StringRef model, int64_t layer, StringRef family) {
  llvm::Expected<Config> config = Config::open(model);
  if (!config)
    return config.takeError();
  // The type is the loader's to convert.
  ImportOptions options = {layer, Routing::Gate, Precision::F32, std::nullopt};
  if (isKnown(family))
    options.family = family;
  if (auto spec = llvm::expectedToOptional(readSpec(*config, options)))
    return *spec;
  options.layer.reset();
  return readSpec(*config, options);
}
