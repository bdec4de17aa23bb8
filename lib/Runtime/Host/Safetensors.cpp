//===- Safetensors.cpp - The safetensors file format ----------------------===//
//
// A file is the length of its header in 8 bytes, the header in JSON, and the
// tensors' data.
//
//===----------------------------------------------------------------------===//

#include "moe/Runtime/Host/Safetensors.h"

#include "moe/Support/Files.h"
#include "moe/Support/Outputs.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/MathExtras.h"

#include <tuple>
#include <vector>

using namespace llvm;
using namespace mlir;
using namespace mlir::moe;

static constexpr size_t kLengthBytes = sizeof(uint64_t);

Expected<SafetensorsFile> SafetensorsFile::open(StringRef path) {
  SafetensorsFile file;
  if (Error error = mapFile(path).moveInto(file.buffer))
    return error;
  StringRef bytes = file.buffer->getBuffer();
  if (bytes.size() <= kLengthBytes)
    return makeFileError(path, "is truncated: it has only {0} bytes",
                         bytes.size());
  uint64_t headerSize = support::endian::read64le(bytes.data());
  StringRef rest = bytes.drop_front(kLengthBytes);
  if (!rest.ltrim().starts_with("{"))
    return makeFileError(path, "is not a safetensors file: it has no header");
  if (headerSize > rest.size())
    return makeFileError(
        path, "is truncated: its header takes {0} bytes, but only {1} follow",
        headerSize, rest.size());

  Expected<json::Object> header =
      parseJsonObject(rest.take_front(headerSize), (path + " (header)").str());
  if (!header)
    return header.takeError();
  header->erase("__metadata__");
  // In order, so that a damaged file always gives the same message.
  for (const auto *entry : json::sortedElements(*header))
    if (Error error = file.addEntry(entry->first, entry->second,
                                    rest.drop_front(headerSize)))
      return error;
  if (Error error = file.checkNoOverlap())
    return error;
  return file;
}

Error SafetensorsFile::addEntry(StringRef name, const json::Value &value,
                                StringRef data) {
  std::string dtypeName;
  std::vector<int64_t> shape;
  std::vector<uint64_t> offsets;
  json::Path::Root root("entry");
  json::ObjectMapper mapper(value, root);
  if (!mapper || !mapper.map("dtype", dtypeName) ||
      !mapper.map("shape", shape) || !mapper.map("data_offsets", offsets))
    return makeFileError(getPath(), "tensor '{0}' is malformed: {1}", name,
                         toString(root.getError()));
  if (offsets.size() != 2 || offsets[0] > offsets[1])
    return makeFileError(getPath(),
                         "tensor '{0}' has the data_offsets [{1}], which are "
                         "not a start and an end",
                         name, make_range(offsets.begin(), offsets.end()));
  if (offsets[1] > data.size())
    return makeFileError(getPath(),
                         "is truncated: tensor '{0}' ends at byte {1} of the "
                         "data, but there are only {2}",
                         name, offsets[1], data.size());

  TensorView tensor{DType::lookup(dtypeName), Shape(shape.begin(), shape.end()),
                    data.slice(offsets[0], offsets[1])};
  if (tensor.dtype) {
    std::optional<size_t> size = countBytes(shape, *tensor.dtype);
    if (!size)
      return makeFileError(getPath(),
                           "tensor '{0}' has the impossible shape {1}", name,
                           formatShape(shape));
    if (*size != tensor.bytes.size())
      return makeFileError(getPath(),
                           "tensor '{0}' is {1} {2}, which takes {3} bytes, "
                           "but its data_offsets span {4}",
                           name, dtypeName, formatShape(shape), *size,
                           tensor.bytes.size());
  }
  entries[name] = {std::move(dtypeName), std::move(tensor)};
  return Error::success();
}

Error SafetensorsFile::checkNoOverlap() const {
  std::vector<std::pair<const char *, StringRef>> starts;
  for (const auto &entry : entries)
    if (StringRef bytes = entry.second.tensor.bytes; !bytes.empty())
      starts.emplace_back(bytes.begin(), entry.first());
  llvm::sort(starts);
  for (size_t i = 1; i < starts.size(); ++i) {
    StringRef previous = starts[i - 1].second;
    if (entries.at(previous).tensor.bytes.end() > starts[i].first)
      return makeFileError(getPath(), "tensors '{0}' and '{1}' overlap",
                           previous, starts[i].second);
  }
  return Error::success();
}

std::optional<TensorView> SafetensorsFile::lookup(StringRef name) const {
  auto found = entries.find(name);
  if (found == entries.end() || !found->second.tensor.dtype)
    return std::nullopt;
  return found->second.tensor;
}

Expected<TensorView> SafetensorsFile::getTensor(StringRef name,
                                                const DType &dtype) const {
  auto found = entries.find(name);
  if (found == entries.end()) {
    constexpr size_t kMaxListed = 8;
    if (entries.empty() || entries.size() > kMaxListed)
      return makeFileError(getPath(), "has no tensor '{0}'", name);
    SmallVector<StringRef> names(getNames());
    llvm::sort(names);
    return makeFileError(getPath(), "has no tensor '{0}', only '{1}'", name,
                         join(names, "', '"));
  }
  const auto &[dtypeName, tensor] = found->second;
  if (!tensor.dtype || !tensor.dtype->convertsTo(dtype))
    return makeFileError(
        getPath(), "tensor '{0}' is {1}, which cannot be converted to {2}",
        name, dtypeName, dtype.name);
  if (std::optional<double> value = findOverflow(tensor, dtype))
    return makeFileError(
        getPath(), "tensor '{0}' holds {1}, which is beyond the range of {2}",
        name, json::Value(*value), dtype.name);
  return tensor;
}

Error moe::writeSafetensors(StringRef path, ArrayRef<NamedTensor> tensors) {
  // With the widest type first, every tensor is aligned.
  SmallVector<NamedTensor> sorted(tensors);
  llvm::sort(sorted, [](const NamedTensor &a, const NamedTensor &b) {
    return std::tie(b.tensor.dtype->size, a.name) <
           std::tie(a.tensor.dtype->size, b.name);
  });
  json::Object entries;
  size_t offset = 0;
  for (const auto &[name, tensor] : sorted) {
    size_t end = offset + tensor.bytes.size();
    entries[name] = json::Object{{"dtype", tensor.dtype->fileName},
                                 {"shape", json::Array(tensor.shape)},
                                 {"data_offsets", json::Array{offset, end}}};
    offset = end;
  }
  std::string header = formatv("{0}", json::Value(std::move(entries)));
  header.resize(alignTo(header.size(), kLengthBytes), ' ');
  char length[kLengthBytes];
  support::endian::write64le(length, header.size());

  SmallVector<StringRef> pieces = {StringRef(length, kLengthBytes), header};
  for (const NamedTensor &named : sorted)
    pieces.push_back(named.tensor.bytes);
  return writeFile(path, pieces);
}
