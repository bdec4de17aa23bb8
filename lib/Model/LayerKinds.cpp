//===- LayerKinds.cpp - Which layers of a model have experts --------------===//

#include "LayerKinds.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/StringExtras.h"

#include <algorithm>
#include <string>
#include <vector>

using namespace mlir;
using namespace mlir::moe;

static constexpr int64_t kMaxLayers = 1 << 16;

namespace {
class LayerKinds {
public:
  LayerKinds(Config &config, const LayerRules &rules);

  /// Returns nothing for a layer that has experts.
  std::string findWhyDense(int64_t layer) const;
  bool hasIdTable(int64_t layer) const {
    if (layer >= count)
      return false;
    return list ? kinds[layer] == list->table : layer < numTableLayers;
  }

  int64_t count = 1;
  int64_t numPredictionLayers;
  /// What says how many there are, as a clause.
  std::string countOrigin;

private:
  void readList(const LayerList &candidate);
  /// Returns, for each layer, whether `key` lists it.
  std::vector<bool> readListed(StringRef key);

  Config &config;
  const LayerRules &rules;
  const LayerList *list = nullptr;
  std::vector<StringRef> kinds;
  std::vector<bool> isListedSparse;
  std::vector<bool> isListedDense;
  int64_t first;
  int64_t last;
  int64_t step;
  int64_t offset;
  int64_t numTableLayers;
};
} // namespace

LayerKinds::LayerKinds(Config &config, const LayerRules &rules)
    : numPredictionLayers(
          config.getInteger(rules.numPredictionLayers, 0, kMaxLayers)),
      config(config), rules(rules),
      first(config.getInteger(rules.firstSparse, 0, kMaxLayers)),
      last(config.getInteger(rules.lastSparse, -1, kMaxLayers)),
      step(config.getInteger(rules.step, 1, kMaxLayers)),
      offset(rules.offset ? config.getInteger(*rules.offset, 0, step - 1)
                          : step - 1),
      numTableLayers(config.getInteger(rules.numTableLayers, 0, kMaxLayers)) {
  if (rules.count) {
    count = config.getInteger(*rules.count, 1, kMaxLayers);
    countOrigin =
        llvm::formatv("'{0}' is {1}", config.getKey(*rules.count), count);
  }
  for (const LayerList &candidate : rules.lists) {
    const llvm::json::Value *value =
        config.lookup(config.getKey(candidate.keys));
    // As a number, such a key is a step, which is refused later.
    if (value && value->getAsNumber() && candidate.sparse == "1")
      continue;
    config.markRead(candidate.keys);
    if (!list && value)
      readList(candidate);
  }
  if (!rules.count && !list)
    config.fail("'{0}' is missing", rules.lists.front().keys.front());
  isListedSparse = readListed(rules.sparseLayersKey);
  isListedDense = readListed(rules.denseLayersKey);
  if (!config.lookup(rules.denseLayersKey))
    std::fill_n(isListedDense.begin(),
                std::min(rules.numDenseIfUnlisted, count), true);
}

void LayerKinds::readList(const LayerList &candidate) {
  StringRef key = config.getKey(candidate.keys);
  if (std::optional<StringRef> letters = config.lookup(key)->getAsString()) {
    for (size_t index : llvm::seq(letters->size()))
      kinds.push_back(letters->substr(index, 1));
  } else if (candidate.sparse == "1") {
    for (int64_t flag : config.getIntegers(key))
      kinds.emplace_back(flag != 0 ? "1" : "0");
  } else {
    kinds = config.getStrings(key);
  }
  auto size = static_cast<int64_t>(kinds.size());
  if (size < count || size > kMaxLayers) {
    config.fail("'{0}' has {1} layers, but {2}", key, size,
                rules.count ? countOrigin : "a model has 1 to 65536");
    return;
  }
  if (!rules.count) {
    count = size;
    countOrigin = llvm::formatv("'{0}' has {1}", key, size);
  }
  for (StringRef kind : kinds)
    if (kind.empty() || (kind != candidate.sparse && kind != candidate.table &&
                         !llvm::is_contained(candidate.dense, kind)))
      config.fail("'{0}' holds the unknown kind {1}", key,
                  abbreviate(llvm::json::fixUTF8(kind)));
  list = &candidate;
}

std::vector<bool> LayerKinds::readListed(StringRef key) {
  std::vector<bool> isListed(count);
  SmallVector<int64_t> layers;
  const llvm::json::Value *value = config.lookup(key);
  if (std::optional<StringRef> text =
          value ? value->getAsString() : std::nullopt) {
    for (StringRef item : llvm::split(*text, ','))
      if (item.trim().getAsInteger(10, layers.emplace_back()))
        config.fail("'{0}' must be a list of integers, but is {1}", key,
                    abbreviate(*value));
  } else {
    layers = config.getIntegers(key);
  }
  for (int64_t layer : layers)
    if (layer >= 0 && layer < count)
      isListed[layer] = true;
  return isListed;
}

std::string LayerKinds::findWhyDense(int64_t layer) const {
  if (layer >= count)
    return "";
  if (list) {
    if (!llvm::is_contained(list->dense, kinds[layer]))
      return "";
    return llvm::formatv("'{0}' makes it \"{1}\"", config.getKey(list->keys),
                         kinds[layer]);
  }
  if (config.lookup(rules.sparseLayersKey)) {
    if (isListedSparse[layer])
      return "";
    return llvm::formatv("'{0}' does not list it", rules.sparseLayersKey);
  }
  if (layer < first)
    return llvm::formatv("'{0}' is {1}", config.getKey(rules.firstSparse),
                         first);
  if (last >= 0 && layer > last)
    return llvm::formatv("'{0}' is {1}", config.getKey(rules.lastSparse), last);
  if (layer % step != offset)
    return llvm::formatv("'{0}' is {1}", config.getKey(rules.step), step);
  if (isListedDense[layer])
    return llvm::formatv("'{0}' lists it", rules.denseLayersKey);
  return "";
}

SparseLayer moe::chooseLayer(Config &config, const LayerRules &rules,
                             std::optional<int64_t> requested) {
  LayerKinds kinds(config, rules);
  if (!requested) {
    for (int64_t layer : llvm::seq(kinds.count))
      if (kinds.findWhyDense(layer).empty())
        return {layer, kinds.hasIdTable(layer)};
    config.fail("all {0} layers are dense, the last because {1}", kinds.count,
                kinds.findWhyDense(kinds.count - 1));
    return {};
  }
  if (*requested < 0 || *requested >= kinds.count + kinds.numPredictionLayers) {
    config.fail("there is no layer {0}, because {1}", *requested,
                kinds.countOrigin);
    return {};
  }
  if (std::string why = kinds.findWhyDense(*requested); !why.empty())
    config.fail("layer {0} is dense and has no experts, because {1}",
                *requested, why);
  return {*requested, kinds.hasIdTable(*requested)};
}
