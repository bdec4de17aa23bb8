"""Importing this adds `experts_implementation="moe_mlir"` to transformers."""

import functools
import operator
import weakref
from typing import Any, cast

import torch
from torch import Tensor
from transformers.integrations.moe import ExpertsInterface

from moe_mlir.compiler import compile
from moe_mlir.description import Description, FloatType, Gating
from moe_mlir.manifest import ALIGNMENT
from moe_mlir.runtime import Lease, take_lease
from moe_mlir.scalar import Body
from moe_mlir.torch import lora, op
from moe_mlir.torch.activation import follow_activation
from moe_mlir.torch.experts import NAME, check_experts, check_models_at_load, name_weights
from moe_mlir.torch.quantizers import register_quantizers

__all__ = ["NAME", "experts_forward"]

# A library's threads end with the last module that runs on it.
_leases: weakref.WeakKeyDictionary[Any, Lease] = weakref.WeakKeyDictionary()


def experts_forward(
    experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """Runs a module of `use_experts_implementation` on its own parameters."""
    check_experts(experts)
    weights = [getattr(experts, name) for name in name_weights(experts)]
    if not torch.compiler.is_compiling():
        for weight in weights:
            _settle(weight)
    up_factors = lora.get_factors(experts, name_weights(experts)[0])
    down_factors = lora.get_factors(experts, "down_proj")
    device_type = weights[0].device.type
    target = op.get_target(device_type)
    if torch.is_autocast_enabled(device_type):
        weights = [_cast(weight, torch.get_autocast_dtype(device_type)) for weight in weights]

    down = weights[-2 if experts.has_bias else -1]
    width = operator.index(weights[0].shape[2 if experts.is_transposed else 1])
    library = _find_library(
        *follow_activation(experts, width, down.dtype),
        tuple([operator.index(size) for size in down.shape]),
        operator.index(top_k_index.shape[-1]),
        (down.dtype, top_k_index.dtype, top_k_weights.dtype),
        experts.is_transposed,
        experts.has_bias,
        tuple([operator.index(f[0].shape[1]) if f else 0 for f in (up_factors, down_factors)]),
        target,
    )
    if not torch.compiler.is_compiling():
        _leases[experts] = take_lease(library)
    half = len(weights) // 2
    weights[half:half] = [_cast(factor, down.dtype) for factor in up_factors]
    weights += [_cast(factor, down.dtype) for factor in down_factors]
    inputs = [_cast(hidden_states, down.dtype), top_k_index, top_k_weights]
    return _cast(op.call(library, inputs, weights)[0], hidden_states.dtype)


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Faster than `to` where there is nothing to do."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def _settle(weight: Tensor) -> None:
    """Moves a weight that every call would have to copy, such as a transposed view."""
    alignment = weight.element_size() if weight.is_cpu else ALIGNMENT
    if type(weight) is torch.nn.Parameter and not op.is_usable(weight, alignment):
        with torch.inference_mode(weight.is_inference()):
            weight.data = op.make_usable(weight.data)


@torch.compiler.assume_constant_result
def _find_library(*structure: Any) -> str:
    return _compile(*structure)


@functools.cache
def _compile(
    gating: Gating,
    body: str,
    down_shape: tuple[int, int, int],
    top_k: int,
    dtypes: tuple[torch.dtype, torch.dtype, torch.dtype],
    transposed: bool,
    bias: bool,
    ranks: tuple[int, int],
    target: str,
) -> str:
    num_experts, *matrix = down_shape
    hidden_size, intermediate_size = reversed(matrix) if transposed else matrix
    dtype, ids_dtype, routing_dtype = map(op.name_dtype, dtypes)
    layer = Description(
        hidden_size=hidden_size,
        intermediate_size=intermediate_size,
        num_experts=num_experts,
        top_k=top_k,
        dtype=cast(FloatType, dtype),
        routing="ids",
        routing_dtype=cast(FloatType, routing_dtype),
        ids_dtype="i32" if ids_dtype == "i32" else "i64",
        gating=gating,
        activation=Body(body),
        transposed=transposed,
        bias=bias,
    )
    return str(compile(layer, target=target, lora_rank=ranks[0], lora_down_rank=ranks[1]))


ExpertsInterface.register(NAME, experts_forward)
check_models_at_load()
register_quantizers()
lora.watch_for_adapters()
