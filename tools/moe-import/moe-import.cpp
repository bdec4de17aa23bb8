//===- moe-import.cpp - Prints a model's MoE layer as IR ------------------===//

#include "../ImportFlags.h"
#include "../Tool.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Verifier.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Import/Import.h"
#include "moe/Support/Outputs.h"
#include "llvm/Support/CommandLine.h"

using namespace mlir;
using namespace mlir::moe;
namespace cl = llvm::cl;

/// Prints the module with its values named after their locations.
static std::string print(ModuleOp module) {
  // One name would not tell several results, or a body's steps, apart.
  module.walk([](Operation *op) {
    if (op->getNumResults() > 1 ||
        !isa_and_present<func::FuncOp>(op->getParentOp()))
      op->setLoc(UnknownLoc::get(op->getContext()));
  });
  std::string text;
  llvm::raw_string_ostream stream(text);
  module.print(stream, OpPrintingFlags().printNameLocAsPrefix());
  return text;
}

/// Removes the layer's index from the module, and returns it as a line of text.
static std::string takeIndex(ModuleOp module) {
  auto index = dyn_cast_if_present<IntegerAttr>(
      module.getBody()->front().removeAttr(MoeDialect::kLayerAttr));
  return index ? std::to_string(index.getInt()) + "\n" : "";
}

int main(int argc, char **argv) {
  InitTool init("moe-import", argc, argv);
  cl::OptionCategory category("moe-import options");
  PathFlag model(cl::Positional, cl::Required, cl::cat(category),
                 cl::desc("<model folder, config.json or description>"));
  PathFlag output("o", cl::init("-"), cl::cat(category),
                  cl::value_desc("layer.mlir"),
                  cl::desc("The output (default: stdout)"));
  PathFlag indexFile("index-file", cl::cat(category), cl::value_desc("file"),
                     cl::desc("Write the layer's index here and not into the "
                              "IR, which layers of one structure then share"));
  ImportFlags flags(category);
  cl::HideUnrelatedOptions(category);
  cl::ParseCommandLineOptions(
      argc, argv, "Imports an MoE layer from a Hugging Face model\n");

  llvm::ExitOnError exitOnError("moe-import: error: ");
  exitOnError(checkIsNoInput(output, {getConfigPath(model)}));
  if (!indexFile.empty())
    exitOnError(checkIsNoInput(indexFile, {getConfigPath(model)}));
  MLIRContext context(MLIRContext::Threading::DISABLED);
  OwningOpRef<ModuleOp> module =
      exitOnError(importModel(context, model, flags.getOptions()));
  if (failed(verify(*module)))
    return 1;
  if (!indexFile.empty())
    exitOnError(writeFile(indexFile, {takeIndex(*module)}));
  exitOnError(writeFile(output, {print(*module)}));
  return 0;
}
