"""What an emitted library says of itself, and the checks of tensors against that."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from moe_mlir import native

T = TypeVar("T")

CPU = "cpu"
HOPPER = "sm_90a"
TOKENS = -1
# In bytes. It suits every buffer.
ALIGNMENT = 16


class DType(NamedTuple):
    # What numpy, ml_dtypes and PyTorch call it.
    name: str
    size: int


# By the manifest's names.
DTYPES = {
    "bf16": DType("bfloat16", 2),
    "f16": DType("float16", 2),
    "f32": DType("float32", 4),
    "f64": DType("float64", 8),
    "f8e4m3": DType("float8_e4m3fn", 1),
    "e8m0": DType("float8_e8m0fnu", 1),
    "u8": DType("uint8", 1),
    "i32": DType("int32", 4),
    "i64": DType("int64", 8),
}
_FLOATS = {"bf16", "f16", "f32", "f64"}
_INTEGERS = {"i32", "i64"}


class TensorSpec(NamedTuple):
    """An input, weight or output. A size of -1 is the token count."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    is_placement: bool = False
    alignment: int = ALIGNMENT
    # Whether an output is there only for the backward pass.
    is_saved: bool = False

    def shape_for(self, *token_shape: int) -> tuple[int, ...]:
        """The shape, where these leading dimensions count the tokens."""
        return (*token_shape, *self.shape[1:]) if self.shape[:1] == (TOKENS,) else self.shape

    def check_weight(self, dtype: str, shape: Sequence[int]) -> None:
        if dtype != self.dtype or tuple(shape) != self.shape:
            raise ValueError(
                f"weight '{self.name}' is {dtype} {list(shape)}, "
                f"but the layer takes {self.dtype} {list(self.shape)}"
            )


@dataclass(frozen=True)
class Manifest:
    text: str
    target: str
    inputs: tuple[TensorSpec, ...]
    weights: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    tp: int
    ep: int
    # Whether the ranks hold different tokens.
    splits_tokens: bool
    # Of the whole layer's matrix products; 0 if it is not known.
    flops_per_token: int = 0
    # Whether two batches give the same results if they are joined.
    has_independent_tokens: bool = False
    # The inputs and weights whose gradients the library's backward pass gives.
    gradients: tuple[str, ...] = ()

    @staticmethod
    def parse(text: str) -> "Manifest":
        fields = json.loads(native.ask(ValueError, "moeReadManifest", text.encode()))
        for key in "inputs", "weights", "outputs":
            fields[key] = tuple(
                TensorSpec(name, dtype, tuple(shape), *rest)
                for name, dtype, shape, *rest in fields[key]
            )
        return Manifest(text=text, **fields | {"gradients": tuple(fields["gradients"])})

    @property
    def num_ranks(self) -> int:
        return self.tp * self.ep

    @property
    def num_results(self) -> int:
        """The outputs that are the layer's own. Those that it saves follow."""
        return sum(not spec.is_saved for spec in self.outputs)

    def describe_call(self) -> str:
        inputs, outputs = (
            ", ".join(f"{spec.name}: {spec.dtype}{list(spec.shape)}" for spec in specs)
            for specs in (self.inputs, self.outputs)
        )
        return f"({inputs}) -> ({outputs})"

    def check_input_dtype(self, spec: TensorSpec, dtype: str) -> None:
        """Refuses a type that is not converted: the routing inputs are, and the first is not."""
        kind = next((kind for kind in (_FLOATS, _INTEGERS) if spec.dtype in kind), ())
        if dtype != spec.dtype and (spec is self.inputs[0] or dtype not in kind):
            raise TypeError(f"input '{spec.name}' is {dtype}, but the layer takes {spec.dtype}")

    def check_outputs(
        self, types: Sequence[tuple[str, Sequence[int]]], token_shape: Sequence[int]
    ) -> None:
        """Checks the type and shape of each of the caller's output buffers."""
        given = [(dtype, list(shape)) for dtype, shape in types]
        wanted = [(spec.dtype, list(spec.shape_for(*token_shape))) for spec in self.outputs]
        if given != wanted:
            raise ValueError(f"out is {given}, but the layer gives {wanted}")

    def find_token_shape(self, shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
        """Checks the inputs' shapes, and returns the first one's leading dimensions."""
        first: tuple[int, ...] | None = None
        for spec, shape in zip(self.inputs, shapes, strict=True):
            row = spec.shape[1:]
            split = len(shape) - len(row)
            if split < 0 or tuple(shape[split:]) != row:
                raise ValueError(
                    f"input '{spec.name}' has the shape {list(shape)}, "
                    f"but the layer takes rows of {list(row)}"
                )
            leading = tuple(shape[:split])
            if first is None:
                first = leading
            elif math.prod(leading) != math.prod(first):
                raise ValueError(
                    f"input '{spec.name}' has {math.prod(leading)} tokens, "
                    f"but '{self.inputs[0].name}' has {math.prod(first)}"
                )
        return first or ()


def bind(kind: str, names: Sequence[str], leading: Sequence[T], named: Mapping[str, T]) -> list[T]:
    """Puts tensors that were given by position, and then by name, in the order of `names`."""
    rest = names[len(leading) :]
    if len(leading) > len(names) or sorted(rest) != sorted(named):
        given = [*names[: len(leading)], *["?"] * (len(leading) - len(names)), *named]
        raise TypeError(f"the layer takes the {kind} {list(names)}, but was given {given}")
    return [*leading, *[named[name] for name in rest]]
