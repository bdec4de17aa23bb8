"""The ids and weights of each way to route."""

import numpy as np

from harness.build import ROOT, Recipe
from harness.compare import TOLERANCE
from support import reference
from support.layers import Layer, on


def _route_all(tensors):
    logits, bias = tensors["router_logits"], tensors["gate_bias"]
    fixed = reference.lookup(tensors["table"], tensors["input_ids"])
    return {
        "softmax": reference.route_by_logits(logits, 3, reference.softmax),
        "sigmoid": reference.route_by_logits(logits, 3, reference.sigmoid),
        "softplus": reference.route(logits, 3, score=reference.sqrt_softplus, bias=bias),
        "clamped": reference.route(logits, 3, bias=bias, groups=(2, 5, 1), least_sum=0.1),
        "given": reference.weigh(reference.sqrt_softplus(logits), fixed, epsilon=0),
    }


def _fragile(tensors):
    is_fragile = np.any([routing.is_fragile for routing in _route_all(tensors).values()], axis=0)
    return reference.Routing(None, None, is_fragile)


def _compute(tensors, _):
    routings = _route_all(tensors).items()
    return {f"{n}_{part}": getattr(r, part) for n, r in routings for part in ["ids", "weights"]}


def _draw(random):
    return {
        "table": random.integers(70, size=(50, 3)),
        "gate_bias": random.normal(0, 0.02, 70).astype(np.float32),
    }


SOURCE = ROOT / "test/e2e/Inputs/routings.mlir"
ROUTINGS = Layer(
    Recipe("routings", SOURCE), _fragile, _compute, TOLERANCE["f32"], draw_weights=_draw
)


@on(ROUTINGS)
def test_routings_match_the_reference(subject):
    subject.check_token_counts([0, 1, 5, 300])


@on(ROUTINGS)
def test_only_small_sums_are_clamped(subject):
    sums = subject.check(subject.draw_inputs(300))["clamped_weights"].sum(axis=1)
    assert (sums < 0.99).any()
    assert (abs(sums - 1) < 1e-6).any()


@on(ROUTINGS)
def test_saturated_scores_do_not_tie(subject):
    inputs = subject.draw_inputs(2)
    inputs["router_logits"][0] = 30 + np.arange(70)
    inputs["router_logits"][1] = 200 * np.arange(70)
    outputs = subject.run(inputs)
    for name in "softmax", "sigmoid", "softplus":
        assert outputs[f"{name}_ids"][1].tolist() == [69, 68, 67]
    assert outputs["sigmoid_ids"][0].tolist() == [69, 68, 67]
    assert outputs["softmax_weights"][1].tolist() == [1, 0, 0]
    np.testing.assert_allclose(outputs["sigmoid_weights"], 1, rtol=1e-6)
    np.testing.assert_allclose(outputs["softplus_weights"][1] ** 2, [13800, 13600, 13400], 1e-5)


@on(ROUTINGS)
def test_ids_outside_a_table_count_for_nothing(subject):
    table = subject.arrays["table"].copy()
    table[7] = 70, 5, 2**32 + 1
    subject.change_weights(table=table)
    inputs = subject.draw_inputs(6)
    inputs["input_ids"][:] = 7, -1, 50, 2**32, -(2**63), 49
    outputs = subject.check(inputs)
    assert outputs["given_ids"][:5].tolist() == [[-1, 5, -1]] + [[-1] * 3] * 4
    assert (outputs["given_weights"][1:5] == 0).all()
