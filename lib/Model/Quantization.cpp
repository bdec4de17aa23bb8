//===- Quantization.cpp - Reads a quantization_config ---------------------===//

#include "Quantization.h"

#include "moe/Dialect/Moe/IR/Encodings.h"
#include "moe/Support/Choices.h"
#include "moe/Support/Limits.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/Support/FileSystem.h"

#include <algorithm>
#include <map>
#include <utility>

using namespace mlir;
using namespace mlir::moe;
namespace json = llvm::json;

static constexpr int64_t kMaxBlockSize = 1 << 20;
static constexpr Scheme kMxfp4 = {Encoding::E2M1, 1, 32};
static constexpr Scheme kNvfp4 = {Encoding::NVFP4, 1, 16};

static void checkBlockColumns(Config &config, StringRef key,
                              const Scheme &scheme) {
  if (int64_t unit = describe(scheme.encoding).getMinBlockColumns();
      scheme.blockColumns % unit != 0)
    config.fail("'{0}' gives a scale to {1} columns, which is no multiple of "
                "{2}",
                key, scheme.blockColumns, unit);
}

void moe::readBlock(Config &config, StringRef key, Scheme &scheme) {
  SmallVector<int64_t> block = config.getIntegers(key);
  if (block.size() != 2 || *llvm::min_element(block) < 1 ||
      *llvm::max_element(block) > kMaxBlockSize) {
    config.fail("'{0}' must be two sizes from 1 to {1}, but is {2}", key,
                kMaxBlockSize, abbreviate(json::Array(block)));
    return;
  }
  scheme.blockRows = block[0];
  scheme.blockColumns = block[1];
  checkBlockColumns(config, key, scheme);
}

static Scheme readFbgemm(Config &config) {
  Scheme scheme;
  scheme.inputBound = config.getPositive({{"activation_scale_ub"}, 1200});
  return scheme;
}

void Quantization::readFp8(Config &model) {
  config.getChoice({{"fmt"}, "e4m3", /*ifNull=*/"e4m3"},
                   {"e4m3", "float8_e4m3fn"});
  Scheme scheme;
  scheme.blockRows = Scheme::kWhole;
  if (config.lookup("weight_block_size"))
    readBlock(config, "weight_block_size", scheme);
  scheme.hasInputScale = config.getChoice({{"activation_scheme"}, "dynamic"},
                                          {"dynamic", "static"}) == 1;
  bool hasExponents =
      config.getChoice({{"scale_fmt"}, "float", /*ifNull=*/"float"},
                       {"float", "ue8m0"}) == 1;
  scheme.powerOfTwo = hasExponents && !scheme.hasInputScale;
  for (StringRef key : {"weight_per_tensor", "act_per_tensor"})
    config.require(key, scheme.blockRows == Scheme::kWhole, "this scheme");
  dense = routed = scheme;

  StringRef outer = model.getString({{"expert_dtype"}, "", /*ifNull=*/""});
  Config &owner = config.lookup("expert_dtype") ? config : model;
  if (!outer.empty())
    config.require("expert_dtype", outer, "the key of that name outside it");
  if (owner.getChoice({{"expert_dtype"}, "fp8", /*ifNull=*/"fp8"},
                      {"fp8", "fp4"}) == 1)
    routed = kMxfp4;
  config.require("store_dtype", routed == kMxfp4 ? "mxfp4" : "fp8",
                 "this 'expert_dtype'");
}

static constexpr StringLiteral kModelOpt = "modelopt";

static constexpr StringLiteral kMixed = "MIXED_PRECISION";

/// Reads one of ModelOpt's algorithms. NVFP4's inputs stay as they are.
static Scheme readAlgorithm(Config &config, StringRef key) {
  static constexpr StringRef kNames[] = {"FP8", "FP8_PER_CHANNEL_PER_TOKEN",
                                         "NVFP4", "W4A16_NVFP4"};
  StringRef name = kNames[config.getChoice({{key}}, kNames)];
  if (name.ends_with("NVFP4")) {
    config.require("group_size", kNvfp4.blockColumns, name);
    return kNvfp4;
  }
  Scheme scheme;
  if (name == "FP8") {
    scheme.blockRows = Scheme::kWhole;
    scheme.hasInputScale = true;
  }
  return scheme;
}

