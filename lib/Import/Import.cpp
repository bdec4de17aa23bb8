//===- Import.cpp - Builds a layer's IR -----------------------------------===//

#include "moe/Import/Import.h"

#include "Activations.h"
#include "Arguments.h"
#include "PerToken.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Verifier.h"
#include "moe/Codegen/Common/ScalarMath.h"
#include "moe/Codegen/Common/Tables.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Dialect/Moe/IR/WeightSource.h"
#include "moe/Runtime/Host/Checkpoint.h"
#include "moe/Support/Files.h"
#include "moe/Support/Limits.h"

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
  /// Those of the shared experts, if the router weighs them.
  Value sharedWeights = nullptr;
};

/// Fills a layer's function. Each input and weight becomes an argument where it
/// is first needed, so the function has none that it does not use.
class LayerBuilder {
public:
  /// `activation` is the spec's own body, or null.
  LayerBuilder(func::FuncOp function, const LayerSpec &spec, Region *activation)
      : b(function.getLoc(), OpBuilder::atBlockBegin(function.addEntryBlock())),
        arguments(function), spec(spec), activation(activation),
        dtype(getFloatType(b, spec.dtype)), f32(b.getF32Type()) {}

  /// Returns the layer's result.
  Value build();

private:
  Value buildLogits(Value tokens);
  Choice buildChoice(Value tokens);
  Value buildLocalIds(Value tokens, Value ids);
  Value buildRoutedExperts(Value tokens, Choice choice, Type resultElement);
  /// `plan` is null for a dense expert.
  Value buildExpert(const ProjectionPair &expert, Value rows, Value plan);
  /// Adds to `base`, the projection of `input`, what its adapters give.
  Value addAdapter(const Projection &projection, int64_t rank, Value base,
                   Value input, Value plan, Type element);
  Value buildWeighedShared(Value tokens, Value weights);
  Value buildSum(Value tokens, Value routed, Value shared);
  Value buildProjection(const Projection &projection, Value input, Type element,
                        Value plan = nullptr, const Projection *next = nullptr);
  /// Gives `input` the order of the projection's columns.
  Value buildReordered(const Projection &projection, Value input,
                       Value plan = nullptr);
  /// Returns `input` within the bound of the projection's scheme, if it has
  /// one.
  Value buildBounded(const Projection &projection, Value input);
  Value buildActivation(bool isShared, Value gateUp);
  /// Returns `rows` if the layer has no such norm. `plan` is that of expert
  /// rows.
  Value normalize(NormPlace place, Value rows, Type element,
                  Value plan = nullptr);
  Value addPassedTokens(Value routed, Value tokens, Choice choice,
                        Type element);

  /// Returns null if the layer lacks the tensor.
  Value addWeight(StringRef name, ArrayRef<int64_t> shape, Type element,
                  const std::string &tensor) {
    if (tensor.empty())
      return nullptr;
    return arguments.addWeight(name, shape, element,
                               spec.isDescribed() ? Layouts()
                                                  : Layouts{{tensor}});
  }
  /// Returns null if the projection's input has no bound.
  FloatAttr getBound(const Projection &projection) {
    const std::optional<Scheme> &scheme = projection.scheme;
    return scheme && scheme->inputBound ? b.getF32FloatAttr(*scheme->inputBound)
                                        : nullptr;
  }
  int64_t countIds() const {
    return spec.numExperts + spec.router.numZeroExperts;
  }
  int64_t countLogits() const {
    return countIds() + spec.router.numSharedLogits;
  }
  /// Returns the builder, which gives this name to what it builds.
  ImplicitLocOpBuilder &at(const Twine &name) {
    b.setLoc(getLoc(name));
    return b;
  }
  Location getLoc(const Twine &name) {
    return NameLoc::get(b.getStringAttr(name));
  }

  ImplicitLocOpBuilder b;
  Arguments arguments;
  const LayerSpec &spec;
  Region *activation;
  Type dtype;
  Type f32;
  /// What `buildBounded` gives for a value and a bound.
  DenseMap<std::pair<Value, Attribute>, Value> bounded;
  Value adapterIds;
  /// For each rank, which of the adapters' columns each expert row takes.
  DenseMap<int64_t, Value> adapterMasks;
};
} // namespace

