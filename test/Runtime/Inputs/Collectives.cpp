//===- Collectives.cpp - Stands in for generated code and its caller ------===//
//
// Runs every collective over every axis of a 2 x 3 mesh, and prints what goes
// wrong. With MOCK_NCCL, it is linked to MockNccl.cpp.
//
//===----------------------------------------------------------------------===//

#include "moe-c/Runtime.h"
#include "moe/Runtime/Generated.h"

#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
const MoeLibrary *moe_prefix_get_library();
int ncclGroupStart();
int ncclGroupEnd();
extern const MoeTensor moeTensors[1] = {};
extern const int32_t moeTensorCount = 0;
extern const int64_t moeMaxTokens = 100;
extern const char moeManifest[] = "";
extern const MoeGetLibraryFn moeGetBackward = nullptr;
extern const MoeMesh moeMesh = {2, 3, 6};
}
// NOLINTEND(readability-identifier-naming)

using Counts = std::vector<int64_t>;
using Data = std::vector<int32_t>;

static int rank;
static void (*body)();

// NOLINTBEGIN(readability-identifier-naming)
// The second variant sets the size of the workspace.
const MoeVariant moeVariants[] = {
    {"first",
     MoeProcessor::AVX2,
     [](int64_t, void *const *) { body(); },
     [](int64_t numTokens) { return numTokens; },
     {}},
    {"second",
     MoeProcessor::AVX2,
     [](int64_t, void *const *) { body(); },
     [](int64_t numTokens) { return 16 * numTokens; },
     {}}};
const int32_t moeVariantCount = 2;
// NOLINTEND(readability-identifier-naming)

static void expect(bool holds, const char *what) {
  if (!holds)
    std::printf("WRONG on rank %d: %s\n", rank, what);
}

static Data makeData(int64_t size, int32_t first, int32_t step = 1) {
  Data data(size);
  for (int64_t i = 0; i < size; ++i)
    data[i] = first + i * step;
  return data;
}

static void append(Data &data, const Data &more) {
  data.insert(data.end(), more.begin(), more.end());
}

static void checkAxis(MoeAxis axis, const std::vector<int> &members,
                      int64_t width, bool isEven) {
  int size = members.size();
  int self = 0;
  Counts rows;
  for (int i = 0; i < size; ++i) {
    rows.push_back(isEven ? 2 : i);
    self = members[i] == rank ? i : self;
  }
  int sumOfRanks = std::accumulate(members.begin(), members.end(), 0);
  int64_t total = std::accumulate(rows.begin(), rows.end(), 0L) * width;
  int64_t before = std::accumulate(&rows[0], &rows[self], 0L) * width;

  Data source = makeData(total, rank);
  Data target(rows[self] * width, -1);
  moeReduceScatter(axis, MoeElement::I32, target.data(), source.data(),
                   rows.data(), width);
  expect(target == makeData(target.size(), sumOfRanks + before * size, size),
         "reduce-scatter");

  target.assign(total, -1);
  moeAllReduce(axis, MoeElement::I32, target.data(), source.data(), total);
  expect(target == makeData(total, sumOfRanks, size), "all-reduce");
  moeAllReduce(axis, MoeElement::I32, source.data(), source.data(), total);
  expect(source == target, "all-reduce in place");

  Data expected;
  for (int i = 0; i < size; ++i)
    append(expected, makeData(rows[i] * width, members[i]));
  source = makeData(rows[self] * width, rank);
  moeAllGather(axis, target.data(), source.data(), rows.data(), width * 4);
  expect(target == expected, "all-gather");

  // Member i gets the next rows[i] rows.
  Counts targetRows(size, rows[self]);
  expected.clear();
  for (int member : members)
    append(expected, makeData(rows[self] * width, member + before));
  source = makeData(total, rank);
  target.assign(expected.size(), -1);
  moeAllToAll(axis, target.data(), targetRows.data(), source.data(),
              rows.data(), width * 4);
  expect(target == expected, "all-to-all");
}

static void checkAxes() {
  expect(moeGetRank() == rank && moeGetRankTokens(4) == 9 &&
             moeGetMostTokens() == 9,
         "the counts");
  int tp = rank % 2;
  // The last width takes a sum several pieces.
  for (int64_t width : {0, 3, 20011}) {
    for (bool isEven : {false, true}) {
      checkAxis(MoeAxis::All, {0, 1, 2, 3, 4, 5}, width, isEven);
      checkAxis(MoeAxis::TP, {rank - tp, rank - tp + 1}, width, isEven);
      checkAxis(MoeAxis::EP, {tp, tp + 2, tp + 4}, width, isEven);
    }
  }
}

/// Rank 0 has `first`, and the other five have `rest`.
template <typename T>
static T sum(MoeElement element, T first, T rest) {
  T value = rank == 0 ? first : rest;
  moeAllReduce(MoeAxis::All, element, &value, &value, 1);
  return value;
}

