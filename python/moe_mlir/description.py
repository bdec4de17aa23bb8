"""A layer that is described in Python, with no checkpoint or config.json."""

import operator
import textwrap
import typing
from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Literal, NamedTuple

from moe_mlir import scalar
from moe_mlir.scalar import Body

FloatType = Literal["bf16", "f16", "f32"]
Gating = Literal["stacked", "interleaved", None]


@dataclass(frozen=True)
class Groups:
    """Routes within the best `keep` of `count` groups, scored by their `top` best experts."""

    keep: int
    count: int
    top: int = 2


@dataclass(frozen=True, kw_only=True)
class Description:
    """The inputs and weights have the names and layouts of an imported layer's."""

    hidden_size: int
    intermediate_size: int
    num_experts: int
    top_k: int
    dtype: FloatType = "bf16"

    routing: Literal["gate", "logits", "ids"] = "gate"
    # The types of the inputs router_logits or topk_weights, and topk_ids.
    routing_dtype: FloatType = "f32"
    ids_dtype: Literal["i32", "i64"] = "i32"
    score: Literal["softmax", "sigmoid"] = "softmax"
    renormalize: bool = True
    selection_bias: bool = False
    groups: Groups | None = None
    scale: float = 1.0

    gating: Gating = "stacked"
    # A function of (gate, up), or without gating of one value. By default SiLU, times up.
    activation: Callable[..., scalar.Value] | Body | None = None
    # Whether the routed experts' matrices lie as [experts, inputs, outputs].
    transposed: bool = False
    # Whether each routed expert's matrix has a bias.
    bias: bool = False
    # The intermediate size of a shared expert.
    shared_size: int = 0

    def __post_init__(self) -> None:
        for name, hint in typing.get_type_hints(Description).items():
            value, choices = getattr(self, name), typing.get_args(hint)
            if typing.get_origin(hint) is Literal and value not in choices:
                raise ValueError(f"{name} is {value!r}, but must be one of {list(choices)}")
            least = 0 if name == "shared_size" else 1
            if hint is int and (not hasattr(value, "__index__") or value < least):
                raise ValueError(f"{name} is {value!r}, but must be an integer from {least} up")
        if not (isinstance(self.activation, Body | None) or callable(self.activation)):
            raise TypeError(f"activation is {self.activation!r}, but must be a function")
        if self.routing == "ids" and (self.groups or self.selection_bias):
            raise ValueError("with routing='ids', there are no groups and no selection bias")

    def to_mlir(self) -> str:
        return _Writer(self).write()


class _Value(NamedTuple):
    name: str
    type: str


def _tensor(dtype: str, *shape: int | str) -> str:
    return f"tensor<{'x'.join(map(str, shape))}x{dtype}>"


def _names(*values: _Value) -> str:
    return ", ".join(value.name for value in values)


def _types(*values: _Value) -> str:
    return ", ".join(value.type for value in values)


