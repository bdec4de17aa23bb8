//===- WeightSource.cpp - How a checkpoint fills a weight -----------------===//

#include "moe/Dialect/Moe/IR/WeightSource.h"

#include "moe/Dialect/Moe/IR/Moe.h"

using namespace mlir;
using namespace mlir::moe;

static WeightSource::Names getNames(ArrayAttr list) {
  WeightSource::Names names;
  for (StringRef name : list.getAsValueRange<StringAttr>())
    names.push_back(name.str());
  return names;
}

WeightSource WeightSource::get(DictionaryAttr attrs) {
  WeightSource source;
  if (auto names = attrs.getAs<ArrayAttr>(MoeDialect::kCheckpointAttr))
    source.checkpoint = getNames(names);
  if (auto lists = attrs.getAs<ArrayAttr>(kAlternativesAttr))
    for (ArrayAttr names : lists.getAsRange<ArrayAttr>())
      source.alternatives.push_back(getNames(names));
  source.isTransposed = attrs.contains(kTransposedAttr);
  if (auto steps = attrs.getAs<DictionaryAttr>(kConversionAttr))
    for (NamedAttribute step : steps)
      source.conversion.set(step.getName(), cast<StringAttr>(step.getValue()));
  if (auto factors = attrs.getAs<DenseI64ArrayAttr>(MoeDialect::kRepeatAttr))
    llvm::append_range(source.repeat, factors.asArrayRef());
  if (auto count = attrs.getAs<IntegerAttr>(kLargestAttr))
    source.largestOf = count.getValue().getSExtValue();
  if (auto name = attrs.getAs<StringAttr>(kRemainderAttr))
    source.remainderOf = name.str();
  return source;
}

ModelSource ModelSource::get(DictionaryAttr attrs) {
  ModelSource source;
  if (auto names = attrs.getAs<ArrayAttr>(kTypesAttr))
    source.types = getNames(names);
  if (auto names = attrs.getAs<ArrayAttr>(kForeignAttr))
    source.foreignTensors = getNames(names);
  source.config = attrs.getAs<DictionaryAttr>(kConfigAttr);
  return source;
}
