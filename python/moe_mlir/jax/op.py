"""The custom call, and its rules under JAX's transformations."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from moe_mlir.array import get_numpy_dtype
from moe_mlir.jax import handlers
from moe_mlir.runtime import read_manifest, workspace_size


def _emit(library: str, num_threads: int, operands: Sequence[Array]) -> list[Array]:
    manifest = read_manifest(library)
    token_shape = manifest.find_token_shape([x.shape for x in operands[: len(manifest.inputs)]])
    types = [(s.shape_for(*token_shape), get_numpy_dtype(s.dtype)) for s in manifest.outputs]
    # As a result that nobody reads, the workspace is part of XLA's plan of memory.
    types.append(((workspace_size(library, int(math.prod(token_shape))),), np.dtype(np.uint8)))
    call = jax.ffi.ffi_call(handlers.TARGET, [jax.ShapeDtypeStruct(*type) for type in types])

    # A layer may take or give i64 even if the program has no such type.
    with jax.enable_x64():
        specs = manifest.inputs + manifest.weights
        operands = [
            x.astype(get_numpy_dtype(s.dtype)) for s, x in zip(specs, operands, strict=True)
        ]
        *outputs, _ = call(
            *operands, library=handlers.register(library), num_threads=np.int32(num_threads)
        )
    # shard_map would otherwise take the outputs to be the same on all devices.
    axes = {axis for x in operands for axis in jax.typeof(x).manual_axis_type.varying}
    outputs = [y.astype(jax.dtypes.canonicalize_dtype(y.dtype)) for y in outputs]
    return list(jax.lax.pcast(outputs, tuple(sorted(axes, key=str)), to="varying"))


def _batch(
    library: str, num_threads: int, size: int, is_batched: list[bool], *operands: Array
) -> tuple[list[Array], list[bool]]:
    """A batch of inputs is more tokens, if the layer allows. Any other is a loop of calls."""
    manifest = read_manifest(library)
    call = functools.partial(forward, library, num_threads)
    count = len(manifest.inputs)
    if manifest.has_independent_tokens and not any(is_batched[count:]):
        inputs = [
            x if is_batched[i] else jnp.broadcast_to(x, (size, *x.shape))
            for i, x in enumerate(operands[:count])
        ]
        outputs = call(*inputs, *operands[count:])
    else:
        outputs = jax.lax.map(
            lambda parts: call(*(parts.get(i, x) for i, x in enumerate(operands))),
            {i: x for i, x in enumerate(operands) if is_batched[i]},
        )
    return outputs, [True] * len(outputs)


def _refuse_gradient(*_: Any) -> NoReturn:
    raise NotImplementedError(
        "moe_mlir computes no gradients: its layers have a forward pass only. Give the layer a "
        "jax.custom_vjp of your own, or pass its output through jax.lax.stop_gradient."
    )


@functools.partial(jax.jit, static_argnums=(0, 1))
def forward(library: str, num_threads: int, *operands: Array) -> list[Array]:
    """Takes the inputs and then the weights, which have been checked."""
    batchable = jax.custom_batching.custom_vmap(lambda *xs: _emit(library, num_threads, xs))
    batchable.def_vmap(functools.partial(_batch, library, num_threads))
    call = jax.custom_vjp(batchable)
    call.defvjp(lambda *xs: (call(*xs), None), _refuse_gradient)
    return list(call(*operands))
