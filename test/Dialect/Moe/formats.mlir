// RUN: moe-opt %s | moe-opt | FileCheck %s
// RUN: moe-opt %s --mlir-print-op-generic | moe-opt | FileCheck %s

// CHECK-LABEL: func @dense
// CHECK-SAME: moe.repeat = array<i64: 2, 1>
func.func @dense(%x: tensor<?x160xbf16>, %w: tensor<160x72xbf16>,
    %b: tensor<72xf32>, %w8: tensor<72x160xf8E4M3FN>,
    %s: tensor<2x2xf32> {moe.repeat = array<i64: 2, 1>},
    %channels: tensor<72x1xf32>, %i: tensor<1xf32>) {
  // CHECK: moe.matmul %{{.*}}, %{{.*}} transposed bias(%{{.*}} : tensor<72xf32>) :
  %0 = moe.matmul %x, %w transposed bias(%b : tensor<72xf32>)
      : tensor<?x160xbf16>, tensor<160x72xbf16> -> tensor<?x72xf32>
  // CHECK: format <e4m3 block 64 x 128 pow2> scales(%{{.*}} : tensor<2x2xf32>) :
  %1 = moe.matmul %x, %w8
      format <e4m3 block 64 x 128 pow2> scales(%s : tensor<2x2xf32>)
      : tensor<?x160xbf16>, tensor<72x160xf8E4M3FN> -> tensor<?x72xf32>
  // CHECK: format <e4m3 block 1 x 160> scales({{.*}}) input_scale(%{{.*}} : tensor<1xf32>) :
  %2 = moe.matmul %x, %w8
      format <e4m3 block 1 x 160> scales(%channels : tensor<72x1xf32>)
      input_scale(%i : tensor<1xf32>)
      : tensor<?x160xbf16>, tensor<72x160xf8E4M3FN> -> tensor<?x72xf32>
  return
}

// CHECK-LABEL: func @experts
func.func @experts(%x: tensor<?x64xf16>, %plan: !moe.plan<2 of 4>,
    %w: tensor<4x8x32xi8>, %e: tensor<4x8x2xf8E8M0FNU>, %s: tensor<4x8x1xf16>,
    %b: tensor<4x8xf16>) {
  // CHECK: format <e2m1 block 1 x 32> scales({{.*}}) bias(%{{.*}} : tensor<4x8xf16>) :
  %0 = moe.expert_matmul %x, %w by %plan
      format <e2m1 block 1 x 32> scales(%e : tensor<4x8x2xf8E8M0FNU>)
      bias(%b : tensor<4x8xf16>)
      : tensor<?x64xf16>, tensor<4x8x32xi8>, !moe.plan<2 of 4> -> tensor<?x8xf32>
  // CHECK: format <int4 block 1 x 64> scales(%{{.*}} : tensor<4x8x1xf16>) :
  %1 = moe.expert_matmul %x, %w by %plan
      format <int4 block 1 x 64> scales(%s : tensor<4x8x1xf16>)
      : tensor<?x64xf16>, tensor<4x8x32xi8>, !moe.plan<2 of 4> -> tensor<?x8xf32>
  return
}

// CHECK-LABEL: func @routing
func.func @routing(%x: tensor<?x64xf16>, %logits: tensor<?x4xf32>,
    %table: tensor<100x2xi64>, %words: tensor<?xi32>) {
  // CHECK: moe.lookup %{{.*}}[%{{.*}}] : tensor<100x2xi64>, tensor<?xi32> -> tensor<?x2xi64>
  %fixed = moe.lookup %table[%words]
      : tensor<100x2xi64>, tensor<?xi32> -> tensor<?x2xi64>
  // CHECK: moe.route sqrt_softplus %{{.*}} top 2 given(%{{.*}} : tensor<?x2xi64>) renormalize(5.000000e-01 clamp) :
  %0:2 = moe.route sqrt_softplus %logits top 2 given(%fixed : tensor<?x2xi64>)
      renormalize(0.5 clamp)
      : tensor<?x4xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  // CHECK: moe.route sigmoid %{{.*}} top 2 by_logits :
  %ids, %weights = moe.route sigmoid %logits top 2 by_logits
      : tensor<?x4xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  // CHECK: moe.dispatch %{{.*}}, %{{.*}} weights(%{{.*}} : tensor<?x2xf32>) :
  %rows, %plan = moe.dispatch %x, %ids weights(%weights : tensor<?x2xf32>)
      : tensor<?x64xf16>, tensor<?x2xi32> -> tensor<?x64xf16>, !moe.plan<2 of 4>
  // CHECK: moe.combine %rows by %plan : tensor<?x64xf16>, !moe.plan<2 of 4> ->
  %y = moe.combine %rows by %plan
      : tensor<?x64xf16>, !moe.plan<2 of 4> -> tensor<?x64xf16>
  return
}
