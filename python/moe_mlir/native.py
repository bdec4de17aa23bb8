"""The host library that moe-run is made of: a ctypes binding of python/native."""

import ctypes
import functools
import os
from collections.abc import Callable
from ctypes import (
    CFUNCTYPE,
    POINTER,
    c_char_p,
    c_int32,
    c_int64,
    c_size_t,
    c_void_p,
    py_object,
)
from pathlib import Path
from typing import Any

from moe_mlir_tools import LOADER

HOST = -1

Fetch = CFUNCTYPE(None, c_char_p)


class Request(ctypes.Structure):
    _fields_ = (
        ("manifest", c_char_p),
        ("model", c_char_p),
        ("layer", c_int64),
        ("rank", c_int64),
        ("placement", POINTER(c_int32)),
        ("placement_size", c_size_t),
        ("fetch", Fetch),
    )


class StridedTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_char_p),
        ("device", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
    )


_PROTOTYPES = {
    "moeCheckIsWhole": CFUNCTYPE(c_char_p, c_char_p),
    "moeOpenLibrary": CFUNCTYPE(c_char_p, c_char_p, c_void_p),
    "moeReadManifest": CFUNCTYPE(c_char_p, c_char_p, POINTER(c_char_p)),
    "moeFindPtxas": CFUNCTYPE(c_char_p, c_char_p, POINTER(c_char_p)),
    "moeLoaderOpen": CFUNCTYPE(c_char_p, POINTER(Request), POINTER(c_void_p)),
    "moeLoaderRead": CFUNCTYPE(None, c_void_p, c_size_t, c_void_p),
    "moeLoaderClose": CFUNCTYPE(None, c_void_p),
    "moeNcclIdsSize": CFUNCTYPE(c_size_t),
    "moeNcclMakeIds": CFUNCTYPE(c_char_p, c_int32, c_int32, c_int32, c_void_p, POINTER(c_void_p)),
    "moeNcclConnect": CFUNCTYPE(c_char_p, c_void_p, c_char_p, c_size_t, POINTER(c_void_p)),
    # These keep the interpreter's lock, and may raise.
    "moeOpenCapsule": ctypes.PYFUNCTYPE(None, py_object, POINTER(StridedTensor)),
    "moeMakeCapsule": ctypes.PYFUNCTYPE(py_object, POINTER(StridedTensor), py_object),
}


@functools.cache
def load(file: Path) -> ctypes.CDLL:
    if not file.exists():
        raise FileNotFoundError(f"there is no {file}: install the wheel, or run utils/build")
    if "$" not in str(file):
        return ctypes.CDLL(str(file))
    # The system's loader would expand a `$LIB` in the path.
    return ctypes.CDLL(f"/proc/self/fd/{os.open(file, os.O_RDONLY)}")


@functools.cache
def get(name: str) -> Any:
    return _PROTOTYPES[name]((name, load(LOADER)))


def encode_path(path: str | Path) -> bytes:
    """A missing file is an OSError, as it is for `open`."""
    os.stat(path)
    return os.fsencode(Path(path).absolute())


def call(error: Callable[[str], Exception], name: str, *arguments: object) -> None:
    """Calls a function that can fail, and raises `error` with its message."""
    if message := get(name)(*arguments):
        raise error(message.decode(errors="replace"))


def ask(error: Callable[[str], Exception], name: str, question: bytes) -> bytes:
    """The same, for a function from text to text."""
    answer = c_char_p()
    call(error, name, question, answer)
    return answer.value or b""
