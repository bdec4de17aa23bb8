"""Humming's indexed matmul, with the tiles of its heuristics, as vLLM calls it."""

from typing import Any, NamedTuple

import torch
from humming.forward import humming_forward
from humming.schema import HummingWeightSchema
from humming.transform import prepare_and_transform_humming_tensors
from humming.tune import get_heuristics_config

from peers import helpers
from peers.base import MATMULS, Peer, Settings
from weights import Quantised, Weights


class Format(NamedTuple):
    # Of a `HummingWeightSchema`, besides the size of a group.
    schema: dict[str, Any]
    scales: torch.dtype


FORMATS = {
    "mxfp4": Format({"b_dtype": "float4e2m1", "bs_dtype": "float8e8m0"}, torch.float8_e8m0fnu),
    "int4": Format({"b_dtype": "uint4"}, torch.bfloat16),
    "nvfp4": Format(
        {"b_dtype": "float4e2m1", "bs_dtype": "float8e4m3", "weight_scale_2_type": "tensor"},
        torch.float8_e4m3fn,
    ),
    "awq": Format({"b_dtype": "uint4", "has_zero_point": True}, torch.bfloat16),
    "gptq": Format({"b_dtype": "uint4"}, torch.bfloat16),
}
COMPUTE = {"gemm_type": "indexed"}
# More than any of its kernels takes to split K.
LOCKS = 4096


def _pack_zero_points(zero_points: torch.Tensor) -> torch.Tensor:
    """Eight rows share an int32, the first in its lowest bits."""
    codes = zero_points.to(torch.uint8).mT.flatten()
    words = (codes[::2] | codes[1::2] << 4).view(torch.int32)
    return words.view(len(zero_points), zero_points.shape[2], -1).mT.contiguous()


def _repack(weights: Weights, name: str, own: Format) -> tuple[Any, dict[str, torch.Tensor]]:
    source = Quantised.find(weights, name)
    values, scales = source.values, source.scales.contiguous()
    experts, n, k = len(values), values.shape[1], 2 * values.shape[2]
    tensors = {"weight": values.view(torch.int32), "weight_scale": scales.view(own.scales)}
    if source.zero_points is not None:
        tensors["zero_point"] = _pack_zero_points(source.zero_points)
    if (global_scales := source.global_scales()) is not None:
        tensors["weight_scale_2"] = global_scales
    config, tensors = prepare_and_transform_humming_tensors(
        tensors,
        shape_n=n,
        shape_k=k,
        weight_schema=HummingWeightSchema(
            **own.schema, weight_scale_group_size=k // scales.shape[2]
        ),
        num_experts=experts,
        pad_n_to_multiple=256,
        pad_k_to_multiple=128,
        torch_dtype=torch.bfloat16,
        device=values.device,
    )
    return config, tensors | {"locks": values.new_zeros(LOCKS, dtype=torch.int32)}


class Humming(Peer):
    def repack(self, weights: Weights) -> Any:
        return [_repack(weights, name, FORMATS[self.layer.weights]) for name in MATMULS]

    def run(
        self, x: torch.Tensor, logits: torch.Tensor, experts: Any, settings: Settings
    ) -> torch.Tensor:
        top_k = self.shape.top_k
        slots = len(x) * top_k
        tunings = [get_heuristics_config(config, slots, **COMPUTE) for config, _ in experts]
        block_rows = [tuning["block_shape"][0] for tuning in tunings]
        routings = helpers.route(logits, top_k, block_rows, sort=len(x) > 1)

        def multiply(source: torch.Tensor, index: int) -> torch.Tensor:
            (config, tensors), routing = experts[index], routings[index]
            return humming_forward(
                config,
                source,
                **tensors,
                outputs=x.new_empty(slots, config.shape_n - config.pad_shape_n),
                sorted_ids=routing.sorted_slots,
                expert_ids=routing.block_experts,
                num_tokens_padded=routing.padded_rows,
                top_k=slots // len(source),
                valid_shape_m=slots,
                compute_config=COMPUTE,
                tuning_config=tunings[index],
            )

        products = multiply(helpers.swiglu(multiply(x, 0)), 1)
        return helpers.combine(products, x, top_k, weights=routings[0].weights)


PEER = Humming
