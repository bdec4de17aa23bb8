//===- LayerSignature.h - What a layer takes and gives ----------*- C++ -*-===//

#ifndef MOE_DIALECT_MOE_ANALYSIS_LAYERSIGNATURE_H
#define MOE_DIALECT_MOE_ANALYSIS_LAYERSIGNATURE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/BuiltinTypes.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Dialect/Moe/IR/WeightSource.h"
#include "moe/Runtime/Generated.h"

#include <optional>
#include <string>

namespace mlir::moe {

/// An argument or a result of a layer.
struct LayerTensor {
  MoeRole role;
  std::string name;
  /// A first dimension that is dynamic counts tokens.
  RankedTensorType type;
  WeightSource source;
  /// How a weight is cut from the whole. `type` is that of the shard.
  SmallVector<SplitAttr> splits;
  bool isPlacement = false;
  /// Whether the caller has yet to sum a result over all ranks.
  bool isPartial = false;
  /// Whether a result is there only for the backward pass.
  bool isSaved = false;
  /// What a result has been divided by, under the divided convention.
  std::optional<float> divisor;

  bool hasTokens() const { return !type.hasStaticShape(); }

  /// The bytes of one token if it has tokens, and otherwise of the whole.
  int64_t getBytes() const;
};

/// A layer is a module with one public function. An argument whose first
/// dimension is dynamic is an input, any other a weight.
struct LayerSignature {
  /// Emits an error if `module` is no layer.
  static FailureOr<LayerSignature> get(ModuleOp module);

  auto getTensors(MoeRole role) const {
    return llvm::make_filter_range(tensors, [role](const LayerTensor &tensor) {
      return tensor.role == role;
    });
  }

  /// The arguments in order, then the results.
  SmallVector<LayerTensor, 0> tensors;
  /// The index of the layer in its model.
  std::optional<int64_t> layer;
  ModelSource model;
  /// Null for one rank.
  MeshAttr mesh;
  /// Up to this count, 32 bits index the expert rows, even once padded.
  int64_t maxTokens;
};

/// Returns the one public function of `module`, or emits an error.
FailureOr<func::FuncOp> getLayerFunction(ModuleOp module);

/// Emits an error unless `module` is a layer that a target can be given, as
/// moe-verify-layer describes.
LogicalResult verifyLayer(ModuleOp module);

} // namespace mlir::moe

#endif // MOE_DIALECT_MOE_ANALYSIS_LAYERSIGNATURE_H
