//===- MoeBase.td - The moe dialect, its types and attributes -------------===//

#ifndef MOE_DIALECT_MOE_IR_MOEBASE_TD
#define MOE_DIALECT_MOE_IR_MOEBASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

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
    | `moe.model_types` | function | The `model_type`s whose checkpoints may fill it. |
    | `moe.config` | function | What a checkpoint's config must say of the layer. |
    | `moe.foreign_tensors` | function | Tensors that only other models' checkpoints hold. |
    | `moe.name` | argument, result | Its name in the header and in files. |
    | `moe.checkpoint` | argument | The checkpoint tensors that fill a weight. |
    | `moe.alternatives` | argument | Other tensors, for a checkpoint that lacks those. |
    | `moe.transposed` | argument | The checkpoint's tensors are transposed. |
    | `moe.conversion` | argument | How a quantiser's tensors become it. |
    | `moe.largest` | argument | It is the largest of that many experts' scales. |
    | `moe.repeat` | argument | How often each checkpoint element is repeated. |
    | `moe.remainder_of` | argument | It is what rounding takes from that weight. |
    | `moe.mesh` | function | The ranks that run it together. |
    | `moe.shard` | argument | The `#moe.split`s that make it a shard of a weight. |
    | `moe.placement` | argument | It is the map from experts to ranks. |
    | `moe.partial` | result | The caller has yet to sum it over all ranks. |
    | `moe.divisor` | result | It is the layer's result divided by this. |
    | `moe.saved` | result | It is there only for the backward pass. |
    | `moe.backward` | function | It is the backward pass of a layer. |
    | `moe.forward` | function | The layer, once it works on buffers. |
    | `moe.micro_batches` | function | Its tokens are in parts that may overlap. |

    `moe.checkpoint` lists tensors of equal shape, whose rows are concatenated.
    In their names, `{layer}` stands for the layer's index and `{expert}` for
    each index of the weight's first dimension, and `{a|b}` for either text.

    `moe.repeat` has a factor for each dimension. Within each checkpoint tensor,
    index `i` of the whole weight takes the checkpoint's `i / factor`, and what
    is left over is cropped. This gives a product finer blocks of scales than
    its checkpoint has. It applies before the splits of `moe.shard`.

    In a function with a mesh, a value is *partial* over an axis if only its sum
    over that axis means anything, and otherwise *complete*. The verifier works
    this out from the weights' shards. It refuses to reduce a complete value, to
    add a partial one to a complete one, to apply a non-linear op to a partial
    one, and to return one that is not declared. A backward pass is derived from
    a function that has passed this check, and is exempt from it.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect", "::mlir::tensor::TensorDialect"
  ];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let extraClassDeclaration = [{
    /// Gives ops of other dialects the `RowsOpInterface`.
    void attachRowsModels();

    static constexpr int64_t kFormatVersion = 2;
    static constexpr ::llvm::StringLiteral kVersionAttr = "moe.version";
    static constexpr ::llvm::StringLiteral kLayerAttr = "moe.layer";
    static constexpr ::llvm::StringLiteral kNameAttr = "moe.name";
    static constexpr ::llvm::StringLiteral kCheckpointAttr = "moe.checkpoint";
    static constexpr ::llvm::StringLiteral kRepeatAttr = "moe.repeat";
    static constexpr ::llvm::StringLiteral kMeshAttr = "moe.mesh";
    static constexpr ::llvm::StringLiteral kShardAttr = "moe.shard";
    static constexpr ::llvm::StringLiteral kPlacementAttr = "moe.placement";
    static constexpr ::llvm::StringLiteral kPartialAttr = "moe.partial";
    static constexpr ::llvm::StringLiteral kDivisorAttr = "moe.divisor";
    static constexpr ::llvm::StringLiteral kForwardAttr = "moe.forward";
    static constexpr ::llvm::StringLiteral kMicroBatchesAttr =
        "moe.micro_batches";
    static constexpr ::llvm::StringLiteral kSavedAttr = "moe.saved";
    static constexpr ::llvm::StringLiteral kBackwardAttr = "moe.backward";
  }];
}

class Moe_Op<string mnemonic, list<Trait> traits = []>
    : Op<Moe_Dialect, mnemonic, traits # [Pure]> {
  let hasVerifier = 1;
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

