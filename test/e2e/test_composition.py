"""Low-rank branches, gate and up as two weights, and tied weights: fused, and over ranks."""

import re
import subprocess

import numpy as np
import pytest

from harness.build import COMPILER, CPU, GPU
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


@pytest.mark.parametrize("tp", [1, 2])
@pytest.mark.parametrize(
    ("layer", "matmuls"),
    [(composed.LORA, 5), (composed.GATE_AND_UP_APART, 4)],
    ids=["lora", "apart"],
)
def test_no_map_is_a_kernel_of_its_own(layer, matmuls, tp, tmp_path):
    if not COMPILER.exists():
        pytest.skip("needs the compiler")
    source = layer.recipe.source_file(tmp_path)
    command = [COMPILER, source, f"--target={GPU}", f"--tp={tp}", "--report"]
    first_range = subprocess.check_output(command, text=True).split("\n\n")[1]
    kernels = re.findall(r"kernel +(\w+)", first_range)
    assert kernels.count("matmul") == matmuls
    assert "map" not in kernels


def get_shapes(layer, layout):
    manifest = read_manifest(layout.apply(layer).recipe.library(CPU))
    return {weight.name: weight.shape for weight in manifest.weights}


def test_a_low_rank_branch_is_cut_beside_its_product():
    shapes = get_shapes(composed.SHARED_LORA, Layout(tp=3))
    for prefix in "", "shared_":
        names = ["gate_up_a", "gate_up_b", "down_a", "down_b"]
        expected = [(16, 264), (2 * 59, 16), (16, 59), (264, 16)]
        assert [shapes[prefix + name][-2:] for name in names] == expected


def test_a_tied_weight_stays_one_where_its_shards_agree():
    layout = Layout(tp=2, ep=2)
    assert "w_2" not in get_shapes(composed.TIED_TRANSPOSED, layout)
    shapes = get_shapes(composed.TIED, layout)
    assert (shapes["w"], shapes["w_2"]) == ((3, 132, 264), (3, 264, 132))