static void checkRounding() {
  // 256 + 5 ones is 261, a tie that rounds to 260. One by one it would be 256.
  expect(sum<uint16_t>(MoeElement::BF16, 0x4380, 0x3f80) == 0x4382, "bf16");
  // Likewise 2048 + 5 ones gives 2052.
  expect(sum<uint16_t>(MoeElement::F16, 0x6800, 0x3c00) == 0x6802, "f16");
  // Only in rank order is each of the ones lost.
  expect(sum(MoeElement::F32, 0x1p24f, 1.0f) == 0x1p24f, "f32");
  expect(sum(MoeElement::I64, 1L << 40, -1L) == (1L << 40) - 5, "i64");
}

/// Rank 1 sends rank 0 more bytes than an int can count.
static void checkLongTransfer() {
  constexpr int64_t kMiB = 1 << 20;
  int64_t rows[] = {0, rank < 2 ? 2049 : 0};
  auto *data = static_cast<char *>(std::calloc(rows[1] + 1, kMiB));
  auto getEnd = [&](int64_t row) { return data + (row + 1) * kMiB - 1; };
  for (int64_t row = 0; rank == 1 && row < rows[1]; row += 512)
    *getEnd(row) = 1 + row / 512;
  moeAllGather(MoeAxis::TP, data, data, rows, kMiB);
  for (int64_t row = 0; row < rows[1]; row += 512)
    expect(*getEnd(row) == 1 + row / 512, "a long transfer");
  std::free(data);
}

/// Ranks 0 and 1 each expect another size than the other sends.
static void disagree() {
  Counts rows = {rank == 1 ? 1 : 2, rank == 1 ? 1 : 2};
  Data source(2, 7), target(4, -1);
  moeAllGather(MoeAxis::TP, target.data(), source.data(), rows.data(), 4);
  if (rank == 0)
    expect(target == Data{7, 7, 0, 0}, "zeros after a failure");
}

int main(int argc, char **argv) {
  const MoeLibrary &library = *moe_prefix_get_library();
  MoeContextOptions options = {sizeof(options), 0, /*num_threads=*/1};
  MoeContext *context = nullptr;
  if (library.create(&options, &context))
    return std::puts(library.last_error());

  alignas(MOE_ALIGNMENT) char workspace[16 * 9];
  const int64_t counts[] = {0, 1, 2, 3, 9, 5};
  MoeForwardArgs valid = {};
  valid.struct_size = sizeof(valid);
  valid.workspace = workspace;
  valid.workspace_size = sizeof(workspace);
  valid.communicator = MPI_COMM_WORLD;
  valid.rank_tokens = counts;
  auto call = [&](const char *label, auto change) {
    MoeForwardArgs args = valid;
    change(args);
    MoeStatus status = library.forward(context, &args);
    if (rank == 0)
      std::printf("%s: %d %s\n", label, status,
                  status ? library.last_error() : "ok");
    return status;
  };
  auto asItIs = [](MoeForwardArgs &) {};

  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  valid.num_tokens = counts[rank];
  MPI_Comm tp, ep;
  MPI_Comm_split(MPI_COMM_WORLD, rank / 2, rank, &tp);
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &ep);
  valid.tp_communicator = tp;
  valid.ep_communicator = ep;

  body = checkAxes;
  expect(call("axes", asItIs) == MOE_SUCCESS, library.last_error());
  call("null", [](auto &args) { args.communicator = nullptr; });
  call("size", [&](auto &args) { args.communicator = tp; });
  call("no counts", [](auto &args) { args.rank_tokens = nullptr; });
  call("own count", [](auto &args) { args.num_tokens = 7; });
  const int64_t negative[] = {0, 1, 2, -3, 9, 5};
  call("negative", [&](auto &args) { args.rank_tokens = negative; });
  call("workspace", [](auto &args) { --args.workspace_size; });

#ifdef MOCK_NCCL
  call("swapped", [&](auto &args) { args.tp_communicator = ep; });
  ncclGroupStart();
  call("group", asItIs);
  ncclGroupEnd();
  body = [] { moeAllReduce(MoeAxis::EP, MoeElement::I32, &rank, &rank, 1); };
  call("no ep", [](auto &args) { args.ep_communicator = nullptr; });
  body = [] { moeAllReduce(MoeAxis::EP, MoeElement::F16, &rank, &rank, 1); };
  call("failure", asItIs);
  MPI_Finalize();
#else
  call("MPI_COMM_NULL", [](auto &args) { args.communicator = MPI_COMM_NULL; });
  body = checkRounding;
  expect(call("rounding", asItIs) == MOE_SUCCESS, library.last_error());
  body = checkLongTransfer;
  expect(call("long", asItIs) == MOE_SUCCESS, library.last_error());
  body = disagree;
  expect(call("disagree", asItIs) == (rank < 2 ? MOE_COLLECTIVE_ERROR : 0),
         "the status after a failure");
  MPI_Errhandler handler;
  MPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler);
  expect(handler == MPI_ERRORS_ARE_FATAL, "the host's error handler");
  MPI_Finalize();
  call("finalized", asItIs);
#endif
  library.destroy(context);
}
