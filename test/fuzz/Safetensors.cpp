//===- Safetensors.cpp - Every tensor of a file that opens can be read ----===//

#include "moe/Runtime/Host/Safetensors.h"
#include "Fuzzer.h"

#include <vector>

using namespace llvm;
using namespace mlir::moe;

static void readAll(StringRef bytes) {
  std::string path = asFile(bytes);
  Expected<SafetensorsFile> file = SafetensorsFile::open(path);
  if (!file)
    return checkRefusal(file.takeError(), path);
  for (StringRef name : file->getNames()) {
    for (StringRef type :
         {"bf16", "f16", "f32", "i32", "i64", "u8", "f8e4m3", "e8m0"}) {
      const DType &dtype = *DType::lookup(type);
      Expected<TensorView> tensor = file->getTensor(name, dtype);
      if (!tensor) {
        checkRefusal(tensor.takeError(), path);
        continue;
      }
      require(countBytes(tensor->shape, *tensor->dtype) == tensor->bytes.size(),
              "a tensor has the bytes of its shape");
      std::vector<char> target(tensor->getNumElements() * dtype.size);
      convertElements(*tensor, dtype, target.data());
    }
  }
}

void fuzz(StringRef bytes) {
  readAll(bytes);
  // Few mutations keep the header's length right, so also try with it mended.
  constexpr size_t kLengthBytes = sizeof(uint64_t);
  if (size_t end = bytes.find("}}", kLengthBytes); end != StringRef::npos) {
    std::string mended = bytes.str();
    uint64_t length = end + 2 - kLengthBytes;
    mended.replace(0, kLengthBytes, reinterpret_cast<char *>(&length),
                   kLengthBytes);
    readAll(mended);
  }
}