class _Writer:
    """Writes the IR as text, which the compiler then verifies like any other."""

    def __init__(self, layer: Description) -> None:
        self.layer = layer
        self.arguments: list[str] = []
        self.lines: list[str] = []

    def write(self) -> str:
        layer = self.layer
        x = self.argument("hidden_states", layer.dtype, "?", layer.hidden_size)
        ids, weights = self.route(x)
        rows = _Value("%rows", x.type)
        plan = _Value("%plan", f"!moe.plan<{layer.top_k} of {layer.num_experts}>")
        self.emit([rows, plan], f"moe.dispatch {_names(x, ids)}", [x, ids])
        down = self.expert("", rows, layer.intermediate_size, plan)

        output = _Value("%output", x.type)
        sums = _Value("%routed", _tensor("f32", "?", layer.hidden_size))
        scale = scalar.to_literal(layer.scale)
        combine = f"moe.combine {_names(down, weights)} by {plan.name} scale {scale}"
        self.emit([sums if layer.shared_size else output], combine, [down, weights, plan])
        if layer.shared_size:
            shared = self.expert("shared_", x, layer.shared_size, None)
            a, b = scalar.argument("a"), scalar.argument("b")
            add = f"moe.elementwise {_names(sums, shared)}"
            self.emit([output], add, [sums, shared], Body.of(a + b, a, b))

        arguments = textwrap.indent(",\n".join(self.arguments), "    ")
        body = textwrap.indent("\n".join([*self.lines, f"return %output : {x.type}"]), "  ")
        return f"func.func @layer(\n{arguments}) -> {x.type} {{\n{body}\n}}\n"

    def argument(self, name: str, dtype: str, *shape: int | str) -> _Value:
        value = _Value(f"%{name}", _tensor(dtype, *shape))
        self.arguments.append(f'{value.name}: {value.type} {{moe.name = "{name}"}}')
        return value

    def emit(
        self, results: list[_Value], op: str, operands: list[_Value], body: Body | None = None
    ) -> None:
        line = f"{_names(*results)} = {op} : {_types(*operands)} -> {_types(*results)}"
        self.lines.append(f"{line} {{\n{body.text}\n}}" if body else line)

    def route(self, x: _Value) -> tuple[_Value, _Value]:
        layer = self.layer
        if layer.routing == "ids":
            return (
                self.argument("topk_ids", layer.ids_dtype, "?", layer.top_k),
                self.argument("topk_weights", layer.routing_dtype, "?", layer.top_k),
            )
        if layer.routing == "logits":
            logits = self.argument("router_logits", layer.routing_dtype, "?", layer.num_experts)
        else:
            logits = self.matmul("gate", x, (layer.hidden_size, layer.num_experts), "f32", None)
        op = f"moe.route {layer.score} {logits.name} top {layer.top_k}"
        if layer.selection_bias:
            bias = self.argument("gate_bias", "f32", layer.num_experts)
            op += f" bias({bias.name} : {bias.type})"
        if layer.groups:
            keep, count, top = map(operator.index, astuple(layer.groups))
            op += f" groups <keep {keep} of {count} by top {top}>"
        if layer.renormalize:
            op += " renormalize(0.0)"
        ids = _Value("%ids", _tensor("i32", "?", layer.top_k))
        weights = _Value("%weights", _tensor("f32", "?", layer.top_k))
        self.emit([ids, weights], op, [logits])
        return ids, weights

    def matmul(
        self, name: str, x: _Value, widths: tuple[int, int], dtype: str, plan: _Value | None
    ) -> _Value:
        """Multiplies by the new weight `name`. The widths are the input's and the result's."""
        layer = self.layer
        result = _Value(f"%{name}_product", _tensor(dtype, "?", widths[1]))
        if plan is None:
            weight = self.argument(name, layer.dtype, *reversed(widths))
            self.emit([result], f"moe.matmul {_names(x, weight)}", [x, weight])
            return result
        matrix = widths if layer.transposed else reversed(widths)
        weight = self.argument(name, layer.dtype, layer.num_experts, *matrix)
        op = f"moe.expert_matmul {_names(x, weight)} by {plan.name}"
        if layer.transposed:
            op += " transposed"
        if layer.bias:
            bias = self.argument(f"{name}_bias", layer.dtype, layer.num_experts, widths[1])
            op += f" bias({bias.name} : {bias.type})"
        self.emit([result], op, [x, weight, plan])
        return result

    def expert(self, prefix: str, x: _Value, size: int, plan: _Value | None) -> _Value:
        layer = self.layer
        name, width = ("gate_up", 2 * size) if layer.gating else ("up", size)
        up = self.matmul(prefix + name, x, (layer.hidden_size, width), "f32", plan)
        hidden = _Value(f"%{prefix}hidden", _tensor(layer.dtype, "?", size))
        op = " ".join(filter(None, ["moe.activation", layer.gating, up.name]))
        self.emit([hidden], op, [up], self.trace_activation())
        return self.matmul(prefix + "down", hidden, (size, layer.hidden_size), layer.dtype, plan)

    def trace_activation(self) -> Body:
        activation = self.layer.activation
        if isinstance(activation, Body):
            return activation
        names = ["g", "u"] if self.layer.gating else ["x"]
        arguments = list(map(scalar.argument, names))
        function = activation or (_swiglu if self.layer.gating else scalar.silu)
        return Body.of(function(*arguments), *arguments)


def _swiglu(gate: scalar.Scalar, up: scalar.Scalar) -> scalar.Scalar:
    return scalar.silu(gate) * up
