//===- Kernels.cpp - From a GPU module to what the driver loads -----------===//

#include "Kernels.h"

#include "Backend.h"
#include "Ptxas.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/Threading.h"

using namespace mlir;
using namespace mlir::moe;

using GPUModule = OwningOpRef<gpu::GPUModuleOp>;

/// Moves each kernel into a module of its own, with a copy of the globals.
static SmallVector<GPUModule> splitKernels(GPUModule whole) {
  SmallVector<LLVM::LLVMFuncOp> kernels = llvm::filter_to_vector(
      whole->getOps<LLVM::LLVMFuncOp>(), [](LLVM::LLVMFuncOp function) {
        return function->hasAttr(NVVM::NVVMDialect::getKernelFuncAttrName());
      });
  for (LLVM::LLVMFuncOp kernel : kernels)
    kernel->remove();
  SmallVector<GPUModule> parts;
  for (LLVM::LLVMFuncOp kernel : kernels)
    parts.emplace_back(whole->clone())->push_back(kernel);
  if (parts.empty())
    parts.push_back(std::move(whole));
  return parts;
}

static FailureOr<std::string> generatePTX(gpu::GPUModuleOp module,
                                          const MachineSpec &machine) {
  std::unique_ptr<Backend> backend =
      Backend::create(module.getContext(), machine);
  if (!backend || failed(backend->link(backend->translate(module))) ||
      failed(backend->optimize()))
    return failure();
  for (const llvm::Function &function : backend->getModule()) {
    if (function.isDeclaration() && !function.isIntrinsic() &&
        !function.use_empty())
      return emitUnresolvedSymbol(backend->getLoc(), function.getName());
  }
  return backend->generate(llvm::CodeGenFileType::AssemblyFile);
}

/// Returns each module's PTX. It goes on after a failure, so that the errors do
/// not depend on the threads' pace.
static FailureOr<SmallVector<std::string>>
generatePTX(ArrayRef<GPUModule> modules, const MachineSpec &machine) {
  SmallVector<std::string> results(modules.size());
  parallelFor(modules.front().get().getContext(), 0, modules.size(),
              [&](size_t i) {
                results[i] = generatePTX(*modules[i], machine).value_or("");
              });
  if (llvm::is_contained(results, ""))
    return failure();
  return results;
}

static GPUModule takeGPUModule(ModuleOp module) {
  auto gpuModules = llvm::to_vector(module.getOps<gpu::GPUModuleOp>());
  if (gpuModules.size() != 1) {
    emitError(module.getLoc())
        << "expected the pipeline to leave 1 gpu.module, but found "
        << gpuModules.size();
    return nullptr;
  }
  gpuModules[0]->remove();
  return gpuModules[0];
}

LogicalResult moe::extractKernels(Variant &variant,
                                  const CompileOptions &options) {
  Location loc = UnknownLoc::get(variant.gpu.getContext());
  std::string features = "+ptx" + std::to_string(variant.gpu.getPtx());
  MachineSpec machine = {"nvptx64-nvidia-cuda", variant.gpu.getChip(),
                         features};
  GPUModule kernels = takeGPUModule(*variant.module);
  if (!kernels)
    return failure();
  bool wantsPTX = options.output == OutputKind::PTX;
  llvm::Expected<std::optional<std::string>> found =
      findPtxas(wantsPTX ? "none" : options.ptxas);
  if (!found)
    return emitError(loc, toString(found.takeError()));
  std::optional<std::string> ptxas = std::move(*found);

  // The driver takes one module of PTX, and the kernels of another pipeline
  // than ours may share their globals.
  bool keepsPTX = !ptxas || variant.gpu.isPortable();
  SmallVector<GPUModule> parts;
  if (keepsPTX || !options.pipeline.empty())
    parts.push_back(std::move(kernels));
  else
    parts = splitKernels(std::move(kernels));
  FailureOr<SmallVector<std::string>> ptx = generatePTX(parts, machine);
  if (failed(ptx))
    return failure();
  if (keepsPTX)
    variant.ptx = ptx->front();
  if (!ptxas) {
    if (!wantsPTX)
      emitRemark(loc, "no ptxas: embedding PTX, which a driver for CUDA 12.8 "
                      "or later compiles when a context is created");
    return success();
  }
  FailureOr<std::string> cubin =
      Ptxas{*ptxas, machine.processor, options.verbose}.assemble(loc, *ptx);
  variant.cubin = cubin.value_or("");
  return cubin;
}
