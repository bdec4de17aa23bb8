//===- Interface.cpp - How a library describes itself ---------------------===//

#include "Interface.h"

#include "Embedded.h"
#include "moe-c/Runtime.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

#include <algorithm>

using namespace mlir;
using namespace mlir::moe;

namespace {
struct RoleName {
  MoeRole role;
  StringLiteral singular;
  StringLiteral plural;
};
} // namespace

constexpr RoleName kRoles[] = {{MoeRole::Input, "input", "inputs"},
                               {MoeRole::Weight, "weight", "weights"},
                               {MoeRole::Output, "output", "outputs"}};

static std::string getDType(const LayerTensor &tensor) {
  Type element = tensor.type.getElementType();
  if (isa<Float8E4M3FNType>(element))
    return "f8e4m3";
  if (isa<Float8E8M0FNUType>(element))
    return "e8m0";
  return element.isInteger(8) ? "u8" : llvm::formatv("{0}", element).str();
}

int64_t moe::getAlignment(const LayerTensor &tensor, bool isForGPU) {
  // A mapped checkpoint aligns its tensors no further.
  if (!isForGPU && tensor.role == MoeRole::Weight)
    return tensor.type.getElementTypeBitWidth() / 8;
  return MOE_ALIGNMENT;
}

static const LayerTensor &getOutput(const LayerSignature &signature) {
  return *signature.getTensors(MoeRole::Output).begin();
}

//===----------------------------------------------------------------------===//
// The manifest
//===----------------------------------------------------------------------===//

static void printSource(llvm::json::OStream &json, const WeightSource &source) {
  if (!source.checkpoint.empty())
    json.attribute("checkpoint", llvm::json::Array(source.checkpoint));
  if (!source.alternatives.empty()) {
    json.attributeArray("alternatives", [&] {
      for (const WeightSource::Names &names : source.alternatives)
        json.value(llvm::json::Array(names));
    });
  }
  if (source.isTransposed)
    json.attribute("transposed", true);
  if (!source.conversion.steps.empty()) {
    json.attributeObject("conversion", [&] {
      for (const auto &[step, text] : source.conversion.steps)
        json.attribute(step, text);
    });
  }
  if (!source.repeat.empty())
    json.attribute("repeat", llvm::json::Array(source.repeat));
  if (source.largestOf > 0)
    json.attribute("largest", source.largestOf);
  if (!source.remainderOf.empty())
    json.attribute("remainder_of", source.remainderOf);
}

static void printSource(llvm::json::OStream &json, const ModelSource &source) {
  if (!source.types.empty())
    json.attribute("model_types", llvm::json::Array(source.types));
  if (!source.foreignTensors.empty())
    json.attribute("foreign_tensors", llvm::json::Array(source.foreignTensors));
  if (!source.config)
    return;
  json.attributeObject("config", [&] {
    for (NamedAttribute trait : source.config)
      json.attribute(llvm::json::fixUTF8(trait.getName()),
                     llvm::json::fixUTF8(cast<StringAttr>(trait.getValue())));
  });
}

static void printShard(llvm::json::OStream &json, const LayerTensor &tensor) {
  SmallVector<int64_t> fullShape(tensor.type.getShape());
  json.attributeArray("shard", [&] {
    for (SplitAttr split : tensor.splits) {
      fullShape[split.getDim()] = split.getSize();
      json.object([&] {
        json.attribute("dim", split.getDim());
        json.attribute("axis", stringifyAxis(split.getAxis()));
        if (split.getParts() > 1)
          json.attribute("parts", split.getParts());
      });
    }
  });
  json.attribute("full_shape", llvm::json::Array(fullShape));
}

static void printMesh(llvm::json::OStream &json,
                      const LayerSignature &signature) {
  json.attribute("tp", signature.mesh.getTp());
  json.attribute("ep", signature.mesh.getEp());
  json.attribute("dispatch",
                 stringifyDispatchMode(signature.mesh.getDispatch()));
  json.attribute("result",
                 getOutput(signature).isPartial ? "partial" : "complete");
}

static void printTensor(llvm::json::OStream &json, const LayerTensor &tensor,
                        bool isForGPU) {
  json.attribute("name", tensor.name);
  json.attribute("dtype", getDType(tensor));
  json.attributeArray("shape", [&] {
    for (int64_t size : tensor.type.getShape())
      json.value(ShapedType::isDynamic(size) ? -1 : size);
  });
  if (int64_t alignment = getAlignment(tensor, isForGPU);
      alignment != MOE_ALIGNMENT)
    json.attribute("alignment", alignment);
  printSource(json, tensor.source);
  if (!tensor.splits.empty())
    printShard(json, tensor);
  if (tensor.isPlacement)
    json.attribute("role", "expert_placement");
  if (tensor.isSaved)
    json.attribute("role", "saved");
}

std::string moe::printManifest(ArrayRef<Variant> variants,
                               const LayerSignature &signature,
                               const LayerTraits &traits,
                               const CompileOptions &options) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::json::OStream json(stream);
  json.object([&] {
    json.attribute("format_version", MOE_FORMAT_VERSION);
    json.attribute("target", options.isForGPU() ? options.target : "cpu");
    json.attribute("prefix", options.prefix);
    if (signature.layer)
      json.attribute("layer", *signature.layer);
    printSource(json, signature.model);
    json.attribute("max_tokens", signature.maxTokens);
    if (signature.mesh)
      json.attributeObject("mesh", [&] { printMesh(json, signature); });
    if (std::optional<float> divisor = getOutput(signature).divisor)
      json.attribute("output_divisor", *divisor);
    for (const RoleName &role : kRoles) {
      json.attributeArray(role.plural, [&] {
        for (const LayerTensor &tensor : signature.getTensors(role.role))
          json.object([&] { printTensor(json, tensor, options.isForGPU()); });
      });
    }
    if (traits.flopsPerToken)
      json.attribute("flops_per_token", *traits.flopsPerToken);
    json.attribute("independent_tokens", traits.hasIndependentTokens);
    if (options.isForTraining())
      json.attribute("gradients",
                     llvm::json::Array(options.distribute.training.gradients));
    json.attributeArray("variants", [&] {
      for (const Variant &variant : variants)
        json.value(variant.name);
    });
  });
  return text;
}

