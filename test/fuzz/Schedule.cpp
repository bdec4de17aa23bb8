//===- Schedule.cpp - A schedule file that is read prints as it means -----===//

#include "Fuzzer.h"
#include "moe/Dialect/MoeGPU/Transforms/ScheduleFile.h"

using mlir::moegpu::ScheduleFile;

void fuzz(llvm::StringRef bytes) {
  std::string path = asFile(bytes);
  llvm::Expected<ScheduleFile> file = ScheduleFile::read(path);
  if (!file)
    return checkRefusal(file.takeError(), path);
  std::string text = file->print();
  llvm::Expected<ScheduleFile> again = ScheduleFile::read(asFile(text));
  require(again && again->print() == text, "this reads back: " + text);
}
