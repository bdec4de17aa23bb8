//===- Description.cpp - A layer that belongs to no model -----------------===//

#include "Description.h"

#include "Quantization.h"
#include "moe/Dialect/Moe/IR/Encodings.h"
#include "moe/Support/Limits.h"

#include <initializer_list>
#include <utility>

using namespace mlir;
using namespace mlir::moe;

/// Its value is the version of the keys' meaning.
static constexpr StringLiteral kDescriptionKey = "moe_description";

bool moe::isDescription(const Config &config) {
  return config.lookup(kDescriptionKey) != nullptr;
}

/// The first choice is the default.
template <typename T>
static T readChoice(Config &config, StringRef key,
                    std::initializer_list<std::pair<StringRef, T>> choices) {
  using Choice = std::pair<StringRef, T>;
  return config
      .getEntry<Choice>({{key}, choices.begin()->first}, choices,
                        &Choice::first)
      .second;
}

static Precision readPrecision(Config &config, StringRef key,
                               StringRef fallback) {
  constexpr Precision kTypes[] = {Precision::BF16, Precision::F16,
                                  Precision::F32};
  return kTypes[config.getChoice({{key}, fallback}, {"bf16", "f16", "f32"})];
}

/// Reads a flag, and returns it as the name of a tensor that is there or not.
static std::string readTensorFlag(Config &config, StringRef key,
                                  StringRef tensor) {
  return config.getBool({{key}, false}) ? tensor.str() : "";
}

/// Refuses each of `keys` that is set, since it would have no effect.
static void refuseUnless(Config &config, bool isMet, StringRef condition,
                         ArrayRef<StringRef> keys) {
  for (StringRef key : keys)
    if (const llvm::json::Value *value = config.lookup(key);
        !isMet && value && *value != false && value->getAsNumber() != 0)
      config.fail("'{0}' needs {1}", key, condition);
}

static void refuseUnknownKeys(Config &config) {
  for (StringRef key : config.getKeys())
    if (!config.wasRead(key))
      config.fail("{0} is no known key", abbreviate(key));
}

static std::optional<GroupSpec> readGroups(Config &config,
                                           const LayerSpec &spec) {
  Config groups = config.getSection("groups");
  if (!config.lookup("groups"))
    return std::nullopt;
  int64_t count = groups.getInteger({{"count"}}, 1, spec.numExperts);
  if (spec.numExperts % count != 0)
    groups.fail("'count' is {0}, which does not divide 'num_experts', {1}",
                count, spec.numExperts);
  int64_t size = spec.numExperts / count;
  int64_t keep = groups.getInteger({{"keep"}}, 1, count);
  int64_t top = groups.getInteger({{"top"}, 2}, 1, kMaxExperts);
  refuseUnknownKeys(groups);
  if (keep == count)
    return std::nullopt;
  if (top > size)
    groups.fail("'top' is {0}, but a group has only {1} experts", top, size);
  if (spec.router.topK > keep * size)
    groups.fail("'keep' is {0}, which keeps {1} experts, but 'top_k' is {2}",
                keep, keep * size, spec.router.topK);
  return GroupSpec{keep, count, top};
}

