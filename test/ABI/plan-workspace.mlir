// RUN: moe-opt %s --split-input-file --verify-diagnostics --moe-plan-workspace --canonicalize | FileCheck %s

func.func private @use(memref<?xi8>, memref<?xi8>)

// The third buffer takes the place of the first. Early allocation costs nothing.
// CHECK-LABEL: func @chain
// CHECK: memref.view %arg1[%c0]
// CHECK: memref.view %arg1[%c1024]
// CHECK: memref.view %arg1[%c0]
// CHECK-NOT: dealloc
// CHECK: func @moeLayerWorkspaceSize(%arg0: i64) -> i64
// CHECK-NEXT: constant 1536 : i64
func.func @chain(%x: memref<?xi8>, %w: memref<?xi8>) attributes {moe.forward} {
  %c300 = arith.constant 300 : index
  %c1000 = arith.constant 1000 : index
  %a = memref.alloc(%c1000) : memref<?xi8>
  %b = memref.alloc(%c300) : memref<?xi8>
  %c = memref.alloc(%c1000) : memref<?xi8>
  call @use(%a, %b) : (memref<?xi8>, memref<?xi8>) -> ()
  memref.dealloc %a : memref<?xi8>
  call @use(%b, %c) : (memref<?xi8>, memref<?xi8>) -> ()
  return
}

// -----

func.func private @use(memref<256xi8>)

// A use through an alias, here a branch's result, keeps the buffer alive.
// CHECK-LABEL: func @alias
// CHECK: func @moeLayerWorkspaceSize
// CHECK-NEXT: constant 512 : i64
func.func @alias(%x: memref<?xi1>, %y: memref<256xi8>, %w: memref<?xi8>) attributes {moe.forward} {
  %c0 = arith.constant 0 : index
  %flag = memref.load %x[%c0] : memref<?xi1>
  %either = scf.if %flag -> memref<256xi8> {
    %a = memref.alloc() : memref<256xi8>
    func.call @use(%a) : (memref<256xi8>) -> ()
    scf.yield %a : memref<256xi8>
  } else {
    scf.yield %y : memref<256xi8>
  }
  %b = memref.alloc() : memref<256xi8>
  call @use(%b) : (memref<256xi8>) -> ()
  call @use(%either) : (memref<256xi8>) -> ()
  return
}

// -----

func.func private @use(memref<256xi8>)

// %outer lives for the whole loop; the two inner buffers share a place.
// CHECK-LABEL: func @loop
// CHECK: memref.view %arg1[%c0]
// CHECK: scf.for
// CHECK-COUNT-2: memref.view %arg1[%c256]
// CHECK: func @moeLayerWorkspaceSize
// CHECK-NEXT: constant 512 : i64
func.func @loop(%x: memref<?xi8>, %w: memref<?xi8>) attributes {moe.forward} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %tokens = memref.dim %x, %c0 : memref<?xi8>
  %outer = memref.alloc() : memref<256xi8>
  scf.for %i = %c0 to %tokens step %c1 {
    func.call @use(%outer) : (memref<256xi8>) -> ()
    %a = memref.alloc() : memref<256xi8>
    func.call @use(%a) : (memref<256xi8>) -> ()
    %b = memref.alloc() : memref<256xi8>
    func.call @use(%b) : (memref<256xi8>) -> ()
  }
  return
}

// -----

func.func private @use(memref<?x64xf32>)

// Every argument's size is the one token count, also through another buffer.
// CHECK-LABEL: func @one_count
// CHECK: %[[TOKENS:.*]] = memref.dim %arg0
// CHECK-NOT: memref.dim
// CHECK-COUNT-2: memref.view %arg2[%c0][%[[TOKENS]]]
func.func @one_count(%x: memref<?xi8>, %y: memref<?xi8>, %w: memref<?xi8>) attributes {moe.forward} {
  %c0 = arith.constant 0 : index
  %tokens = memref.dim %y, %c0 : memref<?xi8>
  %a = memref.alloc(%tokens) : memref<?x64xf32>
  call @use(%a) : (memref<?x64xf32>) -> ()
  %rows = memref.dim %a, %c0 : memref<?x64xf32>
  %b = memref.alloc(%rows) : memref<?x64xf32>
  call @use(%b) : (memref<?x64xf32>) -> ()
  return
}

// -----

func.func @data(%x: memref<?xindex>, %w: memref<?xi8>) attributes {moe.forward} {
  %c0 = arith.constant 0 : index
  // expected-note @below {{the size is computed here}}
  %size = memref.load %x[%c0] : memref<?xindex>
  // expected-error @below {{the size of this 'memref<?xf32>' has no bound in terms of the token count}}
  %a = memref.alloc(%size) : memref<?xf32>
  return
}

// -----

func.func @parallel(%x: memref<?xi8>, %w: memref<?xi8>) attributes {moe.forward} {
  scf.forall (%i) in (4) {
    // expected-error @below {{a buffer that is allocated inside 'scf.forall' cannot have one place in the workspace}}
    %a = memref.alloc() : memref<4xf32>
  }
  return
}

// -----

func.func @carried(%x: memref<?xi8>, %y: memref<4xf32>, %w: memref<?xi8>) attributes {moe.forward} {
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %last = scf.for %i = %c1 to %c4 step %c1 iter_args(%previous = %y) -> memref<4xf32> {
    // expected-error @below {{this buffer outlives its loop iteration}}
    %a = memref.alloc() : memref<4xf32>
    memref.copy %previous, %a : memref<4xf32> to memref<4xf32>
    scf.yield %a : memref<4xf32>
  }
  return
}

// -----

func.func private @use(memref<256xi8>)

// Once lives are explicit, a buffer that is not freed keeps its place.
// CHECK-LABEL: func @explicit
// CHECK: constant 512 : i64
func.func @explicit(%x: memref<?xi8>, %w: memref<?xi8>) attributes {moe.forward} {
  %kept = memref.alloc() : memref<256xi8>
  call @use(%kept) : (memref<256xi8>) -> ()
  %freed = memref.alloc() : memref<256xi8>
  call @use(%freed) : (memref<256xi8>) -> ()
  memref.dealloc %freed : memref<256xi8>
  return
}

// -----

func.func @overflow(%x: memref<?xf32>, %workspace: memref<?xi8>)
    attributes {moe.forward} {
  %c0 = arith.constant 0 : index
  %n = memref.dim %x, %c0 : memref<?xf32>
  // expected-error @below {{takes more than 1073741824 bytes a row}}
  %wide = memref.alloc(%n) : memref<?x4611686018427387904xf32>
  return
}

// -----

func.func @no_size(%x: memref<?xf32>, %workspace: memref<?xi8>)
    attributes {moe.forward} {
  // expected-error @below {{the workspace holds buffers of numbers}}
  %buffers = memref.alloc() : memref<2xmemref<2xf32>>
  return
}

// -----

// expected-error @below {{must have 1 block for its workspace to be planned, but has 2}}
func.func @branches(%x: memref<?xf32>, %workspace: memref<?xi8>)
    attributes {moe.forward} {
  cf.br ^again
^again:
  cf.br ^again
}
