// RUN: moe-opt %s --split-input-file --verify-diagnostics

//===----------------------------------------------------------------------===//
// Types
//===----------------------------------------------------------------------===//

func.func @static_rows(%x: tensor<2x4xf32>, %w: tensor<4x4xf32>) {
  // expected-error @+1 {{operand #0 must be matrix with a dynamic row count and a static, positive width}}
  %0 = moe.matmul %x, %w : tensor<2x4xf32>, tensor<4x4xf32> -> tensor<?x4xf32>
  return
}

// -----

func.func @empty_rows(%x: tensor<?x0xf32>, %w: tensor<4x4xf32>) {
  // expected-error @+1 {{but got 'tensor<?x0xf32>'}}
  %0 = moe.matmul %x, %w : tensor<?x0xf32>, tensor<4x4xf32> -> tensor<?x4xf32>
  return
}

// -----

func.func @f64_rows(%x: tensor<?x4xf64>, %w: tensor<4x4xf32>) {
  // expected-error @+1 {{of bf16, f16 or f32 values, but got 'tensor<?x4xf64>'}}
  %0 = moe.matmul %x, %w : tensor<?x4xf64>, tensor<4x4xf32> -> tensor<?x4xf32>
  return
}

// -----

func.func @dynamic_weights(%x: tensor<?x4xf32>, %w: tensor<?x4xf32>) {
  // expected-error @+1 {{operand #1 must be 2-D tensor with static, positive sizes}}
  %0 = moe.matmul %x, %w : tensor<?x4xf32>, tensor<?x4xf32> -> tensor<?x4xf32>
  return
}

// -----

// expected-error @+1 {{a plan needs at least one slot and one expert, but has 0 of 8}}
func.func private @empty_plan(!moe.plan<0 of 8>)

// -----

// expected-error @+1 {{a plan needs at least one slot and one expert, but has 2 of 0}}
func.func private @empty_plan(!moe.plan<2 of 0>)

// -----

//===----------------------------------------------------------------------===//
// moe.route
//===----------------------------------------------------------------------===//

func.func @top_zero(%logits: tensor<?x8xf32>) {
  // expected-error @+1 {{cannot take the top 0 of 8 experts}}
  %ids, %weights = moe.route softmax %logits top 0 : tensor<?x8xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  return
}

// -----

func.func @top_too_many(%logits: tensor<?x8xf32>) {
  // expected-error @+1 {{cannot take the top 9 of 8 experts}}
  %ids, %weights = moe.route softmax %logits top 9 : tensor<?x8xf32> -> tensor<?x9xi32>, tensor<?x9xf32>
  return
}

// -----

func.func @ids_width(%logits: tensor<?x8xf32>) {
  // expected-error @+1 {{the ids' width is 3, but top-k is 2}}
  %ids, %weights = moe.route softmax %logits top 2 : tensor<?x8xf32> -> tensor<?x3xi32>, tensor<?x2xf32>
  return
}

// -----

func.func @weights_width(%logits: tensor<?x8xf32>) {
  // expected-error @+1 {{the weights' width is 3, but top-k is 2}}
  %ids, %weights = moe.route softmax %logits top 2 : tensor<?x8xf32> -> tensor<?x2xi32>, tensor<?x3xf32>
  return
}

// -----

func.func @bias_length(%logits: tensor<?x8xf32>, %bias: tensor<4xf32>) {
  // expected-error @+1 {{the bias's length is 4, but the logits' width is 8}}
  %ids, %weights = moe.route softmax %logits top 2 bias(%bias : tensor<4xf32>) : tensor<?x8xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  return
}

// -----

func.func @keep_none(%logits: tensor<?x8xf32>) {
  // expected-error @+1 {{cannot keep 0 of 4 groups}}
  %ids, %weights = moe.route softmax %logits top 2 groups <keep 0 of 4 by top 1> : tensor<?x8xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  return
}

// -----

