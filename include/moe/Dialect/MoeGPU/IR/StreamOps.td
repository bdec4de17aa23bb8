//===- StreamOps.td - Operations that order the launches ------------------===//

#ifndef MOE_DIALECT_MOEGPU_IR_STREAMOPS_TD
#define MOE_DIALECT_MOEGPU_IR_STREAMOPS_TD

include "mlir/Interfaces/SideEffectInterfaces.td"
include "moe/Dialect/MoeGPU/IR/MoeGPUBase.td"

def MoeGPU_Number : ConfinedAttr<I32Attr, [IntNonNegative, IntMaxValue<65535>]>;

def MoeGPU_UseStreamOp : Op<MoeGPU_Dialect, "use_stream"> {
  let summary = "Chooses the stream for the work that follows";
  let description = [{
    Stream 0 is the caller's, on which a call begins and must end. The others
    belong to the context. With `beside_collective`, persistent kernels leave
    some multiprocessors free.
  }];
  let arguments = (ins MoeGPU_Number:$stream, UnitAttr:$beside_collective);
  let assemblyFormat =
      "$stream (`beside_collective` $beside_collective^)? attr-dict";
}

def MoeGPU_TogetherOp : Op<MoeGPU_Dialect, "together", [
    NoRegionArguments, NoTerminator, RecursiveMemoryEffects, SingleBlock]> {
  let summary = "Runs the kernel ops around an ordering in its launch";
  let description = [{
    A warp takes a token through the routing and any `moe_gpu.rowwise` ops, in
    their order, before the slots are counted. An encoding comes last. It is
    independent of the others, and runs in further blocks of the launch, which
    is called horizontal fusion.
  }];
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "$body attr-dict";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    SmallVector<DestinationStyleOpInterface> getKernelOps() {
      return llvm::to_vector(getBody().getOps<DestinationStyleOpInterface>());
    }
    /// Returns the `moe_gpu.order` or `moe_gpu.route_and_order`.
    Operation *getOrdering();
  }];
}

class MoeGPU_EventOp<string mnemonic> : Op<MoeGPU_Dialect, mnemonic> {
  let arguments = (ins MoeGPU_Number:$event);
  let assemblyFormat = "$event attr-dict";
}

def MoeGPU_RecordEventOp : MoeGPU_EventOp<"record_event"> {
  let summary = "Lets an event stand for the current stream's work so far";
}

def MoeGPU_AwaitEventOp : MoeGPU_EventOp<"await_event"> {
  let summary = "Holds the current stream back until an event's work is done";
}

#endif // MOE_DIALECT_MOEGPU_IR_STREAMOPS_TD
