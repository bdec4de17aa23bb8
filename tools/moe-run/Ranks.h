//===- Ranks.h - The processes that mpirun started --------------*- C++ -*-===//

#ifndef MOE_TOOLS_MOE_RUN_RANKS_H
#define MOE_TOOLS_MOE_RUN_RANKS_H

#include "moe/Runtime/OpenMpi.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <string>
#include <vector>

namespace mlir::moe {

/// Without mpirun there is one rank, and MPI is not loaded. MPI's default
/// handler stays in place, so a failure of its own ends the job with a message.
class Ranks {
public:
  llvm::Error start();

  int32_t getIndex() const { return index; }
  int32_t getCount() const { return count; }
  /// The same, among the ranks on this host.
  int32_t getLocalIndex() const { return localIndex; }
  int32_t getLocalCount() const { return localCount; }
  const std::string &getHost() const { return host; }

  /// An MPI_Comm, or null.
  void *getCommunicator() const { return mpi ? mpi->MPI_COMM_WORLD : nullptr; }

  /// Returns each rank's `value`.
  template <typename T>
  std::vector<T> allGather(const T &value) const {
    std::vector<T> values(count, value);
    if (mpi)
      mpi->MPI_Allgather(&value, sizeof(T), mpi->MPI_BYTE, values.data(),
                         sizeof(T), mpi->MPI_BYTE, mpi->MPI_COMM_WORLD);
    return values;
  }

  void waitForAll() const { allGather(0); }

  /// Returns the ranks whose `text` is the same as this rank's.
  std::vector<int32_t> findAlike(llvm::StringRef text) const;

  /// Returns each rank's `bytes` on rank 0, and nothing on the others.
  std::vector<std::string> gather(std::string bytes) const;

  /// Every rank calls this. If any has an error, the first of those prints it,
  /// and all exit.
  void exitOnAnyError(llvm::Error error) const;

  /// Prints an error and exits, upon which mpirun ends the other ranks. Nothing
  /// is destroyed, since that could wait for them.
  void exitOnError(llvm::Error error) const;

  /// Every rank calls this last.
  void finish() const;

private:
  void print(llvm::Error error) const;

  std::optional<::moe::mpi::OpenMpi> mpi;
  std::string host;
  int32_t index = 0;
  int32_t count = 1;
  int32_t localIndex = 0;
  int32_t localCount = 1;
};

} // namespace mlir::moe

#endif // MOE_TOOLS_MOE_RUN_RANKS_H
