//===- SideStreams.h - A context's streams and events -----------*- C++ -*-===//
//
// Two calls cannot share events while both are queueing, and a stream that has
// joined a graph's capture takes no other work until that ends. So a call
// borrows a whole set, and a context makes another when none is free.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_LIB_RUNTIME_EMBEDDED_SIDESTREAMS_H
#define MOE_LIB_RUNTIME_EMBEDDED_SIDESTREAMS_H

#include "moe/Runtime/CudaDriver.h"

#include <stdlib.h>

namespace moe::library {

struct StreamSet {
  void giveBack() { __atomic_clear(&isBorrowed, __ATOMIC_RELEASE); }

  StreamSet *next;
  bool isBorrowed;
  /// That of the callers' streams that it serves.
  int priority;
  cuda::CUstream *streams;
  cuda::CUevent *events;
};

/// Zeros make an empty pool. The device's context must be current.
class SideStreams {
public:
  /// Finds or makes a set that can work for the stream `caller`. Gives null
  /// without an error if the host has no memory.
  cuda::CUresult borrow(const cuda::Driver &driver, cuda::CUstream caller,
                        StreamSet *&set) {
    uint64_t capture = 0;
    if (cuda::CUresult result = getCapture(driver, caller, capture))
      return result;
    int priority = 0;
    if (cuda::CUresult result = driver.cuStreamGetPriority(caller, &priority))
      return result;
    for (set = __atomic_load_n(&sets, __ATOMIC_ACQUIRE); set; set = set->next) {
      if (set->priority != priority ||
          __atomic_test_and_set(&set->isBorrowed, __ATOMIC_ACQUIRE))
        continue;
      if (canJoin(driver, *set, capture))
        return cuda::CUDA_SUCCESS;
      set->giveBack();
    }
    return add(driver, priority, set);
  }

  /// Makes a set, which starts out borrowed.
  cuda::CUresult add(const cuda::Driver &driver, int priority,
                     StreamSet *&set) {
    set = static_cast<StreamSet *>(calloc(
        1, sizeof(StreamSet) + (streamCount + eventCount) * sizeof(void *)));
    if (!set)
      return cuda::CUDA_SUCCESS;
    set->isBorrowed = true;
    set->priority = priority;
    set->streams = reinterpret_cast<cuda::CUstream *>(set + 1);
    set->events = reinterpret_cast<cuda::CUevent *>(set->streams + streamCount);
    cuda::CUresult result = cuda::CUDA_SUCCESS;
    for (int32_t i = 0; i < streamCount && !result; ++i)
      result = driver.cuStreamCreateWithPriority(
          &set->streams[i], cuda::CU_STREAM_NON_BLOCKING, priority);
    for (int32_t i = 0; i < eventCount && !result; ++i)
      result =
          driver.cuEventCreate(&set->events[i], cuda::CU_EVENT_DISABLE_TIMING);
    if (result) {
      destroy(driver, set);
      set = nullptr;
      return result;
    }
    set->next = __atomic_load_n(&sets, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(&sets, &set->next, set, /*weak=*/true,
                                        __ATOMIC_RELEASE, __ATOMIC_RELAXED))
      ;
    return cuda::CUDA_SUCCESS;
  }

  void clear(const cuda::Driver &driver) {
    while (StreamSet *set = sets) {
      sets = set->next;
      destroy(driver, set);
    }
  }

  /// What each set has.
  int32_t streamCount, eventCount;

private:
  /// Gives a number for the capture that `stream` is in, or 0 if in none.
  static cuda::CUresult getCapture(const cuda::Driver &driver,
                                   cuda::CUstream stream, uint64_t &capture) {
    cuda::CUstreamCaptureStatus status = cuda::CU_STREAM_CAPTURE_STATUS_NONE;
    uint64_t id = 0;
    cuda::CUresult result = driver.cuStreamGetCaptureInfo(
        stream, &status, &id, nullptr, nullptr, nullptr, nullptr);
    capture = status == cuda::CU_STREAM_CAPTURE_STATUS_NONE ? 0 : id + 1;
    return result;
  }

  bool canJoin(const cuda::Driver &driver, const StreamSet &set,
               uint64_t capture) const {
    for (int32_t i = 0; i < streamCount; ++i) {
      uint64_t own = 0;
      if (getCapture(driver, set.streams[i], own) || (own && own != capture))
        return false;
    }
    return true;
  }

  void destroy(const cuda::Driver &driver, StreamSet *set) const {
    for (int32_t i = 0; i < streamCount && set->streams[i]; ++i)
      driver.cuStreamDestroy(set->streams[i]);
    for (int32_t i = 0; i < eventCount && set->events[i]; ++i)
      driver.cuEventDestroy(set->events[i]);
    free(set);
  }

  StreamSet *sets;
};

} // namespace moe::library

#endif // MOE_LIB_RUNTIME_EMBEDDED_SIDESTREAMS_H