static Value addTwo(ImplicitLocOpBuilder &b, ValueRange terms) {
  return arith::AddFOp::create(b, terms[0], terms[1]);
}

static Value buildScaled(ImplicitLocOpBuilder &b, Value x, float factor) {
  return arith::MulFOp::create(
      b, x, arith::ConstantOp::create(b, b.getF32FloatAttr(factor)));
}

Value LayerBuilder::build() {
  Value tokens = arguments.addInput("hidden_states", spec.hiddenSize, dtype);
  Choice choice = buildChoice(tokens);
  choice.ids = buildLocalIds(tokens, choice.ids);
  // The routed sum is rounded once: with what is added to it, if anything is.
  bool hasBias = !spec.outputBias.empty();
  Type routedElement = spec.shared || hasBias ? f32 : dtype;
  Value output = tokens;
  if (spec.latent)
    output = buildProjection(spec.latent->in,
                             buildReordered(spec.latent->in, output), dtype);
  output =
      buildRoutedExperts(output, choice, spec.latent ? dtype : routedElement);
  if (spec.latent)
    output = buildProjection(spec.latent->out,
                             buildReordered(spec.latent->out, output),
                             routedElement);
  if (spec.shared) {
    Value shared = normalize(NormPlace::SharedInput, tokens, dtype);
    shared = choice.sharedWeights
                 ? buildWeighedShared(shared, choice.sharedWeights)
                 : buildExpert(*spec.shared, shared, /*plan=*/nullptr);
    output = buildSum(tokens, output,
                      normalize(NormPlace::SharedOutput, shared, dtype));
  }
  if (hasBias)
    output = buildElementwise(at("biased"), dtype,
                              {output, addWeight("output_bias", spec.hiddenSize,
                                                 dtype, spec.outputBias)},
                              addTwo);
  output = normalize(NormPlace::Output, output, dtype);
  func::ReturnOp::create(b, getLoc("layer"), output);
  return output;
}

Value LayerBuilder::buildLogits(Value tokens) {
  if (spec.routing == Routing::Logits)
    return arguments.addInput("router_logits", countLogits(),
                              getFloatType(b, spec.router.inputType));
  const RouterSpec &router = spec.router;
  tokens = normalize(NormPlace::RouterInput, tokens, dtype);
  int64_t shape[] = {countLogits(), spec.hiddenSize};
  Value gate =
      router.transposedGate.empty()
          ? addWeight("gate", shape, dtype, router.gate)
          : arguments.addTransposed("gate", shape, dtype,
                                    {{router.transposedGate}, {router.gate}});
  Value bias =
      addWeight("router_bias", countLogits(),
                spec.router.hasF32Gate ? f32 : dtype, spec.router.routerBias);
  Type type = getRowsType(countLogits(), f32);
  Value logits =
      MatmulOp::create(b, getLoc("logits"), type, tokens, gate,
                       /*scale_levels=*/ValueRange(), /*input_scale=*/nullptr,
                       bias, /*format=*/nullptr);
  if (!spec.router.hasF32Gate || dtype == f32)
    return logits;

  // Products take 16-bit weights, so a second one adds what rounding took.
  Value rest =
      MatmulOp::create(b, getLoc("logits_remainder"), type, tokens,
                       arguments.addRemainder("gate", gate.getType()),
                       /*scale_levels=*/ValueRange(), /*input_scale=*/nullptr,
                       /*bias=*/nullptr, /*format=*/nullptr);
  return buildElementwise(at("precise_logits"), f32, {logits, rest}, addTwo);
}

