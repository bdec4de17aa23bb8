//===- Lowering.h - What the tile ops' lowerings share ----------*- C++ -*-===//

#ifndef MOE_LIB_CONVERSION_HOPPERTONVVM_LOWERING_H
#define MOE_LIB_CONVERSION_HOPPERTONVVM_LOWERING_H

#include "mlir/Transforms/DialectConversion.h"
#include "moe/Codegen/Common/AddressBuilder.h"
#include "moe/Dialect/Hopper/IR/SharedLayout.h"
#include "moe/Dialect/Hopper/Utils/Fragments.h"

namespace mlir::moegpu::hopper {

/// The `llvm.mlir.global` that names the block's dynamic shared memory.
constexpr StringLiteral kSharedMemoryName = "pipeline";

/// Carries a tile kernel's schedule until it is an `llvm.func`.
constexpr StringLiteral kScheduleAttr = "hopper.schedule";

/// A builder within one tile op's pattern.
class TileBuilder : public AddressBuilder {
public:
  TileBuilder(Location loc, ConversionPatternRewriter &rewriter)
      : AddressBuilder(loc, rewriter), rewriter(rewriter) {}

  /// Spins until the barrier's phase of the given parity has completed. On a
  /// new barrier, parity 1 counts as completed.
  /// With `acrossCluster`, other blocks signal it too.
  void wait(Value barrier, Int parity, bool acrossCluster = false);

  /// Loads from shared memory at an address that is aligned to the type.
  Value loadShared(VectorType type, Value pointer);

  /// Returns the number of this thread's consumer warpgroup.
  Int consumerId() { return warpId() / kWarpsPerGroup - 1; }

  /// Returns the number of this block within its cluster.
  Int clusterRank() {
    return (*this)(NVVM::ClusterId::create(*this, getI32Type()));
  }

  ConversionPatternRewriter &rewriter;
};

/// Addresses within a lowered pipeline.
class Pipeline {
public:
  Pipeline(TileBuilder &b, PipelineType type, Value base)
      : type(type), schedule(type.getSchedule()), layout(type), b(b),
        base(base) {}

  Value weightPanel(Int position, int panel);
  Value rowPanel(Int position, int panel);
  Value scales(Int position);
  /// One of the `e4m3` scales of a stage's group.
  Value scale(Int position, int64_t group, Int slot);
  /// A row's scales for the stage at `k` of an unswapped tile.
  Value rowScales(Int position, Int k, Int row);
  Value stagingBuffer(Int team, int parity);

  Value fullBarrier(Int position);
  Value emptyBarrier(Int position);
  Value turnBarrier(Int ordinal);
  Value queueEntry(Int ordinal);

  /// The parity of the number of laps before `position`.
  Int phase(Int position) { return position / schedule.stages % 2; }

  /// Returns where the scale of a stage's row lies among those of its group.
  /// The four that a thread needs for 16 rows are neighbours.
  static Int getRowScaleIndex(Int row) {
    return (row & ~14) + row % 8 / 2 * 4 + row / 8 % 2 * 2;
  }

  /// Returns the first byte of a packed weight row's scales that a stage needs.
  Int getWeightScaleByte(Int k);
  /// Returns how far that byte of a row of odd scales lies within its word.
  Int getScaleSkew(Int row, Int byte) {
    return (row * type.getOddScaleBytes() + byte) % kWordBytes;
  }

  const PipelineType type;
  const Schedule schedule;
  const SharedLayout layout;

private:
  Value stage(Int position);
  Value barrier(int offset, Int index);

  TileBuilder &b;
  Value base;
};

/// An accumulator becomes a struct of f32 for each 64 weight rows.
LLVM::LLVMStructType getFragmentsType(AccumulatorType type);

template <typename OpT>
using Operands = typename OpT::template GenericAdaptor<ArrayRef<ValueRange>>;

/// Returns the pipeline that `op` works on.
template <typename OpT>
Pipeline getPipeline(TileBuilder &b, OpT op, Operands<OpT> operands) {
  return {b, op.getPipeline().getType(), operands.getPipeline().front()};
}

/// What replaces an op's result, or nothing if it has none.
using Replacement = SmallVector<Value>;

/// Adds a pattern that replaces each `OpT` by what `lower` builds.
template <typename OpT>
void addLowering(RewritePatternSet &patterns, const TypeConverter &converter,
                 Replacement (*lower)(TileBuilder &, OpT, Operands<OpT>)) {
  using Function = decltype(lower);
  struct Pattern : OpConversionPattern<OpT> {
    Pattern(const TypeConverter &converter, MLIRContext *context,
            Function lower)
        : OpConversionPattern<OpT>(converter, context), lower(lower) {}

    LogicalResult
    matchAndRewrite(OpT op, Operands<OpT> operands,
                    ConversionPatternRewriter &rewriter) const final {
      TileBuilder b(op.getLoc(), rewriter);
      Replacement values = lower(b, op, operands);
      if (values.empty())
        rewriter.eraseOp(op);
      else
        rewriter.replaceOpWithMultiple(op, {values});
      return success();
    }

    Function lower;
  };
  patterns.add<Pattern>(converter, patterns.getContext(), lower);
}

void populateSynchronizationPatterns(RewritePatternSet &patterns,
                                     const TypeConverter &converter);
void populateLoadPatterns(RewritePatternSet &patterns,
                          const TypeConverter &converter);
void populateMmaPatterns(RewritePatternSet &patterns,
                         const TypeConverter &converter);
void populateScaledMmaPatterns(RewritePatternSet &patterns,
                               const TypeConverter &converter);
void populatePackedMmaPatterns(RewritePatternSet &patterns,
                               const TypeConverter &converter);
void populateStorePatterns(RewritePatternSet &patterns,
                           const TypeConverter &converter);

} // namespace mlir::moegpu::hopper

#endif // MOE_LIB_CONVERSION_HOPPERTONVVM_LOWERING_H
