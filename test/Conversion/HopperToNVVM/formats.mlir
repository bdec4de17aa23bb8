// RUN: moe-opt %s --convert-hopper-to-nvvm --convert-moe-gpu-to-nvvm --canonicalize --cse | FileCheck %s

!e4m3 = !hopper.pipeline<element = f8E4M3FN, schedule = <rows = 16, depth = 128, stages = 2>, format = <e4m3 block 64 x 64>, subtile_scales = 1>
!int4 = !hopper.pipeline<element = f16, schedule = <rows = 16, depth = 128, stages = 2>, format = <int4 block 1 x 32>>
!transposed = !hopper.pipeline<element = bf16, schedule = <rows = 16, depth = 128, stages = 2>, transposed = true>
!acc = !hopper.acc<64, 16>
!pending = !hopper.acc<64, 16, in_flight>
!map = !hopper.tensor_map
!rows = memref<?x256xf8E4M3FN>

gpu.module @kernels {
  // A stage is full once two TMA loaders and the warp that copies scales have arrived.
  // CHECK-LABEL: func @scales
  // CHECK: nvvm.mbarrier.init %{{.*}}, %c34_i32
  // CHECK-COUNT-3: nvvm.cp.async.shared.global {{.*}}, 4, cache = ca
  // CHECK-NOT: nvvm.cp.async.shared
  // CHECK: nvvm.cp.async.mbarrier.arrive %{{.*}} {noinc = true}
  gpu.func @scales(%scales: memref<2x2xf32>, %x: !rows, %index: i64, %i: i32) kernel {
    %pipe = hopper.pipeline : !e4m3
    hopper.load_weight_scale %scales[%index] into %pipe[%i] group 1 slot %i : memref<2x2xf32>, !e4m3
    hopper.load_row_scales %x[%i] at %i width 128 into %pipe[%i] : !rows, !e4m3
    gpu.return
  }

  // Each of the two groups starts from zero, and is awaited before it is scaled.
  // CHECK-LABEL: func @scaled_mma
  // CHECK: nvvm.wgmma.mma_async {{.*}} <m = 64, n = 16, k = 32>, D[<f32>, <zero>], A[<e4m3>
  // CHECK: nvvm.wgmma.mma_async {{.*}} D[<f32>, <one>]
  // CHECK: nvvm.wgmma.wait.group.sync.aligned 0
  // CHECK-COUNT-8: math.fma
  // CHECK: nvvm.wgmma.mma_async {{.*}} D[<f32>, <zero>]
  // CHECK: nvvm.wgmma.mma_async {{.*}} D[<f32>, <one>]
  // CHECK: nvvm.wgmma.wait.group.sync.aligned 0
  // CHECK-COUNT-8: math.fma
  gpu.func @scaled_mma(%pipe: !e4m3, %acc: !acc, %y: memref<?x64xf32>, %i: i32) {
    %sums = hopper.scaled_mma %pipe[%i] subtile %i at %i into %acc : !e4m3, !acc
    hopper.store %i of %sums through %pipe into %y[%i, %i] : !acc, !e4m3, memref<?x64xf32> {
    ^bb0(%sum: f32):
      moe.yield %sum
    }
    gpu.return
  }

  // 64 rows have 64 bytes of weights and a vector of scales each.
  // CHECK-LABEL: func @load_packed
  // CHECK: nvvm.mbarrier.arrive.expect_tx %[[FULL:.*]], %c5120_i32
  // CHECK: nvvm.cp.async.bulk.tensor{{.*}} %arg1, %[[FULL]], box[%c192_i32, %arg3, %arg3]
  // CHECK: nvvm.cp.async.bulk.tensor{{.*}} %arg2, %[[FULL]], box[%c8_i32, %arg3, %arg3]
  gpu.func @load_packed(%pipe: !int4, %map: !map, %scales: !map, %i: i32) {
    %k = arith.constant 384 : i32
    hopper.load_weights %map[%i, %i, %k] scales %scales into %pipe[%i] : !int4
    gpu.return
  }

  // The second batch is unpacked while the first is multiplied.
  // CHECK-LABEL: func @packed_mma
  // CHECK: nvvm.ldmatrix {{.*}} num = 4
  // CHECK-COUNT-16: arith.mulf
  // CHECK: nvvm.wgmma.fence.aligned
  // CHECK-COUNT-4: "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {$0, {{.*}}, $7}, {$8, $9, $10, $11}, $12,
  // CHECK: nvvm.wgmma.commit.group.sync.aligned
  // CHECK-NOT: nvvm.wgmma.wait
  // CHECK: nvvm.wgmma.fence.aligned
  // CHECK-COUNT-4: "wgmma.mma_async
  // CHECK: nvvm.wgmma.wait.group.sync.aligned 0
  gpu.func @packed_mma(%pipe: !int4, %acc: !acc, %i: i32) {
    %sums = hopper.packed_mma %pipe[%i] subtile %i at %i depth 128 into %acc : !int4, !acc
    gpu.return
  }

  // The last stage of a tile ends with K.
  // CHECK-LABEL: func @short_stage
  // CHECK-COUNT-4: "wgmma.mma_async
  // CHECK-NOT: "wgmma.mma_async
  gpu.func @short_stage(%pipe: !int4, %acc: !acc, %i: i32) {
    %sums = hopper.packed_mma %pipe[%i] subtile %i at %i depth 64 into %acc : !int4, !acc
    gpu.return
  }

  // CHECK-LABEL: func @transposed
  // CHECK: nvvm.cp.async.bulk.tensor{{.*}} box[%arg4, %c128_i32, %arg3]
  // CHECK: nvvm.cp.async.bulk.tensor{{.*}} box[%arg4, %c192_i32, %arg3]
  // CHECK-COUNT-8: nvvm.wgmma.mma_async {{.*}} A[<bf16>, <one>, <col>]
  gpu.func @transposed(%pipe: !transposed, %map: !map, %acc: !pending, %expert: i32, %column: i32) {
    %k = arith.constant 128 : i32
    hopper.load_weights %map[%expert, %column, %k] into %pipe[%k] : !transposed
    %pending = hopper.mma %pipe[%k] subtile %k into %acc : !transposed, !pending
    gpu.return
  }

  // Four lanes hold a group of 32.
  // CHECK-LABEL: func @own_scales
  // CHECK-COUNT-2: nvvm.shfl.sync bfly
  // CHECK-NOT: nvvm.shfl
  // CHECK-COUNT-4: nvvm.convert.f32x2.to.f8x2 {{.*}}satfinite
  // CHECK: llvm.store {{.*}} : vector<4xi16>
  // CHECK: llvm.store {{.*}} : f32
  gpu.func @own_scales(%values: vector<8xbf16>, %y: !rows, %i: i32, %inside: i1) {
    moe_gpu.store_encoded <element = bf16, width = 128, group = 32> %values into %y[%i, %i] if %inside
        : vector<8xbf16>, !rows
    gpu.return
  }

  // Four lanes transpose their words.
  // CHECK-LABEL: func @shuffled
  // CHECK: vector.shuffle {{.*}} [0, 4, 1, 5, 2, 6, 3, 7]
  // CHECK-COUNT-4: nvvm.shfl.sync bfly
  // CHECK: llvm.store {{.*}} : vector<4xi32>
  gpu.func @shuffled(%values: vector<8xbf16>, %y: memref<?x32xbf16>, %i: i32, %inside: i1) {
    moe_gpu.store_encoded <element = bf16, width = 32, shuffled = true> %values into %y[%i, %i] if %inside
        : vector<8xbf16>, memref<?x32xbf16>
    gpu.return
  }

  // CHECK-LABEL: func @static_scale
  // CHECK: %[[STATIC:.*]] = arith.bitcast %arg1 : f32 to i32
  // CHECK: arith.minui %{{.*}}, %[[STATIC]]
  // CHECK: llvm.store {{.*}} : f32
  gpu.func @static_scale(%values: vector<8xbf16>, %scale: f32, %y: !rows, %i: i32, %inside: i1) {
    moe_gpu.store_encoded <element = bf16, width = 128, group = 128> %values by %scale into %y[%i, %i]
        if %inside : vector<8xbf16>, !rows
    gpu.return
  }
}
