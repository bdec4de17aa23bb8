//===- MoeDialect.cpp - The moe dialect, its types and attributes ---------===//

#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Transforms/InliningUtils.h"
#include "moe/Dialect/Moe/IR/Distribution.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Dialect/Moe/IR/WeightSource.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::moe;

#include "moe/Dialect/Moe/IR/MoeDialect.cpp.inc"
#include "moe/Dialect/Moe/IR/MoeEnums.cpp.inc"
#include "moe/Dialect/Moe/IR/MoeInterfaces.cpp.inc"

/// A flag that its keyword alone sets.
static ParseResult parseFlag(AsmParser &, bool &flag) {
  flag = true;
  return success();
}

static void printFlag(AsmPrinter &, bool) {}

#define GET_ATTRDEF_CLASSES
#include "moe/Dialect/Moe/IR/MoeAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "moe/Dialect/Moe/IR/MoeTypes.cpp.inc"

static LogicalResult verifyVersion(function_ref<InFlightDiagnostic()> emitError,
                                   uint64_t version) {
  if (version <= MoeDialect::kFormatVersion)
    return success();
  return emitError() << "the file has format version " << version
                     << ", but this compiler reads up to version "
                     << MoeDialect::kFormatVersion << " of the moe dialect";
}

namespace {
struct MoeVersion : DialectVersion {
  uint64_t number = 0;
};

/// Bytecode lists an op's properties without their names, so a reader must know
/// which version wrote them. Types and attributes are stored as their text.
struct MoeBytecodeInterface : BytecodeDialectInterface {
  explicit MoeBytecodeInterface(Dialect *dialect)
      : BytecodeDialectInterface(dialect) {}

  void writeVersion(DialectBytecodeWriter &writer) const final {
    writer.writeVarInt(MoeDialect::kFormatVersion);
  }

  std::unique_ptr<DialectVersion>
  readVersion(DialectBytecodeReader &reader) const final {
    auto version = std::make_unique<MoeVersion>();
    if (failed(reader.readVarInt(version->number)) ||
        failed(
            verifyVersion([&] { return reader.emitError(); }, version->number)))
      return nullptr;
    return version;
  }
};

struct MoeInlinerInterface : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;

  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final {
    return true;
  }
};
} // namespace

void MoeDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "moe/Dialect/Moe/IR/MoeAttrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "moe/Dialect/Moe/IR/MoeTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "moe/Dialect/Moe/IR/MoeOps.cpp.inc"
      >();
  addInterfaces<MoeBytecodeInterface, MoeInlinerInterface>();
}

//===----------------------------------------------------------------------===//
// Types and attributes
//===----------------------------------------------------------------------===//

bool moe::isRowsType(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && !tensor.getEncoding() && tensor.getRank() == 2 &&
         tensor.isDynamicDim(0) && tensor.getDimSize(1) > 0;
}

bool moe::isWeightsType(Type type, int64_t rank) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && !tensor.getEncoding() && tensor.getRank() == rank &&
         llvm::all_of(tensor.getShape(), [](int64_t size) { return size > 0; });
}

LogicalResult PlanType::verify(function_ref<InFlightDiagnostic()> emitError,
                               int64_t topK, int64_t numExperts) {
  if (topK < 1 || numExperts < 1)
    return emitError() << "a plan needs at least one slot and one expert, but "
                       << "has " << topK << " of " << numExperts;
  return success();
}

LogicalResult GroupsAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 int64_t keep, int64_t count, int64_t top) {
  if (keep < 1 || keep > count)
    return emitError() << "cannot keep " << keep << " of " << count
                       << " groups";
  if (top < 1)
    return emitError() << "a group is scored by at least 1 key, not by " << top;
  return success();
}

LogicalResult FormatAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 Encoding encoding, int64_t blockRows,
                                 int64_t blockColumns, bool powerOfTwo) {
  if (blockRows < 1 || blockColumns < 1)
    return emitError() << "a block cannot be " << blockRows << " x "
                       << blockColumns;
  if (encoding == Encoding::E4M3)
    return success();
  if (blockRows != 1)
    return emitError() << "a block of " << stringifyEncoding(encoding)
                       << " has 1 row, not " << blockRows;
  if (powerOfTwo)
    return emitError() << "pow2 rounds the input's scales, but "
                       << stringifyEncoding(encoding) << " has none";
  return success();
}

LogicalResult MeshAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                               int64_t tp, int64_t ep, DispatchMode) {
  if (tp < 1 || ep < 1 || tp > kMaxRanks / ep || tp * ep == 1)
    return emitError() << "a mesh has 2 to " << kMaxRanks
                       << " ranks, but tp is " << tp << " and ep is " << ep;
  return success();
}

MeshAttr MeshAttr::lookup(Operation *op) {
  if (!isa<FunctionOpInterface>(op))
    op = op->getParentOfType<FunctionOpInterface>();
  return op ? op->getAttrOfType<MeshAttr>(MoeDialect::kMeshAttr) : nullptr;
}

LogicalResult SplitAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                int64_t dim, int64_t size, Axis, int64_t parts,
                                bool once) {
  if (once && parts != 1)
    return emitError() << "what one rank holds whole has 1 part, not " << parts;
  if (dim < 0 || size < 1 || parts < 1 || size % parts != 0)
    return emitError() << "cannot take dimension " << dim << " of size " << size
                       << " as " << parts << " equal parts";
  return success();
}

//===----------------------------------------------------------------------===//
// Attributes on other dialects' ops
//===----------------------------------------------------------------------===//

/// Returns the value of a signless integer attribute, or -1 for any other.
static int64_t getCount(Attribute attr) {
  auto integer = dyn_cast<IntegerAttr>(attr);
  if (!integer || !integer.getType().isSignlessInteger())
    return -1;
  return integer.getValue().trySExtValue().value_or(-1);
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
  if (attr.getName() == kMeshAttr) {
    auto function = dyn_cast<FunctionOpInterface>(op);
    if (!function)
      return emitUnknownAttribute(op, attr, "anything but a function");
    if (!isa<MeshAttr>(attr.getValue()))
      return emitBadAttribute(op, attr, "a #moe.mesh");
    return op->hasAttr(kForwardAttr) ? success() : verifyDistribution(function);
  }
  if (attr.getName() == kForwardAttr || attr.getName() == kPrepareAttr ||
      attr.getName() == kMicroBatchesAttr) {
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
