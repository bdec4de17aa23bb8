// Hosts of many shapes give the same values as linalg, as calls, and in parts.

// DEFINE: %{lower} = mlir-opt --canonicalize --cse --inline \
// DEFINE:   --one-shot-bufferize='bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map' \
// DEFINE:   --scf-forall-to-for --convert-linalg-to-loops --buffer-deallocation-pipeline --optimize-allocation-liveness \
// DEFINE:   --convert-bufferization-to-memref --expand-strided-metadata --lower-affine --convert-scf-to-cf \
// DEFINE:   --convert-to-llvm --reconcile-unrealized-casts
// DEFINE: %{run} = env MALLOC_PERTURB_=255 mlir-runner --entry-point-result=void \
// DEFINE:   --shared-libs=%llvm_lib_dir/libmlir_runner_utils.so,%llvm_lib_dir/libmlir_c_runner_utils.so

// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: moe-opt %s --convert-moe-to-linalg | %{lower} | %{run} > linalg.txt
// RUN: FileCheck %s < linalg.txt

// RUN: moe-opt %s --moe-chunk-activations=chunk-size=4 --moe-micro-batch=count=2 -o parts.mlir
// RUN: FileCheck %s --check-prefix=PARTS < parts.mlir
// RUN: moe-opt parts.mlir --convert-moe-to-linalg | %{lower} | %{run} | diff - linalg.txt

// RUN: moe-opt %s --moe-outline-layers=directory=layers | %{lower} -o calls.mlir
// RUN: ls layers | count 3
// RUN: moe-compile layers/layer0.mlir --target=cpu -o layer0.so
// RUN: moe-compile layers/layer1.mlir --target=cpu -o layer1.so
// RUN: moe-compile layers/layer2.mlir --target=cpu -o layer2.so
// The host destroys no context, so the runner must not unload the libraries under their threads.
// RUN: env LD_PRELOAD=%t/layer0.so:%t/layer1.so:%t/layer2.so \
// RUN:   %{run},%t/layer0.so,%t/layer1.so,%t/layer2.so calls.mlir | diff - linalg.txt

// CHECK-COUNT-4: {{^-?[1-9][0-9]+$}}
// The counts of 7 tokens with 2 slots.
// CHECK-NEXT: {{^}}14{{$}}
// CHECK-NEXT: {{^-?[1-9][0-9]+$}}

!tokens = tensor<?x8xf32>
!gate = tensor<4x8xf32>
!experts = tensor<4x8x8xf32>
!plan = !moe.plan<2 of 4>

// Two layers with nothing between them, each with a shared expert.
// PARTS-LABEL: func @stacked
// PARTS: scf.for
// PARTS-COUNT-2: moe.dispatch
// PARTS: scf.for
// PARTS-COUNT-2: moe.dispatch
func.func @stacked(%x: !tokens, %gate: !gate, %first: !experts, %second: !experts, %shared: tensor<8x8xf32>) -> !tokens {
  %l0 = moe.matmul %x, %gate : !tokens, !gate -> tensor<?x4xf32>
  %i0, %w0 = moe.route softmax %l0 top 2 : tensor<?x4xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  %r0, %p0 = moe.dispatch %x, %i0 : !tokens, tensor<?x2xi32> -> !tokens, !plan
  %e0 = moe.expert_matmul %r0, %first by %p0 : !tokens, !experts, !plan -> !tokens
  %c0 = moe.combine %e0, %w0 by %p0 : !tokens, tensor<?x2xf32>, !plan -> !tokens
  %s0 = moe.matmul %x, %shared : !tokens, tensor<8x8xf32> -> !tokens
  %y = moe.elementwise %c0, %s0 : !tokens, !tokens -> !tokens {
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    moe.yield %sum
  }
  %l1 = moe.matmul %y, %gate : !tokens, !gate -> tensor<?x4xf32>
  %i1, %w1 = moe.route softmax %l1 top 2 : tensor<?x4xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  %r1, %p1 = moe.dispatch %y, %i1 : !tokens, tensor<?x2xi32> -> !tokens, !plan
  %e1 = moe.expert_matmul %r1, %second by %p1 : !tokens, !experts, !plan -> !tokens
  %c1 = moe.combine %e1, %w1 by %p1 : !tokens, tensor<?x2xf32>, !plan -> !tokens
  %s1 = moe.matmul %y, %shared : !tokens, tensor<8x8xf32> -> !tokens
  %z = moe.elementwise %c1, %s1 : !tokens, !tokens -> !tokens {
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    moe.yield %sum
  }
  return %z : !tokens
}