func.func @keep_too_many(%logits: tensor<?x8xf32>) {
  // expected-error @+1 {{cannot keep 5 of 4 groups}}
  %ids, %weights = moe.route softmax %logits top 2 groups <keep 5 of 4 by top 1> : tensor<?x8xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  return
}

// -----

func.func @group_top_zero(%logits: tensor<?x8xf32>) {
  // expected-error @+1 {{a group is scored by at least 1 key, not by 0}}
  %ids, %weights = moe.route softmax %logits top 2 groups <keep 2 of 4 by top 0> : tensor<?x8xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  return
}

// -----

func.func @unequal_groups(%logits: tensor<?x8xf32>) {
  // expected-error @+1 {{cannot split 8 experts into 3 equal groups}}
  %ids, %weights = moe.route softmax %logits top 2 groups <keep 2 of 3 by top 1> : tensor<?x8xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  return
}

// -----

func.func @group_top_too_many(%logits: tensor<?x8xf32>) {
  // expected-error @+1 {{scores a group by its top 3, but a group's size is 2}}
  %ids, %weights = moe.route softmax %logits top 2 groups <keep 2 of 4 by top 3> : tensor<?x8xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  return
}

// -----

func.func @too_few_candidates(%logits: tensor<?x8xf32>) {
  // expected-error @+1 {{takes the top 3, but the kept groups hold 2 experts}}
  %ids, %weights = moe.route softmax %logits top 3 groups <keep 1 of 4 by top 1> : tensor<?x8xf32> -> tensor<?x3xi32>, tensor<?x3xf32>
  return
}

// -----

func.func @negative_epsilon(%logits: tensor<?x8xf32>) {
  // expected-error @+1 {{epsilon must be finite and at least 0, but is -1}}
  %ids, %weights = moe.route softmax %logits top 2 renormalize(-1.0) : tensor<?x8xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  return
}

// -----

func.func @nan_epsilon(%logits: tensor<?x8xf32>) {
  // expected-error @+1 {{epsilon must be finite and at least 0, but is nan}}
  %ids, %weights = moe.route softmax %logits top 2 renormalize(0x7FC00000) : tensor<?x8xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  return
}

// -----

//===----------------------------------------------------------------------===//
// moe.dispatch, moe.expert_counts and moe.combine
//===----------------------------------------------------------------------===//

func.func @rows_type(%x: tensor<?x4xf32>, %ids: tensor<?x2xi32>) {
  // expected-error @+1 {{the rows' type is 'tensor<?x4xbf16>', but the input's type is 'tensor<?x4xf32>'}}
  %rows, %plan = moe.dispatch %x, %ids : tensor<?x4xf32>, tensor<?x2xi32> -> tensor<?x4xbf16>, !moe.plan<2 of 8>
  return
}

// -----

func.func @plan_top_k(%x: tensor<?x4xf32>, %ids: tensor<?x2xi32>) {
  // expected-error @+1 {{the ids' width is 2, but the plan's top-k is 3}}
  %rows, %plan = moe.dispatch %x, %ids : tensor<?x4xf32>, tensor<?x2xi32> -> tensor<?x4xf32>, !moe.plan<3 of 8>
  return
}

// -----

func.func @plan_experts(%x: tensor<?x4xf32>) {
  %ids, %weights = moe.route softmax %x top 2 : tensor<?x4xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  // expected-error @+1 {{has 8 experts, but the route reaches only 4}}
  %rows, %plan = moe.dispatch %x, %ids : tensor<?x4xf32>, tensor<?x2xi32> -> tensor<?x4xf32>, !moe.plan<2 of 8>
  return
}

// -----

func.func @counts_length(%plan: !moe.plan<2 of 8>) {
  // expected-error @+1 {{the result's type is 'tensor<4xi32>', but one count for each expert is 'tensor<8xi32>'}}
  %0 = moe.expert_counts %plan : !moe.plan<2 of 8> -> tensor<4xi32>
  return
}

// -----

