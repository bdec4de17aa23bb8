"""Sharded layers under mpirun: over real MPI on the CPU, and real NCCL on the GPU."""

import collections
import re

import numpy as np
import pytest

from harness.build import CPU, GPU, ROOT
from harness.compare import find_different_bits, find_wrong_rows
from support import conformance, handwritten, layers
from support.layers import FAMILIES
from support.memory import DTYPES
from support.sharding import Job, Layout, on_layouts, rank_tokens, sample
from support.subject import report
from support.tools import run

# A case on the GPU waits for its turn.
pytestmark = pytest.mark.timeout(300)

BF16 = DTYPES["bf16"]
DEEPSEEK, QWEN2, QWEN3 = (FAMILIES[name] for name in ["deepseek_v3", "qwen2_moe", "qwen3_moe"])
DEEPSEEK_IDS = layers.family("deepseek_v3", "--routing=ids", suffix="_ids")
UNFOLDED = ("--fold-shared-reduction=false",)
IN_PARTS = [
    (DEEPSEEK, Layout(tp=2, chunk_size=128, micro_batches=3)),
    (DEEPSEEK, Layout(ep=2, dispatch="all-to-all", chunk_size=128, micro_batches=2)),
]


@pytest.fixture
def job(library_path, layout, target, tmp_path):
    return Job(library_path, layout, target, tmp_path)


@pytest.fixture
def case(layer):
    return conformance.Case(layer.case)


def run_case(job, case, inputs, *flags, **options):
    return job.run(case.folder, inputs, "--layer", case.layer, *flags, **options)["output"]


def find_errors(job, layer, case, inputs, *flags):
    expected = layer.expected(case.weights() | inputs)["output"]
    return find_wrong_rows(run_case(job, case, inputs, *flags), expected, case.tolerance)


def check_conformance(job, layer, case, *flags):
    """The case's own tokens as moe-run splits them, then many in an awkward arrangement."""
    output = run_case(job, case, case.inputs(), *flags)
    report({"its own tokens": find_wrong_rows(output, case.expected(), case.tolerance)})

    inputs = case.draw_inputs(layer, 389)
    awkward = job.layout.split_unevenly(389) + job.layout.shuffle_experts(16)
    report({f"389 tokens {awkward}": find_errors(job, layer, case, inputs, *awkward)})


@pytest.mark.targets(CPU)
@on_layouts(*((FAMILIES[family], layout) for family, layout in sample(20, seed=0)))
def test_conformance_over_mpi(job, layer, case):
    check_conformance(job, layer, case)


@pytest.mark.targets(GPU)
@on_layouts(
    (DEEPSEEK, Layout(tp=2)),
    (QWEN2, Layout(tp=2, ep=2)),
    (DEEPSEEK, Layout(ep=2, dispatch="all-gather")),
    (QWEN3, Layout(tp=2, ep=2, dispatch="all-gather", chunk_size=256)),
    (QWEN2, Layout(ep=2, dispatch="all-to-all")),
    (DEEPSEEK, Layout(tp=2, ep=2, dispatch="all-to-all")),
    *IN_PARTS,
)
def test_conformance_over_nccl(job, layer, case):
    check_conformance(job, layer, case)


@pytest.mark.targets(GPU)
@on_layouts(
    (DEEPSEEK, Layout(tp=2)),
    (DEEPSEEK, Layout(ep=2, dispatch="all-gather")),
    (DEEPSEEK, Layout(tp=2, ep=2, dispatch="all-to-all")),
    *IN_PARTS,
)
def test_replay_from_a_graph(job, layout, case):
    """moe-run fails unless the replays give the bits of the eager call."""
    output = run_case(job, case, case.inputs(), *layout.split_unevenly(37), "--benchmark")
    report({"output": find_wrong_rows(output, case.expected(), case.tolerance)})
    assert re.search(f"median time: .* on {GPU}$", job.log, re.MULTILINE), job.log


@pytest.fixture(scope="session")
def counter(tmp_path_factory):
    shim = tmp_path_factory.mktemp("counter") / "count.so"
    source = ROOT / "test/e2e/Inputs/count_collectives.c"
    run("env", "OMPI_CC=clang-22", "mpicc", "-shared", "-fPIC", source, "-o", shim)
    return shim


COLLECTIVES = [
    (DEEPSEEK, Layout(tp=2), {"all-reduce": 1}),
    (DEEPSEEK, Layout(tp=2, more_flags=UNFOLDED), {"all-reduce": 2}),
    (DEEPSEEK, Layout(tp=2, more_flags=("--result=partial",)), {}),
    (QWEN2, Layout(ep=2), {"all-reduce": 1}),
    (QWEN3, Layout(tp=2, more_flags=UNFOLDED), {"all-reduce": 1}),
    (QWEN3, Layout(ep=2, dispatch="all-to-all"), {}),
]


