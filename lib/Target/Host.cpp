//===- Host.cpp - Generated host code, joined with the runtime ------------===//

#include "Host.h"

#include "Backend.h"
#include "Embedded.h"
#include "Interface.h"
#include "Linker.h"
#include "moe-c/Runtime.h"
#include "moe/ABI/ForwardFunction.h"
#include "moe/Runtime/Generated.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Bitcode/BitcodeWriter.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/Transforms/IPO/Internalize.h"

#include <map>

using namespace mlir;
using namespace mlir::moe;

constexpr MachineSpec kBaseline = {"x86_64-unknown-linux-gnu", "x86-64", ""};

/// Begins the names of the functions that lib/Runtime/Embedded exports.
constexpr StringLiteral kRuntimePrefix = "moe_prefix_";

/// Lets the layer's computation use vectors. The runtime and the sizes stay
/// within the baseline, since they run before any context has checked the CPU.
static void raiseProcessor(llvm::Module &module, MoeProcessor processor) {
  for (llvm::Function &function : module) {
    if (function.isDeclaration() || function.getName() == kWorkspaceSizeEntry)
      continue;
    function.addFnAttr("target-cpu", processor == MoeProcessor::AVX2
                                         ? "x86-64-v3"
                                         : "x86-64-v4");
    if (processor == MoeProcessor::AVX512BF16)
      function.addFnAttr("target-features", "+avx512bf16");
    if (processor == MoeProcessor::AMX)
      function.addFnAttr("target-features", "+amx-tile,+amx-bf16");
  }
}

/// With many ranks, the function that queues a layer's work is mostly
/// arithmetic on a count for each. It takes microseconds either way, but LLVM
/// would take time cubic in the ranks to optimise it, and quadratic in a
/// block's length to select its instructions.
static void leaveCountsUnoptimized(llvm::Module &module, MeshAttr mesh) {
  constexpr int64_t kManyRanks = 64, kBlockLength = 256;
  llvm::Function *query = module.getFunction("moeGetRankTokens");
  if (!query || mesh.getSize(Axis::All) < kManyRanks)
    return;
  SetVector<llvm::Function *> callers;
  for (llvm::User *call : query->users())
    callers.insert(cast<llvm::Instruction>(call)->getFunction());
  for (llvm::Function *function : callers) {
    function->addFnAttr(llvm::Attribute::NoInline);
    function->addFnAttr(llvm::Attribute::OptimizeNone);
    for (llvm::BasicBlock &block : llvm::reverse(*function)) {
      auto start = block.getFirstNonPHIOrDbgOrAlloca();
      for (auto left = std::distance(start, block.end()); left > kBlockLength;
           left -= kBlockLength)
        block.splitBasicBlock(std::prev(block.end(), kBlockLength));
    }
  }
}

static llvm::GlobalVariable *
defineConstant(llvm::Module &module, StringRef name, llvm::Constant *value) {
  auto *global =
      new llvm::GlobalVariable(module, value->getType(), /*isConstant=*/true,
                               llvm::GlobalValue::ExternalLinkage, value, name);
  // The driver reads the image in place, as an ELF file.
  global->setAlignment(llvm::Align(16));
  return global;
}

static llvm::Constant *defineBytes(llvm::Module &module, StringRef name,
                                   StringRef bytes) {
  return defineConstant(
      module, name,
      llvm::ConstantDataArray::getString(module.getContext(), bytes));
}

constexpr StringLiteral kVariants = "moeVariants";