func.func @infinite_scale(%rows: tensor<?x4xf32>, %w: tensor<?x2xf32>, %plan: !moe.plan<2 of 8>) {
  // expected-error @+1 {{the scale must be finite, but is INF}}
  %0 = moe.combine %rows, %w by %plan scale 0x7F800000 : tensor<?x4xf32>, tensor<?x2xf32>, !moe.plan<2 of 8> -> tensor<?x4xf32>
  return
}

// -----

func.func @combine_width(%rows: tensor<?x4xf32>, %w: tensor<?x2xf32>, %plan: !moe.plan<2 of 8>) {
  // expected-error @+1 {{the result's width is 5, but the rows' width is 4}}
  %0 = moe.combine %rows, %w by %plan : tensor<?x4xf32>, tensor<?x2xf32>, !moe.plan<2 of 8> -> tensor<?x5xf32>
  return
}

// -----

func.func @combine_slots(%rows: tensor<?x4xf32>, %w: tensor<?x3xf32>, %plan: !moe.plan<2 of 8>) {
  // expected-error @+1 {{the weights' width is 3, but the plan's top-k is 2}}
  %0 = moe.combine %rows, %w by %plan : tensor<?x4xf32>, tensor<?x3xf32>, !moe.plan<2 of 8> -> tensor<?x4xf32>
  return
}

// -----

//===----------------------------------------------------------------------===//
// moe.matmul and moe.expert_matmul
//===----------------------------------------------------------------------===//

func.func @inner_size(%x: tensor<?x4xf32>, %w: tensor<6x5xf32>) {
  // expected-error @+1 {{the input's width is 4, but the weights' last dimension is 5}}
  %0 = moe.matmul %x, %w : tensor<?x4xf32>, tensor<6x5xf32> -> tensor<?x6xf32>
  return
}

// -----

func.func @outer_size(%x: tensor<?x4xf32>, %w: tensor<6x4xf32>) {
  // expected-error @+1 {{the result's width is 7, but the weights' row count is 6}}
  %0 = moe.matmul %x, %w : tensor<?x4xf32>, tensor<6x4xf32> -> tensor<?x7xf32>
  return
}

// -----

func.func @mixed_types(%x: tensor<?x4xf32>, %w: tensor<6x4xbf16>) {
  // expected-error @+1 {{the input's element type is 'f32', but the weights' element type is 'bf16'}}
  %0 = moe.matmul %x, %w : tensor<?x4xf32>, tensor<6x4xbf16> -> tensor<?x6xf32>
  return
}

// -----

func.func @expert_inner_size(%rows: tensor<?x4xf32>, %w: tensor<8x4x5xf32>, %plan: !moe.plan<2 of 8>) {
  // expected-error @+1 {{the input's width is 4, but the weights' last dimension is 5}}
  %0 = moe.expert_matmul %rows, %w by %plan : tensor<?x4xf32>, tensor<8x4x5xf32>, !moe.plan<2 of 8> -> tensor<?x4xf32>
  return
}

// -----

func.func @expert_count(%rows: tensor<?x4xf32>, %w: tensor<7x4x4xf32>, %plan: !moe.plan<2 of 8>) {
  // expected-error @+1 {{the weights' expert count is 7, but the plan's expert count is 8}}
  %0 = moe.expert_matmul %rows, %w by %plan : tensor<?x4xf32>, tensor<7x4x4xf32>, !moe.plan<2 of 8> -> tensor<?x4xf32>
  return
}

// -----

//===----------------------------------------------------------------------===//
// moe.activation and moe.elementwise
//===----------------------------------------------------------------------===//

func.func @ungated_width(%x: tensor<?x4xf32>) {
  // expected-error @+1 {{the input's width is 4, but the result's width is 2}}
  %0 = moe.activation %x : tensor<?x4xf32> -> tensor<?x2xf32> {
  ^bb0(%a: f32):
    moe.yield %a
  }
  return
}

// -----

func.func @gated_width(%x: tensor<?x4xf32>) {
  // expected-error @+1 {{the input's width is 4, but twice the result's width is 8}}
  %0 = moe.activation stacked %x : tensor<?x4xf32> -> tensor<?x4xf32> {
  ^bb0(%a: f32, %b: f32):
    moe.yield %a
  }
  return
}

