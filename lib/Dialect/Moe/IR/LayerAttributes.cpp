//===- LayerAttributes.cpp - moe attributes on other dialects' ops --------===//

#include "Version.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "moe/Dialect/Moe/IR/Distribution.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Dialect/Moe/IR/WeightSource.h"

using namespace mlir;
using namespace mlir::moe;

/// Returns the value of a signless integer of up to 64 bits, or -1 for any
/// other.
static int64_t getCount(Attribute attr) {
  auto integer = dyn_cast<IntegerAttr>(attr);
  if (!integer || !integer.getType().isSignlessInteger())
    return -1;
  unsigned bits = integer.getValue().getBitWidth();
  return bits >= 1 && bits <= 64 ? integer.getInt() : -1;
}

static bool isName(Attribute attr) {
  auto string = dyn_cast<StringAttr>(attr);
  return string && !string.empty();
}

static bool isNameList(Attribute attr) {
  auto names = dyn_cast<ArrayAttr>(attr);
  return names && !names.empty() && llvm::all_of(names, isName);
}

static LogicalResult emitBadAttribute(Operation *op, NamedAttribute attr,
                                      StringRef expected) {
  return op->emitError() << attr.getName() << " must be " << expected
                         << ", but is " << attr.getValue();
}

static LogicalResult emitUnknownAttribute(Operation *op, NamedAttribute attr,
                                          StringRef place) {
  return op->emitError() << attr.getName() << " is not an attribute of "
                         << place;
}

LogicalResult MoeDialect::verifyOperationAttribute(Operation *op,
                                                   NamedAttribute attr) {
  int64_t value = getCount(attr.getValue());
  if (attr.getName() == kVersionAttr) {
    if (value < 1)
      return emitBadAttribute(op, attr, "a positive integer");
    return verifyVersion([op] { return op->emitError(); }, value);
  }
  if (attr.getName() == kLayerAttr)
    return value < 0 ? emitBadAttribute(op, attr, "a layer's index")
                     : success();
  if (attr.getName() == ModelSource::kTypesAttr ||
      attr.getName() == ModelSource::kForeignAttr)
    return isNameList(attr.getValue())
               ? success()
               : emitBadAttribute(op, attr, "a list of names");
  if (attr.getName() == ModelSource::kConfigAttr) {
    auto traits = dyn_cast<DictionaryAttr>(attr.getValue());
    auto hasText = [](NamedAttribute trait) {
      return isName(trait.getValue());
    };
    return traits && llvm::all_of(traits, hasText)
               ? success()
               : emitBadAttribute(op, attr, "a dictionary of strings");
  }
  if (attr.getName() == kMeshAttr) {
    auto function = dyn_cast<FunctionOpInterface>(op);
    if (!function)
      return emitUnknownAttribute(op, attr, "anything but a function");
    if (!isa<MeshAttr>(attr.getValue()))
      return emitBadAttribute(op, attr, "a #moe.mesh");
    return op->hasAttr(kForwardAttr) || op->hasAttr(kBackwardAttr)
               ? success()
               : DistributionAnalysis::verify(op);
  }
  // Stored IR may have the last, which means nothing now.
  if (attr.getName() == kForwardAttr || attr.getName() == kMicroBatchesAttr ||
      attr.getName() == kBackwardAttr || attr.getName() == "moe.prepare") {
    if (!isa<FunctionOpInterface>(op))
      return emitUnknownAttribute(op, attr, "anything but a function");
    return isa<UnitAttr>(attr.getValue())
               ? success()
               : emitBadAttribute(op, attr, "a unit attribute");
  }
  return emitUnknownAttribute(op, attr, "an operation");
}

static LogicalResult verifyName(Operation *op, NamedAttribute attr) {
  if (!isName(attr.getValue()))
    return emitBadAttribute(op, attr, "a string that is not empty");
  return success();
}

static LogicalResult verifyHasMesh(Operation *op, NamedAttribute attr) {
  if (!isa<FunctionOpInterface>(op) || !MeshAttr::lookup(op))
    return emitUnknownAttribute(op, attr, "a function without a mesh");
  return success();
}

static LogicalResult verifyMeshMark(Operation *op, NamedAttribute attr) {
  if (!isa<UnitAttr>(attr.getValue()))
    return emitBadAttribute(op, attr, "a unit attribute");
  return verifyHasMesh(op, attr);
}