/// Gives `module` its entry of `moeVariants`, which the linker will join with
/// the others', and hides all else.
static LogicalResult defineVariant(Location loc, llvm::Module &module,
                                   const Variant &variant) {
  llvm::IRBuilder<> builder(module.getContext());
  SmallVector<StringRef> names = {kForwardEntry, kWorkspaceSizeEntry};
  if (variant.gpu)
    names.append({"moeKernels", "moeKernelCount", "moeSideStreamCount",
                  "moeEventCount"});
  SmallVector<llvm::Constant *> fields = {
      defineBytes(module, "moeVariantName", variant.name),
      builder.getInt64(llvm::to_underlying(variant.processor))};
  for (StringRef name : names) {
    llvm::GlobalValue *symbol = module.getNamedValue(name);
    if (!symbol || symbol->isDeclaration())
      return emitUnresolvedSymbol(loc, name);
    auto *count = dyn_cast<llvm::GlobalVariable>(symbol);
    fields.push_back(count && count->getValueType()->isIntegerTy()
                         ? count->getInitializer()
                         : symbol);
  }
  auto defineImage = [&](StringRef name, StringRef bytes) {
    return bytes.empty() ? llvm::Constant::getNullValue(builder.getPtrTy())
                         : defineBytes(module, name, bytes);
  };
  if (variant.gpu)
    fields.append({builder.getInt32(variant.gpu.getCapability()),
                   builder.getInt32(variant.gpu.isPortable()),
                   builder.getInt32(variant.gpu.getDependentLaunch()),
                   defineImage("moeCubin", variant.cubin),
                   defineImage("moePTX", variant.ptx)});
  else
    fields.push_back(llvm::Constant::getNullValue(
        llvm::ArrayType::get(builder.getInt8Ty(), sizeof(MoeGPUCode))));
  llvm::internalizeModule(module,
                          [](const llvm::GlobalValue &) { return false; });
  llvm::Constant *entry = llvm::ConstantStruct::getAnon(fields);
  defineConstant(module, kVariants,
                 llvm::ConstantArray::get(
                     llvm::ArrayType::get(entry->getType(), 1), entry))
      ->setLinkage(llvm::GlobalValue::AppendingLinkage);
  return success();
}

static LogicalResult linkVariants(Backend &backend, ArrayRef<Variant> variants,
                                  MeshAttr mesh) {
  for (const Variant &variant : variants) {
    std::unique_ptr<llvm::Module> module = backend.translate(*variant.module);
    if (!module)
      return failure();
    if (!variant.gpu)
      raiseProcessor(*module, variant.processor);
    leaveCountsUnoptimized(*module, mesh);
    if (failed(defineVariant(backend.getLoc(), *module, variant)) ||
        failed(backend.link(std::move(module))))
      return failure();
  }
  llvm::Module &module = backend.getModule();
  module.getNamedGlobal(kVariants)->setLinkage(
      llvm::GlobalValue::ExternalLinkage);
  defineConstant(
      module, "moeVariantCount",
      llvm::IRBuilder<>(module.getContext()).getInt32(variants.size()));
  return success();
}

/// Defines the constants of moe/Runtime/Generated.h that describe the layer.
static void defineConstants(llvm::Module &module, ArrayRef<Variant> variants,
                            const LayerSignature &signature,
                            const LayerTraits &traits,
                            const CompileOptions &options) {
  llvm::IRBuilder<> builder(module.getContext());
  auto define = [&](StringRef name, llvm::Constant *value) {
    defineConstant(module, name, value);
  };

  SmallVector<llvm::Constant *> tensors;
  std::map<MoeRole, int32_t> counts;
  for (const LayerTensor &tensor : signature.tensors) {
    tensors.push_back(llvm::ConstantStruct::getAnon(
        {builder.CreateGlobalString(tensor.name, "name", 0, &module),
         builder.getInt32(llvm::to_underlying(tensor.role)),
         builder.getInt32(counts[tensor.role]++),
         builder.getInt64(getAlignment(tensor, options.isForGPU())),
         builder.getInt64(tensor.hasTokens() ? 0 : tensor.getBytes()),
         builder.getInt64(tensor.hasTokens() ? tensor.getBytes() : 0)}));
  }
  auto *type = llvm::ArrayType::get(tensors[0]->getType(), tensors.size());
  define("moeTensors", llvm::ConstantArray::get(type, tensors));
  define("moeTensorCount", builder.getInt32(tensors.size()));
  define("moeMaxTokens", builder.getInt64(signature.maxTokens));
  MeshAttr mesh = signature.mesh;
  auto countRanks = [&](Axis axis) {
    return builder.getInt32(mesh ? mesh.getSize(axis) : 1);
  };
  define("moeMesh", llvm::ConstantStruct::getAnon(
                        {countRanks(Axis::TP), countRanks(Axis::EP),
                         mesh && mesh.splitsTokens() ? countRanks(Axis::All)
                                                     : builder.getInt32(1)}));
  defineBytes(module, "moeManifest",
              printManifest(variants, signature, traits, options));
}

static llvm::StringSet<> getUndefinedSymbols(const llvm::Module &module) {
  llvm::StringSet<> names;
  for (const llvm::GlobalValue &value : module.global_values()) {
    if (value.isDeclaration() && !value.use_empty() &&
        !value.getName().starts_with("llvm."))
      names.insert(value.getName());
  }
  return names;
}

