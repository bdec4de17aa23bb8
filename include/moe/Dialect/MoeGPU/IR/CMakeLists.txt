moe_tablegen(MoeGPUOps.td
  MoeGPUDialect.h.inc "-gen-dialect-decls -dialect=moe_gpu"
  MoeGPUDialect.cpp.inc "-gen-dialect-defs -dialect=moe_gpu"
  MoeGPUAttrs.h.inc "-gen-attrdef-decls -attrdefs-dialect=moe_gpu"
  MoeGPUAttrs.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=moe_gpu"
  MoeGPUOps.h.inc -gen-op-decls
  MoeGPUOps.cpp.inc -gen-op-defs)
