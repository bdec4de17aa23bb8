//===- Compile.cpp - Compiling a layer, from C ----------------------------===//
//
// LLVM's back ends report some errors by ending the process. lld is not
// re-entrant, and resets the command-line options of everyone who shares
// libLLVM. Neither can be undone from within, and a mere fork would inherit the
// locks of the host's other threads. So the compiler runs as a program.
//
//===----------------------------------------------------------------------===//

#include "Arguments.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/CAPI/IR.h"
#include "mlir/IR/BuiltinOps.h"
#include "moe-c/Compiler.h"
#include "moe/Support/Files.h"
#include "moe/Support/Outputs.h"
#include "moe/Support/Scratch.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

#include <dlfcn.h>

using namespace mlir;
using namespace mlir::moe;

static std::string findCompiler() {
  Dl_info library;
  SmallString<256> path;
  if (!dladdr(reinterpret_cast<void *>(&findCompiler), &library) ||
      llvm::sys::fs::real_path(library.dli_fname, path))
    return "moe-compile";
  using llvm::sys::path::parent_path;
  return joinPath(parent_path(parent_path(path)), "bin/moe-compile");
}

/// Found on loading, as the library's own path may be relative to a working
/// directory that the host then leaves.
static const std::string defaultCompiler = findCompiler();

/// Each value is joined to its flag, so that none is taken for another flag.
static SmallVector<std::string> getFlags(const MoeCompileOptions &options,
                                         StringRef output) {
  SmallVector<std::string> flags = {("-o=" + output).str()};
  auto addText = [&](StringRef name, const char *value) {
    if (value)
      flags.push_back(("--" + name + "=" + value).str());
  };
  auto addCount = [&](StringRef name, int64_t value) {
    if (value != 0)
      addText(name, std::to_string(value).c_str());
  };
  addText("target", options.target ? options.target : "cpu");
  addText("emit", options.emit);
  addText("prefix", options.prefix);
  addCount("tp", options.tp);
  addCount("ep", options.ep);
  addText("dispatch", options.dispatch);
  addCount("chunk-size", options.chunk_size);
  addCount("workspace-limit", options.workspace_limit);
  addCount("micro-batches", options.micro_batches);
  for (const char *const *flag = options.flags; flag && *flag; ++flag)
    flags.emplace_back(*flag);
  return flags;
}

/// Returns whether the program succeeded. If not, it has reported why.
static llvm::Expected<bool> run(ArrayRef<StringRef> command, StringRef log,
                                const Reporter &report) {
  StringRef program = command.front();
  if (!llvm::sys::fs::can_execute(program))
    return makeFileError(program, "is not a program; set the option "
                                  "'compiler' to the path of moe-compile");
  std::string problem;
  int status = llvm::sys::ExecuteAndWait(
      program, command, /*Env=*/std::nullopt, {StringRef(), log, log},
      /*SecondsToWait=*/0, /*MemoryLimit=*/0, &problem);
  std::string printed = llvm::expectedToOptional(readFile(log)).value_or("");
  report(printed);
  if (status < 0)
    return makeFileError(program, "did not finish: {0}", problem);
  if (status > 0 && printed.empty())
    return makeFileError(program, "failed with status {0}", status);
  return status == 0;
}

static llvm::Expected<bool> compile(MlirModule module, const char *output,
                                    const MoeCompileOptions *given,
                                    const Reporter &report) {
  if (mlirModuleIsNull(module))
    return llvm::createStringError("the module is null");
  if (!output || !*output || StringRef(output) == "-")
    return llvm::createStringError("the output needs a file's name");
  llvm::Expected<MoeCompileOptions> options = readOptions(given);
  if (!options)
    return options.takeError();

  // The compiler verifies it.
  std::string bytecode;
  llvm::raw_string_ostream stream(bytecode);
  if (failed(writeBytecodeToFile(unwrap(module), stream)))
    return llvm::createStringError("the module cannot be written as bytecode");

  return withScratchFolder([&](StringRef folder) -> llvm::Expected<bool> {
    std::string input = joinPath(folder, "layer.mlirbc");
    if (llvm::Error error = writeFile(input, {bytecode}))
      return error;
    SmallVector<std::string> flags = getFlags(*options, output);
    SmallVector<StringRef> command = {
        options->compiler ? options->compiler : defaultCompiler.c_str(), input};
    llvm::append_range(command, flags);
    return run(command, joinPath(folder, "log"), report);
  });
}

MlirLogicalResult moe_compile_module(MlirModule module, const char *output,
                                     const MoeCompileOptions *options,
                                     MlirStringCallback report,
                                     void *userData) {
  Reporter reporter = {report, userData};
  llvm::Expected<bool> isDone = compile(module, output, options, reporter);
  if (isDone)
    return *isDone ? mlirLogicalResultSuccess() : mlirLogicalResultFailure();
  reporter(isDone.takeError());
  return mlirLogicalResultFailure();
}
