//===- Driver.cpp - moe-opt, for any set of dialects ----------------------===//

#include "Driver.h"

#include "../IRFile.h"
#include "../Tool.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "moe/Support/Outputs.h"
#include "llvm/Support/Process.h"

using namespace mlir;
using namespace mlir::moe;

int mlir::moe::runOptDriver(int argc, char **argv, DialectRegistry &registry) {
  InitTool init("moe-opt", argc, argv);
  auto [inputPath, outputPath] = registerAndParseCLIOptions(
      argc, argv, "Mixture-of-Experts optimizer\n", registry);
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return asMainReturnCode(MlirOptMain(
        llvm::outs(), llvm::MemoryBuffer::getMemBuffer(""), registry, config));

  if (inputPath == "-" && llvm::sys::Process::StandardInIsUserInput())
    llvm::errs() << "(reading standard input; end it with ctrl-d)\n";
  llvm::ExitOnError exitOnError("moe-opt: error: ");
  std::unique_ptr<llvm::MemoryBuffer> input =
      exitOnError(readIRFile(inputPath, config.inputSplitMarker()));

  // Standard output gets each part of a split input, even if another fails.
  if (outputPath == "-")
    return asMainReturnCode(
        MlirOptMain(llvm::outs(), std::move(input), registry, config));
  std::string output;
  llvm::raw_string_ostream stream(output);
  if (failed(MlirOptMain(stream, std::move(input), registry, config)))
    return 1;
  exitOnError(writeFile(outputPath, {output}));
  return 0;
}