// The host changes the routing weights, works on the expert rows, and prints
// the counts before it has made the experts' weights.
func.func @interleaved(%x: !tokens, %logits: tensor<?x4xf32>) -> !tokens {
  %zero = arith.constant 0 : index
  %half = arith.constant 0.5 : f32
  %ids, %weights = moe.route sigmoid %logits top 2 : tensor<?x4xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  %squared = linalg.square ins(%weights : tensor<?x2xf32>) outs(%weights : tensor<?x2xf32>) -> tensor<?x2xf32>
  %rows, %plan = moe.dispatch %x, %ids : !tokens, tensor<?x2xi32> -> !tokens, !plan
  %counts = moe.expert_counts %plan : !plan -> tensor<4xi32>
  %none = arith.constant dense<0> : tensor<i32>
  %total = linalg.reduce { arith.addi } ins(%counts : tensor<4xi32>) outs(%none : tensor<i32>) dimensions = [0]
  %count = tensor.extract %total[] : tensor<i32>
  vector.print %count : i32
  %experts = arith.constant dense<0.25> : !experts
  %products = moe.expert_matmul %rows, %experts by %plan : !tokens, !experts, !plan -> !tokens
  %size = tensor.dim %products, %zero : !tokens
  %empty = tensor.empty(%size) : !tokens
  %clamped = linalg.map ins(%products : !tokens) outs(%empty : !tokens) (%in: f32, %out: f32) {
    %most = arith.minimumf %in, %half : f32
    linalg.yield %most : f32
  }
  %y = moe.combine %clamped, %squared by %plan : !tokens, tensor<?x2xf32>, !plan -> !tokens
  return %y : !tokens
}

// Returns values that look random.
func.func private @draw(%count: index, %seed: f32) -> tensor<?xf32> {
  %empty = tensor.empty(%count) : tensor<?xf32>
  %values = linalg.map outs(%empty : tensor<?xf32>) (%out: f32) {
    %index = linalg.index 0 : index
    %integer = arith.index_cast %index : index to i32
    %square = arith.muli %integer, %integer : i32
    %float = arith.sitofp %square : i32 to f32
    %angle = arith.mulf %float, %seed : f32
    %value = math.sin %angle : f32
    linalg.yield %value : f32
  }
  return %values : tensor<?xf32>
}

// Prints a sum in which each element has its own factor, to three or four digits.
func.func private @print(%x: !tokens) {
  %zeros = arith.constant dense<0.0> : tensor<f32>
  %sum = linalg.generic {indexing_maps = [affine_map<(t, h) -> (t, h)>, affine_map<(t, h) -> ()>],
                         iterator_types = ["reduction", "reduction"]}
      ins(%x : !tokens) outs(%zeros : tensor<f32>) {
  ^bb0(%in: f32, %out: f32):
    %t = linalg.index 0 : index
    %h = linalg.index 1 : index
    %place = affine.apply affine_map<(t, h) -> (8 * t + h + 1)>(%t, %h)
    %integer = arith.index_cast %place : index to i32
    %factor = arith.sitofp %integer : i32 to f32
    %next = math.fma %in, %factor, %out : f32
    linalg.yield %next : f32
  } -> tensor<f32>
  %value = tensor.extract %sum[] : tensor<f32>
  %rounded = arith.fptosi %value : f32 to i32
  vector.print %rounded : i32
  return
}

func.func @main() {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %four = arith.constant 4 : index
  %count = arith.constant 768 : index
  %seed = arith.constant 0.37 : f32
  %drawn = call @draw(%count, %seed) : (index, f32) -> tensor<?xf32>
  %flat = tensor.cast %drawn : tensor<?xf32> to tensor<768xf32>
  %all = tensor.expand_shape %flat [[0, 1, 2]] output_shape [12, 8, 8] : tensor<768xf32> into tensor<12x8x8xf32>
  %first = tensor.extract_slice %all[0, 0, 0] [4, 8, 8] [1, 1, 1] : tensor<12x8x8xf32> to !experts
  %second = tensor.extract_slice %all[4, 0, 0] [4, 8, 8] [1, 1, 1] : tensor<12x8x8xf32> to !experts
  %shared = tensor.extract_slice %all[8, 0, 0] [1, 8, 8] [1, 1, 1] : tensor<12x8x8xf32> to tensor<8x8xf32>
  %gate = tensor.extract_slice %all[9, 0, 0] [1, 4, 8] [1, 2, 1] : tensor<12x8x8xf32> to !gate

  // 0, 2, 4 and 6 tokens. In place of none, it shows the gate as tokens.
  scf.for %step = %zero to %four step %one {
    %tokens = arith.addi %step, %step : index
    %x = tensor.extract_slice %all[10, 1, 0] [1, %tokens, 8] [1, 1, 1] : tensor<12x8x8xf32> to !tokens
    %y = func.call @stacked(%x, %gate, %first, %second, %shared) : (!tokens, !gate, !experts, !experts, tensor<8x8xf32>) -> !tokens
    %is_empty = arith.cmpi eq, %step, %zero : index
    %shown = scf.if %is_empty -> !tokens {
      %weights = tensor.cast %gate : !gate to !tokens
      %again = func.call @stacked(%weights, %gate, %second, %first, %shared) : (!tokens, !gate, !experts, !experts, tensor<8x8xf32>) -> !tokens
      scf.yield %again : !tokens
    } else {
      scf.yield %y : !tokens
    }
    func.call @print(%shown) : (!tokens) -> ()
  }

  %seven = arith.constant 7 : index
  %x = tensor.extract_slice %all[10, 0, 0] [1, %seven, 8] [1, 1, 1] : tensor<12x8x8xf32> to !tokens
  %logits = tensor.extract_slice %all[11, 0, 1] [1, %seven, 4] [1, 1, 1] : tensor<12x8x8xf32> to tensor<?x4xf32>
  %y = call @interleaved(%x, %logits) : (!tokens, tensor<?x4xf32>) -> !tokens
  call @print(%y) : (!tokens) -> ()
  return
}
