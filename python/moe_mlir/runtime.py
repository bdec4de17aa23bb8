"""A ctypes binding of include/moe-c/Runtime.h."""

import ctypes
import functools
import weakref
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

from moe_mlir import cache, native
from moe_mlir.manifest import Manifest

# After a library's path, this names its backward pass.
BACKWARD = "#backward"


class Status(IntEnum):
    SUCCESS = 0
    INVALID_ARGUMENT = 1
    UNSUPPORTED_DEVICE = 2
    OUT_OF_RESOURCES = 3
    DEVICE_ERROR = 4
    COLLECTIVE_ERROR = 5
    NOT_CAPTURABLE = 6


class LibraryError(RuntimeError):
    """An emitted library, or the driver under it, has refused a call or failed."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(status, message)
        self.status = status

    def __str__(self) -> str:
        return f"{self.status.name}: {self.args[1]}"


SendReceive = CFUNCTYPE(c_int, c_void_p, c_int32, c_void_p, c_size_t, c_int32, c_void_p, c_size_t)


class Messenger(ctypes.Structure):
    _fields_ = (
        ("rank", c_int32),
        ("size", c_int32),
        ("state", c_void_p),
        ("send_receive", SendReceive),
    )


class _ContextOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("device", c_int32),
        ("num_threads", c_int32),
        ("use_messenger", c_int64),
        ("variant", c_char_p),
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
        ("communicator", c_void_p),
        ("rank_tokens", POINTER(c_int64)),
        ("tp_communicator", c_void_p),
        ("ep_communicator", c_void_p),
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
        ("get_backward", CFUNCTYPE(c_void_p)),
    )


class Peers(NamedTuple):
    """How one call of a sharded layer reaches the other ranks."""

    communicator: int
    tp_communicator: int = 0
    ep_communicator: int = 0
    rank_tokens: Sequence[int] = ()


@dataclass(slots=True)
class Arguments:
    """The addresses of one call's buffers, in the manifest's order."""

    num_tokens: int
    inputs: Sequence[int]
    weights: Sequence[int]
    outputs: Sequence[int]
    workspace: int
    workspace_size: int
    # Only a library of release 0.1 can need it.
    prepared: int = 0
    max_multiprocessors: int = 0
    peers: Peers | None = None


def _pointers(addresses: Sequence[int]) -> "ctypes.Array[c_void_p]":
    return (c_void_p * len(addresses))(*addresses)


def open_functions(path: str | Path) -> Any:
    """Returns the `MoeLibrary` of a file, or with `BACKWARD` appended, of its backward pass."""
    file = str(path).removesuffix(BACKWARD)
    pointer = POINTER(_Functions)()
    native.call(ValueError, "moeOpenLibrary", native.encode_path(file), byref(pointer))
    if file == str(path):
        return pointer.contents
    if not read_manifest(file).gradients:
        raise ValueError(f"{file}: was compiled without gradients, so it has no backward pass")
    return _Functions.from_address(pointer.contents.get_backward())


def _check(functions: Any, status: int) -> None:
    if status:
        raise LibraryError(Status(status), functions.last_error().decode(errors="replace"))


@functools.cache
def read_manifest(path: str | Path) -> Manifest:
    """Needs no device."""
    return Manifest.parse(open_functions(path).manifest().decode())


@functools.lru_cache(maxsize=4096)
def workspace_size(library: str | Path, num_tokens: int) -> int:
    """The bytes of a workspace for calls with up to `num_tokens`. Needs no device."""
    functions, size = open_functions(library), c_size_t()
    _check(functions, functions.workspace_size(num_tokens, size))
    return size.value


class Library:
    """An emitted library and one context of it. Several threads may call it at once."""

    def __init__(
        self,
        path: str | Path,
        num_threads: int = 0,
        device: int = 0,
        use_messenger: bool = False,
        variant: str | None = None,
    ) -> None:
        self._functions = open_functions(path)
        self.manifest = read_manifest(path)
        self.inputs = self.manifest.inputs
        self.weights = self.manifest.weights
        self.outputs = self.manifest.outputs
        self._prepared_size: int = self._functions.prepared_size()

        self._context = c_void_p()
        size = ctypes.sizeof(_ContextOptions)
        options = _ContextOptions(size, device, num_threads, use_messenger)
        options.variant = variant.encode() if variant else None
        self._check(self._functions.create(byref(options), byref(self._context)))

    def close(self) -> None:
        self._functions.destroy(self._context)
        # In place, since bound calls hold this object.
        self._context.value = None

    def close_when_unused(self) -> None:
        weakref.finalize(self, self._functions.destroy, self._context).atexit = False

    def workspace_size(self, num_tokens: int, peers: Peers | None = None) -> int:
        if peers and peers.rank_tokens:
            num_tokens = max(peers.rank_tokens)
        size = c_size_t()
        self._check(self._functions.workspace_size(num_tokens, size))
        return size.value

    def prepared_size(self) -> int:
        return self._prepared_size

    def prepare_weights(self, weights: Sequence[int], prepared: int, stream: int) -> None:
        size = ctypes.sizeof(_PrepareArgs)
        args = _PrepareArgs(size, _pointers(weights), prepared, self._prepared_size, stream)
        self._check(self._functions.prepare_weights(self._context, args))

    def forward(self, arguments: Arguments, stream: int) -> None:
        self.bind_forward(arguments, stream)()

    def bind_forward(self, arguments: Arguments, stream: int) -> Callable[[], None]:
        """Returns a call that has no Python left to do but check its status."""
        forward, context, args = self.describe_forward(arguments, stream)
        return lambda: self._check(forward(context, args))

    def describe_forward(self, arguments: Arguments, stream: int) -> tuple[Any, c_void_p, Any]:
        """Returns the C function and its two arguments, for a caller that is not Python."""
        args = _ForwardArgs(
            ctypes.sizeof(_ForwardArgs),
            arguments.num_tokens,
            _pointers(arguments.inputs),
            _pointers(arguments.weights),
            _pointers(arguments.outputs),
            arguments.prepared,
            arguments.workspace,
            arguments.workspace_size,
            stream,
            arguments.max_multiprocessors,
        )
        if arguments.peers:
            args.communicator, args.tp_communicator, args.ep_communicator, counts = arguments.peers
            if counts:
                args.rank_tokens = (c_int64 * len(counts))(*counts)
        return self._functions.forward, self._context, byref(args)

    def _check(self, status: int) -> None:
        _check(self._functions, status)


class Lease:
    """Keeps a library's CPU contexts, and so their threads, for as long as a layer holds it."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.contexts: dict[tuple[str, int | None, int], Library] = {}

    def __deepcopy__(self, memo: object) -> "Lease":
        return self

    def __reduce__(self) -> tuple[object, ...]:
        cache.check_can_travel(self.path)
        return take_lease, (self.path,)


_leases: "weakref.WeakValueDictionary[str, Lease]" = weakref.WeakValueDictionary()
# A captured graph may outlive its layer, and the custom op can be called without one.
_for_good = Lease("")
# For a library that was derived from another, the path whose lease keeps its contexts.
lease_holders: dict[str, str] = {}


def take_lease(path: str) -> Lease:
    return _leases.setdefault(path, Lease(path))


def get_library(path: str, device: int | None, num_threads: int) -> Library:
    """Returns the context that this package's layers share on a GPU, or for None on the CPU."""
    holder = path.removesuffix(BACKWARD)
    holder = lease_holders.get(holder, holder)
    contexts = (_leases.get(holder, _for_good) if device is None else _for_good).contexts
    key = path, device, num_threads
    if key not in contexts:
        use_messenger = device is None and read_manifest(path).num_ranks > 1
        library = Library(path, num_threads, device or 0, use_messenger)
        library.close_when_unused()
        contexts.setdefault(key, library)
    return contexts[key]
