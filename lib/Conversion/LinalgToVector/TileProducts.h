//===- TileProducts.h - A product on AMX's tiles ----------------*- C++ -*-===//

#ifndef MOE_LIB_CONVERSION_LINALGTOVECTOR_TILEPRODUCTS_H
#define MOE_LIB_CONVERSION_LINALGTOVECTOR_TILEPRODUCTS_H

#include "ProductBody.h"

namespace mlir::moe {

/// Returns true if `body` multiplies bf16 weights that fill whole tiles.
bool fitsTiles(const ProductBody &body);

void emitTileProducts(OpBuilder &builder, ProductBody &body);

} // namespace mlir::moe

#endif // MOE_LIB_CONVERSION_LINALGTOVECTOR_TILEPRODUCTS_H
