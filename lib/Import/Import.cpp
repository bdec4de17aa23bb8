//===- Import.cpp - Builds a layer's IR -----------------------------------===//

#include "moe/Import/Import.h"

#include "LayerSpec.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Dialect/Moe/Utils/ScalarMath.h"

using namespace mlir;
using namespace mlir::moe;

static Type getFloatType(Builder &b, Precision precision) {
  switch (precision) {
  case Precision::BF16:
    return b.getBF16Type();
  case Precision::F16:
    return b.getF16Type();
  case Precision::F32:
    return b.getF32Type();
  }
  llvm_unreachable("unknown precision");
}

static RankedTensorType getRowsType(int64_t width, Type element) {
  return RankedTensorType::get({ShapedType::kDynamic, width}, element);
}

namespace {
/// A token's experts, and the weights of their results.
struct Choice {
  Value ids;
  Value weights;
};

/// Builds a layer's function. Each input and weight becomes an argument where
/// it is first needed, so the function has none that it does not use.
class LayerBuilder {
public:
  LayerBuilder(MLIRContext &context, const LayerSpec &spec)
      : b(&context), spec(spec), dtype(getFloatType(b, spec.dtype)),
        f32(b.getF32Type()) {}

  OwningOpRef<ModuleOp> build();

private:
  Choice buildChoice(Value tokens);
  Value buildRoutedExperts(Value tokens, Choice choice, Type resultElement);
  Value buildSharedExpert(Value tokens);
  Value buildSum(Value tokens, Value routed, Value shared);
  Value buildMatmul(StringRef name, Value input, Value weights, Type element);
  Value buildActivation(StringRef name, Value gateUp);
  void buildBody(Operation *op, unsigned numArguments,
                 function_ref<Value(ImplicitLocOpBuilder &, ValueRange)> build);

  Value addArgument(Type type, Location loc, ArrayRef<NamedAttribute> attrs);
  Value addInput(StringRef name, int64_t width, Type element);
  /// `sources` name checkpoint tensors, from the MoE block on.
  Value addWeight(StringRef name, ArrayRef<int64_t> shape, Type element,
                  ArrayRef<Twine> sources);

  Location getLoc(const Twine &name) {
    return NameLoc::get(b.getStringAttr(name));
  }
  NamedAttribute getNameAttr(StringRef name) {
    return {MoeDialect::kNameAttr, b.getStringAttr(name)};
  }

  OpBuilder b;
  const LayerSpec &spec;
  Type dtype;
  Type f32;
  func::FuncOp function;
  SmallVector<DictionaryAttr> argumentAttrs;
};
} // namespace

OwningOpRef<ModuleOp> LayerBuilder::build() {
  Location loc = getLoc("layer");
  OwningOpRef<ModuleOp> module = ModuleOp::create(loc);
  (*module)->setAttr(MoeDialect::kVersionAttr,
                     b.getI64IntegerAttr(MoeDialect::kFormatVersion));
  b.setInsertionPointToStart(module->getBody());
  function = func::FuncOp::create(b, loc, "layer", b.getFunctionType({}, {}));
  function->setAttr(MoeDialect::kLayerAttr, b.getI64IntegerAttr(spec.layer));
  b.setInsertionPointToStart(function.addEntryBlock());

  Value tokens = addInput("hidden_states", spec.hiddenSize, dtype);
  Choice choice = buildChoice(tokens);
  // The routed sum is rounded once: with the shared expert, if there is one.
  bool hasShared = spec.sharedSize > 0;
  Value output = buildRoutedExperts(tokens, choice, hasShared ? f32 : dtype);
  if (hasShared)
    output = buildSum(tokens, output, buildSharedExpert(tokens));
  func::ReturnOp::create(b, loc, output);

  function.setType(
      b.getFunctionType(function.front().getArgumentTypes(), output.getType()));
  function.setAllArgAttrs(argumentAttrs);
  function.setResultAttrs(0, getNameAttr("output"));
  return module;
}

Choice LayerBuilder::buildChoice(Value tokens) {
  if (spec.routing == Routing::Ids)
    return {addInput("topk_ids", spec.topK, b.getI32Type()),
            addInput("topk_weights", spec.topK, f32)};

  Value logits;
  if (spec.routing == Routing::Logits) {
    logits = addInput("router_logits", spec.numExperts, f32);
  } else {
    Value gate = addWeight("gate", {spec.numExperts, spec.hiddenSize}, dtype,
                           {spec.tensors.gate});
    logits = buildMatmul("logits", tokens, gate, f32);
  }
  Value bias;
  if (!spec.tensors.gateBias.empty())
    bias =
        addWeight("gate_bias", {spec.numExperts}, f32, {spec.tensors.gateBias});
  GroupsAttr groups;
  if (spec.groups)
    groups = GroupsAttr::get(b.getContext(), spec.groups->keep,
                             spec.groups->count, spec.groups->top);
  FloatAttr epsilon;
  if (spec.renormalize)
    epsilon = b.getF32FloatAttr(*spec.renormalize);
  auto route = RouteOp::create(b, getLoc("route"),
                               getRowsType(spec.topK, b.getI32Type()),
                               getRowsType(spec.topK, f32), logits, bias,
                               spec.score, spec.topK, groups, epsilon);
  return {route.getIds(), route.getWeights()};
}