// -----

func.func @gated_arguments(%x: tensor<?x4xf32>) {
  // expected-error @+1 {{the body's argument count is 1, but the number of values it maps is 2}}
  %0 = moe.activation interleaved %x : tensor<?x4xf32> -> tensor<?x2xf32> {
  ^bb0(%a: f32):
    moe.yield %a
  }
  return
}

// -----

func.func @argument_type(%x: tensor<?x4xf32>) {
  // expected-error @+1 {{body argument 1 is 'bf16', but bodies compute in 'f32'}}
  %0 = moe.activation stacked %x : tensor<?x4xf32> -> tensor<?x2xf32> {
  ^bb0(%a: f32, %b: bf16):
    moe.yield %a
  }
  return
}

// -----

func.func @terminator(%x: tensor<?x4xf32>) {
  // expected-error @+1 {{the body ends with llvm.unreachable, but must end with moe.yield}}
  %0 = moe.activation %x : tensor<?x4xf32> -> tensor<?x4xf32> {
  ^bb0(%a: f32):
    llvm.unreachable
  }
  return
}

// -----

func.func @foreign_op(%x: tensor<?x4xf32>) {
  %0 = moe.activation %x : tensor<?x4xf32> -> tensor<?x4xf32> {
  ^bb0(%a: f32):
    // expected-error @+1 {{is not allowed in the body of moe.activation: only arith and math are}}
    %b = llvm.fneg %a : f32
    moe.yield %b
  }
  return
}

// -----

func.func @vector_in_body(%x: tensor<?x4xf32>) {
  %0 = moe.activation %x : tensor<?x4xf32> -> tensor<?x4xf32> {
  ^bb0(%a: f32):
    // expected-error @+1 {{gives 'vector<2xf32>', but the body of moe.activation holds only integers and floats}}
    %b = arith.constant dense<0.0> : vector<2xf32>
    moe.yield %a
  }
  return
}

// -----

func.func @captured_value(%x: tensor<?x4xf32>, %outer: f32) {
  // expected-note @+1 {{required by region isolation constraints}}
  %0 = moe.activation %x : tensor<?x4xf32> -> tensor<?x4xf32> {
  ^bb0(%a: f32):
    // expected-error @+1 {{using value defined outside the region}}
    moe.yield %outer
  }
  return
}

// -----

func.func @no_rows(%v: tensor<4xf32>) {
  // expected-error @+1 {{needs an input that has rows}}
  %0 = moe.elementwise %v : tensor<4xf32> -> tensor<?x4xf32> {
  ^bb0(%a: f32):
    moe.yield %a
  }
  return
}

// -----

func.func @input_width(%x: tensor<?x4xf32>, %y: tensor<?x2xf32>) {
  // expected-error @+1 {{the width of input 1 is 2, but the result's width is 4}}
  %0 = moe.elementwise %x, %y : tensor<?x4xf32>, tensor<?x2xf32> -> tensor<?x4xf32> {
  ^bb0(%a: f32, %b: f32):
    moe.yield %a
  }
  return
}

// -----

func.func @vector_width(%x: tensor<?x4xf32>, %v: tensor<1xf32>) {
  // expected-error @+1 {{the width of input 1 is 1, but the result's width is 4}}
  %0 = moe.elementwise %x, %v : tensor<?x4xf32>, tensor<1xf32> -> tensor<?x4xf32> {
  ^bb0(%a: f32, %b: f32):
    moe.yield %a
  }
  return
}

// -----

func.func @elementwise_arguments(%x: tensor<?x4xf32>) {
  // expected-error @+1 {{the body's argument count is 2, but the number of values it maps is 1}}
  %0 = moe.elementwise %x : tensor<?x4xf32> -> tensor<?x4xf32> {
  ^bb0(%a: f32, %b: f32):
    moe.yield %a
  }
  return
}

// -----

//===----------------------------------------------------------------------===//
// Tokens and expert rows
//===----------------------------------------------------------------------===//

