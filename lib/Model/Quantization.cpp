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

static void checkBlockColumns(Config &config, StringRef key, int64_t columns) {
  if (columns % kMinBlockColumns != 0)
    config.fail("'{0}' gives a scale to {1} columns, which is no multiple of "
                "{2}",
                key, columns, kMinBlockColumns);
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
  checkBlockColumns(config, key, block[1]);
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

void Quantization::readModelOpt() {
  config.getChoice({{"quant_algo"}}, StringRef("FP8"));
  Scheme scheme;
  scheme.blockRows = Scheme::kWhole;
  scheme.hasInputScale = true;
  dense = routed = scheme;
}

void Quantization::readGptq() {
  const std::pair<StringRef, json::Value> options[] = {
      {"bits", 4},
      {"sym", true},
      {"desc_act", false},
      {"pack_dtype", "int32"},
      {"is_marlin_format", false},
      {"modules_in_block_to_quantize", nullptr},
      {"adapter", nullptr},
      {"rotation", nullptr}};
  for (const auto &[key, value] : options)
    config.require(key, value, "gptq");
  // These two differ in their zero points alone.
  config.getChoice({{"checkpoint_format", "format"}, "gptq", /*ifNull=*/"gptq"},
                   {"gptq", "gptq_v2"});
  Scheme scheme;
  scheme.encoding = Encoding::Int4;
  scheme.isGptq = true;
  if (int64_t size =
          config.getInteger({{"group_size"}, 128}, -1, kMaxBlockSize);
      size > 0) {
    scheme.blockColumns = size;
    checkBlockColumns(config, "group_size", size);
  }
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
  SmallVector<StringRef> strategies = {"group"};
  EncodingTraits traits = describe(scheme.encoding);
  if (traits.scaleType != ScaleType::E8M0)
    strategies.push_back("channel");
  if (traits.hasBlocksOfRows)
    strategies.append({"tensor", "block"});
  StringRef strategy =
      strategies[weights.getChoice({{"strategy"}}, strategies)];
  if (strategy == "tensor") {
    scheme.blockRows = Scheme::kWhole;
  } else if (strategy == "block") {
    readBlock(weights, "block_structure", scheme);
  } else if (strategy == "group") {
    scheme.blockColumns =
        weights.getInteger({{"group_size"}}, 1, kMaxBlockSize);
    checkBlockColumns(weights, "group_size", scheme.blockColumns);
  }
}

static void requireType(Config &values, StringRef type, int64_t bits,
                        StringRef format) {
  values.getChoice({{"type"}, "int"}, type);
  if (int64_t given = values.getInteger({{"num_bits"}, 8}, 1, 64);
      given != bits)
    values.fail("'num_bits' is {0}, but {1} supports only {2}", given, format,
                bits);
  values.require("symmetric", true, format);
}

/// Reads a group of `config_groups`, whose format is by default the model's.
static Scheme readGroupScheme(Config &group, Config &model) {
  struct Format {
    StringRef name;
    Encoding encoding;
    StringRef type;
    int64_t bits;
  };
  static constexpr Format kFormats[] = {
      {"float-quantized", Encoding::E4M3, "float", 8},
      {"naive-quantized", Encoding::E4M3, "float", 8},
      {"mxfp4-pack-quantized", Encoding::E2M1, "float", 4},
      {"pack-quantized", Encoding::Int4, "int", 4}};
  const auto &format =
      (group.lookup("format") ? group : model)
          .getEntry<Format>({{"format"}}, kFormats, &Format::name);
  Scheme scheme;
  scheme.encoding = format.encoding;

  Config weights = group.getSection("weights");
  requireType(weights, format.type, format.bits, format.name);
  weights.require("dynamic", false, format.name);
  // These two orders are undone before the weights are stored.
  if (const json::Value *order = weights.lookup("actorder");
      order && *order != "weight" && *order != "static" && *order != false)
    weights.require("actorder", nullptr, format.name);
  readStrategy(weights, scheme);

  group.require("output_activations", nullptr, format.name);
  if (describe(format.encoding).input == InputQuantization::None) {
    group.require("input_activations", nullptr, format.name);
    return scheme;
  }
  if (!group.lookup("input_activations"))
    group.fail("'input_activations' is missing, but fp8 weights are supported "
               "only with fp8 inputs");
  Config inputs = group.getSection("input_activations");
  requireType(inputs, format.type, format.bits, format.name);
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
    Config section = config.getSection("config_groups").getSection(group);
    found->second = readGroupScheme(section, config);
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
      section.require("moe_quant_algo", nullptr, "");
      if (section.lookup("quant_algo") && !isStated)
        return Quantization(section, kModelOpt, model);
      section.require("quant_algo", "FP8",
                      "a model with a 'quantization_config'");
    }
    if (llvm::Error error = file->takeError())
      return error;
  }
  if (!isStated)
    return std::nullopt;
  static constexpr StringRef kMethods[] = {
      kCompressedTensors, "fbgemm_fp8", "fp8", "gptq", kModelOpt, "mxfp4"};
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
  else if (method == kModelOpt)
    readModelOpt();
  else if (method == "mxfp4")
    routed = kMxfp4;
  else
    dense = routed = readFbgemm(config);
  // Engines let these override the method, for the experts or for any layer.
  if (!config.getString({{"moe_quant_algo"}, "", /*ifNull=*/""}).empty())
    config.require("moe_quant_algo", nullptr, method);
  config.require("quant_algo",
                 method == "fp8" || method == kModelOpt ? json::Value("FP8")
                                                        : nullptr,
                 method);
  for (StringRef key : {"quantized_layers", "moe_sparsity_config"})
    config.require(key, nullptr, method);
  for (StringRef key : {"ignore", "ignored_layers", "modules_to_not_convert",
                        "exclude_modules"})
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
  if (scheme && describe(scheme->encoding).bits < 8 &&
      projection.depth % kMinBlockColumns != 0)
    config.fail("'{0}' has {1} columns, but 4-bit weights need a multiple of "
                "{2}",
                first, projection.depth, kMinBlockColumns);
  return scheme;
}
