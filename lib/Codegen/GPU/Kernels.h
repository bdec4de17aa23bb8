//===- Kernels.h - The kernel generators ------------------------*- C++ -*-===//

#ifndef MOE_LIB_CODEGEN_GPU_KERNELS_H
#define MOE_LIB_CODEGEN_GPU_KERNELS_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "moe/Codegen/Common/KernelBuilder.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"

namespace mlir::moegpu {

/// Each of these inserts the launches that do what `op` does on its buffers.
void buildKernel(KernelBuilder &b, CombineOp op);
void buildKernel(KernelBuilder &b, CopyOp op);
void buildKernel(KernelBuilder &b, MapOp op);
void buildKernel(KernelBuilder &b, MatmulOp op);
void buildKernel(KernelBuilder &b, OrderOp op);
void buildKernel(KernelBuilder &b, QuantizeOp op);
void buildKernel(KernelBuilder &b, RouteAndOrderOp op);
void buildKernel(KernelBuilder &b, RouteOp op);
void buildKernel(KernelBuilder &b, ScatterOp op);

/// Returns true if `op` makes a matrix or a vector from its indices alone.
bool isTable(linalg::GenericOp op);
void buildTableKernel(KernelBuilder &b, linalg::GenericOp op);

/// Returns true if `op` fills or adds vectors of `i32`.
bool worksOnCounts(linalg::LinalgOp op);
void buildCountsKernel(KernelBuilder &b, linalg::LinalgOp op);

struct Launch {
  std::string name;
  /// Zero blocks skip the launch.
  Int blocks;
  int threads;
  int sharedBytes = 0;
};

/// Inserts a `gpu.launch`, whose `body` may use any value of the host.
void emitLaunch(KernelBuilder &b, const Launch &launch,
                function_ref<void()> body);

struct Routing {
  template <typename OpT>
  explicit Routing(OpT op)
      : options(op.getRouting()), logits(op.getLogits()), bias(op.getBias()),
        given(op.getGiven()), ids(op.getIds()), weights(op.getWeights()) {}
  Routing(RoutingAttr options, Value logits, Value bias)
      : options(options), logits(logits), bias(bias) {}

  RoutingAttr options;
  Value logits, bias, given, ids, weights;
};

/// Makes the calling warp route one token.
void emitRouteToken(KernelBuilder &b, const Routing &routing, Int token);

/// Makes the calling warp find the expert of one slot, and store nothing.
Int emitChooseExpert(KernelBuilder &b, const Routing &routing, Int token,
                     Int slot);

} // namespace mlir::moegpu

#endif // MOE_LIB_CODEGEN_GPU_KERNELS_H