/// With `followsFp8`, it has quantised parts of an fp8 model once more.
void Quantization::readModelOpt(bool followsFp8) {
  bool isMixed = config.getString({{"quant_algo"}, "", ""}) == kMixed;
  if (!isMixed) {
    config.require("quantized_layers", nullptr, "");
    if (followsFp8)
      config.require("quant_algo", "FP8", "fp8");
    else
      dense = routed = readAlgorithm(config, "quant_algo");
  }
  Config layers = config.getSection("quantized_layers");
  if (!config.getString({{"moe_quant_algo"}, "", ""}).empty() &&
      layers.getKeys().empty())
    routed = readAlgorithm(config, "moe_quant_algo");
  else if (isMixed && layers.getKeys().empty())
    config.fail("'quant_algo' is {0}, but 'quantized_layers' lists nothing",
                kMixed);

  // The first module of an algorithm stands for all.
  llvm::StringMap<size_t> places;
  for (StringRef name : layers.getKeys()) {
    auto [place, isNew] = places.try_emplace(
        layers.getSection(name).getString({{"quant_algo"}}), targets.size());
    if (isNew)
      targets.push_back({name, {}});
    targets[place->second].modules.add("quantized_layers", name,
                                       ModuleSet::Syntax::Partial);
  }
}

/// Reads a `group_size`, of which -1 means a whole row.
static Scheme readGroupSize(Config &config, Encoding encoding,
                            Quantizer quantizer) {
  Scheme scheme;
  scheme.encoding = encoding;
  scheme.quantizer = quantizer;
  scheme.blockColumns = std::max(
      Scheme::kWhole, config.getInteger({{"group_size", "q_group_size"}, 128},
                                        -1, kMaxBlockSize));
  checkBlockColumns(config, "group_size", scheme);
  return scheme;
}

void Quantization::readAwq() {
  for (StringRef key : {"bits", "w_bit"})
    config.require(key, 4, "awq");
  config.require("zero_point", true, "awq");
  for (StringRef key : {"version", "format", "checkpoint_format"})
    config.getChoice({{key}, "gemm", /*ifNull=*/"gemm"}, {"gemm", "GEMM"});
  dense = routed = readGroupSize(config, Encoding::UInt4, Quantizer::Awq);
}

void Quantization::readGptq() {
  const std::pair<StringRef, json::Value> options[] = {
      {"pack_dtype", "int32"},
      {"is_marlin_format", false},
      {"modules_in_block_to_quantize", nullptr},
      {"adapter", nullptr},
      {"rotation", nullptr}};
  for (const auto &[key, value] : options)
    config.require(key, value, "gptq");
  bool isV2 = config.getChoice(
                  {{"checkpoint_format", "format"}, "gptq", /*ifNull=*/"gptq"},
                  {"gptq", "gptq_v2"}) == 1;
  Encoding encoding =
      config.getBool({{"sym"}, true}) ? Encoding::Int4 : Encoding::UInt4;
  if (config.getInteger({{"bits"}, 4}, 1, 64) == 8 &&
      encoding == Encoding::Int4)
    encoding = Encoding::Int8;
  else
    config.require("bits", 4, "gptq, beside symmetric 8-bit weights,");
  Scheme scheme = readGroupSize(config, encoding,
                                isV2 ? Quantizer::GptqV2 : Quantizer::Gptq);
  scheme.isReordered =
      config.getBool({{"desc_act"}, false}) &&
      scheme.blockColumns != Scheme::kWhole &&
      !config.getBool({{"static_groups"}, false, /*ifNull=*/false});
  dense = routed = scheme;
  for (StringRef rule : config.getSection("dynamic").getKeys()) {
    if (!rule.consume_front("-:"))
      config.fail(
          "'dynamic' gives {0} a format of its own, which is not supported",
          abbreviate(rule));
    ignored.add("dynamic", rule, ModuleSet::Syntax::Expression);
  }
}

//===----------------------------------------------------------------------===//
// compressed-tensors
//===----------------------------------------------------------------------===//

