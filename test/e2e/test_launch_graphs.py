"""The graphs through which a library queues its eager calls."""

import json
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.build import GPU, HOPPER
from moe_mlir.runtime import Library
from support import layers
from support.layers import on
from support.memory import resident_bytes
from support.subject import Subject, assert_same_bits

pytestmark = pytest.mark.targets(GPU)

DEEPSEEK = layers.FAMILIES["deepseek_v3"]


@pytest.fixture
def launched(layer, library_path, memory, monkeypatch):
    """The subject again, with the same weights, in a context that builds no graph."""
    with monkeypatch.context() as patch:
        patch.setenv("MOE_LAUNCH_GRAPHS", "0")
        library = Library(library_path)
    yield Subject(layer, library, memory)
    library.close()


def bind_calls(subject, launched, counts):
    """Returns calls that have not been launched, each with the outputs of plain launches."""
    batches = [subject.draw_inputs(count) for count in counts]
    return [(subject.bind(inputs), launched.check(inputs)) for inputs in batches]


def check(calls):
    for call, expected in calls:
        assert_same_bits(call.results(), expected)


@pytest.mark.skipif(GPU != HOPPER, reason="only Hopper's code has launch graphs")
@on(layers.WIDE)
def test_an_eager_call_is_one_graph(subject, launched, memory, tmp_path):
    calls = [own.bind(own.draw_inputs(5)) for own in (launched, subject)]
    profiler = memory.torch.profiler
    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as profile:
        for call in calls:
            call.launch()
        memory.synchronize()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    # Kernels that one call of the driver has queued have one correlation.
    kernels = Counter(e["args"]["correlation"] for e in events if e.get("cat") == "kernel")
    *single, graph = (count for _, count in sorted(kernels.items()))
    assert graph > 1
    assert single == [1] * graph


@on(layers.WIDE, layers.WIDE_SHARED, layers.ODD, layers.CHUNKED, DEEPSEEK)
def test_queued_calls_keep_their_own_arguments_and_do_not_wait(subject, launched, memory):
    calls = bind_calls(subject, launched, [1, 2, 3, 1, 130, 131, 5, 1000, 1001, 5500, 5600, 2])
    # The first round also builds the graphs.
    for _ in range(2):
        for call, _ in calls:
            call.outputs["output"].tensor().fill_(float("nan"))
        memory.hold_stream(500)
        held = memory.torch.cuda.current_stream().record_event()
        for call, _ in calls[:9]:
            call.launch()
        assert not held.query(), "forward waited for the device"
        # In chunks, these could fill the driver's queue.
        for call, _ in calls[9:]:
            call.launch()
        check(calls)


@on(DEEPSEEK)
def test_a_busy_stream_holds_up_no_other(subject, launched, memory):
    torch = memory.torch
    first, second = bind_calls(subject, launched, [5, 5])
    busy = torch.cuda.Stream(priority=-1)
    with torch.cuda.stream(busy):
        memory.hold_stream(500)
        first[0].launch()
    second[0].launch()
    memory.synchronize()
    assert not busy.query()
    busy.synchronize()
    check([first, second])


@on(DEEPSEEK)
def test_threads_share_a_stream(subject, launched, memory):
    calls = bind_calls(subject, launched, [5, 6, 7, 8])
    stream = memory.torch.cuda.current_stream()

    def repeat(call):
        with memory.torch.cuda.stream(stream):
            for _ in range(500):
                call.launch()

    with ThreadPoolExecutor(len(calls)) as pool:
        list(pool.map(repeat, [call for call, _ in calls]))
    check(calls)


@on(layers.WIDE)
def test_more_streams_and_schedules_than_graphs(subject, launched, memory):
    torch = memory.torch
    calls = bind_calls(subject, launched, [1, 389, 5500])
    for stream in torch.cuda.default_stream(), *(torch.cuda.Stream() for _ in range(32)):
        with torch.cuda.stream(stream):
            for call, _ in calls:
                call.outputs["output"].tensor().fill_(float("nan"))
                call.launch()
            check(calls)


@on(DEEPSEEK)
def test_building_a_graph_spoils_no_capture(subject, launched, memory):
    torch = memory.torch
    captured, here, there = bind_calls(subject, launched, [5, 5, 389])
    eager = torch.cuda.current_stream()

    def launch_eagerly(call):
        with torch.cuda.stream(eager):
            call.launch()

    graph = torch.cuda.CUDAGraph()
    with ThreadPoolExecutor(1) as pool, torch.cuda.graph(graph):
        captured[0].launch()
        launch_eagerly(here[0])
        pool.submit(launch_eagerly, there[0]).result()
    graph.replay()
    check([captured, here, there])


@on(DEEPSEEK)
def test_updates_take_no_memory(subject, launched, memory):
    calls = bind_calls(subject, launched, [5, 6])

    def measure_after(rounds):
        for _ in range(rounds):
            for call, _ in calls:
                call.launch()
        check(calls)
        return resident_bytes(), memory.torch.cuda.mem_get_info()[0]

    resident, free = measure_after(2000)
    resident_later, free_later = measure_after(10_000)
    assert resident_later - resident < 2**20
    # The device's free memory is this process's own only when no other worker runs.
    if "PYTEST_XDIST_WORKER" not in os.environ:
        assert free_later >= free
