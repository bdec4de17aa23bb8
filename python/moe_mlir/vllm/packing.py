"""Rearranges what vLLM has loaded, where a checkpoint's packing is not an encoding's.

Each function takes one projection's parameters, by what follows `w13_` or `w2_` in their names,
and returns those to replace.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.utils import replace_parameter

from moe_mlir.description import Description
from moe_mlir.torch.op import TORCH_DTYPES

Tensors = Mapping[str, Tensor]
Rearrangement = Callable[[Tensors, torch.dtype], Tensors]


def _split(words: Tensor) -> Tensor:
    """Returns the 4-bit fields along the last dimension, lowest first."""
    pairs = words.contiguous().view(torch.uint8)
    return torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)


def _split_awq(words: Tensor) -> Tensor:
    """A word holds the outputs 0, 2, 4, 6, 1, 3, 5, 7."""
    return _split(words).unflatten(-1, (-1, 2, 4)).mT.flatten(-3)


def _pair(scales: Tensor, zeros: Tensor) -> Tensor:
    return torch.stack([scales, zeros.to(scales.dtype)], -1)


def _spread(scales: Tensor, weights: Tensor) -> Tensor:
    """From a scale for each matrix, such as gate and up, to one for each row."""
    scales = scales.view(len(weights), -1)
    return scales.repeat_interleave(weights.shape[1] // scales.shape[1], 1)


def modelopt_nvfp4(stored: Tensors, _: torch.dtype) -> Tensors:
    return {"weight_scale_2": _spread(stored["weight_scale_2"], stored["weight"])}


def compressed_nvfp4(stored: Tensors, _: torch.dtype) -> Tensors:
    scales = 1 / stored["weight_global_scale"]
    return {"weight_global_scale": _spread(scales, stored["weight_packed"])}


def compressed_uint4(stored: Tensors, _: torch.dtype) -> Tensors:
    zeros = _split(stored["weight_zero_point"].mT).mT
    return {"weight_scale": _pair(stored["weight_scale"], zeros)}


def compressed_int4_a8(stored: Tensors, _: torch.dtype) -> Tensors:
    return {"weight_scale": stored["weight_scale"].float()}


def compressed_int8(stored: Tensors, dtype: torch.dtype) -> Tensors:
    weights = stored["weight"].view(torch.uint8) ^ 128
    return {"weight": weights, "weight_scale": stored["weight_scale"].to(dtype)}


def gptq(stored: Tensors, _: torch.dtype) -> Tensors:
    weights = stored["qweight"].mT.contiguous().view(torch.uint8)
    return {"qweight": weights, "scales": stored["scales"].mT}


def awq(stored: Tensors, _: torch.dtype) -> Tensors:
    experts, depth, words = stored["qweight"].shape
    weights = stored["qweight"].new_empty(experts, 8 * words, depth // 2, dtype=torch.uint8)
    # Split, all the experts would take several times their memory.
    for ours, theirs in zip(weights, stored["qweight"], strict=True):
        fields = _split_awq(theirs)
        ours.copy_((fields[::2] | fields[1::2] << 4).T)
    scales = _pair(stored["scales"].mT, _split_awq(stored["qzeros"]).mT)
    return {"qweight": weights, "scales": scales}


def _refuse_plain_loading(parameter: Any) -> None:
    """vLLM's ways to reload first give a parameter the checkpoint's layout again."""
    load, layout = parameter.weight_loader, (parameter.shape, parameter.dtype)

    @functools.wraps(load)
    def checked_load(param: Tensor, *arguments: object, **named: object) -> Any:
        if (param.shape, param.dtype) == layout:
            raise RuntimeError("moe-mlir has rearranged these weights: use vLLM's reload_weights")
        return load(param, *arguments, **named)

    if not getattr(parameter, "is_rearranged", False):
        parameter.weight_loader, parameter.is_rearranged = checked_load, True


def rearrange(layer: Any, rearrangement: Rearrangement, description: Description) -> None:
    for prefix in "w13_", "w2_":
        stored = {
            name.removeprefix(prefix): parameter.data
            for name, parameter in layer.named_parameters(recurse=False)
            if name.startswith(prefix)
        }
        for name, tensor in rearrangement(stored, TORCH_DTYPES[description.dtype]).items():
            replace_parameter(layer, prefix + name, tensor.contiguous())
            if (tensor.shape, tensor.dtype) != (stored[name].shape, stored[name].dtype):
                _refuse_plain_loading(getattr(layer, prefix + name))