static constexpr StringLiteral kCompressedTensors = "compressed-tensors";

/// Reads which of the `weights` share a scale.
static void readStrategy(Config &weights, Scheme &scheme) {
  EncodingTraits traits = describe(scheme.encoding);
  SmallVector<StringRef> strategies = {
      traits.extra == Extra::ChannelScales ? "tensor_group" : "group"};
  if (traits.code != Code::E2M1)
    strategies.push_back("channel");
  if (traits.code != Code::E2M1 && traits.extra == Extra::None)
    strategies.append({"tensor", "block"});
  StringRef strategy =
      strategies[weights.getChoice({{"strategy"}}, strategies)];
  if (strategy == "tensor") {
    scheme.blockRows = Scheme::kWhole;
  } else if (strategy == "block") {
    readBlock(weights, "block_structure", scheme);
  } else if (strategy.ends_with("group")) {
    scheme.blockColumns =
        weights.getInteger({{"group_size"}}, 1, kMaxBlockSize);
    checkBlockColumns(weights, "group_size", scheme);
  }
}

namespace {
/// The numbers that a group's `weights` or `input_activations` are made of.
struct Numbers {
  explicit Numbers(Config &values)
      : isFloat(values.getChoice({{"type"}, "int"}, {"int", "float"}) == 1),
        bits(values.getInteger({{"num_bits"}, 8}, 1, 64)) {}

  bool isE4M3() const { return isFloat && bits == 8; }

  bool isFloat;
  int64_t bits;
};
} // namespace

/// Inputs that no tensor core here takes, such as fp4, stay as they are.
static Encoding chooseEncoding(Config &weights, StringRef format,
                               bool hasE4M3Inputs) {
  Numbers numbers(weights);
  bool isFp4 = format.contains("fp4");
  if (format != "naive-quantized")
    weights.getChoice(
        {{"type"}, "int"},
        StringRef(isFp4 || format == "float-quantized" ? "float" : "int"));
  if (int64_t usual = isFp4 ? 4 : 8;
      numbers.isFloat ? numbers.bits != usual
                      : numbers.bits != 4 && numbers.bits != 8)
    weights.fail("'num_bits' is {0}, but {1} supports only {2}", numbers.bits,
                 format, numbers.isFloat ? std::to_string(usual) : "4 and 8");
  if (format == "pack-quantized" && numbers.bits == 4 &&
      !weights.getBool({{"symmetric"}, true}))
    return Encoding::UInt4;
  weights.require("symmetric", true, "this type");
  if (isFp4)
    return format.starts_with("nv") ? Encoding::NVFP4 : Encoding::E2M1;
  if (numbers.isFloat)
    return hasE4M3Inputs ? Encoding::E4M3 : Encoding::E4M3A16;
  if (numbers.bits == 8)
    return Encoding::Int8;
  return hasE4M3Inputs ? Encoding::Int4A8 : Encoding::Int4;
}

/// Reads a group of `config_groups`, whose format is by default the model's.
static Scheme readGroupScheme(Config &group, Config &model) {
  static constexpr StringRef kFormats[] = {
      "float-quantized",      "int-quantized",        "naive-quantized",
      "mxfp4-pack-quantized", "nvfp4-pack-quantized", "pack-quantized"};
  StringRef format = kFormats[(group.lookup("format") ? group : model)
                                  .getChoice({{"format"}}, kFormats)];
  Config weights = group.getSection("weights");
  Config inputs = group.getSection("input_activations");
  Scheme scheme;
  scheme.encoding = chooseEncoding(weights, format, Numbers(inputs).isE4M3());
  EncodingTraits traits = describe(scheme.encoding);
  if (traits.code == Code::Integer && format != "pack-quantized")
    scheme.quantizer = Quantizer::Unpacked;
  else if (traits.extra == Extra::ChannelScales)
    scheme.quantizer = Quantizer::Dividing;

  weights.require("dynamic", false, format);
  if (const json::Value *order = weights.lookup("actorder");
      order && *order != false) {
    // The last two are undone before the weights are stored.
    scheme.isReordered =
        *order == true ||
        weights.getChoice({{"actorder"}},
                          {"group", "dynamic", "weight", "static"}) < 2;
  }
  readStrategy(weights, scheme);

  group.require("output_activations", nullptr, format);
  if (traits.input == InputQuantization::None)
    return scheme;
  inputs.require("symmetric", true, format);
  scheme.hasInputScale = !inputs.getBool({{"dynamic"}, false});
  if (scheme.hasInputScale)
    inputs.require("strategy", "tensor", "a static scale");
  return scheme;
}

