//===- ImportFlags.h - The flags of tools that import a model ---*- C++ -*-===//

#ifndef MOE_TOOLS_IMPORTFLAGS_H
#define MOE_TOOLS_IMPORTFLAGS_H

#include "Tool.h"
#include "moe/Import/Import.h"
#include "llvm/Support/CommandLine.h"

namespace mlir::moe {

/// Registers a flag for each of `ImportOptions` for as long as it lives.
class ImportFlags {
public:
  explicit ImportFlags(llvm::cl::OptionCategory &category) {
    layer.addCategory(category);
    routing.addCategory(category);
    dtype.addCategory(category);
    f32Router.addCategory(category);
    expertsOnly.addCategory(category);
    family.addCategory(category);
    loraRank.addCategory(category);
    loraDownRank.addCategory(category);
    loraAdapters.addCategory(category);
  }

  ImportOptions getOptions() const {
    ImportOptions options;
    options.layer = getIfGiven(layer);
    options.routing = routing;
    options.dtype = getIfGiven(dtype);
    options.f32Router = getIfGiven(f32Router);
    options.expertsOnly = expertsOnly;
    options.family = family;
    options.lora = {loraRank, getIfGiven(loraDownRank).value_or(loraRank),
                    loraAdapters};
    return options;
  }

  /// Returns the name of a flag that was given, or an empty one if none was.
  StringRef findGivenFlag() const {
    const llvm::cl::Option *flags[] = {
        &layer,  &routing,  &dtype,        &f32Router,   &expertsOnly,
        &family, &loraRank, &loraDownRank, &loraAdapters};
    for (const llvm::cl::Option *flag : flags)
      if (flag->getNumOccurrences() > 0)
        return flag->ArgStr;
    return {};
  }

private:
  IntegerFlag<int64_t> layer{
      "layer", llvm::cl::value_desc("N"),
      llvm::cl::desc("The layer's index (default: the first MoE layer)")};

  llvm::cl::opt<Routing> routing{
      "routing", llvm::cl::init(Routing::Gate),
      llvm::cl::desc("What decides each token's experts"),
      llvm::cl::values(
          clEnumValN(Routing::Gate, "gate", "The layer's gate (default)"),
          clEnumValN(Routing::Logits, "logits", "The input router_logits"),
          clEnumValN(Routing::Ids, "ids",
                     "The inputs topk_ids and topk_weights"))};

  llvm::cl::opt<Precision> dtype{
      "dtype",
      llvm::cl::desc(
          "The type of weights and activations (default: the checkpoint's)"),
      llvm::cl::values(clEnumValN(Precision::BF16, "bf16", "bfloat16"),
                       clEnumValN(Precision::F16, "f16", "float16"),
                       clEnumValN(Precision::F32, "f32", "float32"))};

  llvm::cl::opt<bool> f32Router{
      "f32-router", llvm::cl::desc("Keep the router in f32 (default: if the "
                                   "family or the checkpoint does)")};

  llvm::cl::opt<bool> expertsOnly{
      "experts-only",
      llvm::cl::desc("Leave the shared expert and the latent projections to "
                     "the caller, who also routes")};

  llvm::cl::opt<std::string> family{
      "family", llvm::cl::value_desc("TYPE"),
      llvm::cl::desc("Read a model of an unknown model_type as this one")};
  IntegerFlag<int64_t> loraRank{
      "lora-rank", llvm::cl::value_desc("N"),
      llvm::cl::desc(
          "Give the routed experts' projections adapters of this rank")};
  IntegerFlag<int64_t> loraDownRank{
      "lora-down-rank", llvm::cl::value_desc("N"),
      llvm::cl::desc("The rank of the down projection's, if it differs")};
  IntegerFlag<int64_t> loraAdapters{
      "lora-adapters", llvm::cl::value_desc("N"),
      llvm::cl::desc(
          "Hold so many adapters, among which the input adapter_ids chooses")};
};

} // namespace mlir::moe

#endif // MOE_TOOLS_IMPORTFLAGS_H
