//===- TasksToRuntime.cpp - Parallel loops as calls of moeParallelFor -----===//

#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/FunctionCallUtils.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SCF/Transforms/Transforms.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"
#include "moe/Conversion/Passes.h"

namespace mlir::moe {
#define GEN_PASS_DEF_CONVERTTASKSTORUNTIME
#include "moe/Conversion/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;

/// The casts cancel once both sides are in the LLVM dialect.
static Value castTo(ImplicitLocOpBuilder &b, Type type, Value value) {
  if (value.getType() == type)
    return value;
  return UnrealizedConversionCastOp::create(b, type, value).getResult(0);
}

namespace {

/// What the body of a loop uses from outside.
struct Captures {
  /// The task repeats these, so that they stay visible to the optimiser.
  SmallVector<Operation *> constants;
  /// These travel in a struct of type `type`.
  SmallVector<Value> values;
  LLVM::LLVMStructType type;
};

} // namespace

/// Makes the body of `loop` compute its indices from one task number, which
/// takes the place of the first index. Returns the number of tasks.
static Value numberTasks(scf::ForallOp loop) {
  ImplicitLocOpBuilder b(loop.getLoc(), loop);
  SmallVector<Value> lower = loop.getLowerBound(b);
  SmallVector<Value> upper = loop.getUpperBound(b);
  SmallVector<Value> steps = loop.getStep(b);
  Value zero = arith::ConstantIndexOp::create(b, 0);
  Value total = arith::ConstantIndexOp::create(b, 1);
  SmallVector<Value> counts;
  for (auto [begin, end, step] : llvm::zip_equal(lower, upper, steps)) {
    Value length = b.createOrFold<arith::MaxSIOp>(
        b.createOrFold<arith::SubIOp>(end, begin), zero);
    counts.push_back(b.createOrFold<arith::CeilDivUIOp>(length, step));
    total = b.createOrFold<arith::MulIOp>(total, counts.back());
  }
  total = arith::IndexCastOp::create(b, b.getI64Type(), total);

  b.setInsertionPointToStart(loop.getBody());
  auto positions = affine::AffineDelinearizeIndexOp::create(
      b, loop.getInductionVar(0), counts);
  for (auto [index, position, begin, step] : llvm::zip_equal(
           loop.getInductionVars(), positions.getResults(), lower, steps)) {
    Value offset = b.createOrFold<arith::MulIOp>(position, step);
    index.replaceAllUsesExcept(b.createOrFold<arith::AddIOp>(begin, offset),
                               positions);
  }
  return total;
}

static FailureOr<Captures> findCaptures(scf::ForallOp loop) {
  SetVector<Value> used;
  getUsedValuesDefinedAbove(loop.getRegion(), used);
  LLVMTypeConverter converter(loop.getContext());
  Captures captures;
  SmallVector<Type> fields;
  for (Value value : used) {
    Operation *definition = value.getDefiningOp();
    if (definition && definition->hasTrait<OpTrait::ConstantLike>()) {
      captures.constants.push_back(definition);
      continue;
    }
    fields.push_back(converter.convertType(value.getType()));
    if (!fields.back())
      return loop.emitOpError() << "uses a value of type " << value.getType()
                                << ", which cannot be passed to a task";
    captures.values.push_back(value);
  }
  captures.type = LLVM::LLVMStructType::getLiteral(loop.getContext(), fields);
  return captures;
}

/// Builds `void task(int64_t index, void *captures)` from the loop's body.
static LLVM::LLVMFuncOp createTask(scf::ForallOp loop, const Captures &captures,
                                   StringRef name) {
  ImplicitLocOpBuilder b(loop.getLoc(), loop.getContext());
  auto type = LLVM::LLVMFunctionType::get(
      b.getType<LLVM::LLVMVoidType>(),
      {b.getI64Type(), b.getType<LLVM::LLVMPointerType>()});
  auto task = LLVM::LLVMFuncOp::create(b, name, type, LLVM::Linkage::Internal);
  b.setInsertionPointToStart(task.addEntryBlock(b));

  IRMapping mapping;
  for (Operation *constant : captures.constants)
    b.clone(*constant, mapping);
  Value packed = LLVM::LoadOp::create(b, captures.type, task.getArgument(1));
  for (auto [position, value] : llvm::enumerate(captures.values)) {
    Value field = LLVM::ExtractValueOp::create(b, packed, position);
    mapping.map(value, castTo(b, value.getType(), field));
  }

  Value number =
      arith::IndexCastOp::create(b, b.getIndexType(), task.getArgument(0));
  mapping.map(loop.getInductionVar(0), number);
  for (Operation &op : loop.getBody()->without_terminator())
    b.clone(op, mapping);
  LLVM::ReturnOp::create(b, ValueRange());
  return task;
}

/// Returns a pointer to the captured values, on the stack of `function`.
static Value packCaptures(ImplicitLocOpBuilder &b, FunctionOpInterface function,
                          const Captures &captures) {
  Value packed = LLVM::PoisonOp::create(b, captures.type);
  for (auto [position, value] : llvm::enumerate(captures.values)) {
    Value field = castTo(b, captures.type.getBody()[position], value);
    packed = LLVM::InsertValueOp::create(b, packed, field, position);
  }
  // In the entry block, so that an enclosing loop does not grow the stack.
  auto entry =
      ImplicitLocOpBuilder::atBlockBegin(b.getLoc(), &function.front());
  Value one = LLVM::ConstantOp::create(entry, b.getI64Type(), 1);
  Value slot = LLVM::AllocaOp::create(entry, b.getType<LLVM::LLVMPointerType>(),
                                      captures.type, one);
  LLVM::StoreOp::create(b, packed, slot);
  return slot;
}

static LogicalResult outline(scf::ForallOp loop, SymbolTable &symbols) {
  Value numTasks = numberTasks(loop);
  FailureOr<Captures> captures = findCaptures(loop);
  if (failed(captures))
    return failure();

  ImplicitLocOpBuilder b(loop.getLoc(), loop);
  Type pointer = b.getType<LLVM::LLVMPointerType>();
  FailureOr<LLVM::LLVMFuncOp> parallelFor = LLVM::lookupOrCreateFn(
      b, symbols.getOp(), "moeParallelFor", {b.getI64Type(), pointer, pointer},
      b.getType<LLVM::LLVMVoidType>());
  if (failed(parallelFor))
    return failure();

  auto function = loop->getParentOfType<FunctionOpInterface>();
  LLVM::LLVMFuncOp task = createTask(loop, *captures, "moeTask");
  symbols.insert(task);
  LLVM::CallOp::create(b, *parallelFor,
                       ValueRange{numTasks, LLVM::AddressOfOp::create(b, task),
                                  packCaptures(b, function, *captures)});
  loop.erase();
  return success();
}

namespace {
struct ConvertTasksToRuntime
    : moe::impl::ConvertTasksToRuntimeBase<ConvertTasksToRuntime> {
  void runOnOperation() override {
    // Inner loops come first, and become part of their outermost loop's task.
    SmallVector<scf::ForallOp> loops;
    getOperation().walk([&](scf::ForallOp loop) {
      if (loop.getOutputs().empty() && loop.getRank() > 0 &&
          loop->getParentOfType<FunctionOpInterface>())
        loops.push_back(loop);
    });
    IRRewriter rewriter(&getContext());
    SymbolTable symbols(getOperation());
    for (scf::ForallOp loop : loops)
      if (failed(loop->getParentOfType<scf::ForallOp>()
                     ? scf::forallToForLoop(rewriter, loop)
                     : outline(loop, symbols)))
        return signalPassFailure();
  }
};
} // namespace