void Quantization::readCompressedTensors() {
  config.getChoice({{"quantization_status"}, "compressed"},
                   {"compressed", "frozen"});
  config.require("transform_config", json::Object(), kCompressedTensors);
  config.getSection("sparsity_config")
      .require("format", "dense", kCompressedTensors);

  // The library tries whole names, and then expressions, each in sorted order.
  std::map<std::pair<bool, StringRef>, StringRef> groupOfTarget;
  Config all = config.getSection("config_groups");
  for (StringRef key : all.getKeys())
    for (StringRef target : all.getSection(key).getStrings("targets"))
      groupOfTarget[{target.starts_with("re:"), target}] = key;
  for (auto [order, group] : groupOfTarget) {
    StringRef target = order.second;
    if (target == "Linear") {
      linearGroup = group;
      continue;
    }
    // Whole names cannot overlap, so each group needs only one set of them.
    auto *same = llvm::find_if(targets, [&, group = group](const Targets &t) {
      return t.group == group;
    });
    if (order.first && !targets.empty())
      same = targets.back().group == group ? &targets.back() : targets.end();
    if (same == targets.end())
      same = &targets.emplace_back(Targets{group, {}});
    same->modules.add("targets", target, ModuleSet::Syntax::Exact);
  }
}

Scheme Quantization::getGroupScheme(StringRef group) {
  auto [found, isNew] = groupSchemes.try_emplace(group);
  if (isNew) {
    Config section = config
                         .getSection(isCompressedTensors ? "config_groups"
                                                         : "quantized_layers")
                         .getSection(group);
    found->second = isCompressedTensors ? readGroupScheme(section, config)
                                        : readAlgorithm(section, "quant_algo");
  }
  return found->second;
}

//===----------------------------------------------------------------------===//
// Quantization
//===----------------------------------------------------------------------===//

llvm::Expected<std::optional<Quantization>> Quantization::find(Config &owner,
                                                               Config &model) {
  bool isStated = owner.lookup(kQuantizationKey);
  auto findFile = [&](StringRef name) {
    std::string path = joinPath(getFolder(owner.getPath()), name);
    return llvm::sys::fs::exists(path) ? path : "";
  };
  if (llvm::Error error = owner.takeError())
    return error;
  for (StringRef name : {"quant_config.json", "quantization_config.json",
                         "quantize_config.json"})
    if (std::string path = findFile(name); !path.empty() && !isStated)
      return makeFileError(path,
                           "says that the model is quantised, but only a "
                           "'quantization_config' in config.json is supported");

  if (std::string path = findFile("hf_quant_config.json"); !path.empty()) {
    llvm::Expected<Config> file = Config::open(path);
    if (!file)
      return file.takeError();
    // Without these keys, it is the attention's cache that is quantised.
    for (Config section : {*file, file->getSection("quantization")}) {
      if (section.lookup("quant_algo") && !isStated)
        return Quantization(section, kModelOpt, model);
      for (StringRef key : {"quant_algo", "moe_quant_algo"}) {
        const json::Value *stated =
            owner.getSection(kQuantizationKey).lookup(key);
        json::Value usual = key == "quant_algo" ? json::Value("FP8") : nullptr;
        section.require(key, stated ? *stated : usual, "this config.json");
      }
    }
    if (llvm::Error error = file->takeError())
      return error;
  }
  if (!isStated)
    return std::nullopt;
  static constexpr StringRef kMethods[] = {
      "awq",  kCompressedTensors, "fbgemm_fp8", "fp8",
      "gptq", kModelOpt,          "mxfp4"};
  Config section = owner.getSection(kQuantizationKey);
  StringRef method = kMethods[section.getChoice({{"quant_method"}}, kMethods)];
  return Quantization(section, method, model);
}

