//===- HopperDialect.cpp - The hopper dialect and its types ---------------===//

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "moe/Dialect/Hopper/IR/Hopper.h"
#include "moe/Dialect/MoeGPU/IR/MatmulGenerator.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

#include <climits>
#include <numeric>

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::hopper;

#include "moe/Dialect/Hopper/IR/HopperDialect.cpp.inc"

/// `in_flight` is set by its keyword alone.
static ParseResult parseFlag(AsmParser &, bool &flag) {
  flag = true;
  return success();
}

static void printFlag(AsmPrinter &, bool) {}

#define GET_TYPEDEF_CLASSES
#include "moe/Dialect/Hopper/IR/HopperTypes.cpp.inc"

namespace {
/// A pipeline's type is long, and nearly every tile op prints it.
struct HopperAsmInterface : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Type type, raw_ostream &os) const final {
    if (!isa<PipelineType>(type))
      return AliasResult::NoAlias;
    os << "pipeline";
    return AliasResult::FinalAlias;
  }
};
} // namespace

void HopperDialect::initialize() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "moe/Dialect/Hopper/IR/HopperTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "moe/Dialect/Hopper/IR/HopperOps.cpp.inc"
      >();
  addInterfaces<HopperAsmInterface>();
}

MmaKind hopper::getMmaKind(moe::FormatAttr format) {
  if (!format)
    return MmaKind::Plain;
  return format.quantizesInput() ? MmaKind::Scaled : MmaKind::Packed;
}

static LogicalResult report(llvm::Error error,
                            function_ref<InFlightDiagnostic()> emitError) {
  return error ? emitError() << llvm::toString(std::move(error)) : success();
}

/// Users read these errors, so they name the keys of schedule files.
llvm::Error hopper::verifySchedule(const Schedule &schedule) {
  int rows = schedule.rows, step = schedule.step;
  int consumers = schedule.consumers;
  if (llvm::Error error = verifyBounds(
          {{"step", step, kMinTileRows, kMinTileRows,
            schedule.unswapped ? kMmaWeightRows : 2 * kMinTileRows},
           {"rows", rows, step, step, kMmaMaxRows},
           {"slab", schedule.subtileN, kMmaWeightRows, kMmaWeightRows,
            2 * kMmaWeightRows},
           {"depth", schedule.depth, kLineElements, kLineElements,
            8 * kLineElements},
           {"stages", schedule.stages, 1, 2, 32},
           {"consumers", consumers, 1, schedule.pingPong ? 2 : 1, 2},
           {"blocks", schedule.blocks, 1, 1, consumers == 1 ? 4 : 2},
           {"band", schedule.rasterGroup, 1, 1, 256}}))
    return error;
  if (schedule.unswapped &&
      (rows != 2 * kMmaWeightRows || schedule.subtileN != rows ||
       schedule.getSubtiles() != 2))
    return llvm::createStringError(
        "an upright tile has 128 rows, and a slab of 128 for each of two "
        "consumers that do not alternate");
  if (schedule.multicastsWeights && schedule.multicastsRows)
    return llvm::createStringError(
        "a block is either paired or a twin, not both");
  if (int sums = rows * schedule.subtileN / kWarpgroupSize;
      sums > kMaxSumsPerThread)
    return llvm::createStringError(llvm::formatv(
        "a tile's sums take {0} registers, but a thread can spare {1}", sums,
        kMaxSumsPerThread));
  return llvm::Error::success();
}

LogicalResult PipelineType::verify(function_ref<InFlightDiagnostic()> emitError,
                                   Type element, Schedule schedule, bool,
                                   int stagedColumns, int team,
                                   moe::FormatAttr format, bool,
                                   int subtileScales, int oddScaleBytes, bool,
                                   bool) {
  if (failed(report(verifySchedule(schedule), emitError)))
    return failure();
  MmaKind kind = getMmaKind(format);
  if (kind == MmaKind::Scaled ? !isa<Float8E4M3FNType>(element)
                              : !element.isBF16() && !element.isF16())
    return emitError() << "cannot multiply " << element << " by these weights";
  if (format &&
      format.getBlockColumns() < format.getTraits().getMinBlockColumns())
    return emitError() << "a block of " << format << " has too few columns";
  return report(
      verifyBounds(
          {{"staged_columns", stagedColumns, kFragmentSize, 0, kMmaMaxRows},
           {"team", team, 1, 1, 2},
           {"subtile_scales", subtileScales, 1, 0, kMmaMaxRows},
           {"odd_scale_bytes", oddScaleBytes, 1, 0,
            kind == MmaKind::Packed ? INT_MAX : 0}}),
      emitError);
}

LogicalResult
AccumulatorType::verify(function_ref<InFlightDiagnostic()> emitError,
                        int subtileN, int rows, bool) {
  return report(
      verifyBounds({{"the subtile's N", subtileN, kMmaWeightRows,
                     kMmaWeightRows, 2 * kMmaWeightRows},
                    {"rows", rows, kFragmentSize, kFragmentSize, kMmaMaxRows}}),
      emitError);
}

int PipelineType::getGroup() const {
  int most = isScaled() ? kLineBytes : getSchedule().depth;
  return static_cast<int>(
      std::min<int64_t>(getFormat().getBlockColumns(), most));
}

int PipelineType::getScalesPerGroup() const {
  int scales =
      getSchedule().rows + getSchedule().getSubtiles() * getSubtileScales();
  return llvm::alignTo(scales, kVectorBytes / kScaleBytes);
}

int PipelineType::getWeightScaleBytes() const {
  return getFormat().getScaleBytes(getElement());
}

int PipelineType::getOddScaleWords() const {
  int bytes = getGroupsPerStage() * getWeightScaleBytes();
  int alignment = std::gcd(std::gcd(bytes, getOddScaleBytes()), kWordBytes);
  return llvm::divideCeil(kWordBytes - alignment + bytes, kWordBytes);
}
