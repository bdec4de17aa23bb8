//===- LaunchGraphs.h - A call's launches as one graph ----------*- C++ -*-===//
//
// Giving a graph's kernel new parameters costs the host a quarter of launching
// it. So a context keeps a graph for each sequence of kernels that it meets.
//
// A graph is built node by node, since a capture of our own would make the
// host's other threads fail if they synchronised the device meanwhile.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_LIB_RUNTIME_EMBEDDED_LAUNCHGRAPHS_H
#define MOE_LIB_RUNTIME_EMBEDDED_LAUNCHGRAPHS_H

#include "moe/Runtime/CudaDriver.h"

#include <string.h>

namespace moe::library {

/// With fewer launches a graph saves little, and with more the call is long.
constexpr int32_t kMinGraphLaunches = 4;
constexpr int32_t kMaxGraphLaunches = 24;

/// What tells graphs apart. The rest of `kernels` is zero.
struct LaunchSequence {
  bool operator==(const LaunchSequence &other) const {
    return stream == other.stream && count == other.count &&
           memcmp(kernels, other.kernels, sizeof(kernels)) == 0;
  }

  /// A graph's launch waits for its last one, so streams must not share it.
  /// Unlike a handle, this number is never reused.
  unsigned long long stream;
  int32_t count;
  int32_t kernels[kMaxGraphLaunches];
};

/// A chain of kernels, of which each may start before the last has ended.
class LaunchGraph {
public:
  /// Sets the next kernel, for the launches that are not queued yet.
  cuda::CUresult setNext(const cuda::Driver &driver,
                         const cuda::CUDA_KERNEL_NODE_PARAMS &kernel) {
    cuda::CUgraphNode *node = &nodes[filled++];
    if (executable)
      return driver.cuGraphExecKernelNodeSetParams(executable, *node, &kernel);
    if (node == nodes) {
      if (cuda::CUresult result = driver.cuGraphCreate(&graph, /*flags=*/0))
        return result;
    }
    cuda::CUresult result =
        driver.cuGraphAddKernelNode(node, graph, nullptr, 0, &kernel);
    if (result || node == nodes)
      return result;
    cuda::CUgraphEdgeData overlap = {};
    overlap.from_port = cuda::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    overlap.type = cuda::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    return driver.cuGraphAddDependencies(graph, node - 1, node, &overlap, 1);
  }

  /// Follows the setting of every kernel.
  cuda::CUresult launch(const cuda::Driver &driver, cuda::CUstream stream) {
    filled = 0;
    if (!executable) {
      cuda::CUgraphExec made = nullptr;
      if (cuda::CUresult result =
              driver.cuGraphInstantiateWithFlags(&made, graph, /*flags=*/0))
        return result;
      executable = made;
    }
    return driver.cuGraphLaunch(executable, stream);
  }

  /// Lets other calls borrow it. One that has failed stays borrowed, so that no
  /// call tries it again.
  void giveBack() { __atomic_store_n(&state, Free, __ATOMIC_RELEASE); }

private:
  friend class LaunchGraphs;

  /// `sequence` does not change once the state has left `Unused`.
  enum State : int32_t { Unused, Free, Borrowed };
  int32_t state;
  LaunchSequence sequence;

  cuda::CUgraph graph;
  cuda::CUgraphExec executable;
  cuda::CUgraphNode nodes[kMaxGraphLaunches];
  int32_t filled;
};

/// Zeros make an empty cache. It evicts nothing, since a host that cycled
/// through more graphs than fit would then build one at every call.
class LaunchGraphs {
public:
  /// Finds the graph of `sequence`, or starts an empty one. Gives null if it is
  /// in use or has failed, or there is no room.
  LaunchGraph *borrow(const LaunchSequence &sequence) {
    int32_t known = __atomic_load_n(&count, __ATOMIC_RELAXED);
    for (int32_t i = 0; i < known; ++i) {
      LaunchGraph &graph = graphs[i];
      int32_t state = __atomic_load_n(&graph.state, __ATOMIC_ACQUIRE);
      if (state == LaunchGraph::Unused || !(graph.sequence == sequence))
        continue;
      state = __atomic_exchange_n(&graph.state, LaunchGraph::Borrowed,
                                  __ATOMIC_ACQUIRE);
      return state == LaunchGraph::Free ? &graph : nullptr;
    }
    // A thread that loses this race tries again at its next call.
    if (known == kCapacity ||
        !__atomic_compare_exchange_n(&count, &known, known + 1, /*weak=*/false,
                                     __ATOMIC_RELAXED, __ATOMIC_RELAXED))
      return nullptr;
    LaunchGraph &graph = graphs[known];
    graph.sequence = sequence;
    __atomic_store_n(&graph.state, LaunchGraph::Borrowed, __ATOMIC_RELEASE);
    return &graph;
  }

  /// The device's context must be current.
  void clear(const cuda::Driver &driver) {
    for (; count > 0; --count) {
      LaunchGraph &graph = graphs[count - 1];
      if (graph.executable)
        driver.cuGraphExecDestroy(graph.executable);
      if (graph.graph)
        driver.cuGraphDestroy(graph.graph);
      graph = {};
    }
  }

private:
  static constexpr int32_t kCapacity = 64;
  int32_t count;
  LaunchGraph graphs[kCapacity];
};

} // namespace moe::library

#endif // MOE_LIB_RUNTIME_EMBEDDED_LAUNCHGRAPHS_H
