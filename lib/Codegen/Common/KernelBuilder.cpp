//===- KernelBuilder.cpp - Building kernels in few words ------------------===//

#include "moe/Codegen/Common/KernelBuilder.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Dialect/MoeGPU/IR/Hardware.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::moegpu;

//===----------------------------------------------------------------------===//
// Int
//===----------------------------------------------------------------------===//

Value Int::Operand::get(KernelBuilder &b, Type type) const {
  if (!value)
    return b.constant(type, constant);
  if (isa<VectorType>(type) && !isa<VectorType>(value.getType()))
    return vector::BroadcastOp::create(b, type, value);
  return value;
}

Int Int::compare(Predicate predicate, Operand rhs) const {
  return {*b, arith::CmpIOp::create(*b, predicate, value,
                                    rhs.get(*b, value.getType()))};
}

Int Int::select(Int ifTrue, Operand ifFalse) const {
  return {*b, arith::SelectOp::create(*b, value, ifTrue,
                                      ifFalse.get(*b, ifTrue.value.getType()))};
}

Int Int::convert(Type type) const {
  return {*b, convertScalarToDtype(*b, b->getLoc(), value, type,
                                   /*isUnsignedCast=*/true)};
}

Int Int::toI32() const {
  if (value.getType().isIndex())
    return {*b, arith::IndexCastUIOp::create(*b, b->getI32Type(), value)};
  return convert(b->getI32Type());
}

Int Int::toI64() const {
  if (value.getType().isIndex())
    return {*b, arith::IndexCastUIOp::create(*b, b->getI64Type(), value)};
  return convert(b->getI64Type());
}

Int Int::toIndex() const {
  if (value.getType().isIndex())
    return *this;
  return {*b, arith::IndexCastUIOp::create(*b, b->getIndexType(), value)};
}

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

Int KernelBuilder::constant(Type type, int64_t value) {
  TypedAttr attr = getIntegerAttr(getElementTypeOrSelf(type), value);
  if (auto vector = dyn_cast<VectorType>(type))
    attr = SplatElementsAttr::get(vector, attr);
  return {*this, arith::ConstantOp::create(*this, attr)};
}

Value KernelBuilder::zero(Type type) {
  return arith::ConstantOp::create(*this, getZeroAttr(type));
}

void KernelBuilder::within(Grid part, function_ref<void()> body) {
  llvm::SaveAndRestore restore(grid, part);
  body();
}

/// Returns `own`, or else what `OpT` says of the launch.
template <typename OpT>
static Int askGrid(KernelBuilder &b, Value own) {
  return own ? b(own) : b(OpT::create(b, gpu::Dimension::x)).toI32();
}

Int KernelBuilder::threadId() {
  return askGrid<gpu::ThreadIdOp>(*this, grid.threadId);
}

Int KernelBuilder::blockId() {
  return askGrid<gpu::BlockIdOp>(*this, grid.blockId);
}

Int KernelBuilder::numBlocks() {
  return askGrid<gpu::GridDimOp>(*this, grid.numBlocks);
}

Int KernelBuilder::laneId() { return threadId() % kWarpSize; }

Int KernelBuilder::broadcast(Int value) {
  return {*this, gpu::ShuffleOp::create(*this, value, 0, kWarpSize,
                                        gpu::ShuffleMode::IDX)
                     .getShuffleResult()};
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

static SmallVector<Value> toIndices(ArrayRef<Int> indices) {
  return llvm::map_to_vector(indices,
                             [](Int index) { return Value(index.toIndex()); });
}

static llvm::Align getAlignment(VectorType type) {
  int64_t bytes = type.getNumElements() * type.getElementTypeBitWidth() / 8;
  return llvm::commonAlignment(llvm::Align(kVectorBytes), bytes);
}

Int KernelBuilder::rowCount(Value buffer) {
  return {*this, createOrFold<memref::DimOp>(buffer, 0)};
}

Value KernelBuilder::viewSharedWords(int64_t byte, int64_t count) {
  auto space = getAttr<gpu::AddressSpaceAttr>(gpu::AddressSpace::Workgroup);
  auto typeOf = [&](int64_t length, Type element) {
    return MemRefType::get(length, element, AffineMap(), space);
  };
  Value shared = gpu::DynamicSharedMemoryOp::create(
      *this, typeOf(ShapedType::kDynamic, getI8Type()));
  return memref::ViewOp::create(*this, typeOf(count, getI32Type()), shared,
                                index(byte), ValueRange());
}

Value KernelBuilder::load(Value buffer, ArrayRef<Int> indices) {
  return memref::LoadOp::create(*this, buffer, toIndices(indices));
}

void KernelBuilder::store(Value value, Value buffer, ArrayRef<Int> indices) {
  memref::StoreOp::create(*this, value, buffer, toIndices(indices));
}

Value KernelBuilder::loadVector(int64_t length, Value buffer,
                                ArrayRef<Int> indices) {
  auto type = VectorType::get(length, getElementTypeOrSelf(buffer));
  return vector::LoadOp::create(*this, type, buffer, toIndices(indices),
                                /*nontemporal=*/false, getAlignment(type));
}

void KernelBuilder::storeVector(Value vector, Value buffer,
                                ArrayRef<Int> indices) {
  vector::StoreOp::create(*this, vector, buffer, toIndices(indices),
                          /*nontemporal=*/false,
                          getAlignment(cast<VectorType>(vector.getType())));
}

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

void KernelBuilder::when(Value condition, function_ref<void()> then,
                         function_ref<void()> otherwise) {
  auto op = scf::IfOp::create(*this, condition, static_cast<bool>(otherwise));
  InsertionGuard guard(*this);
  setInsertionPoint(op.thenYield());
  then();
  if (!otherwise)
    return;
  setInsertionPoint(op.elseYield());
  otherwise();
}

Value KernelBuilder::whenOr(Value condition, function_ref<Value()> then,
                            Value otherwise) {
  return whenOr(condition, then, [&] { return otherwise; });
}

Value KernelBuilder::whenOr(Value condition, function_ref<Value()> then,
                            function_ref<Value()> otherwise) {
  // `this` is the builder that scf.if moves into its regions.
  return scf::IfOp::create(
             *this, condition,
             [&](OpBuilder &, Location) {
               scf::YieldOp::create(*this, then());
             },
             [&](OpBuilder &, Location) {
               scf::YieldOp::create(*this, otherwise());
             })
      .getResult(0);
}

void KernelBuilder::forEach(Int begin, Int::Operand end, Int::Operand step,
                            function_ref<void(Int)> body) {
  fold(begin, end, step, {}, [&](Int i, ValueRange) {
    body(i);
    return Values();
  });
}

KernelBuilder::Values
KernelBuilder::fold(Int begin, Int::Operand end, Int::Operand step,
                    ArrayRef<Value> initial,
                    function_ref<Values(Int, ValueRange)> body) {
  Type type = Value(begin).getType();
  Value upper = end.get(*this, type), stride = step.get(*this, type);
  auto loop = scf::ForOp::create(
      *this, begin, upper, stride, initial,
      [&](OpBuilder &, Location, Value i, ValueRange carried) {
        // `this` is the builder that scf.for has moved into its body.
        scf::YieldOp::create(*this, body({*this, i}, carried));
      },
      /*unsignedCmp=*/true);
  return loop.getResults();
}
