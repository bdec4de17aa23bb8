"builtin.module"() ({
  "func.func"() <{function_type = (tensor<?x64xbf16>, tensor<?x2xi32>, tensor<16xi32>, tensor<1xi32>) -> tensor<?x2xi32>, sym_name = "local_ids"}> ({
  ^bb0(%arg0: tensor<?x64xbf16>, %arg1: tensor<?x2xi32>, %arg2: tensor<16xi32>, %arg3: tensor<1xi32>):
    %0 = "moe.padding"(%arg0, %arg3) : (tensor<?x64xbf16>, tensor<1xi32>) -> tensor<?xi8>
    %1 = "moe.map_ids"(%arg1, %arg2, %0) <{operandSegmentSizes = array<i32: 1, 1, 1>}> : (tensor<?x2xi32>, tensor<16xi32>, tensor<?xi8>) -> tensor<?x2xi32>
    "func.return"(%1) : (tensor<?x2xi32>) -> ()
  }) : () -> ()
}) {moe.version = 1 : i64} : () -> ()

