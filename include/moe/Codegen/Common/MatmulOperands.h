//===- MatmulOperands.h - What every matmul kernel looks up -----*- C++ -*-===//

#ifndef MOE_CODEGEN_COMMON_MATMULOPERANDS_H
#define MOE_CODEGEN_COMMON_MATMULOPERANDS_H

#include "moe/Codegen/Common/KernelBuilder.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"

namespace mlir::moegpu {

/// Returns which of a tile's columns its n-th weight row makes.
Int findColumn(MatmulOp op, Int n);

/// Returns which of its expert's rows a tile holds as the n-th after the start
/// of the result's `column`. With gating, a fragment of gate rows alternates
/// with one of up rows. Those past the end are clamped.
Int findWeightRow(MatmulOp op, Int column, Int n);

/// Returns, in f32, what `vectors` or the shared expert's holds for a row.
Value loadOfWeightRow(KernelBuilder &b, MatmulOp op, Value vectors,
                      Value ofShared, Int expert, Int row);

/// Returns what an epilogue takes from `input` for a result that has `width`
/// columns. Those past the end are clamped.
KernelBuilder::Values loadEpilogueInput(KernelBuilder &b, Value input,
                                        std::optional<moe::Gating> gating,
                                        int64_t width, Int row, Int column);

/// Returns the bytes along the last dimension.
int64_t getRowBytes(Value buffer);

} // namespace mlir::moegpu

#endif // MOE_CODEGEN_COMMON_MATMULOPERANDS_H
