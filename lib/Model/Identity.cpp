//===- Identity.cpp - What tells a model from another ---------------------===//

#include "Identity.h"

#include "Families.h"
#include "Quantization.h"
#include "moe/Support/Choices.h"
#include "llvm/ADT/SetOperations.h"
#include "llvm/ADT/StringExtras.h"

#include <set>

using namespace mlir;
using namespace mlir::moe;

static void addSpellings(std::set<std::string> &names, StringRef pattern) {
  if (!pattern.empty())
    for (std::string &name : expandChoices(pattern))
      names.insert(std::move(name));
}

static std::set<std::string> getRouterBiases(const TensorNames &names) {
  std::set<std::string> biases;
  addSpellings(biases, names.routerBias);
  addSpellings(biases, names.gateBias);
  return biases;
}

Identity moe::identifyFamily(const Family &family, StringRef block) {
  Identity identity;
  std::set<std::string> foreign;
  for (const Family &other : getFamilies()) {
    if (&other == &family || other.sameAs == family.modelType ||
        other.modelType == family.sameAs)
      identity.modelTypes.emplace_back(other.modelType);
    // The names of some begin at the decoder layer.
    if (other.tensors.block.empty() != family.tensors.block.empty())
      continue;
    foreign.merge(getRouterBiases(other.tensors));
    if (const ExpertNames &shared = other.tensors.shared;
        !shared.prefix.empty())
      addSpellings(foreign, (shared.prefix + shared.down).str());
  }
  // A layer whose caller routes has no use for its own.
  llvm::set_subtract(foreign, getRouterBiases(family.tensors));
  identity.foreignTensors =
      (block + "{" + llvm::join(foreign, "|") + "}").str();
  return identity;
}

static StringRef getName(Encoding encoding) {
  if (encoding == Encoding::E4M3)
    return "fp8";
  return llvm::find_if(kEncodingNames,
                       [&](const EncodingName &entry) {
                         return entry.encoding == encoding;
                       })
      ->name;
}

std::string moe::describeStorage(const Projection &projection) {
  std::string text = "unquantised";
  if (const std::optional<Scheme> &scheme = projection.scheme) {
    auto getSize = [](int64_t block, int64_t whole) {
      return block == Scheme::kWhole ? whole : std::min(block, whole);
    };
    text = llvm::formatv(
        "{0} in blocks of {1} x {2}", getName(scheme->encoding),
        getSize(scheme->blockRows, projection.width / projection.parts),
        getSize(scheme->blockColumns, projection.depth));
    if (scheme->powerOfTwo)
      text += ", ue8m0 input scales";
    if (scheme->hasInputScale)
      text += ", a static input scale";
    if (scheme->isReordered)
      text += ", reordered";
    if (scheme->quantizer == Quantizer::GptqV2 &&
        scheme->encoding == Encoding::UInt4)
      text += ", zero points as they are";
    if (scheme->inputBound)
      text += llvm::formatv(", inputs up to {0}",
                            llvm::json::Value(*scheme->inputBound));
  }
  return text;
}
