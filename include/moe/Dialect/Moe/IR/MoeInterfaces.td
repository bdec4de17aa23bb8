//===- MoeInterfaces.td - Interfaces of the moe ops -----------------------===//

#ifndef MOE_DIALECT_MOE_IR_MOEINTERFACES_TD
#define MOE_DIALECT_MOE_IR_MOEINTERFACES_TD

include "mlir/IR/OpBase.td"

defvar Moe_Tensor = "::mlir::TypedValue<::mlir::RankedTensorType>";

def Moe_RowsOpInterface : OpInterface<"RowsOpInterface"> {
  let cppNamespace = "::mlir::moe";
  let description = [{
    All that the verifiers, sharding, chunking and micro-batching know of an op.
    The defaults suit a non-linear function of each whole row, so such an op
    needs only to name this interface. Ops of `linalg`, `tensor` and `arith`
    have external models.
  }];
  let methods = [
    InterfaceMethod<"Says where the rows of a result come from.",
      "::mlir::moe::RowOrigin", "getRowOrigin",
      (ins "::mlir::OpResult":$result), "",
      "return ::mlir::moe::RowOrigin::getDefault($_op);">,
    InterfaceMethod<[{
        Returns true if the op gives the same rows when it runs once for each
        part of the tokens.
      }], "bool", "keepsTokensApart", (ins), "", "return true;">,
    InterfaceMethod<"Says which columns of an operand a result's column reads.",
      "::mlir::moe::ColumnUse", "getColumnUse",
      (ins "::mlir::OpOperand &":$operand), "",
      "return ::mlir::moe::ColumnUse::Whole;">,
    InterfaceMethod<"Says whether the op commutes with a sum of these operands.",
      "::mlir::moe::Linearity", "getLinearity",
      (ins "::llvm::function_ref<bool(::mlir::OpOperand &)>":$isVariable), "",
      "return ::mlir::moe::Linearity::getDefault($_op, isVariable);">,
    InterfaceMethod<[{
        Sets how the results are spread over the ranks, or emits an error if the
        operands' spread does not suit the op.
      }], "::llvm::LogicalResult", "inferDistribution",
      (ins "::mlir::moe::DistributionAnalysis &":$analysis), "",
      "return analysis.visitRowwise($_op);">
  ];
}

/// The interface, with these methods defined by the op.
class Moe_RowsOp<list<string> methods>
    : DeclareOpInterfaceMethods<Moe_RowsOpInterface, methods>;

def Moe_MatmulOpInterface : OpInterface<"MatmulOpInterface"> {
  let cppNamespace = "::mlir::moe";
  let description = [{
    A product of rows of K columns with N x K matrices. A part that the op lacks
    is null.
  }];
  let methods = [
    InterfaceMethod<"Returns the rows.", Moe_Tensor, "getInput">,
    InterfaceMethod<"Returns the matrices.", Moe_Tensor, "getWeights">,
    InterfaceMethod<"Returns the weights' scales.", Moe_Tensor, "getScales">,
    InterfaceMethod<"Returns the second level of scales.", Moe_Tensor,
                    "getChannelScales">,
    InterfaceMethod<"Returns all scales.", "::mlir::OperandRange",
                    "getScaleLevels">,
    InterfaceMethod<"Returns the input's static scale.", Moe_Tensor,
                    "getInputScale">,
    InterfaceMethod<"Returns what is added to the sums.", Moe_Tensor,
                    "getBias">,
    InterfaceMethod<"Returns how the weights are quantised.",
                    "::mlir::moe::FormatAttr", "getFormatAttr">,
    InterfaceMethod<"Sets how the weights are quantised.", "void",
                    "setFormatAttr", (ins "::mlir::moe::FormatAttr":$format)>,
    InterfaceMethod<"Returns true if a matrix lies as K x N.", "bool",
                    "getTransposed">
  ];
}

#endif // MOE_DIALECT_MOE_IR_MOEINTERFACES_TD