Choice LayerBuilder::buildChoice(Value tokens) {
  const RouterSpec &router = spec.router;
  Type i32 = b.getI32Type();
  if (spec.routing == Routing::Ids)
    return {arguments.addInput("topk_ids", router.topK,
                               router.hasWideIds ? b.getI64Type() : i32),
            arguments.addInput("topk_weights", router.topK,
                               getFloatType(b, router.inputType))};

  Value logits = buildLogits(tokens);
  if (router.logitScale != 1)
    logits =
        buildElementwise(at("scaled_logits"), f32, logits,
                         [&](ImplicitLocOpBuilder &body, ValueRange in) {
                           return buildScaled(body, in[0], router.logitScale);
                         });
  if (router.logitCap > 0)
    logits = buildElementwise(
        at("capped_logits"), getElementTypeOrSelf(logits), logits,
        [&](ImplicitLocOpBuilder &body, ValueRange in) {
          return buildSoftCap(body, in[0], router.logitCap);
        });
  Value sharedLogits;
  if (router.numSharedLogits > 0) {
    sharedLogits = buildColumns(at("shared_logits"), logits, countIds(),
                                router.numSharedLogits);
    logits = buildColumns(at("routed_logits"), logits, 0, countIds());
  }
  Value bias = addWeight("gate_bias", countIds(), f32, router.gateBias);
  Value given;
  if (!router.idTable.empty()) {
    Value words = arguments.addInput("input_ids", {}, i32);
    Value table = addWeight("id_table", {router.vocabularySize, router.topK},
                            i32, router.idTable);
    given = LookupOp::create(b, getLoc("given"), getRowsType(router.topK, i32),
                             table, words);
  }
  GroupsAttr groups;
  if (router.groups)
    groups = GroupsAttr::get(b.getContext(), router.groups->keep,
                             router.groups->count, router.groups->top);
  FloatAttr epsilon;
  if (router.renormalize)
    epsilon = b.getF32FloatAttr(*router.renormalize);
  auto route = RouteOp::create(
      b, getLoc("route"), getRowsType(router.topK, i32),
      getRowsType(router.topK, f32), logits, bias, given, router.score,
      router.topK, groups, epsilon, router.clampsSum, router.choosesByLogits);
  Choice choice = {route.getIds(), route.getWeights()};
  if (router.nearness)
    choice.weights = buildNearSoftmax(at("near_weights"), logits, choice.ids,
                                      *router.nearness);
  if (Value scales =
          addWeight("expert_scales", spec.numExperts, f32, router.expertScales))
    choice.weights = buildScaledWeights(at("scaled_weights"), choice.ids,
                                        choice.weights, scales);
  if (sharedLogits) {
    choice.sharedWeights =
        buildElementwise(at("shared_scores"), f32, sharedLogits,
                         [](ImplicitLocOpBuilder &body, ValueRange in) {
                           return createSigmoid(body, in[0]);
                         });
    normalizeTogether(at("joint_weights"), choice.weights, choice.sharedWeights,
                      addWeight("global_scale", 1, f32, router.globalScale));
  }
  return choice;
}

Value LayerBuilder::buildLocalIds(Value tokens, Value ids) {
  Value map, padding;
  if (spec.router.hasExpertMap)
    map =
        arguments.addWeight("expert_map", spec.numExperts, b.getI32Type(), {});
  if (spec.router.padding == Padding::Mask)
    padding = arguments.addInput("is_padding", {}, b.getI8Type());
  else if (spec.router.padding == Padding::Count)
    padding = PaddingOp::create(
        b, getLoc("is_padding"),
        RankedTensorType::get(ShapedType::kDynamic, b.getI8Type()), tokens,
        arguments.addWeight("num_valid_tokens", 1, b.getI32Type(), {}));
  if (!map && !padding)
    return ids;
  return MapIdsOp::create(b, getLoc("local_ids"), ids.getType(), ids, map,
                          padding);
}

Value LayerBuilder::buildRoutedExperts(Value tokens, Choice choice,
                                       Type resultElement) {
  const RouterSpec &router = spec.router;
  tokens = normalize(NormPlace::RoutedInput, tokens, dtype);
  // Where rows are mere copies, bounding the tokens leaves the gather to fuse.
  Value sent =
      router.weightsInput ? tokens : buildBounded(spec.experts.in, tokens);
  auto dispatch = DispatchOp::create(
      b, getLoc("dispatch"), tokens.getType(),
      b.getType<PlanType>(router.topK, spec.experts.in.numExperts), sent,
      choice.ids, router.weightsInput ? choice.weights : Value());
  if (sent != tokens)
    bounded[{dispatch.getRows(), getBound(spec.experts.in)}] =
        dispatch.getRows();
  Value down =
      buildExpert(spec.experts, dispatch.getRows(), dispatch.getPlan());
  down = normalize(NormPlace::ExpertOutput, down, dtype, dispatch.getPlan());
  bool passesTokens = router.numZeroExperts > 0;
  Value routed = CombineOp::create(
      b, getLoc("routed"),
      getRowsType(getWidth(tokens), passesTokens ? f32 : resultElement), down,
      router.weightsInput ? Value() : choice.weights, dispatch.getPlan(),
      b.getF32FloatAttr(spec.averagesShared ? router.scale / 2 : router.scale));
  if (passesTokens)
    routed = addPassedTokens(routed, tokens, choice, resultElement);
  return normalize(NormPlace::RoutedOutput, routed, resultElement);
}

