//===- Operands.cpp - A layer's tensors, found in files -------------------===//

#include "Operands.h"

#include "moe/Support/Files.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/Support/MathExtras.h"

using namespace llvm;
using namespace mlir::moe;

/// Returns the leading dimensions of an input, which count its tokens.
static Expected<Shape> findTokenShape(StringRef path, const TensorSpec &spec,
                                      ArrayRef<int64_t> shape) {
  ArrayRef<int64_t> row = ArrayRef(spec.shape).drop_front();
  if (shape.take_back(row.size()) != row)
    return makeFileError(
        path, "tensor '{0}' has the shape {1}, but the layer takes rows of {2}",
        spec.name, formatShape(shape), formatShape(row));
  return Shape(shape.drop_back(row.size()));
}

Expected<Operands> Operands::find(const Manifest &manifest,
                                  const SafetensorsFile &inputFile,
                                  Checkpoint *checkpoint,
                                  std::optional<int64_t> layer) {
  Operands operands;
  Shape tokenShape;
  for (const TensorSpec &spec : manifest.inputs) {
    Expected<TensorView> input = inputFile.getTensor(spec.name, *spec.dtype);
    if (!input)
      return input.takeError();
    Expected<Shape> leading =
        findTokenShape(inputFile.getPath(), spec, input->shape);
    if (!leading)
      return leading.takeError();
    int64_t numTokens = product_of(*leading);
    if (operands.inputs.empty()) {
      tokenShape = *leading;
      operands.numTokens = numTokens;
    } else if (numTokens != operands.numTokens) {
      return makeFileError(inputFile.getPath(),
                           "'{0}' has {1} tokens, but '{2}' has {3}", spec.name,
                           numTokens, manifest.inputs.front().name,
                           operands.numTokens);
    }
    operands.inputs.push_back(*input);
  }

  if (checkpoint)
    if (Error error =
            checkpoint->findWeights(manifest, layer).moveInto(operands.weights))
      return error;

  for (const TensorSpec &spec : manifest.outputs) {
    Shape &shape = operands.outputShapes.emplace_back(spec.shape);
    if (spec.hasTokens())
      shape.insert(shape.erase(shape.begin()), tokenShape.begin(),
                   tokenShape.end());
    if (!countBytes(shape, *spec.dtype))
      return makeFileError(inputFile.getPath(),
                           "would give '{0}' the impossible shape {1}",
                           spec.name, formatShape(shape));
  }
  return operands;
}

Error Operands::splitTokens(const Manifest &manifest, ArrayRef<int64_t> given) {
  if (!manifest.splitsTokens()) {
    if (given.empty())
      return Error::success();
    return createStringError("--rank-tokens splits the tokens, but this layer "
                             "takes all of them on every rank");
  }
  int64_t count = manifest.mesh.tokenParts;
  if (given.empty()) {
    for (int64_t rank : seq(count))
      rankTokens.push_back(numTokens / count + (rank < numTokens % count));
    return Error::success();
  }
  if (given.size() != static_cast<size_t>(count))
    return createStringError(
        formatv("--rank-tokens has {0} counts, but there are {1} ranks",
                given.size(), count));
  uint64_t total = 0;
  for (int64_t tokens : given) {
    if (tokens < 0)
      return createStringError(
          formatv("--rank-tokens must be at least 0, but one is {0}", tokens));
    total = SaturatingAdd<uint64_t>(total, tokens);
  }
  if (total != static_cast<uint64_t>(numTokens))
    return createStringError(
        formatv("--rank-tokens adds up to {0}, but the input has {1} tokens",
                total, numTokens));
  rankTokens = given;
  return Error::success();
}
