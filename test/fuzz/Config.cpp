//===- Config.cpp - Any config.json gives a valid layer or a refusal ------===//

#include "Fuzzer.h"
#include "mlir/IR/MLIRContext.h"
#include "mlir/IR/Verifier.h"
#include "moe/Import/Import.h"

#include <memory>

using namespace mlir;

void fuzz(StringRef bytes) {
  // A context is slow to fill, but never frees a type.
  constexpr int kRunsPerContext = 2000;
  static std::unique_ptr<MLIRContext> context;
  static int runs = 0;
  if (runs++ % kRunsPerContext == 0)
    context = std::make_unique<MLIRContext>(MLIRContext::Threading::DISABLED);

  // The length chooses the options, so that every model's config is a seed.
  moe::ImportOptions options;
  options.routing = static_cast<moe::Routing>(bytes.size() % 3);
  if (size_t layer = bytes.size() / 3 % 8; layer < 3)
    options.layer = layer;

  std::string path = asFile(bytes);
  auto module = moe::importModel(*context, path, options);
  if (!module)
    return checkRefusal(module.takeError(), path);
  require(succeeded(verify(**module)), "an imported layer is valid");
}
