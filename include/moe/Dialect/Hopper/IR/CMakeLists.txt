moe_tablegen(HopperOps.td
  HopperDialect.h.inc "-gen-dialect-decls -dialect=hopper"
  HopperDialect.cpp.inc "-gen-dialect-defs -dialect=hopper"
  HopperTypes.h.inc "-gen-typedef-decls -typedefs-dialect=hopper"
  HopperTypes.cpp.inc "-gen-typedef-defs -typedefs-dialect=hopper"
  HopperOps.h.inc -gen-op-decls
  HopperOps.cpp.inc -gen-op-defs)
