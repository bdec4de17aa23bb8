"""Weight formats in plain numpy: their tensors, random values, and what a product computes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from harness.build import HAS_FP8_UNIT
from support.memory import DTYPES

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
MAX_E4M3 = np.float32(448)


class Encoding(NamedTuple):
    weights: str
    # None stands for the input's type.
    scales: str | None
    # The size of a random weight before its scale.
    typical: float
    per_element: int = 2


ENCODINGS = {
    "e4m3": Encoding("f8e4m3", "f32", 100, 1),
    "e4m3_a16": Encoding("f8e4m3", None, 100, 1),
    "e2m1": Encoding("u8", "e8m0", 3),
    "nvfp4": Encoding("u8", "f8e4m3", 3),
    "int4": Encoding("u8", None, 4.6),
    "int4_a8": Encoding("u8", "f32", 4.6),
    "uint4": Encoding("u8", None, 6.5),
    "int8": Encoding("u8", None, 74, 1),
}


@dataclass(frozen=True)
class Format:
    encoding: str
    # None stands for all the rows of one checkpoint tensor, or for all the columns.
    rows: int | None
    columns: int | None
    pow2: bool = False
    static: bool = False
    # Other GPUs than Hopper keep their activations in 16 bits.
    has_fp8_unit: bool = HAS_FP8_UNIT

    @property
    def quantizes_input(self):
        return self.has_fp8_unit and self.encoding in ("e4m3", "int4_a8")


class Tensor(NamedTuple):
    dtype: str
    shape: tuple[int, ...]

    def __str__(self):
        element = {"f8e4m3": "f8E4M3FN", "e8m0": "f8E8M0FNU", "u8": "i8"}.get(self.dtype)
        sizes = ["?" if size == -1 else str(size) for size in self.shape]
        return f"tensor<{'x'.join([*sizes, element or self.dtype])}>"


def round_to(values, dtype):
    return values.astype(np.float32).astype(DTYPES[dtype]).astype(np.float64)


def quantize(x, scales):
    """Returns `x` in e4m3, times its scales."""
    scaled = x.astype(np.float32) * (np.float32(1) / scales)
    return round_to(np.clip(scaled, -MAX_E4M3, MAX_E4M3), "f8e4m3") * scales


def halve_down_to(scale, least):
    """Returns `scale`, halved as often as leaves it no less than `least`."""
    halvings = np.floor(np.log2(scale / least.astype(np.float64))).clip(0)
    return scale / 2**halvings


def dynamic_scales(x, group, pow2):
    """Returns the scale of each element's group."""
    largest = np.maximum.reduceat(np.abs(x), np.arange(0, x.shape[1], group), axis=1)
    scales = np.maximum(largest.astype(np.float32), np.float32(1e-10)) / MAX_E4M3
    if pow2:
        scales = (2 ** np.ceil(np.log2(scales.astype(np.float64)))).astype(np.float32)
    return scales[:, np.arange(x.shape[1]) // group]


@dataclass(frozen=True)
class Product:
    """A `moe.matmul`, or with `experts` a `moe.expert_matmul`."""

    name: str
    width: int
    depth: int
    dtype: str
    experts: int = 0
    format: Format | None = None
    bias: bool = False
    transposed: bool = False
    # How many checkpoint tensors are stacked in its rows.
    parts: int = 1

    @property
    def block(self):
        return self.format.rows or self.width // self.parts, self.format.columns or self.depth

    def tensors(self):
        def tensor(dtype, *shape):
            return Tensor(dtype, (self.experts, *shape) if self.experts else shape)

        name, shape = self.name, (self.width, self.depth)
        if not self.format:
            tensors = {name: tensor(self.dtype, *(shape[::-1] if self.transposed else shape))}
        else:
            blocks = [-(-size // step) for size, step in zip(shape, self.block, strict=True)]
            encoding = ENCODINGS[self.format.encoding]
            pairs = [2] * (self.format.encoding == "uint4")
            columns = self.depth // encoding.per_element
            tensors = {name: tensor(encoding.weights, self.width, columns)}
            tensors[f"{name}_scales"] = tensor(encoding.scales or self.dtype, *blocks, *pairs)
            if self.format.encoding == "nvfp4":
                tensors[f"{name}_channel_scales"] = tensor("f32", self.width)
            if self.format.static:
                tensors[f"{name}_input_scale"] = Tensor("f32", (1,))
        if self.bias:
            tensors[f"{name}_bias"] = tensor(self.dtype, self.width)
        return tensors

    def op(self, rows, result, plan):
        """Returns the op that multiplies the value `rows`, into elements of type `result`."""
        (name, weights), *others = self.tensors().items()
        words = [f"moe.expert_matmul {rows}, %{name} by %plan"]
        if not self.experts:
            words = [f"moe.matmul {rows}, %{name}"]
        if self.transposed:
            words.append("transposed")
        if self.format:
            block = "{} x {}".format(*self.block) + " pow2" * self.format.pow2
            words.append(f"format <{self.format.encoding} block {block}>")
        for part in "scales", "input_scale", "bias":
            if own := {f"%{n}": str(tensor) for n, tensor in others if n.endswith(part)}:
                words.append(f"{part}({', '.join(own)} : {', '.join(own.values())})")
        types = [Tensor(self.dtype, (-1, self.depth)), weights, *[plan] * bool(self.experts)]
        signature = f"{', '.join(map(str, types))} -> {Tensor(result, (-1, self.width))}"
        return f"{' '.join(words)} : {signature}"

    def draw(self, random):
        """A product is as large as its input, and scales differ by up to a factor of 4."""
        deviation = self.depth**-0.5
        arrays = {}
        for name, (dtype, shape) in self.tensors().items():
            if name.endswith("_bias"):
                values = random.normal(0, 0.5, shape)
            elif name.endswith("_input_scale"):
                # Small enough for a few inputs to saturate.
                values = random.uniform(2.5, 3.5, shape) / MAX_E4M3
            elif name.endswith("_scales") and dtype == "f8e4m3":
                # Down to the subnormals, and a few are negative.
                values = 2 ** random.uniform(-9, 8.8, shape) * random.choice([1] * 9 + [-1], shape)
            elif name.endswith("_scales"):
                typical = ENCODINGS[self.format.encoding].typical
                typical *= 90 if name.endswith("_channel_scales") else 1
                exponents = np.log2(deviation / typical) + random.uniform(-1, 1, shape)
                values = exponents.round() + 127 if dtype == "e8m0" else 2**exponents
                if self.format.encoding == "uint4":
                    values[..., 1] = random.integers(16, size=shape[:-1])
            elif dtype == "u8":
                values = random.integers(256, size=shape)
            elif dtype == "f8e4m3":
                values = random.normal(0, 100, shape).clip(-MAX_E4M3, MAX_E4M3)
            else:
                values = random.normal(0, deviation, shape)
            arrays[name] = values.astype(DTYPES[dtype])
        return arrays

    def apply(self, tensors, x, expert=...):
        """Returns the unrounded result. `x` is rounded first, as its type says."""
        x = round_to(x, self.dtype)
        if self.format and self.format.quantizes_input:
            group = min(self.block[1], 128) if self.block[1] < self.depth else 128
            scales = dynamic_scales(x, group, self.format.pow2)
            if self.format.static:
                scales = halve_down_to(tensors[f"{self.name}_input_scale"], scales)
            x = quantize(x, scales.astype(np.float32))
        sums = x @ self.decode(tensors, expert).T
        return sums + tensors[f"{self.name}_bias"][expert] if self.bias else sums

    def decode(self, tensors, expert):
        weights = tensors[self.name][expert]
        if not self.format:
            return weights.T if self.transposed else weights
        rows, columns = self.block
        blocks = np.ix_(np.arange(self.width) // rows, np.arange(self.depth) // columns)
        scales = tensors[f"{self.name}_scales"][expert][blocks].astype(np.float64)
        if weights.shape[1] < self.depth:
            weights = np.stack([weights & 15, weights >> 4], axis=2).reshape(self.width, -1)
        match self.format.encoding:
            case "e4m3" | "int4_a8":
                exact = (weights if self.format.encoding == "e4m3" else weights - 8.0) * scales
                return exact if self.format.quantizes_input else round_to(exact, self.dtype)
            case "nvfp4":
                channels = tensors[f"{self.name}_channel_scales"][expert]
                return E2M1[weights] * scales * channels[:, None]
            case "e2m1":
                exact = E2M1[weights] * 2 ** (scales - 127)
            case "uint4":
                exact = (weights - scales[..., 1]) * scales[..., 0]
            case encoding:
                exact = (weights - {"int4": 8.0, "int8": 128.0, "e4m3_a16": 0.0}[encoding]) * scales
        return round_to(exact, self.dtype)
