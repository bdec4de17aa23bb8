//===- MoeGPUDialect.cpp - The moe_gpu dialect, its types and attributes --===//

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"
#include "llvm/ADT/TypeSwitch.h"

#include <climits>
#include <numeric>

using namespace mlir;
using namespace mlir::moegpu;

#include "moe/Dialect/MoeGPU/IR/MoeGPUDialect.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "moe/Dialect/MoeGPU/IR/MoeGPUAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "moe/Dialect/MoeGPU/IR/MoeGPUTypes.cpp.inc"

namespace {
/// A ring's type is long, and nearly every tile op prints it.
struct MoeGPUAsmInterface : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Type type, raw_ostream &os) const final {
    if (!isa<RingType>(type))
      return AliasResult::NoAlias;
    os << "ring";
    return AliasResult::FinalAlias;
  }
};
} // namespace

void MoeGPUDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "moe/Dialect/MoeGPU/IR/MoeGPUAttrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "moe/Dialect/MoeGPU/IR/MoeGPUTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "moe/Dialect/MoeGPU/IR/MoeGPUOps.cpp.inc"
      >();
  addInterfaces<MoeGPUAsmInterface>();
}

namespace {
struct Bounded {
  StringRef name;
  int value, unit, least, most;
};
} // namespace

static LogicalResult verifyBounds(function_ref<InFlightDiagnostic()> emitError,
                                  ArrayRef<Bounded> values) {
  for (auto [name, value, unit, least, most] : values) {
    if (value < least || value > most)
      return emitError() << name << " is " << value << ", but must be from "
                         << least << " to " << most;
    if (value % unit != 0)
      return emitError() << name << " is " << value
                         << ", but must be a multiple of " << unit;
  }
  return success();
}

LogicalResult ScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                   int rows, int step, int slab, int depth,
                                   int stages, int consumers, bool alternate,
                                   bool paired, bool twin, int blocks, int band,
                                   bool, bool upright) {
  if (failed(verifyBounds(
          emitError, {Bounded{"step", step, kMinTileRows, kMinTileRows,
                              upright ? kMmaWeightRows : 2 * kMinTileRows},
                      Bounded{"rows", rows, step, step, kMmaMaxRows},
                      Bounded{"slab", slab, kMmaWeightRows, kMmaWeightRows,
                              2 * kMmaWeightRows},
                      Bounded{"depth", depth, kLineElements, kLineElements,
                              8 * kLineElements},
                      Bounded{"stages", stages, 1, 2, 32},
                      Bounded{"consumers", consumers, 1, alternate ? 2 : 1, 2},
                      Bounded{"blocks", blocks, 1, 1, consumers == 1 ? 4 : 2},
                      Bounded{"band", band, 1, 1, 256}})))
    return failure();
  if (upright && (rows != 2 * kMmaWeightRows || slab != rows ||
                  consumers != 2 || alternate))
    return emitError() << "an upright tile has 128 rows, and a slab of 128 for "
                          "each of two consumers that do not alternate";
  if (paired && twin)
    return emitError() << "a block is either paired or a twin, not both";
  if (int sums = rows * slab / kWarpgroupSize; sums > kMaxSumsPerThread)
    return emitError() << "a tile's sums take " << sums
                       << " registers, but a thread can spare "
                       << kMaxSumsPerThread;
  return success();
}

LogicalResult
QuantizationAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                         Type element, int64_t width, int group, bool) {
  if (!element.isBF16() && !element.isF16())
    return emitError() << "quantises " << element << ", not bf16 or f16";
  if (width < 1 || width % kVectorElements != 0)
    return emitError() << "the width is " << width
                       << ", but must be a multiple of " << kVectorElements;
  if (group < kMmaDepthBytes || kLineBytes % group != 0)
    return emitError() << "a group has " << group
                       << " values, not 32, 64 or 128";
  return success();
}

LogicalResult RingType::verify(function_ref<InFlightDiagnostic()> emitError,
                               Type element, ScheduleAttr, bool,
                               int stagedColumns, int team,
                               moe::FormatAttr format, bool, int slabScales,
                               int oddScaleBytes) {
  bool isScaled = format && format.quantizesInput();
  if (isScaled ? !isa<Float8E4M3FNType>(element)
               : !element.isBF16() && !element.isF16())
    return emitError() << "cannot multiply " << element << " by these weights";
  if (format && format.getBlockColumns() < moe::FormatAttr::kMinBlockColumns)
    return emitError() << "a block of " << format << " has too few columns";
  return verifyBounds(
      emitError,
      {Bounded{"staged_columns", stagedColumns, kFragmentSize, 0, kMmaMaxRows},
       Bounded{"team", team, 1, 1, 2},
       Bounded{"slab_scales", slabScales, 1, 0, kMmaMaxRows},
       Bounded{"odd_scale_bytes", oddScaleBytes, 1, 0,
               format && !isScaled ? INT_MAX : 0}});
}

LogicalResult
AccumulatorType::verify(function_ref<InFlightDiagnostic()> emitError, int slab,
                        int rows) {
  return verifyBounds(emitError, {Bounded{"slab", slab, kMmaWeightRows,
                                          kMmaWeightRows, 2 * kMmaWeightRows},
                                  Bounded{"rows", rows, kFragmentSize,
                                          kFragmentSize, kMmaMaxRows}});
}

int RingType::getGroup() const {
  int most = isScaled() ? kLineBytes : getSchedule().getDepth();
  return static_cast<int>(
      std::min<int64_t>(getFormat().getBlockColumns(), most));
}

int RingType::getScalesPerGroup() const {
  int scales = getSchedule().getRows() +
               getSchedule().getSlabsPerTile() * getSlabScales();
  return llvm::alignTo(scales, kVectorBytes / kScaleBytes);
}

int RingType::getWeightScaleBytes() const {
  return getFormat().getEncoding() == moe::Encoding::E2M1 ? 1 : kElementBytes;
}

int RingType::getOddScaleWords() const {
  int bytes = getGroupsPerStage() * getWeightScaleBytes();
  int alignment = std::gcd(std::gcd(bytes, getOddScaleBytes()), kWordBytes);
  return llvm::divideCeil(kWordBytes - alignment + bytes, kWordBytes);
}
