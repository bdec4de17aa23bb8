//===- Passes.td - Passes that know no target -----------------------------===//

#ifndef MOE_DIALECT_MOE_TRANSFORMS_PASSES_TD
#define MOE_DIALECT_MOE_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def MoeExpandMath : Pass<"moe-expand-math"> {
  let summary = "Expands math ops into arithmetic that needs no library";
  let description = [{
    An emitted library links neither libm nor libdevice. This pass leaves only
    the `math` ops that x86-64-v3 and NVPTX both have instructions for: `absf`,
    `copysign`, `sqrt`, `fma`, `floor`, `ceil`, `trunc`, `roundeven`, the tests
    for NaN and infinity, and the integer bit counts. 16-bit ops compute in
    `f32`.

    Over all of `f32`, the relative error is below 1e-6, and below 2e-5 for
    powers. A subnormal result may be flushed to zero.

    An `arith` or `math` op that would still need a library is an error:
    `arith.remf`, `math.ipowi`, transcendental functions in `f64`, and types
    that are not native, such as `i128`, `f80` and the 8-bit floats.
  }];
  let options = [
    Option<"keepExp", "keep-exp", "bool", "false",
           "Leave f32 math.exp to the target, also within other expansions">
  ];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::math::MathDialect",
    "::mlir::vector::VectorDialect"
  ];
}

#endif // MOE_DIALECT_MOE_TRANSFORMS_PASSES_TD
