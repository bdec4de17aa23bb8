// An outlined call of a GPU library, as a mock driver sees it. No kernel runs.

// DEFINE: %{lower} = mlir-opt --one-shot-bufferize=bufferize-function-boundaries --expand-strided-metadata \
// DEFINE:   --convert-scf-to-cf --convert-to-llvm --reconcile-unrealized-casts | mlir-translate --mlir-to-llvmir
// DEFINE: %{link} = clang -fuse-ld=lld -Wno-override-module -I%S/../../include %S/Inputs/stream.c host.ll layer0.o -L%llvm_lib_dir \
// DEFINE:   -Wl,-rpath,%llvm_lib_dir -lmlir_c_runner_utils -o host

// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: clang -std=c++17 -shared -fPIC -fno-exceptions -I%S/../../include \
// RUN:   %S/../Runtime/Inputs/MockDriver.cpp %S/../Runtime/Inputs/MockDefaults.cpp -o libcuda.so.1
// RUN: export LD_LIBRARY_PATH=%t
// RUN: moe-opt %s --moe-outline-layers='directory=. stream=current_stream on-error=report' | %{lower} -o host.ll
// RUN: moe-compile layer0.mlir --target=sm_90a --ptxas=none --emit=object -o layer0.o
// RUN: %{link}

// One context serves both calls. Each pads the weights, and then multiplies.
// RUN: ./host | grep -a -e ^retain -e ' on ' | FileCheck %s --implicit-check-not=retain --implicit-check-not='on (nil)'
// CHECK: retain 100
// CHECK-COUNT-4: launch {{.*}} on 0x7

// RUN: ./host 1 | grep -a ^retain | FileCheck %s --check-prefix=DEVICE --implicit-check-not=retain
// DEVICE: retain 101

// RUN: env MOCK_MAJOR=8 ./host | FileCheck %s --check-prefix=HANDLED --implicit-check-not=launch
// HANDLED-COUNT-2: reported 2: device 0 (Mock) has compute capability 8.0
// HANDLED-NEXT: survived

// RUN: moe-opt %s --moe-outline-layers=directory=. | %{lower} -o host.ll
// RUN: %{link}
// RUN: env MOCK_MAJOR=8 not ./host 2>&1 | FileCheck %s --check-prefix=EXIT --implicit-check-not=survived
// EXIT: device 0 (Mock) has compute capability 8.0

// The host may declare its functions itself.
func.func private @current_stream() -> !llvm.ptr
func.func private @report(i32, !llvm.ptr)

func.func private @use(%y: tensor<?x8xf32>) attributes {no_inline} {
  return
}

func.func @run() {
  %tokens = arith.constant dense<1.0> : tensor<5x20xbf16>
  %weights = arith.constant dense<1.0> : tensor<8x20xbf16>
  %x = tensor.cast %tokens : tensor<5x20xbf16> to tensor<?x20xbf16>
  %y = moe.matmul %x, %weights : tensor<?x20xbf16>, tensor<8x20xbf16> -> tensor<?x8xf32>
  call @use(%y) : (tensor<?x8xf32>) -> ()
  return
}