@pytest.mark.targets(CPU)
@on_layouts(*((layer, layout) for layer, layout, _ in COLLECTIVES))
def test_sums_executed(job, layer, case, counter):
    output = run_case(job, case, case.inputs(), preload=counter)
    report({"output": find_wrong_rows(output, case.expected(), case.tolerance)})
    executed = re.findall("executed (all-reduce|reduce-scatter)", job.log)
    (expected,) = (n for base, layout, n in COLLECTIVES if layout.apply(base) == layer)
    assert collections.Counter(executed) == expected


DIVIDED = ("--scale-convention=divided",)


@pytest.mark.targets(CPU)
@on_layouts(
    (layers.F16, Layout(tp=2, more_flags=DIVIDED)),
    (layers.F16, Layout(tp=2, dispatch="all-to-all", more_flags=DIVIDED)),
)
def test_f16_keeps_the_scale_under_the_divided_convention(job, layer, case):
    expected = case.expected() / case.config["routed_scaling_factor"]
    output = run_case(job, case, case.inputs())
    report({"output": find_wrong_rows(output, expected, layer.tolerance)})


EVERY_MODE = on_layouts(
    (DEEPSEEK_IDS, Layout(tp=2, ep=2)),
    (DEEPSEEK_IDS, Layout(ep=2, dispatch="all-gather", chunk_size=4)),
    (DEEPSEEK_IDS, Layout(ep=2, dispatch="all-to-all", micro_batches=2)),
    (DEEPSEEK_IDS, Layout(tp=2, ep=2, dispatch="all-to-all")),
)


def draw_routed(case, num_tokens):
    random = np.random.default_rng(num_tokens)
    shape = num_tokens, case.config["num_experts_per_tok"]
    return {
        "hidden_states": random.normal(size=(num_tokens, 64)).astype(BF16),
        "topk_ids": random.integers(16, size=shape, dtype=np.int32),
        "topk_weights": random.uniform(0.1, 1, shape).astype(np.float32),
    }


@pytest.mark.targets(CPU)
@EVERY_MODE
def test_hazardous_routings(job, layer, layout, case):
    check_hazardous_routings(job, layer, layout, case)


@pytest.mark.targets(GPU)
@on_layouts((DEEPSEEK_IDS, Layout(ep=2, dispatch="all-to-all", chunk_size=16)))
def test_hazardous_routings_and_no_tokens_over_nccl(job, layer, layout, case):
    check_hazardous_routings(job, layer, layout, case)
    report({"output": find_errors(job, layer, case, draw_routed(case, 0))})


def check_hazardous_routings(job, layer, layout, case):
    inputs = draw_routed(case, 40)
    # The shared expert alone, which must count once and not once a rank.
    inputs["topk_weights"][0] = 0
    inputs["topk_ids"][1] = -1
    inputs["topk_ids"][2, :2] = -1, 5
    inputs["topk_ids"][3, :2] = 16, 7
    inputs["topk_ids"][4, :2] = 2**31 - 1, -(2**31)
    # Every slot of most tokens goes to one expert, and so to one rank.
    inputs["topk_ids"][8:] = 3
    report({"output": find_errors(job, layer, case, inputs, *layout.shuffle_experts(16))})


@pytest.mark.targets(CPU)
@EVERY_MODE
@pytest.mark.parametrize("num_tokens", [0, 5])
def test_empty_ranks(job, layer, layout, case, num_tokens):
    counts = [0] * (layout.ranks - 1) + [num_tokens]
    flags = [rank_tokens(*counts)] if layout.splits_tokens else []
    report({"output": find_errors(job, layer, case, draw_routed(case, num_tokens), *flags)})


@pytest.mark.targets(CPU)
@on_layouts((DEEPSEEK_IDS, Layout(tp=2, ep=2)))
def test_the_same_bits_in_any_batch_and_on_every_repeat(job, case):
    inputs = draw_routed(case, 4096)
    among_many = run_case(job, case, inputs)
    alone = run_case(job, case, layers.take(inputs, [4000]), "--benchmark")
    report({"output": find_different_bits(alone, among_many[[4000]])})


@pytest.mark.targets(CPU)
@on_layouts(
    (handwritten.ENGINE_TYPES, Layout(ep=3)),
    (handwritten.ENGINE_TYPES, Layout(ep=3, dispatch="all-gather")),
    (handwritten.ENGINE_TYPES, Layout(ep=3, dispatch="all-to-all")),
)
def test_ids_and_counts_name_experts_and_not_slots(job, layer, layout):
    random = np.random.default_rng(0)
    weights = {
        "gate_up": random.normal(0, 0.1, (20, 64, 64)).astype(BF16),
        "down": random.normal(0, 0.1, (20, 64, 32)).astype(BF16),
    }
    inputs = {
        "hidden_states": random.normal(size=(50, 64)).astype(BF16),
        "router_logits": np.stack([random.permutation(20) / 8 for _ in range(50)]).astype(BF16),
    }
    outputs = job.run(weights, inputs, *layout.split_unevenly(50), *layout.shuffle_experts(20))
    expected = layer.expected(weights | inputs)
    report({"output": find_wrong_rows(outputs["output"], expected["output"], layer.tolerance)})
    assert outputs["ids"].tolist() == expected["ids"].tolist()
    assert outputs["counts"].tolist() == expected["counts"].tolist()
