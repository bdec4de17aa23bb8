//===- Device.h - What each target gives the runtime ------------*- C++ -*-===//
//
// The runtime lives inside other people's processes and links to the C library
// alone. Its references to that carry no symbol versions and may bind to the
// oldest, so it calls no function whose versions differ in meaning, such as
// pthread_cond_wait or sched_getaffinity.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_LIB_RUNTIME_EMBEDDED_DEVICE_H
#define MOE_LIB_RUNTIME_EMBEDDED_DEVICE_H

#include "moe-c/Runtime.h"
#include "moe/Runtime/Generated.h"

#include <stdint.h>

namespace moe::library {

/// Sets this thread's last error, and returns `status`.
[[gnu::format(printf, 2, 3)]] MoeStatus fail(MoeStatus status,
                                             const char *format, ...);

#define MOE_RETURN_IF_FAILED(expression)                                       \
  do {                                                                         \
    if (MoeStatus failure = (expression))                                      \
      return failure;                                                          \
  } while (false)

/// A call of generated code, whose arguments have been checked.
struct Call {
  int64_t numTokens;
  void *const *buffers;
  void *stream;
  int64_t maxMultiprocessors;
};

/// The target's part of a context.
struct Device;

/// `forced` is null, or the one variant that may be taken.
MoeStatus createDevice(const MoeContextOptions &options,
                       const MoeVariant *forced, Device *&device);
void destroyDevice(Device *device);

/// Several threads may be in here at once.
MoeStatus runOnDevice(Device &device, const Call &call);

/// GPU: of the call that this thread is in, its first failure and the stream
/// that takes its next work.
MoeStatus &getCallStatus();
void *getCurrentStream();

} // namespace moe::library

#endif // MOE_LIB_RUNTIME_EMBEDDED_DEVICE_H
