//===- Caller.cpp - A function on tensors that calls a library ------------===//
//
// There are two functions, and neither may be inlined. Tensors become buffers
// only in the outer one, and buffers pointers only in the inner one. So the
// host's passes always see a call that uses them, and neither overwrite nor
// free them too early.
//
//===----------------------------------------------------------------------===//

#include "Caller.h"

#include "../HostBuilder.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "moe-c/Runtime.h"
#include "moe/ABI/ForwardFunction.h"

#include <cstddef>
#include <pthread.h>

using namespace mlir;
using namespace mlir::moe;

namespace {
struct Field {
  size_t offset;
  Value value;
};

class CallerBuilder : HostBuilder {
public:
  CallerBuilder(func::FuncOp function, const CallSymbols &symbols)
      : HostBuilder(function), function(function), symbols(symbols) {}

  void buildOnTensors(const LayerSignature &signature);
  /// Its arguments are the tensors and the workspace.
  void buildOnBuffers(const LayerSignature &signature);

private:
  Value null() { return LLVM::ZeroOp::create(*this, pointerType()); }
  Type getWords(size_t bytes) {
    return LLVM::LLVMArrayType::get(getI64Type(), bytes / sizeof(int64_t));
  }
  Value compare(LLVM::ICmpPredicate predicate, Value a, Value b) {
    return LLVM::ICmpOp::create(*this, predicate, a, b);
  }
  Value callLibrary(StringRef name, ValueRange arguments, Type result) {
    return call((symbols.library + "_" + name).str(), arguments, result)
        .getResult();
  }

  /// Calls a function that the host may have declared or defined already.
  Value callHost(StringRef name, ValueRange arguments, Type result = {});

  /// Returns `step()` if `condition` holds, and otherwise `otherwise`.
  Value when(Value condition, function_ref<Value()> step, Value otherwise);
  /// Returns the status of `step` if `status` is a success.
  Value andThen(Value status, function_ref<Value()> step);

  Value allocateBuffer(MemRefType type, Value rows);
  Value getRows(Value buffer);
  Value getPointer(Value buffer);
  Value createStruct(size_t size, ArrayRef<Field> fields);

  Value defineZeroed(StringRef name, Type type, LLVM::Linkage linkage);
  std::pair<Value, Value> getStatusAndContext();
  void reportFailure(Value status);

  func::FuncOp function;
  CallSymbols symbols;
};
} // namespace

static func::FuncOp addFunction(ModuleOp host, Location loc, const Twine &name,
                                FunctionType type) {
  auto builder = OpBuilder::atBlockEnd(host.getBody());
  auto function = func::FuncOp::create(builder, loc, name.str(), type);
  function.setPrivate();
  function.setNoInline(true);
  function.addEntryBlock();
  return function;
}

Value CallerBuilder::callHost(StringRef name, ValueRange arguments,
                              Type result) {
  auto host = function->getParentOfType<ModuleOp>();
  if (!host.lookupSymbol<func::FuncOp>(name))
    return call(name, arguments, result).getResult();
  auto call = func::CallOp::create(
      *this, name, result ? TypeRange(result) : TypeRange(), arguments);
  return result ? call.getResult(0) : Value();
}

Value CallerBuilder::when(Value condition, function_ref<Value()> step,
                          Value otherwise) {
  auto branch = scf::IfOp::create(*this, otherwise.getType(), condition,
                                  /*withElseRegion=*/true);
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(*this, step());
  setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(*this, otherwise);
  return branch.getResult(0);
}

