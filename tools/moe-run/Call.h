//===- Call.h - One forward call, ready to be made --------------*- C++ -*-===//

#ifndef MOE_TOOLS_MOE_RUN_CALL_H
#define MOE_TOOLS_MOE_RUN_CALL_H

#include "Device.h"
#include "Operands.h"
#include "moe/Runtime/Host/Library.h"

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

  /// `library`, `ranks` and `operands` must outlive it.
  Call(const Library &library, const Ranks &ranks, const Operands &operands);

  /// Uploads this rank's share of the operands, and prepares the weights.
  llvm::Error load(const MoeContextOptions &options);

  /// From here on, every rank must make the same calls.
  llvm::Error connect();

  llvm::Expected<Outputs> run();

  /// Returns the median seconds of a call. Fails unless the timed calls also
  /// give `expected`, bit for bit. Called at most once.
  llvm::Expected<double> benchmark(const Outputs &expected);
  bool isUncaptured() const { return device->isUncaptured(); }

  /// Without the NaN, a sanitizer sees which bytes the library has not written.
  bool fillsWithNan = true;

private:
  struct GuardedBuffer {
    std::string name;
    char *data = nullptr;
    size_t size = 0;
  };

  llvm::Error openDevice(const MoeContextOptions &options);
  llvm::Error uploadInputs();
  llvm::Error uploadWeights();
  llvm::Expected<const void *> upload(llvm::ArrayRef<TensorView> runs,
                                      const TensorSpec &spec);
  llvm::Expected<char *> allocateBytes(const llvm::Twine &name, size_t size);
  llvm::Error allocateResults();
  llvm::Error prepareWeights();

  llvm::Error allocate(GuardedBuffer &buffer, std::string name, size_t size);
  llvm::Error checkGuards(const GuardedBuffer &buffer);
  llvm::Error fillWithNan(const GuardedBuffer &buffer);
  llvm::Error fillResultsWithNan();
  llvm::Expected<Outputs> downloadOutputs();
  Work getForward();

  const Library &library;
  const Ranks &ranks;
  const Operands &operands;
  std::unique_ptr<Device> device;
  std::unique_ptr<MoeContext, void (*)(MoeContext *)> context;
  Communicators communicators;
  /// The tokens of this rank.
  int64_t firstToken = 0;
  int64_t numTokens = 0;
  std::vector<const void *> inputs;
  std::vector<const void *> weights;
  std::vector<GuardedBuffer> outputs;
  GuardedBuffer prepared;
  GuardedBuffer workspace;
};

} // namespace mlir::moe

#endif // MOE_TOOLS_MOE_RUN_CALL_H
