//===- Compare.h - Checks outputs against known results ---------*- C++ -*-===//

#ifndef MOE_TOOLS_MOE_RUN_COMPARE_H
#define MOE_TOOLS_MOE_RUN_COMPARE_H

#include "Operands.h"
#include "llvm/Support/raw_ostream.h"

#include <optional>
#include <vector>

namespace mlir::moe {

/// A file of known results. It must hold the first output, and may hold others.
class Expectation {
public:
  /// Checks the file's tensors against the outputs' types and shapes. Without a
  /// `tolerance`, takes that of a case.json beside the file, or the default.
  static llvm::Expected<Expectation> open(llvm::StringRef path,
                                          const Manifest &manifest,
                                          const Operands &operands,
                                          std::optional<double> tolerance);

  /// Returns where the case.json of the file at `path` would lie.
  static std::string getCasePath(llvm::StringRef path);

  /// Reports on each output to `stream`. Floats pass if, in every row,
  /// |output - expected| <= tolerance * |expected|. Integers must be equal.
  llvm::Error compare(llvm::ArrayRef<NamedTensor> outputs,
                      llvm::raw_ostream &stream) const;

private:
  explicit Expectation(SafetensorsFile file) : file(std::move(file)) {}

  llvm::Error compareFloats(const NamedTensor &output,
                            const TensorView &expected,
                            llvm::raw_ostream &stream) const;
  llvm::Error compareIntegers(const NamedTensor &output,
                              const TensorView &expected,
                              llvm::raw_ostream &stream) const;

  SafetensorsFile file;
  /// One for each output.
  std::vector<std::optional<TensorView>> tensors;
  double tolerance = 0;
};

} // namespace mlir::moe

#endif // MOE_TOOLS_MOE_RUN_COMPARE_H
