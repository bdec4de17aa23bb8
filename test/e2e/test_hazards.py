"""Inputs on which other MoE implementations have gone wrong."""

import mmap
from pathlib import Path

import numpy as np
import pytest

from harness.build import CPU
from harness.compare import find_wrong_rows
from moe_mlir.runtime import Arguments, LibraryError, Status
from support import handwritten, layers
from support.blocks import Block
from support.layers import on, take
from support.memory import DTYPES
from support.sharding import Layout
from support.subject import assert_same_bits, report

# Small and large batches take different schedules.
each_batch_size = pytest.mark.parametrize("num_tokens", [4, 389])


def check_experts(subject, inputs, experts):
    """Checks the layer, and that the reference takes every token to these experts."""
    assert (subject.layer.routing(subject.arrays | inputs).ids == experts).all()
    subject.check(inputs)


@on(layers.LOGITS)
@each_batch_size
def test_ties_go_to_the_lowest_expert(subject, num_tokens):
    inputs = subject.draw_inputs(num_tokens)
    inputs["router_logits"][:] = 0
    check_experts(subject, inputs, [0, 1, 2, 3])
    inputs["router_logits"][:, [59, 7, 31, 32, 40]] = [2, 1, 1, 1, 1]
    check_experts(subject, inputs, [59, 7, 31, 32])


@on(layers.GROUPED_LOGITS)
@each_batch_size
def test_ties_go_to_the_lowest_group(subject, num_tokens):
    subject.change_weights(gate_bias=np.zeros(8))
    inputs = subject.draw_inputs(num_tokens)
    inputs["router_logits"][:] = [0, 0, 1, 2, 2, 1, 0, 0]
    check_experts(subject, inputs, [3, 2])


@on(layers.GROUPED_LOGITS)
@each_batch_size
def test_a_rejected_group_loses_to_negative_keys(subject, num_tokens):
    subject.change_weights(gate_bias=np.repeat([-1, -2], 4))
    inputs = subject.draw_inputs(num_tokens)
    inputs["router_logits"][:] = 0
    check_experts(subject, inputs, [0, 1])


@on(layers.LOGITS, layers.GROUPED_LOGITS, handwritten.ENGINE_TYPES)
@each_batch_size
def test_non_finite_logits_harm_no_other_token(subject, num_tokens):
    inputs = subject.draw_inputs(num_tokens)
    clean = subject.check(inputs)
    logits = inputs["router_logits"]
    logits[0], logits[1], logits[2, 5] = np.nan, -np.inf, np.inf
    outputs = subject.run(inputs)
    assert_same_bits({"output": outputs["output"][3:]}, {"output": clean["output"][3:]})


@on(handwritten.ENGINE_TYPES)
@each_batch_size
def test_non_finite_logits_give_distinct_valid_ids(subject, num_tokens):
    inputs = subject.draw_inputs(num_tokens)
    logits = inputs["router_logits"]
    logits[0], logits[1], logits[2], logits[3] = np.nan, -np.inf, 0, np.nan
    logits[2, 5], logits[3, 9] = np.inf, -3
    outputs = subject.run(inputs)
    assert outputs["ids"][:4].tolist() == [[0, 1, 2], [0, 1, 2], [5, 0, 1], [9, 0, 1]]
    assert outputs["counts"].tolist() == np.bincount(outputs["ids"].ravel(), minlength=20).tolist()


@on(layers.FAMILIES["deepseek_v3"], layers.FAMILIES["qwen2_moe"], layers.ODD, layers.TOP_1)
@each_batch_size
def test_a_nan_token_harms_no_other(subject, num_tokens):
    inputs = subject.draw_inputs(num_tokens)
    clean = subject.check(inputs)
    inputs["hidden_states"][1::2] = np.nan
    others = slice(0, None, 2)
    assert_same_bits(take(subject.run(inputs), others), take(clean, others))


@on(layers.GROUPED_LOGITS, handwritten.ENGINE_TYPES)
@each_batch_size
def test_scores_that_sum_to_zero_give_zero_weights(subject, num_tokens):
    """One layer has an epsilon and the other none."""
    inputs = subject.draw_inputs(num_tokens)
    inputs["router_logits"][1] = -100
    assert (subject.check(inputs)["output"][1] == 0).all()


