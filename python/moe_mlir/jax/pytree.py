"""A layer as a pytree."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from moe_mlir import cache
from moe_mlir.array import name_dtype
from moe_mlir.jax import op
from moe_mlir.manifest import Manifest, TensorSpec, bind
from moe_mlir.runtime import read_manifest


@jax.tree_util.register_dataclass
@dataclass(eq=False)
class MoE:
    """A library, and its weights by name. They are the leaves, so they can be arguments."""

    library: str | Path = field(metadata={"static": True})
    weights: Mapping[str, Any]
    # How many of the CPU's threads compute. Zero is one for each core.
    num_threads: int = field(default=0, metadata={"static": True})

    def __post_init__(self) -> None:
        self.library = str(cache.adopt(Path(self.library)))
        self.weights = dict(self.weights)

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """Returns the output, or a tuple of several. Any leading dimensions count tokens."""
        manifest = read_manifest(self.library)
        given = bind("inputs", [spec.name for spec in manifest.inputs], inputs, named)
        weights = bind("weights", [spec.name for spec in manifest.weights], [], self.weights)
        given = [_take_input(manifest, *pair) for pair in zip(manifest.inputs, given, strict=True)]
        for spec, weight in zip(manifest.weights, weights, strict=True):
            dtype = _get_dtype(f"weight '{spec.name}'", weight)
            # Unless it is told otherwise, JAX narrows every i64.
            is_narrowed = (dtype, spec.dtype) == ("i32", "i64")
            spec.check_weight(spec.dtype if is_narrowed else dtype, weight.shape)
        outputs = op.forward(self.library, self.num_threads, *given, *weights)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _get_dtype(name: str, array: Any) -> str:
    if not isinstance(array, jax.Array | np.ndarray):
        raise TypeError(f"{name} is a {type(array).__name__}, but must be JAX's or numpy's array")
    return name_dtype(array.dtype)


def _take_input(manifest: Manifest, spec: TensorSpec, array: Any) -> Any:
    dtype = _get_dtype(f"input '{spec.name}'", array)
    manifest.check_input_dtype(spec, dtype)
    if dtype == "i64" and (spec.dtype == "i32" or not jax.config.jax_enable_x64):
        # An id that is out of range must not wrap into a valid one.
        return array.clip(-1, np.iinfo(np.int32).max)
    return array
