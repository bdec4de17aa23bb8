//===- MatmulGenerator.cpp - What the generators share --------------------===//

#include "moe/Dialect/MoeGPU/IR/MatmulGenerator.h"

#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace mlir;
using namespace mlir::moegpu;

bool moegpu::quantizesInput(moe::FormatAttr format, Operation *op) {
  TargetAttr target = TargetAttr::lookup(op);
  return format && format.quantizesInput() &&
         (!target || target.getGenerator().hasE4M3(target));
}

int moegpu::getInputGroup(MatmulOp op) {
  moe::FormatAttr format = op.getFormatAttr();
  return quantizesInput(format, op) ? std::min(format.getBlockColumns(),
                                               moe::FormatAttr::kMaxGroupSize)
                                    : 0;
}

llvm::Error moegpu::verifyBounds(ArrayRef<Bounded> values) {
  for (auto [name, value, unit, least, most] : values) {
    if (value < least || value > most)
      return llvm::createStringError(llvm::formatv(
          "{0} is {1}, but must be from {2} to {3}", name, value, least, most));
    if (value % unit != 0)
      return llvm::createStringError(llvm::formatv(
          "{0} is {1}, but must be a multiple of {2}", name, value, unit));
  }
  return llvm::Error::success();
}

llvm::Expected<Schedule> moegpu::fitStages(
    Schedule schedule, int most, TargetAttr target,
    function_ref<llvm::Expected<int>(const Schedule &)> countBytes) {
  // The system keeps 1 KiB for each block.
  constexpr int kReservedBytes = 1024, kFewestStages = 2;
  int fewest = schedule.stages ? schedule.stages : kFewestStages;
  if (schedule.stages == 0)
    schedule.stages = most;
  for (;; --schedule.stages) {
    llvm::Expected<int> bytes = countBytes(schedule);
    if (!bytes)
      return bytes.takeError();
    int room = (target.getSharedBytes() + kReservedBytes) / schedule.blocks -
               kReservedBytes;
    if (*bytes <= room)
      return schedule;
    if (schedule.stages == fewest)
      return llvm::createStringError(llvm::formatv(
          "{0} stages take {1} bytes of shared memory, but a block has {2}",
          fewest, *bytes, room));
  }
}

double moegpu::overlap(double a, double b) {
  constexpr double kSharpness = 4;
  return std::pow(std::pow(a, kSharpness) + std::pow(b, kSharpness),
                  1 / kSharpness);
}
