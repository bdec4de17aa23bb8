//===- Linker.cpp - From an object to a shared library --------------------===//

#include "Linker.h"

#include "Backend.h"
#include "lld/Common/Driver.h"
#include "mlir/IR/Diagnostics.h"
#include "moe/Support/Outputs.h"
#include "moe/Support/Scratch.h"
#include "llvm/BinaryFormat/ELF.h"
#include "llvm/InterfaceStub/ELFObjHandler.h"
#include "llvm/InterfaceStub/IFSStub.h"
#include "llvm/Object/ObjectFile.h"

#include <mutex>

LLD_HAS_DRIVER(elf)

using namespace mlir;
using namespace mlir::moe;

LogicalResult moe::verifyImports(Location loc, StringRef object,
                                 const llvm::StringSet<> &allowed) {
  using llvm::object::SymbolRef;
  constexpr StringLiteral kAlwaysPresent[] = {
      "memcpy", "memmove", "memset", "__tls_get_addr", "_GLOBAL_OFFSET_TABLE_"};
  auto file = llvm::object::ObjectFile::createObjectFile({object, "layer.o"});
  if (!file)
    return emitError(loc, toString(file.takeError()));
  for (SymbolRef symbol : (*file)->symbols()) {
    uint32_t flags = llvm::expectedToOptional(symbol.getFlags()).value_or(0);
    StringRef name = llvm::expectedToOptional(symbol.getName()).value_or("");
    if ((flags & SymbolRef::SF_Undefined) && !allowed.contains(name) &&
        !llvm::is_contained(kAlwaysPresent, name))
      return emitUnresolvedSymbol(loc, name);
  }
  return success();
}

/// Writes a library that has libc's name and nothing else, which is enough for
/// the linker to record the dependency.
static llvm::Error writeLibcStub(StringRef path) {
  llvm::ifs::IFSStub stub;
  stub.SoName = "libc.so.6";
  stub.Target.Arch = llvm::ELF::EM_X86_64;
  stub.Target.BitWidth = llvm::ifs::IFSBitWidthType::IFS64;
  stub.Target.Endianness = llvm::ifs::IFSEndiannessType::Little;
  return llvm::ifs::writeBinaryStub(path, stub);
}

static llvm::Error runLld(ArrayRef<const char *> arguments) {
  // lld keeps its state in globals.
  static std::mutex mutex;
  static bool canRun = true;
  std::scoped_lock lock(mutex);
  if (!canRun)
    return llvm::createStringError("cannot link: lld has crashed before");

  std::string log;
  llvm::raw_string_ostream stream(log);
  lld::Result result =
      lld::lldMain(arguments, stream, stream, {{lld::Gnu, &lld::elf::link}});
  canRun = result.canRunAgain;
  if (result.retCode != 0)
    return llvm::createStringError("cannot link: " + StringRef(log).rtrim());
  return llvm::Error::success();
}

static llvm::Expected<std::string> linkIn(StringRef folder, StringRef object,
                                          StringRef soname) {
  std::string input = joinPath(folder, "layer.o");
  std::string libc = joinPath(folder, "libc.so");
  std::string output = joinPath(folder, "layer.so");
  std::string sonameFlag = ("--soname=" + soname).str();
  if (llvm::Error error = writeFile(input, {object}))
    return error;
  if (llvm::Error error = writeLibcStub(libc))
    return error;
  // -Bsymbolic keeps apart libraries that have one prefix and one process.
  if (llvm::Error error =
          runLld({"ld.lld", "--shared", "-Bsymbolic", "-znow", "--threads=1",
                  "--eh-frame-hdr", "--build-id", sonameFlag.c_str(),
                  input.c_str(), libc.c_str(), "-o", output.c_str()}))
    return error;
  return readFile(output);
}

FailureOr<std::string> moe::linkSharedLibrary(Location loc, StringRef object,
                                              StringRef soname) {
  llvm::Expected<std::string> library = withScratchFolder(
      [&](StringRef folder) { return linkIn(folder, object, soname); });
  if (!library)
    return emitError(loc, toString(library.takeError()));
  return std::move(*library);
}