func.func @route_rows(%x: tensor<?x4xf32>, %ids: tensor<?x2xi32>) {
  // expected-note @+1 {{its rows are ordered here}}
  %rows, %plan = moe.dispatch %x, %ids : tensor<?x4xf32>, tensor<?x2xi32> -> tensor<?x4xf32>, !moe.plan<2 of 8>
  // expected-error @+1 {{'logits' holds expert rows, but tokens are expected}}
  %0:2 = moe.route softmax %rows top 2 : tensor<?x4xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  return
}

// -----

func.func @dispatch_rows(%x: tensor<?x4xf32>, %ids: tensor<?x2xi32>) {
  // expected-note @+1 {{its rows are ordered here}}
  %rows, %plan = moe.dispatch %x, %ids : tensor<?x4xf32>, tensor<?x2xi32> -> tensor<?x4xf32>, !moe.plan<2 of 8>
  // expected-error @+1 {{'input' holds expert rows, but tokens are expected}}
  %0:2 = moe.dispatch %rows, %ids : tensor<?x4xf32>, tensor<?x2xi32> -> tensor<?x4xf32>, !moe.plan<2 of 8>
  return
}

// -----

func.func @matmul_tokens(%x: tensor<?x4xf32>, %ids: tensor<?x2xi32>, %w: tensor<8x4x4xf32>) {
  // expected-note @+1 {{the expected plan is here}}
  %rows, %plan = moe.dispatch %x, %ids : tensor<?x4xf32>, tensor<?x2xi32> -> tensor<?x4xf32>, !moe.plan<2 of 8>
  // expected-error @+1 {{'input' holds tokens, but the expert rows of a plan are expected}}
  %0 = moe.expert_matmul %x, %w by %plan : tensor<?x4xf32>, tensor<8x4x4xf32>, !moe.plan<2 of 8> -> tensor<?x4xf32>
  return
}

// -----

func.func @another_plan(%x: tensor<?x4xf32>, %ids: tensor<?x2xi32>, %w: tensor<8x4x4xf32>) {
  // expected-note @+1 {{the expected plan is here}}
  %rows, %plan = moe.dispatch %x, %ids : tensor<?x4xf32>, tensor<?x2xi32> -> tensor<?x4xf32>, !moe.plan<2 of 8>
  // expected-note @+1 {{its rows are ordered here}}
  %other:2 = moe.dispatch %x, %ids : tensor<?x4xf32>, tensor<?x2xi32> -> tensor<?x4xf32>, !moe.plan<2 of 8>
  // expected-error @+1 {{'input' holds the expert rows of one plan, but those of another are expected}}
  %0 = moe.expert_matmul %other#0, %w by %plan : tensor<?x4xf32>, tensor<8x4x4xf32>, !moe.plan<2 of 8> -> tensor<?x4xf32>
  return
}

// -----

func.func @combine_tokens(%x: tensor<?x4xf32>, %ids: tensor<?x2xi32>, %w: tensor<?x2xf32>) {
  // expected-note @+1 {{the expected plan is here}}
  %rows, %plan = moe.dispatch %x, %ids : tensor<?x4xf32>, tensor<?x2xi32> -> tensor<?x4xf32>, !moe.plan<2 of 8>
  // expected-error @+1 {{'rows' holds tokens, but the expert rows of a plan are expected}}
  %0 = moe.combine %x, %w by %plan : tensor<?x4xf32>, tensor<?x2xf32>, !moe.plan<2 of 8> -> tensor<?x4xf32>
  return
}

// -----

func.func @combine_twice(%x: tensor<?x4xf32>, %ids: tensor<?x2xi32>, %w: tensor<?x2xf32>) {
  // expected-note @+1 {{the expected plan is here}}
  %rows, %plan = moe.dispatch %x, %ids : tensor<?x4xf32>, tensor<?x2xi32> -> tensor<?x4xf32>, !moe.plan<2 of 8>
  %tokens = moe.combine %rows, %w by %plan : tensor<?x4xf32>, tensor<?x2xf32>, !moe.plan<2 of 8> -> tensor<?x4xf32>
  // expected-error @+1 {{'rows' holds tokens, but the expert rows of a plan are expected}}
  %0 = moe.combine %tokens, %w by %plan : tensor<?x4xf32>, tensor<?x2xf32>, !moe.plan<2 of 8> -> tensor<?x4xf32>
  return
}

