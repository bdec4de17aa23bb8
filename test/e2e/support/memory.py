"""Buffers that start as NaN and have a guard at both ends."""

import math
import os
from pathlib import Path

import ml_dtypes
import numpy as np

from harness import gpu

DTYPES = {
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f16": np.dtype(np.float16),
    "f32": np.dtype(np.float32),
    "i32": np.dtype(np.int32),
    "i64": np.dtype(np.int64),
    "f8e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    # The exponent's bits.
    "e8m0": np.dtype(np.uint8),
    "u8": np.dtype(np.uint8),
    "byte": np.dtype(np.uint8),
}

# Repeated, this is NaN in every float type and a wild index in every integer type.
POISON = 0x7FFF
GUARD_BYTES = 4096
# Buffers get MOE_ALIGNMENT and no more.
ALIGNMENT = 16


class HostMemory:
    is_broken = False

    def poisoned(self, size):
        return np.full(size // 2, POISON, np.int16).view(np.uint8)

    def address(self, storage):
        return storage.ctypes.data

    def upload(self, array):
        return array

    def download(self, storage):
        return storage.copy()

    def stream(self):
        return 0

    def synchronize(self):
        pass


class DeviceMemory:
    def __init__(self, device="cuda"):
        import torch

        self.torch = torch
        self.device = device
        self.is_broken = False
        # Work that a library puts on the default stream by mistake is not ordered with this one.
        torch.cuda.set_stream(torch.cuda.Stream())

    def poisoned(self, size):
        torch = self.torch
        words = torch.full((size // 2,), POISON, dtype=torch.int16, device=self.device)
        return words.view(torch.uint8)

    def address(self, storage):
        return storage.data_ptr()

    def upload(self, array):
        return self.torch.tensor(array, device=self.device)

    def download(self, storage):
        return storage.to("cpu", copy=True).numpy()

    def stream(self):
        return self.torch.cuda.current_stream().cuda_stream

    def hold_stream(self, milliseconds=10):
        """Keeps the stream busy for about that long, so that what follows runs back to back."""
        self.torch.cuda._sleep(2_000_000 * milliseconds)

    def synchronize(self):
        try:
            gpu.synchronize()
        except (RuntimeError, TimeoutError):
            self.is_broken = True
            raise


class Buffer:
    def __init__(self, memory, dtype, shape):
        self.memory = memory
        self.dtype = DTYPES[dtype]
        self.shape = shape
        self.size = math.prod(shape) * self.dtype.itemsize
        self._storage = memory.poisoned(self.size + self.size % 2 + 3 * GUARD_BYTES)
        base = memory.address(self._storage)
        self._start = GUARD_BYTES + (ALIGNMENT - base) % (2 * ALIGNMENT)
        self.address = base + self._start
        self.bytes = self._storage[self._start : self._start + self.size]

    def write(self, array):
        assert array.shape == self.shape
        self.bytes[:] = self.memory.upload(array.astype(self.dtype).ravel().view(np.uint8))

    def read(self):
        return self.memory.download(self.bytes).view(self.dtype).reshape(self.shape)

    def tensor(self):
        """A PyTorch view of a buffer on the device."""
        return self.bytes.view(getattr(self.memory.torch, self.dtype.name)).view(self.shape)

    def overwritten_guards(self):
        """The offsets from the buffer's start of the guard bytes that have changed."""
        offsets = []
        for begin, end in (0, self._start), (self._start + self.size, len(self._storage)):
            positions = np.arange(begin, end)
            poison = np.array([POISON], np.int16).view(np.uint8)[positions % 2]
            changed = self.memory.download(self._storage[begin:end]) != poison
            offsets += (positions[changed] - self._start).tolist()
        return offsets


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
