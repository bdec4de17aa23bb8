//===- MoeOps.td - Operations of the moe dialect --------------------------===//

#ifndef MOE_DIALECT_MOE_IR_MOEOPS_TD
#define MOE_DIALECT_MOE_IR_MOEOPS_TD

include "mlir/IR/OpAsmInterface.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "moe/Dialect/Moe/IR/MoeBase.td"
include "moe/Dialect/Moe/IR/ShardingOps.td"

class Moe_Op<string mnemonic, list<Trait> traits = []>
    : Op<Moe_Dialect, mnemonic, traits # [Pure]> {
  let hasVerifier = 1;
}

defvar Moe_NamedResults =
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>;

//===----------------------------------------------------------------------===//
// Routing
//===----------------------------------------------------------------------===//

def Moe_RouteOp : Moe_Op<"route", [Moe_NamedResults]> {
  let summary = "Chooses experts and their weights for each token";
  let description = [{
    For each token:

    1. The score function turns its logits into *scores*.
    2. The *keys* are the scores plus `bias`, which therefore affects the choice
       and not the weights.
    3. With `groups`, only the experts of the kept groups are candidates.
    4. The `top` best candidates fill the slots, best first. Among experts as
       among groups, ties go to the lowest index and NaN ranks below every
       number, so the ids are always valid and distinct.
    5. The weights are the chosen experts' scores. `renormalize(epsilon)` divides
       them by their sum plus `epsilon`, or gives zeros where that is zero.

    The routed scale belongs to `moe.combine`.

    ```mlir
    %ids, %weights = moe.route sigmoid %logits top 8
        bias(%bias : tensor<256xf32>) groups <keep 4 of 8 by top 2>
        renormalize(1.0e-20)
        : tensor<?x256xf32> -> tensor<?x8xi32>, tensor<?x8xf32>
    ```
  }];
  let arguments = (ins
    Moe_Rows:$logits,
    Optional<Moe_WeightsOf<1>>:$bias,
    Moe_ScoreFunction:$score,
    I64Attr:$top_k,
    OptionalAttr<Moe_GroupsAttr>:$groups,
    OptionalAttr<F32Attr>:$renormalize);
  let results = (outs Moe_RowsOf<[I32, I64]>:$ids, Moe_RowsOf<[F32]>:$weights);
  let assemblyFormat = [{
    $score $logits `top` $top_k
    (`bias` `(` $bias^ `:` type($bias) `)`)?
    (`groups` $groups^)?
    (`renormalize` `(` $renormalize^ `)`)?
    attr-dict `:` type($logits) `->` type($ids) `,` type($weights)
  }];
  let extraClassDeclaration = [{
    int64_t getNumExperts() { return getWidth(getLogits()); }
  }];
  let hasCanonicalizeMethod = 1;
}

def Moe_DispatchOp : Moe_Op<"dispatch", [Moe_NamedResults]> {
  let summary = "Copies tokens into rows that are ordered by expert";
  let description = [{
    Gives one row for each slot of each token. The rows of expert 0 come first,
    then those of expert 1, and so on; the order within an expert is
    unspecified. A repeated id gets a row each time. A slot whose id is outside
    `[0, experts)` belongs to no expert: its row comes after all others, holds
    unspecified values from here on, and is never combined.

    ```mlir
    %rows, %plan = moe.dispatch %x, %ids
        : tensor<?x2048xbf16>, tensor<?x8xi32>
        -> tensor<?x2048xbf16>, !moe.plan<8 of 128>
    ```
  }];
  let arguments = (ins Moe_Rows:$input, Moe_RowsOf<[I32, I64]>:$ids);
  let results = (outs Moe_Rows:$rows, Moe_PlanType:$plan);
  let assemblyFormat = [{
    $input `,` $ids attr-dict `:` type($input) `,` type($ids)
    `->` type($rows) `,` qualified(type($plan))
  }];
}

def Moe_ExpertCountsOp : Moe_Op<"expert_counts", [Moe_NamedResults]> {
  let summary = "Gives the number of rows that each expert holds";
  let description = [{
    ```mlir
    %counts = moe.expert_counts %plan : !moe.plan<8 of 128> -> tensor<128xi32>
    ```
  }];
  let arguments = (ins Moe_PlanType:$plan);
  let results = (outs 1DTensorOf<[I32]>:$counts);
  let assemblyFormat =
      "$plan attr-dict `:` qualified(type($plan)) `->` type($counts)";
}

def Moe_CombineOp : Moe_Op<"combine"> {
  let summary = "Sums each token's expert rows, by their weights";
  let description = [{
    `result[t] = scale * (weights[t, 0] * row(t, 0) + weights[t, 1] * ...)`,
    summed in slot order and rounded once. A slot that belongs to no expert adds
    nothing, whatever its weight. This op alone applies the routed scale.

    ```mlir
    %routed = moe.combine %down, %weights by %plan scale 2.5
        : tensor<?x7168xbf16>, tensor<?x8xf32>, !moe.plan<8 of 256>
        -> tensor<?x7168xf32>
    ```
  }];
  let arguments = (ins
    Moe_Rows:$rows,
    Moe_Rows:$weights,
    Moe_PlanType:$plan,
    DefaultValuedAttr<F32Attr, "1.0f">:$scale);
  let results = (outs Moe_Rows:$result);
  let assemblyFormat = [{
    $rows `,` $weights `by` $plan (`scale` $scale^)? attr-dict `:` type($rows)
    `,` type($weights) `,` qualified(type($plan)) `->` type($result)
  }];
}

