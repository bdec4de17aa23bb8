//===- Capsules.cpp - DLPack's Python capsules, for ctypes ----------------===//
//
// These are called with the interpreter's lock. The deleters are native since
// one in Python is unsafe while the interpreter ends or an exception is raised.
//
//===----------------------------------------------------------------------===//

#include "Export.h"
#include "moe/Runtime/Host/DLPack.h"

using namespace mlir::moe;

// Python's stable ABI, which the interpreter provides. Being weak, it needs no
// Python at link time.
// NOLINTBEGIN(readability-identifier-naming)
#define PYTHON extern "C" __attribute__((weak, visibility("default")))
PYTHON int Py_IsInitialized();
PYTHON void Py_IncRef(void *object);
PYTHON void Py_DecRef(void *object);
PYTHON int PyGILState_Ensure();
PYTHON void PyGILState_Release(int state);
PYTHON void *PyCapsule_New(void *pointer, const char *name,
                           void (*destructor)(void *));
PYTHON int PyCapsule_IsValid(void *capsule, const char *name);
PYTHON void *PyCapsule_GetPointer(void *capsule, const char *name);
// NOLINTEND(readability-identifier-naming)

/// A consumer renames the capsule, and then calls the deleter itself.
static constexpr const char *kUnconsumed = "dltensor";

static DLManagedTensor *getTensor(void *capsule) {
  return static_cast<DLManagedTensor *>(
      PyCapsule_GetPointer(capsule, kUnconsumed));
}

static void releaseOwner(void *owner) {
  if (!Py_IsInitialized())
    return;
  int state = PyGILState_Ensure();
  Py_DecRef(owner);
  PyGILState_Release(state);
}

static void destroyCapsule(void *capsule) {
  if (PyCapsule_IsValid(capsule, kUnconsumed))
    deleteDLPack(getTensor(capsule));
}

/// Leaves the capsule unconsumed, so the memory lasts as long as it does. For
/// any other object, Python raises an exception.
EXPORT void moeOpenCapsule(void *capsule, StridedTensor *tensor) {
  if (DLManagedTensor *managed = getTensor(capsule))
    *tensor = importDLPack(*managed);
}

/// Returns a capsule that keeps `owner` alive, or null and an exception.
EXPORT void *moeMakeCapsule(const StridedTensor *tensor, void *owner) {
  DLManagedTensor *managed = exportDLPack(*tensor, owner, releaseOwner);
  if (managed)
    Py_IncRef(owner);
  void *capsule = PyCapsule_New(managed, kUnconsumed, destroyCapsule);
  if (managed && !capsule)
    deleteDLPack(managed);
  return capsule;
}
