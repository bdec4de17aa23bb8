"""Reads a layer's weights with moe-run's loader: a ctypes binding of python/native/Loader.cpp."""

import ctypes
import functools
import os
from collections.abc import Sequence
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_void_p

from moe_mlir import progress
from moe_mlir.array import Array
from moe_mlir.hub import Model
from moe_mlir.manifest import Manifest
from moe_mlir.runtime import open_shared_object
from moe_mlir_tools import LOADER

_Fetch = CFUNCTYPE(None, c_char_p)


class CheckpointError(RuntimeError):
    """A checkpoint is damaged, or does not fit the layer."""


class _Request(ctypes.Structure):
    _fields_ = (
        ("manifest", c_char_p),
        ("model", c_char_p),
        ("layer", c_int64),
        ("rank", c_int64),
        ("placement", POINTER(c_int32)),
        ("placement_size", c_size_t),
        ("fetch", _Fetch),
    )


@functools.cache
def _load_loader() -> ctypes.CDLL:
    loader = open_shared_object(LOADER)
    loader.moeLoaderOpen.argtypes = (POINTER(_Request),)
    loader.moeLoaderOpen.restype = c_void_p
    loader.moeLoaderGetError.restype = c_char_p
    loader.moeLoaderRead.argtypes = (c_void_p, c_size_t, c_void_p)
    return loader


def read_weights(
    manifest: Manifest,
    model: Model,
    *,
    layer: int | None,
    device: int | None,
    rank: int = 0,
    placement: Sequence[int] = (),
) -> dict[str, Array]:
    """Returns one rank's weights. `layer` defaults to the manifest's."""
    # An exception cannot pass through the loader, which then misses the file.
    failures: list[BaseException] = []

    def fetch(path: bytes) -> None:
        try:
            model.fetch(os.path.relpath(os.fsdecode(path), model.path))
        except BaseException as error:
            failures.append(error)

    if layer is not None and layer < 0:
        raise ValueError(f"layer is {layer}, but must be at least 0")
    request = _Request(
        manifest=manifest.text.encode(),
        model=os.fsencode(model.path),
        layer=-1 if layer is None else layer,
        rank=rank,
        placement=(c_int32 * len(placement))(*placement),
        placement_size=len(placement),
        fetch=_Fetch(fetch),
    )
    loader = _load_loader()
    handle = c_void_p(loader.moeLoaderOpen(byref(request)))
    try:
        if failures:
            raise failures[0]
        if error := loader.moeLoaderGetError(handle):
            raise CheckpointError(error.decode(errors="replace"))
        weights = {}
        with progress.show("loading weights") as task:
            for index, spec in enumerate(manifest.weights):
                task.detail = f": {spec.name}, {index + 1} of {len(manifest.weights)}"
                weight = Array.empty(spec.dtype, spec.shape, None)
                loader.moeLoaderRead(handle, index, weight.address)
                weights[spec.name] = weight.to(device, for_weights=True)
        return weights
    finally:
        loader.moeLoaderClose(handle)