// -----

func.func @weights_in_rows(%x: tensor<?x4xf32>, %ids: tensor<?x2xi32>, %m: tensor<2x4xf32>) {
  // expected-note @+1 {{its rows are ordered here}}
  %rows, %plan = moe.dispatch %x, %ids : tensor<?x4xf32>, tensor<?x2xi32> -> tensor<?x4xf32>, !moe.plan<2 of 8>
  %w = moe.matmul %rows, %m : tensor<?x4xf32>, tensor<2x4xf32> -> tensor<?x2xf32>
  // expected-error @+1 {{'weights' holds expert rows, but tokens are expected}}
  %0 = moe.combine %rows, %w by %plan : tensor<?x4xf32>, tensor<?x2xf32>, !moe.plan<2 of 8> -> tensor<?x4xf32>
  return
}

// -----

func.func @mixed_inputs(%x: tensor<?x4xf32>, %ids: tensor<?x2xi32>) {
  // expected-note @+1 {{its rows are ordered here}}
  %rows, %plan = moe.dispatch %x, %ids : tensor<?x4xf32>, tensor<?x2xi32> -> tensor<?x4xf32>, !moe.plan<2 of 8>
  %hidden = moe.activation %rows : tensor<?x4xf32> -> tensor<?x4xf32> {
  ^bb0(%a: f32):
    moe.yield %a
  }
  %copy = moe.elementwise %hidden : tensor<?x4xf32> -> tensor<?x4xf32> {
  ^bb0(%a: f32):
    moe.yield %a
  }
  // expected-error @+1 {{input 1 holds expert rows, but tokens are expected}}
  %0 = moe.elementwise %x, %copy : tensor<?x4xf32>, tensor<?x4xf32> -> tensor<?x4xf32> {
  ^bb0(%a: f32, %b: f32):
    moe.yield %a
  }
  return
}

// -----

func.func @cycle(%x: tensor<?x4xf32>) {
  // expected-error @+2 {{operand #0 does not dominate this use}}
  // expected-note @+1 {{operand defined here}}
  %0 = moe.elementwise %0 : tensor<?x4xf32> -> tensor<?x4xf32> {
  ^bb0(%a: f32):
    moe.yield %a
  }
  return
}

// -----

func.func @later_matmul_is_malformed(%x: tensor<?x4xf32>) {
  %0:2 = moe.route softmax %late top 2 : tensor<?x4xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  // expected-error @+1 {{expected 2 or more operands, but found 0}}
  %late = "moe.matmul"() : () -> tensor<?x4xf32>
  return
}

// -----

