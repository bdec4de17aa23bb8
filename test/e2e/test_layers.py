"""Layers of many sizes and structures against the reference, with random weights."""

import numpy as np

from harness.compare import find_different_bits
from support import handwritten, layers
from support.layers import on, take
from support.subject import assert_same_bits, report

# Both sides of each size at which a tile or a schedule may change.
SWEEP = [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 31, 32, 33, 64, 65, 127, 128, 129, 257, 389, 1000, 2049]
LARGEST = 4099
SWEPT_LAYERS = [
    layers.FAMILIES["deepseek_v3"],
    layers.FAMILIES["qwen2_moe"],
    layers.WIDE,
    layers.ODD,
    layers.LOGITS,
    layers.IDS,
    layers.EXPERTS_257,
    handwritten.INTERLEAVED,
]


@on(
    layers.F16,
    layers.GROUPED_LOGITS,
    layers.TOP_1,
    layers.HIDDEN_2880,
    layers.ONE_EXPERT,
    layers.EXPERTS_384,
    layers.ODD_GROUPS,
    handwritten.CUSTOM_ACTIVATION,
    handwritten.UNGATED,
    handwritten.ENGINE_TYPES,
    handwritten.UNFUSABLE,
    handwritten.BROADCAST,
    handwritten.LOOP,
)
def test_matches_the_reference(subject):
    subject.check_token_counts([0, 1, 9, 33, 130, 1000])


@on(*SWEPT_LAYERS)
def test_sweep_matches_the_reference(subject):
    subject.check_token_counts([0, *SWEEP, LARGEST])


@on(*SWEPT_LAYERS, layers.TOP_1, layers.HIDDEN_2880, handwritten.UNFUSABLE)
def test_a_token_does_not_depend_on_its_batch(subject):
    inputs = subject.draw_inputs(LARGEST)
    whole = subject.run(inputs)["output"]
    assert np.isfinite(whole).all()
    problems = {}
    for count in SWEEP:
        tokens = subject.random.choice(LARGEST, count, replace=False)
        part = subject.run(take(inputs, tokens))["output"]
        problems[f"{count} tokens"] = find_different_bits(part, whole[tokens])
    report(problems)


@on(layers.FAMILIES["deepseek_v3"], layers.IDS)
def test_repeats_give_the_same_bits(subject):
    """From the second on, a call also meets the workspace that the last one left."""
    inputs = subject.draw_inputs(389)
    first = subject.check(inputs)
    call = subject.bind(inputs)
    for _ in range(100):
        call.outputs["output"].write(np.full(first["output"].shape, np.nan))
        call.launch()
        assert_same_bits(call.results(), first)


@on(layers.WIDE, layers.ODD)
def test_a_workspace_serves_every_smaller_batch(subject):
    sizes = [subject.library.workspace_size(count) for count in range(LARGEST)]
    assert sizes == sorted(sizes)
    workspace = subject.bind(subject.draw_inputs(389)).workspace
    for count in 389, 1, 130, 8:
        inputs = subject.draw_inputs(count)
        subject.check(inputs, workspace=workspace.address, workspace_size=workspace.size)
    assert workspace.overwritten_guards() == []
