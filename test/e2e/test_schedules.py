"""Which schedules the compiler picks, and that all of them give the same bits."""

import numpy as np
import pytest

from harness.benchmark_cases import MODELS, TOKEN_COUNTS, Layer
from harness.build import GPU
from harness.shapes import SHAPES
from support.layers import on, take
from support.schedules import CANDIDATES, EVERY_SCHEDULE, as_drafted
from support.subject import assert_same_bits


def without_range(entry):
    return {key: value for key, value in entry.items() if key not in ("max_tokens", "stages")}


# What sweeps on an H100 found fastest to within 1%, at each of TOKEN_COUNTS. Gate and up gather
# their rows, so their "twins" are pairs after a copy.
FASTEST = {
    "qwen3": ("few more_long more_long some paired paired", "few more more some paired paired"),
    "mixtral": (
        "few_long few_long some twins twins twins",
        "few_long few_long some paired paired paired",
    ),
    "dsv3": (
        "few_long few_long more_long some paired paired",
        "few few more_long some twins twins",
    ),
    "olmoe": ("few more_long more_long some paired paired",) * 2,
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
def test_a_matmul_has_at_most_four_of_the_tested_schedules(model, tmp_path):
    chosen = Layer(MODELS[model], kind="whole").recipe().chosen_schedules(tmp_path)
    for matmul, ranges in chosen.items():
        assert 1 <= len(ranges) <= 4
        for entry in ranges:
            assert without_range(entry) in [as_drafted(name, matmul) for name in CANDIDATES]


def test_a_rank_changes_schedule_where_its_experts_fill_up(tmp_path):
    """A quarter of the experts get a quarter of the slots, and so as many rows each."""

    def last_change(*flags):
        recipe = Layer(MODELS["qwen3"]).recipe(*flags)
        return recipe.chosen_schedules(tmp_path)["down"][-2]["max_tokens"]

    assert last_change("--ep=4") == pytest.approx(last_change(), rel=0.25)


@pytest.mark.targets(GPU)
@on(*EVERY_SCHEDULE)
def test_every_schedule_gives_the_same_bits(subject, layer):
    counts = [entry["max_tokens"] for entry in layer.recipe.schedules["down"]]
    inputs = subject.draw_inputs(max(counts))
    whole = subject.check(inputs)["output"]
    for count in counts:
        part = subject.run(take(inputs, np.arange(count)))
        assert_same_bits({f"{count} tokens": part["output"]}, {f"{count} tokens": whole[:count]})
