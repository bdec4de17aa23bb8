//===- LayerSpec.cpp - From a model and options to one layer --------------===//

#include "moe/Model/LayerSpec.h"

#include "Description.h"
#include "Identity.h"
#include "Quantization.h"
#include "SpecReader.h"
#include "moe/Support/Limits.h"
#include "llvm/ADT/STLExtras.h"

using namespace mlir;
using namespace mlir::moe;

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