Value LayerBuilder::buildExpert(const ProjectionPair &expert, Value rows,
                                Value plan) {
  LoRA lora = &expert == &spec.experts ? spec.lora : LoRA();
  Value gateUp = buildProjection(
      expert.in, buildReordered(expert.in, rows, plan), f32, plan, &expert.out);
  if (lora.inRank > 0)
    gateUp = addAdapter(expert.in, lora.inRank, gateUp, rows, plan, f32);
  Value hidden = buildActivation(/*isShared=*/&expert != &spec.experts, gateUp);
  if (lora.outRank == 0)
    return buildProjection(expert.out, hidden, dtype, plan);
  return addAdapter(expert.out, lora.outRank,
                    buildProjection(expert.out, hidden, f32, plan), hidden,
                    plan, dtype);
}

/// Several adapters lie side by side, as one of their summed rank. Each row
/// keeps only its own adapter's part of the first product.
Value LayerBuilder::addAdapter(const Projection &projection, int64_t rank,
                               Value base, Value input, Value plan,
                               Type element) {
  int64_t width = rank * std::max<int64_t>(spec.lora.adapters, 1);
  auto multiply = [&](StringRef factor, Value rows, int64_t columns,
                      Type result) -> Value {
    std::string name = (projection.name + "_lora_" + factor).str();
    Value weights = arguments.addWeight(
        name, {projection.numExperts, columns, getWidth(rows)}, dtype, {});
    return ExpertMatmulOp::create(
        at(name), getRowsType(columns, result), rows, weights, plan,
        /*scale_levels=*/ValueRange(), /*input_scale=*/nullptr,
        /*bias=*/nullptr, /*format=*/nullptr);
  };
  Value &mask = adapterMasks[rank];
  if (spec.lora.adapters > 0 && !mask) {
    if (!adapterIds)
      adapterIds = arguments.addInput("adapter_ids", {}, b.getI32Type());
    Value masks = buildAdapterMask(at("adapter_mask"), adapterIds,
                                   getRowsType(width, dtype), rank);
    mask = ReorderOp::create(b, masks.getType(), masks, plan);
  }
  Value waist = multiply("a", input, width, dtype);
  if (mask)
    waist = buildElementwise(b, dtype, {waist, mask},
                             [](ImplicitLocOpBuilder &b, ValueRange in) {
                               return arith::MulFOp::create(b, in[0], in[1]);
                             });
  Value delta = multiply("b", waist, projection.width, f32);
  return buildElementwise(at(projection.name + "_adapted"), element,
                          {base, delta}, addTwo);
}

/// Every token goes to each shared expert, by a plan of their own.
Value LayerBuilder::buildWeighedShared(Value tokens, Value weights) {
  int64_t count = getWidth(weights);
  Value ids =
      tabulate(at("shared_ids"), getRowsType(count, b.getI32Type()), tokens,
               [&](Value, Value slot) {
                 return arith::IndexCastOp::create(b, b.getI32Type(), slot);
               });
  auto dispatch = DispatchOp::create(at("shared_dispatch"), tokens.getType(),
                                     b.getType<PlanType>(count, count), tokens,
                                     ids, /*weights=*/nullptr);
  Value down =
      buildExpert(*spec.shared, dispatch.getRows(), dispatch.getPlan());
  return CombineOp::create(at("shared"), getRowsType(getWidth(tokens), f32),
                           down, weights, dispatch.getPlan(),
                           b.getF32FloatAttr(spec.router.scale));
}

