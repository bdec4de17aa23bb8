//===- LayerSignature.cpp - What a layer takes and gives ------------------===//

#include "moe/Dialect/Moe/Transforms/LayerSignature.h"

#include "RowCounts.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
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

//===----------------------------------------------------------------------===//
// The signature
//===----------------------------------------------------------------------===//

/// Upstream cannot bufferize such a region, nor always canonicalize it.
static WalkResult refuseBranches(scf::ExecuteRegionOp op) {
  if (op.getRegion().hasOneBlock() &&
      isa<scf::YieldOp>(op.getRegion().front().back()))
    return WalkResult::advance();
  return op.emitOpError() << "in a layer must be one block that yields";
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
  if (module.walk(refuseBranches).wasInterrupted())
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
  bool isQuantized = isa<Float8E4M3FNType, Float8E8M0FNUType>(element) ||
                     element.isSignlessInteger(8);
  if (!isa<BFloat16Type, Float16Type, Float32Type>(element) &&
      !(isQuantized && tensor.hasStaticShape()) &&
      !element.isSignlessInteger(32) && !element.isSignlessInteger(64))
    return emitBadType("elements must be bf16, f16, f32, i32 or i64, or in a "
                       "weight f8E4M3FN, f8E8M0FNU or i8");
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

//===----------------------------------------------------------------------===//
// After moe-expose-buffers
//===----------------------------------------------------------------------===//

static SmallVector<func::FuncOp> getMarkedFunctions(ModuleOp module,
                                                    StringRef mark) {
  return llvm::filter_to_vector(
      module.getOps<func::FuncOp>(),
      [&](func::FuncOp function) { return function->hasAttr(mark); });
}

static bool takesBuffers(func::FuncOp function) {
  auto isBuffer = [](Type type) {
    auto memref = dyn_cast<MemRefType>(type);
    return memref && memref.getLayout().isIdentity() &&
           memref.getNumDynamicDims() ==
               (memref.getRank() > 0 && memref.isDynamicDim(0));
  };
  if (function.isExternal() || function.getNumResults() != 0 ||
      function.getNumArguments() < 2 ||
      !llvm::all_of(function.getArgumentTypes(), isBuffer))
    return false;
  Type byte = IntegerType::get(function.getContext(), 8);
  auto prepared = cast<MemRefType>(getPreparedArgument(function).getType());
  return prepared.hasStaticShape() && prepared.getElementType() == byte &&
         getWorkspaceArgument(function).getType() ==
             MemRefType::get({ShapedType::kDynamic}, byte) &&
         !getTokenArguments(function).empty();
}

FailureOr<func::FuncOp> moe::getForwardFunction(ModuleOp module) {
  SmallVector<func::FuncOp> functions =
      getMarkedFunctions(module, MoeDialect::kForwardAttr);
  if (functions.size() != 1)
    return emitError(module.getLoc())
           << "expected 1 function marked " << MoeDialect::kForwardAttr
           << " by moe-expose-buffers, but found " << functions.size();
  func::FuncOp function = functions.front();
  if (!takesBuffers(function))
    return emitError(function.getLoc())
           << "expected the signature that moe-expose-buffers gives, but found "
           << function.getFunctionType();
  return function;
}

func::FuncOp moe::getPrepareFunction(ModuleOp module) {
  SmallVector<func::FuncOp> functions =
      getMarkedFunctions(module, MoeDialect::kPrepareAttr);
  return functions.empty() ? func::FuncOp() : functions.front();
}

SmallVector<BlockArgument> moe::getTokenArguments(func::FuncOp function) {
  return llvm::filter_to_vector(function.getArguments().drop_back(),
                                hasDynamicRows);
}

Value moe::unifyTokenCount(func::FuncOp function) {
  SmallVector<BlockArgument> arguments = getTokenArguments(function);
  auto builder = OpBuilder::atBlockBegin(&function.front());
  auto count =
      memref::DimOp::create(builder, function.getLoc(), arguments.front(), 0);
  function.walk([&](memref::DimOp dim) {
    if (dim == count || dim.getConstantIndex() != 0 ||
        !llvm::is_contained(arguments, dim.getSource()))
      return;
    dim.replaceAllUsesWith(count.getResult());
    dim.erase();
  });
  return count;
}
