//===- WeightSource.h - How a checkpoint fills a weight ---------*- C++ -*-===//

#ifndef MOE_DIALECT_MOE_IR_WEIGHTSOURCE_H
#define MOE_DIALECT_MOE_IR_WEIGHTSOURCE_H

#include "mlir/IR/BuiltinAttributes.h"
#include "moe/Support/WeightConversion.h"
#include "llvm/ADT/SmallVector.h"

#include <string>

namespace mlir::moe {

/// The attributes of an argument that tell a loader how to fill it.
/// docs/running.md gives their meaning.
struct WeightSource {
  static constexpr StringLiteral kAlternativesAttr = "moe.alternatives";
  static constexpr StringLiteral kTransposedAttr = "moe.transposed";
  static constexpr StringLiteral kConversionAttr = "moe.conversion";
  static constexpr StringLiteral kLargestAttr = "moe.largest";
  static constexpr StringLiteral kRemainderAttr = "moe.remainder_of";

  using Names = SmallVector<std::string, 2>;

  /// `attrs` have been verified.
  static WeightSource get(DictionaryAttr attrs);

  Names checkpoint;
  SmallVector<Names, 0> alternatives;
  bool isTransposed = false;
  WeightConversion conversion;
  /// Empty if absent.
  SmallVector<int64_t, 3> repeat;
  /// Zero if absent.
  int64_t largestOf = 0;
  /// Empty if absent.
  std::string remainderOf;
};

/// The attributes of a function that tell a loader which checkpoints to refuse.
struct ModelSource {
  static constexpr StringLiteral kTypesAttr = "moe.model_types";
  static constexpr StringLiteral kForeignAttr = "moe.foreign_tensors";
  static constexpr StringLiteral kConfigAttr = "moe.config";

  /// `attrs` have been verified.
  static ModelSource get(DictionaryAttr attrs);

  WeightSource::Names types;
  WeightSource::Names foreignTensors;
  /// Strings by name; null if absent.
  DictionaryAttr config;
};

} // namespace mlir::moe

#endif // MOE_DIALECT_MOE_IR_WEIGHTSOURCE_H
