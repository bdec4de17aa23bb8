//===- NcclGroups.h - Whether the caller has a group open -------*- C++ -*-===//
//
// Within a caller's ncclGroupStart, NCCL would hold our collectives back until
// after the kernels that need their results. It has no query for that, and each
// call that could tell logs a warning or runs the caller's work early. So this
// reads the thread-local variable in which NCCL counts its open groups.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_LIB_RUNTIME_EMBEDDED_NCCLGROUPS_H
#define MOE_LIB_RUNTIME_EMBEDDED_NCCLGROUPS_H

#include "moe/Runtime/Nccl.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

namespace moe::library {

/// Zeros make one that sees no group.
class GroupDepth {
public:
  /// Opens and closes two empty groups, and watches for the count.
  void locate(const nccl::Nccl &nccl) {
    Dl_info info;
    if (!dladdr1(reinterpret_cast<void *>(nccl.ncclGroupStart), &info, &module,
                 RTLD_DL_LINKMAP))
      return;
    nccl.ncclGroupStart();
    const int *variables = getVariables();
    size_t count = variables ? countVariables(variables) : 0;
    auto *before = static_cast<int *>(calloc(count + 1, sizeof(int)));
    if (variables && before) {
      memcpy(before, variables, count * sizeof(int));
      nccl.ncclGroupStart();
      for (index = 0; index < count && variables[index] != before[index] + 1LL;)
        ++index;
      nccl.ncclGroupEnd();
      isFound = index < count && variables[index] == before[index];
    }
    nccl.ncclGroupEnd();
    free(before);
  }

  bool isInGroup() const {
    const int *variables = isFound ? getVariables() : nullptr;
    return variables && variables[index] > 0;
  }

private:
  /// Gives null in a thread that has not called NCCL.
  const int *getVariables() const {
    void *block = nullptr;
    dlinfo(module, RTLD_DI_TLS_DATA, static_cast<void *>(&block));
    return static_cast<const int *>(block);
  }

  static size_t countVariables(const void *block) {
    struct Search {
      const void *block;
      size_t bytes;
    } search = {block, 0};
    auto visit = [](dl_phdr_info *info, size_t, void *state) {
      auto &search = *static_cast<Search *>(state);
      for (int i = 0; i < info->dlpi_phnum; ++i)
        if (info->dlpi_tls_data == search.block &&
            info->dlpi_phdr[i].p_type == PT_TLS)
          search.bytes = info->dlpi_phdr[i].p_memsz;
      return 0;
    };
    dl_iterate_phdr(visit, &search);
    return search.bytes / sizeof(int);
  }

  void *module;
  size_t index;
  bool isFound;
};

} // namespace moe::library

#endif // MOE_LIB_RUNTIME_EMBEDDED_NCCLGROUPS_H
