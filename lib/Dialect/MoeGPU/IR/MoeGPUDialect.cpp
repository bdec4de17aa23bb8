//===- MoeGPUDialect.cpp - The moe_gpu dialect and its attributes ---------===//

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectImplementation.h"
#include "moe/Dialect/MoeGPU/IR/MatmulGenerator.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::moegpu;

#include "moe/Dialect/MoeGPU/IR/MoeGPUDialect.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "moe/Dialect/MoeGPU/IR/MoeGPUAttrs.cpp.inc"

void MoeGPUDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "moe/Dialect/MoeGPU/IR/MoeGPUAttrs.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "moe/Dialect/MoeGPU/IR/MoeGPUOps.cpp.inc"
      >();
}

static const MatmulGenerator *findGenerator(MLIRContext *context,
                                            StringRef dialect) {
  return dyn_cast_if_present<MatmulGenerator>(
      context->getOrLoadDialect(dialect));
}

LogicalResult TargetAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 StringRef, int capability, int ptx, StringRef,
                                 bool, int sharedBytes, int l2Bytes,
                                 int multiprocessors, int bandwidth,
                                 int l2Bandwidth, int tensorRate,
                                 DictionaryAttr costs) {
  if (std::min({capability, ptx, sharedBytes, l2Bytes, multiprocessors,
                bandwidth, l2Bandwidth, tensorRate}) < 1)
    return emitError() << "a target's numbers must be positive";
  if (costs)
    for (NamedAttribute cost : costs)
      if (!isa<FloatAttr>(cost.getValue()))
        return emitError() << "the cost " << cost.getName() << " is no float";
  return success();
}

LogicalResult MoeGPUDialect::verifyOperationAttribute(Operation *op,
                                                      NamedAttribute named) {
  if (named.getName() != TargetAttr::kAttrName)
    return success();
  auto target = dyn_cast<TargetAttr>(named.getValue());
  if (!target || !isa<ModuleOp>(op))
    return op->emitOpError() << "has a " << named.getName()
                             << ", which must be a module's #moe_gpu.target";
  if (!findGenerator(getContext(), target.getTileDialect()))
    return op->emitOpError()
           << "has a target whose dialect '" << target.getTileDialect()
           << "' generates no matmuls";
  return success();
}

TargetAttr TargetAttr::lookup(Operation *op) {
  for (; op; op = op->getParentOp())
    if (auto target = op->getAttrOfType<TargetAttr>(kAttrName))
      return target;
  return nullptr;
}

TargetAttr TargetAttr::require(Operation *op) {
  TargetAttr target = lookup(op);
  if (!target)
    emitError(op->getLoc()) << "the module has no " << kAttrName
                            << ", which --convert-moe-to-moe-gpu gives it";
  return target;
}

const MatmulGenerator &TargetAttr::getGenerator() const {
  return *findGenerator(getContext(), getTileDialect());
}

LogicalResult
RowEncodingAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                        Type element, int64_t width, int group, bool,
                        bool shuffled) {
  if (!element.isBF16() && !element.isF16())
    return emitError() << "encodes " << element << ", not bf16 or f16";
  if (int unit = shuffled ? kRunLength : kVectorElements;
      width < 1 || width % unit != 0)
    return emitError() << "the width is " << width
                       << ", but must be a multiple of " << unit;
  if (group == 0 ? !shuffled
                 : group < moe::kMinBlockColumns || kLineBytes % group != 0)
    return emitError() << "a group has " << group
                       << " values, not 32, 64 or 128";
  return success();
}

RankedTensorType RowEncodingAttr::getRowsType() const {
  if (!isQuantized())
    return RankedTensorType::get({ShapedType::kDynamic, getWidth()},
                                 getElement());
  int64_t scales = padToLine(getPaddedWidth() / getGroup() * kScaleBytes);
  return RankedTensorType::get(
      {ShapedType::kDynamic, getPaddedWidth() + scales},
      Float8E4M3FNType::get(getContext()));
}
