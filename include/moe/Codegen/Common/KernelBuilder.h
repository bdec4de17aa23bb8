//===- KernelBuilder.h - Building kernels in few words ----------*- C++ -*-===//
//
// Kernels are mostly index arithmetic and control flow. These wrappers let the
// code that builds them read like the code that it builds.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_CODEGEN_COMMON_KERNELBUILDER_H
#define MOE_CODEGEN_COMMON_KERNELBUILDER_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Builders.h"
#include "moe/Dialect/MoeGPU/IR/Hardware.h"

namespace mlir::moegpu {

class KernelBuilder;

/// An unsigned integer or index in the IR. Its operators insert `arith` ops
/// wherever its builder stands.
class Int {
public:
  /// An `Int`, or a constant that takes the other operand's type.
  class Operand {
  public:
    Operand(Int value) : value(value) {}
    Operand(int64_t constant) : constant(constant) {}
    Value get(KernelBuilder &b, Type type) const;

  private:
    Value value;
    int64_t constant = 0;
  };

  Int(KernelBuilder &b, Value value) : b(&b), value(value) {}
  operator Value() const { return value; }

  Int operator+(Operand rhs) const { return apply<arith::AddIOp>(rhs); }
  Int operator-(Operand rhs) const { return apply<arith::SubIOp>(rhs); }
  Int operator*(Operand rhs) const { return apply<arith::MulIOp>(rhs); }
  Int operator/(Operand rhs) const { return apply<arith::DivUIOp>(rhs); }
  Int operator%(Operand rhs) const { return apply<arith::RemUIOp>(rhs); }
  Int operator&(Operand rhs) const { return apply<arith::AndIOp>(rhs); }
  Int operator|(Operand rhs) const { return apply<arith::OrIOp>(rhs); }
  Int operator^(Operand rhs) const { return apply<arith::XOrIOp>(rhs); }
  Int min(Operand rhs) const { return apply<arith::MinUIOp>(rhs); }
  Int max(Operand rhs) const { return apply<arith::MaxUIOp>(rhs); }
  Int ceilDiv(Operand rhs) const { return (*this + rhs - 1) / rhs; }

  Int operator==(Operand rhs) const { return compare(Predicate::eq, rhs); }
  Int operator!=(Operand rhs) const { return compare(Predicate::ne, rhs); }
  Int operator<(Operand rhs) const { return compare(Predicate::ult, rhs); }
  Int operator<=(Operand rhs) const { return compare(Predicate::ule, rhs); }
  Int operator>(Operand rhs) const { return compare(Predicate::ugt, rhs); }
  Int operator>=(Operand rhs) const { return compare(Predicate::uge, rhs); }

  /// Takes this as a condition.
  Int select(Int ifTrue, Operand ifFalse) const;

  Int toI32() const;
  Int toI64() const;
  Int toIndex() const;

private:
  using Predicate = arith::CmpIPredicate;

  template <typename OpT>
  Int apply(Operand rhs) const;
  Int compare(Predicate predicate, Operand rhs) const;
  Int convert(Type type) const;

  KernelBuilder *b;
  Value value;
};

class KernelBuilder : public ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  using Values = SmallVector<Value>;

  /// Wraps an integer value.
  Int operator()(Value value) { return {*this, value}; }

  /// Returns a constant integer, or a vector of them.
  Int constant(Type type, int64_t value);
  Int i32(int64_t value) { return constant(getI32Type(), value); }
  Int index(int64_t value) { return constant(getIndexType(), value); }
  Value zero(Type type);

  /// The part of a launch that one body has to itself. Null is the launch's
  /// own.
  struct Grid {
    Value threadId, blockId, numBlocks;
  };
  /// Inserts `body`, whose threads and blocks are numbered as in `part`.
  void within(Grid part, function_ref<void()> body);

  Int threadId();
  Int blockId();
  Int numBlocks();
  Int laneId();

  Int warpId() { return broadcast(threadId() / kWarpSize); }

  /// Returns lane 0's value. The compilers then know that it is uniform, which
  /// frees vector registers, and nothing else about it.
  Int broadcast(Int value);

  /// Returns a buffer's first dimension, as an index.
  Int rowCount(Value buffer);

  /// Returns `count` words of the block's shared memory, from a byte on.
  Value viewSharedWords(int64_t byte, int64_t count);

  Value load(Value buffer, ArrayRef<Int> indices);
  void store(Value value, Value buffer, ArrayRef<Int> indices);

  /// These take the access to be aligned to its size, or to the widest vector.
  Value loadVector(int64_t length, Value buffer, ArrayRef<Int> indices);
  void storeVector(Value vector, Value buffer, ArrayRef<Int> indices);

  void when(Value condition, function_ref<void()> then,
            function_ref<void()> otherwise = nullptr);

  /// Returns what `then` gives if the condition holds, without running it
  /// otherwise.
  Value whenOr(Value condition, function_ref<Value()> then, Value otherwise);
  Value whenOr(Value condition, function_ref<Value()> then,
               function_ref<Value()> otherwise);

  void forEach(Int begin, Int::Operand end, Int::Operand step,
               function_ref<void(Int)> body);

  /// A loop that carries values.
  Values fold(Int begin, Int::Operand end, Int::Operand step,
              ArrayRef<Value> initial,
              function_ref<Values(Int, ValueRange)> body);

private:
  Grid grid;
};

template <typename OpT>
Int Int::apply(Operand rhs) const {
  return {*b, OpT::create(*b, value, rhs.get(*b, value.getType()))};
}

} // namespace mlir::moegpu

#endif // MOE_CODEGEN_COMMON_KERNELBUILDER_H
