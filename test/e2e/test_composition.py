"""Low-rank branches, gate and up as two weights, and tied weights: fused, and over ranks."""

import numpy as np
import pytest

from harness.build import CPU
from moe_mlir.runtime import read_manifest
from support import composed
from support.layers import on, take
from support.sharding import Job, Layout, check_over_ranks, on_layouts
from support.subject import assert_same_bits


@on(*composed.ALL)
def test_composed_layers_match_the_reference(subject, target):
    subject.check_token_counts([0, 1, 9, 130])
    inputs = subject.draw_inputs(300 if target == CPU else 9000)
    whole = subject.check(inputs)["output"]
    for count in 3, 100, len(whole) // 8:
        assert_same_bits(subject.run(take(inputs, np.arange(count))), {"output": whole[:count]})


@on_layouts((composed.LORA, Layout(tp=2)), (composed.GATE_AND_UP_APART, Layout(tp=2)))
def test_composed_layers_over_two_ranks(layer, layout, library_path, target, tmp_path):
    check_over_ranks(Job(library_path, layout, target, tmp_path), layer, composed.EXPERTS)


@pytest.mark.targets(CPU)
@on_layouts(
    (composed.SHARED_LORA, Layout(tp=3)),
    (composed.SHARED_LORA, Layout(tp=2, ep=2, dispatch="all-gather")),
    (composed.SHARED_LORA, Layout(tp=2, ep=2, dispatch="all-to-all", chunk_size=16)),
    (composed.TIED_TRANSPOSED, Layout(tp=2, ep=2)),
    (composed.TIED, Layout(tp=2, ep=2)),
)
def test_composed_layers_over_more_ranks(layer, layout, library_path, target, tmp_path):
    check_over_ranks(Job(library_path, layout, target, tmp_path), layer, composed.EXPERTS)


def get_shapes(layer, layout):
    manifest = read_manifest(layout.apply(layer).recipe.library(CPU))
    return {weight.name: weight.shape for weight in manifest.weights}


def test_a_low_rank_branch_is_cut_beside_its_product():
    shapes = get_shapes(composed.SHARED_LORA, Layout(tp=3))
    for prefix in "", "shared_":
        names = ["gate_up_a", "gate_up_b", "down_a", "down_b"]
        expected = [(16, 264), (2 * 46, 16), (16, 46), (264, 16)]
        assert [shapes[prefix + name][-2:] for name in names] == expected


def test_a_tied_weight_stays_one_where_its_shards_agree():
    layout = Layout(tp=2, ep=2)
    assert "w_2" not in get_shapes(composed.TIED_TRANSPOSED, layout)
    shapes = get_shapes(composed.TIED, layout)
    assert (shapes["w"], shapes["w_2"]) == ((3, 132, 264), (3, 264, 132))
