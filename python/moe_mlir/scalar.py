"""Arithmetic on one f32 element, from which an activation's body is traced."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True, eq=False)
class Scalar:
    """The result of an `arith` or `math` op. Operators and this module's functions make more."""

    op: str
    operands: tuple["Scalar", ...] = ()
    # A constant's bits, a comparison's predicate, or an argument's name.
    literal: str = ""

    def __add__(self, other: "Value") -> "Scalar":
        return apply("arith.addf", self, other)

    def __radd__(self, other: float) -> "Scalar":
        return apply("arith.addf", other, self)

    def __sub__(self, other: "Value") -> "Scalar":
        return apply("arith.subf", self, other)

    def __rsub__(self, other: float) -> "Scalar":
        return apply("arith.subf", other, self)

    def __mul__(self, other: "Value") -> "Scalar":
        return apply("arith.mulf", self, other)

    def __rmul__(self, other: float) -> "Scalar":
        return apply("arith.mulf", other, self)

    def __truediv__(self, other: "Value") -> "Scalar":
        return apply("arith.divf", self, other)

    def __rtruediv__(self, other: float) -> "Scalar":
        return apply("arith.divf", other, self)

    def __pow__(self, other: "Value") -> "Scalar":
        if other in (2, 3):
            return self * self if other == 2 else self * self * self
        return apply("math.powf", self, other)

    def __rpow__(self, other: float) -> "Scalar":
        return apply("math.powf", other, self)

    def __neg__(self) -> "Scalar":
        return apply("arith.negf", self)

    def __abs__(self) -> "Scalar":
        return apply("math.absf", self)

    def __lt__(self, other: "Value") -> "Scalar":
        return _compare("olt", self, other)

    def __le__(self, other: "Value") -> "Scalar":
        return _compare("ole", self, other)

    def __gt__(self, other: "Value") -> "Scalar":
        return _compare("ogt", self, other)

    def __ge__(self, other: "Value") -> "Scalar":
        return _compare("oge", self, other)

    def __bool__(self) -> bool:
        raise TypeError("a traced value cannot be tested; use where, minimum or maximum")


Value = Scalar | float

_ARGUMENT = "argument"
_COMPARE = "arith.cmpf"
_CONSTANT = "arith.constant"


def argument(name: str) -> Scalar:
    return Scalar(_ARGUMENT, literal=name)


def _to_literal(number: float) -> str:
    """As MLIR reads an f32 exactly, infinities included."""
    with np.errstate(over="ignore"):
        return f"0x{int(np.float32(number).view(np.uint32)):08X}"


def to_scalar(value: Value) -> Scalar:
    return value if isinstance(value, Scalar) else Scalar(_CONSTANT, literal=_to_literal(value))


def _to_number(value: Value) -> Scalar:
    """A comparison counts as 0 or 1."""
    scalar = to_scalar(value)
    return where(scalar, 1, 0) if scalar.op == _COMPARE else scalar


def _compare(predicate: str, left: Value, right: Value) -> Scalar:
    return Scalar(_COMPARE, (_to_number(left), _to_number(right)), predicate)


def apply(op: str, *operands: Value) -> Scalar:
    """Any op whose operands and result are f32, as in `apply("math.cos", x)`."""
    return Scalar(op, tuple(map(_to_number, operands)))


def where(condition: Scalar, if_true: Value, if_false: Value) -> Scalar:
    if condition.op != _COMPARE:
        condition = _compare("une", condition, 0)
    return Scalar("arith.select", (condition, _to_number(if_true), _to_number(if_false)))


def minimum(left: Value, right: Value) -> Scalar:
    return apply("arith.minimumf", left, right)


def maximum(left: Value, right: Value) -> Scalar:
    return apply("arith.maximumf", left, right)


def clamp(x: Scalar, min: Value | None = None, max: Value | None = None) -> Scalar:
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def exp(x: Scalar) -> Scalar:
    return apply("math.exp", x)


def log(x: Scalar) -> Scalar:
    return apply("math.log", x)


def sqrt(x: Scalar) -> Scalar:
    return apply("math.sqrt", x)


def tanh(x: Scalar) -> Scalar:
    return apply("math.tanh", x)


def erf(x: Scalar) -> Scalar:
    return apply("math.erf", x)


def sigmoid(x: Scalar) -> Scalar:
    return 1 / (exp(-x) + 1)


def relu(x: Scalar) -> Scalar:
    return maximum(x, 0)


def silu(x: Scalar) -> Scalar:
    return x / (exp(-x) + 1)


def gelu(x: Scalar) -> Scalar:
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def gelu_tanh(x: Scalar) -> Scalar:
    return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def substitute(value: Scalar, old: Scalar, new: Scalar) -> Scalar:
    copies = {old: new}

    def copy(node: Scalar) -> Scalar:
        if node not in copies:
            copies[node] = Scalar(node.op, tuple(map(copy, node.operands)), node.literal)
        return copies[node]

    return copy(value)


class Body(NamedTuple):
    """The block of a `moe.activation`, as MLIR."""

    text: str

    @staticmethod
    def of(result: Value, *arguments: Scalar) -> "Body":
        names = {node: f"%{node.literal}" for node in arguments}
        lines = [f"^bb0({', '.join(f'{name}: f32' for name in names.values())}):"]

        def emit(node: Scalar) -> str:
            if node not in names:
                words = ", ".join(filter(None, [node.literal, *map(emit, node.operands)]))
                names[node] = f"%{len(names)}"
                lines.append(f"  {names[node]} = {node.op} {words} : f32")
            return names[node]

        lines.append(f"  moe.yield {emit(_to_number(result))}")
        return Body("\n".join(lines))
