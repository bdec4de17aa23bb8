//===- XlaApi.cpp - The XLA inside jaxlib, for a host in C++ --------------===//
//
// jaxlib exports no XLA_FFI_GetApi, but each call of a handler brings the same.
//
//===----------------------------------------------------------------------===//

#include "xla/ffi/api/ffi.h"

extern "C" const char *registerLayer(const XLA_FFI_Api *api);

static const XLA_FFI_Api *api;

static xla::ffi::Error runHost(xla::ffi::RemainingRets) {
  const char *failure = registerLayer(api);
  return failure ? xla::ffi::Error::Internal(failure) : xla::ffi::Error();
}

XLA_FFI_DEFINE_HANDLER(handler, runHost, xla::ffi::Ffi::Bind().RemainingRets());

extern "C" XLA_FFI_Error *startHost(XLA_FFI_CallFrame *frame) {
  api = frame->api;
  return handler(frame);
}
