"""The little of the CUDA driver that a host without PyTorch needs."""

import contextlib
import ctypes
import functools
import re
import sys
import weakref
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from moe_mlir.manifest import HOPPER
from moe_mlir.runtime import LibraryError, Status

# Attributes of a device.
_MULTIPROCESSORS, _MEMORY_KHZ, _BUS_BITS, _MAJOR, _MINOR = 16, 36, 37, 75, 76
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
    """Code for one compute capability runs on all later ones, but for Hopper's."""
    own = 10 * major + minor
    usable = [
        target
        for capability, target in _TARGETS.items()
        if capability == own or (capability < own and target != HOPPER)
    ]
    return usable[-1] if usable else None


@functools.cache
def _get_attribute(device: int, key: int) -> int:
    return _query("cuDeviceGetAttribute", key, _query("cuDeviceGet", device))


def get_capability(device: int) -> tuple[int, int]:
    return _get_attribute(device, _MAJOR), _get_attribute(device, _MINOR)


def _find_target(device: int) -> str | None:
    return choose_target(*get_capability(device))


def find_device(target: str = "") -> int | None:
    """Returns a GPU of these targets, or else of any: the current one if it is such."""
    with contextlib.suppress(LibraryError):
        devices = get_current_device(), *range(_query("cuDeviceGetCount"))
        usable = [device for device in devices if _find_target(device)]
        chips = target.split(",")
        return min(usable, key=lambda device: _find_target(device) not in chips, default=None)
    return None


def describe_device(target: str) -> str | None:
    """Returns moe-compile's `--device` for the GPU of this target, if there is one."""
    device = find_device(target)
    if device is None or _find_target(device) != target:
        return None
    settings = [f"multiprocessors={_get_attribute(device, _MULTIPROCESSORS)}"]
    # Two transfers a clock, of which about 95% are sustained. In GB/s.
    peak = 2 * _get_attribute(device, _MEMORY_KHZ) * _get_attribute(device, _BUS_BITS) / 8e6
    if bandwidth := round(0.95 * peak / 50) * 50:
        settings.append(f"bandwidth={bandwidth}")
    name = ctypes.create_string_buffer(256)
    _call("cuDeviceGetName", name, len(name), _query("cuDeviceGet", device))
    # No attribute tells that its tensor cores are throttled.
    if re.search(rb"\bH20\b", name.value):
        settings.append("tensor-rate=140")
    return ",".join(settings)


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
