//===- Schedule.h - How a matmul is cut into tiles --------------*- C++ -*-===//

#ifndef MOE_DIALECT_MOEGPU_IR_SCHEDULE_H
#define MOE_DIALECT_MOEGPU_IR_SCHEDULE_H

#include "mlir/IR/OpImplementation.h"

#include <variant>

namespace mlir::moegpu {

/// These bound the rows of any schedule's tiles, and so the number of tiles.
constexpr int kMinTileRows = 16;
constexpr int kMaxTileRows = 256;

/// The configuration of a GEMM kernel. No field changes a bit of the result.
/// The target's `MatmulGenerator` says which combinations it can build.
struct Schedule {
  /// A field, and its name in schedule files and in the IR.
  struct Key {
    bool isFlag() const {
      return std::holds_alternative<bool Schedule::*>(field);
    }

    StringLiteral name;
    std::variant<int Schedule::*, bool Schedule::*> field;
  };
  /// Returns null if no key has that name.
  static const Key *findKey(StringRef name);
  static std::string listKeys();

  int get(const Key &key) const;
  void set(const Key &key, int value);

  /// Calls `visit` with the name and the text of each field that is not at its
  /// default.
  void forEachSetting(function_ref<void(StringRef, StringRef)> visit) const;

  static FailureOr<Schedule> parse(AsmParser &parser);
  void print(AsmPrinter &printer) const;

  bool operator==(const Schedule &other) const;
  bool operator!=(const Schedule &other) const { return !(*this == other); }

  /// The number of consumers that work on one tile.
  int getSubtiles() const { return pingPong ? 1 : consumers; }
  /// The tile's N.
  int getWeightRows() const { return subtileN * getSubtiles(); }

  int getRowTilesPerCluster() const { return multicastsWeights ? 2 : 1; }
  int getColumnTilesPerCluster() const { return multicastsRows ? 2 : 1; }
  int getCluster() const {
    return getRowTilesPerCluster() * getColumnTilesPerCluster();
  }

  /// The tile's M: its most activation rows.
  int rows = 0;
  /// A ragged tile's rows are rounded up to this.
  int step = kMinTileRows;
  /// The weight rows of a *subtile*, which is one consumer's part of a tile.
  int subtileN = 64;
  /// The tile's K: the elements in one stage of the pipeline.
  int depth = 64;
  /// The stages of the shared-memory pipeline. Zero asks for as many as fit.
  int stages = 0;
  /// The groups of warps that multiply.
  int consumers = 1;
  /// The blocks that share a multiprocessor.
  int blocks = 1;
  /// The most row tiles that pass over an expert's weights together, so as to
  /// meet them in L2.
  int rasterGroup = 16;
  /// Consumers take tiles in turn, which hides one's epilogue behind the
  /// other's main loop.
  bool pingPong = false;
  /// A cluster of two blocks shares its weights, or its activation rows. Each
  /// block loads half of them for both.
  bool multicastsWeights = false;
  bool multicastsRows = false;
  /// Weights are read once, so L2 evicts them first.
  bool streaming = false;
  /// The activations are the tensor cores' A operand. Usually A and B are
  /// swapped, since only B's size is flexible.
  bool unswapped = false;
  /// A kernel of its own gathers the rows first.
  bool copiesRows = false;
};

// NOLINTNEXTLINE(readability-identifier-naming): LLVM looks for this name.
llvm::hash_code hash_value(const Schedule &schedule);

} // namespace mlir::moegpu

#endif // MOE_DIALECT_MOEGPU_IR_SCHEDULE_H