static void readRouter(Config &config, LayerSpec &spec) {
  spec.routing = readChoice<Routing>(config, "routing",
                                     {{"gate", Routing::Gate},
                                      {"logits", Routing::Logits},
                                      {"ids", Routing::Ids}});
  RouterSpec &router = spec.router;
  router.inputType = readPrecision(config, "routing_dtype", "f32");
  router.hasWideIds =
      readChoice<bool>(config, "ids_dtype", {{"i32", false}, {"i64", true}});
  router.topK = config.getInteger({{"top_k"}}, 1, kMaxTopK);
  // The caller's ids may name other ranks' experts too.
  if (spec.routing != Routing::Ids && router.topK > spec.numExperts)
    config.fail("'top_k' is {0}, but 'num_experts' is only {1}", router.topK,
                spec.numExperts);

  router.gate = "gate";
  router.hasF32Gate = config.getBool({{"f32_router"}, false});
  router.routerBias = readTensorFlag(config, "router_bias", "router_bias");
  router.gateBias = readTensorFlag(config, "selection_bias", "gate_bias");
  router.vocabularySize =
      config.getInteger({{"vocabulary_size"}}, 0, RouterSpec::kMaxVocabulary);
  if (router.vocabularySize > 0)
    router.idTable = "id_table";
  router.score = readChoice<ScoreFunction>(
      config, "score",
      {{"softmax", ScoreFunction::Softmax},
       {"sigmoid", ScoreFunction::Sigmoid},
       {"sqrt_softplus", ScoreFunction::SqrtSoftplus}});
  router.choosesByLogits = config.getBool({{"by_logits"}, false});
  router.groups = readGroups(config, spec);
  float epsilon = config.getFloat({{"epsilon"}, 0});
  if (epsilon != 0)
    config.getPositive({{"epsilon"}});
  if (config.getBool({{"renormalize"}, true}))
    router.renormalize = epsilon;
  router.clampsSum = config.getBool({{"clamp_sum"}, false});
  router.scale = config.getFloat({{"scale"}, 1});
  router.weightsInput = config.getBool({{"weights_on_input"}, false});
  constexpr Padding kPaddings[] = {Padding::None, Padding::Mask,
                                   Padding::Count};
  router.padding = kPaddings[config.getChoice(
      {{"padding"}, "none", /*ifNull=*/"none"}, {"none", "mask", "count"})];

  refuseUnless(config, spec.routing == Routing::Gate, "'routing' to be gate",
               {"f32_router", "router_bias"});
  refuseUnless(config, spec.routing != Routing::Ids,
               "'routing' to be gate or logits",
               {"selection_bias", "groups", "by_logits", "vocabulary_size",
                "epsilon", "clamp_sum"});
  refuseUnless(config, router.idTable.empty(),
               "a choice of experts, but 'vocabulary_size' gives a table",
               {"selection_bias", "groups", "by_logits"});
  refuseUnless(config, router.renormalize.has_value(), "'renormalize'",
               {"epsilon", "clamp_sum"});
}

static Scheme readScheme(Config format, const Projection &projection) {
  Scheme scheme;
  scheme.encoding = format
                        .getEntry<EncodingName>({{"encoding"}}, kEncodingNames,
                                                &EncodingName::name)
                        .encoding;
  EncodingTraits traits = describe(scheme.encoding);
  const llvm::json::Value *block = format.lookup("block");
  if (block && block->getAsString())
    scheme.blockRows = readChoice<int64_t>(
        format, "block", {{"channel", 1}, {"tensor", Scheme::kWhole}});
  else if (block)
    readBlock(format, "block", scheme);
  else if (traits.code == Code::E2M1)
    scheme.blockColumns = traits.getMinBlockColumns();

  if (traits.input != InputQuantization::None) {
    size_t inputScale = format.getChoice({{"input_scale"}, "dynamic"},
                                         {"dynamic", "pow2", "static"});
    scheme.powerOfTwo = inputScale == 1;
    scheme.hasInputScale = inputScale == 2;
    if (format.lookup("input_bound"))
      scheme.inputBound = format.getPositive({{"input_bound"}});
  } else {
    format.require("input_scale", "dynamic", "an encoding with 16-bit inputs");
    refuseUnless(format, false, "'encoding' to be e4m3 or int4_a8",
                 {"input_bound"});
  }
  if (!traits.isNative() && scheme.blockRows != 1)
    format.fail(
        "'block' is {0}, but a block of these {1}-bit weights has one row",
        abbreviate(block ? *block : nullptr), traits.bits);
  if (!traits.isNative() && projection.depth % kMinBlockColumns != 0)
    format.fail("'{0}' has {1} columns, but {2}-bit weights need a multiple of "
                "{3}",
                projection.name, projection.depth, traits.bits,
                kMinBlockColumns);
  format.markRead({"block", "input_scale", "input_bound"});
  refuseUnknownKeys(format);
  return scheme;
}

/// `key` holds one format for both projections, or formats by their names.
static void readFormats(Config &config, StringRef key, ProjectionPair &pair) {
  Config formats = config.getSection(key);
  bool isOne = formats.lookup("encoding") != nullptr;
  for (Projection *projection : {&pair.in, &pair.out}) {
    Config own = isOne ? formats : formats.getSection(projection->name);
    if (isOne || formats.lookup(projection->name))
      projection->scheme = readScheme(own, *projection);
  }
  if (!isOne)
    refuseUnknownKeys(formats);
}

