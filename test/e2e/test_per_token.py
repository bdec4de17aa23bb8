"""Norms, residuals and edits of the routing in upstream ops: whole, in parts and over ranks."""

import re
import subprocess

import pytest

from harness.build import COMPILER, GPU
from support import handwritten
from support.layers import on, take
from support.sharding import Job, Layout, check_over_ranks, on_layouts
from support.subject import assert_same_bits

EXAMPLES = [handwritten.PRE_NORM, handwritten.THRESHOLD, handwritten.ZERO_EXPERTS]
LAYERS = [*EXAMPLES, handwritten.EXPERT_NORM, handwritten.STACK, handwritten.PER_TOKEN]
LAYERS.append(handwritten.PREPARED_WEIGHTS)


@on(*LAYERS, *map(Layout(chunk_size=48, micro_batches=2).apply, LAYERS))
def test_matches_the_reference_in_any_batch(subject):
    subject.check_token_counts([0, 1, 9, 130])
    inputs = subject.draw_inputs(1100)
    whole = subject.check(inputs)
    for count in 1, 3, 100:
        tokens = subject.random.choice(1100, count, replace=False)
        assert_same_bits(subject.run(take(inputs, tokens)), take(whole, tokens))


@on_layouts(
    *((layer, Layout(tp=2)) for layer in EXAMPLES),
    *((layer, Layout(ep=2, dispatch="all-to-all", chunk_size=16)) for layer in LAYERS[:4]),
    (handwritten.ZERO_EXPERTS, Layout(ep=2, dispatch="all-gather")),
)
def test_over_two_ranks(layer, layout, library_path, target, tmp_path):
    check_over_ranks(Job(library_path, layout, target, tmp_path), layer, 16)


@pytest.mark.parametrize(
    ("layer", "count"),
    [(handwritten.PRE_NORM, 6), (handwritten.THRESHOLD, 5), (handwritten.ZERO_EXPERTS, 5)],
    ids=["norm", "threshold", "zero_experts"],
)
def test_only_a_norm_takes_a_launch_of_its_own(layer, count):
    if not COMPILER.exists():
        pytest.skip("needs the compiler")
    command = [COMPILER, layer.recipe.source, f"--target={GPU}", "--report"]
    for kernels in subprocess.check_output(command, text=True).split("\n\n")[1:]:
        assert len(re.findall(r"kernel ", kernels)) == count
