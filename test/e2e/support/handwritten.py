"""The layers that are written in MLIR, and what each computes."""

import dataclasses
import functools

import numpy as np

from harness.build import ROOT, Recipe
from support import reference
from support.formats import round_to
from support.layers import Layer
from support.memory import DTYPES


def _layer(path, route, compute, **shapes):
    """With the `shapes` of its bf16 weights, a layer can run over ranks too."""

    def draw(random):
        return {
            name: random.normal(0, shape[-1] ** -0.5 if name != "norm" else 1, shape).astype(
                DTYPES["bf16"]
            )
            for name, shape in shapes.items()
        }

    source = ROOT / path
    return Layer(Recipe(source.stem, source), route, compute, draw_weights=shapes and draw)


def _gate(top_k, **options):
    def route(tensors):
        return reference.route(tensors["hidden_states"] @ tensors["gate"].T, top_k, **options)

    return route


def _experts(activation, first="gate_up"):
    def compute(tensors, routing):
        return {"output": reference.feed_forward_experts(tensors, routing, activation, first)}

    return compute


def _clamped_mish(gate_up):
    gate, up = np.split(gate_up, 2, axis=1)
    return gate * np.tanh(np.log1p(np.exp(gate))) * np.clip(up, -2, 2)


def _engine_types(tensors, routing):
    return {
        "output": reference.feed_forward_experts(tensors, routing),
        "ids": routing.ids,
        "counts": np.bincount(routing.ids.ravel(), minlength=20),
    }


def _unfusable(tensors, routing):
    def expert(e, rows):
        both = rows @ tensors["gate_up"][e].T
        hidden = both[:, :40] * both[:, 40:] + both[:, 0::2] - both[:, 1::2]
        return hidden @ tensors["down"][e].T + rows

    routed = 0.5 * reference.mix(tensors["hidden_states"], routing, 6, expert)
    return {"output": np.abs(routed), "routed": routed}


def _broadcast(tensors, routing):
    def expert(e, rows):
        return (rows @ tensors["down"][e].T) * (rows @ tensors["row_scale"][e].T) + tensors["bias"]

    routed = reference.mix(tensors["hidden_states"], routing, 4, expert)
    return {"output": routed * tensors["column_scale"] + tensors["token_scale"]}


def _normed(tensors):
    normed = reference.rms_norm(tensors["hidden_states"], tensors["norm"], 1e-6)
    return tensors | {"hidden_states": round_to(normed, "bf16")}


def _pre_norm(tensors, routing):
    routed = reference.feed_forward_experts(_normed(tensors), routing)
    return {"output": tensors["hidden_states"] + routed}


def _zero_experts(tensors, routing):
    passed = reference.pass_tokens(tensors["hidden_states"], routing, 16)
    return {"output": reference.feed_forward_experts(tensors, routing) + passed}


def _expert_norm(tensors, routing):
    def expert(e, rows):
        result = reference.swiglu(rows @ tensors["gate_up"][e].T) @ tensors["down"][e].T
        return reference.rms_norm(result, tensors["norm"][e], 1e-6)

    return {"output": reference.mix(tensors["hidden_states"], routing, 16, expert)}


def _stack(tensors, routing):
    """Each block magnifies the last one's roundings, so the reference has them too."""

    def expert(layer, e, rows):
        hidden = round_to(reference.swiglu(rows @ tensors["gate_up"][layer, e].T), "bf16")
        return round_to(hidden @ tensors["down"][layer, e].T, "bf16")

    x = tensors["hidden_states"]
    for layer in range(3):
        routed = reference.mix(x, routing, 16, functools.partial(expert, layer))
        x = round_to(x + round_to(routed, "bf16"), "bf16")
    return {"output": x}


def _prepared_weights(tensors, _):
    x, wide = tensors["hidden_states"], tensors["wide"]
    return {"output": (x @ np.arange(8))[:, None] * wide[::2] + wide[1:9]}


def _per_token(tensors, _):
    x = tensors["hidden_states"]
    scores, best = reference.softmax(x), x.argmax(axis=1)
    heads = scores.reshape(-1, 4, 50).sum(axis=2) + np.arange(1, 5)
    overlaid = x.copy()
    overlaid[:, 8:16:2] = heads
    return {
        "output": scores,
        "best": best,
        "gathered": tensors["table"][best],
        "joined": np.hstack([tensors["table"][best], np.pad(x[:, 5:155:3], [(0, 0), (1, 2)])]),
        "heads": heads,
        "overlaid": overlaid,
    }


CUSTOM_ACTIVATION = _layer(
    "examples/custom_activation.mlir", _gate(4, epsilon=0), _experts(_clamped_mish)
)
UNGATED = _layer(
    "examples/ungated.mlir",
    _gate(2, score=reference.sigmoid),
    _experts(lambda up: np.maximum(up, 0) ** 2, first="up"),
)
INTERLEAVED = _layer(
    "examples/interleaved.mlir",
    _gate(2),
    _experts(lambda both: np.cos(both[:, 0::2]) * (both[:, 1::2] + 1)),
)
ENGINE_TYPES = _layer(
    "examples/engine_types.mlir",
    lambda t: reference.route(t["router_logits"], 3, score=reference.sigmoid, epsilon=0),
    _engine_types,
)
UNFUSABLE = _layer("test/e2e/Inputs/unfusable.mlir", reference.given_routing, _unfusable)
BROADCAST = _layer("test/e2e/Inputs/broadcast.mlir", _gate(2), _broadcast)
LOOP = _layer(
    "test/e2e/Inputs/loop.mlir",
    None,
    lambda t, _: {"output": t["hidden_states"] @ t["turns"][0].T @ t["turns"][1].T},
)

_SHAPES = {"gate": (16, 64), "gate_up": (16, 64, 64), "down": (16, 64, 32)}
_TOP_4 = _gate(4, epsilon=0)
PRE_NORM = _layer(
    "examples/pre_norm.mlir", lambda t: _TOP_4(_normed(t)), _pre_norm, norm=(64,), **_SHAPES
)
THRESHOLD = _layer(
    "examples/threshold.mlir",
    lambda t: reference.drop_light_slots(_TOP_4(t), 0.2),
    _experts(reference.swiglu),
    **_SHAPES,
)
ZERO_EXPERTS = _layer(
    "examples/zero_experts.mlir", _gate(4), _zero_experts, **_SHAPES | {"gate": (24, 64)}
)
EXPERT_NORM = _layer(
    "test/e2e/Inputs/expert_norm.mlir", _TOP_4, _expert_norm, norm=(16, 64), **_SHAPES
)
STACK = _layer("test/e2e/Inputs/stack.mlir", reference.given_routing, _stack)
PREPARED_WEIGHTS = _layer("test/e2e/Inputs/prepared_weights.mlir", None, _prepared_weights)
PER_TOKEN = dataclasses.replace(
    _layer("test/e2e/Inputs/per_token.mlir", None, _per_token), tolerance=1e-5
)
