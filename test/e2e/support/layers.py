"""The layers under test. Each is one library for each target, so share them between cases."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pytest

from harness.build import Recipe
from harness.compare import TOLERANCE
from harness.shapes import SHAPES, Shape
from support import conformance, reference
from support.memory import DTYPES


@dataclass(frozen=True)
class Layer:
    recipe: Recipe
    # From inputs and weights by name to a `reference.Routing`; None if it does not route.
    route: Callable | None
    # From those and the routing to outputs by name.
    compute: Callable | None
    tolerance: float = TOLERANCE["bf16"]
    # The conformance case that holds its weights, if any.
    case: str | None = None
    # From a random generator to weights by name, where normal values will not do.
    draw_weights: Callable | None = None

    def routing(self, tensors):
        return self.route(_widen(tensors)) if self.route else None

    def expected(self, tensors):
        return self.compute(_widen(tensors), self.routing(tensors))

    def draw_inputs(self, random, specs, weights, num_tokens):
        def draw(count):
            return {spec.name: _draw_input(random, spec, weights, count) for spec in specs}

        return self.without_fragile_tokens(draw, weights, num_tokens)

    def without_fragile_tokens(self, draw, weights, num_tokens):
        """Calls `draw(count)` for inputs, until rounding can change no token's experts."""
        inputs = draw(num_tokens)
        pending = np.arange(num_tokens if self.route else 0)
        while len(pending):
            pending = pending[self.routing(weights | take(inputs, pending)).is_fragile]
            for name, rows in draw(len(pending)).items():
                inputs[name][pending] = rows
        return inputs


def _draw_input(random, spec, weights, count):
    shape = spec.shape_for(count)
    if spec.name == "topk_ids":
        values = random.integers(weights["down"].shape[-3], size=shape)
    elif spec.name == "input_ids":
        values = random.integers(len(weights["table"]), size=shape)
    elif spec.name == "topk_weights":
        values = random.uniform(0.1, 1, shape)
    else:
        values = random.normal(size=shape)
    return values.astype(DTYPES[spec.dtype])


def _widen(tensors):
    return {n: t if t.dtype.kind in "iu" else t.astype(np.float64) for n, t in tensors.items()}


def take(tensors, tokens):
    return {name: tensor[tokens] for name, tensor in tensors.items()}


def on(*layers):
    """Runs a case on each of these layers. The packer compiles what it finds here."""
    return pytest.mark.parametrize("layer", layers, ids=lambda layer: layer.recipe.name)


def with_schedules(layer, schedules):
    return replace(layer, recipe=replace(layer.recipe, schedules=schedules))


def imported(name, config, *flags, dtype="bf16"):
    recipe = Recipe(name, config, (f"--dtype={dtype}", *flags))
    route = functools.partial(reference.route_model, config)
    return Layer(recipe, route, reference.model_block, TOLERANCE[dtype])


def _qwen2(shape, shared):
    return shape.config(model_type="qwen2_moe", shared_expert_intermediate_size=shared)


def _deepseek(shape, *, scale, shared=0, keep=1, groups=1, renormalize=True):
    config = shape.config(
        model_type="deepseek_v3",
        first_k_dense_replace=0,
        n_shared_experts=shared,
        n_group=groups,
        topk_group=keep,
        routed_scaling_factor=scale,
        norm_topk_prob=renormalize,
    )
    config["n_routed_experts"] = config.pop("num_experts")
    return config


def family(name, *flags, suffix="", dtype="bf16"):
    case = conformance.Case(name)
    layer = imported(name + suffix, case.config, f"--layer={case.layer}", *flags, dtype=dtype)
    return replace(layer, case=name)


FAMILIES = {name: family(name) for name in conformance.FAMILIES}
# Every conformance case. Only the families above have a reference for other inputs.
CASES = {name: family(name) for name in conformance.CASES}
CHUNKED = family("deepseek_v3", "--chunk-size=128", suffix="_chunks")
F16 = family("deepseek_v3", suffix="_f16", dtype="f16")
F32 = family("qwen2_moe", suffix="_f32", dtype="f32")

# A shape is hidden size, intermediate size, experts, top-k.
LOGITS = imported("logits_60_experts", Shape(128, 64, 60, 4).config(), "--routing=logits")
GROUPED_LOGITS = imported(
    "grouped_logits", _deepseek(Shape(64, 64, 8, 2), scale=2.5, groups=2), "--routing=logits"
)
IDS = imported("ids", _deepseek(Shape(128, 64, 8, 6), scale=2.5), "--routing=ids")
# Several tiles along every dimension, and a ragged last one.
WIDE = imported("wide", Shape(640, 448, 8, 2).config())
# Wide enough for the dense matmuls to reach their largest tiles, with a long and a short K.
WIDE_SHARED = imported("wide_shared", _qwen2(Shape(2056, 32, 4, 2), shared=1000))
ODD = imported("odd_sizes", _qwen2(Shape(67, 37, 5, 3), shared=45))
TOP_1 = imported(
    "top_1_hidden_72_f16", _deepseek(Shape(72, 40, 3, 1), scale=1.5, renormalize=False), dtype="f16"
)
HIDDEN_2880 = imported("hidden_2880", Shape(2880, 200, 4, 2).config())
ONE_EXPERT = imported("one_expert", Shape(64, 32, 1, 1).config())
EXPERTS_257 = imported("257_experts", Shape(64, 32, 257, 8).config())
EXPERTS_384 = imported("384_experts", _deepseek(Shape(64, 32, 384, 8), scale=2.827, shared=1))
ODD_GROUPS = imported(
    "groups_of_7", _deepseek(Shape(96, 48, 35, 5), scale=2.5, shared=2, keep=2, groups=5)
)

QWEN3_30B = imported("qwen3_30b_a3b", SHAPES["qwen3"].config())
MIXTRAL_8X7B = imported("mixtral_8x7b", SHAPES["mixtral"].config())
