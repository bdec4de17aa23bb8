moe_tablegen(MoeOps.td
  MoeDialect.h.inc "-gen-dialect-decls -dialect=moe"
  MoeDialect.cpp.inc "-gen-dialect-defs -dialect=moe"
  MoeEnums.h.inc -gen-enum-decls
  MoeEnums.cpp.inc -gen-enum-defs
  MoeAttrs.h.inc "-gen-attrdef-decls -attrdefs-dialect=moe"
  MoeAttrs.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=moe"
  MoeTypes.h.inc "-gen-typedef-decls -typedefs-dialect=moe"
  MoeTypes.cpp.inc "-gen-typedef-defs -typedefs-dialect=moe"
  MoeOps.h.inc -gen-op-decls
  MoeOps.cpp.inc -gen-op-defs)

moe_tablegen(MoeInterfaces.td
  MoeInterfaces.h.inc -gen-op-interface-decls
  MoeInterfaces.cpp.inc -gen-op-interface-defs)
