//===- MoeInterfaces.td - Interfaces of the moe ops -----------------------===//

#ifndef MOE_DIALECT_MOE_IR_MOEINTERFACES_TD
#define MOE_DIALECT_MOE_IR_MOEINTERFACES_TD

include "mlir/IR/OpBase.td"

defvar Moe_Tensor = "::mlir::TypedValue<::mlir::RankedTensorType>";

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
