//===- OpenMpi.h - Open MPI, loaded at run time -----------------*- C++ -*-===//
//
// The part of Open MPI's binary interface, versions 3 to 5, that we call, under
// the names that mpi.h gives it. Emitted libraries use this file, so it needs
// the C library alone.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_RUNTIME_OPENMPI_H
#define MOE_RUNTIME_OPENMPI_H

#include "moe/Runtime/Symbols.h"

#include <stddef.h>
#include <stdint.h>

// NOLINTBEGIN(readability-identifier-naming)
namespace moe::mpi {

using MPI_Comm = struct ompi_communicator_t *;
using MPI_Datatype = struct ompi_datatype_t *;
using MPI_Errhandler = struct ompi_errhandler_t *;

struct MPI_Status {
  int source, tag, error, cancelled;
  size_t bytes;
};

constexpr int MPI_SUCCESS = 0;
constexpr int MPI_PROC_NULL = -2;
constexpr int MPI_THREAD_FUNNELED = 1;
constexpr int MPI_MAX_ERROR_STRING = 256;

/// MPI counts in an int, so longer data goes as several messages.
constexpr int64_t kMaxMessageBytes = int64_t{1} << 30;

/// X(name, parameters...) for each function.
#define MOE_MPI_FUNCTIONS(X)                                                   \
  X(MPI_Init_thread, int *argc, char ***argv, int required, int *provided)     \
  X(MPI_Initialized, int *flag)                                                \
  X(MPI_Finalize, void)                                                        \
  X(MPI_Finalized, int *flag)                                                  \
  X(MPI_Error_string, int code, char *text, int *length)                       \
  X(MPI_Errhandler_free, MPI_Errhandler *handler)                              \
  X(MPI_Comm_get_errhandler, MPI_Comm comm, MPI_Errhandler *handler)           \
  X(MPI_Comm_set_errhandler, MPI_Comm comm, MPI_Errhandler handler)            \
  X(MPI_Comm_rank, MPI_Comm comm, int *rank)                                   \
  X(MPI_Comm_size, MPI_Comm comm, int *size)                                   \
  X(MPI_Get_count, const MPI_Status *status, MPI_Datatype type, int *count)    \
  X(MPI_Send, const void *source, int count, MPI_Datatype type, int to,        \
    int tag, MPI_Comm comm)                                                    \
  X(MPI_Recv, void *target, int count, MPI_Datatype type, int from, int tag,   \
    MPI_Comm comm, MPI_Status *status)                                         \
  X(MPI_Sendrecv, const void *source, int sourceCount,                         \
    MPI_Datatype sourceType, int to, int sourceTag, void *target,              \
    int targetCount, MPI_Datatype targetType, int from, int targetTag,         \
    MPI_Comm comm, MPI_Status *status)                                         \
  X(MPI_Allgather, const void *source, int sourceCount,                        \
    MPI_Datatype sourceType, void *target, int targetCount,                    \
    MPI_Datatype targetType, MPI_Comm comm)

/// X(type, name, symbol) for each handle, which is the address of a variable.
#define MOE_MPI_HANDLES(X)                                                     \
  X(MPI_Comm, MPI_COMM_WORLD, "ompi_mpi_comm_world")                           \
  X(MPI_Comm, MPI_COMM_NULL, "ompi_mpi_comm_null")                             \
  X(MPI_Datatype, MPI_BYTE, "ompi_mpi_byte")                                   \
  X(MPI_Errhandler, MPI_ERRORS_RETURN, "ompi_mpi_errors_return")

struct OpenMpi {
#define MOE_DECLARE(name, ...) int (*name)(__VA_ARGS__) = nullptr;
  MOE_MPI_FUNCTIONS(MOE_DECLARE)
#undef MOE_DECLARE
#define MOE_DECLARE(type, name, symbol) type name = nullptr;
  MOE_MPI_HANDLES(MOE_DECLARE)
#undef MOE_DECLARE

  /// Returns null, or the reason why it cannot.
  [[nodiscard]] const char *load() {
    Symbols symbols;
    if (const char *reason = symbols.open("libmpi.so.40", "MPI_Init"))
      return reason;
#define MOE_LOAD(type, name, symbol)                                           \
  if (!symbols.find(name, symbol))                                             \
    return "the process uses another MPI, which has no " symbol;
    MOE_MPI_HANDLES(MOE_LOAD)
#undef MOE_LOAD
#define MOE_LOAD(name, ...)                                                    \
  if (!symbols.find(name, #name))                                              \
    return "it has no " #name;
    MOE_MPI_FUNCTIONS(MOE_LOAD)
#undef MOE_LOAD
    return nullptr;
  }

  struct Description {
    char text[MPI_MAX_ERROR_STRING] = "unknown error";
  };

  Description describe(int code) const {
    Description description;
    int length = 0;
    MPI_Error_string(code, description.text, &length);
    return description;
  }
};

} // namespace moe::mpi
// NOLINTEND(readability-identifier-naming)

#endif // MOE_RUNTIME_OPENMPI_H
