//===- Backend.cpp - LLVM's optimiser and code generators -----------------===//

#include "Backend.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Target/LLVMIR/LLVMTranslationInterface.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Verifier.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Passes/StandardInstrumentations.h"
#include "llvm/Support/TargetSelect.h"

#include <mutex>

using namespace mlir;
using namespace mlir::moe;

static void initializeTargets() {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeX86AsmParser();
}

Backend::Backend(Location loc) : loc(loc) {
  // Without a handler, LLVM exits on an error.
  auto handle = [](const llvm::DiagnosticInfo *info, void *backend) {
    auto &self = *static_cast<Backend *>(backend);
    std::string message;
    llvm::raw_string_ostream stream(message);
    llvm::DiagnosticPrinterRawOStream printer(stream);
    info->print(printer);
    if (info->getSeverity() == llvm::DS_Error) {
      emitError(self.loc, message);
      self.hasError = true;
    } else if (info->getSeverity() == llvm::DS_Warning) {
      emitWarning(self.loc, message);
    }
  };
  context.setDiagnosticHandlerCallBack(handle, this, /*RespectFilters=*/true);
}

/// Translation would only stumble over the casts that surround such an op.
static WalkResult refuseLeftover(Operation *op) {
  if (isa_and_present<LLVMTranslationDialectInterface>(op->getDialect()))
    return WalkResult::advance();
  return op->emitOpError("has no lowering for this target");
}

std::unique_ptr<Backend> Backend::create(MLIRContext *context,
                                         const MachineSpec &spec) {
  static std::once_flag once;
  std::call_once(once, initializeTargets);

  auto backend = std::make_unique<Backend>(UnknownLoc::get(context));
  llvm::Triple triple(spec.triple);
  std::string error;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(triple, error);
  if (!target) {
    emitError(backend->loc, error);
    return nullptr;
  }
  // The default options contract only what the IR's flags allow.
  backend->machine.reset(target->createTargetMachine(
      triple, spec.processor, spec.features, llvm::TargetOptions(),
      llvm::Reloc::PIC_, std::nullopt, llvm::CodeGenOptLevel::Aggressive));

  return backend;
}

std::unique_ptr<llvm::Module> Backend::translate(Operation *op) {
  if (op->walk<WalkOrder::PreOrder>(refuseLeftover).wasInterrupted())
    return nullptr;
  // Translation takes alignments from the module's data layout.
  llvm::DataLayout layout = machine->createDataLayout();
  op->setAttr(
      LLVM::LLVMDialect::getDataLayoutAttrName(),
      StringAttr::get(op->getContext(), layout.getStringRepresentation()));
  std::unique_ptr<llvm::Module> result =
      translateModuleToLLVMIR(op, context, "layer");
  if (result)
    result->setTargetTriple(machine->getTargetTriple());
  return result;
}

LogicalResult Backend::link(std::unique_ptr<llvm::Module> other) {
  if (module && other)
    return failure(llvm::Linker::linkModules(*module, std::move(other)));
  module = std::move(other);
  return success(module != nullptr);
}

LogicalResult Backend::linkBitcode(StringRef bitcode) {
  llvm::Expected<std::unique_ptr<llvm::Module>> other = llvm::parseBitcodeFile(
      llvm::MemoryBufferRef(bitcode, "runtime"), context);
  if (!other)
    return emitError(loc) << "cannot read the runtime: "
                          << toString(other.takeError());
  return link(std::move(*other));
}

LogicalResult Backend::optimize() {
  std::string problems;
  llvm::raw_string_ostream stream(problems);
  if (llvm::verifyModule(*module, &stream))
    return emitError(loc) << "the generated LLVM IR is invalid: " << problems;
  llvm::PipelineTuningOptions tuning;
  tuning.SLPVectorization = true;
  // Upstream's makeOptimizingTransformer would ignore `optnone`.
  llvm::PassInstrumentationCallbacks callbacks;
  llvm::OptNoneInstrumentation optNone(/*DebugLogging=*/false);
  optNone.registerCallbacks(callbacks);
  llvm::PassBuilder builder(machine.get(), tuning, std::nullopt, &callbacks);
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager cycles;
  llvm::ModuleAnalysisManager modules;
  builder.registerLoopAnalyses(loops);
  builder.registerFunctionAnalyses(functions);
  builder.registerCGSCCAnalyses(cycles);
  builder.registerModuleAnalyses(modules);
  builder.crossRegisterProxies(loops, functions, cycles, modules);
  builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O3)
      .run(*module, modules);
  return failure(hasError);
}

FailureOr<std::string> Backend::generate(llvm::CodeGenFileType type) {
  SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  llvm::legacy::PassManager passes;
  if (machine->addPassesToEmitFile(passes, stream, nullptr, type))
    return emitError(loc) << "LLVM cannot generate code for "
                          << machine->getTargetTriple().str();
  passes.run(*module);
  if (hasError)
    return failure();
  return std::string(code);
}

LogicalResult moe::emitUnresolvedSymbol(Location loc, StringRef name) {
  return emitError(loc) << "the generated code needs '" << name
                        << "', which an emitted library does not have";
}
