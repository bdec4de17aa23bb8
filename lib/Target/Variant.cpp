//===- Variant.cpp - A layer for one kind of processor --------------------===//

#include "Variant.h"

#include "moe/Codegen/Targets.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::moe;

constexpr std::pair<StringLiteral, MoeProcessor> kProcessors[] = {
    {"amx", MoeProcessor::AMX},
    {"avx512_bf16", MoeProcessor::AVX512BF16},
    {"avx512", MoeProcessor::AVX512},
    {"avx2", MoeProcessor::AVX2}};

FailureOr<SmallVector<Variant, 0>>
Variant::list(MLIRContext &context, const CompileOptions &options) {
  Location loc = UnknownLoc::get(&context);
  SmallVector<Variant, 0> variants;
  if (!options.isForGPU()) {
    // A listing, or another pipeline than ours, is that of the baseline.
    bool takesOne =
        options.output == OutputKind::MLIR || !options.pipeline.empty();
    StringRef target = options.target;
    if (target == "cpu" && takesOne)
      target = "avx2";
    for (auto [name, processor] : kProcessors)
      if (target == "cpu" || target == name)
        variants.push_back({name, /*gpu=*/nullptr, processor});
    if (variants.empty())
      return emitError(loc)
             << "the target is '" << target << "', but must be cpu, "
             << llvm::join(llvm::make_first_range(kProcessors), ", ")
             << ", or GPUs as in sm_80,sm_90a";
    return variants;
  }

  context.loadDialect<moegpu::MoeGPUDialect>();
  for (StringRef chip : llvm::split(options.target, ',')) {
    if (chip.empty() || llvm::any_of(variants, [&](Variant &other) {
          return other.name == chip;
        }))
      return emitError(loc) << "the target '" << options.target
                            << "' has an empty or a repeated name";
    moegpu::TargetAttr gpu = moegpu::getTarget(loc, chip);
    if (!gpu)
      return failure();
    variants.push_back({gpu.getChip(), gpu});
  }
  llvm::sort(variants, [](const Variant &a, const Variant &b) {
    return a.gpu.getCapability() > b.gpu.getCapability();
  });
  return variants;
}

void Variant::buildPlanPipeline(OpPassManager &passes,
                                NVVMOptions options) const {
  if (!gpu)
    return buildPlanForCPUPipeline(passes);
  options.chip = name;
  buildPlanForNVVMPipeline(passes, options);
}

void Variant::buildPipeline(OpPassManager &passes, NVVMOptions options) const {
  if (!gpu)
    return buildLowerToCPUPipeline(passes, processor);
  options.chip = name;
  buildLowerToNVVMPipeline(passes, options);
}
