// RUN: moe-opt %s --convert-hopper-to-nvvm --convert-moe-gpu-to-nvvm --canonicalize --cse | FileCheck %s

// A stage has 8192 bytes of weights, then 2048 of rows. The full barriers follow
// the four stages, at 40960, and the empty ones follow those.
!pipe = !hopper.pipeline<element = bf16,
    schedule = <rows = 16, step = 16, slab = 64, depth = 64, stages = 4>>
!gathering = !hopper.pipeline<element = bf16, gathers = true, staged_columns = 64,
    schedule = <rows = 16, step = 16, slab = 64, depth = 64, stages = 4>>
!acc = !hopper.acc<64, 16>
!pending = !hopper.acc<64, 16, in_flight>

gpu.module @kernels {
  // Position 5 is stage 1 on its second lap. So the loader waits for the first
  // lap's release, and the consumer for the second lap's data.
  // CHECK-LABEL: func @protocol
  // CHECK: nvvm.mbarrier.init %{{.*}}, %c2_i32
  // CHECK: nvvm.mbarrier.init %{{.*}}, %c4_i32
  // CHECK: nvvm.barrier
  // CHECK: nvvm.elect.sync
  // CHECK:   %[[EMPTY:.*]] = llvm.getelementptr inbounds %{{.*}}[41000]
  // CHECK:   nvvm.mbarrier.try_wait %[[EMPTY]], %c0_i32
  // CHECK: else
  // CHECK:   %[[FULL:.*]] = llvm.getelementptr inbounds %{{.*}}[40968]
  // CHECK:   nvvm.mbarrier.try_wait %[[FULL]], %c1_i32
  // CHECK:   %[[EMPTY:.*]] = llvm.getelementptr inbounds %{{.*}}[41000]
  // CHECK:   nvvm.mbarrier.arrive %[[EMPTY]]
  gpu.func @protocol() kernel {
    %position = arith.constant 5 : i32
    %pipe = hopper.pipeline : !pipe
    hopper.roles %pipe : !pipe loaders {
      hopper.acquire %pipe[%position] : !pipe
    } consumer {
    ^bb0(%consumer: i32):
      hopper.await %pipe[%position] : !pipe
      hopper.release %pipe[%position] : !pipe
    }
    gpu.return
  }

  // CHECK-LABEL: func @await_inputs
  // CHECK-NEXT: nvvm.griddepcontrol wait
  // CHECK-NEXT: nvvm.griddepcontrol launch_dependents
  gpu.func @await_inputs() kernel {
    moe_gpu.await_inputs
    gpu.return
  }

  // TMA takes its coordinates innermost first, and 3 rows round up to a step.
  // CHECK-LABEL: func @tma
  // CHECK: nvvm.mbarrier.arrive.expect_tx %[[FULL:.*]], %c8192_i32
  // CHECK: nvvm.cp.async.bulk.tensor{{.*}} %arg1, %[[FULL]], box[%arg4, %arg3, %arg2]
  // CHECK: nvvm.mbarrier.arrive.expect_tx %[[FULL]], %c2048_i32
  // CHECK: nvvm.cp.async.bulk.tensor{{.*}} %arg1, %[[FULL]], box[%arg4, %arg3]
  gpu.func @tma(%pipe: !pipe, %map: !hopper.tensor_map, %expert: i32, %row: i32, %k: i32) {
    %c3 = arith.constant 3 : i32
    hopper.load_weights %map[%expert, %row, %k] into %pipe[%c3] : !pipe
    hopper.load_rows %c3 of %map[%row, %k] into %pipe[%c3] : !pipe
    gpu.return
  }

  // Past the end of K, a copy has no source bytes and so writes zeros.
  // CHECK-LABEL: func @gather
  // CHECK: %[[BYTES:.*]] = arith.select %{{.*}}, %c16_i32, %c0_i32
  // CHECK: nvvm.cp.async.shared.global {{.*}}, 16, cache = cg, %[[BYTES]]
  // CHECK: nvvm.cp.async.mbarrier.arrive %{{.*}} {noinc = true}
  // CHECK: nvvm.mbarrier.try_wait
  // CHECK: nvvm.fence.proxy
  gpu.func @gather(%pipe: !gathering, %x: memref<?x72xbf16>, %sources: memref<?xi32>, %i: i32) {
    %rows = hopper.lookup_rows %i from %i of %sources : memref<?xi32> -> vector<1xi32>
    hopper.gather_rows %x[%rows, %i] width 72 into %pipe[%i] : memref<?x72xbf16>, vector<1xi32>, !gathering
    hopper.await %pipe[%i] : !gathering
    gpu.return
  }

  // CHECK-LABEL: func @mma_and_staged_store
  // CHECK: nvvm.wgmma.fence.aligned
  // CHECK-COUNT-4: nvvm.wgmma.mma_async {{.*}} <m = 64, n = 16, k = 16>, D[<f32>, <one>], A[<bf16>
  // CHECK-NEXT: nvvm.wgmma.commit.group.sync.aligned
  // CHECK-NEXT: nvvm.wgmma.wait.group.sync.aligned 1
  // CHECK-NEXT: nvvm.wgmma.wait.group.sync.aligned 0
  // CHECK: llvm.inline_asm has_side_effects
  // CHECK-COUNT-2: nvvm.stmatrix
  // CHECK: nvvm.barrier
  // CHECK: llvm.store {{.*}} {alignment = 16 : i64} : vector<4xi32>, !llvm.ptr<1>
  gpu.func @mma_and_staged_store(%pipe: !gathering, %y: memref<?x64xbf16>, %i: i32) {
    %zero = hopper.zero : !pending
    %pending = hopper.mma %pipe[%i] subtile %i into %zero : !gathering, !pending
    hopper.mma_throttle
    %sums = hopper.mma_wait %pending : !pending
    hopper.store %i of %sums through %pipe into %y[%i, %i] : !acc, !gathering, memref<?x64xbf16> {
    ^bb0(%sum: f32):
      moe.yield %sum
    }
    gpu.return
  }

  // A thread's 8 sums are 4 pairs of gate and up.
  // CHECK-LABEL: func @direct_gated_store
  // CHECK-COUNT-4: memref.store
  // CHECK-NOT: memref.store
  gpu.func @direct_gated_store(%pipe: !pipe, %sums: !acc, %y: memref<?x8xf32>, %i: i32) {
    hopper.store stacked %i of %sums through %pipe into %y[%i, %i] : !acc, !pipe, memref<?x8xf32> {
    ^bb0(%gate: f32, %up: f32):
      %0 = arith.mulf %gate, %up : f32
      moe.yield %0
    }
    gpu.return
  }
}
