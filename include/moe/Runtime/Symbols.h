//===- Symbols.h - Finds a library that the host may have -------*- C++ -*-===//

#ifndef MOE_RUNTIME_SYMBOLS_H
#define MOE_RUNTIME_SYMBOLS_H

#include <dlfcn.h>

namespace moe {

/// The symbols of the copy of a library that the process uses, since only that
/// one understands the process's communicators.
class Symbols {
public:
  /// Loads the library for good, unless `probe` shows that it is linked in
  /// under any name. Returns null, or the loader's reason why it cannot.
  [[nodiscard]] const char *open(const char *soname, const char *probe) {
    library = dlopen(soname, RTLD_NOW | RTLD_NOLOAD);
    if (library || dlsym(RTLD_DEFAULT, probe))
      return nullptr;
    library = dlopen(soname, RTLD_NOW | RTLD_GLOBAL);
    return library ? nullptr : dlerror();
  }

  /// The global scope goes first. It has the program's own copies of the
  /// library's variables, and the wrappers of profilers.
  template <typename Pointer>
  bool find(Pointer &pointer, const char *name) const {
    void *address = dlsym(RTLD_DEFAULT, name);
    if (!address && library)
      address = dlsym(library, name);
    pointer = reinterpret_cast<Pointer>(address);
    return address != nullptr;
  }

private:
  void *library = nullptr;
};

} // namespace moe

#endif // MOE_RUNTIME_SYMBOLS_H
