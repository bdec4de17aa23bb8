//===- Device.h - The memory and the clock of a target ----------*- C++ -*-===//

#ifndef MOE_TOOLS_MOE_RUN_DEVICE_H
#define MOE_TOOLS_MOE_RUN_DEVICE_H

#include "Ranks.h"
#include "moe/Runtime/Host/Communicators.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <cstdint>
#include <functional>
#include <memory>

namespace mlir::moe {

/// Work that a library is asked to do, on a device's stream.
using Work = std::function<llvm::Error()>;

/// Every method has finished on the device when it returns.
class Device {
public:
  virtual ~Device() = default;

  /// The memory lives as long as the device. Zero bytes give null.
  virtual llvm::Expected<char *> allocate(size_t size) = 0;
  virtual llvm::Error fill(char *target, uint8_t value, size_t size) = 0;
  virtual llvm::Error upload(char *target, llvm::StringRef bytes) = 0;
  virtual llvm::Error download(char *target, const char *source,
                               size_t size) = 0;

  /// Every rank calls this once. The result lives as long as the device.
  virtual llvm::Expected<Communicators> connect(const Ranks &ranks,
                                                const MoeMesh &mesh) = 0;

  virtual void *getStream() const = 0;
  virtual llvm::Error run(const Work &work) = 0;

  /// Keeps `work` for `replay`. Called at most once.
  virtual llvm::Error record(const Work &work) = 0;
  /// Does the recorded work `count` times, and returns the seconds it all took.
  virtual llvm::Expected<double> replay(int count) = 0;
  /// Whether a GPU replays by making the call again, since no graph can hold
  /// it.
  virtual bool isUncaptured() const { return false; }
};

std::unique_ptr<Device> createHostDevice();
llvm::Expected<std::unique_ptr<Device>> createCudaDevice(int ordinal);

/// Returns 0 if there is no working driver.
int countCudaDevices();

} // namespace mlir::moe

#endif // MOE_TOOLS_MOE_RUN_DEVICE_H
