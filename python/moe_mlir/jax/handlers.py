"""Tells XLA of the native handlers, and them of libraries: a binding of include/moe-c/Xla.h."""

import functools
import os
from ctypes import CFUNCTYPE, byref, c_char_p, c_void_p
from pathlib import Path

import jax

from moe_mlir import cache, native
from moe_mlir.runtime import BACKWARD, open_functions, read_manifest
from moe_mlir_tools import XLA_HANDLERS

TARGET = "moe_forward"

_handlers = native.load(XLA_HANDLERS)
_add_library = CFUNCTYPE(c_char_p, c_char_p, c_void_p)(("moe_xla_add_library", _handlers))
# Equal libraries share a name, which the first of them serves.
_paths: dict[str, Path] = {}


def register(library: str | os.PathLike[str]) -> str:
    """Lets this process run programs that call a library. Returns the name that they use.

    Tracing a layer does this. A program that is loaded from a file needs it first.
    """
    return _register(cache.adopt(Path(library)))


@functools.cache
def _register(path: Path) -> str:
    # A program on disk then finds the very code that its workspace was sized for, or none.
    name = cache.hash_file(path)[:32]
    first = str(_paths.setdefault(name, path))
    for suffix in ("", BACKWARD) if read_manifest(first).gradients else ("",):
        functions = open_functions(first + suffix)
        if refusal := _add_library((name + suffix).encode(), byref(functions)):
            raise ValueError(refusal.decode(errors="replace"))
    return name


jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(_handlers.moe_xla_execute_cpu), "cpu")
# JAX holds this back unless it has a plugin for CUDA.
jax.ffi.register_ffi_target(
    TARGET,
    {
        "initialize": jax.ffi.pycapsule(_handlers.moe_xla_initialize_cuda),
        "execute": jax.ffi.pycapsule(_handlers.moe_xla_execute_cuda),
    },
    "CUDA",
)