/// Links the runtime in, and returns what that needs of the C library.
static FailureOr<llvm::StringSet<>> linkRuntime(Backend &backend,
                                                bool isForGPU) {
  llvm::StringSet<> called = getUndefinedSymbols(backend.getModule());
  SmallVector<StringRef> parts = {getLibraryBitcode(), getRanksBitcode()};
  if (!isForGPU)
    parts.append({getCPUBitcode(), getMPIBitcode()});
  else
    parts.append(
        {getCUDADeviceBitcode(), getCUDACallsBitcode(), getNCCLBitcode()});
  for (StringRef part : parts) {
    if (failed(backend.linkBitcode(part)))
      return failure();
  }
  llvm::StringSet<> imports = getUndefinedSymbols(backend.getModule());
  for (StringRef name : imports.keys()) {
    // The second is what the runtime expected the pipeline to define.
    if (called.contains(name) || name.starts_with("moe"))
      return emitUnresolvedSymbol(backend.getLoc(), name);
  }
  return imports;
}

/// Gives the interface its prefix, and hides everything else.
static LogicalResult exportInterface(Backend &backend, StringRef prefix) {
  llvm::Module &module = backend.getModule();
  llvm::Function *getLibrary =
      module.getFunction((kRuntimePrefix + "get_library").str());
  llvm::internalizeModule(module, [](const llvm::GlobalValue &value) {
    return value.getName().starts_with(kRuntimePrefix);
  });
  for (llvm::Function &function : module) {
    if (function.isDeclaration() || function.hasLocalLinkage())
      continue;
    std::string name =
        (prefix + "_" + function.getName().substr(kRuntimePrefix.size())).str();
    function.setName(name);
    if (function.getName() != name)
      return emitError(backend.getLoc())
             << "the prefix '" << prefix << "' gives the name " << name
             << ", which is taken; choose another prefix";
  }
  // Weak, so that several objects link into one program.
  if (getLibrary->getName() != MOE_GET_LIBRARY_SYMBOL)
    llvm::GlobalAlias::create(llvm::GlobalValue::WeakAnyLinkage,
                              MOE_GET_LIBRARY_SYMBOL, getLibrary);
  return success();
}

FailureOr<std::string> moe::emitHostCode(ArrayRef<Variant> variants,
                                         const LayerSignature &signature,
                                         const LayerTraits &traits,
                                         const CompileOptions &options,
                                         StringRef backward) {
  std::unique_ptr<Backend> backend =
      Backend::create(variants.front().module.get().getContext(), kBaseline);
  if (!backend || failed(linkVariants(*backend, variants, signature.mesh)))
    return failure();
  defineConstants(backend->getModule(), variants, signature, traits, options);
  llvm::GlobalVariable *getBackward = defineConstant(
      backend->getModule(), "moeGetBackward",
      llvm::ConstantPointerNull::get(
          llvm::PointerType::getUnqual(backend->getModule().getContext())));
  FailureOr<llvm::StringSet<>> imports =
      linkRuntime(*backend, options.isForGPU());
  if (failed(imports) || failed(exportInterface(*backend, options.prefix)))
    return failure();
  if (!backward.empty()) {
    // Of the two weak aliases, the linker keeps the first.
    if (failed(backend->linkBitcode(backward)))
      return failure();
    getBackward->setInitializer(backend->getModule().getFunction(
        (options.prefix + kBackwardSuffix + "_get_library").str()));
    imports->insert_range(getUndefinedSymbols(backend->getModule()).keys());
  }
  if (options.output == OutputKind::Bitcode) {
    std::string bitcode;
    llvm::raw_string_ostream stream(bitcode);
    llvm::WriteBitcodeToFile(backend->getModule(), stream);
    return bitcode;
  }
  if (failed(backend->optimize()))
    return failure();

  if (options.output == OutputKind::LLVM) {
    std::string text;
    llvm::raw_string_ostream(text) << backend->getModule();
    return text;
  }

  Location loc = backend->getLoc();
  FailureOr<std::string> object =
      backend->generate(llvm::CodeGenFileType::ObjectFile);
  if (failed(object) || failed(verifyImports(loc, *object, *imports)))
    return failure();
  if (options.output == OutputKind::Object)
    return object;
  return linkSharedLibrary(loc, *object, options.soname);
}
