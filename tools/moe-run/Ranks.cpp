//===- Ranks.cpp - The processes that mpirun started ----------------------===//

#include "Ranks.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/raw_ostream.h"

#include <algorithm>
#include <cstdlib>
#include <sys/utsname.h>

using namespace llvm;
using namespace ::moe::mpi;
using namespace mlir::moe;

static bool hasPeers() {
  if (const char *size = std::getenv("OMPI_COMM_WORLD_SIZE"))
    return StringRef(size) != "1";
  // Other launchers, such as srun, set this.
  return std::getenv("PMIX_RANK") != nullptr;
}

Error Ranks::start() {
  if (!hasPeers())
    return Error::success();
  if (const char *reason = mpi.emplace().load())
    return createStringError(Twine("cannot load Open MPI: ") + reason);
  int provided = 0;
  if (int code = mpi->MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED,
                                      &provided))
    return createStringError("cannot start MPI: error " + Twine(code));
  mpi->MPI_Comm_rank(mpi->MPI_COMM_WORLD, &index);
  mpi->MPI_Comm_size(mpi->MPI_COMM_WORLD, &count);

  utsname system = {};
  uname(&system);
  host = system.nodename;
  std::vector<int32_t> local = findAlike(host);
  localIndex = find(local, index) - local.begin();
  localCount = local.size();
  return Error::success();
}

std::vector<int32_t> Ranks::findAlike(StringRef text) const {
  BLAKE3 hasher;
  hasher.update(text);
  auto hashes = allGather(hasher.final());
  std::vector<int32_t> alike;
  for (auto [rank, hash] : enumerate(hashes))
    if (hash == hashes[index])
      alike.push_back(rank);
  return alike;
}

std::vector<std::string> Ranks::gather(std::string bytes) const {
  std::vector<int64_t> sizes = allGather<int64_t>(bytes.size());
  if (index != 0) {
    for (int64_t at = 0; at < sizes[index]; at += kMaxMessageBytes)
      mpi->MPI_Send(&bytes[at], std::min(sizes[index] - at, kMaxMessageBytes),
                    mpi->MPI_BYTE, /*to=*/0, /*tag=*/0, mpi->MPI_COMM_WORLD);
    return {};
  }
  std::vector<std::string> all;
  all.push_back(std::move(bytes));
  for (int32_t rank = 1; rank < count; ++rank) {
    std::string &target = all.emplace_back(sizes[rank], '\0');
    for (int64_t at = 0; at < sizes[rank]; at += kMaxMessageBytes)
      mpi->MPI_Recv(&target[at], std::min(sizes[rank] - at, kMaxMessageBytes),
                    mpi->MPI_BYTE, rank, /*tag=*/0, mpi->MPI_COMM_WORLD,
                    /*status=*/nullptr);
  }
  return all;
}

void Ranks::print(Error error) const {
  outs().flush();
  std::string rank = count > 1 ? formatv("rank {0}: ", index).str() : "";
  // One write, so that the ranks' messages do not mix.
  errs() << "moe-run: error: " + rank + toString(std::move(error)) + "\n";
}

void Ranks::exitOnAnyError(Error error) const {
  // What has been reported must outlive a later failure of another rank.
  outs().flush();
  std::vector<char> failures = allGather<char>(static_cast<bool>(error));
  auto first = find(failures, true);
  if (first == failures.end())
    return;
  if (first - failures.begin() == index)
    print(std::move(error));
  else
    consumeError(std::move(error));
  finish();
  std::_Exit(1);
}

void Ranks::exitOnError(Error error) const {
  if (!error)
    return;
  print(std::move(error));
  std::_Exit(1);
}

void Ranks::finish() const {
  outs().flush();
  if (mpi)
    mpi->MPI_Finalize();
}
