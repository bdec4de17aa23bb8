//===- ElementwiseOps.cpp - Ops with a scalar body ------------------------===//

#include "VerifyEqual.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "moe/Dialect/Moe/IR/Moe.h"

using namespace mlir;
using namespace mlir::moe;

LogicalResult moe::verifyScalarBody(Region &body, unsigned numArguments) {
  Operation *owner = body.getParentOp();
  Block &block = body.front();
  if (failed(verifyEqual(owner, "the body's argument count",
                         block.getNumArguments(),
                         "the number of values it maps", numArguments)))
    return failure();
  for (BlockArgument argument : block.getArguments())
    if (!argument.getType().isF32())
      return owner->emitOpError()
             << "body argument " << argument.getArgNumber() << " is "
             << argument.getType() << ", but bodies compute in 'f32'";
  if (!isa<YieldOp>(block.back()))
    return owner->emitOpError()
           << "the body ends with " << block.back().getName()
           << ", but must end with moe.yield";
  for (Operation &op : block.without_terminator()) {
    if (!isa_and_present<arith::ArithDialect, math::MathDialect>(
            op.getDialect()))
      return op.emitOpError()
             << "is not allowed in the body of " << owner->getName()
             << ": only arith and math are";
    for (Type type : op.getResultTypes())
      if (!type.isIntOrFloat())
        return op.emitOpError()
               << "gives " << type << ", but the body of " << owner->getName()
               << " holds only integers and floats";
  }
  return success();
}

LogicalResult ActivationOp::verify() {
  uint64_t width = getWidth(getResult());
  return verifyEqual<uint64_t>(*this, "the input's width", getWidth(getInput()),
                               getGating() ? "twice the result's width"
                                           : "the result's width",
                               getGating() ? 2 * width : width);
}

LogicalResult ActivationOp::verifyRegions() {
  return verifyScalarBody(getBody(), getGating() ? 2 : 1);
}

void ActivationOp::getAsmBlockArgumentNames(Region &body,
                                            OpAsmSetValueNameFn setName) {
  if (body.getNumArguments() == 2) {
    setName(body.getArgument(0), "gate");
    setName(body.getArgument(1), "up");
  } else if (body.getNumArguments() == 1) {
    setName(body.getArgument(0), "in");
  }
}

ColumnUse ActivationOp::getColumnUse(OpOperand &) {
  return getGating() == Gating::Stacked ? ColumnUse::Stacked : ColumnUse::Same;
}

ColumnUse ElementwiseOp::getColumnUse(OpOperand &input) {
  return getWidth(input.get()) == getWidth(getResult()) ? ColumnUse::Same
                                                        : ColumnUse::Broadcast;
}

LogicalResult ElementwiseOp::verify() {
  Value rows = RowOrigin::getDefault(*this).source;
  if (!rows)
    return emitOpError() << "needs an input that has rows";
  std::optional<RowSpace> space = getRowSpace(rows);
  for (auto [index, input] : llvm::enumerate(getInputs())) {
    std::string name = "input " + std::to_string(index);
    bool hasRows = isRowsType(input.getType());
    bool isColumn = hasRows && getWidth(input) == 1;
    if (!isColumn &&
        failed(verifyEqual(*this, "the width of " + name, getWidth(input),
                           "the result's width", getWidth(getResult()))))
      return failure();
    if (hasRows && space && failed(verifyRowSpace(*this, name, input, *space)))
      return failure();
  }
  return success();
}

LogicalResult ElementwiseOp::verifyRegions() {
  return verifyScalarBody(getBody(), getInputs().size());
}

void ElementwiseOp::getAsmBlockArgumentNames(Region &body,
                                             OpAsmSetValueNameFn setName) {
  for (BlockArgument argument : body.getArguments())
    setName(argument, "in");
}

LogicalResult YieldOp::verify() {
  Operation *parent = (*this)->getParentOp();
  if (!parent->hasTrait<HasScalarBody>())
    return emitOpError() << "ends an elementwise body, not a region of '"
                         << parent->getName() << "'";
  return success();
}