func.func @later_expert_matmul_is_malformed(%x: tensor<?x4xf32>) {
  %0:2 = moe.route softmax %late top 2 : tensor<?x4xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  // expected-error @+1 {{expected 3 or more operands, but found 1}}
  %late = "moe.expert_matmul"(%x) : (tensor<?x4xf32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @later_dispatch_is_malformed(%x: tensor<?x4xf32>) {
  %0:2 = moe.route softmax %late top 2 : tensor<?x4xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  // expected-error @+1 {{expected 2 results}}
  %late = "moe.dispatch"(%x) : (tensor<?x4xf32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @later_route_is_malformed(%x: tensor<?x4xf32>) {
  %0:2 = moe.dispatch %x, %late#0 : tensor<?x4xf32>, tensor<?x2xi32> -> tensor<?x4xf32>, !moe.plan<2 of 4>
  // expected-error @+1 {{expected 1 or more operands, but found 0}}
  %late:2 = "moe.route"() : () -> (tensor<?x2xi32>, tensor<?x2xf32>)
  return
}

// -----

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

// expected-error @+1 {{the file has format version 3, but this compiler reads up to version 2}}
module attributes {moe.version = 3} {}

// -----

// expected-error @+1 {{"moe.version" must be a positive integer, but is "1"}}
module attributes {moe.version = "1"} {}

// -----

// expected-error @+1 {{"moe.layer" must be a layer's index, but is -1}}
func.func private @layer() attributes {moe.layer = -1}

// -----

// expected-error @+1 {{"moe.layr" is not an attribute of an operation}}
func.func private @layer() attributes {moe.layr = 1}

// -----

// expected-error @+1 {{"moe.name" must be a string that is not empty, but is ""}}
func.func private @layer(f32 {moe.name = ""})

// -----

// expected-error @+1 {{"moe.name" must be a string that is not empty, but is 1}}
func.func private @layer() -> (f32 {moe.name = 1})

// -----

// expected-error @+1 {{"moe.checkpoint" must be a list of tensor names, but is "gate"}}
func.func private @layer(f32 {moe.checkpoint = "gate"})

// -----

// expected-error @+1 {{"moe.alternatives" must be a list of lists of tensor names, but is ["gate"]}}
func.func private @layer(tensor<2xf32> {moe.alternatives = ["gate"]})

// -----

// expected-error @+1 {{"moe.transposed" must be a unit attribute, on matrices}}
func.func private @layer(tensor<2xf32> {moe.transposed})

// -----

// expected-error @+1 {{"moe.largest" must be a positive count, on a tensor<1xf32>}}
func.func private @layer(tensor<2xf32> {moe.largest = 2})

// -----

// expected-error @+1 {{"moe.checkpoint" must be a list of tensor names, but is []}}
func.func private @layer(f32 {moe.checkpoint = []})

// -----

// expected-error @+1 {{"moe.checkpoint" must be a list of tensor names, but is ["gate", 1]}}
func.func private @layer(f32 {moe.checkpoint = ["gate", 1]})

// -----

// expected-error @+1 {{"moe.layer" is not an attribute of an argument}}
func.func private @layer(f32 {moe.layer = 1})

// -----

// expected-error @+1 {{"moe.checkpoint" is not an attribute of a result}}
func.func private @layer() -> (f32 {moe.checkpoint = ["gate"]})

// -----

func.func @yield_outside(%value: f32) -> f32 {
  // expected-error @+1 {{ends an elementwise body, not a region of 'func.func'}}
  moe.yield %value
}

// -----

func.func @missing_operand(%x: tensor<?x8xf32>, %bias: tensor<8xf32>) {
  // expected-error @+1 {{has 0 operands in segment 1, but needs 1}}
  %y = "moe.matmul"(%x, %bias) <{operandSegmentSizes = array<i32: 1, 0, 0, 0, 1>}>
      : (tensor<?x8xf32>, tensor<8xf32>) -> tensor<?x8xf32>
  return
}

// -----

// expected-error @+1 {{"moe.layer" must be a layer's index, but is 0 : i0}}
func.func private @no_bits() attributes {moe.layer = 0 : i0}

// -----

func.func @short_map(%logits: tensor<?x8xf32>, %map: tensor<6xi32>) {
  %ids, %weights = moe.route softmax %logits top 2 : tensor<?x8xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  // expected-error @+1 {{the routed expert count is 8, but the map's size is 6}}
  %local = moe.map_ids %ids expert_map(%map : tensor<6xi32>) : tensor<?x2xi32>
  return
}

// -----

func.func @static_padding(%ids: tensor<?x2xi32>, %flags: tensor<4xi8>) {
  // expected-error @+1 {{needs a flag for each token, but has 'tensor<4xi8>'}}
  %local = moe.map_ids %ids padding(%flags : tensor<4xi8>) : tensor<?x2xi32>
  return
}

// -----

func.func @two_counts(%x: tensor<?x8xf32>, %count: tensor<2xi32>) {
  // expected-error @+1 {{the count's size is 2, but that of one number is 1}}
  %flags = moe.padding %x from %count : tensor<?x8xf32>, tensor<2xi32> -> tensor<?xi8>
  return
}
