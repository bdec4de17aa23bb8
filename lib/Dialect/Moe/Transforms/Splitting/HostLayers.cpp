//===- HostLayers.cpp - The layers within a host's functions --------------===//
//
// A dispatch and all that works on its plan or rows must stay together. From
// the end of a block backwards, each such group, or single op, then takes in
// the moe ops that feed it, unless the host needs their results in between.
//
//===----------------------------------------------------------------------===//

#include "moe/Dialect/Moe/Transforms/HostLayers.h"

#include "TokenWork.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/RegionKindInterface.h"
#include "mlir/Transforms/RegionUtils.h"
#include "moe/Dialect/Moe/Analysis/LayerSignature.h"
#include "moe/Dialect/Moe/IR/Moe.h"

#include <thread>

using namespace mlir;
using namespace mlir::moe;

/// Ops of one block, in their order.
using Group = SmallVector<Operation *>;

static bool isMoeOp(Operation *op) {
  return isa_and_present<MoeDialect>(op->getDialect());
}

static bool comesBefore(Operation *a, Operation *b) {
  return a->isBeforeInBlock(b);
}

static InFlightDiagnostic emitNoLayer(Operation *op) {
  return op->emitError() << "cannot take the layer out of its host: '"
                         << op->getName() << "' ";
}

//===----------------------------------------------------------------------===//
// The edges of a group
//===----------------------------------------------------------------------===//

static SetVector<Value> getInputs(const Group &group) {
  SetVector<Value> inputs;
  for (Operation *op : group) {
    for (Value value : getUsedValues(op))
      if (!llvm::is_contained(group, value.getDefiningOp()))
        inputs.insert(value);
  }
  return inputs;
}

/// Returns the op of `value`'s block that holds `user`. Where that is in
/// another block, it is the terminator that leads there.
static Operation *getUserInBlock(Value value, Operation *user) {
  Block *block = value.getParentBlock();
  Operation *ancestor = block->findAncestorOpInBlock(*user);
  return ancestor ? ancestor : &block->back();
}

static Group getOutsideUsers(const Group &group, Value result) {
  Group users;
  for (Operation *user : result.getUsers()) {
    if (user = getUserInBlock(result, user); !llvm::is_contained(group, user))
      users.push_back(user);
  }
  return users;
}

/// Returns the first op that needs a result of `group`, or null.
static Operation *findFirstUser(const Group &group) {
  Group users;
  for (Operation *op : group)
    for (Value result : op->getResults())
      llvm::append_range(users, getOutsideUsers(group, result));
  return users.empty() ? nullptr : *llvm::min_element(users, comesBefore);
}

static bool isDefinedBefore(Value value, Operation *point) {
  Operation *op = value.getDefiningOp();
  return !op || op->getBlock() != point->getBlock() || comesBefore(op, point);
}

/// Makes one run of `group`, if all its inputs come before its first user.
static bool gather(const Group &group) {
  Operation *point = findFirstUser(group);
  if (!point || comesBefore(group.back(), point))
    point = group.back();
  if (!llvm::all_of(getInputs(group),
                    [&](Value input) { return isDefinedBefore(input, point); }))
    return false;
  for (Operation *op : group)
    if (op != point)
      op->moveBefore(point);
  return true;
}

/// Moves what `group` needs before its first user, if that has no effects.
static void hoistInputs(const Group &group) {
  Operation *point = findFirstUser(group);
  if (!point)
    return;
  SetVector<Value> needed = getInputs(group);
  SetVector<Operation *> late;
  for (size_t index = 0; index < needed.size(); ++index) {
    if (isDefinedBefore(needed[index], point))
      continue;
    Operation *op = needed[index].getDefiningOp();
    if (op == point || !isPure(op))
      return;
    late.insert(op);
    for (Value value : getUsedValues(op)) {
      if (llvm::is_contained(group, value.getDefiningOp()))
        return;
      needed.insert(value);
    }
  }
  Group ordered = late.takeVector();
  llvm::sort(ordered, comesBefore);
  for (Operation *op : ordered)
    op->moveBefore(point);
}

//===----------------------------------------------------------------------===//
// Forming groups
//===----------------------------------------------------------------------===//

