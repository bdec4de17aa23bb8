"""Importing this adds `experts_implementation="moe_mlir"` to transformers."""

import ctypes
import functools
import operator
from typing import Any, cast

import torch
from torch import Tensor
from transformers.integrations.moe import ExpertsInterface

from moe_mlir.compiler import compile
from moe_mlir.description import Description, FloatType, Gating
from moe_mlir.manifest import CPU, GPU
from moe_mlir.scalar import Body
from moe_mlir.torch import op
from moe_mlir.torch.experts import NAME, check_experts, check_models_at_load
from moe_mlir.torch.tracing import trace_activation

__all__ = ["NAME", "experts_forward"]

_TARGETS = {"cpu": CPU, "cuda": GPU}
# The attribute in which an experts module keeps its traced activation.
_ACTIVATION = "_moe_mlir_activation"


def experts_forward(
    experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """Runs a module of `use_experts_implementation` on its own parameters."""
    check_experts(experts)
    weights = _get_weights(experts)
    activation = getattr(experts, _ACTIVATION, None)
    if activation is None:
        if torch.compiler.is_compiling():
            activation = _trace_module_at(id(experts))
        else:
            activation = _trace(experts)
            setattr(experts, _ACTIVATION, activation)
    if not torch.compiler.is_compiling():
        for weight in weights:
            _settle(weight)

    down = weights[-2 if experts.has_bias else -1]
    library = _find_library(
        *activation,
        tuple([operator.index(size) for size in down.shape]),
        operator.index(top_k_index.shape[-1]),
        (down.dtype, top_k_index.dtype, top_k_weights.dtype),
        experts.is_transposed,
        experts.has_bias,
        down.device.type,
    )
    # Under autocast, the activations may have another type than the weights.
    if hidden_states.dtype == down.dtype:
        return op.call(library, [hidden_states, top_k_index, top_k_weights], weights)[0]
    inputs = [hidden_states.to(down.dtype), top_k_index, top_k_weights]
    return op.call(library, inputs, weights)[0].to(hidden_states.dtype)


def _get_weights(experts: Any) -> list[Tensor]:
    """In the order of a `Description`'s."""
    up = "gate_up_proj" if experts.has_gate else "up_proj"
    names = [up, f"{up}_bias", "down_proj", "down_proj_bias"]
    return [getattr(experts, name) for name in (names if experts.has_bias else names[::2])]


def _settle(weight: Tensor) -> None:
    """Moves a weight that every call would have to copy, such as one mapped at an odd offset."""
    if type(weight) is torch.nn.Parameter and not op.is_usable(weight):
        with torch.inference_mode(weight.is_inference()):
            weight.data = op.make_usable(weight.data)


def _trace(experts: Any) -> tuple[Gating, str]:
    function = experts._apply_gate if experts.has_gate else experts.act_fn
    width = _get_weights(experts)[0].shape[2 if experts.is_transposed else 1]
    try:
        gating, body = trace_activation(function, width)
    except NotImplementedError as error:
        raise NotImplementedError(
            f"{NAME} cannot compile the activation of {type(experts).__name__}: {error}"
        ) from None
    return gating, body.text


@torch.compiler.assume_constant_result
def _trace_module_at(address: int) -> tuple[Gating, str]:
    """torch.compile runs this while it traces, but passes it only constants, such as an id."""
    return _trace(ctypes.cast(address, ctypes.py_object).value)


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
    device_type: str,
) -> str:
    if device_type not in _TARGETS:
        raise ValueError(f"the experts are on {device_type}, but {NAME} runs on cpu and cuda")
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
    return str(compile(layer, target=_TARGETS[device_type]))


ExpertsInterface.register(NAME, experts_forward)
check_models_at_load()
