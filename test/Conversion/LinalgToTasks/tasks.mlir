// RUN: moe-opt %s --convert-linalg-to-tasks --canonicalize | FileCheck %s

#input = affine_map<(m, n, k) -> (m, k)>
#weights = affine_map<(m, n, k) -> (n, k)>
#result = affine_map<(m, n, k) -> (m, n)>

// CHECK-LABEL: func @dense
// CHECK: scf.forall (%{{.*}}, %{{.*}}) = (0, 0) to (%{{.*}}, 64) step (48, 32)
// CHECK: linalg.matmul {{.*}} memref<32x4096xbf16
func.func @dense(%x: memref<?x4096xbf16>, %w: memref<64x4096xbf16>, %y: memref<?x64xf32>) {
  linalg.matmul indexing_maps = [#input, #weights, #result]
      ins(%x, %w : memref<?x4096xbf16>, memref<64x4096xbf16>) outs(%y : memref<?x64xf32>)
  return
}

// CHECK-LABEL: func @experts
// CHECK: scf.forall (%[[EXPERT:.*]], %{{.*}}) = (0, 0) to (%arg4, 128) step (1, 64)
// CHECK-NEXT: %[[COUNT:.*]] = memref.load %arg3[%[[EXPERT]]]
// CHECK-NOT: scf.forall
// CHECK: scf.for %{{.*}} = %c0 to %[[COUNT]] step %c48
// CHECK: linalg.matmul {{.*}} memref<64x8xf32
func.func @experts(%x: memref<?x8xf32>, %w: memref<128x8xf32>, %y: memref<?x?x128xf32>, %counts: memref<?xindex>, %n: index) {
  scf.forall (%e) in (%n) {
    %count = memref.load %counts[%e] : memref<?xindex>
    %in = memref.subview %x[0, 0] [%count, 8] [1, 1] : memref<?x8xf32> to memref<?x8xf32, strided<[8, 1]>>
    %out = memref.subview %y[%e, 0, 0] [1, %count, 128] [1, 1, 1] : memref<?x?x128xf32> to memref<?x128xf32, strided<[128, 1], offset: ?>>
    linalg.matmul indexing_maps = [#input, #weights, #result]
        ins(%in, %w : memref<?x8xf32, strided<[8, 1]>>, memref<128x8xf32>)
        outs(%out : memref<?x128xf32, strided<[128, 1], offset: ?>>)
  }
  return
}

// Each column block would repeat the fill.
// CHECK-LABEL: func @loop_that_also_writes
// CHECK: scf.forall (%{{[a-z0-9]*}}) in (%arg3)
// CHECK: linalg.fill
// CHECK-NOT: scf.forall
// CHECK: linalg.matmul {{.*}} memref<64x8xf32
func.func @loop_that_also_writes(%x: memref<2x8xf32>, %w: memref<64x8xf32>, %y: memref<?x2x64xf32>, %n: index, %zero: f32) {
  scf.forall (%e) in (%n) {
    %out = memref.subview %y[%e, 0, 0] [1, 2, 64] [1, 1, 1] : memref<?x2x64xf32> to memref<2x64xf32, strided<[64, 1], offset: ?>>
    linalg.fill ins(%zero : f32) outs(%out : memref<2x64xf32, strided<[64, 1], offset: ?>>)
    linalg.matmul indexing_maps = [#input, #weights, #result]
        ins(%x, %w : memref<2x8xf32>, memref<64x8xf32>)
        outs(%out : memref<2x64xf32, strided<[64, 1], offset: ?>>)
  }
  return
}

// CHECK-LABEL: func @rows
// CHECK: scf.forall (%{{.*}}) = (0) to (%{{.*}}) step (8)
// CHECK: linalg.copy
func.func @rows(%x: memref<?x2048xf32>, %y: memref<?x2048xf32>) {
  memref.copy %x, %y : memref<?x2048xf32> to memref<?x2048xf32>
  return
}

// CHECK-LABEL: func @left_whole
// CHECK-NOT: scf.forall
// CHECK: return
func.func @left_whole(%x: memref<?xf32>, %sum: memref<f32>, %table: memref<16xf32>, %zero: f32) {
  linalg.reduce { arith.addf } ins(%x : memref<?xf32>) outs(%sum : memref<f32>) dimensions = [0]
  linalg.fill ins(%zero : f32) outs(%table : memref<16xf32>)
  return
}
