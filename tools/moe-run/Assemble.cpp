//===- Assemble.cpp - The whole outputs, from those of the ranks ----------===//

#include "Assemble.h"

#include "moe/Support/Files.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

using namespace llvm;
using namespace mlir::moe;

/// Adds up `terms` in order, as `Sum`s, whose name is `sumName`.
template <typename Sum>
static std::string addAs(StringRef sumName, ArrayRef<std::string> terms,
                         const DType &dtype) {
  const DType &wide = *DType::lookup(sumName);
  std::string result = terms.front();
  std::vector<Sum> sums(result.size() / dtype.size);
  std::vector<Sum> elements(sums.size());
  convertElements({&dtype, {}, result}, wide, sums.data());
  for (StringRef term : terms.drop_front()) {
    convertElements({&dtype, {}, term}, wide, elements.data());
    for (auto [sum, element] : zip_equal(sums, elements))
      sum += element;
  }
  StringRef bytes(reinterpret_cast<const char *>(sums.data()),
                  sums.size() * sizeof(Sum));
  convertElements({&wide, {}, bytes}, dtype, result.data());
  return result;
}

static Expected<std::string> assemble(const Library &library,
                                      const TensorSpec &spec,
                                      std::vector<std::string> parts) {
  if (spec.isPartial)
    return spec.dtype->isFloat() ? addAs<float>("f32", parts, *spec.dtype)
                                 : addAs<int64_t>("i64", parts, *spec.dtype);
  if (spec.hasTokens() && library.manifest.splitsTokens())
    return join(parts, "");
  for (auto [rank, part] : drop_begin(enumerate(parts)))
    if (part != parts.front())
      return makeFileError(library.path, "gave ranks 0 and {0} different '{1}'",
                           rank, spec.name);
  return std::move(parts.front());
}

Expected<Call::Outputs> mlir::moe::assembleOutputs(const Library &library,
                                                   const Ranks &ranks,
                                                   Call::Outputs own) {
  Call::Outputs whole;
  for (auto [spec, bytes] : zip_equal(library.manifest.outputs, own)) {
    std::vector<std::string> parts = ranks.gather(std::move(bytes));
    if (ranks.getIndex() == 0)
      if (Error error = assemble(library, spec, std::move(parts))
                            .moveInto(whole.emplace_back()))
        return error;
  }
  return whole;
}
