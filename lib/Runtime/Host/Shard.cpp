//===- Shard.cpp - One rank's part of a weight ----------------------------===//

#include "moe/Runtime/Host/Shard.h"

#include "moe/Runtime/Group.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>

using namespace llvm;
using namespace mlir::moe;
using ::moe::Group;

Expected<Placement> mlir::moe::getPlacement(const Manifest &manifest,
                                            ArrayRef<int32_t> given) {
  auto weight = find_if(manifest.weights, [](const TensorSpec &spec) {
    return spec.isPlacement;
  });
  if (weight == manifest.weights.end()) {
    if (given.empty())
      return Placement();
    return createStringError("there is a placement, but the layer does not "
                             "spread its experts over ranks");
  }
  int32_t numExperts = weight->shape.front();
  if (given.empty())
    return Placement(seq(numExperts).begin(), seq(numExperts).end());
  if (given.size() != static_cast<size_t>(numExperts))
    return createStringError(
        formatv("the placement has {0} entries, but there are {1} experts",
                given.size(), numExperts));

  int64_t numSlots = alignTo(numExperts, manifest.mesh.ep);
  DenseMap<int32_t, size_t> occupants;
  for (auto [expert, slot] : enumerate(given)) {
    if (slot < 0 || slot >= numSlots)
      return createStringError(formatv(
          "the placement puts expert {0} in slot {1}, but the slots are 0 to "
          "{2}",
          expert, slot, numSlots - 1));
    if (auto [found, isNew] = occupants.try_emplace(slot, expert); !isNew)
      return createStringError(
          formatv("the placement puts both expert {0} and {1} in slot {2}",
                  found->second, expert, slot));
  }
  return Placement(given.begin(), given.end());
}

namespace {
/// Consecutive indices of one dimension that a shard takes.
struct Span {
  int64_t source;
  int64_t target;
  int64_t size;
};

class ShardReader {
public:
  ShardReader(const TensorSpec &weight, ArrayRef<TensorView> runs,
              const ShardOwner &owner);

  /// Copies what the shard takes of one subtensor, which lacks the dimensions
  /// before `dim`. `source` and `target` number it among its kind.
  void copy(size_t dim, int64_t source, int64_t target);

  std::string bytes;

private:
  void copyElements(Span span);

  const TensorSpec &weight;
  ArrayRef<TensorView> runs;
  /// The index in the whole weight of the element after each run.
  std::vector<int64_t> runEnds;
  /// For each dimension up to the last that is split.
  SmallVector<SmallVector<Span>> spans;
};
} // namespace

static SmallVector<Span> getSpans(const TensorSpec &weight, const Split &split,
                                  const ShardOwner &owner) {
  int64_t share = weight.shape[split.dim] / split.parts;
  int64_t partSize = weight.fullShape[split.dim] / split.parts;
  int64_t start = Group::get(owner.mesh, split.axis, owner.rank).self * share;
  SmallVector<Span> spans;
  if (split.axis == MoeAxis::EP && split.dim == 0 && split.parts == 1 &&
      static_cast<size_t>(partSize) == owner.placement.size()) {
    for (auto [expert, slot] : enumerate(owner.placement))
      if (slot >= start && slot < start + share)
        spans.push_back({static_cast<int64_t>(expert), slot - start, 1});
  } else if (start < partSize) {
    for (int64_t part : seq(split.parts))
      spans.push_back({part * partSize + start, part * share,
                       std::min(share, partSize - start)});
  }
  return spans;
}

ShardReader::ShardReader(const TensorSpec &weight, ArrayRef<TensorView> runs,
                         const ShardOwner &owner)
    : bytes(product_of(weight.shape) * weight.dtype->size, '\0'),
      weight(weight), runs(runs) {
  int64_t end = 0;
  for (const TensorView &run : runs)
    runEnds.push_back(end += run.getNumElements());
  for (const Split &split : weight.splits) {
    while (spans.size() <= static_cast<size_t>(split.dim))
      spans.push_back({{0, 0, weight.shape[spans.size()]}});
    spans[split.dim] = getSpans(weight, split, owner);
  }
}

void ShardReader::copy(size_t dim, int64_t source, int64_t target) {
  for (Span span : spans[dim]) {
    span.source += source * weight.fullShape[dim];
    span.target += target * weight.shape[dim];
    if (dim + 1 < spans.size()) {
      for (int64_t i : seq(span.size))
        copy(dim + 1, span.source + i, span.target + i);
      continue;
    }
    int64_t inner = product_of(ArrayRef(weight.shape).drop_front(dim + 1));
    copyElements({span.source * inner, span.target * inner, span.size * inner});
  }
}

void ShardReader::copyElements(Span span) {
  while (span.size > 0) {
    auto end = upper_bound(runEnds, span.source);
    const TensorView &run = runs[end - runEnds.begin()];
    int64_t left = *end - span.source;
    int64_t count = std::min(span.size, left);
    StringRef piece = run.bytes.take_back(left * run.dtype->size)
                          .take_front(count * run.dtype->size);
    convertElements({run.dtype, {count}, piece}, *weight.dtype,
                    bytes.data() + span.target * weight.dtype->size);
    span = {span.source + count, span.target + count, span.size - count};
  }
}

std::vector<TensorView> mlir::moe::getOwnPart(const TensorSpec &weight,
                                              ArrayRef<TensorView> runs,
                                              const ShardOwner &owner,
                                              std::string &storage) {
  if (weight.isPlacement) {
    storage.assign(reinterpret_cast<const char *>(owner.placement.data()),
                   owner.placement.size() * sizeof(int32_t));
  } else if (!weight.splits.empty()) {
    ShardReader reader(weight, runs, owner);
    reader.copy(0, 0, 0);
    storage = std::move(reader.bytes);
  } else {
    return runs.vec();
  }
  return {TensorView{weight.dtype, weight.shape, storage}};
}
