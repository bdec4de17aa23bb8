"""vLLM's Marlin kernel."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn.functional import pad
from vllm import _custom_ops as ops
from vllm.model_executor.layers.quantization.utils.marlin_utils import (
    get_marlin_workspace,
    marlin_permute_scales,
    marlin_zero_points,
)
from vllm.model_executor.layers.quantization.utils.marlin_utils_fp4 import (
    mxfp4_marlin_process_scales,
    nvfp4_marlin_process_global_scale,
    nvfp4_marlin_process_scales,
)
from vllm.scalar_type import scalar_types

from peers import helpers
from peers.base import Peer, Settings
from weights import Quantised, Weights

# The scales of groups and, if there are any, those of whole experts.
Scales = tuple[torch.Tensor, torch.Tensor | None]


def _encode_mxfp4(scales: torch.Tensor, _: None) -> Scales:
    return mxfp4_marlin_process_scales(scales.view(torch.float8_e8m0fnu).bfloat16()), None


def _encode_nvfp4(scales: torch.Tensor, global_scales: torch.Tensor) -> Scales:
    widened = scales.view(torch.float8_e4m3fn).bfloat16()
    encoded, factor = nvfp4_marlin_process_scales(widened, a_dtype=torch.bfloat16)
    return encoded, nvfp4_marlin_process_global_scale(global_scales, torch.bfloat16) / factor


class Format(NamedTuple):
    values: Any
    # Encodes the scales, once they are in the kernel's order. Those of 8 bits come as bytes.
    encode_scales: Callable[[torch.Tensor, Any], Scales] = lambda scales, _: (scales, None)


FORMATS = {
    "mxfp4": Format(scalar_types.float4_e2m1f, _encode_mxfp4),
    "int4": Format(scalar_types.uint4b8),
    "nvfp4": Format(scalar_types.float4_e2m1f, _encode_nvfp4),
    "awq": Format(scalar_types.uint4),
    "gptq": Format(scalar_types.uint4b8),
}
BLOCK_ROWS = [8, 16, 32, 48, 64]
# Its largest tile. Weights are padded with zeros to fit it.
TILE_N, TILE_K = 256, 128


def _round_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def _repack(weights: Weights, name: str, n: int, k: int, own: Format) -> dict[str, Any]:
    """Returns the kernel's arguments that describe the weights."""
    tensors = Quantised.find(weights, name)
    values, scales, zero_points, _ = tensors
    if scales.itemsize == 1:
        scales = scales.view(torch.uint8)
    group = 2 * values.shape[2] // scales.shape[2]

    def arrange(tensor: torch.Tensor, columns: int) -> torch.Tensor:
        parts = tensor.unflatten(1, (2 if name == "gate_up" else 1, -1))
        _, count, rows, own_columns = parts.shape
        padded = pad(parts, (0, columns - own_columns, 0, n // count - rows))
        return padded.flatten(1, 2).mT.contiguous()

    ordered = marlin_permute_scales(arrange(scales, k // group), k, n, group)
    encoded, global_scales = own.encode_scales(ordered, tensors.global_scales())
    if zero_points is not None:
        rows = arrange(zero_points.int(), k // group).flatten(0, 1)
        zero_points = marlin_zero_points(rows, len(rows), n, 4).view(len(values), k // group, -1)
    return {
        "b_qweight": ops.gptq_marlin_moe_repack(arrange(values.view(torch.int32), k // 8), k, n, 4),
        "b_scales": encoded.view(len(values), k // group, n),
        "b_q_type": own.values,
        "b_qzeros": zero_points,
        "b_bias": None,
        "global_scale": global_scales,
        "size_n": n,
        "size_k": k,
        "workspace": get_marlin_workspace(values.device),
    }


class Marlin(Peer):
    def _list_widths(self) -> list[int]:
        """Padding the input allows every tile, but takes a copy."""
        hidden = self.shape.hidden
        return sorted({_round_up(hidden, TILE_K), _round_up(hidden, TILE_K // 2)}, reverse=True)

    def repack(self, weights: Weights) -> Any:
        own, intermediate = FORMATS[self.layer.weights], _round_up(self.shape.intermediate, TILE_K)
        widths = self._list_widths()
        return (
            {k: _repack(weights, "gate_up", 2 * intermediate, k, own) for k in widths},
            _repack(weights, "down", _round_up(self.shape.hidden, TILE_N), intermediate, own),
        )

    def list_choices(self, tokens: int) -> dict[str, list[Any]]:
        """The block that vLLM would take, and the next."""
        fitting = [rows for rows in BLOCK_ROWS if self.rows_per_expert(tokens) < 0.9 * rows]
        return {"rows": fitting[:2] or BLOCK_ROWS[-1:], "width": self._list_widths()}

    def run(
        self, x: torch.Tensor, logits: torch.Tensor, experts: Any, settings: Settings
    ) -> torch.Tensor:
        (gate_up, down), width, top_k = experts, settings["width"], self.shape.top_k
        slots = len(x) * top_k
        (routing,) = helpers.route(logits, top_k, [settings["rows"]], sort=len(x) > 1)

        def multiply(source: torch.Tensor, matrices: dict[str, Any]) -> torch.Tensor:
            return ops.moe_wna16_marlin_gemm(
                source,
                x.new_empty(slots, matrices["size_n"]),
                **matrices,
                sorted_token_ids=routing.sorted_slots,
                expert_ids=routing.block_experts,
                num_tokens_past_padded=routing.padded_rows,
                topk_weights=routing.weights,
                moe_block_size=settings["rows"],
                top_k=slots // len(source),
                mul_topk_weights=False,
                size_m=len(source),
                use_atomic_add=False,
                use_fp32_reduce=True,
                is_zp_float=False,
            )

        padded = pad(x, (0, width - x.shape[1])) if width > x.shape[1] else x
        products = multiply(helpers.swiglu(multiply(padded, gate_up[width])), down)
        return helpers.combine(products, x, top_k, weights=routing.weights)


PEER = Marlin