/// Returns `dispatch` and all that works on its plan or its rows.
static FailureOr<Group> findExperts(DispatchOp dispatch) {
  SetVector<Operation *> ops;
  ops.insert(dispatch);
  for (size_t index = 0; index < ops.size(); ++index) {
    if (isa<CombineOp, ExpertCountsOp>(ops[index]))
      continue;
    for (Value result : ops[index]->getResults()) {
      for (Operation *user : result.getUsers()) {
        Operation *op = getUserInBlock(result, user);
        if (op->hasTrait<OpTrait::IsTerminator>() || !isMemoryEffectFree(op) ||
            isa<DispatchOp>(op)) {
          InFlightDiagnostic error = emitNoLayer(op);
          error << "depends on a plan or on expert rows, which only "
                   "moe.combine and moe.expert_counts can bring out";
          error.attachNote(dispatch.getLoc()) << "they come from here";
          return error;
        }
        ops.insert(op);
      }
    }
  }
  Group group = ops.takeVector();
  llvm::sort(group, comesBefore);

  // A library would take such a value to have a row for each token.
  for (Operation *op : llvm::make_filter_range(group, std::not_fn(isMoeOp))) {
    for (Value value : getUsedValues(op)) {
      if (hasRows(value) && !llvm::is_contained(group, value.getDefiningOp()))
        return emitNoLayer(op) << "works on expert rows, but takes a "
                               << value.getType() << " from the host";
    }
  }
  hoistInputs(group);
  if (!gather(group))
    return emitNoLayer(findFirstUser(group))
           << "needs a result of the experts before their inputs are known";
  return group;
}

static DispatchOp findDispatch(const Group &group) {
  const auto *found = llvm::find_if(group, llvm::IsaPred<DispatchOp>);
  return found == group.end() ? DispatchOp() : cast<DispatchOp>(*found);
}

/// Returns the tokens as the layer gets them: before a projection for the
/// experts, if the gate or a shared expert takes them without that.
static Value getTokens(DispatchOp dispatch) {
  auto projection = dispatch.getInput().getDefiningOp<MatmulOp>();
  if (projection && !projection.getInput().hasOneUse())
    return projection.getInput();
  return dispatch.getInput();
}

/// Layers stay apart even if nothing is between them, so that those of one
/// structure can share a library.
static bool isOfSameLayer(const Group &earlier, const Group &later) {
  auto comesFromEarlier = [&](Value value) {
    return llvm::is_contained(earlier, value.getDefiningOp());
  };
  DispatchOp dispatch = findDispatch(later);
  if (dispatch &&
      (findDispatch(earlier) || comesFromEarlier(getTokens(dispatch))))
    return false;
  return llvm::any_of(getInputs(later), comesFromEarlier);
}

/// In a graph region or an unreachable block, a use may precede its value.
static bool isOrdered(Block &block) {
  return mayHaveSSADominance(*block.getParent()) &&
         llvm::all_of(block, [](Operation &op) {
           return llvm::all_of(getUsedValues(&op), [&](Value value) {
             return isDefinedBefore(value, &op);
           });
         });
}

static FailureOr<SmallVector<Group>> findGroups(Block &block) {
  Group ops = llvm::filter_to_vector(llvm::make_pointer_range(block), isMoeOp);
  SmallVector<Group> groups;
  if (ops.empty())
    return groups;
  Operation *first = ops.front();
  if (MeshAttr::lookup(first))
    return emitNoLayer(first) << "is in a function that is already sharded";
  if (!first->getParentOfType<FunctionOpInterface>() || !isOrdered(block))
    return emitNoLayer(first) << "is not in the ordered code of a function";

  DenseSet<Operation *> taken;
  for (Operation *op : ops) {
    auto dispatch = dyn_cast<DispatchOp>(op);
    if (!dispatch)
      continue;
    FailureOr<Group> experts = findExperts(dispatch);
    if (failed(experts))
      return failure();
    for (Operation *member : *experts)
      if (!taken.insert(member).second)
        return emitNoLayer(member) << "works on the rows of two plans";
    groups.push_back(std::move(*experts));
  }
  for (Operation *op : ops)
    if (!taken.contains(op))
      groups.push_back({op});
  llvm::sort(groups, [](const Group &a, const Group &b) {
    return comesBefore(a.back(), b.back());
  });

  for (size_t later = groups.size(); later-- > 0;) {
    for (size_t earlier = later; !groups[later].empty() && earlier-- > 0;) {
      if (!isOfSameLayer(groups[earlier], groups[later]))
        continue;
      Group both = groups[earlier];
      llvm::append_range(both, groups[later]);
      llvm::sort(both, comesBefore);
      if (gather(both)) {
        groups[later] = std::move(both);
        groups[earlier].clear();
      }
    }
  }
  llvm::erase_if(groups, [](const Group &group) { return group.empty(); });
  return groups;
}

//===----------------------------------------------------------------------===//
// Layers
//===----------------------------------------------------------------------===//

