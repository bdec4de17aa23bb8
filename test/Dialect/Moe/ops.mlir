// RUN: moe-opt %s | moe-opt | FileCheck %s
// RUN: moe-opt %s --mlir-print-op-generic | moe-opt | FileCheck %s
// RUN: moe-opt %s --emit-bytecode | moe-opt | FileCheck %s

// CHECK-LABEL: func @layer
// CHECK: %[[LOGITS:.*]] = moe.matmul %arg0, %arg1 : tensor<?x64xbf16>, tensor<16x64xbf16> -> tensor<?x16xf32>
// CHECK: %ids, %weights = moe.route sigmoid %[[LOGITS]] top 4 bias(%arg2 : tensor<16xf32>) groups <keep 2 of 4 by top 2> renormalize(5.000000e-01)
// CHECK: %rows, %plan = moe.dispatch %arg0, %ids {{.*}} !moe.plan<4 of 16>
// CHECK: moe.expert_matmul %rows, %arg3 by %plan
// CHECK: moe.activation stacked
// CHECK-NEXT: ^bb0(%gate: f32, %up: f32):
// CHECK: moe.combine %{{.*}}, %weights by %plan scale 2.500000e+00
// CHECK: moe.elementwise
// CHECK: %counts = moe.expert_counts %plan
module attributes {moe.version = 1} {
  func.func @layer(
      %x: tensor<?x64xbf16> {moe.name = "hidden_states"},
      %router: tensor<16x64xbf16> {moe.name = "gate", moe.checkpoint = ["layers.{layer}.gate"]},
      %bias: tensor<16xf32>, %w1: tensor<16x64x64xbf16>, %w2: tensor<16x64x32xbf16>)
      -> (tensor<?x64xbf16> {moe.name = "output"}, tensor<16xi32>) attributes {moe.layer = 3} {
    %logits = moe.matmul %x, %router : tensor<?x64xbf16>, tensor<16x64xbf16> -> tensor<?x16xf32>
    %ids, %weights = moe.route sigmoid %logits top 4 bias(%bias : tensor<16xf32>)
        groups <keep 2 of 4 by top 2> renormalize(0.5)
        : tensor<?x16xf32> -> tensor<?x4xi32>, tensor<?x4xf32>
    %rows, %plan = moe.dispatch %x, %ids
        : tensor<?x64xbf16>, tensor<?x4xi32> -> tensor<?x64xbf16>, !moe.plan<4 of 16>
    %gate_up = moe.expert_matmul %rows, %w1 by %plan
        : tensor<?x64xbf16>, tensor<16x64x64xbf16>, !moe.plan<4 of 16> -> tensor<?x64xf32>
    %hidden = moe.activation stacked %gate_up : tensor<?x64xf32> -> tensor<?x32xbf16> {
    ^bb0(%gate: f32, %up: f32):
      %tanh = math.tanh %gate : f32
      %product = arith.mulf %tanh, %up : f32
      moe.yield %product
    }
    %down = moe.expert_matmul %hidden, %w2 by %plan
        : tensor<?x32xbf16>, tensor<16x64x32xbf16>, !moe.plan<4 of 16> -> tensor<?x64xbf16>
    %routed = moe.combine %down, %weights by %plan scale 2.5
        : tensor<?x64xbf16>, tensor<?x4xf32>, !moe.plan<4 of 16> -> tensor<?x64xf32>
    %output = moe.elementwise %routed, %x : tensor<?x64xf32>, tensor<?x64xbf16> -> tensor<?x64xbf16> {
    ^bb0(%a: f32, %b: f32):
      %sum = arith.addf %a, %b : f32
      moe.yield %sum
    }
    %counts = moe.expert_counts %plan : !moe.plan<4 of 16> -> tensor<16xi32>
    return %output, %counts : tensor<?x64xbf16>, tensor<16xi32>
  }
}
