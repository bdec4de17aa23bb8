"""Which schedules the compiler picks, and that all of them give the same bits."""

import dataclasses
import json
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import save_file

from harness.benchmark_cases import MODELS, TOKEN_COUNTS, Layer
from harness.build import GPU
from harness.shapes import SHAPES, Shape
from support import layers
from support.layers import on, take
from support.subject import assert_same_bits, report
from support.tools import moe_run, sanitizer

_MANY = {"rows": 160, "slab": 128, "consumers": 2, "band": 8}
CANDIDATES = {
    "few": {"rows": 16, "depth": 128, "blocks": 2},
    "few_long": {"rows": 16, "depth": 256},
    "some": {"rows": 192, "step": 32, "consumers": 2, "band": 4},
    "paired": _MANY | {"paired": True},
    "twins": _MANY | {"alternate": True, "twin": True},
    "alternate": _MANY | {"alternate": True},
}


def as_drafted(name, matmul):
    """A candidate as the compiler makes it for this matmul."""
    schedule = dict(CANDIDATES[name])
    is_grouped, gathers = matmul in ("gate_up", "down"), matmul == "gate_up"
    if (is_grouped and schedule["rows"] == 16) or (gathers and name == "some"):
        schedule["streaming"] = True
    if not is_grouped and schedule["rows"] == 160:
        schedule["step"] = 32
    if gathers and "alternate" in schedule:
        return CANDIDATES["paired"] | {"copy_rows": True}
    return schedule


def without_range(entry):
    return {key: value for key, value in entry.items() if key not in ("max_tokens", "stages")}


# What sweeps on an H100 found fastest, at each of TOKEN_COUNTS. Gate and up gather their rows, so
# their "twins" are pairs after a copy.
FASTEST = {
    "qwen3": ("few few few some paired paired", "few few few some twins twins"),
    "mixtral": (
        "few_long few_long some twins twins twins",
        "few_long few_long some paired paired paired",
    ),
    "dsv3": ("few_long few_long few_long some paired paired", "few few few some twins twins"),
    "olmoe": ("few few some some paired paired", "few few some some twins twins"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_cost_model_picks_what_was_fastest(shape, tmp_path):
    chosen = Layer(MODELS[shape]).recipe().chosen_schedules(tmp_path)
    for matmul, names in zip(["gate_up", "down"], FASTEST[shape], strict=True):
        picks = [
            without_range(next(r for r in chosen[matmul] if r.get("max_tokens", n) >= n))
            for n in TOKEN_COUNTS
        ]
        assert picks == [as_drafted(name, matmul) for name in names.split()]


@pytest.mark.parametrize("model", MODELS)
def test_a_matmul_has_at_most_three_of_the_tested_schedules(model, tmp_path):
    chosen = Layer(MODELS[model], kind="whole").recipe().chosen_schedules(tmp_path)
    for matmul, ranges in chosen.items():
        assert 1 <= len(ranges) <= 3
        for entry in ranges:
            assert without_range(entry) in [as_drafted(name, matmul) for name in CANDIDATES]


def test_a_rank_changes_schedule_where_its_experts_fill_up(tmp_path):
    """A quarter of the experts get a quarter of the slots, and so as many rows each."""

    def first_change(*flags):
        recipe = Layer(MODELS["qwen3"]).recipe(*flags)
        return recipe.chosen_schedules(tmp_path)["down"][0]["max_tokens"]

    assert first_change("--ep=4") == pytest.approx(first_change(), rel=0.25)


# The i-th candidate runs at each base + i tokens: with empty experts, and with many tiles each.
BASES = [1, 1430]
COUNTS = [base + index for base in BASES for index in range(len(CANDIDATES))]


def with_every_schedule(layer):
    schedules = {
        matmul: [
            {"max_tokens": count, **as_drafted(name, matmul)}
            for count, name in zip(COUNTS, [*CANDIDATES] * len(BASES), strict=True)
        ]
        for matmul in ["gate", "gate_up", "down", "shared_gate_up"]
    }
    return dataclasses.replace(layer, recipe=dataclasses.replace(layer.recipe, schedules=schedules))


# Several tiles along every dimension, and a ragged last one.
CONFIG = Shape(648, 328, 7, 2).config(model_type="qwen2_moe", shared_expert_intermediate_size=200)
EVERY_SCHEDULE = with_every_schedule(layers.imported("every_schedule", CONFIG))


@pytest.mark.targets(GPU)
@on(EVERY_SCHEDULE)
def test_every_schedule_gives_the_same_bits(subject):
    inputs = subject.draw_inputs(max(COUNTS))
    whole = subject.check(inputs)["output"]
    for count in COUNTS:
        part = subject.run(take(inputs, np.arange(count)))
        assert_same_bits({f"{count} tokens": part["output"]}, {f"{count} tokens": whole[:count]})


def write_checkpoint(folder, weights):
    tensors = {"gate": weights["gate"], "shared_expert_gate": weights["shared_gate"]}
    experts = {"shared_expert": (weights["shared_gate_up"], weights["shared_down"])}
    for index, down in enumerate(weights["down"]):
        experts[f"experts.{index}"] = weights["gate_up"][index], down
    for expert, (gate_up, down) in experts.items():
        matrices = zip(["gate", "up", "down"], [*np.split(gate_up, 2), down], strict=True)
        tensors |= {f"{expert}.{name}_proj": matrix for name, matrix in matrices}
    named = {f"model.layers.0.mlp.{name}.weight": tensor for name, tensor in tensors.items()}
    save_file(named, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return SimpleNamespace(folder=folder, layer=0)


@pytest.mark.targets(GPU)
@on(EVERY_SCHEDULE)
@pytest.mark.parametrize("tool", ["memcheck", "synccheck"])
@pytest.mark.parametrize("candidate", CANDIDATES)
def test_sanitizer_finds_nothing_in_any_schedule(subject, library_path, tool, candidate, tmp_path):
    case = write_checkpoint(tmp_path, subject.arrays)
    inputs = subject.draw_inputs(BASES[-1] + [*CANDIDATES].index(candidate))
    output = moe_run(library_path, case, inputs, tmp_path, sanitizer(tool), timeout=70)
    report({candidate: subject.find_errors(inputs, {"output": output})})
