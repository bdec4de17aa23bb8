//===- LayerSignature.cpp - What a layer takes and gives ------------------===//

#include "moe/Dialect/Moe/Analysis/LayerSignature.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "moe/Dialect/Moe/Analysis/RowCounts.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;
using namespace mlir::moe;

/// Half of what 32 bits can index, which leaves the rest for padding.
constexpr int64_t kMaxExpertRows = int64_t{1} << 30;

/// Sizes within these limits add up without overflow at any token count.
constexpr uint64_t kMaxTokenBytes = uint64_t{1} << 28;
constexpr uint64_t kMaxTensorBytes = uint64_t{1} << 48;

int64_t LayerTensor::getBytes() const {
  uint64_t bytes = type.getElementTypeBitWidth() / 8;
  for (uint64_t size : type.getShape().drop_front(hasTokens()))
    bytes = llvm::SaturatingMultiply(bytes, size);
  return std::min<uint64_t>(bytes, INT64_MAX);
}

/// Upstream inlines a region of one block as if it had results to give, and
/// cannot bufferize an `scf.execute_region` of several.
static WalkResult verifyInlinable(Operation *op) {
  if (!isa<func::FuncOp, scf::ExecuteRegionOp>(op))
    return WalkResult::advance();
  Region &region = op->getRegion(0);
  if (region.hasOneBlock()
          ? isa<func::ReturnOp, scf::YieldOp>(region.front().back())
          : isa<func::FuncOp>(op))
    return WalkResult::advance();
  return op->emitOpError()
         << "in a layer must be one block that returns or yields";
}

FailureOr<func::FuncOp> moe::getLayerFunction(ModuleOp module) {
  auto functions = llvm::filter_to_vector(
      module.getOps<func::FuncOp>(),
      [](func::FuncOp function) { return function.isPublic(); });
  if (functions.size() != 1) {
    InFlightDiagnostic error = emitError(module.getLoc());
    error << "a layer has 1 public function, but this module has "
          << functions.size();
    for (func::FuncOp function : functions)
      error.attachNote(function.getLoc()) << "@" << function.getName();
    return error;
  }
  func::FuncOp function = functions.front();
  if (!function.getBody().hasOneBlock())
    return emitError(function.getLoc())
           << "a layer's function has 1 block, but this one has "
           << function.getBlocks().size();
  if (Operation &last = function.front().back(); !isa<func::ReturnOp>(last))
    return emitError(last.getLoc())
           << "a layer's function ends in 'func.return', but this one in '"
           << last.getName() << "'";
  if (module.walk(verifyInlinable).wasInterrupted())
    return failure();
  return function;
}

static FailureOr<RankedTensorType>
getTensorType(Location loc, const Twine &place, Type type) {
  auto emitBadType = [&](StringRef rule) -> LogicalResult {
    return emitError(loc) << place << " has type " << type << ", but " << rule;
  };
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || tensor.getEncoding())
    return emitBadType("a layer takes and returns dense, ranked tensors");
  Type element = tensor.getElementType();
  bool isQuantized = isa<Float8E4M3FNType, Float8E8M0FNUType>(element);
  if (!isa<BFloat16Type, Float16Type, Float32Type>(element) &&
      !(isQuantized && tensor.hasStaticShape()) &&
      !element.isSignlessInteger(8) && !element.isSignlessInteger(32) &&
      !element.isSignlessInteger(64))
    return emitBadType("elements must be bf16, f16, f32, i8, i32 or i64, or in "
                       "a weight f8E4M3FN or f8E8M0FNU");
  for (auto [dim, size] : llvm::enumerate(tensor.getShape())) {
    if (dim > 0 && ShapedType::isDynamic(size))
      return emitBadType("only the first dimension may be dynamic");
    if (size == 0)
      return emitBadType("static sizes must be positive");
  }
  return tensor;
}

/// Names go into JSON and into C strings.
static bool isText(StringRef name) {
  return llvm::json::isUTF8(name) && !name.contains('\0');
}

namespace {
/// An argument or a result as the function states it.
struct Port {
  bool isResult;
  unsigned index;
  Type type;
  DictionaryAttr attrs;
  Location loc;
};
} // namespace

