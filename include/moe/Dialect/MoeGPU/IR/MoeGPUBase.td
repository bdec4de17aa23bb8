//===- MoeGPUBase.td - The moe_gpu dialect, and its attributes ------------===//

#ifndef MOE_DIALECT_MOEGPU_IR_MOEGPUBASE_TD
#define MOE_DIALECT_MOEGPU_IR_MOEGPUBASE_TD

include "moe/Dialect/Moe/IR/MoeBase.td"

def MoeGPU_Dialect : Dialect {
  let name = "moe_gpu";
  let cppNamespace = "::mlir::moegpu";
  let summary = "GPU kernels, whatever the architecture";
  let description = [{
    This dialect is internal: it may change in any release.

    *Kernel ops* stand for whole launches. They are in destination-passing
    style, on tensors while they are fused and on buffers while they are
    scheduled. All that depends on the architecture comes from the module's
    `moe_gpu.target`.
  }];
  let dependentDialects = ["::mlir::moe::MoeDialect"];
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
}

def MoeGPU_TargetAttr : AttrDef<MoeGPU_Dialect, "Target"> {
  let mnemonic = "target";
  let summary = "a GPU's features, limits and sustained rates";
  let parameters = (ins
    StringRefParameter<"the name that LLVM and ptxas know">:$chip,
    AttrParameter<"int", "the compute capability, as 90 for 9.0">:$capability,
    AttrParameter<"int", "the version of PTX, likewise">:$ptx,
    StringRefParameter<"the dialect that generates matmuls">:$tile_dialect,
    AttrParameter<"bool",
        "whether a kernel may start before the last has ended">:$dependent_launch,
    AttrParameter<"int", "the most that one block can have">:$shared_bytes,
    "int":$l2_bytes,
    "int":$multiprocessors,
    AttrParameter<"int", "GB/s from memory">:$bandwidth,
    AttrParameter<"int", "GB/s from L2 into all shared memories">:$l2_bandwidth,
    AttrParameter<"int", "TFLOP/s on 16-bit operands">:$tensor_rate,
    OptionalParameter<"::mlir::DictionaryAttr",
        "constants that replace the cost model's own">:$costs);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// The module's attribute that holds it.
    static constexpr ::llvm::StringLiteral kAttrName = "moe_gpu.target";

    /// Returns the target of the module around `op`, or null.
    static TargetAttr lookup(Operation *op);
    /// Likewise, but emits an error if there is none.
    static TargetAttr require(Operation *op);

    const MatmulGenerator &getGenerator() const;

    /// Whether later GPUs run its code. They do not that of a chip like sm_90a.
    bool isPortable() const { return !getChip().ends_with("a"); }

    double getBytesPerSecond() const { return 1e9 * getBandwidth(); }
    double getL2BytesPerSecond() const { return 1e9 * getL2Bandwidth(); }
    double getFlopsPerSecond() const { return 1e12 * getTensorRate(); }
  }];
}

def MoeGPU_RoutingAttr : AttrDef<MoeGPU_Dialect, "Routing"> {
  let mnemonic = "routing";
  let summary = "the options of a `moe.route`";
  let parameters = (ins
    EnumParameter<Moe_ScoreFunction>:$score,
    OptionalParameter<"::mlir::moe::GroupsAttr">:$groups,
    OptionalParameter<"::mlir::FloatAttr">:$renormalize,
    DefaultValuedParameter<"bool", "false">:$clamp,
    DefaultValuedParameter<"bool", "false">:$byLogits);
  let assemblyFormat = "`<` struct(params) `>`";
}

def MoeGPU_PrefetchAttr : AttrDef<MoeGPU_Dialect, "Prefetch"> {
  let mnemonic = "prefetch";
  let summary = "how a matmul guesses its experts, to prefetch their weights";
  let description = [{
    With `routing`, the matmul's `hints` are the logits and any bias. Without,
    they are the ids.
  }];
  let parameters = (ins
    AttrParameter<"int", "the slots of a token">:$topK,
    OptionalParameter<"RoutingAttr">:$routing);
  let assemblyFormat = "`<` struct(params) `>`";
}

def MoeGPU_RowEncodingAttr : AttrDef<MoeGPU_Dialect, "RowEncoding"> {
  let mnemonic = "row_encoding";
  let summary = "how rows become the input of a matmul with quantised weights";
  let description = [{
    With a `group`, a row is *quantised*: it holds its `e4m3` values, zeros up
    to a whole line, and then an `f32` scale for each group. So it is gathered
    like any other row.

    In a `shuffled` row, each run of 32 values is in the order in which weights
    come out of their words: value `8q + r + 4e` lies at `8r + 2q + e`. If the
    row is quantised too, value `8q + 2r + e` lies at `16e + 4q + r`. A product
    does not change if both operands permute K alike.
  }];
  let parameters = (ins
    AttrParameter<"::mlir::Type", "what the values are rounded to first">:$element,
    AttrParameter<"int64_t", "the values of a row">:$width,
    DefaultValuedParameter<"int", "0", "the values that share a scale">:$group,
    DefaultValuedParameter<"bool", "false",
                           "scales are rounded up to a power of two">:$pow2,
    DefaultValuedParameter<"bool", "false">:$shuffled);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    bool isQuantized() const { return getGroup() != 0; }
    /// The values of a row, with any zeros.
    int64_t getPaddedWidth() const {
      return isQuantized() ? padToLine(getWidth()) : getWidth();
    }
    /// The neighbouring values that are encoded together.
    int64_t getUnit() const { return isQuantized() ? kLineBytes : kRunLength; }
    RankedTensorType getRowsType() const;
  }];
}

def MoeGPU_Schedule : AttrOrTypeParameter<"::mlir::moegpu::Schedule", ""> {
  let cppAccessorType = "const ::mlir::moegpu::Schedule &";
  let parser = "::mlir::moegpu::Schedule::parse($_parser)";
  let printer = "$_self.print($_printer)";
}

def MoeGPU_ScheduleAttr : AttrDef<MoeGPU_Dialect, "Schedule"> {
  let mnemonic = "schedule";
  let summary = "how a matmul is cut into tiles";
  let description = [{
    It has the keys of [a schedule file](schedules.md#schedule-files), as in
    `#moe_gpu.schedule<rows = 128, stages = 4, paired = true>`.
  }];
  let parameters = (ins MoeGPU_Schedule:$value);
  let assemblyFormat = "`` $value";
  let returnType = "::mlir::moegpu::Schedule";
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall =
      "::mlir::moegpu::ScheduleAttr::get($_builder.getContext(), $0)";
}

#endif // MOE_DIALECT_MOEGPU_IR_MOEGPUBASE_TD
