//===- DeviceOps.td - Operations that all kernels may use -----------------===//

#ifndef MOE_DIALECT_MOEGPU_IR_DEVICEOPS_TD
#define MOE_DIALECT_MOEGPU_IR_DEVICEOPS_TD

include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "moe/Dialect/MoeGPU/IR/MoeGPUBase.td"

def MoeGPU_MultiprocessorsOp : Op<MoeGPU_Dialect, "multiprocessors",
    [MemoryEffects<[MemRead]>]> {
  let summary = "Gives the multiprocessors that a launch may use, on the host";
  let results = (outs Index:$result);
  let assemblyFormat = "attr-dict";
}

def MoeGPU_AwaitInputsOp : Op<MoeGPU_Dialect, "await_inputs"> {
  let summary = "Waits for the kernel before, then lets the next one start";
  let description = [{
    This is for targets with `dependent_launch`, on which launches overlap.
    Since each kernel lets the next start only once it has waited itself,
    everything but the kernel just before has finished by the time that a kernel
    starts. `moe_gpu.start_next` is the exception.
  }];
  let assemblyFormat = "attr-dict";
}

def MoeGPU_StartNextOp : Op<MoeGPU_Dialect, "start_next"> {
  let summary = "Lets the next kernel start before this one has waited";
  let description = [{
    The next kernel then overlaps with two. This one must still await its
    inputs, so that its end implies the end of the kernel before.
  }];
  let assemblyFormat = "attr-dict";
}

def MoeGPU_SyncWarpOp : Op<MoeGPU_Dialect, "sync_warp"> {
  let summary = "A barrier among a warp's lanes, which orders their accesses";
  let assemblyFormat = "attr-dict";
}

def MoeGPU_StoreEncodedOp : Op<MoeGPU_Dialect, "store_encoded"> {
  let summary = "Encodes 8 values of a row, and stores them if `inside`";
  let description = [{
    The whole warp takes part, and neighbouring lanes hold neighbouring values.
  }];
  let arguments = (ins
    VectorOfLengthAndType<[8], [BF16, F16]>:$values, Optional<F32>:$scale,
    Arg<MemRefRankOf<[BF16, F16, F8E4M3FN], [2]>, "", [MemWrite]>:$output,
    I32:$row, I32:$column, I1:$inside, MoeGPU_RowEncodingAttr:$encoding);
  let assemblyFormat = [{
    $encoding $values (`by` $scale^)? `into` $output `[` $row `,` $column `]`
    `if` $inside attr-dict `:` type($values) `,` type($output)
  }];
}

#endif // MOE_DIALECT_MOEGPU_IR_DEVICEOPS_TD