Value LayerBuilder::buildSum(Value tokens, Value routed, Value shared) {
  SmallVector<Value> inputs = {routed, shared};
  Value gate =
      addWeight("shared_gate", {1, spec.hiddenSize}, dtype, spec.sharedGate);
  if (gate)
    inputs.push_back(MatmulOp::create(
        b, getLoc("shared_logit"), getRowsType(1, f32), tokens, gate,
        /*scale_levels=*/ValueRange(), /*input_scale=*/nullptr,
        /*bias=*/nullptr, /*format=*/nullptr));
  auto add = [&](ImplicitLocOpBuilder &body, ValueRange in) {
    Value term = in[1];
    if (spec.averagesShared)
      term = buildScaled(body, term, 0.5);
    if (gate)
      term = arith::MulFOp::create(body, createSigmoid(body, in[2]), term);
    return arith::AddFOp::create(body, in[0], term);
  };
  return buildElementwise(at("output"), dtype, inputs, add);
}

Value LayerBuilder::buildProjection(const Projection &projection, Value input,
                                    Type element, Value plan,
                                    const Projection *next) {
  input = buildBounded(projection, input);
  auto [weights, scales, inputScale, bias, format, isTransposed] =
      arguments.addProjection(projection, dtype, next);
  Location loc = getLoc(projection.name);
  Type type = getRowsType(projection.width, element);
  if (plan)
    return ExpertMatmulOp::create(b, loc, type, input, weights, plan, scales,
                                  inputScale, bias, format, isTransposed);
  return MatmulOp::create(b, loc, type, input, weights, scales, inputScale,
                          bias, format);
}

Value LayerBuilder::buildReordered(const Projection &projection, Value input,
                                   Value plan) {
  if (!projection.scheme || !projection.scheme->isReordered)
    return input;
  Value order = arguments.addOrder(projection);
  if (plan)
    order = ExpertLookupOp::create(
        at(projection.name + "_order"),
        getRowsType(projection.depth, b.getI32Type()), order, plan);
  return buildReordering(at(projection.name + "_input"), input, order);
}

Value LayerBuilder::buildBounded(const Projection &projection, Value input) {
  FloatAttr bound = getBound(projection);
  if (!bound)
    return input;
  // Saturating at a bounded scale is the same as clamping first.
  auto clamp = [&](ImplicitLocOpBuilder &body, ValueRange in) {
    return buildClamp(body, in[0], bound.getValue().convertToFloat());
  };
  Value &result = bounded[{input, bound}];
  if (!result)
    result =
        buildElementwise(at(projection.name + "_input"), dtype, input, clamp);
  return result;
}

Value LayerBuilder::buildActivation(bool isShared, Value gateUp) {
  std::optional<Gating> gating = spec.activation.gating;
  unsigned numArguments = gating ? 2 : 1;
  auto op = ActivationOp::create(
      b, getLoc(isShared ? "shared_hidden" : "hidden"),
      getRowsType(getWidth(gateUp) / numArguments, dtype), gateUp,
      gating ? b.getAttr<GatingAttr>(*gating) : nullptr);
  if (activation) {
    IRMapping mapping;
    activation->cloneInto(&op->getRegion(0), mapping);
    return op;
  }
  ActivationSpec own = spec.activation;
  if (isShared)
    own.limit = spec.sharedLimit;
  buildBody(op, numArguments, [&](ImplicitLocOpBuilder &body, ValueRange in) {
    return buildActivationBody(body, own, in);
  });
  return op;
}

static StringRef getName(NormPlace place) {
  switch (place) {
  case NormPlace::RouterInput:
    return "router_norm";
  case NormPlace::RoutedInput:
    return "routed_input_norm";
  case NormPlace::ExpertOutput:
    return "expert_norm";
  case NormPlace::RoutedOutput:
    return "routed_output_norm";
  case NormPlace::SharedInput:
    return "shared_input_norm";
  case NormPlace::SharedOutput:
    return "shared_output_norm";
  case NormPlace::Output:
    return "output_norm";
  }
  llvm_unreachable("unknown place");
}

Value LayerBuilder::normalize(NormPlace place, Value rows, Type element,
                              Value plan) {
  const NormSpec *norm = llvm::find_if(
      spec.norms, [&](const NormSpec &own) { return own.place == place; });
  if (norm == spec.norms.end())
    return rows;
  StringRef name = getName(place);
  int64_t width = getWidth(rows);
  Value gain =
      norm->gain == Gain::ByExpert
          ? ExpertLookupOp::create(
                at(name + "_gain"), getRowsType(width, f32),
                addWeight(name, {spec.numExperts, width}, f32, norm->tensor),
                plan)
          : addWeight(name, width, f32, norm->tensor);
  return buildNorm(at(name), *norm, rows, gain, element);
}

