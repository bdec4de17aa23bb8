//===- MoeGPUOps.td - Every operation of the moe_gpu dialect --------------===//

include "moe/Dialect/MoeGPU/IR/DeviceOps.td"
include "moe/Dialect/MoeGPU/IR/KernelOps.td"
include "moe/Dialect/MoeGPU/IR/StreamOps.td"
