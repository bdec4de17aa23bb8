// What is no forward function, or no plain padding of a weight, stays as it is.
// RUN: moe-opt %s -o %t
// RUN: moe-opt %s --moe-gpu-hoist-padding --moe-gpu-assign-streams | diff %t -

!w = memref<8x4xf16>
!padded = memref<8x8xf16>

func.func @written_twice(%a: !w, %b: !w, %prepared: memref<0xi8>, %workspace: memref<?xi8>)
    attributes {moe.forward} {
  %padded = memref.alloc() : !padded
  moe_gpu.copy %a into %padded : (!w, !padded) -> ()
  moe_gpu.copy %a into %padded : (!w, !padded) -> ()
  moe_gpu.copy %b into %padded : (!w, !padded) -> ()
  return
}

func.func @no_room(%a: !w) attributes {moe.forward} {
  %padded = memref.alloc() : !padded
  moe_gpu.copy %a into %padded : (!w, !padded) -> ()
  return
}

func.func private @declared() attributes {moe.forward}
