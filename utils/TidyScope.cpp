//===- TidyScope.cpp - Keeps clang-tidy out of upstream's headers ---------===//
//
// clang-tidy reports nothing from system headers, but its naming checks and its
// map of parent nodes still walk them. For MLIR's, that takes many times as
// long as the rest. This plugin confines every walk to the project's
// declarations, and has the parser skip the bodies of upstream's and of
// generated functions.
//
//===----------------------------------------------------------------------===//

#include "clang/AST/ASTConsumer.h"
#include "clang/AST/ASTContext.h"
#include "clang/AST/Decl.h"
#include "clang/Basic/SourceManager.h"
#include "clang/Frontend/FrontendPluginRegistry.h"

using namespace clang;

static bool isUpstream(const Decl &decl) {
  return decl.getASTContext().getSourceManager().isInSystemHeader(
      decl.getLocation());
}

namespace {
struct ScopeSetter : ASTConsumer {
  /// A function template's body may instantiate the project's lambdas, so it is
  /// kept.
  bool shouldSkipFunctionBody(Decl *decl) override {
    const FunctionDecl *function = decl->getAsFunction();
    return isUpstream(*decl) && function &&
           !function->getDescribedFunctionTemplate();
  }

  void HandleTranslationUnit(ASTContext &context) override {
    std::vector<Decl *> scope;
    // The declarations left unloaded are those of the precompiled header.
    for (Decl *decl : context.getTranslationUnitDecl()->noload_decls())
      if (!isUpstream(*decl))
        scope.push_back(decl);
    context.setTraversalScope(scope);
  }
};

struct ScopeAction : PluginASTAction {
  std::unique_ptr<ASTConsumer> CreateASTConsumer(CompilerInstance &,
                                                 StringRef) override {
    return std::make_unique<ScopeSetter>();
  }
  bool ParseArgs(const CompilerInstance &,
                 const std::vector<std::string> &) override {
    return true;
  }
  ActionType getActionType() override { return AddBeforeMainAction; }
};
} // namespace

static FrontendPluginRegistry::Add<ScopeAction>
    registration("tidy-scope", "Skips the declarations of system headers");