@on(layers.IDS, handwritten.UNFUSABLE)
@each_batch_size
def test_invalid_ids_contribute_nothing(subject, num_tokens):
    inputs = subject.draw_inputs(num_tokens)
    ids, limits = inputs["topk_ids"], np.iinfo(inputs["topk_ids"].dtype)
    ids[:4] = -1
    ids[0, 1] = 5
    ids[2, :2] = [len(subject.arrays["down"]), 3]
    # The low half of each is a valid id.
    ids[3, :2] = [limits.min, (1 << limits.bits // 2) + 1]
    inputs["topk_weights"][ids == -1] = np.nan
    outputs = subject.check(inputs)
    assert (outputs["output"][[1, 3]] == 0).all()

    ids[:] = -1
    assert (subject.run(inputs)["output"] == 0).all()


@on(layers.IDS)
@each_batch_size
def test_repeated_ids_each_contribute(subject, num_tokens):
    inputs = subject.draw_inputs(num_tokens)
    for ids in [3, 3, 3, 1, 1, 0], 0, 7:
        inputs["topk_ids"][:] = ids
        subject.check(inputs)


@on(layers.IDS)
@pytest.mark.parametrize("counts", [[0, 162, 0, 2577, 83, 0, 0, 0], [0, 0, 5, 0, 0, 0, 1, 0]])
def test_empty_experts_leak_nothing(subject, counts):
    weights = {name: array.copy() for name, array in subject.arrays.items()}
    for array in weights.values():
        array[np.equal(counts, 0)] = np.nan
    subject.change_weights(**weights)
    ids = np.repeat(np.arange(8), counts)
    ids = subject.random.permutation(np.append(ids, [-1] * (-len(ids) % 6))).reshape(-1, 6)
    subject.check(subject.draw_inputs(len(ids)) | {"topk_ids": ids})


@on(layers.TOP_1, layers.ODD)
@each_batch_size
def test_a_ragged_tile_reads_no_neighbouring_expert(subject, num_tokens):
    inputs = subject.draw_inputs(8 * num_tokens)
    avoids_expert = (subject.layer.routing(subject.arrays | inputs).ids != 1).all(axis=1)
    assert avoids_expert.any()
    for name in "gate_up", "down":
        subject.arrays[name][1] = np.nan
    subject.change_weights()
    subject.check(take(inputs, np.flatnonzero(avoids_expert)[:num_tokens]))


@on(layers.F16)
def test_the_scale_applies_once_and_only_to_routed_experts(subject):
    """Every expert is the shared one, so the result is 2.5 + 1 times the shared expert's."""
    arrays = subject.arrays
    inputs = subject.draw_inputs(33)
    subject.change_weights(down=np.zeros_like(arrays["down"]))
    shared = subject.check(inputs)["output"].astype(np.float64)
    subject.change_weights(
        gate_up=np.broadcast_to(arrays["shared_gate_up"], arrays["gate_up"].shape),
        down=np.broadcast_to(arrays["shared_down"], arrays["down"].shape),
    )
    output = subject.run(inputs)["output"]
    report({"output": find_wrong_rows(output, 3.5 * shared, subject.layer.tolerance)})


def _scaled(shared_width, *flags):
    block = Block(16, 8, shared_width, 2, 1, "f16", bias=True, routing="ids", scale=2.5)
    return Layout(more_flags=flags).apply(block.layer(f"scaled_shared_{shared_width}"))


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (_scaled(16), 3.5),
        (_scaled(16, "--scale-convention=divided"), 1.4),
        (_scaled(0, "--scale-convention=divided"), 2.5),
    ],
    ids=["plain", "divided", "divided_alone"],
)
def test_f16_keeps_the_scale(subject, expected):
    """Every expert gives 1, from its bias."""
    arrays = subject.arrays.items()
    subject.change_weights(**{n: np.full(a.shape, n.endswith("down_bias")) for n, a in arrays})
    inputs = subject.draw_inputs(5) | {"topk_weights": np.ones((5, 1))}
    assert (subject.run(inputs)["output"] == np.float16(expected)).all()


