"""Random weights in each format, named and laid out as an imported layer takes them."""

import math
import statistics
from typing import NamedTuple

import torch

from harness import torch_reference
from harness.benchmark_cases import FP8_BLOCK, Layer

Weights = dict[str, torch.Tensor]

E2M1_VALUES = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]
INT4_VALUES = list(range(-8, 8))
E8M0_BIAS = 127
FP8_DEVIATION = 64
# ModelOpt chooses the channel scale so that a matrix's largest scale is near e4m3's, 448.
NVFP4_MEAN_SCALE = 256


class FourBits(NamedTuple):
    # By code.
    values: list[float] | list[int]
    # An e8m0 is held in a uint8.
    scales: torch.dtype
    # Each scale is followed by one, which is taken from the values.
    has_zero_points: bool = False
    has_channel_scales: bool = False


FOUR_BITS = {
    "mxfp4": FourBits(E2M1_VALUES, torch.uint8),
    "int4": FourBits(INT4_VALUES, torch.bfloat16),
    "nvfp4": FourBits(E2M1_VALUES, torch.float8_e4m3fn, has_channel_scales=True),
    "awq": FourBits(list(range(16)), torch.bfloat16, has_zero_points=True),
    "gptq": FourBits(INT4_VALUES, torch.bfloat16),
    "w4a8": FourBits(INT4_VALUES, torch.float32),
}


class Quantised(NamedTuple):
    """Views of one projection's tensors."""

    values: torch.Tensor
    scales: torch.Tensor
    # Shaped as the scales.
    zero_points: torch.Tensor | None
    channel_scales: torch.Tensor | None

    @classmethod
    def find(cls, weights: Weights, name: str) -> "Quantised":
        scales = weights[f"{name}_scales"]
        scales, zero_points = scales.unbind(-1) if scales.dim() == 4 else (scales, None)
        return cls(weights[name], scales, zero_points, weights.get(f"{name}_channel_scales"))

    def global_scales(self) -> torch.Tensor | None:
        """One for each expert, whose channel scales are drawn equal."""
        return None if self.channel_scales is None else self.channel_scales[:, 0].contiguous()


def list_tensors(layer: Layer) -> dict[str, tuple[torch.dtype, tuple[int, ...]]]:
    hidden, intermediate, experts, _ = layer.model.shape
    if layer.weights != "bf16" and layer.shared:
        raise ValueError(f"shared experts are timed in bf16, not {layer.weights}")
    tensors: dict[str, tuple[torch.dtype, tuple[int, ...]]] = {}
    for name, n, k in ("gate_up", 2 * intermediate, hidden), ("down", hidden, intermediate):
        if layer.weights == "bf16":
            tensors[name] = torch.bfloat16, (experts, n, k)
            continue
        block = layer.format.group
        if k % block:
            raise ValueError(f"{layer.weights} is timed on multiples of {block}, not on {k}")
        if layer.weights == "fp8":
            tensors[name] = torch.float8_e4m3fn, (experts, n, k)
            tensors[f"{name}_scales"] = torch.float32, (experts, n // block, k // block)
        else:
            own = FOUR_BITS[layer.weights]
            pair = (2,) if own.has_zero_points else ()
            tensors[name] = torch.uint8, (experts, n, k // 2)
            tensors[f"{name}_scales"] = own.scales, (experts, n, k // block, *pair)
            if own.has_channel_scales:
                tensors[f"{name}_channel_scales"] = torch.float32, (experts, n)
    if layer.kind == "whole":
        tensors["gate"] = torch.bfloat16, (experts, hidden)
    if layer.shared:
        tensors["shared_gate_up"] = torch.bfloat16, (2 * layer.shared, hidden)
        tensors["shared_down"] = torch.bfloat16, (hidden, layer.shared)
        tensors["shared_gate"] = torch.bfloat16, (1, hidden)
    return tensors


def _fill_quantised(layer: Layer, tensors: Quantised) -> None:
    """Draws values and unequal scales, with which a product is about as large as its input."""
    values, scales, zero_points, channel_scales = tensors
    if values.dtype == torch.float8_e4m3fn:
        for matrix in values:
            drawn = FP8_DEVIATION * torch.randn(matrix.shape, device=matrix.device)
            matrix.copy_(drawn.clamp(-448, 448))
        scales.uniform_(0.5, 1.5).mul_(values.shape[-1] ** -0.5 / FP8_DEVIATION)
        return
    values.random_(0, 256)
    table = FOUR_BITS[layer.weights].values
    zeros = range(1 if zero_points is None else 16)
    if zero_points is not None:
        zero_points.copy_(torch.randint_like(zero_points, len(zeros)))
    mean_square = statistics.fmean((value - zero) ** 2 for value in table for zero in zeros)
    scale = (2 * values.shape[-1] * mean_square) ** -0.5
    if channel_scales is not None:
        drawn = channel_scales.new_empty(len(values), 1).uniform_(0.5, 1.5)
        channel_scales.copy_(drawn * scale / NVFP4_MEAN_SCALE)
        scale = NVFP4_MEAN_SCALE
    if scales.dtype == torch.uint8:
        exponent = E8M0_BIAS + round(math.log2(scale))
        scales.random_(exponent - 1, exponent + 2)
    else:
        drawn = torch.empty(scales.shape, device=scales.device)  # `uniform_` has no e4m3.
        scales.copy_(drawn.uniform_(0.5 * scale, 1.5 * scale))


def draw_weights(layer: Layer, device: str = "cuda") -> Weights:
    weights = {
        name: torch.empty(shape, dtype=dtype, device=device)
        for name, (dtype, shape) in list_tensors(layer).items()
    }
    for name, weight in weights.items():
        if f"{name}_scales" in weights:
            _fill_quantised(layer, Quantised.find(weights, name))
        elif not name.endswith("_scales"):
            torch_reference.fill_weight(weight)
    return weights


class Dequantised:
    """Gives an expert's matrix in float32 when it is asked for."""

    def __init__(self, layer: Layer, weights: Weights, name: str) -> None:
        self._layer, self._weights, self._name = layer, weights, name
        if own := FOUR_BITS.get(layer.weights):
            self._table = torch.tensor(own.values, dtype=torch.float32, device=weights[name].device)

    def __getitem__(self, expert: int) -> torch.Tensor:
        if self._layer.weights == "bf16":
            return self._weights[self._name][expert].float()
        tensors = Quantised.find(self._weights, self._name)
        values, scales = tensors.values[expert], tensors.scales[expert].float()
        if values.dtype == torch.float8_e4m3fn:
            blocks = values.float().view(len(scales), FP8_BLOCK, -1, FP8_BLOCK)
            return (blocks * scales[:, None, :, None]).view(values.shape)
        codes = torch.stack([values & 15, values >> 4], dim=-1).view(*scales.shape, -1)
        groups = self._table[codes.int()]
        if tensors.zero_points is not None:
            groups -= tensors.zero_points[expert, ..., None]
        if tensors.scales.dtype == torch.uint8:
            scales = 2 ** (scales - E8M0_BIAS)
        matrix = (groups * scales[..., None]).flatten(1)
        if self._layer.format.operands == "bf16":
            matrix = matrix.bfloat16().float()
        if tensors.channel_scales is not None:
            matrix *= tensors.channel_scales[expert, :, None]
        return matrix
