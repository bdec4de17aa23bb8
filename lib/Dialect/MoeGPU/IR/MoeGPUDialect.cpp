//===- MoeGPUDialect.cpp - The moe_gpu dialect, its types and attributes --===//

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"
#include "llvm/ADT/TypeSwitch.h"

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

LogicalResult ScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                   int rows, int step, int slab, int depth,
                                   int stages, int consumers, bool alternate,
                                   bool paired, bool twin, int blocks, int band,
                                   bool, bool upright) {
  struct Range {
    StringRef name;
    int value, unit, least, most;
  };
  for (auto [name, value, unit, least, most] :
       {Range{"step", step, kMinTileRows, kMinTileRows,
              upright ? kMmaWeightRows : 2 * kMinTileRows},
        Range{"rows", rows, step, step, kMmaMaxRows},
        Range{"slab", slab, kMmaWeightRows, kMmaWeightRows, 2 * kMmaWeightRows},
        Range{"depth", depth, kLineElements, kLineElements, 8 * kLineElements},
        Range{"stages", stages, 1, 2, 32},
        Range{"consumers", consumers, 1, alternate ? 2 : 1, 2},
        Range{"blocks", blocks, 1, 1, consumers == 1 ? 4 : 2},
        Range{"band", band, 1, 1, 256}}) {
    if (value < least || value > most)
      return emitError() << name << " is " << value << ", but must be from "
                         << least << " to " << most;
    if (value % unit != 0)
      return emitError() << name << " is " << value
                         << ", but must be a multiple of " << unit;
  }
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