//===----------------------------------------------------------------------===//
// Matrix products
//===----------------------------------------------------------------------===//

def Moe_MatmulOp : Moe_Op<"matmul"> {
  let summary = "Multiplies every row by one matrix";
  let description = [{
    `result[r, n] = sum(input[r, k] * weights[n, k] for k)`: the weights lie as
    in a PyTorch `Linear`. This is the gate, and the shared experts.

    ```mlir
    %logits = moe.matmul %x, %gate
        : tensor<?x2048xbf16>, tensor<128x2048xbf16> -> tensor<?x128xf32>
    ```
  }];
  let arguments = (ins Moe_Rows:$input, Moe_WeightsOf<2>:$weights);
  let results = (outs Moe_Rows:$result);
  let assemblyFormat = [{
    $input `,` $weights attr-dict `:` type($input) `,` type($weights)
    `->` type($result)
  }];
}

def Moe_ExpertMatmulOp : Moe_Op<"expert_matmul"> {
  let summary = "Multiplies each row by its expert's matrix";
  let description = [{
    `result[r, n] = sum(input[r, k] * weights[e, n, k] for k)`, where `e` is the
    expert that holds row `r`. The weights of an expert without rows are not
    read.

    ```mlir
    %gate_up = moe.expert_matmul %rows, %w by %plan
        : tensor<?x2048xbf16>, tensor<128x1536x2048xbf16>, !moe.plan<8 of 128>
        -> tensor<?x1536xf32>
    ```
  }];
  let arguments = (ins
    Moe_Rows:$input, Moe_WeightsOf<3>:$weights, Moe_PlanType:$plan);
  let results = (outs Moe_Rows:$result);
  let assemblyFormat = [{
    $input `,` $weights `by` $plan attr-dict `:` type($input) `,` type($weights)
    `,` qualified(type($plan)) `->` type($result)
  }];
}

//===----------------------------------------------------------------------===//
// Elementwise functions
//===----------------------------------------------------------------------===//

class Moe_ScalarBodyOp<string mnemonic> : Moe_Op<mnemonic, [
    IsolatedFromAbove,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmBlockArgumentNames"]>]> {
  let results = (outs Moe_Rows:$result);
  let regions = (region SizedRegion<1>:$body);
  let hasRegionVerifier = 1;
}

def Moe_ActivationOp : Moe_ScalarBodyOp<"activation"> {
  let summary = "Applies an activation function, gated or not";
  let description = [{
    The body holds scalar `arith` and `math` ops, takes `f32` and yields `f32`.
    Without gating it maps each element. With gating the input is twice as wide
    as the result, and the body takes a gate and an up value: for column `c` of
    `n`, input columns `c` and `n + c` when `stacked`, and `2c` and `2c + 1` when
    `interleaved`.

    ```mlir
    %hidden = moe.activation stacked %gate_up
        : tensor<?x1536xf32> -> tensor<?x768xbf16> {
    ^bb0(%gate: f32, %up: f32):
      %tanh = math.tanh %gate : f32
      %product = arith.mulf %tanh, %up : f32
      moe.yield %product
    }
    ```
  }];
  let arguments = (ins Moe_Rows:$input, OptionalAttr<Moe_Gating>:$gating);
  let assemblyFormat = [{
    ($gating^)? $input attr-dict `:` type($input) `->` type($result) $body
  }];
  let hasCanonicalizeMethod = 1;
}

def Moe_ElementwiseOp : Moe_ScalarBodyOp<"elementwise"> {
  let summary = "Joins several values, element by element";
  let description = [{
    The body holds scalar `arith` and `math` ops, takes one `f32` for each input
    and yields `f32`. An input has the result's shape, or is a single column
    (`?x1`) or a vector with a value for each column, which are broadcast. At
    least one input has rows.

    ```mlir
    %output = moe.elementwise %routed, %shared
        : tensor<?x7168xf32>, tensor<?x7168xbf16> -> tensor<?x7168xbf16> {
    ^bb0(%a: f32, %b: f32):
      %sum = arith.addf %a, %b : f32
      moe.yield %sum
    }
    ```
  }];
  let arguments = (ins
    Variadic<AnyTypeOf<[Moe_Rows, Moe_WeightsOf<1>]>>:$inputs);
  let assemblyFormat = [{
    $inputs attr-dict `:` type($inputs) `->` type($result) $body
  }];
  let extraClassDeclaration = [{
    /// Returns the first input that has rows, or null in an invalid op.
    ::mlir::Value getFirstRowsInput();
  }];
  let hasCanonicalizer = 1;
}

def Moe_YieldOp : Moe_Op<"yield", [ReturnLike, Terminator]> {
  let summary = "Ends an elementwise body with its value";
  let arguments = (ins F32:$value);
  let assemblyFormat = "$value attr-dict";
  let hasVerifier = 0;
}

#endif // MOE_DIALECT_MOE_IR_MOEOPS_TD
