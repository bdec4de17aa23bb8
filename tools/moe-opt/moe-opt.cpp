//===- moe-opt.cpp - Runs passes, ours and upstream's, on a file ----------===//

#include "Driver.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "moe/Pipelines/Pipelines.h"

using namespace mlir;

int main(int argc, char **argv) {
  DialectRegistry registry;
  registerAllDialects(registry);
  registerAllExtensions(registry);
  moe::registerDialects(registry);
  registerAllPasses();
  moe::registerPasses();
  return moe::runOptDriver(argc, argv, registry);
}
