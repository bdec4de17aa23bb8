//===- Group.h - The ranks along one axis of a mesh -------------*- C++ -*-===//

#ifndef MOE_RUNTIME_GROUP_H
#define MOE_RUNTIME_GROUP_H

#include "moe/Runtime/Generated.h"

namespace moe {

/// The ranks that differ from one rank only along an axis: its members.
struct Group {
  static Group get(const MoeMesh &mesh, MoeAxis axis, int32_t rank) {
    int32_t size = axis == MoeAxis::TP   ? mesh.tp
                   : axis == MoeAxis::EP ? mesh.ep
                                         : mesh.tp * mesh.ep;
    int32_t stride = axis == MoeAxis::EP ? mesh.tp : 1;
    int32_t self = rank / stride % size;
    return {axis, size, self, rank - self * stride, stride};
  }

  int32_t getRank(int32_t member) const { return first + member * stride; }

  MoeAxis axis;
  int32_t size;
  /// Which member that one rank is.
  int32_t self;
  int32_t first;
  int32_t stride;
};

inline int32_t countRanks(const MoeMesh &mesh) { return mesh.tp * mesh.ep; }

/// How many consecutive ranks hold the same tokens.
inline int32_t countReplicas(const MoeMesh &mesh) {
  return countRanks(mesh) / mesh.tokenParts;
}

} // namespace moe

#endif // MOE_RUNTIME_GROUP_H
