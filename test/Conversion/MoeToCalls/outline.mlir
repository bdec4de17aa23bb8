// RUN: moe-opt %s --split-input-file --verify-diagnostics --moe-outline-layers --allow-unregistered-dialect | FileCheck %s
// RUN: not moe-opt /dev/null --moe-outline-layers=prefix=../x 2>&1 | FileCheck %s --check-prefix=NAME
// NAME: prefix is '../x', but must be a C identifier

// The host's ops keep their order. It needs the logits before the bias is known,
// so the gate and the routing are two layers. Taken names are passed over.
// CHECK-LABEL: func @steps_in
// CHECK-NEXT: %[[LOGITS:.*]] = call @layer1_call(%arg0, %arg1)
// CHECK-NEXT: %[[BIAS:.*]] = "host.bias"(%[[LOGITS]])
// CHECK-NEXT: cf.br
// CHECK-NEXT: ^bb1:
// CHECK-NEXT: %[[IDS:.*]] = call @layer2_call(%[[LOGITS]], %[[BIAS]])
// CHECK-NEXT: return %[[IDS]]
// CHECK: func private @layer1_call({{.*}}) -> tensor<?x4xf32> attributes {no_inline}
// CHECK: module @layer1 attributes {moe.version = 2 : i64}
// CHECK:   moe.matmul
// CHECK: module @layer2
// CHECK:   moe.route
func.func private @layer0_forward()
func.func @steps_in(%x: tensor<?x8xf32>, %gate: tensor<4x8xf32>) -> tensor<?x2xi32> {
  %logits = moe.matmul %x, %gate : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x4xf32>
  %bias = "host.bias"(%logits) : (tensor<?x4xf32>) -> tensor<4xf32>
  cf.br ^next
^next:
  %ids, %weights = moe.route sigmoid %logits top 2 bias(%bias : tensor<4xf32>) : tensor<?x4xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  return %ids : tensor<?x2xi32>
}

// -----

// CHECK-LABEL: func @unused
// CHECK-NEXT: return
// CHECK-NOT: layer0
func.func @unused(%x: tensor<?x8xf32>, %ids: tensor<?x2xi32>) {
  %rows, %plan = moe.dispatch %x, %ids : tensor<?x8xf32>, tensor<?x2xi32> -> tensor<?x8xf32>, !moe.plan<2 of 4>
  return
}

// -----

func.func @returns_rows(%x: tensor<?x8xf32>, %ids: tensor<?x2xi32>) -> tensor<?x8xf32> {
  // expected-note @below {{they come from here}}
  %rows, %plan = moe.dispatch %x, %ids : tensor<?x8xf32>, tensor<?x2xi32> -> tensor<?x8xf32>, !moe.plan<2 of 4>
  // expected-error @below {{'func.return' depends on a plan or on expert rows}}
  return %rows : tensor<?x8xf32>
}

// -----

func.func @takes_plan(%plan: !moe.plan<2 of 4>) -> tensor<4xi32> {
  // expected-error @below {{'moe.expert_counts' takes a '!moe.plan<2 of 4>' from the host, but a layer takes tensors}}
  %counts = moe.expert_counts %plan : !moe.plan<2 of 4> -> tensor<4xi32>
  return %counts : tensor<4xi32>
}

// -----

func.func @foreign_rows(%x: tensor<?x8xf32>, %ids: tensor<?x2xi32>, %other: tensor<?x8xf32>) {
  %rows, %plan = moe.dispatch %x, %ids : tensor<?x8xf32>, tensor<?x2xi32> -> tensor<?x8xf32>, !moe.plan<2 of 4>
  // expected-error @below {{'arith.addf' works on expert rows, but takes a 'tensor<?x8xf32>' from the host}}
  %sum = arith.addf %rows, %other : tensor<?x8xf32>
  return
}

// -----

func.func @weights_from_counts(%x: tensor<?x8xf32>, %ids: tensor<?x2xi32>) -> tensor<?x8xf32> {
  %rows, %plan = moe.dispatch %x, %ids : tensor<?x8xf32>, tensor<?x2xi32> -> tensor<?x8xf32>, !moe.plan<2 of 4>
  %counts = moe.expert_counts %plan : !moe.plan<2 of 4> -> tensor<4xi32>
  // expected-error @below {{'host.weights' needs a result of the experts before their inputs are known}}
  %weights = "host.weights"(%counts) : (tensor<4xi32>) -> tensor<?x2xf32>
  %y = moe.combine %rows, %weights by %plan : tensor<?x8xf32>, tensor<?x2xf32>, !moe.plan<2 of 4> -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// -----

func.func @sharded() -> index attributes {moe.mesh = #moe.mesh<tp = 2, ep = 1, dispatch = replicated>} {
  // expected-error @below {{'moe.rank' is in a function that is already sharded}}
  %rank = moe.rank tp
  return %rank : index
}

// -----

%x = "host.x"() : () -> tensor<?x8xf32>
%w = "host.w"() : () -> tensor<4x8xf32>
// expected-error @below {{'moe.matmul' is not in the ordered code of a function}}
%y = moe.matmul %x, %w : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x4xf32>

// -----

func.func @unreachable(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  return %x : tensor<?x8xf32>
^dead:
  // expected-error @below {{'moe.matmul' is not in the ordered code of a function}}
  %y = moe.matmul %y, %w : tensor<?x8xf32>, tensor<8x8xf32> -> tensor<?x8xf32>
  %w = arith.constant dense<1.0> : tensor<8x8xf32>
  return %y : tensor<?x8xf32>
}
