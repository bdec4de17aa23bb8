// One of each kind of upstream op that works on a token's own row.

#element = affine_map<(t, n) -> (t, n)>
#row = affine_map<(t, n) -> (t)>

func.func @layer(
    %x: tensor<?x200xf32> {moe.name = "hidden_states"},
    %table: tensor<200x24xf32> {moe.name = "table"})
    -> (tensor<?x200xf32> {moe.name = "output"}, tensor<?xi32> {moe.name = "best"},
        tensor<?x24xf32> {moe.name = "gathered"}, tensor<?x77xf32> {moe.name = "joined"},
        tensor<?x4xf32> {moe.name = "heads"}, tensor<?x200xf32> {moe.name = "overlaid"}) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %count = tensor.dim %x, %c0 : tensor<?x200xf32>
  %blank = tensor.empty(%count) : tensor<?x200xf32>
  %output = linalg.softmax dimension(1) ins(%x : tensor<?x200xf32>)
      outs(%blank : tensor<?x200xf32>) -> tensor<?x200xf32>

  %least = arith.constant 0xFF800000 : f32
  %none = arith.constant -1 : i32
  %leasts = tensor.splat %least[%count] : tensor<?xf32>
  %nones = tensor.splat %none[%count] : tensor<?xi32>
  %largest, %best = linalg.generic {indexing_maps = [#element, #row, #row],
                                    iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<?x200xf32>) outs(%leasts, %nones : tensor<?xf32>, tensor<?xi32>) {
  ^bb0(%element: f32, %most: f32, %place: i32):
    %column = linalg.index 1 : index
    %own = arith.index_cast %column : index to i32
    %is_more = arith.cmpf ogt, %element, %most : f32
    %next_most = arith.select %is_more, %element, %most : f32
    %next_place = arith.select %is_more, %own, %place : i32
    linalg.yield %next_most, %next_place : f32, i32
  } -> (tensor<?xf32>, tensor<?xi32>)

  %gathered = tensor.generate %count {
  ^bb0(%token: index, %column: index):
    %id = tensor.extract %best[%token] : tensor<?xi32>
    %row = arith.index_cast %id : i32 to index
    %element = tensor.extract %table[%row, %column] : tensor<200x24xf32>
    tensor.yield %element : f32
  } : tensor<?x24xf32>

  %thirds = tensor.extract_slice %x[0, 5] [%count, 50] [1, 3]
      : tensor<?x200xf32> to tensor<?x50xf32>
  %padded = tensor.pad %thirds low[0, 1] high[0, 2] {
  ^bb0(%token: index, %column: index):
    tensor.yield %zero : f32
  } : tensor<?x50xf32> to tensor<?x53xf32>
  %joined = tensor.concat dim(1) %gathered, %padded
      : (tensor<?x24xf32>, tensor<?x53xf32>) -> tensor<?x77xf32>

  %split = tensor.expand_shape %output [[0], [1, 2]] output_shape [%count, 4, 50]
      : tensor<?x200xf32> into tensor<?x4x50xf32>
  %offsets = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
  %empty = tensor.empty(%count) : tensor<?x4xf32>
  %starts = linalg.broadcast ins(%offsets : tensor<4xf32>) outs(%empty : tensor<?x4xf32>)
      dimensions = [0]
  %heads = linalg.reduce { arith.addf } ins(%split : tensor<?x4x50xf32>)
      outs(%starts : tensor<?x4xf32>) dimensions = [2]

  %overlaid = tensor.insert_slice %heads into %x[0, 8] [%count, 4] [1, 2]
      : tensor<?x4xf32> into tensor<?x200xf32>
  return %output, %best, %gathered, %joined, %heads, %overlaid
      : tensor<?x200xf32>, tensor<?xi32>, tensor<?x24xf32>, tensor<?x77xf32>,
        tensor<?x4xf32>, tensor<?x200xf32>
}
