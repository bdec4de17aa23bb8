// RUN: moe-opt %s --convert-collectives-to-runtime --canonicalize | FileCheck %s

!rows = memref<?x8xbf16>

// CHECK-LABEL: func.func @collectives
// CHECK-DAG: %[[ZERO:.*]] = llvm.mlir.constant(0 : i32)
// CHECK-DAG: %[[TP:.*]] = llvm.mlir.constant(1 : i32)
// CHECK-DAG: %[[EP:.*]] = llvm.mlir.constant(2 : i32)
// CHECK-DAG: %[[ELEMENTS:.*]] = llvm.mlir.constant(8 : i64)
// CHECK-DAG: %[[BYTES:.*]] = llvm.mlir.constant(16 : i64)
func.func @collectives(%x: !rows, %y: !rows, %counts: memref<2xi32>)
    attributes {moe.mesh = #moe.mesh<tp = 2, ep = 2, dispatch = "all-gather">} {
  // CHECK: llvm.call @moeGetRank()
  // CHECK-COUNT-2: llvm.call @moeGetRankTokens
  %n:2 = moe.rank_tokens tp : index, index
  // CHECK: %[[COUNT:.*]] = llvm.mul %{{.*}}, %[[ELEMENTS]]
  // CHECK: llvm.call @moeAllReduce(%[[ZERO]], %[[ZERO]], %{{.*}}, %[[COUNT]])
  moe.communicate all_reduce all %x into %y : (!rows, !rows) -> ()
  // CHECK: llvm.call @moeAllGather(%[[TP]], %{{.*}}, %[[BYTES]])
  moe.communicate all_gather tp %x into %y [%n#0, %n#1] : (!rows, !rows, index, index) -> ()
  // CHECK: llvm.call @moeReduceScatter(%[[TP]], %[[ZERO]], %{{.*}}, %[[ELEMENTS]])
  moe.communicate reduce_scatter tp %x into %y [%n#0, %n#1] : (!rows, !rows, index, index) -> ()
  // CHECK: llvm.call @moeCopyToHost
  %m:2 = moe.read_counts %counts : memref<2xi32> -> index, index
  // CHECK: llvm.call @moeAllToAll(%[[EP]], %{{.*}}, %[[BYTES]])
  moe.communicate all_to_all ep %x into %y [%n#0, %n#1, %m#0, %m#1]
      : (!rows, !rows, index, index, index, index) -> ()
  return
}

// An axis that spans every rank needs no communicator of its own.
// CHECK-LABEL: func.func @only_axis
// CHECK: %[[ZERO:.*]] = llvm.mlir.constant(0 : i32)
// CHECK: llvm.call @moeAllReduce(%[[ZERO]],
func.func @only_axis(%x: !rows, %y: !rows)
    attributes {moe.mesh = #moe.mesh<tp = 2, ep = 1, dispatch = replicated>} {
  moe.communicate all_reduce tp %x into %y : (!rows, !rows) -> ()
  return
}
