"""Many calls: from threads that have their own streams and workspaces, and from a graph."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness.build import GPU
from support import layers
from support.layers import on
from support.memory import resident_bytes
from support.schedules import BASES, EVERY_SCHEDULE
from support.subject import assert_same_bits

BF16, _, E4M3, *_ = EVERY_SCHEDULE
# How many inputs a graph takes in turn.
ROUTINGS = 100


@on(layers.FAMILIES["deepseek_v3"], layers.WIDE)
def test_threads_with_their_own_streams_and_workspaces(subject, memory, target):
    """Their token counts take different schedules."""
    counts, repeats = ([1, 33, 389, 2049], 200) if target == GPU else ([1, 2, 9, 33], 10)
    inputs = [subject.draw_inputs(count) for count in counts]
    expected = [subject.check(own) for own in inputs]
    calls = [subject.bind(own) for own in inputs]
    memory.synchronize()

    def repeat(call, outputs):
        with contextlib.ExitStack() as stack:
            if target == GPU:
                stack.enter_context(memory.torch.cuda.stream(memory.torch.cuda.Stream()))
            for _ in range(5):
                call.outputs["output"].write(np.full(outputs["output"].shape, np.nan))
                for _ in range(repeats // 5):
                    call.launch()
                assert_same_bits(call.results(), outputs)

    with ThreadPoolExecutor(len(calls)) as pool:
        list(pool.map(repeat, calls, expected))


@pytest.mark.targets(GPU)
@pytest.mark.parametrize(
    ("layer", "num_tokens", "replays"),
    [
        (layers.FAMILIES["deepseek_v3"], 8, 100_000),
        # Clusters, whose blocks wait for each other.
        (BF16, BASES[-1] + 4, 5000),
        (E4M3, BASES[-1] + 2, 5000),
    ],
    ids=["100000", "twins", "e4m3_pairs"],
)
def test_replays_with_changing_routing(subject, memory, num_tokens, replays):
    """The graph also fetches its next input and stores its output, so the host only replays."""
    torch = memory.torch
    inputs = subject.draw_inputs(num_tokens)
    subject.check(inputs)
    call = subject.bind(inputs)
    x, output = call.inputs["hidden_states"].tensor(), call.outputs["output"].tensor()
    torch.manual_seed(0)
    batches = torch.randn(ROUTINGS, *x.shape, dtype=x.dtype, device=x.device)
    seen = torch.empty_like(batches)
    turn = torch.zeros(1, dtype=torch.int64, device=x.device)

    def step():
        torch.index_select(batches, 0, turn, out=x[None])
        call.launch()
        seen.index_copy_(0, turn, output[None])
        turn.add_(1)

    def take_turns(step):
        turn.zero_()
        seen.fill_(float("nan"))
        for _ in range(ROUTINGS):
            step()
        memory.synchronize()
        return seen.view(torch.int16)

    eager = take_turns(step).clone()
    assert seen.isfinite().all()
    assert not torch.equal(eager[0], eager[1])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()

    for done in range(0, replays, ROUTINGS):
        assert torch.equal(take_turns(graph.replay), eager), f"bits changed after {done} replays"
        if done == 5 * ROUTINGS:
            resident, free = resident_bytes(), torch.cuda.mem_get_info()[0]
    call.finish()
    assert resident_bytes() - resident < 2**20
    # The device's free memory is this process's own only when no other worker runs.
    if "PYTEST_XDIST_WORKER" not in os.environ:
        assert torch.cuda.mem_get_info()[0] >= free
