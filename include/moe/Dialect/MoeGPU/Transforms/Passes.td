//===- Passes.td - Passes on the moe_gpu dialect --------------------------===//

#ifndef MOE_DIALECT_MOEGPU_TRANSFORMS_PASSES_TD
#define MOE_DIALECT_MOEGPU_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def FusePass : Pass<"moe-gpu-fuse", "func::FuncOp"> {
  let summary = "Merges kernel ops on tensors";
  let description = [{
    Fuses maps with each other, and then into the combine or the matmul before
    them. Fuses a gather into the matmul that reads it, an encoding into the
    matmul before it, and routing into ordering. A fused body rounds wherever
    the separate ops did. Tokens are encoded once, before they are gathered.
  }];
  let dependentDialects = ["arith::ArithDialect", "tensor::TensorDialect"];
}

def MergeSharedExpertPass
    : Pass<"moe-gpu-merge-shared-expert", "func::FuncOp"> {
  let summary = "Fuses a shared expert into the grouped matmuls";
  let description = [{
    Where a chain of dense matmuls does to every token what a plan's grouped
    ones do to their rows, it becomes one more expert of that plan. This saves
    its launches, and lets its tiles fill the grouped matmuls' last wave.
  }];
  let dependentDialects = ["arith::ArithDialect", "tensor::TensorDialect"];
}

def AssignStreamsPass : Pass<"moe-gpu-assign-streams", "func::FuncOp"> {
  let summary = "Lets independent kernels and collectives run side by side";
  let description = [{
    Works out from the buffers which op must wait for which, puts independent
    chains on different streams and all collectives on one, and adds the events
    between them. A block begins and ends on the caller's stream. A buffer gets
    a `memref.dealloc` after the last op that may run beside one of its uses.

    A function stays on one stream unless it has micro-batches, or a matmul that
    can run beside a collective.
  }];
  let dependentDialects = [
    "memref::MemRefDialect", "::mlir::moegpu::MoeGPUDialect"
  ];
}

def JoinLaunchesPass : Pass<"moe-gpu-join-launches", "func::FuncOp"> {
  let summary = "Gives an ordering and its small neighbours one launch";
  let description = [{
    Those are the routing, narrow functions of its logits, ids and weights, and
    the encoding of the tokens. They go into a `moe_gpu.together`.
  }];
}

def OverlapLaunchesPass : Pass<"moe-gpu-overlap-launches", "func::FuncOp"> {
  let summary = "Finds the kernels that can start loading early";
  let description = [{
    Gives a matmul or a combine a `prologue` where the kernel just before it
    writes neither its plan nor its weights. Gives a speculative `prefetch` to a
    matmul whose plan has only just been made. All this needs a target with `dependent_launch`.
  }];
}

def SelectSchedulesPass : Pass<"moe-gpu-select-schedules", "func::FuncOp"> {
  let summary = "Gives each matmul a schedule for each range of token counts";
  let description = [{
    Replaces a matmul on buffers by a chain of `scf.if` on its row count, with a
    scheduled copy in each branch, and tells its plan which tiles to cut. The
    matmuls of a plan keep their schedules if they all have one already. What
    a schedule file leaves open is chosen by a cost model.
  }];
  let options = [
    Option<"scheduleFile", "schedule", "std::string", "\"\"",
           "A file of schedules to use">,
    Option<"explain", "explain", "bool", "false",
           "Remark on the candidates' estimates">,
    Option<"record", "record", "bool", "false",
           "Keep the choices, as a file's text, in moe_gpu.schedules">
  ];
  let dependentDialects = [
    "arith::ArithDialect", "memref::MemRefDialect", "scf::SCFDialect"
  ];
}

#endif // MOE_DIALECT_MOEGPU_TRANSFORMS_PASSES_TD
