//===- OutlineLayers.cpp - From a host's moe ops to calls of libraries ----===//

#include "Caller.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "moe/Conversion/Passes.h"
#include "moe/Dialect/Moe/Analysis/LayerSignature.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Dialect/Moe/Transforms/HostLayers.h"
#include "moe/Support/Files.h"
#include "moe/Support/Outputs.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

namespace mlir::moe {
#define GEN_PASS_DEF_OUTLINELAYERSPASS
#include "moe/Conversion/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moe;

namespace {
/// What becomes one library.
struct Outlined {
  std::string name;
  OwningOpRef<ModuleOp> layer;
  func::FuncOp caller;
};
} // namespace

/// These names become symbols and files.
static LogicalResult verifyIdentifier(Location loc, StringRef option,
                                      StringRef name) {
  if (!name.empty() && !llvm::isDigit(name.front()) &&
      llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; }))
    return success();
  return emitError(loc) << option << " is '" << name
                        << "', but must be a C identifier";
}

/// Returns `prefix` and the first number with which no symbol begins.
static std::string chooseName(ModuleOp host, StringRef prefix) {
  for (int64_t number = 0;; ++number) {
    std::string name = (prefix + Twine(number)).str();
    if (llvm::none_of(host.getOps<SymbolOpInterface>(), [&](auto symbol) {
          auto taken = symbol->template getAttrOfType<StringAttr>(
              SymbolTable::getSymbolAttrName());
          return taken &&
                 (taken == name || taken.getValue().starts_with(name + "_"));
        }))
      return name;
  }
}

static LogicalResult writeLayers(Location loc, StringRef directory,
                                 ArrayRef<Outlined> layers) {
  if (std::error_code error = llvm::sys::fs::create_directories(directory))
    return emitError(loc) << directory
                          << ": cannot create: " << error.message();
  SmallVector<std::string> paths, texts;
  for (const Outlined &outlined : layers) {
    paths.push_back(joinPath(directory, outlined.name + ".mlir"));
    // With the host's locations, at which moe-compile then reports.
    llvm::raw_string_ostream stream(texts.emplace_back());
    outlined.layer.get().print(stream, OpPrintingFlags().enableDebugInfo());
  }
  SmallVector<FileContents> files;
  for (auto [path, text] : llvm::zip_equal(paths, texts))
    files.push_back({path, text});
  if (llvm::Error error = writeFiles(files))
    return emitError(loc, toString(std::move(error)));
  return success();
}

namespace {
struct OutlineLayersPass : moe::impl::OutlineLayersPassBase<OutlineLayersPass> {
  using Base::Base;

  /// Returns the function that calls `layer`'s library. Equal layers share one.
  FailureOr<func::FuncOp> getCaller(OwningOpRef<ModuleOp> layer,
                                    SmallVectorImpl<Outlined> &all) {
    for (const Outlined &earlier : all) {
      if (OperationEquivalence::isEquivalentTo(
              *earlier.layer, *layer, OperationEquivalence::IgnoreLocations))
        return earlier.caller;
    }
    FailureOr<LayerSignature> signature = LayerSignature::get(*layer);
    if (failed(signature))
      return failure();

    ModuleOp host = getOperation();
    std::string name = chooseName(host, prefix);
    func::FuncOp caller = buildCaller(host, *getLayerFunction(*layer),
                                      *signature, {name, stream, onError});
    all.push_back({name, std::move(layer), caller});
    return caller;
  }

  LogicalResult outline(ModuleOp host) {
    Location loc = host.getLoc();
    if (failed(verifyIdentifier(loc, "prefix", prefix)) ||
        (!stream.empty() && failed(verifyIdentifier(loc, "stream", stream))) ||
        (!onError.empty() &&
         failed(verifyIdentifier(loc, "on-error", onError))))
      return failure();

    SmallVector<Outlined> all;
    if (failed(walkHostLayers(host, [&](HostLayer &layer) {
          FailureOr<func::FuncOp> caller = getCaller(layer.extract(), all);
          if (failed(caller))
            return failure();
          OpBuilder builder(layer.ops.front());
          layer.replaceWith(
              func::CallOp::create(builder, layer.ops.front()->getLoc(),
                                   *caller, layer.inputs.getArrayRef())
                  .getResults());
          return success();
        })))
      return failure();

    for (Outlined &outlined : all) {
      outlined.layer->setName(outlined.name);
      outlined.layer.get()->setAttr(
          MoeDialect::kVersionAttr,
          Builder(host).getI64IntegerAttr(MoeDialect::kFormatVersion));
    }
    if (!directory.empty())
      return writeLayers(loc, directory, all);
    for (Outlined &outlined : all)
      host.push_back(outlined.layer.release());
    return success();
  }

  void runOnOperation() override {
    if (failed(outline(getOperation())))
      signalPassFailure();
  }
};
} // namespace
