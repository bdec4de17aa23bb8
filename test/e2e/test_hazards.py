"""Inputs on which other MoE implementations have gone wrong."""

import numpy as np
import pytest

from harness.compare import find_wrong_rows
from moe_mlir.runtime import LibraryError, Status
from support import handwritten, layers
from support.layers import on, take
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


@on(layers.LOGITS)
def test_the_callers_logits_are_the_only_routing(subject):
    assert "gate" not in subject.weights
    inputs = subject.draw_inputs(33)
    call = subject.bind(inputs)
    call.launch()
    call.finish()
    assert_same_bits({name: buffer.read() for name, buffer in call.inputs.items()}, inputs)


@on(layers.FAMILIES["deepseek_v3"])
def test_unusable_buffers_are_refused_before_any_work(subject):
    inputs = subject.draw_inputs(33)
    call = subject.bind(inputs)
    for overrides in [
        {"outputs": [call.inputs["hidden_states"].address]},
        {"inputs": [call.inputs["hidden_states"].address + 2]},
        {"inputs": [0]},
        {"workspace_size": call.workspace.size - 1},
        {"num_tokens": -1},
    ]:
        with pytest.raises(LibraryError) as refusal:
            call.launch(**overrides)
        assert refusal.value.status == Status.INVALID_ARGUMENT
        assert np.isnan(call.results()["output"]).all()
    assert_same_bits({"hidden_states": call.inputs["hidden_states"].read()}, inputs)
