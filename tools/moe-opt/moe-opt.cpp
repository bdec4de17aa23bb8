//===- moe-opt.cpp - Runs passes, ours and upstream's, on a file ----------===//
//
// Unlike upstream's driver, this holds its input to the limits on text, and
// writes an output file whole or not at all.
//
//===----------------------------------------------------------------------===//

#include "../Tool.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "moe/Pipelines/Pipelines.h"
#include "moe/Support/Files.h"
#include "moe/Support/Limits.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Process.h"

using namespace mlir;

/// Each part of a split input is parsed by itself, and so checked by itself.
static llvm::Error checkLimits(llvm::MemoryBufferRef input, StringRef marker) {
  if (isBytecode(input))
    return llvm::Error::success();
  StringRef text = input.getBuffer(), origin = input.getBufferIdentifier();
  if (llvm::Error error = moe::checkTextSize(text, origin))
    return error;
  if (marker.empty())
    return moe::checkNesting(text, origin);
  for (StringRef part : llvm::split(text, marker))
    if (llvm::Error error = moe::checkNesting(part, origin))
      return error;
  return llvm::Error::success();
}

static llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>>
readInput(StringRef path) {
  if (path == "-" && llvm::sys::Process::StandardInIsUserInput())
    llvm::errs() << "(reading standard input; end it with ctrl-d)\n";
  auto input = llvm::MemoryBuffer::getFileOrSTDIN(path);
  if (!input)
    return moe::makeFileError(path, "cannot read: {0}",
                              input.getError().message());
  return std::move(*input);
}

int main(int argc, char **argv) {
  moe::InitTool init("moe-opt", argc, argv);
  DialectRegistry registry;
  registerAllDialects(registry);
  registerAllExtensions(registry);
  moe::registerDialects(registry);
  registerAllPasses();
  moe::registerPasses();
  auto [inputPath, outputPath] = registerAndParseCLIOptions(
      argc, argv, "Mixture-of-Experts optimizer\n", registry);
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return asMainReturnCode(MlirOptMain(
        llvm::outs(), llvm::MemoryBuffer::getMemBuffer(""), registry, config));

  llvm::ExitOnError exitOnError("moe-opt: error: ");
  std::unique_ptr<llvm::MemoryBuffer> input = exitOnError(readInput(inputPath));
  exitOnError(checkLimits(*input, config.inputSplitMarker()));

  // Standard output gets each part of a split input, even if another fails.
  if (outputPath == "-")
    return asMainReturnCode(
        MlirOptMain(llvm::outs(), std::move(input), registry, config));
  std::string output;
  llvm::raw_string_ostream stream(output);
  if (failed(MlirOptMain(stream, std::move(input), registry, config)))
    return 1;
  exitOnError(moe::writeFile(outputPath, {output}));
  return 0;
}