static LogicalResult verifyShard(Operation *op, Type argument,
                                 NamedAttribute attr) {
  auto splits = dyn_cast<ArrayAttr>(attr.getValue());
  if (!splits || !llvm::all_of(splits, llvm::IsaPred<SplitAttr>))
    return emitBadAttribute(op, attr, "a list of #moe.split");
  auto type = dyn_cast<RankedTensorType>(argument);
  if (!type || !isWeightsType(type, type.getRank()))
    return emitUnknownAttribute(op, attr, "anything but a weight");
  int64_t lastDim = -1;
  for (SplitAttr split : splits.getAsRange<SplitAttr>()) {
    if (split.getDim() <= lastDim || split.getDim() >= type.getRank())
      return emitBadAttribute(op, attr, "in the order of the dimensions");
    lastDim = split.getDim();
    int64_t size = type.getDimSize(lastDim);
    if (size % split.getParts() != 0 ||
        (split.getOnce() && size != split.getSize()) ||
        size < MeshAttr::lookup(op).getShare(split.getSize(), split.getAxis()))
      return op->emitError() << type << " is no shard by " << split;
  }
  return success();
}

static LogicalResult verifyWeightSource(Operation *op, unsigned index,
                                        NamedAttribute attr) {
  StringRef name = attr.getName();
  if (name != MoeDialect::kRepeatAttr &&
      name != WeightSource::kAlternativesAttr &&
      name != WeightSource::kTransposedAttr &&
      name != WeightSource::kConversionAttr &&
      name != WeightSource::kLargestAttr &&
      name != WeightSource::kRemainderAttr)
    return emitUnknownAttribute(op, attr, "an argument");
  auto function = dyn_cast<FunctionOpInterface>(op);
  auto type = dyn_cast_if_present<RankedTensorType>(
      function ? function.getArgumentTypes()[index] : Type());
  if (!type || !isWeightsType(type, type.getRank()))
    return emitUnknownAttribute(op, attr, "anything but a weight");

  if (name == WeightSource::kAlternativesAttr) {
    auto lists = dyn_cast<ArrayAttr>(attr.getValue());
    if (!lists || !llvm::all_of(lists, isNameList))
      return emitBadAttribute(op, attr, "a list of lists of tensor names");
    return success();
  }
  if (name == WeightSource::kTransposedAttr) {
    if (!isa<UnitAttr>(attr.getValue()) || type.getRank() < 2)
      return emitBadAttribute(op, attr, "a unit attribute, on matrices");
    return success();
  }
  if (name == WeightSource::kConversionAttr) {
    auto steps = dyn_cast<DictionaryAttr>(attr.getValue());
    auto isStep = [](NamedAttribute step) {
      auto text = dyn_cast<StringAttr>(step.getValue());
      return text && WeightConversion::isStep(step.getName(), text);
    };
    if (!steps || !llvm::all_of(steps, isStep))
      return emitBadAttribute(op, attr, "a dictionary of known steps");
    return success();
  }
  if (name == WeightSource::kRemainderAttr)
    return verifyName(op, attr);
  if (name == WeightSource::kLargestAttr) {
    if (getCount(attr.getValue()) < 1 || !type.getElementType().isF32() ||
        type.getShape() != ArrayRef<int64_t>{1})
      return emitBadAttribute(op, attr, "a positive count, on a tensor<1xf32>");
    return success();
  }
  auto factors = dyn_cast<DenseI64ArrayAttr>(attr.getValue());
  if (!factors || factors.size() != type.getRank() ||
      llvm::any_of(factors.asArrayRef(), [](int64_t n) { return n < 1; }))
    return emitBadAttribute(op, attr,
                            "an array<i64> of a positive factor for each of " +
                                std::to_string(type.getRank()) + " dimensions");
  return success();
}

LogicalResult MoeDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                   unsigned index,
                                                   NamedAttribute attr) {
  if (attr.getName() == kPlacementAttr)
    return verifyMeshMark(op, attr);
  if (attr.getName() == kShardAttr) {
    if (failed(verifyHasMesh(op, attr)))
      return failure();
    return verifyShard(
        op, cast<FunctionOpInterface>(op).getArgumentTypes()[index], attr);
  }
  if (attr.getName() == kNameAttr)
    return verifyName(op, attr);
  if (attr.getName() == kCheckpointAttr)
    return isNameList(attr.getValue())
               ? success()
               : emitBadAttribute(op, attr, "a list of tensor names");
  return verifyWeightSource(op, index, attr);
}

LogicalResult MoeDialect::verifyRegionResultAttribute(Operation *op, unsigned,
                                                      unsigned,
                                                      NamedAttribute attr) {
  if (attr.getName() == kPartialAttr)
    return verifyMeshMark(op, attr);
  if (attr.getName() == kSavedAttr)
    return isa<UnitAttr>(attr.getValue())
               ? success()
               : emitBadAttribute(op, attr, "a unit attribute");
  if (attr.getName() == kDivisorAttr) {
    auto divisor = dyn_cast<FloatAttr>(attr.getValue());
    if (!divisor || !divisor.getType().isF32() ||
        !divisor.getValue().isFiniteNonZero())
      return emitBadAttribute(op, attr, "a finite f32 other than 0");
    return success();
  }
  if (attr.getName() != kNameAttr)
    return emitUnknownAttribute(op, attr, "a result");
  return verifyName(op, attr);
}
