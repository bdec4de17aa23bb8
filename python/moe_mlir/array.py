"""Tensors of any framework, seen and handed back through DLPack."""

import math
import sys
from collections.abc import Sequence
from ctypes import c_int64
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moe_mlir import cuda, native
from moe_mlir.manifest import DTYPES

# What JAX needs to take memory on the host without a copy.
_HOST_ALIGNMENT = 64

_DL_CPU, _DL_CUDA, _DL_CUDA_HOST = 1, 2, 3
_DL_DEFAULT_STREAM = 1
_BY_NAME = {dtype.name: name for name, dtype in DTYPES.items()}


def describe_device(device: int | None) -> str:
    return "cpu" if device is None else f"cuda:{device}"


def is_torch_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_jax_tracer(value: object) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.core.Tracer)


def name_dtype(dtype: np.dtype[Any]) -> str:
    """As a manifest spells it, if it can."""
    return "u8" if dtype == np.bool_ else _BY_NAME.get(dtype.name, dtype.name)


def get_numpy_dtype(dtype: str) -> np.dtype[Any]:
    name = DTYPES[dtype].name
    if not hasattr(np, name):
        import ml_dtypes  # noqa: F401  (teaches numpy the name)
    return np.dtype(name)


@dataclass(frozen=True, eq=False)
class Array:
    """A view of a tensor. Any framework's `from_dlpack` takes it without a copy."""

    address: int
    dtype: str
    shape: tuple[int, ...]
    # The GPU's index, or None for the host.
    device: int | None
    # Keeps the memory alive.
    owner: object = field(repr=False)
    # In bytes; None if the tensor is dense and row-major.
    strides: tuple[int, ...] | None = None

    @staticmethod
    def empty(
        dtype: str, shape: Sequence[int], device: int | None, for_weights: bool = False
    ) -> "Array":
        size = max(math.prod(shape) * DTYPES[dtype].size, 1)
        if device is not None:
            address, owner = cuda.allocate(device, size, for_weights)
            return Array(address, dtype, tuple(shape), device, owner)
        memory = np.empty(size + _HOST_ALIGNMENT, np.uint8)
        start = memory.ctypes.data
        return Array(start + -start % _HOST_ALIGNMENT, dtype, tuple(shape), None, memory)

    @staticmethod
    def view(tensor: Any, name: str = "the tensor") -> "Array":
        """Views a tensor where it lies. On a GPU, the default stream waits until it is ready."""
        if isinstance(tensor, Array):
            return tensor
        if isinstance(tensor, np.ndarray):
            tensor = tensor.view(np.uint8) if tensor.dtype == np.bool_ else tensor
            # numpy's own DLPack knows no bfloat16.
            if tensor.dtype.name not in _BY_NAME or not tensor.dtype.isnative:
                raise TypeError(f"{name} is {tensor.dtype}, which no layer takes")
            strides = None if tensor.flags.c_contiguous else tensor.strides
            dtype = _BY_NAME[tensor.dtype.name]
            return Array(tensor.ctypes.data, dtype, tensor.shape, None, tensor, strides)
        if not hasattr(tensor, "__dlpack__"):
            raise TypeError(f"{name} is a {type(tensor).__name__}, which has no __dlpack__")
        if not is_torch_tensor(tensor):
            return _import_dlpack(tensor, name)
        # PyTorch exports only from its current device.
        with sys.modules["torch"].cuda.device_of(tensor):
            return _import_dlpack(tensor.detach(), name)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * DTYPES[self.dtype].size

    def is_usable(self, alignment: int) -> bool:
        """Whether a library can read it as it lies."""
        return self.nbytes == 0 or (self.strides is None and self.address % alignment == 0)

    def to(self, device: int | None, for_weights: bool = False) -> "Array":
        """Returns this array if it is on `device`, or else a copy. One side is the host."""
        gpu = self.device if device is None else device
        if device == self.device or gpu is None:
            return self
        if self.strides is not None:
            raise ValueError("only a dense, row-major array can change its device")
        result = Array.empty(self.dtype, self.shape, device, for_weights)
        cuda.copy(gpu, result.address, self.address, self.nbytes)
        return result

    def numpy(self) -> NDArray[Any]:
        """A view on the host, and a copy of what is on a GPU."""
        host, dtype = self.to(None), get_numpy_dtype(self.dtype)
        # Neither this interface nor numpy's DLPack knows bfloat16.
        interface = {
            "version": 3,
            "data": (host.address or _HOST_ALIGNMENT, False),
            "typestr": f"<u{dtype.itemsize}",
            "shape": host.shape,
            "strides": host.strides,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=host)).view(dtype)

    def like(self, example: Any) -> Any:
        """Returns this array as a tensor of `example`'s framework, if that takes DLPack."""
        if isinstance(example, np.ndarray):
            return self.numpy()
        if hasattr(example, "__array_namespace__"):
            return example.__array_namespace__().from_dlpack(self)
        framework = sys.modules.get(type(example).__module__.partition(".")[0])
        return getattr(framework, "from_dlpack", lambda array: array)(self)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DL_CPU, 0) if self.device is None else (_DL_CUDA, self.device)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: object = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("an Array is exported only as it lies")
        sizes, element = c_int64 * len(self.shape), DTYPES[self.dtype].size
        device = native.HOST if self.device is None else self.device
        tensor = native.StridedTensor(
            self.address, self.dtype.encode(), device, len(self.shape), sizes(*self.shape)
        )
        if self.strides is not None:
            if any(stride % element for stride in self.strides):
                raise BufferError("DLPack takes only strides of whole elements")
            tensor.strides = sizes(*(stride // element for stride in self.strides))
        return native.get("moeMakeCapsule")(tensor, self)


def _import_dlpack(source: Any, name: str) -> Array:
    device_type, _ = source.__dlpack_device__()
    if device_type not in (_DL_CPU, _DL_CUDA, _DL_CUDA_HOST):
        raise ValueError(f"{name} is on DLPack's device type {device_type}, not a CPU or CUDA")
    is_on_gpu = device_type == _DL_CUDA
    capsule = source.__dlpack__(stream=_DL_DEFAULT_STREAM) if is_on_gpu else source.__dlpack__()
    tensor = native.StridedTensor()
    native.get("moeOpenCapsule")(capsule, tensor)
    if tensor.dtype is None:
        raise TypeError(f"{name} is {getattr(source, 'dtype', 'of a type')}, which no layer takes")

    dtype, shape, strides = tensor.dtype.decode(), tuple(tensor.shape[: tensor.rank]), None
    if tensor.strides:
        strides = tuple(stride * DTYPES[dtype].size for stride in tensor.strides[: tensor.rank])
    device = None if tensor.device == native.HOST else tensor.device
    return Array(tensor.data or 0, dtype, shape, device, capsule, strides)
