//===- Embedded.cpp - Files that the compiler carries ---------------------===//

#include "Embedded.h"

#define MOE_EMBED(name, path)                                                  \
  asm(".pushsection .rodata\n"                                                 \
      ".balign 16\n"                                                           \
      "moe" #name "Begin: .incbin \"" path "\"\n"                              \
      "moe" #name "End:\n"                                                     \
      ".popsection");                                                          \
  extern "C" [[gnu::visibility("hidden")]] const char moe##name##Begin[],      \
      moe##name##End[];                                                        \
  llvm::StringRef mlir::moe::get##name() {                                     \
    return {moe##name##Begin,                                                  \
            static_cast<size_t>(moe##name##End - moe##name##Begin)};           \
  }

MOE_EMBED(RuntimeHeader, MOE_RUNTIME_HEADER)
MOE_EMBED(LibraryBitcode, MOE_BITCODE_DIR "/Library.bc")
MOE_EMBED(CPUBitcode, MOE_BITCODE_DIR "/CPU.bc")
MOE_EMBED(CUDACallsBitcode, MOE_BITCODE_DIR "/CUDACalls.bc")
MOE_EMBED(CUDADeviceBitcode, MOE_BITCODE_DIR "/CUDADevice.bc")
MOE_EMBED(RanksBitcode, MOE_BITCODE_DIR "/Ranks.bc")
MOE_EMBED(MPIBitcode, MOE_BITCODE_DIR "/MPI.bc")
MOE_EMBED(NCCLBitcode, MOE_BITCODE_DIR "/NCCL.bc")
