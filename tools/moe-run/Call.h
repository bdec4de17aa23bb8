//===- Call.h - One forward call, ready to be made --------------*- C++ -*-===//

#ifndef MOE_TOOLS_MOE_RUN_CALL_H
#define MOE_TOOLS_MOE_RUN_CALL_H

#include "Device.h"
#include "Library.h"
#include "Operands.h"

#include <memory>
#include <string>
#include <vector>

namespace mlir::moe {

/// Owns a library's context and the buffers of a call on its device. Whatever
/// the library writes to starts as NaN and has a guard at each end.
class Call {
public:
  /// The bytes of each output, in the manifest's order.
  using Outputs = std::vector<std::string>;

  /// Uploads the operands and prepares the weights.
  static llvm::Expected<std::unique_ptr<Call>>
  create(const Library &library, const Operands &operands,
         const MoeContextOptions &options);

  llvm::Expected<Outputs> run();

  /// Returns the median seconds of a call. Fails unless the timed calls also
  /// give `expected`, bit for bit. Called at most once.
  llvm::Expected<double> benchmark(const Outputs &expected);

private:
  struct GuardedBuffer {
    std::string name;
    char *data = nullptr;
    size_t size = 0;
  };

  explicit Call(const Library &library)
      : library(library), context(nullptr, library.api->destroy) {}

  llvm::Error openDevice(const MoeContextOptions &options);
  llvm::Error uploadOperands(const Operands &operands);
  llvm::Expected<const void *> upload(llvm::ArrayRef<TensorView> runs,
                                      const DType &dtype);
  llvm::Error allocateResults(const Operands &operands);
  llvm::Error prepareWeights();

  llvm::Error allocate(GuardedBuffer &buffer, std::string name, size_t size);
  llvm::Error checkGuards(const GuardedBuffer &buffer);
  llvm::Error fillResultsWithNan();
  llvm::Expected<Outputs> downloadOutputs();
  Work getForward();

  const Library &library;
  std::unique_ptr<Device> device;
  std::unique_ptr<MoeContext, void (*)(MoeContext *)> context;
  int64_t numTokens = 0;
  std::vector<const void *> inputs;
  std::vector<const void *> weights;
  std::vector<GuardedBuffer> outputs;
  GuardedBuffer prepared;
  GuardedBuffer workspace;
};

} // namespace mlir::moe

#endif // MOE_TOOLS_MOE_RUN_CALL_H
