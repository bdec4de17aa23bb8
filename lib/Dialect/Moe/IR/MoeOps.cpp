//===- MoeOps.cpp - The generated part of the moe ops ---------------------===//

#include "mlir/IR/TypeUtilities.h"
#include "moe/Dialect/Moe/IR/Moe.h"

using namespace mlir;
using namespace mlir::moe;

/// The type of an optional operand, and the comma that follows it.
static ParseResult
parseTypeIfPresent(OpAsmParser &parser,
                   std::optional<OpAsmParser::UnresolvedOperand> operand,
                   Type &type) {
  return failure(operand && (parser.parseType(type) || parser.parseComma()));
}

static void printTypeIfPresent(OpAsmPrinter &printer, Operation *,
                               Value operand, Type type) {
  if (operand)
    printer << ' ' << type << ',';
}

#define GET_OP_CLASSES
#include "moe/Dialect/Moe/IR/MoeOps.cpp.inc"

LogicalResult moe::verifyRequiredOperands(Operation *op, size_t first,
                                          size_t last) {
  auto segments = op->getAttrOfType<DenseI32ArrayAttr>("operandSegmentSizes");
  for (auto [index, size] : llvm::enumerate(segments.asArrayRef()))
    if (size != 1 &&
        (index < first || index + last >= segments.asArrayRef().size()))
      return op->emitOpError() << "has " << size << " operands in segment "
                               << index << ", but needs 1";
  return success();
}
