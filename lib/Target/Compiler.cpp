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
#include "moe/Codegen/Targets.h"
#include "moe/Dialect/Moe/Analysis/LayerSignature.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Dialect/MoeGPU/Transforms/ScheduleFile.h"
#include "moe/Pipelines/Pipelines.h"

using namespace mlir;
using namespace mlir::moe;

StringRef moe::getTargetName(Target target) {
  switch (target) {
  case Target::CPU:
    return "cpu";
  case Target::SM90a:
    return "sm_90a";
  case Target::SM80:
    return "sm_80";
  case Target::SM86:
    return "sm_86";
  case Target::SM89:
    return "sm_89";
  case Target::SM100:
    return "sm_100";
  case Target::SM120:
    return "sm_120";
  }
  llvm_unreachable("unknown target");
}

NVVMOptions CompileOptions::getGPUOptions() const {
  NVVMOptions options = gpu;
  options.chip = getTargetName(target);
  return options;
}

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
  if (options.output == OutputKind::PTX && options.target == Target::CPU)
    return emitError(loc) << "PTX is for a GPU, but the target is "
                          << getTargetName(options.target);
  if (describesSchedules(options.output) ||
      !options.gpu.schedules.scheduleFile.empty() ||
      !options.gpu.device.empty()) {
    constexpr StringLiteral kSubject =
        "schedules, devices and reports are for ";
    if (options.target == Target::CPU)
      return emitError(loc) << kSubject << "a GPU, but the target is "
                            << getTargetName(options.target);
    if (!options.pipeline.empty())
      return emitError(loc)
             << kSubject << "the target's pipeline, but the pipeline is '"
             << options.pipeline << "'";
  }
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
                                            const CompileOptions &options) {
  DistributeOptions layout = options.distribute;
  if (options.workspaceLimit) {
    layout.chunkSize = chooseChunkSize(module, options);
    if (!layout.chunkSize)
      return failure();
  }
  auto passes = PassManager::on<ModuleOp>(module.getContext());
  buildDistributePipeline(passes, layout);
  if (!passes.empty() && failed(run(passes, module, options)))
    return failure();
  return LayerSignature::get(module);
}

static LogicalResult lower(ModuleOp module, const CompileOptions &options) {
  Location loc = UnknownLoc::get(module.getContext());
  auto passes = PassManager::on<ModuleOp>(module.getContext());
  if (!options.pipeline.empty()) {
    std::string problem;
    llvm::raw_string_ostream stream(problem);
    if (failed(parsePassPipeline(options.pipeline, passes, stream)))
      return emitError(loc) << "the pipeline '" << options.pipeline
                            << "' is invalid: " << StringRef(problem).rtrim();
  } else if (options.target == Target::CPU) {
    buildLowerToCPUPipeline(passes);
  } else {
    buildLowerToNVVMPipeline(passes, options.getGPUOptions());
  }
  return run(passes, module, options);
}

static FailureOr<Artifacts> describeSchedules(ModuleOp module,
                                              const LayerSignature &signature,
                                              const CompileOptions &options) {
  NVVMOptions gpu = options.getGPUOptions();
  gpu.schedules.record = true;
  gpu.schedules.explain = options.verbose;
  auto passes = PassManager::on<ModuleOp>(module.getContext());
  buildPlanForNVVMPipeline(passes, gpu);
  if (failed(run(passes, module, options)))
    return failure();
  if (options.output == OutputKind::Schedule) {
    func::FuncOp forward = *getForwardFunction(module);
    auto file =
        forward->getAttrOfType<StringAttr>(moegpu::kRecordedSchedulesAttr);
    return Artifacts{file.str(), {}};
  }
  FailureOr<std::string> report = printReport(module, signature);
  if (failed(report))
    return failure();
  return Artifacts{std::move(*report), {}};
}

FailureOr<Artifacts> moe::compile(ModuleOp module,
                                  const CompileOptions &options) {
  Location loc = UnknownLoc::get(module.getContext());
  if (failed(verifyOptions(loc, options)) || failed(verify(module)) ||
      failed(isolateLayer(module)))
    return failure();
  LayerTraits traits = LayerTraits::get(module);
  FailureOr<LayerSignature> signature = distribute(module, options);
  if (failed(signature))
    return failure();
  if (describesSchedules(options.output))
    return describeSchedules(module, *signature, options);
  if (failed(lower(module, options)))
    return failure();

  Artifacts artifacts;
  if (options.output == OutputKind::MLIR) {
    llvm::raw_string_ostream(artifacts.output) << module << "\n";
    return artifacts;
  }

  std::optional<KernelImage> kernels;
  if (options.target != Target::CPU) {
    // Another pipeline than ours need not have named its target.
    auto target = moegpu::TargetAttr::lookup(module);
    if (!target) {
      module.getContext()->loadDialect<moegpu::MoeGPUDialect>();
      target = moegpu::getTarget(loc, getTargetName(options.target));
    }
    FailureOr<std::string> image = extractKernelImage(module, target, options);
    if (failed(image))
      return failure();
    if (options.output == OutputKind::PTX)
      return Artifacts{std::move(*image), {}};
    kernels = {target, std::move(*image)};
  }

  FailureOr<std::string> code =
      emitHostCode(module, *signature, traits, kernels, options);
  if (failed(code))
    return failure();
  artifacts.output = std::move(*code);
  if (hasHeader(options.output))
    artifacts.header = printHeader(*signature, options);
  return artifacts;
}