Value LayerBuilder::addPassedTokens(Value routed, Value tokens, Choice choice,
                                    Type element) {
  Value weight = buildWeightOfIds(at("passed_weight"), choice.ids,
                                  choice.weights, spec.numExperts, countIds());
  return buildElementwise(
      at("with_passed"), element, {routed, weight, tokens},
      [&](ImplicitLocOpBuilder &body, ValueRange in) {
        Value passed = arith::MulFOp::create(
            body, buildScaled(body, in[1], spec.router.scale), in[2]);
        return arith::AddFOp::create(body, in[0], passed);
      });
}

/// Records what a loader needs to find and check the layer's checkpoint.
static void recordModel(func::FuncOp function, const LayerSpec &spec) {
  Builder b(function.getContext());
  function->setAttr(MoeDialect::kLayerAttr, b.getI64IntegerAttr(spec.layer));
  function->setAttr(ModelSource::kTypesAttr,
                    b.getStrArrayAttr(llvm::to_vector_of<StringRef>(
                        spec.identity.modelTypes)));
  if (!spec.identity.foreignTensors.empty())
    function->setAttr(ModelSource::kForeignAttr,
                      b.getStrArrayAttr({spec.identity.foreignTensors}));
  NamedAttrList traits;
  for (const Trait &trait : spec.identity.traits)
    traits.set(trait.name, b.getStringAttr(trait.value));
  function->setAttr(ModelSource::kConfigAttr,
                    traits.getDictionary(b.getContext()));
}

static OwningOpRef<ModuleOp> buildModule(MLIRContext &context,
                                         const LayerSpec &spec,
                                         Region *activation = nullptr) {
  OpBuilder b(&context);
  Location loc = NameLoc::get(b.getStringAttr("layer"));
  OwningOpRef<ModuleOp> module = ModuleOp::create(loc);
  (*module)->setAttr(MoeDialect::kVersionAttr,
                     b.getI64IntegerAttr(MoeDialect::kFormatVersion));
  b.setInsertionPointToStart(module->getBody());
  auto function =
      func::FuncOp::create(b, loc, "layer", b.getFunctionType({}, {}));
  if (!spec.isDescribed())
    recordModel(function, spec);
  Value output = LayerBuilder(function, spec, activation).build();
  function.setType(
      b.getFunctionType(function.getArgumentTypes(), output.getType()));
  function.setResultAttr(0, MoeDialect::kNameAttr, b.getStringAttr("output"));
  return module;
}

/// Builds a layer whose activation is text, the one part that is unchecked yet.
static llvm::Expected<OwningOpRef<ModuleOp>>
buildWithBody(MLIRContext &context, const LayerSpec &spec, StringRef path) {
  StringRef text = spec.activation.body;
  if (llvm::Error error = checkNesting(text, (path + ": 'activation'").str()))
    return error;
  std::string problem;
  ScopedDiagnosticHandler handler(
      &context, [&](Diagnostic &diagnostic) { problem = diagnostic.str(); });
  if (OwningOpRef<Operation *> holder = parseActivationBody(context, text)) {
    OwningOpRef<ModuleOp> module =
        buildModule(context, spec, &holder->getRegion(0));
    if (succeeded(verify(*module)))
      return module;
  }
  return makeFileError(path, "'activation' is no valid body: {0}", problem);
}

llvm::Expected<OwningOpRef<ModuleOp>>
moe::importModel(MLIRContext &context, StringRef model,
                 const ImportOptions &options) {
  llvm::Expected<LayerSpec> spec = readLayerSpec(model, options);
  if (!spec)
    return spec.takeError();
  context.loadDialect<MoeDialect, func::FuncDialect>();
  if (!spec->activation.body.empty())
    return buildWithBody(context, *spec, getConfigPath(model));
  // A config may come without weights. Their loader then does this check.
  if (!spec->isDescribed() && !options.f32Router && !spec->router.hasF32Gate)
    if (auto checkpoint = llvm::expectedToOptional(Checkpoint::open(model)))
      spec->router.hasF32Gate = checkpoint->hasF32Router(*spec, spec->layer);
  if (options.f32Router == false && spec->routing == Routing::Gate)
    spec->identity.traits.push_back({kRoundedRouter, "true", ""});
  return buildModule(context, *spec);
}
