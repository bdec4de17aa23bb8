//===- Backend.h - LLVM's optimiser and code generators ---------*- C++ -*-===//

#ifndef MOE_LIB_TARGET_BACKEND_H
#define MOE_LIB_TARGET_BACKEND_H

#include "mlir/IR/Location.h"
#include "mlir/IR/Operation.h"
#include "llvm/IR/LLVMContext.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/CodeGen.h"
#include "llvm/Target/TargetMachine.h"

#include <memory>
#include <string>

namespace mlir::moe {

struct MachineSpec {
  StringRef triple;
  StringRef processor;
  StringRef features;
};

/// Takes one module through LLVM, whose errors become diagnostics.
class Backend {
public:
  /// Null on failure.
  static std::unique_ptr<Backend> create(MLIRContext *context,
                                         const MachineSpec &spec);

  explicit Backend(Location loc);

  llvm::Module &getModule() { return *module; }
  Location getLoc() const { return loc; }

  /// Translates a module that holds the LLVM dialects. Null on failure.
  std::unique_ptr<llvm::Module> translate(Operation *op);
  /// Adds to this one's module, or begins it. Fails for null.
  LogicalResult link(std::unique_ptr<llvm::Module> other);
  LogicalResult linkBitcode(StringRef bitcode);
  LogicalResult optimize();
  FailureOr<std::string> generate(llvm::CodeGenFileType type);

private:
  Location loc;
  bool hasError = false;
  llvm::LLVMContext context;
  std::unique_ptr<llvm::TargetMachine> machine;
  std::unique_ptr<llvm::Module> module;
};

/// Reports that generated code uses a symbol that nothing will define.
LogicalResult emitUnresolvedSymbol(Location loc, StringRef name);

} // namespace mlir::moe

#endif // MOE_LIB_TARGET_BACKEND_H
