//===- Compiler.cpp - From a layer to a library ---------------------------===//

#include "moe/Target/Compiler.h"

#include "Host.h"
#include "Interface.h"
#include "Kernels.h"
#include "Report.h"
#include "WorkspaceLimit.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "moe/ABI/ForwardFunction.h"
#include "moe/Dialect/Moe/Analysis/LayerSignature.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Dialect/MoeGPU/Transforms/ScheduleFile.h"
#include "moe/Pipelines/Pipelines.h"

using namespace mlir;
using namespace mlir::moe;

void moe::registerCompilerDialects(DialectRegistry &registry) {
  registerDialects(registry);
  registerBuiltinDialectTranslation(registry);
  registerGPUDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
}

/// These outputs need the passes only up to the workspace's plan.
static bool describesSchedules(OutputKind kind) {
  return kind == OutputKind::Schedule || kind == OutputKind::Report;
}

static LogicalResult verifyOptions(Location loc,
                                   const CompileOptions &options) {
  if (makePrefix(options.prefix) != options.prefix)
    return emitError(loc) << "the prefix '" << options.prefix
                          << "' is not a C identifier";
  if (options.output == OutputKind::PTX && !options.isForGPU())
    return emitError(loc) << "PTX is for a GPU, but the target is "
                          << options.target;
  if (describesSchedules(options.output) ||
      !options.gpu.schedules.scheduleFile.empty() ||
      !options.gpu.device.empty()) {
    constexpr StringLiteral kSubject =
        "schedules, devices and reports are for ";
    if (!options.isForGPU())
      return emitError(loc)
             << kSubject << "a GPU, but the target is " << options.target;
    if (!options.pipeline.empty())
      return emitError(loc)
             << kSubject << "the target's pipeline, but the pipeline is '"
             << options.pipeline << "'";
  }
  if (StringRef(options.target).contains(',') &&
      (!options.pipeline.empty() ||
       llvm::is_contained(
           {OutputKind::PTX, OutputKind::MLIR, OutputKind::Schedule},
           options.output)))
    return emitError(loc) << "PTX, MLIR, schedules and pipelines are for one "
                          << "GPU, but the target is " << options.target;
  if (options.workspaceLimit && options.distribute.chunkSize)
    return emitError(loc) << "a workspace limit picks the chunk size, but that "
                          << "is given as " << *options.distribute.chunkSize;
  if (options.workspaceLimit && !options.pipeline.empty())
    return emitError(loc) << "a workspace limit is for the target's pipeline, "
                          << "but the pipeline is '" << options.pipeline << "'";
  return success();
}

/// Leaves one function, whose name cannot be mistaken for one of the runtime's
/// or the C library's.
static LogicalResult isolateLayer(ModuleOp module) {
  FailureOr<func::FuncOp> function = getLayerFunction(module);
  if (failed(function))
    return failure();
  if (!llvm::hasSingleElement(module.getOps<func::FuncOp>())) {
    auto passes = PassManager::on<ModuleOp>(module.getContext());
    buildInlinePipeline(passes);
    if (failed(passes.run(module)))
      return failure();
  }
  if (failed(verifyLayer(module)))
    return failure();
  constexpr StringLiteral kName = "layer";
  if (!module.lookupSymbol(kName) &&
      failed(SymbolTable(module).rename(*function, kName)))
    return failure();
  return success();
}

static LogicalResult run(PassManager &passes, ModuleOp module,
                         const CompileOptions &options) {
  if (options.configurePasses && failed(options.configurePasses(passes)))
    return failure();
  return passes.run(module);
}

/// Leaves the layer that one rank runs, and returns its signature.
static FailureOr<LayerSignature> distribute(ModuleOp module,
                                            ArrayRef<Variant> variants,
                                            const CompileOptions &options) {
  DistributeOptions layout = options.distribute;
  if (options.workspaceLimit) {
    layout.chunkSize = chooseChunkSize(module, variants, options);
    if (!layout.chunkSize)
      return failure();
  }
  auto passes = PassManager::on<ModuleOp>(module.getContext());
  buildDistributePipeline(passes, layout);
  if (!passes.empty() && failed(run(passes, module, options)))
    return failure();
  return LayerSignature::get(module);
}

