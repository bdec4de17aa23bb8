//===- Conversion.h - From a quantiser's tensors ----------------*- C++ -*-===//

#ifndef MOE_SUPPORT_WEIGHTCONVERSION_H
#define MOE_SUPPORT_WEIGHTCONVERSION_H

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringRef.h"

#include <map>
#include <string>

namespace mlir::moe {

/// The steps of a weight's `moe.conversion`, each with its text.
/// docs/running.md gives their meaning.
struct WeightConversion {
  static constexpr llvm::StringLiteral kPacking = "packing";
  static constexpr llvm::StringLiteral kZeroPoints = "zero_points";
  static constexpr llvm::StringLiteral kColumnsBy = "columns_by";
  static constexpr llvm::StringLiteral kRowsBy = "rows_by";
  static constexpr llvm::StringLiteral kValue = "value";
  static constexpr llvm::StringLiteral kParts = "parts";

  static bool isStep(llvm::StringRef step, llvm::StringRef text) {
    if (step == kPacking)
      return llvm::is_contained({"awq", "gptq", "signed"}, text);
    if (step == kValue)
      return text == "order" || text == "reciprocal";
    if (step == kParts)
      return llvm::is_contained({"flat", "interleaved", "separated"}, text);
    return !text.empty() &&
           llvm::is_contained({kZeroPoints, kColumnsBy, kRowsBy}, step);
  }

  /// Returns no text for a step that is absent.
  llvm::StringRef get(llvm::StringRef step) const {
    auto found = steps.find(step.str());
    return found == steps.end() ? llvm::StringRef() : found->second;
  }
  void set(llvm::StringRef step, llvm::StringRef text) {
    if (!text.empty())
      steps[step.str()] = text;
  }

  std::map<std::string, std::string> steps;
};

} // namespace mlir::moe

#endif // MOE_SUPPORT_WEIGHTCONVERSION_H
