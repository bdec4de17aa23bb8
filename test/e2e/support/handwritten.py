"""The layers that are written in MLIR, and what each computes."""

import numpy as np

from harness.build import ROOT, Recipe
from support import reference
from support.layers import Layer


def _layer(path, route, compute):
    source = ROOT / path
    return Layer(Recipe(source.stem, source), route, compute)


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
