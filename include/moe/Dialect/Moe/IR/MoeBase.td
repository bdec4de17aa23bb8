//===- MoeBase.td - The moe dialect, its types and attributes -------------===//

#ifndef MOE_DIALECT_MOE_IR_MOEBASE_TD
#define MOE_DIALECT_MOE_IR_MOEBASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Moe_Dialect : Dialect {
  let name = "moe";
  let cppNamespace = "::mlir::moe";
  let summary = "Mixture-of-Experts layers on tensors";
  let description = [{
    The ops have value semantics. The first dimension of an activation is
    dynamic and every other size is static. That dimension counts either
    *tokens*, or the *expert rows* of one plan: `moe.dispatch` goes from the
    first to the second, `moe.combine` goes back, and the verifier keeps the two
    apart.

    All arithmetic is in `f32`. A value is rounded only where an op's result
    type says so, whatever is fused with it, so a token's result depends neither
    on the schedule nor on the other tokens of its batch. Zero tokens is a valid
    input to every op.

    These attributes describe a layer to the tools:

    | Attribute | On | Meaning |
    |---|---|---|
    | `moe.version` | module | The version of this format. Absent means 1. |
    | `moe.layer` | function | The index of the layer in its model. |
    | `moe.name` | argument, result | Its name in the header and in files. |
    | `moe.checkpoint` | argument | The checkpoint tensors that fill a weight. |
    | `moe.forward` | function | The layer, once it works on buffers. |
    | `moe.prepare` | function | What fills the prepared weights. |

    `moe.checkpoint` lists tensors of equal shape, whose rows are concatenated.
    In their names, `{layer}` stands for the layer's index and `{expert}` for
    each index of the weight's first dimension.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::math::MathDialect"
  ];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t kFormatVersion = 1;
    static constexpr ::llvm::StringLiteral kVersionAttr = "moe.version";
    static constexpr ::llvm::StringLiteral kLayerAttr = "moe.layer";
    static constexpr ::llvm::StringLiteral kNameAttr = "moe.name";
    static constexpr ::llvm::StringLiteral kCheckpointAttr = "moe.checkpoint";
    static constexpr ::llvm::StringLiteral kForwardAttr = "moe.forward";
    static constexpr ::llvm::StringLiteral kPrepareAttr = "moe.prepare";
  }];
}

//===----------------------------------------------------------------------===//
// Types
//===----------------------------------------------------------------------===//

def Moe_PlanType : TypeDef<Moe_Dialect, "Plan"> {
  let mnemonic = "plan";
  let summary = "the order of dispatched rows";
  let description = [{
    Records which expert row each slot of each token went to, and how many rows
    each expert holds. `!moe.plan<8 of 128>` has 8 slots a token and 128 experts.
  }];
  let parameters = (ins "int64_t":$topK, "int64_t":$numExperts);
  let assemblyFormat = "`<` $topK `of` $numExperts `>`";
  let genVerifyDecl = 1;
}

def Moe_Float : AnyTypeOf<[BF16, F16, F32], "bf16, f16 or f32">;

class Moe_RowsOf<list<Type> elements> : RankedTensorOf<
    elements, [CPred<"::mlir::moe::isRowsType($_self)">],
    "matrix with a dynamic row count and a static, positive width,">;

class Moe_WeightsOf<int rank> : RankedTensorOf<
    [Moe_Float], [CPred<"::mlir::moe::isWeightsType($_self, " # rank # ")">],
    rank # "-D tensor with static, positive sizes,">;

def Moe_Rows : Moe_RowsOf<[Moe_Float]>;

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

def Moe_ScoreFunction : I32EnumAttr<"ScoreFunction", "logits to scores", [
  I32EnumAttrCase<"Softmax", 0, "softmax">,
  I32EnumAttrCase<"Sigmoid", 1, "sigmoid">
]> {
  let cppNamespace = "::mlir::moe";
}

def Moe_Gating : I32EnumAttr<"Gating", "where gate and up columns lie", [
  I32EnumAttrCase<"Stacked", 0, "stacked">,
  I32EnumAttrCase<"Interleaved", 1, "interleaved">
]> {
  let cppNamespace = "::mlir::moe";
}

def Moe_GroupsAttr : AttrDef<Moe_Dialect, "Groups"> {
  let mnemonic = "groups";
  let summary = "limits routing to the best groups of experts";
  let description = [{
    `<keep 4 of 8 by top 2>` splits the experts into 8 equal runs, scores each
    run by the sum of its 2 best keys, and keeps the best 4 runs.
  }];
  let parameters = (ins "int64_t":$keep, "int64_t":$count, "int64_t":$top);
  let assemblyFormat = "`<` `keep` $keep `of` $count `by` `top` $top `>`";
  let genVerifyDecl = 1;
}

#endif // MOE_DIALECT_MOE_IR_MOEBASE_TD
