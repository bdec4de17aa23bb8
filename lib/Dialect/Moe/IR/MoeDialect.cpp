//===- MoeDialect.cpp - The moe dialect, its types and attributes ---------===//

#include "Version.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Transforms/InliningUtils.h"
#include "moe/Dialect/Moe/IR/Moe.h"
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

namespace {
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
  attachRowsModels();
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
  EncodingTraits traits = describe(encoding);
  if (blockRows != 1 && !traits.isNative())
    return emitError() << "a block of " << stringifyEncoding(encoding)
                       << " has 1 row, not " << blockRows;
  if (powerOfTwo && traits.input == InputQuantization::None)
    return emitError() << "pow2 rounds the input's scales, but "
                       << stringifyEncoding(encoding) << " has none";
  return success();
}

Type FormatAttr::getStorageType() const {
  if (getTraits().code == Code::E4M3)
    return Float8E4M3FNType::get(getContext());
  return IntegerType::get(getContext(), 8);
}

Type FormatAttr::getScaleType(Type input) const {
  switch (getTraits().scaleType) {
  case ScaleType::F32:
    return Float32Type::get(getContext());
  case ScaleType::E8M0:
    return Float8E8M0FNUType::get(getContext());
  case ScaleType::E4M3:
    return Float8E4M3FNType::get(getContext());
  case ScaleType::OfInput:
    return input;
  }
  llvm_unreachable("unknown type of scales");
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
