//===- HostBuilder.h - Building calls of the runtime ------------*- C++ -*-===//

#ifndef MOE_LIB_CONVERSION_HOSTBUILDER_H
#define MOE_LIB_CONVERSION_HOSTBUILDER_H

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

namespace mlir::moe {

class HostBuilder : public ImplicitLocOpBuilder {
public:
  HostBuilder(Operation *op, OpBuilder &builder)
      : ImplicitLocOpBuilder(op->getLoc(), builder), op(op) {}
  explicit HostBuilder(FunctionOpInterface function)
      : ImplicitLocOpBuilder(function.getLoc(), &function.front(),
                             function.front().begin()),
        op(function) {}

  Type pointerType() { return getType<LLVM::LLVMPointerType>(); }

  Value integer(unsigned bits, int64_t value) {
    return LLVM::ConstantOp::create(*this, getIntegerType(bits), value);
  }

  /// Allocates in the function's entry, so that a loop does not grow the stack.
  Value allocate(Type type, unsigned alignment = 0) {
    InsertionGuard guard(*this);
    auto function = dyn_cast<FunctionOpInterface>(op);
    if (!function)
      function = op->getParentOfType<FunctionOpInterface>();
    setInsertionPointToStart(&function.front());
    return LLVM::AllocaOp::create(*this, pointerType(), type, integer(64, 1),
                                  alignment);
  }

  /// Returns a pointer to an array of `values`.
  Value spill(ArrayRef<Value> values) {
    Type type = values.front().getType();
    Value array = allocate(LLVM::LLVMArrayType::get(type, values.size()));
    for (auto [index, value] : llvm::enumerate(values))
      LLVM::StoreOp::create(
          *this, value,
          LLVM::GEPOp::create(*this, pointerType(), type, array,
                              LLVM::GEPArg(static_cast<int32_t>(index))));
    return array;
  }

  /// Calls a function of the runtime, and declares it on first use.
  LLVM::CallOp call(StringRef name, ValueRange arguments, Type result = {}) {
    auto type = LLVM::LLVMFunctionType::get(
        result ? result : getType<LLVM::LLVMVoidType>(),
        llvm::to_vector(arguments.getTypes()));
    auto module = op->getParentOfType<ModuleOp>();
    if (!module.lookupSymbol(name)) {
      InsertionGuard guard(*this);
      setInsertionPointToStart(module.getBody());
      LLVM::LLVMFuncOp::create(*this, name, type);
    }
    return LLVM::CallOp::create(*this, type, name, arguments);
  }

private:
  Operation *op;
};

} // namespace mlir::moe

#endif // MOE_LIB_CONVERSION_HOSTBUILDER_H
