// Preloaded into moe-run, it prints the collectives that rank 0 executes. With
// two ranks and little data, each is one message with a tag of its kind, or two
// for an all-reduce.

#include <mpi.h>
#include <stdio.h>

enum { kFirstTag = 19776, kAllReduce = 0, kKinds = 4 };

int MPI_Sendrecv(const void *source, int source_count, MPI_Datatype source_type,
                 int to, int source_tag, void *target, int target_count,
                 MPI_Datatype target_type, int from, int target_tag,
                 MPI_Comm comm, MPI_Status *status) {
  static const char *const names[kKinds] = {"all-reduce", "reduce-scatter",
                                            "all-gather", "all-to-all"};
  static int messages[kKinds];
  int kind = source_tag - kFirstTag;
  int rank = 0;
  PMPI_Comm_rank(comm, &rank);
  if (rank == 0 && kind >= 0 && kind < kKinds &&
      (kind != kAllReduce || messages[kind]++ % 2 == 0))
    printf("executed %s\n", names[kind]);
  fflush(stdout);
  return PMPI_Sendrecv(source, source_count, source_type, to, source_tag,
                       target, target_count, target_type, from, target_tag,
                       comm, status);
}
