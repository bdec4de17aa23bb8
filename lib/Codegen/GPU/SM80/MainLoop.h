//===- MainLoop.h - Summing a tile with mma.sync ----------------*- C++ -*-===//

#ifndef MOE_LIB_CODEGEN_GPU_SM80_MAINLOOP_H
#define MOE_LIB_CODEGEN_GPU_SM80_MAINLOOP_H

#include "../TileWalk.h"
#include "moe/Codegen/Common/AddressBuilder.h"

namespace mlir::moegpu::ampere {

/// Makes the whole block sum `tile` over K. Returns a `vector<4xf32>` for each
/// 8 of the warp's rows and each of its blocks. It holds the rows
/// `2 * (lane % 4)` and the next for one of the thread's weight rows, and then
/// for the other.
KernelBuilder::Values emitMainLoop(AddressBuilder &b, MatmulOp op,
                                   const Tile &tile, Value sharedMemory);

} // namespace mlir::moegpu::ampere

#endif // MOE_LIB_CODEGEN_GPU_SM80_MAINLOOP_H
