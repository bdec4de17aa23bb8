"""A layer that is described in Python, with no checkpoint or config.json."""

import json
import numbers
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Literal

from moe_mlir import scalar, tools
from moe_mlir.scalar import Body

FloatType = Literal["bf16", "f16", "f32"]
Gating = Literal["stacked", "interleaved", None]


@dataclass(frozen=True)
class Groups:
    """Routes within the best `keep` of `count` groups, scored by their `top` best experts."""

    keep: int
    count: int
    top: int = 2


@dataclass(frozen=True)
class Format:
    """How a projection's weights are quantised."""

    encoding: Literal["e4m3", "e4m3_a16", "mxfp4", "nvfp4", "int4", "int4_a8", "uint4", "int8"]
    # The (rows, columns) that share a scale. By default a channel, or an fp4 format's own.
    block: tuple[int, int] | Literal["channel", "tensor"] | None = None
    # Under e4m3 and int4_a8, how the input is scaled, and the magnitude at which it saturates.
    input_scale: Literal["dynamic", "pow2", "static"] = "dynamic"
    input_bound: float | None = None


# One for both of a pair of projections, or one for each by its weight's name.
Formats = Format | Mapping[str, Format | None] | None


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
    f32_router: bool = False
    router_bias: bool = False
    score: Literal["softmax", "sigmoid", "sqrt_softplus"] = "softmax"
    # Whether the logits choose, and only the chosen ones are scored.
    by_logits: bool = False
    selection_bias: bool = False
    groups: Groups | None = None
    # The rows of a table that gives each token id's experts.
    vocabulary_size: int = 0
    renormalize: bool = True
    # Added to the sum that renormalises, or with `clamp_sum` its least value.
    epsilon: float = 0.0
    clamp_sum: bool = False
    scale: float = 1.0
    # Whether the routing weights scale an expert's input, and not its result.
    weights_on_input: bool = False

    # How many of the experts the weights hold, if a weight `expert_map` says which.
    local_experts: int = 0
    # Whether an input `is_padding` or a weight `num_valid_tokens` takes rows off the experts.
    padding: Literal["mask", "count", None] = None

    gating: Gating = "stacked"
    # A function of (gate, up), or without gating of one value. By default SiLU, times up.
    activation: Callable[..., scalar.Value] | Body | None = None
    # Whether the routed experts' matrices lie as [experts, inputs, outputs].
    transposed: bool = False
    # Whether each routed expert's matrix has a bias.
    bias: bool = False
    format: Formats = None

    # The intermediate size of a shared expert.
    shared_size: int = 0
    shared_gate: bool = False
    shared_format: Formats = None
    # The width in which the routed experts work, between two projections.
    latent_size: int = 0
    latent_format: Formats = None
    # Whether the shared expert's and the latent projections have biases.
    dense_bias: bool = False

    def __post_init__(self) -> None:
        """Catches mistakes of type at once. The importer checks the rest."""
        hints = typing.get_type_hints(Description)
        for field in fields(self):
            name, hint, value = field.name, hints[field.name], getattr(self, field.name)
            if typing.get_origin(hint) is Literal and value not in typing.get_args(hint):
                choices = list(typing.get_args(hint))
                raise ValueError(f"{name} is {value!r}, but must be one of {choices}")
            least = 0 if field.default == 0 else 1
            if hint is int and (not hasattr(value, "__index__") or value < least):
                raise ValueError(f"{name} is {value!r}, but must be an integer from {least} up")
            if hint is bool and value not in (False, True, None):
                raise ValueError(f"{name} is {value!r}, but must be True or False")
        if not (isinstance(self.activation, Body | None) or callable(self.activation)):
            raise TypeError(f"activation is {self.activation!r}, but must be a function")
        if self.routing == "ids" and (self.groups or self.selection_bias):
            raise ValueError("with routing='ids', there are no groups and no selection bias")

    def to_json(self) -> str:
        """Returns a file that moe-import and moe-compile take in place of a config.json."""
        values = {**vars(self), "activation": self._trace_activation()}
        for field in fields(self):
            if field.type is bool:
                values[field.name] = bool(values[field.name])
        data = {name: _to_data(name, value) for name, value in values.items()}
        return json.dumps({"moe_description": 1, **data}, indent=2) + "\n"

    def to_mlir(self) -> str:
        return tools.run("moe-import", ["-"], self.to_json().encode()).decode()

    def _trace_activation(self) -> str | None:
        if isinstance(self.activation, Body):
            return self.activation.text
        if self.activation is None:
            return None
        arguments = list(map(scalar.argument, ["g", "u"] if self.gating else ["x"]))
        return Body.of(self.activation(*arguments), *arguments).text


def _to_data(name: str, value: object) -> object:
    """Returns what `json` can write of the field `name`."""
    if isinstance(value, Groups | Format):
        value = vars(value)
    if isinstance(value, Mapping):
        return {key: _to_data(f"{name}.{key}", item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_to_data(name, item) for item in value]
    if isinstance(value, str | bool | None):
        return value
    if isinstance(value, typing.SupportsFloat):
        # A number may be a scalar of numpy or PyTorch.
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    raise TypeError(f"{name} is {value!r}, which no description holds")
