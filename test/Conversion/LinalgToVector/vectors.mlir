// RUN: moe-opt %s --convert-linalg-to-vector --canonicalize | FileCheck %s
// RUN: moe-opt %s --convert-linalg-to-vector='avx512 bf16-dot' --canonicalize | FileCheck %s --check-prefix=WIDE
// RUN: moe-opt %s --convert-linalg-to-vector='avx512 amx' --canonicalize | FileCheck %s --check-prefix=AMX

#input = affine_map<(m, n, k) -> (m, k)>
#weights = affine_map<(m, n, k) -> (n, k)>
#result = affine_map<(m, n, k) -> (m, n)>

// WIDE-LABEL: func @product
// WIDE-COUNT-24: x86vector.avx512.dot {{.*}} : vector<32xbf16> -> vector<16xf32>

// Tiles of 3, 2 and 1 rows by 4 columns, each with a tail of 3 along K.
// CHECK-LABEL: func @product
// CHECK: %{{.*}}:12 = scf.for %{{.*}} = %c0 to %c16 step %c8
// CHECK-COUNT-12: vector.fma {{.*}} : vector<8xf32>
// CHECK-NEXT: scf.yield
// CHECK: vector.load {{.*}} vector<3xbf16>
// CHECK-COUNT-3: vector.store {{.*}} vector<4xf32>
// CHECK: %{{.*}}:8 = scf.for %{{.*}} = %c0 to %c16 step %c8
// CHECK: %{{.*}}:4 = scf.for %{{.*}} = %c0 to %c16 step %c8
// CHECK-COUNT-4: memref.prefetch %arg1
// CHECK-NOT: linalg.
func.func @product(%x: memref<?x19xbf16>, %w: memref<8x19xbf16>, %y: memref<?x8xf32>) {
  linalg.matmul indexing_maps = [#input, #weights, #result]
      ins(%x, %w : memref<?x19xbf16>, memref<8x19xbf16>) outs(%y : memref<?x8xf32>)
  return
}

// CHECK-LABEL: func @elementwise
// CHECK: scf.for %{{.*}} = %c0 to %c16 step %c8
// CHECK: math.exp %{{.*}} : vector<8xf32>
// CHECK: math.exp %{{.*}} : vector<5xf32>
// CHECK-NOT: linalg.
func.func @elementwise(%x: memref<?x21xf32>, %y: memref<?x21xf32>) {
  linalg.exp ins(%x : memref<?x21xf32>) outs(%y : memref<?x21xf32>)
  return
}

// Weights that run along N have a lane for each column.
// CHECK-LABEL: func @along_columns
// CHECK: %{{.*}}:12 = scf.for %{{.*}} = %c0 to %c19 step %c1
// CHECK-COUNT-12: vector.fma {{.*}} : vector<8xf32>
// CHECK-COUNT-12: vector.store
// CHECK: vector.fma {{.*}} : vector<1xf32>
// CHECK-NOT: linalg.
func.func @along_columns(%x: memref<?x19xbf16>, %w: memref<19x33xbf16>, %y: memref<?x33xf32>) {
  linalg.matmul ins(%x, %w : memref<?x19xbf16>, memref<19x33xbf16>) outs(%y : memref<?x33xf32>)
  return
}

// CHECK-LABEL: func @left_alone
// CHECK-NEXT: linalg.reduce
// CHECK: linalg.matmul
func.func @left_alone(%x: memref<?x8xf32>, %sums: memref<?xf32>, %w: memref<8x8xf32, strided<[16, 2]>>, %y: memref<?x8xf32>) {
  linalg.reduce { arith.addf } ins(%x : memref<?x8xf32>) outs(%sums : memref<?xf32>) dimensions = [1]
  linalg.matmul ins(%x, %w : memref<?x8xf32>, memref<8x8xf32, strided<[16, 2]>>) outs(%y : memref<?x8xf32>)
  return
}

// AMX reads the weights where they lie, and the rows from the stack.
// AMX-NOT: amx.
// AMX-LABEL: func @whole_tiles
// AMX: %[[STAGED:.*]] = memref.alloca() {{.*}} memref<4x16x32xbf16>
// AMX: scf.for {{.*}} -> (!amx.tile<16x16xf32>, !amx.tile<16x16xf32>)
// AMX: amx.tile_load %[[STAGED]]
// AMX-COUNT-2: amx.tile_load %arg1
// AMX-COUNT-2: amx.tile_mulf
func.func @whole_tiles(%x: memref<?x96xbf16>, %w: memref<32x96xbf16>, %y: memref<?x32xf32>) {
  linalg.matmul indexing_maps = [#input, #weights, #result]
      ins(%x, %w : memref<?x96xbf16>, memref<32x96xbf16>) outs(%y : memref<?x32xf32>)
  return
}

// A step takes 32 bytes, which are more than a permutation can look up.
// WIDE-LABEL: func @one_nibble
// WIDE-NOT: permvar
// WIDE: arith.sitofp {{.*}} to vector<32xf32>
func.func @one_nibble(%x: memref<?x64xf32>, %w: memref<4x64xi8>, %y: memref<?x4xf32>) {
  %mask = arith.constant 15 : i32
  linalg.generic {indexing_maps = [#input, #weights, #result], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %w : memref<?x64xf32>, memref<4x64xi8>) outs(%y : memref<?x4xf32>) {
  ^bb0(%in: f32, %byte: i8, %sum: f32):
    %bits = arith.extui %byte : i8 to i32
    %code = arith.andi %bits, %mask : i32
    %weight = arith.sitofp %code : i32 to f32
    %product = arith.mulf %in, %weight : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  }
  return
}

// A body that adds nothing has no factor to take a scale from.
// WIDE-LABEL: func @no_terms
// WIDE-NOT: vector.fma
func.func @no_terms(%x: memref<?x64xf32>, %w: memref<4x64xf32>, %y: memref<?x4xf32>) {
  linalg.generic {indexing_maps = [#input, #weights, #result], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %w : memref<?x64xf32>, memref<4x64xf32>) outs(%y : memref<?x4xf32>) {
  ^bb0(%in: f32, %weight: f32, %sum: f32):
    linalg.yield %sum : f32
  }
  return
}
