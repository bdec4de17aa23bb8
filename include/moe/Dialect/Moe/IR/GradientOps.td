//===- GradientOps.td - Operations that a backward pass needs -------------===//

#ifndef MOE_DIALECT_MOE_IR_GRADIENTOPS_TD
#define MOE_DIALECT_MOE_IR_GRADIENTOPS_TD

include "moe/Dialect/Moe/IR/MoeBase.td"
include "moe/Dialect/Moe/IR/MoeInterfaces.td"

def Moe_OuterProductOp : Moe_Op<"outer_product", [Moe_RowsOpInterface]> {
  let summary = "Sums the outer products of rows, as a weight's gradient does";
  let description = [{
    `result[m, n] = sum(lhs[r, m] * rhs[r, n] for r)`, rounded once. The order
    of the sum is the same in every call with the same ids.

    Expert rows need their `plan`, and those of no expert count in no sum. A
    result of rank 3 has a matrix for each expert, which is zero if the expert
    has no rows.

    ```mlir
    %grad = moe.outer_product %grad_gate_up, %rows by %plan : !moe.plan<8 of 128>
        : tensor<?x1536xbf16>, tensor<?x2048xbf16> -> tensor<128x1536x2048xbf16>
    ```
  }];
  let arguments = (ins Moe_Rows:$lhs, Moe_Rows:$rhs, Optional<Moe_PlanType>:$plan);
  let results = (outs AnyTypeOf<[Moe_WeightsOf<2>, Moe_WeightsOf<3>],
                                "matrix or matrices", "::mlir::RankedTensorType">:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs (`by` $plan^ `:` qualified(type($plan)))? attr-dict `:`
    type($lhs) `,` type($rhs) `->` type($result)
  }];
}

/// An op that moves values between tokens and the expert rows of a plan.
class Moe_SlotOp<string mnemonic, Type from, Type to, list<string> methods>
    : Moe_Op<mnemonic, [AllElementTypesMatch<["input", "result"]>,
                        Moe_RowsOp<methods>]> {
  let arguments = (ins from:$input, Moe_PlanType:$plan);
  let results = (outs to:$result);
  let assemblyFormat = [{
    $input `by` $plan attr-dict `:` type($input) `,` qualified(type($plan))
    `->` type($result)
  }];
}

def Moe_SlotsToRowsOp : Moe_SlotOp<"slots_to_rows", Moe_Rows, Moe_Rows, []> {
  let summary = "Gives each expert row the value of its slot";
  let description = [{
    ```mlir
    %column = moe.slots_to_rows %weights by %plan
        : tensor<?x8xf32>, !moe.plan<8 of 128> -> tensor<?x1xf32>
    ```
  }];
}

def Moe_RowsToSlotsOp
    : Moe_SlotOp<"rows_to_slots", Moe_Rows, Moe_Rows, ["getRowOrigin"]> {
  let summary = "Gives each slot the value of its expert row, or zero";
  let description = [{
    ```mlir
    %weights = moe.rows_to_slots %column by %plan
        : tensor<?x1xf32>, !moe.plan<8 of 128> -> tensor<?x8xf32>
    ```
  }];
}

def Moe_SavedRows : 3DTensorOf<[Moe_Float]>;

def Moe_SaveRowsOp : Moe_SlotOp<"save_rows", Moe_Rows, Moe_SavedRows,
                                ["getRowOrigin", "keepsTokensApart"]> {
  let summary = "Views expert rows as a tensor that a layer can return";
  let description = [{
    The result has top-k rows for each token, but they stay in the plan's order.
    Only `moe.restore_rows` can read it, by a plan that is made of the same ids.
    A layer that has either op cannot be cut into parts.

    ```mlir
    %saved = moe.save_rows %gate by %plan
        : tensor<?x768xbf16>, !moe.plan<8 of 128> -> tensor<?x8x768xbf16>
    ```
  }];
}

def Moe_RestoreRowsOp : Moe_SlotOp<"restore_rows", Moe_SavedRows, Moe_Rows,
                                   ["keepsTokensApart"]> {
  let summary = "Undoes `moe.save_rows`";
}

#endif // MOE_DIALECT_MOE_IR_GRADIENTOPS_TD