Value CallerBuilder::andThen(Value status, function_ref<Value()> step) {
  return when(
      compare(LLVM::ICmpPredicate::eq, status, integer(32, MOE_SUCCESS)), step,
      status);
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

Value CallerBuilder::allocateBuffer(MemRefType type, Value rows) {
  SmallVector<Value> sizes;
  if (!type.hasStaticShape())
    sizes.push_back(arith::IndexCastOp::create(*this, getIndexType(), rows));
  return memref::AllocOp::create(*this, type, sizes,
                                 getI64IntegerAttr(MOE_ALIGNMENT));
}

Value CallerBuilder::getRows(Value buffer) {
  return arith::IndexCastOp::create(
      *this, getI64Type(), memref::DimOp::create(*this, buffer, 0).getResult());
}

Value CallerBuilder::getPointer(Value buffer) {
  Value address = memref::ExtractAlignedPointerAsIndexOp::create(*this, buffer);
  return LLVM::IntToPtrOp::create(
      *this, pointerType(),
      arith::IndexCastOp::create(*this, getI64Type(), address).getResult());
}

/// Returns a struct of the interface: its size, `fields`, and otherwise zeros.
Value CallerBuilder::createStruct(size_t size, ArrayRef<Field> fields) {
  Type type = getWords(size);
  Value memory = allocate(type);
  LLVM::StoreOp::create(*this, LLVM::ZeroOp::create(*this, type), memory);
  LLVM::StoreOp::create(*this, integer(64, size), memory);
  for (const Field &field : fields)
    LLVM::StoreOp::create(
        *this, field.value,
        LLVM::GEPOp::create(*this, pointerType(), getI8Type(), memory,
                            LLVM::GEPArg(static_cast<int32_t>(field.offset))));
  return memory;
}

//===----------------------------------------------------------------------===//
// The context and errors
//===----------------------------------------------------------------------===//

Value CallerBuilder::defineZeroed(StringRef name, Type type,
                                  LLVM::Linkage linkage) {
  LLVM::GlobalOp global;
  {
    InsertionGuard guard(*this);
    setInsertionPoint(function);
    global = LLVM::GlobalOp::create(*this, type, /*isConstant=*/false, linkage,
                                    (symbols.library + "_" + name).str(),
                                    Attribute());
    createBlock(&global.getInitializerRegion());
    LLVM::ReturnOp::create(*this,
                           LLVM::ZeroOp::create(*this, type).getResult());
  }
  return LLVM::AddressOfOp::create(*this, global);
}

/// Creates the context in the first call, unless the host has. It takes a lock
/// since buffer deallocation refuses a function that has atomic ops.
std::pair<Value, Value> CallerBuilder::getStatusAndContext() {
  // Zeros are an unlocked mutex.
  Value mutex = defineZeroed("mutex", getWords(sizeof(pthread_mutex_t)),
                             LLVM::Linkage::Private);
  Value address =
      defineZeroed("context", pointerType(), LLVM::Linkage::External);
  auto load = [&]() -> Value {
    return LLVM::LoadOp::create(*this, pointerType(), address);
  };
  callHost("pthread_mutex_lock", mutex, getI32Type());
  Value status = when(
      compare(LLVM::ICmpPredicate::eq, load(), null()),
      [&] { return callLibrary("create", {null(), address}, getI32Type()); },
      integer(32, MOE_SUCCESS));
  Value context = load();
  callHost("pthread_mutex_unlock", mutex, getI32Type());
  return {status, context};
}

/// Tells the host. If it has no function for that, nothing could keep it from
/// using the unwritten results, so this prints the reason and exits.
void CallerBuilder::reportFailure(Value status) {
  auto branch = scf::IfOp::create(
      *this, compare(LLVM::ICmpPredicate::ne, status, integer(32, MOE_SUCCESS)),
      /*withElseRegion=*/false);
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  Value message = callLibrary("last_error", {}, pointerType());
  if (!symbols.onError.empty()) {
    callHost(symbols.onError, {status, message});
    return;
  }
  Value stream = integer(32, /*standard error*/ 2);
  Value length = callHost("strlen", message, getI64Type());
  callHost("write", {stream, message, length}, getI64Type());
  callHost("write", {stream, spill(integer(8, '\n')), integer(64, 1)},
           getI64Type());
  callHost("exit", integer(32, 1));
}

//===----------------------------------------------------------------------===//
// The call
//===----------------------------------------------------------------------===//

void CallerBuilder::buildOnBuffers(const LayerSignature &signature) {
  ValueRange buffers = function.getArguments();
  Value workspace = getWorkspaceArgument(function);
  auto getPointers = [&](MoeRole role) {
    SmallVector<Value> pointers;
    for (auto [tensor, buffer] : llvm::zip(signature.tensors, buffers))
      if (tensor.role == role)
        pointers.push_back(getPointer(buffer));
    return pointers.empty() ? null() : spill(pointers);
  };
  Value weights = getPointers(MoeRole::Weight);
  Value stream = symbols.stream.empty()
                     ? null()
                     : callHost(symbols.stream, {}, pointerType());

  Value forwardArgs = createStruct(
      sizeof(MoeForwardArgs),
      {{offsetof(MoeForwardArgs, num_tokens),
        getRows(getTokenArguments(function).front())},
       {offsetof(MoeForwardArgs, inputs), getPointers(MoeRole::Input)},
       {offsetof(MoeForwardArgs, weights), weights},
       {offsetof(MoeForwardArgs, outputs), getPointers(MoeRole::Output)},
       {offsetof(MoeForwardArgs, workspace), getPointer(workspace)},
       {offsetof(MoeForwardArgs, workspace_size), getRows(workspace)},
       {offsetof(MoeForwardArgs, stream), stream}});

  Value status, context;
  std::tie(status, context) = getStatusAndContext();
  status = andThen(status, [&] {
    return callLibrary("forward", {context, forwardArgs}, getI32Type());
  });
  reportFailure(status);
  func::ReturnOp::create(*this);
}

void CallerBuilder::buildOnTensors(const LayerSignature &signature) {
  // The arguments come first, and so the token count is known in time.
  SmallVector<Value> buffers;
  Value tokens;
  for (auto [index, tensor] : llvm::enumerate(signature.tensors)) {
    auto type =
        MemRefType::get(tensor.type.getShape(), tensor.type.getElementType());
    if (tensor.role == MoeRole::Output)
      buffers.push_back(allocateBuffer(type, tokens));
    else
      buffers.push_back(bufferization::ToBufferOp::create(
          *this, type, function.getArgument(index), /*read_only=*/true));
    if (!tokens && tensor.role == MoeRole::Input)
      tokens = getRows(buffers.back());
  }
  SmallVector<Value> outputs(
      ArrayRef(buffers).take_back(function.getNumResults()));

  // A token count that is refused here leaves the size 0, and is refused again.
  Value workspaceSize = spill(integer(64, 0));
  callLibrary("workspace_size", {tokens, workspaceSize}, getI32Type());
  auto bytes = MemRefType::get({ShapedType::kDynamic}, getI8Type());
  buffers.push_back(allocateBuffer(
      bytes, LLVM::LoadOp::create(*this, getI64Type(), workspaceSize)));

  func::FuncOp runner = addFunction(function->getParentOfType<ModuleOp>(),
                                    getLoc(), symbols.library + "_run",
                                    getFunctionType(ValueRange(buffers), {}));
  CallerBuilder(runner, symbols).buildOnBuffers(signature);
  func::CallOp::create(*this, runner, buffers);

  SmallVector<Value> results;
  for (auto [type, buffer] :
       llvm::zip_equal(function.getResultTypes(), outputs))
    results.push_back(bufferization::ToTensorOp::create(
        *this, type, buffer, /*restrict=*/true, /*writable=*/true));
  func::ReturnOp::create(*this, results);
}

func::FuncOp moe::buildCaller(ModuleOp host, func::FuncOp layer,
                              const LayerSignature &signature,
                              const CallSymbols &symbols) {
  func::FuncOp caller = addFunction(
      host, layer.getLoc(), symbols.library + "_call", layer.getFunctionType());
  CallerBuilder(caller, symbols).buildOnTensors(signature);
  return caller;
}
