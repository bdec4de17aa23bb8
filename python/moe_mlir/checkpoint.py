"""Reads a layer's weights with moe-run's loader."""

import os
from collections.abc import Sequence
from ctypes import c_int32, c_void_p

from moe_mlir import native, progress
from moe_mlir.array import Array
from moe_mlir.hub import Model
from moe_mlir.manifest import Manifest


class CheckpointError(RuntimeError):
    """A checkpoint is damaged, or does not fit the layer."""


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
    request = native.Request(
        manifest=manifest.text.encode(),
        model=os.fsencode(model.path),
        layer=-1 if layer is None else layer,
        rank=rank,
        placement=(c_int32 * len(placement))(*placement),
        placement_size=len(placement),
        fetch=native.Fetch(fetch),
    )
    handle = c_void_p()
    error = native.get("moeLoaderOpen")(request, handle)
    try:
        if failures:
            raise failures[0]
        if error:
            raise CheckpointError(error.decode(errors="replace"))
        weights = {}
        with progress.show("loading weights") as task:
            for index, spec in enumerate(manifest.weights):
                task.detail = f": {spec.name}, {index + 1} of {len(manifest.weights)}"
                weight = Array.empty(spec.dtype, spec.shape, None)
                native.get("moeLoaderRead")(handle, index, weight.address)
                weights[spec.name] = weight.to(device, for_weights=True)
        return weights
    finally:
        native.get("moeLoaderClose")(handle)
