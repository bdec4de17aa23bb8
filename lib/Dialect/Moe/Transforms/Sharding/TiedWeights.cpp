//===- TiedWeights.cpp - Weights with several uses ------------------------===//

#include "TiedWeights.h"

#include "moe/Dialect/Moe/IR/Moe.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::moe;

TiedWeights::TiedWeights(func::FuncOp function) : function(function) {
  for (unsigned index : llvm::seq(function.getNumArguments())) {
    BlockArgument weight = function.getArgument(index);
    auto type = dyn_cast<RankedTensorType>(weight.getType());
    if (!type || !type.hasStaticShape())
      continue;
    SmallVector<BlockArgument> family = {weight};
    // Uses are listed last first, so the first keeps the argument.
    for (OpOperand &use : llvm::make_early_inc_range(weight.getUses())) {
      if (weight.hasOneUse() ||
          !isa_and_present<MoeDialect>(use.getOwner()->getDialect()))
        continue;
      (void)function.insertArgument(function.getNumArguments(), type,
                                    function.getArgAttrDict(index),
                                    weight.getLoc());
      use.set(family.emplace_back(function.getArguments().back()));
    }
    if (family.size() > 1)
      families.push_back(family);
  }
}

/// Gives `copy` a name of its own, and has a loader fill it as `weight`.
static void nameCopy(func::FuncOp function, unsigned copy, unsigned weight) {
  auto getName = [&](unsigned index) {
    auto name =
        function.getArgAttrOfType<StringAttr>(index, MoeDialect::kNameAttr);
    return name ? name.str() : "arg" + std::to_string(index);
  };
  llvm::StringSet<> taken;
  for (unsigned index : llvm::seq(function.getNumArguments()))
    taken.insert(getName(index));
  std::string source = getName(weight), name = source;
  for (int number = 2; taken.contains(name); ++number)
    name = source + "_" + std::to_string(number);

  Builder b(function);
  function.setArgAttr(copy, MoeDialect::kNameAttr, b.getStringAttr(name));
  if (!function.getArgAttr(copy, MoeDialect::kCheckpointAttr))
    function.setArgAttr(copy, MoeDialect::kCheckpointAttr,
                        b.getStrArrayAttr({source}));
}

void TiedWeights::tie() {
  auto describe = [&](BlockArgument argument) {
    unsigned index = argument.getArgNumber();
    return std::tuple(argument.getType(),
                      function.getArgAttr(index, MoeDialect::kShardAttr),
                      function.getArgAttr(index, MoeDialect::kRepeatAttr));
  };
  BitVector merged(function.getNumArguments());
  for (ArrayRef<BlockArgument> family : families) {
    for (BlockArgument copy : family.drop_front()) {
      BlockArgument first = *llvm::find_if(family, [&](BlockArgument other) {
        return describe(other) == describe(copy);
      });
      if (first == copy) {
        nameCopy(function, copy.getArgNumber(), family.front().getArgNumber());
        continue;
      }
      copy.replaceAllUsesWith(first);
      merged.set(copy.getArgNumber());
    }
  }
  (void)function.eraseArguments(merged);
}