@on(layers.LOGITS)
def test_the_callers_logits_are_the_only_routing(subject):
    assert "gate" not in subject.weights
    inputs = subject.draw_inputs(33)
    call = subject.bind(inputs)
    call.launch()
    call.finish()
    assert_same_bits({name: buffer.read() for name, buffer in call.inputs.items()}, inputs)


@on(layers.FAMILIES["deepseek_v3"])
def test_a_bound_call_is_refused_once_its_library_is_closed(subject, library):
    call = subject.bind(subject.draw_inputs(4))
    launch = call.prepare_launch()
    library.close()
    with pytest.raises(LibraryError, match="the context is null"):
        launch()
    assert np.isnan(call.results()["output"]).all()


@on(layers.FAMILIES["deepseek_v3"], layers.CHUNKED)
def test_unusable_buffers_are_refused_before_any_work(subject):
    inputs = subject.draw_inputs(300)
    call = subject.bind(inputs)
    for overrides in [
        {"outputs": [call.inputs["hidden_states"].address]},
        {"inputs": [call.inputs["hidden_states"].address + 2]},
        {"inputs": [0]},
        {"outputs": [0]},
        {"workspace": 0},
        {"workspace": call.workspace.address + 8},
        {"weights": [0] * len(subject.weights)},
        {"workspace_size": call.workspace.size - 1},
        {"num_tokens": -1},
        {"num_tokens": 2**30},
        {"num_tokens": 2**63 - 1},
    ]:
        with pytest.raises(LibraryError) as refusal:
            call.launch(**overrides)
        assert refusal.value.status == Status.INVALID_ARGUMENT
        assert np.isnan(call.results()["output"]).all()
    assert_same_bits({"hidden_states": call.inputs["hidden_states"].read()}, inputs)


# On the GPU, only the short chunk copies its rows into scratch.
SHORT_CHUNK = layers.with_schedules(
    Layout(chunk_size=128).apply(Block(512, 16, 0, top_k=4, routing="ids").layer("short_chunk")),
    {"gate_up": [{"max_tokens": 127, "rows": 32, "copy_rows": True}, {"rows": 16}]},
)


@on(SHORT_CHUNK)
def test_the_workspace_covers_the_short_last_chunk(subject):
    subject.check_token_counts([128, 130, 255])


def untouched(dtype, *shape):
    """Zeros that take no memory until they are written."""
    size = int(np.prod(shape)) * DTYPES[dtype].itemsize
    no_reserve = 0x4000
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve)
    return np.frombuffer(pages, DTYPES[dtype]).reshape(shape)


def available_bytes():
    return int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) * 1024


def _ungated(name, *sizes):
    return Block(*sizes, gating="", routing="ids").layer(name)


@pytest.mark.targets(CPU)
@pytest.mark.parametrize(
    ("layer", "num_tokens"),
    [
        (_ungated("huge_weights", 7168, 64, 0, 4700, 1), 3),
        (_ungated("huge_rows", 7168, 1, 0, 2, 8), 38000),
    ],
    ids=["weights", "rows"],
)
def test_offsets_do_not_wrap_at_32_bits_on_the_cpu(layer, library, num_tokens):
    """All tokens go to the last expert, and only the last token is not zero."""
    if (size := library.workspace_size(num_tokens)) > available_bytes() / 2:
        pytest.skip(f"needs {2 * size / 1e9:.0f} GB of free memory")
    inputs, weights, outputs = (
        {s.name: untouched(s.dtype, *s.shape_for(num_tokens)) for s in specs}
        for specs in (library.inputs, library.weights, library.outputs)
    )
    random = np.random.default_rng(0)
    for array in inputs["hidden_states"], *weights.values():
        array[-1] = random.uniform(0, 0.1, array.shape[1:])
    inputs["topk_ids"][:] = len(weights["down"]) - 1
    inputs["topk_weights"][:] = 1
    workspace = untouched("byte", size)
    addresses = ([a.ctypes.data for a in part.values()] for part in (inputs, weights, outputs))
    library.forward(Arguments(num_tokens, *addresses, workspace.ctypes.data, size), stream=0)

    last = take(inputs | weights, [-1])
    last["topk_ids"][:] = 0
    expected = _ungated("last", 7168, last["down"].shape[2], 0, 1).expected(last)["output"]
    report({"output": find_wrong_rows(outputs["output"][-1:], expected, layer.tolerance)})
