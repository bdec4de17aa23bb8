//===- Registration.cpp - Dialects, passes and pipelines by name ----------===//

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Affine/IR/ValueBoundsOpInterfaceImpl.h"
#include "mlir/Dialect/Arith/IR/ValueBoundsOpInterfaceImpl.h"
#include "mlir/Dialect/Arith/Transforms/BufferViewFlowOpInterfaceImpl.h"
#include "mlir/Dialect/Arith/Transforms/BufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Bufferization/Transforms/FuncBufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Func/Extensions/InlinerExtension.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/Transforms/InlinerInterfaceImpl.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Linalg/Transforms/AllInterfaces.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/ValueBoundsOpInterfaceImpl.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SCF/IR/ValueBoundsOpInterfaceImpl.h"
#include "mlir/Dialect/SCF/Transforms/BufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Tensor/IR/TensorInferTypeOpInterfaceImpl.h"
#include "mlir/Dialect/Tensor/IR/ValueBoundsOpInterfaceImpl.h"
#include "mlir/Dialect/Tensor/Transforms/BufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Tensor/Transforms/SubsetInsertionOpInterfaceImpl.h"
#include "mlir/Dialect/Vector/Transforms/SubsetOpInterfaceImpl.h"
#include "mlir/Pass/PassRegistry.h"
#include "moe/ABI/Passes.h"
#include "moe/Codegen/Passes.h"
#include "moe/Codegen/Targets.h"
#include "moe/Conversion/Passes.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Dialect/Moe/Transforms/Passes.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"
#include "moe/Dialect/MoeGPU/Transforms/Passes.h"
#include "moe/Pipelines/Pipelines.h"

#include <mutex>

using namespace mlir;

namespace {
struct NVVMFlags : PassPipelineOptions<NVVMFlags> {
  Option<std::string> chip{*this, "chip",
                           llvm::cl::desc("The GPU (default: sm_90a)")};
  Option<std::string> schedule{*this, "schedule",
                               llvm::cl::desc("A file of schedules to use")};
  Option<std::string> device{
      *this, "device",
      llvm::cl::desc(
          "How the GPU differs from the chip's usual one, as name=value,...")};
};
} // namespace

void moe::registerDialects(DialectRegistry &registry) {
  registry.insert<MoeDialect, moegpu::MoeGPUDialect, affine::AffineDialect,
                  func::FuncDialect, linalg::LinalgDialect, math::MathDialect,
                  scf::SCFDialect, tensor::TensorDialect>();
  affine::registerValueBoundsOpInterfaceExternalModels(registry);
  arith::registerBufferizableOpInterfaceExternalModels(registry);
  arith::registerBufferViewFlowOpInterfaceExternalModels(registry);
  arith::registerValueBoundsOpInterfaceExternalModels(registry);
  bufferization::func_ext::registerBufferizableOpInterfaceExternalModels(
      registry);
  func::registerInlinerExtension(registry);
  LLVM::registerInlinerInterface(registry);
  linalg::registerAllDialectInterfaceImplementations(registry);
  memref::registerValueBoundsOpInterfaceExternalModels(registry);
  registerCollectiveBufferizationModels(registry);
  moegpu::registerBufferizableOpInterfaceExternalModels(registry);
  moegpu::registerTargets(registry);
  registerConvertHopperToLLVMInterface(registry);
  scf::registerBufferizableOpInterfaceExternalModels(registry);
  scf::registerValueBoundsOpInterfaceExternalModels(registry);
  tensor::registerBufferizableOpInterfaceExternalModels(registry);
  tensor::registerInferTypeOpInterfaceExternalModels(registry);
  tensor::registerSubsetOpInterfaceExternalModels(registry);
  tensor::registerValueBoundsOpInterfaceExternalModels(registry);
  vector::registerSubsetOpInterfaceExternalModels(registry);
}

static void registerPassesOnce() {
  using namespace mlir::moe;
  registerMoeABIPasses();
  registerMoeCodegenPasses();
  registerMoeConversionPasses();
  registerMoeTransformsPasses();
  moegpu::registerMoeGPUPasses();
  PassPipelineRegistration<>("moe-lower-to-cpu",
                             "Lowers a layer to the LLVM dialect, for the CPU",
                             [](OpPassManager &pm) {
                               buildInlinePipeline(pm);
                               buildLowerToCPUPipeline(pm);
                             });
  PassPipelineRegistration<NVVMFlags>(
      "moe-lower-to-nvvm",
      "Lowers a layer to the LLVM and NVVM dialects, for a GPU",
      [](OpPassManager &pm, const NVVMFlags &flags) {
        NVVMOptions options;
        options.schedules.scheduleFile = flags.schedule;
        options.chip = flags.chip;
        options.device = flags.device;
        buildInlinePipeline(pm);
        buildLowerToNVVMPipeline(pm, options);
      });
}

void moe::registerPasses() {
  static std::once_flag once;
  std::call_once(once, registerPassesOnce);
}
