//===- Report.cpp - What a library does at each token count ---------------===//
//
// Nothing here knows how schedules were chosen. The host function is followed
// for a token count, as the library would run it.
//
//===----------------------------------------------------------------------===//

#include "Report.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "moe/ABI/ForwardFunction.h"
#include "moe/Dialect/MoeGPU/IR/MatmulGenerator.h"
#include "moe/Dialect/MoeGPU/Transforms/ScheduleFile.h"
#include "moe/Dialect/MoeGPU/Utils/MatmulProblem.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::moe;
using moegpu::MatmulProblem;

namespace {
/// Evaluates a host function's integers for one token count. All ranks have
/// that many tokens, and whatever only the device knows is at its largest.
class Call {
public:
  struct Launch {
    Operation *op;
    /// How often it runs, counting a last, smaller chunk as its share of one.
    double repeats;
  };

  explicit Call(int64_t tokens) : tokens(tokens) {}

  int64_t evaluate(Value value);
  int64_t countRows(Value buffer);
  /// Returns the kernels and collectives that `function` starts.
  SmallVector<Launch> trace(func::FuncOp function);

private:
  int64_t compute(OpResult result);
  Region &getTaken(scf::IfOp op) {
    return evaluate(op.getCondition()) ? op.getThenRegion()
                                       : op.getElseRegion();
  }
  void trace(Region &region, double repeats, SmallVectorImpl<Launch> &launches);

  int64_t tokens;
  DenseMap<Value, int64_t> known;
};
} // namespace

int64_t Call::evaluate(Value value) {
  if (auto result = dyn_cast<OpResult>(value)) {
    if (!known.contains(value))
      known.insert({value, compute(result)});
    return known.at(value);
  }
  // A loop is seen in its first round.
  scf::ForOp loop = scf::getForInductionVarOwner(value);
  return loop ? evaluate(loop.getLowerBound()) : tokens;
}

int64_t Call::compute(OpResult result) {
  Operation *op = result.getOwner();
  unsigned number = result.getResultNumber();
  if (auto dim = dyn_cast<memref::DimOp>(op))
    return countRows(dim.getSource());
  if (auto branch = dyn_cast<scf::IfOp>(op))
    return evaluate(getTaken(branch).front().back().getOperand(number));
  if (isa<RankTokensOp>(op))
    return tokens;
  if (isa<RankOp>(op))
    return 0;

  constexpr int64_t kUnknown = INT32_MAX;
  SmallVector<Attribute> operands;
  for (Value operand : op->getOperands()) {
    if (!operand.getType().isIntOrIndex())
      return kUnknown;
    operands.push_back(
        Builder(op).getIntegerAttr(operand.getType(), evaluate(operand)));
  }
  SmallVector<OpFoldResult> folded;
  if (failed(op->fold(operands, folded)) || folded.empty())
    return kUnknown;
  if (auto same = dyn_cast<Value>(folded[number]))
    return evaluate(same);
  return getConstantIntValue(folded[number]).value_or(kUnknown);
}

int64_t Call::countRows(Value buffer) {
  auto type = cast<ShapedType>(buffer.getType());
  if (!type.isDynamicDim(0))
    return type.getDimSize(0);
  if (auto view = buffer.getDefiningOp<memref::ViewOp>())
    return evaluate(view.getSizes().front());
  if (auto slice = buffer.getDefiningOp<memref::SubViewOp>())
    return evaluate(slice.getSizes().front());
  if (auto merged = buffer.getDefiningOp<memref::CollapseShapeOp>())
    return countRows(merged.getSrc()) *
           ShapedType::getNumElements(merged.getSrcType().getShape().slice(
               1, merged.getReassociationIndices().front().size() - 1));
  if (auto view = buffer.getDefiningOp<ViewLikeOpInterface>())
    return countRows(view.getViewSource());
  return tokens;
}

void Call::trace(Region &region, double repeats,
                 SmallVectorImpl<Launch> &launches) {
  for (Operation &op : region.getOps()) {
    if (auto branch = dyn_cast<scf::IfOp>(op)) {
      trace(getTaken(branch), repeats, launches);
    } else if (auto loop = dyn_cast<scf::ForOp>(op)) {
      double rounds = evaluate(loop.getUpperBound());
      rounds -= evaluate(loop.getLowerBound());
      rounds /= evaluate(loop.getStep());
      trace(loop.getRegion(), repeats * std::max(1.0, rounds), launches);
    } else if (isa<DestinationStyleOpInterface, moegpu::TogetherOp>(op)) {
      launches.push_back({&op, repeats});
    }
  }
}

SmallVector<Call::Launch> Call::trace(func::FuncOp function) {
  SmallVector<Launch> launches;
  trace(function.getBody(), 1, launches);
  return launches;
}

namespace {
class Report {
public:
  Report(func::FuncOp forward, const LayerSignature &signature)
      : forward(forward), signature(signature),
        target(moegpu::TargetAttr::lookup(forward)) {}

  std::string print();

private:
  SmallVector<Operation *> getOps(int64_t tokens);
  int64_t findEnd(int64_t first);
  int64_t getWorkspaceBytes(int64_t tokens);
  std::pair<double, double> getFloorAndEstimate(int64_t tokens);
  void printRange(raw_ostream &os, int64_t first, int64_t last);

  func::FuncOp forward;
  const LayerSignature &signature;
  moegpu::TargetAttr target;
};
} // namespace

