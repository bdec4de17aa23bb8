// Evaluates the size function, by inlining it at several token counts.
// RUN: moe-opt %s --split-input-file --moe-plan-workspace \
// RUN:   | sed 's/@size(%arg0) :/@moeLayerWorkspaceSize(%arg0) :/' \
// RUN:   | moe-opt --split-input-file --inline | FileCheck %s

func.func private @use(memref<?x256xi8>, memref<?x256xi8>)
func.func private @size(i64) -> i64
func.func private @at(%tokens: i64) -> i64 {
  %size = call @size(%tokens) : (i64) -> i64
  return %size : i64
}

// The first size falls from 100 rows to 0, and keeps room for 100. The second
// rounds 3 rows a token up to a multiple of 8.
// CHECK-LABEL: func @falling
// CHECK-LABEL: func @sizes
// CHECK: return %c25600_i64, %c27648_i64, %c103424_i64
func.func @falling(%x: memref<?xi8>, %w: memref<?xi8>) attributes {moe.forward} {
  %c0 = arith.constant 0 : index
  %tokens = memref.dim %x, %c0 : memref<?xi8>
  %spare = affine.max affine_map<(t) -> (100 - t, 0)>(%tokens)
  %padded = affine.apply affine_map<(t) -> ((t * 3) ceildiv 8 * 8)>(%tokens)
  %a = memref.alloc(%spare) : memref<?x256xi8>
  %b = memref.alloc(%padded) : memref<?x256xi8>
  call @use(%a, %b) : (memref<?x256xi8>, memref<?x256xi8>) -> ()
  return
}
func.func @sizes() -> (i64, i64, i64) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c101 = arith.constant 101 : i64
  %0 = call @at(%c0) : (i64) -> i64
  %1 = call @at(%c1) : (i64) -> i64
  %2 = call @at(%c101) : (i64) -> i64
  return %0, %1, %2 : i64, i64, i64
}

// -----

func.func private @use(memref<?x256xi8>)
func.func private @size(i64) -> i64
func.func private @at(%tokens: i64) -> i64 {
  %size = call @size(%tokens) : (i64) -> i64
  return %size : i64
}

// Up to 10 tokens take 100 rows each, and more go in chunks of up to 2000 rows.
// CHECK-LABEL: func @schedules
// CHECK-LABEL: func @sizes
// CHECK: return %c128000_i64, %c256000_i64, %c512000_i64
func.func @schedules(%x: memref<?xi8>, %w: memref<?xi8>) attributes {moe.forward} {
  %c0 = arith.constant 0 : index
  %c10 = arith.constant 10 : index
  %c100 = arith.constant 100 : index
  %c2000 = arith.constant 2000 : index
  %tokens = memref.dim %x, %c0 : memref<?xi8>
  %few = arith.cmpi sle, %tokens, %c10 : index
  scf.if %few {
    %rows = arith.muli %tokens, %c100 : index
    %a = memref.alloc(%rows) : memref<?x256xi8>
    func.call @use(%a) : (memref<?x256xi8>) -> ()
  } else {
    scf.for %i = %c0 to %tokens step %c2000 {
      %left = arith.subi %tokens, %i : index
      %rows = arith.minsi %left, %c2000 : index
      %b = memref.alloc(%rows) : memref<?x256xi8>
      func.call @use(%b) : (memref<?x256xi8>) -> ()
    }
  }
  return
}
func.func @sizes() -> (i64, i64, i64) {
  %c5 = arith.constant 5 : i64
  %c11 = arith.constant 11 : i64
  %c9999 = arith.constant 9999 : i64
  %0 = call @at(%c5) : (i64) -> i64
  %1 = call @at(%c11) : (i64) -> i64
  %2 = call @at(%c9999) : (i64) -> i64
  return %0, %1, %2 : i64, i64, i64
}
