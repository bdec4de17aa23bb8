//===- Forecast.h - Loading weights before there is a plan -----*- C++ -*-===//

#ifndef MOE_LIB_CODEGEN_GPU_SM90_FORECAST_H
#define MOE_LIB_CODEGEN_GPU_SM90_FORECAST_H

#include "Weights.h"

namespace mlir::moegpu {

/// Makes the calling warp do its block's share of the forecast of `op`.
void emitForecast(KernelBuilder &b, MatmulOp op, Weights &weights);

} // namespace mlir::moegpu

#endif // MOE_LIB_CODEGEN_GPU_SM90_FORECAST_H