SmallVector<Operation *> Report::getOps(int64_t tokens) {
  return llvm::map_to_vector(Call(tokens).trace(forward),
                             [](Call::Launch launch) { return launch.op; });
}

/// Returns the last count that launches the same ops as `first`.
int64_t Report::findEnd(int64_t first) {
  SmallVector<Operation *> ops = getOps(first);
  int64_t same = first, other = signature.maxTokens + 1;
  while (other - same > 1) {
    int64_t middle = same + std::min(same, (other - same) / 2);
    (getOps(middle) == ops ? same : other) = middle;
  }
  return same;
}

int64_t Report::getWorkspaceBytes(int64_t tokens) {
  auto function =
      forward->getParentOfType<ModuleOp>().lookupSymbol<func::FuncOp>(
          kWorkspaceSizeEntry);
  return Call(tokens).evaluate(function.front().back().getOperand(0));
}

/// The floor is the longer of moving the weights that are hit, the inputs and
/// the results once, and of doing the matmuls' arithmetic.
std::pair<double, double> Report::getFloorAndEstimate(int64_t tokens) {
  Call call(tokens);
  double estimate = 0;
  llvm::MapVector<Value, std::pair<moegpu::MatmulOp, double>> tokensByWeights;
  for (auto [op, repeats] : call.trace(forward)) {
    auto matmul = dyn_cast<moegpu::MatmulOp>(op);
    if (!matmul)
      continue;
    MatmulProblem problem(matmul);
    int64_t own = call.countRows(matmul.getOutput()) / problem.rowsPerToken;
    if (own > 0)
      estimate += repeats * target.getGenerator().estimateSeconds(
                                problem, *matmul.getSchedule(), own, target);
    auto &[user, total] = tokensByWeights[matmul.getWeights()];
    user = matmul;
    total += repeats * own;
  }

  double bytes = 0, tensorSeconds = 0;
  for (const LayerTensor &tensor : signature.tensors)
    if (tensor.hasTokens())
      bytes += static_cast<double>(tokens) * tensor.getBytes();
  for (auto [matmul, total] : llvm::make_second_range(tokensByWeights)) {
    MatmulProblem problem(matmul);
    bytes += problem.countWeightBytes(total);
    tensorSeconds += problem.getTensorSeconds(total, target);
  }
  return {std::max(bytes / target.getBytesPerSecond(), tensorSeconds),
          estimate};
}

static void printLaunch(raw_ostream &os, Operation *op) {
  TypeSwitch<Operation *>(op)
      .Case([&](moegpu::MatmulOp matmul) {
        os << "matmul " << moegpu::getMatmulName(matmul) << " {"
           << moegpu::printMembers(*matmul.getSchedule()) << "}";
      })
      .Case([&](CommunicateOp collective) {
        os << stringifyCollective(collective.getKind()) << " (collective)";
      })
      .Case([&](moegpu::TogetherOp together) {
        llvm::interleave(
            together.getKernelOps(),
            [&](Operation *inner) { printLaunch(os, inner); },
            [&] { os << " and "; });
      })
      .Default([&](Operation *) { os << op->getName().stripDialect(); });
}

void Report::printRange(raw_ostream &os, int64_t first, int64_t last) {
  os << "\n" << first;
  if (last > first)
    os << " to " << last;
  os << (last == 1 ? " token\n" : " tokens\n");
  for (Operation *op : getOps(first)) {
    os << "  kernel  ";
    printLaunch(os, op);
    os << (op->getParentOfType<scf::ForOp>() ? ", for each chunk\n" : "\n");
  }
  // The last range ends far beyond any batch.
  constexpr int64_t kLargeBatch = 32768;
  int64_t shown = std::min(last, std::max(kLargeBatch, 2 * first));
  for (int64_t tokens : {first, shown}) {
    auto [floor, estimate] = getFloorAndEstimate(tokens);
    os << llvm::formatv("  at {0}: workspace {1} bytes, floor {2:F1} us, "
                        "matmuls estimated at {3:F1} us\n",
                        tokens, getWorkspaceBytes(tokens), 1e6 * floor,
                        1e6 * estimate);
    if (first == shown)
      break;
  }
}

std::string Report::print() {
  std::string text;
  llvm::raw_string_ostream os(text);
  os << llvm::formatv("For {0} multiprocessors, {1} GB/s and {2} "
                      "TFLOP/s, with uniform routing\n",
                      target.getMultiprocessors(), target.getBandwidth(),
                      target.getTensorRate());
  if (signature.mesh)
    os << "For one rank, when each is given this many tokens\n";
  llvm::SetVector<Encoding> widened;
  forward.walk([&](moegpu::MatmulOp op) {
    FormatAttr format = op.getFormatAttr();
    if (format &&
        (format.getEncoding() == Encoding::NVFP4 ||
         format.quantizesInput() != moegpu::quantizesInput(format, op)))
      widened.insert(format.getEncoding());
  });
  for (Encoding encoding : widened)
    os << "On this target, " << stringifyEncoding(encoding)
       << " weights meet 16-bit activations\n";
  for (int64_t first = 1; first <= signature.maxTokens;) {
    int64_t last = findEnd(first);
    printRange(os, first, last);
    first = last + 1;
  }
  return text;
}

FailureOr<std::string> moe::printReport(ModuleOp module,
                                        const LayerSignature &signature) {
  FailureOr<func::FuncOp> forward = getForwardFunction(module);
  if (failed(forward))
    return failure();
  return Report(*forward, signature).print();
}
