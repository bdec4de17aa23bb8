//===- Tool.h - What the commands have in common ----------------*- C++ -*-===//

#ifndef MOE_TOOLS_TOOL_H
#define MOE_TOOLS_TOOL_H

#include "moe/Version.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/ErrorHandling.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/PrettyStackTrace.h"
#include "llvm/Support/Signals.h"
#include "llvm/Support/raw_ostream.h"

#include <csignal>
#include <cstdlib>
#include <optional>
#include <string>

namespace mlir::moe {

/// Makes running out of memory or into a limit on files' sizes an error, where
/// LLVM would report a crash, and puts this project's name beside LLVM's.
class InitTool : llvm::InitLLVM {
public:
  InitTool(const char *name, int &argc, char **&argv) : InitLLVM(argc, argv) {
    llvm::setBugReportMsg("This is a bug in moe-mlir " MOE_VERSION
                          ". Please report it, with the lines below.\n");
    llvm::cl::AddExtraVersionPrinter([](llvm::raw_ostream &stream) {
      stream << "moe-mlir " MOE_VERSION "\n";
    });
    std::signal(SIGXFSZ, SIG_IGN);
    llvm::install_bad_alloc_error_handler(exitWithoutMemory,
                                          const_cast<char *>(name));
  }

private:
  static void exitWithoutMemory(void *name, const char *, bool) {
    llvm::errs() << static_cast<const char *>(name)
                 << ": error: out of memory\n";
    llvm::sys::RunInterruptHandlers();
    std::_Exit(1);
  }
};

/// LLVM's own parser takes `--layer 010` for octal.
template <typename T>
struct DecimalParser : llvm::cl::parser<long long> {
  using parser::parser;

  bool parse(llvm::cl::Option &flag, llvm::StringRef, llvm::StringRef text,
             long long &value) {
    T number = 0;
    if (text.getAsInteger(/*Radix=*/10, number))
      return flag.error("'" + text + "' is no " + llvm::Twine(8 * sizeof(T)) +
                        "-bit integer");
    value = number;
    return false;
  }
};

/// An unset shell variable must not stand for the default, or turn a check off.
struct PathParser : llvm::cl::parser<std::string> {
  using parser::parser;

  bool parse(llvm::cl::Option &flag, llvm::StringRef, llvm::StringRef text,
             std::string &value) {
    value = text;
    return text.empty() && flag.error("the path is empty");
  }
};

template <typename T>
using IntegerFlag = llvm::cl::opt<T, false, DecimalParser<T>>;
template <typename T>
using IntegersFlag = llvm::cl::list<T, bool, DecimalParser<T>>;
using PathFlag = llvm::cl::opt<std::string, false, PathParser>;

template <typename T, typename Parser>
std::optional<T> getIfGiven(const llvm::cl::opt<T, false, Parser> &flag) {
  if (flag.getNumOccurrences() == 0)
    return std::nullopt;
  return flag.getValue();
}

} // namespace mlir::moe

#endif // MOE_TOOLS_TOOL_H
