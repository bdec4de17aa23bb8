//===- Operands.cpp - A layer's tensors, found in files -------------------===//

#include "Operands.h"

#include "moe/Support/Files.h"
#include "llvm/ADT/STLExtras.h"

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

  for (const TensorSpec &spec : manifest.weights)
    if (Error error = checkpoint->findWeight(spec, layer)
                          .moveInto(operands.weights.emplace_back()))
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
