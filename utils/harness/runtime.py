"""A ctypes binding of include/moe-c/Runtime.h."""

import ctypes
import json
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple


class Status(IntEnum):
    SUCCESS = 0
    INVALID_ARGUMENT = 1
    UNSUPPORTED_DEVICE = 2
    OUT_OF_RESOURCES = 3
    DEVICE_ERROR = 4
    COLLECTIVE_ERROR = 5
    NOT_CAPTURABLE = 6


class LibraryError(Exception):
    def __init__(self, status: Status, message: str) -> None:
        super().__init__(f"{status.name}: {message}")
        self.status = status


class _ContextOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("device", ctypes.c_int32),
        ("num_threads", ctypes.c_int32),
    )


class _PrepareArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("weights", POINTER(c_void_p)),
        ("prepared", c_void_p),
        ("prepared_size", c_size_t),
        ("stream", c_void_p),
    )


class _ForwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("num_tokens", c_int64),
        ("inputs", POINTER(c_void_p)),
        ("weights", POINTER(c_void_p)),
        ("outputs", POINTER(c_void_p)),
        ("prepared", c_void_p),
        ("workspace", c_void_p),
        ("workspace_size", c_size_t),
        ("stream", c_void_p),
        ("max_multiprocessors", c_int64),
    )


class _Functions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("format_version", c_int64),
        ("manifest", CFUNCTYPE(c_char_p)),
        ("last_error", CFUNCTYPE(c_char_p)),
        ("create", CFUNCTYPE(c_int, POINTER(_ContextOptions), POINTER(c_void_p))),
        ("destroy", CFUNCTYPE(None, c_void_p)),
        ("workspace_size", CFUNCTYPE(c_int, c_int64, POINTER(c_size_t))),
        ("prepared_size", CFUNCTYPE(c_size_t)),
        ("prepare_weights", CFUNCTYPE(c_int, c_void_p, POINTER(_PrepareArgs))),
        ("forward", CFUNCTYPE(c_int, c_void_p, POINTER(_ForwardArgs))),
    )


class TensorSpec(NamedTuple):
    """An entry of the manifest. A size of -1 is the token count."""

    name: str
    dtype: str
    shape: tuple[int, ...]

    def shape_for(self, num_tokens: int) -> tuple[int, ...]:
        return tuple(num_tokens if size == -1 else size for size in self.shape)


@dataclass(frozen=True)
class Arguments:
    """The addresses of one call's buffers, in the manifest's order."""

    num_tokens: int
    inputs: Sequence[int]
    weights: Sequence[int]
    outputs: Sequence[int]
    prepared: int
    workspace: int
    workspace_size: int
    max_multiprocessors: int = 0


def _pointers(addresses: Sequence[int]) -> "ctypes.Array[c_void_p]":
    return (c_void_p * len(addresses))(*addresses)


def _specs(entries: list[dict[str, Any]]) -> list[TensorSpec]:
    return [TensorSpec(entry["name"], entry["dtype"], tuple(entry["shape"])) for entry in entries]


class Library:
    """An emitted library and one context of it."""

    def __init__(self, path: Path, num_threads: int = 0) -> None:
        get_library = ctypes.CDLL(str(path.resolve())).moe_get_library
        get_library.restype = POINTER(_Functions)
        self._functions = get_library().contents

        manifest = json.loads(self._functions.manifest())
        self.inputs = _specs(manifest["inputs"])
        self.weights = _specs(manifest["weights"])
        self.outputs = _specs(manifest["outputs"])

        self._context = c_void_p()
        options = _ContextOptions(ctypes.sizeof(_ContextOptions), num_threads=num_threads)
        self._check(self._functions.create(byref(options), byref(self._context)))

    def close(self) -> None:
        self._functions.destroy(self._context)
        self._context = c_void_p()

    def workspace_size(self, num_tokens: int) -> int:
        size = c_size_t()
        self._check(self._functions.workspace_size(num_tokens, byref(size)))
        return size.value

    def prepared_size(self) -> int:
        return int(self._functions.prepared_size())

    def prepare_weights(self, weights: Sequence[int], prepared: int, stream: int) -> None:
        args = _PrepareArgs(
            struct_size=ctypes.sizeof(_PrepareArgs),
            weights=_pointers(weights),
            prepared=prepared,
            prepared_size=self.prepared_size(),
            stream=stream,
        )
        self._check(self._functions.prepare_weights(self._context, byref(args)))

    def forward(self, arguments: Arguments, stream: int) -> None:
        self.bind_forward(arguments, stream)()

    def bind_forward(self, arguments: Arguments, stream: int) -> Callable[[], None]:
        """Returns a call that has no Python left to do but check its status."""
        args = _ForwardArgs(
            struct_size=ctypes.sizeof(_ForwardArgs),
            num_tokens=arguments.num_tokens,
            inputs=_pointers(arguments.inputs),
            weights=_pointers(arguments.weights),
            outputs=_pointers(arguments.outputs),
            prepared=arguments.prepared,
            workspace=arguments.workspace,
            workspace_size=arguments.workspace_size,
            stream=stream,
            max_multiprocessors=arguments.max_multiprocessors,
        )
        forward, pointer = self._functions.forward, byref(args)
        return lambda: self._check(forward(self._context, pointer))

    def _check(self, status: int) -> None:
        if status != Status.SUCCESS:
            raise LibraryError(Status(status), self._functions.last_error().decode())
