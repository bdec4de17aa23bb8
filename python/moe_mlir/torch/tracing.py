"""Turns an activation that is written in PyTorch into the body of a `moe.activation`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only

from moe_mlir import scalar
from moe_mlir.description import Gating
from moe_mlir.scalar import Body, Scalar


def _scale(value: Scalar, alpha: float) -> Scalar:
    return value if alpha == 1 else value * alpha


def _divide(a: Scalar, b: scalar.Value, rounding_mode: str | None = None) -> Scalar:
    return scalar.apply(f"math.{rounding_mode}", a / b) if rounding_mode else a / b


def _cast(x: Scalar, dtype: torch.dtype = torch.float32, **placement: object) -> Scalar:
    if not dtype.is_floating_point or dtype.itemsize < 2:
        raise NotImplementedError(f"it converts to {dtype}")
    return x


_MATH = "ceil cos cosh erf exp exp2 expm1 floor log log1p log2 rsqrt sin sinh sqrt tan tanh"

# By the name of the ATen op. Others are decomposed into these.
_RULES: dict[str, Callable[..., Scalar]] = {
    **{name: functools.partial(scalar.apply, f"math.{name}") for name in _MATH.split()},
    "_to_copy": _cast,
    "abs": Scalar.__abs__,
    "add": lambda a, b, alpha=1: a + _scale(b, alpha),
    "clamp": scalar.clamp,
    "clamp_max": scalar.minimum,
    "clamp_min": scalar.maximum,
    "clone": lambda x, memory_format=None: x,
    "div": _divide,
    "elu": lambda x, alpha=1, scale=1, input_scale=1: (
        scale * scalar.where(x > 0, x, alpha * scalar.apply("math.expm1", x * input_scale))
    ),
    "ge": Scalar.__ge__,
    "gelu": lambda x, approximate="none": (
        scalar.gelu_tanh(x) if approximate == "tanh" else scalar.gelu(x)
    ),
    "gt": Scalar.__gt__,
    "hardtanh": lambda x, low=-1, high=1: scalar.clamp(x, low, high),
    "le": Scalar.__le__,
    "leaky_relu": lambda x, slope=0.01: scalar.where(x > 0, x, x * slope),
    "lt": Scalar.__lt__,
    "maximum": scalar.maximum,
    "minimum": scalar.minimum,
    "mul": Scalar.__mul__,
    "neg": Scalar.__neg__,
    "pow": lambda a, b: a**b,
    "reciprocal": lambda x: 1 / x,
    "relu": scalar.relu,
    "rsub": lambda a, b, alpha=1: b - _scale(a, alpha),
    "sigmoid": scalar.sigmoid,
    "silu": scalar.silu,
    "sub": lambda a, b, alpha=1: a - _scale(b, alpha),
    "where": scalar.where,
}


class _Tracer(TorchDispatchMode):
    """Knows, for each storage that depends on the input, the scalar that gives its elements.

    Views are really made, so any way to take the gate and the up half shows in their strides.
    """

    def __init__(self, row: Tensor) -> None:
        super().__init__()
        self.width = row.shape[-1]
        self.column, self.gate, self.up = map(scalar.argument, "xgu")
        self.gating: Gating = None
        self._traced: dict[int, tuple[Tensor, Scalar]] = {}
        self._record(row, self.column)

    def __torch_dispatch__(
        self,
        op: Any,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        operands = [t for arg in args for t in (arg if isinstance(arg, list | tuple) else [arg])]
        traced = [t for t in (*operands, *kwargs.values()) if self._find(t)]
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise NotImplementedError(f"it draws random numbers with {op}")
        if op.is_view or not traced:
            return op(*args, **kwargs)

        full_name = op.overloadpacket.__name__
        name = full_name.removesuffix("_")
        if name not in _RULES:
            if op not in (decompositions := _get_decompositions()):
                raise NotImplementedError(f"it uses {op}")
            with self:
                return decompositions[op](*args, **kwargs)
        if any(tensor.shape != traced[0].shape for tensor in traced):
            raise NotImplementedError(f"{op} mixes the columns of a row")
        value = _RULES[name](*map(self.read, args), **{k: self.read(v) for k, v in kwargs.items()})
        if name == full_name:
            # The function may ask for the type, as for its largest value.
            args, kwargs = tree_map_only(Tensor, Tensor.cpu, (args, kwargs))
            dtype = op(*args, **kwargs).dtype
            return self._record(torch.zeros(traced[0].shape, dtype=dtype, device="cpu"), value)
        found = self._find(args[0])
        if not found or found[0].numel() != args[0].numel():
            raise NotImplementedError(f"{op} changes a part of a tensor in place")
        self._record(found[0], value)
        return args[0]

    def read(self, operand: Any) -> Any:
        if not isinstance(operand, Tensor):
            return operand
        found = self._find(operand)
        if not found:
            if operand.numel() != 1:
                raise NotImplementedError(f"it uses a tensor of the shape {list(operand.shape)}")
            return scalar.to_scalar(float(operand.item()))
        whole, value = found
        if operand.dtype != whole.dtype:
            raise NotImplementedError(f"it reads the bits of {whole.dtype} as {operand.dtype}")
        count = operand.numel()
        if count == whole.numel() and operand.is_contiguous():
            return value

        steps = [s for size, s in zip(operand.shape, operand.stride(), strict=True) if size > 1]
        # With one column in each half, the two layouts are the same.
        place = (operand.storage_offset(), *(steps or [1]))
        halves: dict[tuple[int, ...], tuple[Gating, Scalar]] = {
            (0, 1): ("stacked", self.gate),
            (count, 1): ("stacked", self.up),
            (0, 2): ("interleaved", self.gate),
            (1, 2): ("interleaved", self.up),
        }
        gating, half = halves.get(place, (None, self.column))
        is_half = 2 * count == whole.numel() == self.width
        if not is_half or gating is None or self.gating not in (None, gating):
            raise NotImplementedError("it takes other columns than a gate half and an up half")
        self.gating = gating
        return scalar.substitute(value, self.column, half)

    def _find(self, operand: object) -> tuple[Tensor, Scalar] | None:
        if not isinstance(operand, Tensor):
            return None
        return self._traced.get(operand.untyped_storage().data_ptr())

    def _record(self, tensor: Tensor, value: Scalar) -> Tensor:
        self._traced[tensor.untyped_storage().data_ptr()] = tensor, value
        return tensor


_get_decompositions = functools.cache(core_aten_decompositions)


def trace_activation(
    function: Callable[[Tensor], Tensor], width: int, dtype: torch.dtype = torch.float32
) -> tuple[Gating, Body]:
    """Traces an elementwise function of rows of `width`, which may pair their halves.

    All arithmetic becomes f32. Raises NotImplementedError with the reason for any other function.
    """
    # An op such as prelu needs autocast to take an f32 parameter with a row of 16 bits.
    autocast = torch.autocast("cpu", dtype, enabled=dtype.itemsize == 2)
    # A mode of the caller's could make the row fake.
    with _disable_current_modes(), torch.inference_mode(False), torch.no_grad(), autocast:
        row = torch.zeros(1, width, dtype=dtype, device="cpu")
        with _Tracer(row) as tracer:
            result = function(row)
        value = tracer.read(result)
    arguments = [tracer.gate, tracer.up] if tracer.gating else [tracer.column]
    if result.shape != (1, width // len(arguments)):
        raise NotImplementedError(f"it makes {list(result.shape)} of a row of {width}")
    return tracer.gating, Body.of(value, *arguments)