Quantization::Quantization(Config section, StringRef method, Config &model)
    : config(std::move(section)),
      isCompressedTensors(method == kCompressedTensors) {
  if (isCompressedTensors)
    readCompressedTensors();
  else if (method == "fp8")
    readFp8(model);
  else if (method == "gptq")
    readGptq();
  else if (method == "awq")
    readAwq();
  else if (method == "mxfp4")
    routed = kMxfp4;
  else if (method != kModelOpt)
    dense = routed = readFbgemm(config);
  if (method == kModelOpt || method == "fp8") {
    readModelOpt(/*followsFp8=*/method == "fp8");
  } else {
    // Engines let these override the method, for the experts or for any layer.
    if (!config.getString({{"moe_quant_algo"}, "", /*ifNull=*/""}).empty())
      config.require("moe_quant_algo", nullptr, method);
    for (StringRef key : {"quant_algo", "quantized_layers"})
      config.require(key, nullptr, method);
  }
  config.require("moe_sparsity_config", nullptr, method);

  SmallVector<StringRef> lists = {"ignored_layers", "modules_to_not_convert"};
  // What ModelOpt has passed over in an fp8 model is still fp8.
  if (method != "fp8" || targets.empty())
    lists.append({"ignore", "exclude_modules"});
  for (StringRef key : lists)
    for (StringRef entry : config.getStrings(key))
      ignored.add(key, entry,
                  isCompressedTensors ? ModuleSet::Syntax::Exact
                                      : ModuleSet::Syntax::Partial);
}

std::optional<Scheme> Quantization::findScheme(ArrayRef<std::string> names,
                                               bool isRouted) {
  auto isIn = [&](ModuleSet &set) {
    return llvm::any_of(
        names, [&](StringRef name) { return set.contains(config, name); });
  };
  if (isIn(ignored))
    return std::nullopt;
  for (auto &[group, modules] : targets)
    if (isIn(modules))
      return getGroupScheme(group);
  if (linearGroup)
    return getGroupScheme(*linearGroup);
  return isRouted ? routed : dense;
}

/// Returns each name by which a list may know one matrix of `projection`, with
/// `{expert}` left open.
static SmallVector<std::string> getModuleNames(const Projection &projection,
                                               size_t part, int64_t layer,
                                               bool withParent) {
  SmallVector<std::string> names;
  for (ArrayRef<std::string> layout : projection.getNames({"", ""})) {
    StringRef pattern = layout[std::min(part, layout.size() - 1)];
    for (StringRef name :
         expandChoices(substitute(pattern, kLayerField, layer))) {
      names.emplace_back(name);
      // Stacked experts are one module.
      if (withParent && !name.contains(kExpertField))
        names.emplace_back(name.rsplit('.').first);
    }
  }
  return names;
}

std::optional<Scheme> Quantization::findScheme(const Projection &projection,
                                               int64_t layer) {
  std::optional<Scheme> scheme;
  std::string first;
  for (size_t part : llvm::seq(projection.parts)) {
    // compressed-tensors quantises the children of a module that it ignores.
    SmallVector<std::string> patterns =
        getModuleNames(projection, part, layer,
                       projection.numExperts > 0 && !isCompressedTensors);
    for (int64_t expert :
         llvm::seq(std::max<int64_t>(projection.numExperts, 1))) {
      SmallVector<std::string> names;
      for (StringRef pattern : patterns)
        names.push_back(substitute(pattern, kExpertField, expert));
      std::optional<Scheme> own = findScheme(names, projection.numExperts > 0);
      if (first.empty()) {
        scheme = own;
        first = names.front();
      } else if (own != scheme) {
        config.fail("'{0}' and '{1}' are not quantised alike, but they are "
                    "parts of one weight",
                    first, names.front());
        return std::nullopt;
      }
    }
  }
  if (scheme && !describe(scheme->encoding).isNative() &&
      projection.depth % kMinBlockColumns != 0)
    config.fail(
        "'{0}' has {1} columns, but these {2}-bit weights need a multiple of "
        "{3}",
        first, projection.depth, describe(scheme->encoding).bits,
        kMinBlockColumns);
  return scheme;
}
