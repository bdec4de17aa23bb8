"""Random weights in each format, named and laid out as an imported layer takes them."""

import math

import torch

from harness import torch_reference
from harness.benchmark_cases import FOUR_BIT_GROUP, FP8_BLOCK, Layer

Weights = dict[str, torch.Tensor]

E2M1_VALUES = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]
INT4_VALUES = list(range(-8, 8))
E8M0_BIAS = 127
FP8_DEVIATION = 64


def list_tensors(layer: Layer) -> dict[str, tuple[torch.dtype, tuple[int, ...]]]:
    hidden, intermediate, experts, _ = layer.model.shape
    if layer.weights != "bf16" and layer.kind == "whole":
        raise ValueError(f"whole layers are timed in bf16, not {layer.weights}")
    tensors: dict[str, tuple[torch.dtype, tuple[int, ...]]] = {}
    for name, n, k in ("gate_up", 2 * intermediate, hidden), ("down", hidden, intermediate):
        if layer.weights == "bf16":
            tensors[name] = torch.bfloat16, (experts, n, k)
            continue
        block = FP8_BLOCK if layer.weights == "fp8" else FOUR_BIT_GROUP
        if k % block:
            raise ValueError(f"{layer.weights} is timed on multiples of {block}, not on {k}")
        if layer.weights == "fp8":
            tensors[name] = torch.float8_e4m3fn, (experts, n, k)
            tensors[f"{name}_scales"] = torch.float32, (experts, n // block, k // block)
        else:
            dtype = torch.uint8 if layer.weights == "mxfp4" else torch.bfloat16
            tensors[name] = torch.uint8, (experts, n, k // 2)
            tensors[f"{name}_scales"] = dtype, (experts, n, k // block)
    if layer.kind == "whole":
        tensors["gate"] = torch.bfloat16, (experts, hidden)
    if layer.shared:
        tensors["shared_gate_up"] = torch.bfloat16, (2 * layer.shared, hidden)
        tensors["shared_down"] = torch.bfloat16, (hidden, layer.shared)
        tensors["shared_gate"] = torch.bfloat16, (1, hidden)
    return tensors


def _fill_quantised(values: torch.Tensor, scales: torch.Tensor) -> None:
    """Draws values and unequal scales, with which a product is about as large as its input."""
    if values.dtype == torch.float8_e4m3fn:
        for matrix in values:
            drawn = FP8_DEVIATION * torch.randn(matrix.shape, device=matrix.device)
            matrix.copy_(drawn.clamp(-448, 448))
        scales.uniform_(0.5, 1.5).mul_(values.shape[-1] ** -0.5 / FP8_DEVIATION)
        return
    values.random_(0, 256)
    table = E2M1_VALUES if scales.dtype == torch.uint8 else INT4_VALUES
    mean_square = sum(value**2 for value in table) / len(table)
    scale = (2 * values.shape[-1] * mean_square) ** -0.5
    if scales.dtype == torch.uint8:
        exponent = E8M0_BIAS + round(math.log2(scale))
        scales.random_(exponent - 1, exponent + 2)
    else:
        scales.uniform_(0.5 * scale, 1.5 * scale)


def draw_weights(layer: Layer, device: str = "cuda") -> Weights:
    weights = {
        name: torch.empty(shape, dtype=dtype, device=device)
        for name, (dtype, shape) in list_tensors(layer).items()
    }
    for name, weight in weights.items():
        if f"{name}_scales" in weights:
            _fill_quantised(weight, weights[f"{name}_scales"])
        elif not name.endswith("_scales"):
            torch_reference.fill_weight(weight)
    return weights


class Dequantised:
    """Gives an expert's matrix in float32 when it is asked for."""

    def __init__(self, weights: Weights, name: str) -> None:
        self._values = weights[name]
        self._scales = weights.get(f"{name}_scales")
        if self._scales is not None and self._values.dtype == torch.uint8:
            table = E2M1_VALUES if self._scales.dtype == torch.uint8 else INT4_VALUES
            self._table = torch.tensor(table, dtype=torch.float32, device=self._values.device)

    def __getitem__(self, expert: int) -> torch.Tensor:
        values = self._values[expert]
        if self._scales is None:
            return values.float()
        scales = self._scales[expert]
        if values.dtype == torch.float8_e4m3fn:
            blocks = values.float().view(len(scales), FP8_BLOCK, -1, FP8_BLOCK)
            return (blocks * scales[:, None, :, None]).view(values.shape)
        codes = torch.stack([values & 15, values >> 4], dim=-1).view(*scales.shape, FOUR_BIT_GROUP)
        factors = 2 ** (scales.float() - E8M0_BIAS) if scales.dtype == torch.uint8 else scales
        return (self._table[codes.int()] * factors[..., None]).bfloat16().float().flatten(1)
