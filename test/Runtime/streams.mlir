// The streams and events of two micro-batches, as a mock driver sees them.

// RUN: rm -rf %t && mkdir -p %t && cd %t
// RUN: clang -std=c++17 -shared -fPIC -fno-exceptions -I%S/../../include \
// RUN:   %S/Inputs/MockDriver.cpp %S/Inputs/MockDefaults.cpp -o libcuda.so.1
// RUN: moe-compile %s --target=sm_90a --micro-batches=2 --ptxas=none -o layer.so
// RUN: clang -I. %S/Inputs/launches.c layer.so -o launches
// RUN: export LD_LIBRARY_PATH=%t

// No kernel that follows a wait has the attribute that lets it start early.
// RUN: ./launches | FileCheck %s --match-full-lines
// CHECK:      create: 0 ok
// CHECK:      record 0x200 on 0x7
// CHECK-NEXT: launch {{.*}} on 0x7
// CHECK-NEXT: await 0x200 on 0x101
// CHECK-NEXT: launch {{.*}} on 0x101
// CHECK-NEXT: record 0x201 on 0x101
// CHECK-NEXT: await 0x201 on 0x7
// CHECK:      await 0x200 on 0x101
// CHECK:      empty: 0 ok
// CHECK:      destroy 0x100
// CHECK-NEXT: destroy 0x101
// CHECK-NEXT: destroy 0x200
// CHECK-NEXT: destroy 0x201
// CHECK-NEXT: unload

// Streams that are in another's capture are left alone, and one new set does.
// RUN: env MOCK_CAPTURED=257 ./launches | FileCheck %s --check-prefix=CAPTURED \
// RUN:   --implicit-check-not="on 0x101" --implicit-check-not=0x104
// CAPTURED: await 0x202 on 0x103
// CAPTURED: capped: 0 ok

// Side streams have the priority of the caller's.
// RUN: env MOCK_PRIORITY=-3 ./launches | FileCheck %s --check-prefix=PRIORITY \
// RUN:   --implicit-check-not="on 0x101"
// PRIORITY:      create 0x102 with priority -3
// PRIORITY-NEXT: create 0x103 with priority -3
// PRIORITY:      launch {{.*}} on 0x103
// PRIORITY-NOT:  create
// PRIORITY:      capped: 0 ok

// A call that fails still joins its streams.
// RUN: env MOCK_FAIL=cuLaunchKernelEx ./launches | FileCheck %s --check-prefix=FAILED
// FAILED:      launch
// FAILED:      await 0x201 on 0x7
// FAILED-NEXT: pop
// FAILED-NEXT: 4 cannot launch

func.func @layer(%x: tensor<?x8xbf16>, %w: tensor<8xbf16>) -> tensor<?x8xbf16> {
  %y = moe.elementwise %x, %w : tensor<?x8xbf16>, tensor<8xbf16> -> tensor<?x8xbf16> {
  ^bb0(%a: f32, %b: f32):
    %r = arith.mulf %a, %b : f32
    moe.yield %r
  }
  return %y : tensor<?x8xbf16>
}
