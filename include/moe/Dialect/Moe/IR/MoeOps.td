//===- MoeOps.td - Operations of the moe dialect --------------------------===//

#ifndef MOE_DIALECT_MOE_IR_MOEOPS_TD
#define MOE_DIALECT_MOE_IR_MOEOPS_TD

include "mlir/IR/OpAsmInterface.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "moe/Dialect/Moe/IR/GradientOps.td"
include "moe/Dialect/Moe/IR/MoeBase.td"
include "moe/Dialect/Moe/IR/MoeInterfaces.td"
include "moe/Dialect/Moe/IR/ShardingOps.td"

defvar Moe_NamedResults =
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>;

//===----------------------------------------------------------------------===//
// Routing
//===----------------------------------------------------------------------===//

def Moe_RouteOp : Moe_Op<"route", [
    AttrSizedOperandSegments, Moe_NamedResults, Moe_RowsOp<["getRowOrigin"]>]> {
  let summary = "Chooses experts and their weights for each token";
  let description = [{
    For each token:

    1. The score function turns its logits into *scores*: `softmax`, `sigmoid`,
       or `sqrt_softplus`, which is `sqrt(log(1 + exp(x)))`.
    2. The *keys* are the scores plus `bias`, which therefore affects the choice
       and not the weights.
    3. With `groups`, only the experts of the kept groups are candidates.
    4. The `top` best candidates fill the slots, best first. Among experts as
       among groups, ties go to the lowest index and NaN ranks below every
       number, so the ids are always valid and distinct.
    5. The weights are the chosen experts' scores. `renormalize(epsilon)` divides
       them by their sum plus `epsilon`, or gives zeros where that is zero.
       `renormalize(epsilon clamp)` divides by the larger of the two instead.

    With `by_logits` the keys are the logits plus `bias`, and only the chosen
    logits are scored, so that a softmax is over the slots.

    `given` ids fill the slots in place of steps 2 to 4. One that is outside
    `[0, experts)` becomes -1, has weight 0 and counts in no sum.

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
    Optional<Moe_RowsOf<[I32, I64]>>:$given,
    Moe_ScoreFunction:$score,
    I64Attr:$top_k,
    OptionalAttr<Moe_GroupsAttr>:$groups,
    OptionalAttr<F32Attr>:$renormalize,
    UnitAttr:$clamp,
    UnitAttr:$by_logits);
  let results = (outs Moe_RowsOf<[I32, I64]>:$ids, Moe_RowsOf<[F32]>:$weights);
  let assemblyFormat = [{
    $score $logits `top` $top_k (`by_logits` $by_logits^)?
    (`given` `(` $given^ `:` type($given) `)`)?
    (`bias` `(` $bias^ `:` type($bias) `)`)?
    (`groups` $groups^)?
    (`renormalize` `(` $renormalize^ (`clamp` $clamp^)? `)`)?
    attr-dict `:` type($logits) `->` type($ids) `,` type($weights)
  }];
  let extraClassDeclaration = [{
    int64_t getNumExperts() { return getWidth(getLogits()); }
  }];
  let hasCanonicalizeMethod = 1;
}

def Moe_LookupOp : Moe_Op<"lookup", [Moe_RowsOp<["getRowOrigin"]>]> {
  let summary = "Takes each token's row of a table";
  let description = [{
    `result[t] = table[indices[t]]`. An index outside the table reads nothing
    and gives a row of -1. With a token's id as its index, this gives the ids of
    a layer whose experts are fixed for each word.

    ```mlir
    %fixed = moe.lookup %table[%input_ids]
        : tensor<129280x6xi64>, tensor<?xi32> -> tensor<?x6xi64>
    %ids, %weights = moe.route sqrt_softplus %logits top 6
        given(%fixed : tensor<?x6xi64>) renormalize(1.0e-20)
        : tensor<?x256xf32> -> tensor<?x6xi32>, tensor<?x6xf32>
    ```
  }];
  let arguments = (ins
    Moe_WeightsOf<2, [I32, I64]>:$table, 1DTensorOf<[I32, I64]>:$indices);
  let results = (outs Moe_RowsOf<[I32, I64]>:$result);
  let assemblyFormat = [{
    $table `[` $indices `]` attr-dict `:` type($table) `,` type($indices)
    `->` type($result)
  }];
}

def Moe_TokenFlags : 1DTensorOf<[I8]>;

def Moe_PaddingOp : Moe_Op<"padding", [Moe_RowsOp<["keepsTokensApart"]>]> {
  let summary = "Marks the tokens past a count that lies on the device";
  let description = [{
    `result[t]` is 1 if `t >= count[0]`, and otherwise 0, for each row of
    `tokens`. A graph that was captured for many tokens can then serve fewer.
    Chunks and micro-batches need `tokens` and `count` to be arguments of the
    layer.

    ```mlir
    %is_padding = moe.padding %x from %count
        : tensor<?x2048xbf16>, tensor<1xi32> -> tensor<?xi8>
    ```
  }];
  let arguments = (ins Moe_Rows:$tokens, Moe_WeightsOf<1, [I32]>:$count);
  let results = (outs Moe_TokenFlags:$result);
  let assemblyFormat = [{
    $tokens `from` $count attr-dict `:` type($tokens) `,` type($count)
    `->` type($result)
  }];
}

def Moe_MapIdsOp : Moe_Op<"map_ids", [
    AllTypesMatch<["ids", "result"]>, AttrSizedOperandSegments,
    Moe_RowsOpInterface]> {
  let summary = "Renumbers experts, and takes padding off them";
  let description = [{
    With `expert_map`, an id becomes `expert_map[id]`, or -1 if it is outside
    the map. An engine that shards a layer itself thus says which of its experts
    the weights hold, and where. Every id of a token whose `padding` is not zero
    becomes -1.

    On the GPU this happens within the kernel that orders the slots, and
    schedules are chosen for the share of them that stays.

    ```mlir
    %local = moe.map_ids %ids expert_map(%map : tensor<128xi32>)
        padding(%is_padding : tensor<?xi8>) : tensor<?x8xi32>
    ```
  }];
  let arguments = (ins
    Moe_RowsOf<[I32, I64]>:$ids,
    Optional<Moe_WeightsOf<1, [I32]>>:$expert_map,
    Optional<Moe_TokenFlags>:$padding);
  let results = (outs Moe_RowsOf<[I32, I64]>:$result);
  let assemblyFormat = [{
    $ids (`expert_map` `(` $expert_map^ `:` type($expert_map) `)`)?
    (`padding` `(` $padding^ `:` type($padding) `)`)? attr-dict `:` type($ids)
  }];
}

def Moe_DispatchOp : Moe_Op<"dispatch", [
    Moe_NamedResults, Moe_RowsOp<["getRowOrigin", "inferDistribution"]>]> {
  let summary = "Copies tokens into rows that are ordered by expert";
  let description = [{
    Gives one row for each slot of each token. The rows of expert 0 come first,
    then those of expert 1, and so on; the order within an expert is
    unspecified. A repeated id gets a row each time. A slot whose id is outside
    `[0, experts)` belongs to no expert: its row comes after all others, holds
    unspecified values from here on, and is never combined. So a route may have
    more ids than the plan has experts, for experts that compute nothing.

    With `weights`, a row is its token times its slot's weight. This is for a
    model that weights an expert's input rather than its output.

    ```mlir
    %rows, %plan = moe.dispatch %x, %ids
        : tensor<?x2048xbf16>, tensor<?x8xi32>
        -> tensor<?x2048xbf16>, !moe.plan<8 of 128>
    ```
  }];
  let arguments = (ins
    Moe_Rows:$input, Moe_RowsOf<[I32, I64]>:$ids, Optional<Moe_Rows>:$weights);
  let results = (outs Moe_Rows:$rows, Moe_PlanType:$plan);
  let assemblyFormat = [{
    $input `,` $ids (`weights` `(` $weights^ `:` type($weights) `)`)?
    attr-dict `:` type($input) `,` type($ids)
    `->` type($rows) `,` qualified(type($plan))
  }];
}

def Moe_ExpertCountsOp : Moe_Op<"expert_counts", [
    Moe_NamedResults, Moe_RowsOp<["inferDistribution"]>]> {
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

def Moe_ExpertLookupOp : Moe_Op<"expert_lookup", [
    Moe_RowsOp<["inferDistribution"]>]> {
  let summary = "Gives each expert row its expert's row of a table";
  let description = [{
    `result[r] = table[e]`, where `e` is the expert that holds row `r`. Ops on
    expert rows thus get a weight for each expert, as a norm after each expert
    needs. Over `ep`, the table is shared out with the experts.

    ```mlir
    %gains = moe.expert_lookup %table by %plan
        : tensor<128x2048xbf16>, !moe.plan<8 of 128> -> tensor<?x2048xbf16>
    ```
  }];
  let arguments = (ins
    Moe_WeightsOf<2, [Moe_Float, I32]>:$table, Moe_PlanType:$plan);
  let results = (outs Moe_RowsOf<[Moe_Float, I32]>:$result);
  let assemblyFormat = [{
    $table `by` $plan attr-dict `:` type($table) `,` qualified(type($plan))
    `->` type($result)
  }];
}

def Moe_CombineOp : Moe_Op<"combine", [
    Moe_RowsOp<["getRowOrigin", "inferDistribution"]>]> {
  let summary = "Sums each token's expert rows, by their weights";
  let description = [{
    `result[t] = scale * (weights[t, 0] * row(t, 0) + weights[t, 1] * ...)`,
    summed in slot order and rounded once. A slot that belongs to no expert adds
    nothing, whatever its weight. Without weights, each is 1. This op alone
    applies the routed scale.

    ```mlir
    %routed = moe.combine %down, %weights by %plan scale 2.5
        : tensor<?x7168xbf16>, tensor<?x8xf32>, !moe.plan<8 of 256>
        -> tensor<?x7168xf32>
    ```
  }];
  let arguments = (ins
    Moe_Rows:$rows,
    Optional<Moe_Rows>:$weights,
    Moe_PlanType:$plan,
    DefaultValuedAttr<F32Attr, "1.0f">:$scale);
  let results = (outs Moe_Rows:$result);
  let assemblyFormat = [{
    $rows (`,` $weights^)? `by` $plan (`scale` $scale^)? attr-dict `:`
    type($rows) `,` `` custom<TypeIfPresent>(ref($weights), type($weights))
    qualified(type($plan)) `->` type($result)
  }];
}

//===----------------------------------------------------------------------===//
// Matrix products
//===----------------------------------------------------------------------===//

class Moe_ProductOp<string mnemonic, int rank, dag plan = (ins)>
    : Moe_Op<mnemonic, [
        AttrSizedOperandSegments, Moe_MatmulOpInterface,
        Moe_RowsOp<["getLinearity", "inferDistribution"]>]> {
  let arguments = !con(
    (ins Moe_Rows:$input,
         Moe_WeightsOf<rank, [Moe_Float, F8E4M3FN, I8]>:$weights),
    plan,
    (ins Variadic<AnyStaticShapeTensor>:$scale_levels,
         Optional<Moe_WeightsOf<1, [F32]>>:$input_scale,
         Optional<Moe_WeightsOf<!sub(rank, 1)>>:$bias,
         OptionalAttr<Moe_FormatAttr>:$format,
         UnitAttr:$transposed));
  let results = (outs Moe_Rows:$result);
  let extraClassDeclaration = [{
    TypedValue<RankedTensorType> getScaleLevel(size_t level) {
      if (level >= getScaleLevels().size())
        return nullptr;
      return cast<TypedValue<RankedTensorType>>(getScaleLevels()[level]);
    }
    TypedValue<RankedTensorType> getScales() { return getScaleLevel(0); }
    TypedValue<RankedTensorType> getChannelScales() { return getScaleLevel(1); }
  }];
}

defvar Moe_ProductParts = [{
  (`transposed` $transposed^)?
  (`format` $format^)?
  (`scales` `(` $scale_levels^ `:` type($scale_levels) `)`)?
  (`input_scale` `(` $input_scale^ `:` type($input_scale) `)`)?
  (`bias` `(` $bias^ `:` type($bias) `)`)?
  attr-dict `:` type($input) `,` type($weights)
}];

def Moe_MatmulOp : Moe_ProductOp<"matmul", 2> {
  let summary = "Multiplies every row by one matrix";
  let description = [{
    `result[r, n] = sum(input[r, k] * weights[n, k] for k)`: the weights lie as
    in a PyTorch `Linear`. This is the gate, and the shared experts.

    - Quantised weights have a `#moe.format` and one or two tensors of `scales`.
      If the input is quantised, an `input_scale` of one element is its static
      scale.
    - `transposed` weights lie as `[k, n]`. Their format describes them as they
      lie, so a backward pass takes the forward pass's tensors. Each weight is
      then rounded to the input's type, and the input is never quantised.
    - `bias[n]` is added to the sum before it is rounded.

    ```mlir
    %logits = moe.matmul %x, %gate
        : tensor<?x2048xbf16>, tensor<128x2048xbf16> -> tensor<?x128xf32>
    ```
  }];
  let assemblyFormat = !strconcat(
      "$input `,` $weights", Moe_ProductParts, "`->` type($result)");
  let builders = [OpBuilder<(ins
      "Type":$result, "Value":$input, "Value":$weights), [{
    build($_builder, $_state, result, input, weights, /*scale_levels=*/{},
          /*input_scale=*/nullptr, /*bias=*/nullptr, /*format=*/nullptr);
  }]>];
}

def Moe_ExpertMatmulOp
    : Moe_ProductOp<"expert_matmul", 3, (ins Moe_PlanType:$plan)> {
  let summary = "Multiplies each row by its expert's matrix";
  let description = [{
    `result[r, n] = sum(input[r, k] * weights[e, n, k] for k)`, where `e` is the
    expert that holds row `r`. The weights of an expert without rows are not
    read. The optional parts are those of `moe.matmul`; `scales` and `bias` have
    a first dimension for the experts too.

    ```mlir
    %gate_up = moe.expert_matmul %rows, %w by %plan
        : tensor<?x2048xbf16>, tensor<128x1536x2048xbf16>, !moe.plan<8 of 128>
        -> tensor<?x1536xf32>
    %down = moe.expert_matmul %hidden, %w8 by %plan
        format <e4m3 block 128 x 128> scales(%s : tensor<128x16x6xf32>)
        bias(%b : tensor<128x2048xbf16>)
        : tensor<?x768xbf16>, tensor<128x2048x768xf8E4M3FN>, !moe.plan<8 of 128>
        -> tensor<?x2048xbf16>
    ```
  }];
  let assemblyFormat = !strconcat(
      "$input `,` $weights `by` $plan", Moe_ProductParts,
      "`,` qualified(type($plan)) `->` type($result)");
}

//===----------------------------------------------------------------------===//
// Elementwise functions
//===----------------------------------------------------------------------===//

class Moe_ScalarBodyOp<string mnemonic> : Moe_Op<mnemonic, [
    IsolatedFromAbove, Moe_HasScalarBody, Moe_RowsOp<["getColumnUse"]>,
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
  let hasCanonicalizer = 1;
}

def Moe_YieldOp : Moe_Op<"yield", [ReturnLike, Terminator]> {
  let summary = "Ends an elementwise body with its value";
  let arguments = (ins F32:$value);
  let assemblyFormat = "$value attr-dict";
}

#endif // MOE_DIALECT_MOE_IR_MOEOPS_TD
