// Stock tools run the conversion's output, on the cases that the ops define.
// RUN: moe-opt %s --convert-moe-to-linalg \
// RUN:   | mlir-opt --one-shot-bufferize=bufferize-function-boundaries --scf-forall-to-for \
// RUN:       --convert-linalg-to-loops --expand-strided-metadata --lower-affine \
// RUN:       --convert-scf-to-cf --convert-to-llvm --reconcile-unrealized-casts \
// RUN:   | mlir-runner --entry-point-result=void \
// RUN:       --shared-libs=%llvm_lib_dir/libmlir_runner_utils.so,%llvm_lib_dir/libmlir_c_runner_utils.so \
// RUN:   | FileCheck %s

func.func private @printMemrefF32(tensor<*xf32>)
func.func private @printMemrefI32(tensor<*xi32>)

func.func @print_routing(%ids: tensor<?x2xi32>, %weights: tensor<?x2xf32>) {
  %0 = tensor.cast %ids : tensor<?x2xi32> to tensor<*xi32>
  %1 = tensor.cast %weights : tensor<?x2xf32> to tensor<*xf32>
  call @printMemrefI32(%0) : (tensor<*xi32>) -> ()
  call @printMemrefF32(%1) : (tensor<*xf32>) -> ()
  return
}

// Ties go to the lowest index, and a NaN row gets distinct ids.
// CHECK: [0, 1],
// CHECK-NEXT: [3, 1],
// CHECK-NEXT: [0, 1]]
// CHECK: [0.25, 0.25],
// CHECK-NEXT: [0.5, 0.25],
// CHECK-NEXT: [{{-?}}nan, {{-?}}nan]]
func.func @softmax() {
  %static = arith.constant dense<[[7.0, 7.0, 7.0, 7.0],
                                  [0xFF800000, 0.0, 0.0, 0.69314718],
                                  [1.0, 2.0, 0x7FC00000, 3.0]]> : tensor<3x4xf32>
  %logits = tensor.cast %static : tensor<3x4xf32> to tensor<?x4xf32>
  %ids, %weights = moe.route softmax %logits top 2
      : tensor<?x4xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  call @print_routing(%ids, %weights) : (tensor<?x2xi32>, tensor<?x2xf32>) -> ()
  return
}

// The keys are negative, yet no expert of a dropped group wins. NaN ranks last,
// and scores that sum to zero give zero weights.
// CHECK: [0, 1],
// CHECK-NEXT: [5, 3],
// CHECK-NEXT: [0, 1]]
// CHECK: [0.5, 0.5],
// CHECK-NEXT: [0.666667, 0.333333],
// CHECK-NEXT: [0, 0]]
func.func @groups() {
  %static = arith.constant dense<[[0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
                                  [0x7FC00000, -200.0, -200.0, 0.0, 0x7FC00000, 200.0],
                                  [-200.0, -200.0, -200.0, -200.0, -200.0, -200.0]]> : tensor<3x6xf32>
  %logits = tensor.cast %static : tensor<3x6xf32> to tensor<?x6xf32>
  %bias = arith.constant dense<[-1.0, -1.0, -1.0, -1.5, -1.5, -1.5]> : tensor<6xf32>
  %ids, %weights = moe.route sigmoid %logits top 2 bias(%bias : tensor<6xf32>)
      groups <keep 1 of 2 by top 2> renormalize(0.0)
      : tensor<?x6xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  call @print_routing(%ids, %weights) : (tensor<?x2xi32>, tensor<?x2xf32>) -> ()
  return
}

// Invalid ids add nothing even with a NaN weight, a repeated id counts twice,
// and the idle expert's NaN is not read.
// CHECK: [20],
// CHECK-NEXT: [0],
// CHECK-NEXT: [1800],
// CHECK-NEXT: [880]]
// CHECK: [2, 0, 3]
func.func @experts() {
  %static_x = arith.constant dense<[[1.0], [2.0], [3.0], [4.0]]> : tensor<4x1xf32>
  %static_ids = arith.constant dense<[[-1, 0], [3, 4294967296], [2, 2], [2, 0]]> : tensor<4x2xi64>
  %static_weights = arith.constant dense<[[0x7FC00000, 1.0], [1.0, 1.0], [1.0, 2.0], [1.0, 1.0]]> : tensor<4x2xf32>
  %w = arith.constant dense<[[[10.0]], [[0x7FC00000]], [[100.0]]]> : tensor<3x1x1xf32>
  %x = tensor.cast %static_x : tensor<4x1xf32> to tensor<?x1xf32>
  %ids = tensor.cast %static_ids : tensor<4x2xi64> to tensor<?x2xi64>
  %weights = tensor.cast %static_weights : tensor<4x2xf32> to tensor<?x2xf32>
  %rows, %plan = moe.dispatch %x, %ids
      : tensor<?x1xf32>, tensor<?x2xi64> -> tensor<?x1xf32>, !moe.plan<2 of 3>
  %products = moe.expert_matmul %rows, %w by %plan
      : tensor<?x1xf32>, tensor<3x1x1xf32>, !moe.plan<2 of 3> -> tensor<?x1xf32>
  %output = moe.combine %products, %weights by %plan scale 2.0
      : tensor<?x1xf32>, tensor<?x2xf32>, !moe.plan<2 of 3> -> tensor<?x1xf32>
  %counts = moe.expert_counts %plan : !moe.plan<2 of 3> -> tensor<3xi32>
  %0 = tensor.cast %output : tensor<?x1xf32> to tensor<*xf32>
  %1 = tensor.cast %counts : tensor<3xi32> to tensor<*xi32>
  call @printMemrefF32(%0) : (tensor<*xf32>) -> ()
  call @printMemrefI32(%1) : (tensor<*xi32>) -> ()
  return
}

func.func @main() {
  call @softmax() : () -> ()
  call @groups() : () -> ()
  call @experts() : () -> ()
  return
}