Value LayerBuilder::buildRoutedExperts(Value tokens, Choice choice,
                                       Type resultElement) {
  const TensorNames &names = spec.tensors;
  int64_t width = spec.intermediateSize;
  Value gateUpWeights = addWeight(
      "gate_up", {spec.numExperts, 2 * width, spec.hiddenSize}, dtype,
      {names.expert + names.gateProjection, names.expert + names.upProjection});
  Value downWeights =
      addWeight("down", {spec.numExperts, spec.hiddenSize, width}, dtype,
                {names.expert + names.downProjection});

  auto dispatch = DispatchOp::create(
      b, getLoc("dispatch"), tokens.getType(),
      b.getType<PlanType>(spec.topK, spec.numExperts), tokens, choice.ids);
  Value plan = dispatch.getPlan();
  Value gateUp =
      ExpertMatmulOp::create(b, getLoc("gate_up"), getRowsType(2 * width, f32),
                             dispatch.getRows(), gateUpWeights, plan);
  Value hidden = buildActivation("hidden", gateUp);
  Value down = ExpertMatmulOp::create(b, getLoc("down"), tokens.getType(),
                                      hidden, downWeights, plan);
  // Weights that come from the caller are final.
  float scale = spec.routing == Routing::Ids ? 1 : spec.routedScale;
  return CombineOp::create(b, getLoc("routed"),
                           getRowsType(spec.hiddenSize, resultElement), down,
                           choice.weights, plan, b.getF32FloatAttr(scale));
}

Value LayerBuilder::buildSharedExpert(Value tokens) {
  const TensorNames &names = spec.tensors;
  Value gateUpWeights =
      addWeight("shared_gate_up", {2 * spec.sharedSize, spec.hiddenSize}, dtype,
                {names.sharedExpert + names.gateProjection,
                 names.sharedExpert + names.upProjection});
  Value downWeights =
      addWeight("shared_down", {spec.hiddenSize, spec.sharedSize}, dtype,
                {names.sharedExpert + names.downProjection});
  Value gateUp = buildMatmul("shared_gate_up", tokens, gateUpWeights, f32);
  Value hidden = buildActivation("shared_hidden", gateUp);
  return buildMatmul("shared", hidden, downWeights, dtype);
}

Value LayerBuilder::buildSum(Value tokens, Value routed, Value shared) {
  SmallVector<Value> inputs = {routed, shared};
  bool isGated = !spec.tensors.sharedGate.empty();
  if (isGated) {
    Value weights = addWeight("shared_gate", {1, spec.hiddenSize}, dtype,
                              {spec.tensors.sharedGate});
    inputs.push_back(buildMatmul("shared_logit", tokens, weights, f32));
  }
  auto sum =
      ElementwiseOp::create(b, getLoc("output"), tokens.getType(), inputs);
  buildBody(sum, inputs.size(), [&](ImplicitLocOpBuilder &body, ValueRange in) {
    Value term = in[1];
    if (isGated)
      term = arith::MulFOp::create(body, createSigmoid(body, in[2]), term);
    return arith::AddFOp::create(body, in[0], term);
  });
  return sum;
}

Value LayerBuilder::buildMatmul(StringRef name, Value input, Value weights,
                                Type element) {
  int64_t width = cast<ShapedType>(weights.getType()).getDimSize(0);
  return MatmulOp::create(b, getLoc(name), getRowsType(width, element), input,
                          weights);
}

Value LayerBuilder::buildActivation(StringRef name, Value gateUp) {
  auto op = ActivationOp::create(
      b, getLoc(name), getRowsType(getWidth(gateUp) / 2, dtype), gateUp,
      b.getAttr<GatingAttr>(Gating::Stacked));
  buildBody(op, 2, [&](ImplicitLocOpBuilder &body, ValueRange in) {
    Value gate = spec.activation->build(body, in[0]);
    return arith::MulFOp::create(body, gate, in[1]);
  });
  return op;
}

void LayerBuilder::buildBody(
    Operation *op, unsigned numArguments,
    function_ref<Value(ImplicitLocOpBuilder &, ValueRange)> build) {
  ImplicitLocOpBuilder body(op->getLoc(), b.getContext());
  Block *block = body.createBlock(
      &op->getRegion(0), {}, SmallVector<Type>(numArguments, f32),
      SmallVector<Location>(numArguments, b.getUnknownLoc()));
  YieldOp::create(body, build(body, block->getArguments()));
}

Value LayerBuilder::addArgument(Type type, Location loc,
                                ArrayRef<NamedAttribute> attrs) {
  argumentAttrs.push_back(b.getDictionaryAttr(attrs));
  return function.front().addArgument(type, loc);
}

Value LayerBuilder::addInput(StringRef name, int64_t width, Type element) {
  return addArgument(getRowsType(width, element), getLoc(name),
                     getNameAttr(name));
}

Value LayerBuilder::addWeight(StringRef name, ArrayRef<int64_t> shape,
                              Type element, ArrayRef<Twine> sources) {
  SmallVector<Attribute> tensors;
  for (const Twine &source : sources)
    tensors.push_back(b.getStringAttr(spec.tensors.block + source));
  NamedAttribute checkpoint(MoeDialect::kCheckpointAttr,
                            b.getArrayAttr(tensors));
  return addArgument(RankedTensorType::get(shape, element), getLoc("w_" + name),
                     {getNameAttr(name), checkpoint});
}

llvm::Expected<OwningOpRef<ModuleOp>>
moe::importModel(MLIRContext &context, StringRef model,
                 const ImportOptions &options) {
  llvm::Expected<Config> config = Config::open(model);
  if (!config)
    return config.takeError();
  llvm::Expected<LayerSpec> spec = readLayerSpec(*config, options);
  if (!spec)
    return spec.takeError();
  context.loadDialect<MoeDialect, func::FuncDialect>();
  return LayerBuilder(context, *spec).build();
}