//===----------------------------------------------------------------------===//
// The header
//===----------------------------------------------------------------------===//

static std::string toIdentifierCharacters(StringRef text) {
  std::string result = text.str();
  std::replace_if(
      result.begin(), result.end(), [](char c) { return !llvm::isAlnum(c); },
      '_');
  return result;
}

std::string moe::makePrefix(StringRef text) {
  std::string prefix = toIdentifierCharacters(text);
  if (prefix.empty())
    return CompileOptions().prefix;
  return llvm::isDigit(prefix.front()) ? "layer_" + prefix : prefix;
}

/// Escapes all that could end a comment, or begin a trigraph or another line.
static std::string escapeForComment(StringRef text) {
  std::string result;
  for (char c : text) {
    if (llvm::isPrint(c) && !StringRef("*?\\").contains(c))
      result += c;
    else
      result += "\\x" + llvm::toHex(StringRef(&c, 1));
  }
  return result;
}

static void printEnum(raw_ostream &stream, const LayerSignature &signature,
                      const RoleName &role, StringRef prefix) {
  stream << "\n/** The indices of the " << role.plural << ". */\nenum {\n";
  llvm::StringSet<> taken;
  int64_t count = 0;
  for (const LayerTensor &tensor : signature.getTensors(role.role)) {
    stream << "  /** " << escapeForComment(tensor.name) << ": "
           << getDType(tensor) << " [";
    llvm::interleaveComma(tensor.type.getShape(), stream, [&](int64_t size) {
      stream << (ShapedType::isDynamic(size) ? "num_tokens" : Twine(size));
    });
    stream << "]";
    for (SplitAttr split : tensor.splits) {
      if (split.getOnce()) {
        stream << ", zeros on all but the first rank of " << split.getAxis();
        continue;
      }
      stream << ", dimension " << split.getDim() << " cut from "
             << split.getSize() << " over " << split.getAxis();
      if (split.getParts() > 1)
        stream << " in " << split.getParts() << " parts";
    }
    if (tensor.isPartial)
      stream << ", yet to be summed over all ranks";
    stream << " */\n";

    std::string name = StringRef(toIdentifierCharacters(tensor.name)).upper();
    while (!taken.insert(name).second)
      name += "_" + std::to_string(count);
    stream << llvm::formatv("  {0}_{1}_{2} = {3},\n", prefix,
                            role.singular.upper(), name, count++);
  }
  stream << llvm::formatv("  {0}_NUM_{1} = {2}\n};\n", prefix,
                          role.plural.upper(), count);
}

static void printConventions(raw_ostream &stream,
                             const LayerSignature &signature,
                             StringRef prefix) {
  if (MeshAttr mesh = signature.mesh)
    stream << llvm::formatv(
        "\n/** The ranks. Dispatch is {0}, so they are given {1} tokens. */\n"
        "enum {{ {2}_TP = {3}, {2}_EP = {4} };\n",
        stringifyDispatchMode(mesh.getDispatch()),
        mesh.splitsTokens() ? "different" : "the same", prefix, mesh.getTp(),
        mesh.getEp());
  if (std::optional<float> divisor = getOutput(signature).divisor)
    stream << "\n/** The output is the layer's result divided by this. */\n"
           << "#define " << prefix << "_OUTPUT_DIVISOR ("
           << llvm::format("%#.9g", *divisor) << "F)\n";
}

constexpr const char *kPrototypes = R"(
#ifdef __cplusplus
extern "C" {{
#endif

/* MoeLibrary describes these. */
const char *{0}_manifest(void);
const char *{0}_last_error(void);
MoeStatus {0}_create(const MoeContextOptions *options, MoeContext **context);
void {0}_destroy(MoeContext *context);
MoeStatus {0}_workspace_size(int64_t num_tokens, size_t *size);
size_t {0}_prepared_size(void);
MoeStatus {0}_prepare_weights(MoeContext *context, const MoePrepareArgs *args);
MoeStatus {0}_forward(MoeContext *context, const MoeForwardArgs *args);
const MoeLibrary *{0}_get_backward(void);

/** The functions above, as a table. */
const MoeLibrary *{0}_get_library(void);

#ifdef __cplusplus
}
#endif
)";

std::string moe::printHeader(const LayerSignature &signature,
                             const CompileOptions &options) {
  std::string upper = StringRef(options.prefix).upper();
  std::string guard = "MOE_LAYER_" + upper + "_H";
  std::string text;
  llvm::raw_string_ostream stream(text);
  stream << "/* An MoE layer for " << options.target
         << ", written by moe-compile. Do not edit. */\n\n"
         << "#ifndef " << guard << "\n#define " << guard << "\n\n"
         << getRuntimeHeader() << "\n/** The most tokens of one call. */\n"
         << "enum { " << upper << "_MAX_TOKENS = " << signature.maxTokens
         << " };\n";
  printConventions(stream, signature, upper);
  for (const RoleName &role : kRoles)
    printEnum(stream, signature, role, upper);
  stream << llvm::formatv(kPrototypes, options.prefix) << "\n#endif /* "
         << guard << " */\n";
  return text;
}
