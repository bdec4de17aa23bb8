// RUN: moe-opt %s --split-input-file --verify-diagnostics

#routing = #moe_gpu.routing<score = softmax>
func.func @route(%logits: memref<f32>, %ids: memref<?x2xi32>, %weights: memref<?x2xf32>) {
  // expected-error @below {{'logits' is 'memref<f32>', but must have the shape ?xN and hold one of 'bf16', 'f16', 'f32'}}
  moe_gpu.route #routing %logits into %ids, %weights : (memref<f32>, memref<?x2xi32>, memref<?x2xf32>) -> ()
  return
}

// -----

#routing = #moe_gpu.routing<score = softmax, groups = <keep 1 of 3 by top 1>>
func.func @groups(%logits: memref<?x8xf32>, %ids: memref<?x2xi32>, %weights: memref<?x2xf32>) {
  // expected-error @below {{cannot split 8 experts into 3 equal groups}}
  moe_gpu.route #routing %logits into %ids, %weights : (memref<?x8xf32>, memref<?x2xi32>, memref<?x2xf32>) -> ()
  return
}

// -----

!v = memref<?xi32>
!m = memref<?x2xi32>
!c = memref<8xi32>
!s = memref<128x9xi32>
func.func @order(%ids: !m, %sources: !v, %counts: !c, %scratch: !s) {
  // expected-error @below {{'tiles' is 'memref<?x2xi32>', but must have the shape ?x4}}
  moe_gpu.order %ids into %ids, %sources, %ids, %counts, %scratch : (!m, !m, !v, !m, !c, !s) -> ()
  return
}

// -----

func.func @copy(%x: memref<?x16xf16>, %y: memref<?x8xf16>) {
  // expected-error @below {{the input's width is 16, but can be at most 8}}
  moe_gpu.copy %x into %y : (memref<?x16xf16>, memref<?x8xf16>) -> ()
  return
}

// -----

func.func @map(%x: memref<?x4xf16>, %y: memref<?x8xf16>) {
  // expected-error @below {{'inputs' is 'memref<?x4xf16>', but must have the shape ?x8}}
  moe_gpu.map %x into %y : (memref<?x4xf16>, memref<?x8xf16>) -> () { ^bb0(%a: f32): moe.yield %a }
  return
}

// -----

func.func @combine(%x: memref<?x8xf16>, %positions: memref<?x0xi32>) {
  // expected-error @below {{'positions' is 'memref<?x0xi32>', but must have the shape ?xN}}
  moe_gpu.combine %x[%positions] into %x
      : (memref<?x8xf16>, memref<?x0xi32>, memref<?x8xf16>) -> () { ^bb0(%a: f32): moe.yield %a }
  return
}

// -----

func.func @matmul(%x: memref<?x8xf16>, %w: memref<4x8xf16>) {
  // expected-error @below {{'weights' is 'memref<4x8xf16>', but must have the shape 8x8 and hold one of 'f16'}}
  moe_gpu.matmul %x, %w into %x
      : (memref<?x8xf16>, memref<4x8xf16>, memref<?x8xf16>) -> () { ^bb0(%a: f32): moe.yield %a }
  return
}
