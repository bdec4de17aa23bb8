!rows = tensor<?x64xbf16>
!plan = !moe.plan<2 of 4>
module attributes {moe.version = 2} {
func.func @layer(
    %x: !rows,
    %ids: tensor<?x2xi32>,
    %table: tensor<4x64xbf16>,
    %nvfp4_w: tensor<4x64x32xi8>,
    %nvfp4_s0: tensor<4x64x4xf8E4M3FN>,
    %nvfp4_s1: tensor<4x64xf32> {moe.conversion = {value = "reciprocal", parts = "interleaved"}},
    %uint4_w: tensor<4x64x32xi8> {moe.conversion = {packing = "awq", columns_by = "g_idx", rows_by = "down.g_idx"}},
    %uint4_s0: tensor<4x64x2x2xbf16> {moe.conversion = {packing = "gptq", zero_points = "qzeros"}},
    %int8_w: tensor<4x64x64xi8>,
    %int8_s0: tensor<4x64x1xbf16>,
    %e4m3_a16_w: tensor<4x64x64xf8E4M3FN>,
    %e4m3_a16_s0: tensor<4x64x2xbf16>,
    %int4_a8_w: tensor<4x64x32xi8>,
    %int4_a8_s0: tensor<4x64x2xf32>)
    -> (!rows, !rows, !rows, !rows, !rows, !rows) {
  %rows, %plan = moe.dispatch %x, %ids : !rows, tensor<?x2xi32> -> !rows, !plan
  %gains = moe.expert_lookup %table by %plan : tensor<4x64xbf16>, !plan -> !rows
  %nvfp4 = moe.expert_matmul %rows, %nvfp4_w by %plan format <nvfp4 block 1 x 16>
      scales(%nvfp4_s0, %nvfp4_s1 : tensor<4x64x4xf8E4M3FN>, tensor<4x64xf32>)
      : !rows, tensor<4x64x32xi8>, !plan -> !rows
  %uint4 = moe.expert_matmul %rows, %uint4_w by %plan format <uint4 block 1 x 32>
      scales(%uint4_s0 : tensor<4x64x2x2xbf16>)
      : !rows, tensor<4x64x32xi8>, !plan -> !rows
  %int8 = moe.expert_matmul %rows, %int8_w by %plan format <int8 block 1 x 64>
      scales(%int8_s0 : tensor<4x64x1xbf16>)
      : !rows, tensor<4x64x64xi8>, !plan -> !rows
  %e4m3_a16 = moe.expert_matmul %rows, %e4m3_a16_w by %plan format <e4m3_a16 block 1 x 32>
      scales(%e4m3_a16_s0 : tensor<4x64x2xbf16>)
      : !rows, tensor<4x64x64xf8E4M3FN>, !plan -> !rows
  %int4_a8 = moe.expert_matmul %rows, %int4_a8_w by %plan format <int4_a8 block 1 x 32>
      scales(%int4_a8_s0 : tensor<4x64x2xf32>)
      : !rows, tensor<4x64x32xi8>, !plan -> !rows
  return %gains, %nvfp4, %uint4, %int8, %e4m3_a16, %int4_a8
      : !rows, !rows, !rows, !rows, !rows, !rows
}
}
