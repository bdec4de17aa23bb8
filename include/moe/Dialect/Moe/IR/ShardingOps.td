//===- ShardingOps.td - Operations that span or tell apart ranks ----------===//

#ifndef MOE_DIALECT_MOE_IR_SHARDINGOPS_TD
#define MOE_DIALECT_MOE_IR_SHARDINGOPS_TD

include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "moe/Dialect/Moe/IR/MoeBase.td"
include "moe/Dialect/Moe/IR/MoeInterfaces.td"

class Moe_MeshOp<string mnemonic, list<Trait> traits = []>
    : Op<Moe_Dialect, mnemonic, traits> {
  let hasVerifier = 1;
}

defvar Moe_Elements = [Moe_Float, I32, I64];
def Moe_AnyRows : Moe_RowsOf<Moe_Elements>;
def Moe_Placement : StaticShapeTensorOf<[I32]>;

//===----------------------------------------------------------------------===//
// Ranks and their experts
//===----------------------------------------------------------------------===//

def Moe_RankOp : Moe_MeshOp<"rank", [Pure]> {
  let summary = "Gives this rank's index along an axis";
  let arguments = (ins Moe_Axis:$axis);
  let results = (outs Index:$result);
  let assemblyFormat = "$axis attr-dict";
}

def Moe_RankTokensOp : Moe_MeshOp<"rank_tokens", [Pure]> {
  let summary = "Gives the token count of each rank along an axis";
  let description = [{
    These are the counts that the caller passed. Every size that depends on
    another rank's tokens is computed from them, so a pass that cuts the tokens
    into parts replaces each result by that rank's count in the part.

    ```mlir
    %tokens:2 = moe.rank_tokens all : index, index
    ```
  }];
  let arguments = (ins Moe_Axis:$axis);
  let results = (outs Variadic<Index>:$counts);
  let builders = [OpBuilder<(ins "MeshAttr":$mesh, "Axis":$axis), [{
    build($_builder, $_state,
          SmallVector<Type>(mesh.getSize(axis), $_builder.getIndexType()),
          axis);
  }]>];
  let assemblyFormat = "$axis attr-dict `:` type($counts)";
}

def Moe_LocalIdsOp : Moe_MeshOp<"local_ids", [
    Pure, AllTypesMatch<["ids", "result"]>, Moe_RowsOp<["inferDistribution"]>]> {
  let summary = "Maps expert ids to this rank's own, or to -1";
  let description = [{
    Each rank has room for `n = ceil(experts / ep)` experts. The expert `e` is
    number `placement[e] % n` of the ranks whose index along `ep` is
    `placement[e] / n`. What is combined by these ids is partial over `ep`.

    ```mlir
    %local = moe.local_ids %ids, %placement : tensor<?x8xi32>, tensor<128xi32>
    ```
  }];
  let arguments = (ins Moe_RowsOf<[I32, I64]>:$ids, Moe_Placement:$placement);
  let results = (outs Moe_RowsOf<[I32, I64]>:$result);
  let assemblyFormat =
      "$ids `,` $placement attr-dict `:` type($ids) `,` type($placement)";
}

def Moe_DestinationsOp : Moe_MeshOp<"destinations", [
    Pure, Moe_RowsOp<["inferDistribution"]>]> {
  let summary = "Routes each token to the ranks that hold its experts";
  let description = [{
    The results are ids and weights for a dispatch over ranks. Slot `r` of a
    token is `r` if that rank holds a part of any of its experts, and otherwise
    -1. If `everywhere` is true, or without a placement, it is always `r`. The
    weights are 1.

    ```mlir
    %ranks, %ones = moe.destinations %ids or %everywhere
        placement(%placement : tensor<128xi32>)
        : tensor<?x8xi32> -> tensor<?x4xi32>, tensor<?x4xf32>
    ```
  }];
  let arguments = (ins
    Moe_RowsOf<[I32, I64]>:$ids, I1:$everywhere,
    Optional<Moe_Placement>:$placement);
  let results = (outs Moe_RowsOf<[I32]>:$ranks, Moe_RowsOf<[F32]>:$weights);
  let assemblyFormat = [{
    $ids `or` $everywhere
    (`placement` `(` $placement^ `:` type($placement) `)`)?
    attr-dict `:` type($ids) `->` type($ranks) `,` type($weights)
  }];
}

def Moe_ReorderOp : Moe_MeshOp<"reorder", [
    Pure, AllTypesMatch<["input", "result"]>,
    Moe_RowsOp<["inferDistribution"]>]> {
  let summary = "Copies tokens into rows, in the order of an existing plan";
  let description = [{
    This lets a token's ids and weights travel with it.

    ```mlir
    %id_rows = moe.reorder %ids by %plan : tensor<?x8xi32>, !moe.plan<4 of 4>
    ```
  }];
  let arguments = (ins Moe_AnyRows:$input, Moe_PlanType:$plan);
  let results = (outs Moe_AnyRows:$result);
  let assemblyFormat = [{
    $input `by` $plan attr-dict `:` type($input) `,` qualified(type($plan))
  }];
}