class Moe_WeightsOf<int rank, list<Type> elements = [Moe_Float]>
    : RankedTensorOf<
    elements, [CPred<"::mlir::moe::isWeightsType($_self, " # rank # ")">],
    rank # "-D tensor with static, positive sizes,">;

def Moe_Rows : Moe_RowsOf<[Moe_Float]>;

def Moe_HasScalarBody : NativeOpTrait<"HasScalarBody"> {
  let cppNamespace = "::mlir::moe";
}

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

def Moe_ScoreFunction : I32EnumAttr<"ScoreFunction", "logits to scores", [
  I32EnumAttrCase<"Softmax", 0, "softmax">,
  I32EnumAttrCase<"Sigmoid", 1, "sigmoid">,
  I32EnumAttrCase<"SqrtSoftplus", 2, "sqrt_softplus">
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
  let extraClassDeclaration = [{
    /// Emits an error at `op` unless it can route so among that many experts.
    ::llvm::LogicalResult verifyFor(::mlir::Operation *op, int64_t experts,
                                    int64_t topK) const;
  }];
}

def Moe_Encoding : I32EnumAttr<"Encoding", "how a weight is stored", [
  I32EnumAttrCase<"E4M3", 0, "e4m3">,
  I32EnumAttrCase<"E2M1", 1, "e2m1">,
  I32EnumAttrCase<"Int4", 2, "int4">,
  I32EnumAttrCase<"NVFP4", 3, "nvfp4">,
  I32EnumAttrCase<"UInt4", 4, "uint4">,
  I32EnumAttrCase<"Int8", 5, "int8">,
  I32EnumAttrCase<"E4M3A16", 6, "e4m3_a16">,
  I32EnumAttrCase<"Int4A8", 7, "int4_a8">
]> {
  let cppNamespace = "::mlir::moe";
}

def Moe_FormatAttr : AttrDef<Moe_Dialect, "Format"> {
  let mnemonic = "format";
  let summary = "how the weights of a product are quantised";
  let description = [{
    Under `<e4m3 block R x C>`, weight `(n, k)` of an N x K matrix has the scale
    `(n / R, k / C)`. `C` is a power of two from 32 up, or is K. One scale for
    each channel is `block 1 x K`, and one for the matrix `block N x K`.

    | Encoding | Weights | Scales | Input |
    |---|---|---|---|
    | `e4m3` | `f8E4M3FN` | `f32` | Quantised to e4m3 |
    | `e4m3_a16` | `f8E4M3FN` | The input's type | As it is |
    | `e2m1` (MXFP4) | Two in an `i8` | `f8E8M0FNU` | As it is |
    | `nvfp4` | As `e2m1` | `f8E4M3FN`, and then an `f32` for each row | As it is |
    | `int4` | Two in an `i8`, each `q + 8` | The input's type | As it is |
    | `int4_a8` | As `int4` | `f32` | Quantised to e4m3 |
    | `uint4` | Two in an `i8`, each `q + zero` | The input's type, in pairs | As it is |
    | `int8` | An `i8` with the bits of `q + 128` | The input's type | As it is |

    Where the input stays as it is, a weight is its value times its block's
    scale, rounded to the input's type. In all but `e4m3`, K is a multiple of 32
    and `R` is 1. An even `k` lies in the low half of its byte. The scales of
    `uint4` have a last dimension of 2: a scale, then a zero point from 0 to 15.
    Under `nvfp4`, `C` may be 16, and a second tensor of N scales multiplies the
    sums, before any bias.

    A product that quantises takes its input in groups of 128 columns, or of `C`
    where that is less than both 128 and K. Each group of each row has the scale
    `max(largest magnitude, 1e-10) / 448`, which `pow2` rounds up to a power of
    two. An element becomes `x * (1 / scale)`, rounded to the nearest even e4m3
    and saturated. Each group's sum is multiplied by `input scale * weight
    scale`, and these terms are added in `f32`, in order.

    With a static `input_scale`, a group's scale is that one, halved for as long
    as it stays at least the dynamic one. Values then round and saturate as they
    do under the static scale, but a small group does not underflow.
  }];
  let parameters = (ins
    EnumParameter<Moe_Encoding>:$encoding,
    "int64_t":$blockRows, "int64_t":$blockColumns,
    DefaultValuedParameter<"bool", "false">:$powerOfTwo);
  let assemblyFormat = [{
    `<` $encoding `block` $blockRows `x` $blockColumns
    (`pow2` `` custom<Flag>($powerOfTwo)^)? `>`
  }];
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t kMinBlockColumns = moe::kMinBlockColumns;
    static constexpr int64_t kMaxGroupSize = 128;
    /// The largest e4m3, and the least magnitude that sets an input's scale.
    static constexpr float kMaxE4M3 = 448;
    static constexpr float kMinMagnitude = 1e-10F;

    EncodingTraits getTraits() const { return describe(getEncoding()); }
    bool quantizesInput() const {
      return getTraits().input != InputQuantization::None;
    }
    bool hasZeroPoints() const { return getTraits().extra == Extra::ZeroPoints; }
    bool hasChannelScales() const {
      return getTraits().extra == Extra::ChannelScales;
    }
    /// Returns the number of weights in one element of their tensor.
    int64_t getPacking() const { return 8 / getTraits().bits; }
    /// These return the element types of the weights' tensor and of the scales'.
    ::mlir::Type getStorageType() const;
    ::mlir::Type getScaleType(::mlir::Type input) const;
    /// Returns the number of input columns that share a scale, out of `depth`.
    int64_t getGroupSize(int64_t depth) const {
      return getBlockColumns() < depth
                 ? std::min(getBlockColumns(), kMaxGroupSize)
                 : kMaxGroupSize;
    }

    /// The size of a block's scale, with its zero point if it has one.
    int getScaleBytes(Type input) const {
      return getScaleType(input).getIntOrFloatBitWidth() / 8 *
             (hasZeroPoints() ? 2 : 1);
    }
  }];
}

def Moe_Axis : I32EnumAttr<"Axis", "the ranks that take part", [
  I32EnumAttrCase<"TP", 1, "tp">,
  I32EnumAttrCase<"EP", 2, "ep">,
  I32EnumAttrCase<"All", 3, "all">
]> {
  let cppNamespace = "::mlir::moe";
}

def Moe_DispatchMode : I32EnumAttr<"DispatchMode", "how tokens reach experts", [
  I32EnumAttrCase<"Replicated", 0, "replicated">,
  I32EnumAttrCase<"AllGather", 1, "all-gather">,
  I32EnumAttrCase<"AllToAll", 2, "all-to-all">
]> {
  let cppNamespace = "::mlir::moe";
}

def Moe_Collective : I32EnumAttr<"Collective", "a kind of collective", [
  I32EnumAttrCase<"AllReduce", 0, "all_reduce">,
  I32EnumAttrCase<"AllGather", 1, "all_gather">,
  I32EnumAttrCase<"ReduceScatter", 2, "reduce_scatter">,
  I32EnumAttrCase<"AllToAll", 3, "all_to_all">
]> {
  let cppNamespace = "::mlir::moe";
}

// The usual printer leaves out the quotes that a hyphen needs.
def Moe_DispatchParameter : EnumParameter<Moe_DispatchMode> {
  let printer = "$_printer.printKeywordOrString(stringifyDispatchMode($_self))";
}

def Moe_MeshAttr : AttrDef<Moe_Dialect, "Mesh"> {
  let mnemonic = "mesh";
  let summary = "the ranks of a sharded layer";
  let description = [{
    There are `tp * ep` ranks, numbered `ep_index * tp + tp_index`. Under
    `replicated` dispatch all are given the same tokens, and otherwise each its
    own.
  }];
  let parameters = (ins
    "int64_t":$tp, "int64_t":$ep, Moe_DispatchParameter:$dispatch);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t kMaxRanks = 1024;

    /// Returns the mesh of the function that is or holds `op`, or null.
    static MeshAttr lookup(::mlir::Operation *op);

    int64_t getSize(Axis axis) const {
      return (axis == Axis::EP ? 1 : getTp()) * (axis == Axis::TP ? 1 : getEp());
    }
    /// Returns what each rank of `axis` has room for, of `size` things.
    int64_t getShare(int64_t size, Axis axis) const {
      return (size - 1) / getSize(axis) + 1;
    }
    bool splitsTokens() const {
      return getDispatch() != DispatchMode::Replicated;
    }
  }];
}

def Moe_SplitAttr : AttrDef<Moe_Dialect, "Split"> {
  let mnemonic = "split";
  let summary = "how one dimension of a weight is shared out";
  let description = [{
    `<dim 1 of 1536 over tp parts 2>` takes dimension 1 of the whole weight,
    which is 1536 long, as 2 equal runs. It cuts each run into shards of one
    size, one for each rank of `tp`, and pads the last with zeros.

    `<dim 1 of 2880 over tp once>` is for a bias of a partial sum. Each shard is
    as long as the whole, so the first rank has it all and the others zeros.
  }];
  let parameters = (ins
    "int64_t":$dim, "int64_t":$size, EnumParameter<Moe_Axis>:$axis,
    DefaultValuedParameter<"int64_t", "1">:$parts,
    DefaultValuedParameter<"bool", "false">:$once);
  let assemblyFormat = [{
    `<` `dim` $dim `of` $size `over` $axis (`parts` $parts^)?
    (`once` `` custom<Flag>($once)^)? `>`
  }];
  let genVerifyDecl = 1;
}

#endif // MOE_DIALECT_MOE_IR_MOEBASE_TD
