//===- Identity.cpp - What tells a model from another ---------------------===//

#include "Identity.h"

#include "Families.h"
#include "moe/Support/Choices.h"
#include "llvm/ADT/SetOperations.h"
#include "llvm/ADT/StringExtras.h"

#include <set>

using namespace mlir;
using namespace mlir::moe;

/// Names a tensor of each of the parts that only some families have.
static std::set<std::string> getOptionalParts(const TensorNames &names) {
  std::string shared = names.shared.prefix.empty()
                           ? ""
                           : (names.shared.prefix + names.shared.down).str();
  std::set<std::string> parts;
  for (StringRef pattern :
       {names.routerBias, names.gateBias, StringRef(shared)})
    if (!pattern.empty())
      for (std::string &name : expandChoices(pattern))
        parts.insert(std::move(name));
  return parts;
}

Identity Identity::get(const Family &family, StringRef block) {
  Identity identity;
  std::set<std::string> foreign;
  for (const Family &other : getFamilies()) {
    if (&other == &family || other.sameAs == family.modelType ||
        other.modelType == family.sameAs)
      identity.modelTypes.push_back(other.modelType);
    foreign.merge(getOptionalParts(other.tensors));
  }
  llvm::set_subtract(foreign, getOptionalParts(family.tensors));
  identity.foreignTensors =
      (block + "{" + llvm::join(foreign, "|") + "}").str();
  return identity;
}