static LogicalResult addTensor(LayerSignature &signature, const Port &port) {
  std::string place =
      (port.isResult ? "result " : "argument ") + std::to_string(port.index);
  FailureOr<RankedTensorType> type = getTensorType(port.loc, place, port.type);
  if (failed(type))
    return failure();

  LayerTensor tensor;
  tensor.type = *type;
  tensor.role = port.isResult        ? MoeRole::Output
                : tensor.hasTokens() ? MoeRole::Input
                                     : MoeRole::Weight;
  uint64_t maxBytes = tensor.hasTokens() ? kMaxTokenBytes : kMaxTensorBytes;
  if (static_cast<uint64_t>(tensor.getBytes()) > maxBytes)
    return emitError(port.loc)
           << place << " has type " << port.type << ", which is more than "
           << maxBytes << " bytes" << (tensor.hasTokens() ? " a token" : "");

  DictionaryAttr attrs =
      port.attrs ? port.attrs : DictionaryAttr::get(port.loc.getContext());
  bool isFirst = signature.getTensors(tensor.role).empty();
  if (auto name = attrs.getAs<StringAttr>(MoeDialect::kNameAttr))
    tensor.name = name.str();
  else if (isFirst && tensor.role != MoeRole::Weight)
    tensor.name = port.isResult ? "output" : "hidden_states";
  else
    tensor.name =
        (port.isResult ? "result" : "arg") + std::to_string(port.index);
  if (llvm::any_of(signature.tensors, [&](const LayerTensor &other) {
        return other.name == tensor.name;
      }))
    return emitError(port.loc) << place << " is named '" << tensor.name
                               << "', but that name is taken";

  tensor.source = WeightSource::get(attrs);
  if (!tensor.source.checkpoint.empty() && tensor.role != MoeRole::Weight)
    return emitError(port.loc)
           << place << " is an input, but " << MoeDialect::kCheckpointAttr
           << " is for weights";
  if (auto splits = attrs.getAs<ArrayAttr>(MoeDialect::kShardAttr))
    llvm::append_range(tensor.splits, splits.getAsRange<SplitAttr>());
  tensor.isPlacement = attrs.contains(MoeDialect::kPlacementAttr);
  tensor.isPartial = attrs.contains(MoeDialect::kPartialAttr);
  tensor.isSaved = attrs.contains(MoeDialect::kSavedAttr);
  if (auto divisor = attrs.getAs<FloatAttr>(MoeDialect::kDivisorAttr))
    tensor.divisor = divisor.getValue().convertToFloat();
  auto areText = [](auto &names) { return llvm::all_of(names, isText); };
  if (!isText(tensor.name) || !areText(tensor.source.checkpoint) ||
      !llvm::all_of(tensor.source.alternatives, areText))
    return emitError(port.loc)
           << "the names of " << place << " must be UTF-8 without zero bytes";

  signature.tensors.push_back(std::move(tensor));
  return success();
}

static int64_t getMaxTopK(ModuleOp module) {
  int64_t topK = 1;
  module.walk([&](Operation *op) {
    if (auto dispatch = dyn_cast<DispatchOp>(op))
      topK = std::max(topK, getWidth(dispatch.getIds()));
    else if (auto route = dyn_cast<RouteOp>(op))
      topK = std::max(topK, getWidth(route.getIds()));
  });
  return topK;
}

FailureOr<LayerSignature> LayerSignature::get(ModuleOp module) {
  FailureOr<func::FuncOp> function = getLayerFunction(module);
  if (failed(function))
    return failure();

  LayerSignature signature;
  for (BlockArgument argument : function->getArguments()) {
    unsigned index = argument.getArgNumber();
    if (failed(addTensor(signature,
                         {/*isResult=*/false, index, argument.getType(),
                          function->getArgAttrDict(index), argument.getLoc()})))
      return failure();
  }
  for (auto [index, type] : llvm::enumerate(function->getResultTypes())) {
    if (failed(addTensor(signature,
                         {/*isResult=*/true, static_cast<unsigned>(index), type,
                          function->getResultAttrDict(index),
                          function->getLoc()})))
      return failure();
  }
  if (signature.getTensors(MoeRole::Input).empty())
    return emitError(function->getLoc())
           << "a layer needs an input: an argument whose first dimension, the "
              "token count, is dynamic";
  if (signature.getTensors(MoeRole::Output).empty())
    return emitError(function->getLoc()) << "a layer needs a result";
  if (failed(RowCounts(*function).verifyResults(/*allowUnknown=*/true)))
    return failure();

  if (auto layer =
          (*function)->getAttrOfType<IntegerAttr>(MoeDialect::kLayerAttr))
    signature.layer = layer.getInt();
  signature.model = ModelSource::get((*function)->getAttrDictionary());
  signature.maxTokens = kMaxExpertRows / getMaxTopK(module);
  signature.mesh = MeshAttr::lookup(*function);
  // One rank's experts may get the tokens of all.
  if (signature.mesh && signature.mesh.splitsTokens())
    signature.maxTokens /= signature.mesh.getSize(Axis::All);
  return signature;
}
