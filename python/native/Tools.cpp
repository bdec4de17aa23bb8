//===- Tools.cpp - The compiler's tools as one program --------------------===//
//
// Each would carry the same LLVM. The name that this is started under picks.
//
//===----------------------------------------------------------------------===//

#include "../../tools/moe-opt/Driver.h"
#include "mlir/Transforms/Passes.h"
#include "moe/Pipelines/Pipelines.h"
#include "moe/Target/Compiler.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/raw_ostream.h"

// The tools' own `main`, which the build renames.
int runCompile(int argc, char **argv);
int runImport(int argc, char **argv);

/// Unlike the full moe-opt, it has only what the compiler itself is made of:
/// all of upstream's dialects and passes would double the wheel.
static int runOpt(int argc, char **argv) {
  mlir::DialectRegistry registry;
  mlir::moe::registerCompilerDialects(registry);
  mlir::moe::registerPasses();
  mlir::registerTransformsPasses();
  return mlir::moe::runOptDriver(argc, argv, registry);
}

int main(int argc, char **argv) {
  llvm::StringRef name = argc > 0 ? llvm::sys::path::filename(argv[0]) : "";
  if (name == "moe-compile")
    return runCompile(argc, argv);
  if (name == "moe-import")
    return runImport(argc, argv);
  if (name == "moe-opt")
    return runOpt(argc, argv);
  llvm::errs() << "error: this program is named '" << name
               << "', but must be moe-compile, moe-import or moe-opt\n";
  return 1;
}
