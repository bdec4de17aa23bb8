"builtin.module"() ({
  "func.func"() <{function_type = (tensor<?x16xbf16>, tensor<?x2xi32>, tensor<?x2xf32>, tensor<?x2x8xbf16>) -> (tensor<4x8x16xbf16>, tensor<?x2xf32>, tensor<?x2x16xbf16>), res_attrs = [{}, {}, {moe.saved}], sym_name = "layer"}> ({
  ^bb0(%arg0: tensor<?x16xbf16>, %arg1: tensor<?x2xi32>, %arg2: tensor<?x2xf32>, %arg3: tensor<?x2x8xbf16>):
    %0:2 = "moe.dispatch"(%arg0, %arg1) : (tensor<?x16xbf16>, tensor<?x2xi32>) -> (tensor<?x16xbf16>, !moe.plan<2 of 4>)
    %1 = "moe.restore_rows"(%arg3, %0#1) : (tensor<?x2x8xbf16>, !moe.plan<2 of 4>) -> tensor<?x8xbf16>
    %2 = "moe.outer_product"(%1, %0#0, %0#1) : (tensor<?x8xbf16>, tensor<?x16xbf16>, !moe.plan<2 of 4>) -> tensor<4x8x16xbf16>
    %3 = "moe.slots_to_rows"(%arg2, %0#1) : (tensor<?x2xf32>, !moe.plan<2 of 4>) -> tensor<?x1xf32>
    %4 = "moe.rows_to_slots"(%3, %0#1) : (tensor<?x1xf32>, !moe.plan<2 of 4>) -> tensor<?x2xf32>
    %5 = "moe.save_rows"(%0#0, %0#1) : (tensor<?x16xbf16>, !moe.plan<2 of 4>) -> tensor<?x2x16xbf16>
    "func.return"(%2, %4, %5) : (tensor<4x8x16xbf16>, tensor<?x2xf32>, tensor<?x2x16xbf16>) -> ()
  }) {moe.backward} : () -> ()
}) {moe.version = 2 : i64} : () -> ()

