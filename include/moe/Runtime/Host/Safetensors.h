//===- Safetensors.h - The safetensors file format --------------*- C++ -*-===//

#ifndef MOE_RUNTIME_HOST_SAFETENSORS_H
#define MOE_RUNTIME_HOST_SAFETENSORS_H

#include "moe/Runtime/Host/Tensor.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"

#include <memory>
#include <string>

namespace mlir::moe {

/// A mapped file. Opening it reads and checks the header, and no tensor.
class SafetensorsFile {
public:
  static llvm::Expected<SafetensorsFile> open(llvm::StringRef path);

  llvm::StringRef getPath() const { return buffer->getBufferIdentifier(); }
  auto getNames() const { return entries.keys(); }
  bool contains(llvm::StringRef name) const { return entries.contains(name); }

  /// Gives nothing for a tensor that is absent or of an unknown type. The view
  /// has the file's type, and lives as long as the file.
  std::optional<TensorView> lookup(llvm::StringRef name) const;

  /// Fails unless the tensor exists and `dtype` can hold its values.
  llvm::Expected<TensorView> getTensor(llvm::StringRef name,
                                       const DType &dtype) const;

private:
  struct Entry {
    std::string dtypeName;
    /// Its `dtype` is null if we do not know that name.
    TensorView tensor;
  };

  llvm::Error addEntry(llvm::StringRef name, const llvm::json::Value &value,
                       llvm::StringRef data);
  llvm::Error checkNoOverlap() const;

  std::unique_ptr<llvm::MemoryBuffer> buffer;
  llvm::StringMap<Entry> entries;
};

struct NamedTensor {
  llvm::StringRef name;
  TensorView tensor;
};

/// Writes the file whole or not at all.
llvm::Error writeSafetensors(llvm::StringRef path,
                             llvm::ArrayRef<NamedTensor> tensors);

} // namespace mlir::moe

#endif // MOE_RUNTIME_HOST_SAFETENSORS_H
