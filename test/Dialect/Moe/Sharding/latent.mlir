// RUN: moe-opt %s --moe-divide-scale --moe-shard=tp=2 --moe-fold-shared-reduction \
// RUN:   | FileCheck %s --implicit-check-not=moe.all_reduce
// RUN: moe-opt %s --moe-shard='tp=2 dispatch=all-gather' --moe-fold-shared-reduction \
// RUN:   | FileCheck %s --check-prefix=SCATTER

!tokens = tensor<?x8xf32>
!latent = tensor<?x4xf32>
!experts = tensor<4x4x4xf32>
!plan = !moe.plan<2 of 4>

// The scale and the all-reduce both pass a projection after the combine.
// CHECK: moe.divisor = 2.500000e+00
// CHECK: moe.combine %{{.*}}, %{{.*}} by %{{[a-z]*}} :
// CHECK: moe.all_reduce all %{{.*}} : tensor<?x8xf32>
// CHECK-NEXT: return

// SCATTER: %[[OWN:.*]] = moe.reduce_scatter {{.*}} : tensor<?x4xf32>
// SCATTER-NEXT: moe.matmul %[[OWN]]
func.func @layer(%x: !tokens, %ids: tensor<?x2xi32>, %scores: tensor<?x2xf32>,
    %in: tensor<4x8xf32>, %w1: !experts, %w2: !experts, %out: tensor<8x4xf32>,
    %s1: tensor<8x8xf32>, %s2: tensor<8x8xf32>) -> !tokens {
  %latent = moe.matmul %x, %in : !tokens, tensor<4x8xf32> -> !latent
  %rows, %plan = moe.dispatch %latent, %ids : !latent, tensor<?x2xi32> -> !latent, !plan
  %hidden = moe.expert_matmul %rows, %w1 by %plan : !latent, !experts, !plan -> !latent
  %down = moe.expert_matmul %hidden, %w2 by %plan : !latent, !experts, !plan -> !latent
  %sum = moe.combine %down, %scores by %plan scale 2.5
      : !latent, tensor<?x2xf32>, !plan -> !latent
  %routed = moe.matmul %sum, %out : !latent, tensor<8x4xf32> -> !tokens
  %up = moe.matmul %x, %s1 : !tokens, tensor<8x8xf32> -> !tokens
  %shared = moe.matmul %up, %s2 : !tokens, tensor<8x8xf32> -> !tokens
  %y = moe.elementwise %routed, %shared : !tokens, !tokens -> !tokens {
  ^bb0(%a: f32, %b: f32):
    %r = arith.addf %a, %b : f32
    moe.yield %r
  }
  return %y : !tokens
}