//===----------------------------------------------------------------------===//
// Collectives
//===----------------------------------------------------------------------===//

/// All ranks must run the same collectives in the same order. The write keeps
/// passes from dropping, merging or moving one.
class Moe_CollectiveOp<string mnemonic, list<Trait> traits = []>
    : Moe_MeshOp<mnemonic, traits # [
        MemoryEffects<[MemWrite]>, AllTypesMatch<["input", "result"]>,
        Moe_RowsOp<["getRowOrigin", "inferDistribution"]>]>;

def Moe_AllReduceOp : Moe_CollectiveOp<"all_reduce"> {
  let summary = "Completes a partial value, on every rank of an axis";
  let description = [{
    ```mlir
    %sum = moe.all_reduce all %partial : tensor<?x2048xbf16>
    ```
  }];
  let arguments = (ins Moe_Axis:$axis, RankedTensorOf<Moe_Elements>:$input);
  let results = (outs RankedTensorOf<Moe_Elements>:$result);
  let assemblyFormat = "$axis $input attr-dict `:` type($input)";
}

class Moe_TokenCollectiveOp<string mnemonic> : Moe_CollectiveOp<mnemonic> {
  let arguments = (ins
    Moe_Axis:$axis, Moe_AnyRows:$input, Variadic<Index>:$counts);
  let results = (outs Moe_AnyRows:$result);
  let assemblyFormat =
      "$axis $input ` ` `[` $counts `]` attr-dict `:` type($input)";
}

def Moe_AllGatherOp : Moe_TokenCollectiveOp<"all_gather"> {
  let summary = "Concatenates the tokens of the ranks of an axis";
  let description = [{
    `counts` holds each rank's row count.

    ```mlir
    %all = moe.all_gather all %x [%tokens#0, %tokens#1] : tensor<?x2048xbf16>
    ```
  }];
}

def Moe_ReduceScatterOp : Moe_TokenCollectiveOp<"reduce_scatter"> {
  let summary = "Completes gathered rows, and gives each rank its own";
  let description = [{
    ```mlir
    %own = moe.reduce_scatter all %partial [%tokens#0, %tokens#1]
        : tensor<?x2048xbf16>
    ```
  }];
}

def Moe_AllToAllOp : Moe_CollectiveOp<"all_to_all", [SameVariadicOperandSize]> {
  let summary = "Sends a run of rows to each rank, and takes one from each";
  let description = [{
    The runs lie one after another, in the order of the ranks. Rows after the
    last run are not sent.

    ```mlir
    %received = moe.all_to_all %rows send [%s0, %s1] receive [%r0, %r1]
        : tensor<?x2048xbf16>
    ```
  }];
  let arguments = (ins
    RankedTensorOf<Moe_Elements>:$input,
    Variadic<Index>:$send, Variadic<Index>:$receive);
  let results = (outs RankedTensorOf<Moe_Elements>:$result);
  let assemblyFormat = [{
    $input `send` ` ` `[` $send `]` `receive` ` ` `[` $receive `]` attr-dict `:`
    type($input)
  }];
}

//===----------------------------------------------------------------------===//
// On tensors or on buffers
//===----------------------------------------------------------------------===//

def Moe_Data
    : AnyTypeOf<[RankedTensorOf<Moe_Elements>, MemRefOf<Moe_Elements>],
                "tensor or buffer", "::mlir::ShapedType">;

def Moe_ReadCountsOp : Moe_MeshOp<"read_counts", [
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Brings a vector of counts to the host, and waits for it";
  let description = [{
    ```mlir
    %rows:2 = moe.read_counts %counts : tensor<2xi32> -> index, index
    ```
  }];
  let arguments = (ins Moe_Data:$input);
  let results = (outs Variadic<Index>:$counts);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($counts)";
}

def Moe_CommunicateOp : Moe_MeshOp<"communicate", [
    DestinationStyleOpInterface, Moe_RowsOp<["getRowOrigin"]>,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Any collective, in destination-passing style";
  let description = [{
    This is the form that both targets bufferize. `counts` holds the
    collective's counts: for `all_to_all` those sent, then those received.

    ```mlir
    moe.communicate all_gather all %x into %all [%n0, %n1]
        : (memref<?x64xf32>, memref<?x64xf32>, index, index) -> ()
    ```
  }];
  let arguments = (ins
    Moe_Collective:$kind, Moe_Axis:$axis, Moe_Data:$input, Moe_Data:$output,
    Variadic<Index>:$counts);
  let results = (outs Optional<AnyRankedTensor>:$result);
  let assemblyFormat = [{
    $kind $axis $input `into` $output (` ` `[` $counts^ `]`)? attr-dict `:`
    functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    ::mlir::MutableOperandRange getDpsInitsMutable() {
      return getOutputMutable();
    }
  }];
}

#endif // MOE_DIALECT_MOE_IR_SHARDINGOPS_TD
