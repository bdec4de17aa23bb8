// Stands in for libnccl.so.2 in what moe-run calls, and prints how it starts.

#include <stdio.h>
#include <stdlib.h>

typedef struct {
  char text[128];
} Id;

static const char *get(const char *name) {
  const char *value = getenv(name);
  return value ? value : "unset";
}

int ncclGetUniqueId(Id *id) {
  snprintf(id->text, sizeof id->text, "%s", get("OMPI_COMM_WORLD_RANK"));
  return 0;
}

int ncclCommInitRank(void **comm, int size, Id id, int rank) {
  printf("nccl on %s: rank %d of %d led by %s, host %s, interface %s\n",
         get("OMPI_COMM_WORLD_RANK"), rank, size, id.text, get("NCCL_HOSTID"),
         get("NCCL_SOCKET_IFNAME"));
  fflush(stdout);
  *comm = malloc(1);
  return 0;
}

int ncclCommDestroy(void *comm) {
  free(comm);
  return 0;
}
