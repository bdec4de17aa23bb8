//===- HostDevice.cpp - The CPU as a device -------------------------------===//

#include "Device.h"

#include "llvm/Support/MemoryBuffer.h"

#include <algorithm>
#include <chrono>
#include <vector>

using namespace llvm;
using namespace mlir::moe;

namespace {
class HostDevice final : public Device {
public:
  Expected<char *> allocate(size_t size) override {
    if (size == 0)
      return nullptr;
    constexpr Align kCacheLine = Align::Constant<64>();
    auto buffer = WritableMemoryBuffer::getNewUninitMemBuffer(
        size, /*BufferName=*/"", kCacheLine);
    if (!buffer)
      return createStringError("cannot allocate " + Twine(size) + " bytes");
    return buffers.emplace_back(std::move(buffer))->getBufferStart();
  }

  Error fill(char *target, uint8_t value, size_t size) override {
    std::fill_n(target, size, static_cast<char>(value));
    return Error::success();
  }

  Error upload(char *target, StringRef bytes) override {
    return download(target, bytes.begin(), bytes.size());
  }

  Error download(char *target, const char *source, size_t size) override {
    std::copy_n(source, size, target);
    return Error::success();
  }

  Expected<Communicators> connect(const Ranks &ranks,
                                  const MoeMesh &) override {
    return Communicators{ranks.getCommunicator()};
  }

  void *getStream() const override { return nullptr; }

  Error run(const Work &work) override { return work(); }

  Error record(const Work &work) override {
    recorded = work;
    return Error::success();
  }

  Expected<double> replay(int count) override {
    using Clock = std::chrono::steady_clock;
    Clock::time_point start = Clock::now();
    for (int i = 0; i < count; ++i)
      if (Error error = recorded())
        return error;
    return std::chrono::duration<double>(Clock::now() - start).count();
  }

private:
  std::vector<std::unique_ptr<WritableMemoryBuffer>> buffers;
  Work recorded;
};
} // namespace

std::unique_ptr<Device> mlir::moe::createHostDevice() {
  return std::make_unique<HostDevice>();
}
