"""The little of the CUDA driver that a host without PyTorch needs."""

import contextlib
import ctypes
import functools
import sys
import weakref
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from moe_mlir.manifest import HOPPER
from moe_mlir.runtime import LibraryError, Status

_COMPUTE_CAPABILITY_ATTRIBUTES = (75, 76)
_TARGETS = {80: "sm_80", 86: "sm_86", 89: "sm_89", 90: HOPPER, 100: "sm_100", 120: "sm_120"}


@functools.cache
def _load_driver() -> ctypes.CDLL:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise LibraryError(Status.UNSUPPORTED_DEVICE, f"there is no driver: {error}") from None
    if code := driver.cuInit(0):
        raise LibraryError(Status.UNSUPPORTED_DEVICE, f"cuInit failed with CUDA error {code}")
    return driver


def _call(name: str, *arguments: object) -> None:
    driver = _load_driver()
    if code := getattr(driver, name)(*arguments):
        text = c_char_p()
        driver.cuGetErrorString(code, byref(text))
        reason = (text.value or b"").decode()
        raise LibraryError(Status.DEVICE_ERROR, f"{name} failed: {reason} (CUDA error {code})")


def _query(name: str, *arguments: object) -> int:
    result = c_int()
    _call(name, byref(result), *arguments)
    return result.value


def get_current_device() -> int:
    """PyTorch's current device, if it has one."""
    torch = sys.modules.get("torch")
    return int(torch.cuda.current_device()) if torch and torch.cuda.is_initialized() else 0


def choose_target(major: int, minor: int) -> str | None:
    """Code for one compute capability runs on the later ones of its major version."""
    usable = range(10 * major + minor, 10 * major - 1, -1)
    return next((_TARGETS[capability] for capability in usable if capability in _TARGETS), None)


@functools.cache
def _find_target(device: int) -> str | None:
    handle = _query("cuDeviceGet", device)
    attributes = _COMPUTE_CAPABILITY_ATTRIBUTES
    return choose_target(*(_query("cuDeviceGetAttribute", key, handle) for key in attributes))


def find_device(target: str | None = None) -> int | None:
    """Returns a GPU of this target, or else of any: the current one if it is such."""
    with contextlib.suppress(LibraryError):
        devices = get_current_device(), *range(_query("cuDeviceGetCount"))
        usable = [device for device in devices if _find_target(device)]
        return min(usable, key=lambda device: _find_target(device) != target, default=None)
    return None


def get_target(device: int | None = None) -> str:
    """The target of a GPU, by default the current one.

    Without one it is Hopper's, whose library will say what is amiss.
    """
    with contextlib.suppress(LibraryError):
        return _find_target(get_current_device() if device is None else device) or HOPPER
    return HOPPER


@functools.cache
def _retain_context(device: int) -> c_void_p:
    context = c_void_p()
    _call("cuDevicePrimaryCtxRetain", byref(context), _query("cuDeviceGet", device))
    return context


@contextlib.contextmanager
def use(device: int) -> Iterator[None]:
    """Makes a device's primary context current."""
    _call("cuCtxPushCurrent_v2", _retain_context(device))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", byref(c_void_p()))


def find_torch() -> Any:
    """Returns PyTorch, if the host has imported one that can use the GPU."""
    torch = sys.modules.get("torch")
    return torch if torch and torch.cuda.is_available() else None


def allocate(device: int, size: int, for_weights: bool) -> tuple[int, object]:
    """Returns an address, and the object that keeps it valid.

    Weights come from PyTorch's allocator if there is one: it may have cached all free memory, and
    can take them back while a graph is being captured.
    """
    if for_weights and (torch := find_torch()):
        with torch.cuda.stream(torch.cuda.default_stream(device)):
            tensor = torch.empty(size, dtype=torch.uint8, device=f"cuda:{device}")
        return tensor.data_ptr(), tensor
    allocation = _Allocation(device, size)
    return allocation.address, allocation


class _Allocation:
    """Device memory that lasts as long as this object."""

    def __init__(self, device: int, size: int) -> None:
        address = c_void_p()
        with use(device):
            _call("cuMemAlloc_v2", byref(address), c_size_t(size))
        self.address = address.value or 0
        weakref.finalize(self, _free, device, address).atexit = False


def _free(device: int, address: c_void_p) -> None:
    with use(device):
        # A framework that took this memory may have queued work on it, on any stream.
        _call("cuCtxSynchronize")
        _call("cuMemFree_v2", address)


def copy(device: int, target: int, source: int, size: int) -> None:
    """Copies between the host and a device, either way, and waits for that."""
    with use(device):
        _call("cuMemcpy", c_void_p(target), c_void_p(source), c_size_t(size))
    synchronize(device)


def synchronize(device: int) -> None:
    """Waits for the default stream."""
    with use(device):
        _call("cuStreamSynchronize", None)