static ProjectionPair describeExpert(StringRef inName, StringRef outName,
                                     int64_t width, int64_t size,
                                     std::optional<Gating> gating) {
  ProjectionPair expert = {{inName, (gating ? 2 : 1) * size, width, {}},
                           {outName, width, size, {}}};
  expert.in.parts = gating == Gating::Stacked ? 2 : 1;
  return expert;
}

static void readExperts(Config &config, LayerSpec &spec) {
  const std::optional<Gating> kGatings[] = {Gating::Stacked,
                                            Gating::Interleaved, std::nullopt};
  std::optional<Gating> gating =
      kGatings[config.getChoice({{"gating"}, "stacked", /*ifNull=*/"none"},
                                {"stacked", "interleaved", "none"})];
  spec.activation.gating = gating;
  spec.activation.body = config.getString({{"activation"}, "", /*ifNull=*/""});

  int64_t hidden = spec.hiddenSize;
  int64_t latent = config.getInteger({{"latent_size"}}, 0, kMaxWidth);
  spec.experts = describeExpert(
      gating ? "gate_up" : "up", "down", latent > 0 ? latent : hidden,
      config.getInteger({{"intermediate_size"}}, 1, kMaxWidth), gating);
  readFormats(config, "format", spec.experts);
  int64_t local = config.getInteger({{"local_experts"}}, 0, spec.numExperts);
  spec.router.hasExpertMap = local > 0;
  for (Projection *projection : {&spec.experts.in, &spec.experts.out}) {
    projection->numExperts = local > 0 ? local : spec.numExperts;
    projection->isTransposed = config.getBool({{"transposed"}, false});
    projection->hasBias = config.getBool({{"bias"}, false});
    refuseUnless(config, !projection->scheme, "weights without a 'format'",
                 {"transposed"});
  }

  bool hasDenseBias = config.getBool({{"dense_bias"}, false});
  auto readDense = [&](StringRef formatKey, ProjectionPair pair) {
    pair.in.hasBias = pair.out.hasBias = hasDenseBias;
    readFormats(config, formatKey, pair);
    return pair;
  };
  if (latent > 0)
    spec.latent = readDense("latent_format",
                            describeExpert("latent_in", "latent_out", hidden,
                                           latent, std::nullopt));
  if (int64_t size = config.getInteger({{"shared_size"}}, 0, kMaxWidth))
    spec.shared = readDense(
        "shared_format", describeExpert(gating ? "shared_gate_up" : "shared_up",
                                        "shared_down", hidden, size, gating));
  spec.sharedGate = readTensorFlag(config, "shared_gate", "shared_gate");

  refuseUnless(config, spec.latent.has_value(), "a 'latent_size'",
               {"latent_format"});
  refuseUnless(config, spec.shared.has_value(), "a 'shared_size'",
               {"shared_format", "shared_gate"});
  refuseUnless(config, spec.shared || spec.latent,
               "a 'shared_size' or a 'latent_size'", {"dense_bias"});
  config.markRead({"latent_format", "shared_format"});
}

llvm::Expected<LayerSpec> moe::readDescription(Config &config,
                                               const ImportOptions &options) {
  config.require(kDescriptionKey, 1, "this release");
  config.markRead({kDescriptionKey});
  if (options.layer || options.routing != Routing::Gate || options.dtype ||
      options.f32Router || options.expertsOnly || !options.family.empty())
    config.fail("is a description, but flags such as --layer and --dtype are "
                "for models");
  LayerSpec spec;
  spec.dtype = readPrecision(config, "dtype", "bf16");
  spec.hiddenSize = config.getInteger({{"hidden_size"}}, 1, kMaxWidth);
  spec.numExperts = config.getInteger({{"num_experts"}}, 1, kMaxExperts);
  readRouter(config, spec);
  readExperts(config, spec);
  refuseUnknownKeys(config);
  if (llvm::Error error = config.takeError())
    return error;
  return spec;
}
