"""Shares the memory of vLLM's adapters with a compiled layer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def _move(tensor: Tensor, place: Tensor) -> None:
    place.copy_(tensor)
    old = tensor.untyped_storage()
    tensor.set_(place.untyped_storage(), place.storage_offset(), place.shape, place.stride())
    # vLLM keeps views of it, for their shapes alone.
    old.resize_(0)


def _share(firsts: Sequence[Tensor], seconds: Sequence[Tensor], interleaved: bool) -> list[Tensor]:
    """Takes A and B of each part of a projection. A part's B is zero for the others' outputs."""
    slots, experts, rank, inputs = firsts[0].shape
    parts, outputs = len(firsts), seconds[0].shape[2]
    a = firsts[0].new_zeros(experts, slots, parts, rank, inputs)
    b = a.new_zeros(experts, parts * outputs, slots, parts, rank)
    rows = (
        b.unflatten(1, (outputs, parts)).movedim(2, 1)
        if interleaved
        else b.unflatten(1, (parts, outputs))
    )
    for part, (first, second) in enumerate(zip(firsts, seconds, strict=True)):
        _move(first, a[:, :, part].movedim(1, 0))
        _move(second, rows[:, part, :, :, part].movedim(2, 0))
    return [a.flatten(1, 3), b.flatten(2)]


class Adapters:
    """vLLM's tensors become views of the layer's, so that it loads and evicts adapters there."""

    def __init__(self, context: Any, interleaved: bool) -> None:
        self.context = context
        with torch.no_grad():
            up = _share(context.w13_lora_a_stacked, context.w13_lora_b_stacked, interleaved)
            down = _share(context.w2_lora_a_stacked, context.w2_lora_b_stacked, False)
        self.weights = {
            f"{projection}_lora_{name}": factor
            for projection, factors in (("gate_up", up), ("up", up), ("down", down))
            for name, factor in zip("ab", factors, strict=True)
        }
        slots = context.max_loras
        self.flags = {
            "lora_rank": up[0].shape[1] // slots,
            "lora_down_rank": down[0].shape[1] // slots,
            "lora_adapters": slots,
        }

    def get_ids(self, num_tokens: int) -> Tensor:
        """Each token's adapter, or -1. A graph finds them at the same address in every step."""
        ids: Tensor | None = self.context.local_token_lora_mapping
        if ids is None:
            ids = self.context.punica_wrapper._token_lora_indices
        return ids[:num_tokens]
