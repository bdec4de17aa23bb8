/* Today's library, behind the manifest that is stored in the file MANIFEST. */

#include "moe-c/Runtime.h"

const MoeLibrary *layer_get_library(void);

static const char *get_manifest(void) {
  static const char text[] = {
#if defined(MANIFEST)
#embed MANIFEST suffix(, )
#endif
      0};
  return text;
}

const MoeLibrary *moe_get_library(void) {
  static MoeLibrary library;
  library = *layer_get_library();
  library.manifest = get_manifest;
  return &library;
}
