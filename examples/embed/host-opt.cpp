//===- host-opt.cpp - A host's own tool, with the moe dialect in it -------===//

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "moe/Pipelines/Pipelines.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  mlir::moe::registerDialects(registry);
  mlir::moe::registerPasses();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "A host's optimizer\n", registry));
}
