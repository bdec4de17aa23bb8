"""Which schedules the compiler picks, and that all of them give the same bits."""

import numpy as np
import pytest

from harness.benchmark_cases import MODELS, TOKEN_COUNTS, Layer
from harness.build import GPU
from harness.shapes import SHAPES
from support.blocks import Block
from support.layers import on, take, with_schedules
from support.schedules import CANDIDATES, EVERY_SCHEDULE, as_candidate
from support.subject import assert_same_bits


def without_range(entry):
    return {key: value for key, value in entry.items() if key not in ("max_tokens", "stages")}


def as_candidate_for(model, name, matmul):
    """Only experts whose weights would leave L2 get raster groups."""
    stays_in_l2 = matmul in ("gate_up", "down") and model not in ("mixtral", "gpt-oss")
    return as_candidate(name, matmul) | ({"band": 1} if stays_in_l2 else {})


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
        assert picks == [as_candidate_for(shape, name, matmul) for name in names.split()]


@pytest.mark.parametrize("model", MODELS)
def test_a_matmul_has_at_most_four_of_the_tested_schedules(model, tmp_path):
    chosen = Layer(MODELS[model], kind="whole").recipe().chosen_schedules(tmp_path)
    for matmul, ranges in chosen.items():
        assert 1 <= len(ranges) <= 4
        tested = [as_candidate_for(model, name, matmul) for name in CANDIDATES]
        for entry in ranges:
            assert without_range(entry) in tested


@pytest.mark.parametrize(("shape", "band"), [("qwen3", 1), ("mixtral", 8)])
def test_only_weights_that_would_leave_l2_get_bands(shape, band, tmp_path):
    chosen = Layer(MODELS[shape]).recipe().chosen_schedules(tmp_path)
    assert [chosen[matmul][-1]["band"] for matmul in ("gate_up", "down")] == [band, band]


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


BANDS = [{"max_tokens": 26000, "rows": 16, "band": 3}, {"rows": 16, "band": 5, "paired": True}]
BANDED = Block(hidden=200, width=136, shared_width=0, experts=3).layer("banded")


@pytest.mark.targets(GPU)
@on(with_schedules(BANDED, {"gate_up": BANDS, "down": BANDS}))
def test_bands_cover_each_tile(subject):
    """Bands are ragged, and from 26,000 tokens on an expert has several series of tiles."""
    subject.check_token_counts([1, 170, 26000, 26001, 52000])
