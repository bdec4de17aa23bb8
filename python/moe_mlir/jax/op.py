"""The custom call, and its rules under JAX's transformations."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from moe_mlir.array import get_numpy_dtype
from moe_mlir.gradients import Training, differentiate
from moe_mlir.jax import handlers
from moe_mlir.runtime import BACKWARD, read_manifest, workspace_size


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
        file, *suffix = library.partition(BACKWARD)
        name = "".join([handlers.register(file), *suffix])
        *outputs, _ = call(*operands, library=name, num_threads=np.int32(num_threads))
    # shard_map would otherwise take the outputs to be the same on all devices.
    axes = {axis for x in operands for axis in jax.typeof(x).manual_axis_type.varying}
    outputs = [y.astype(jax.dtypes.canonicalize_dtype(y.dtype)) for y in outputs]
    return list(jax.lax.pcast(outputs, tuple(sorted(axes, key=str)), to="varying"))


def _batch(
    library: str, num_threads: int, size: int, is_batched: list[bool], *operands: Array
) -> tuple[list[Array], list[bool]]:
    """A batch of inputs is more tokens, if the layer allows. Any other is a loop of calls."""
    manifest = read_manifest(library)
    call = _make_call(library, num_threads)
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


def _make_call(library: str, num_threads: int) -> Any:
    call = jax.custom_batching.custom_vmap(lambda *xs: _emit(library, num_threads, xs))
    call.def_vmap(functools.partial(_batch, library, num_threads))
    return call


@functools.partial(jax.jit, static_argnums=(0, 1))
def forward(library: str, num_threads: int, *operands: Array) -> list[Array]:
    """Takes the inputs and then the weights, which have been checked. Returns the results."""
    count = read_manifest(library).num_results

    def run(*operands: Array) -> list[Array]:
        return list(_make_call(library, num_threads)(*operands))[:count]

    def run_and_save(*primals: Any) -> tuple[list[Array], Any]:
        values = [primal.value for primal in primals]
        is_wanted = tuple(
            p.perturbed and jnp.issubdtype(p.value.dtype, jnp.inexact) for p in primals
        )
        training = differentiate(library, is_wanted)
        if isinstance(training, str):
            return run(*values), (_Static(training), [])
        outputs = _make_call(training.forward, num_threads)(*values)
        return outputs[:count], (_Static(training), training.keep(values, outputs))

    def run_backward(residuals: Any, gradients: list[Any]) -> tuple[Array | None, ...]:
        training, kept = residuals[0].training, residuals[1]
        if isinstance(training, str):
            raise NotImplementedError(training)
        inputs, weights = training.bind([_instantiate(g) for g in gradients], kept)
        found = training.scatter(_make_call(training.backward, num_threads)(*inputs, *weights))
        return tuple(g if g is None else _fit(g, x) for g, x in zip(found, types, strict=True))

    types = [jax.typeof(operand) for operand in operands]
    call = jax.custom_vjp(run)
    call.defvjp(run_and_save, run_backward, symbolic_zeros=True)
    return list(call(*operands))


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Static:
    training: Training | str


def _instantiate(gradient: Any) -> Any:
    is_zero = isinstance(gradient, jax.custom_derivatives.SymbolicZero)
    return (
        jnp.zeros(gradient.shape, gradient.dtype)
        if is_zero and gradient.dtype != jax.float0
        else gradient
    )


def _fit(gradient: Array, primal: Any) -> Array:
    """Under shard_map, an operand that devices share gets the sum of their gradients."""
    shared = jax.typeof(gradient).manual_axis_type.varying - primal.manual_axis_type.varying
    gradient = gradient.reshape(primal.shape).astype(primal.dtype)
    return jax.lax.psum(gradient, tuple(sorted(shared, key=str))) if shared else gradient