static LogicalResult lower(Variant &variant, const CompileOptions &options) {
  ModuleOp module = *variant.module;
  auto passes = PassManager::on<ModuleOp>(module.getContext());
  std::string problem;
  llvm::raw_string_ostream stream(problem);
  if (options.pipeline.empty())
    variant.buildPipeline(passes, options.gpu);
  else if (failed(parsePassPipeline(options.pipeline, passes, stream)))
    return emitError(UnknownLoc::get(module.getContext()))
           << "the pipeline '" << options.pipeline
           << "' is invalid: " << StringRef(problem).rtrim();
  if (failed(run(passes, module, options)))
    return failure();
  // Another pipeline than ours need not have named its target.
  if (auto target = moegpu::TargetAttr::lookup(module); target && variant.gpu)
    variant.gpu = target;
  return success();
}

static FailureOr<std::string> describeSchedules(const Variant &variant,
                                                const LayerSignature &signature,
                                                const CompileOptions &options) {
  ModuleOp module = *variant.module;
  NVVMOptions gpu = options.gpu;
  gpu.schedules.record = true;
  gpu.schedules.explain = options.verbose;
  auto passes = PassManager::on<ModuleOp>(module.getContext());
  variant.buildPlanPipeline(passes, gpu);
  if (failed(run(passes, module, options)))
    return failure();
  if (options.output == OutputKind::Report)
    return printReport(module, signature);
  return (*getForwardFunction(module))
      ->getAttrOfType<StringAttr>(moegpu::kRecordedSchedulesAttr)
      .str();
}

/// Takes `variant` as far as the output needs, and returns any text of that.
static FailureOr<std::string> build(Variant &variant,
                                    const LayerSignature &signature,
                                    const CompileOptions &options) {
  if (describesSchedules(options.output))
    return describeSchedules(variant, signature, options);
  if (failed(lower(variant, options)))
    return failure();
  std::string text;
  if (options.output == OutputKind::MLIR)
    llvm::raw_string_ostream(text) << *variant.module << "\n";
  else if (variant.gpu && failed(extractKernels(variant, options)))
    return failure();
  return options.output == OutputKind::PTX ? variant.ptx : text;
}

/// `backward` is the layer's backward pass as bitcode, or nothing.
static FailureOr<Artifacts> compileCall(ModuleOp module,
                                        const CompileOptions &options,
                                        const Artifacts &backward = {}) {
  Location loc = UnknownLoc::get(module.getContext());
  auto variants = Variant::list(*module.getContext(), options);
  if (failed(variants) || failed(verifyOptions(loc, options)) ||
      failed(verify(module)) || failed(isolateLayer(module)))
    return failure();
  LayerTraits traits = LayerTraits::get(module);
  if (const DifferentiatePassOptions &training = options.distribute.training;
      options.isForTraining()) {
    // Saved rows lie in the order of the whole batch.
    traits.hasIndependentTokens = false;
    if (training.backward)
      traits.flopsPerToken.reset();
  }
  FailureOr<LayerSignature> signature = distribute(module, *variants, options);
  if (failed(signature))
    return failure();

  Artifacts artifacts;
  for (Variant &variant : *variants) {
    variant.module = module.clone();
    FailureOr<std::string> text = build(variant, *signature, options);
    if (failed(text))
      return failure();
    if (options.output == OutputKind::Report && variants->size() > 1)
      artifacts.output += ("\n== " + variant.name + " ==\n").str();
    artifacts.output += *text;
  }
  if (!hasHeader(options.output) && options.output != OutputKind::LLVM &&
      options.output != OutputKind::Bitcode)
    return artifacts;

  FailureOr<std::string> code =
      emitHostCode(*variants, *signature, traits, options, backward.output);
  if (failed(code))
    return failure();
  artifacts.output = std::move(*code);
  if (options.output != OutputKind::LLVM)
    artifacts.header = printHeader(*signature, options) + backward.header;
  return artifacts;
}

FailureOr<Artifacts> moe::compile(ModuleOp module,
                                  const CompileOptions &options) {
  if (!options.isForTraining() || !hasHeader(options.output))
    return compileCall(module, options);
  CompileOptions forward = options, backward = options;
  forward.distribute.training.backward = false;
  backward.distribute.training.backward = true;
  backward.output = OutputKind::Bitcode;
  backward.prefix += kBackwardSuffix;
  // Its matmuls have the same weights, and so names, but other shapes.
  backward.gpu.schedules.scheduleFile.clear();
  FailureOr<Artifacts> second =
      compileCall(*OwningOpRef<ModuleOp>(module.clone()), backward);
  return failed(second) ? second : compileCall(module, forward, *second);
}