/// A layer takes only tensors, so it gets a copy of any other constant.
static bool isScalarConstant(Value value) {
  Operation *op = value.getDefiningOp();
  return op && op->hasTrait<OpTrait::ConstantLike>() &&
         !isa<TensorType>(value.getType());
}

static FailureOr<HostLayer> describe(const Group &group) {
  HostLayer layer = {group, getInputs(group), {}};
  layer.inputs.remove_if(isScalarConstant);
  for (Operation *op : group) {
    for (Value value : getUsedValues(op)) {
      if (layer.inputs.contains(value) && !isa<TensorType>(value.getType()))
        return emitNoLayer(op) << "takes a " << value.getType()
                               << " from the host, but a layer takes tensors";
    }
    for (Value result : op->getResults())
      if (!getOutsideUsers(group, result).empty())
        layer.outputs.push_back(result);
  }
  return layer;
}

OwningOpRef<ModuleOp> HostLayer::extract() const {
  DispatchOp dispatch = findDispatch(ops);
  Location loc = dispatch ? dispatch.getLoc() : ops.front()->getLoc();
  OwningOpRef<ModuleOp> module = ModuleOp::create(loc);
  auto b = ImplicitLocOpBuilder::atBlockBegin(loc, module->getBody());
  auto function = func::FuncOp::create(
      b, "layer",
      b.getFunctionType(ValueRange(inputs.getArrayRef()), ValueRange(outputs)));
  b.setInsertionPointToStart(function.addEntryBlock());

  IRMapping mapping;
  mapping.map(inputs, function.getArguments());
  for (Value value : getInputs(ops))
    if (isScalarConstant(value))
      b.clone(*value.getDefiningOp(), mapping);
  for (Operation *op : ops)
    b.clone(*op, mapping);
  func::ReturnOp::create(b, llvm::map_to_vector(outputs, [&](Value output) {
                           return mapping.lookup(output);
                         }));
  return module;
}

void HostLayer::replaceWith(ValueRange values) {
  for (auto [output, value] : llvm::zip_equal(outputs, values))
    output.replaceAllUsesWith(value);
  for (Operation *op : llvm::reverse(ops))
    op->erase();
}

static LogicalResult
walkLayers(Block &block, function_ref<LogicalResult(HostLayer &)> visit) {
  FailureOr<SmallVector<Group>> groups = findGroups(block);
  if (failed(groups))
    return failure();

  DenseSet<Operation *> taken;
  for (const Group &group : *groups)
    taken.insert_range(group);
  for (Operation &op : block) {
    if (taken.contains(&op) || op.hasTrait<OpTrait::SymbolTable>())
      continue;
    for (Region &region : op.getRegions())
      for (Block &inner : region)
        if (failed(walkLayers(inner, visit)))
          return failure();
  }

  for (const Group &group : *groups) {
    FailureOr<HostLayer> layer = describe(group);
    if (failed(layer))
      return failure();
    if (layer->outputs.empty())
      layer->replaceWith({});
    else if (failed(visit(*layer)))
      return failure();
  }
  return success();
}

LogicalResult
moe::walkHostLayers(ModuleOp module,
                    function_ref<LogicalResult(HostLayer &)> visit) {
  return walkLayers(*module.getBody(), visit);
}

/// Tries `transform` on a copy, and drops what it has to say.
static bool accepts(function_ref<LogicalResult(ModuleOp)> transform,
                    ModuleOp module) {
  ScopedDiagnosticHandler silence(
      module.getContext(), [self = std::this_thread::get_id()](Diagnostic &) {
        return success(std::this_thread::get_id() == self);
      });
  OwningOpRef<ModuleOp> copy = module.clone();
  return succeeded(transform(*copy));
}

LogicalResult
moe::transformLayers(ModuleOp module,
                     function_ref<LogicalResult(ModuleOp)> transform) {
  // All ranks must split alike, so a sharded function is only taken whole.
  if (llvm::any_of(module.getOps<func::FuncOp>(), MeshAttr::lookup) ||
      accepts(transform, module))
    return transform(module);
  return walkHostLayers(module, [&](HostLayer &layer) {
    OwningOpRef<ModuleOp> alone = layer.extract();
    if (failed(transform(*alone)))
      return failure();
    Block &body = getLayerFunction(*alone)->front();
    IRMapping mapping;
    mapping.map(body.getArguments(), layer.inputs);
    OpBuilder builder(layer.ops.front());
    for (Operation &op : body.without_terminator())
      builder.clone(op, mapping);
    layer.replaceWith(llvm::map_to_vector(
        body.getTerminator()->getOperands(),
        [&](Value value) { return mapping.lookup(value); }));
    return success();
  });
}
