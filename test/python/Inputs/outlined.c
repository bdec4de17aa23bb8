/* The host's side of outlined.mlir. test_outlined.py sets these variables. */

#include <stddef.h>

void *stream;
void *(*allocate)(size_t size);
void (*release)(void *memory);
void (*fail)(const char *message);

void *current_stream(void) { return stream; }
void report(int status, const char *message) { fail(message); }

/* NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming) */
void *_mlir_memref_to_llvm_alloc(size_t size) { return allocate(size); }
void _mlir_memref_to_llvm_free(void *memory) { release(memory); }
/* NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming) */
