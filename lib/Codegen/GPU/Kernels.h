//===- Kernels.h - The kernel generators ------------------------*- C++ -*-===//

#ifndef MOE_LIB_CODEGEN_GPU_KERNELS_H
#define MOE_LIB_CODEGEN_GPU_KERNELS_H

#include "moe/Codegen/Common/KernelBuilder.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"

#include <functional>

namespace mlir::moegpu {

/// A kernel before it is launched. Its body is apart from its launch, and asks
/// for what it needs, so that one launch can hold several.
struct Kernel {
  std::string name;
  /// Zero blocks skip the launch.
  Int blocks;
  int threads;
  int sharedBytes;
  /// Inserts the device's code, which may use any value of the host.
  std::function<void()> emitBody;
  /// If not zero, so many blocks share a multiprocessor's registers.
  int residentBlocks = 0;
};

using Kernels = SmallVector<Kernel, 2>;

/// Each of these returns the kernels that do, in order, what `op` does on its
/// buffers, and inserts what the host must compute for them. `b` and `op` must
/// outlive them. A matmul's kernel comes from the target's `MatmulGenerator`.
Kernels createKernels(KernelBuilder &b, CombineOp op);
Kernels createKernels(KernelBuilder &b, CopyOp op);
Kernels createKernels(KernelBuilder &b, MapOp op);
Kernels createKernels(KernelBuilder &b, OrderOp op);
Kernels createKernels(KernelBuilder &b, EncodeOp op);
Kernels createKernels(KernelBuilder &b, RouteAndOrderOp op);
Kernels createKernels(KernelBuilder &b, RouteOp op);
Kernels createKernels(KernelBuilder &b, RowwiseOp op);
Kernels createKernels(KernelBuilder &b, ScatterOp op);
/// Leaves out any encoding.
Kernels createKernels(KernelBuilder &b, TogetherOp op);

/// Makes the calling threads work on one row, if `op` has that many.
void emitRow(KernelBuilder &b, RowwiseOp op, Int row, Int thread);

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

/// Views a stack of matrices as one.
Value asMatrix(KernelBuilder &b, Value buffer);

} // namespace mlir::moegpu

#endif // MOE_LIB_CODEGEN_GPU_KERNELS_H
