"""Chunks and micro-batches, which change no bit, and the streams that the parts run on."""

import dataclasses
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.build import GPU
from harness.compare import find_different_bits
from moe_mlir.runtime import Library
from support import handwritten, layers
from support.instance import Call, Instance
from support.layers import on
from support.subject import assert_same_bits, report

PLAIN = {}


def split(layer, suffix, *flags):
    recipe = layer.recipe
    name = f"{recipe.name}_{suffix}"
    PLAIN[name] = recipe
    recipe = dataclasses.replace(recipe, name=name, flags=(*recipe.flags, *flags))
    return dataclasses.replace(layer, recipe=recipe)


CHUNKS = split(layers.FAMILIES["deepseek_v3"], "chunks", "--chunk-size=128")
# Padded weights, and slices that start at odd bytes.
ODD_PARTS = split(layers.ODD, "chunks_of_3_parts", "--chunk-size=51", "--micro-batches=3")
COUNTS = split(
    handwritten.ENGINE_TYPES, "chunks_of_2_parts", "--chunk-size=128", "--micro-batches=2"
)
FIVE_PARTS = split(layers.IDS, "5_parts", "--micro-batches=5")
LIMITED = split(layers.WIDE, "2_parts_in_64_mib", "--workspace-limit=64MiB", "--micro-batches=2")


@pytest.fixture
def plain(layer, target, subject, memory):
    library = Library(PLAIN[layer.recipe.name].library(target))
    instance = Instance(library, memory)
    instance.set_weights(subject.arrays)
    yield instance
    if not memory.is_broken:
        library.close()


@on(CHUNKS, ODD_PARTS, COUNTS, FIVE_PARTS)
def test_gives_the_plain_bits(subject, plain):
    problems = {}
    for count in 0, 1, 2, 4, 127, 128, 129, 130, 389, 2049:
        inputs = subject.draw_inputs(count)
        actual = subject.check(inputs)
        for name, expected in plain.run(inputs).items():
            problems[f"{name} of {count} tokens"] = find_different_bits(actual[name], expected)
    report(problems)


@on(CHUNKS)
def test_the_workspace_is_that_of_one_chunk(subject, plain):
    for count in 128, 129, 10**7:
        assert subject.library.workspace_size(count) <= plain.library.workspace_size(128) * 1.25
    assert subject.library.workspace_size(1) < subject.library.workspace_size(128)


@on(LIMITED)
def test_the_workspace_limit_is_used_and_kept(library):
    assert 60 * 2**20 < library.workspace_size(10**8) <= 64 * 2**20


@pytest.mark.targets(GPU)
@on(CHUNKS, ODD_PARTS, FIVE_PARTS)
@pytest.mark.parametrize("num_tokens", [2, 389])
def test_a_graph_gives_the_eager_bits(subject, memory, num_tokens):
    calls = [Call(subject, num_tokens) for _ in range(2)]
    graph = memory.torch.cuda.CUDAGraph()
    with memory.torch.cuda.graph(graph):
        for call in calls:
            call.launch()
    for _ in range(3):
        inputs = subject.draw_inputs(num_tokens)
        eager = subject.check(inputs)
        for call in calls:
            for name, buffer in call.inputs.items():
                buffer.write(inputs[name])
        graph.replay()
        for call in calls:
            assert_same_bits(call.results(), eager)


@pytest.mark.targets(GPU)
@on(FIVE_PARTS)
def test_the_parts_start_and_end_on_the_callers_stream(subject, memory):
    inputs = subject.draw_inputs(389)
    expected = subject.check(inputs)["output"]
    call = subject.bind(inputs)
    x, output = call.inputs["hidden_states"].tensor(), call.outputs["output"].tensor()
    late = x.clone()
    x.zero_()
    memory.torch.cuda._sleep(20_000_000)
    x.copy_(late)
    call.launch()
    seen = output.clone()
    call.finish()
    output.copy_(seen)
    assert_same_bits(call.results(), {"output": expected})


@pytest.mark.targets(GPU)
@on(FIVE_PARTS)
def test_threads_and_a_capture_share_a_context(subject, memory):
    cuda = memory.torch.cuda
    inputs = [subject.draw_inputs(300 + index) for index in range(4)]
    expected = [subject.check(own) for own in inputs]
    calls = [subject.bind(own) for own in inputs]
    work = [(call, cuda.Stream()) for call in calls[1:]]
    memory.synchronize()

    def repeat(call, stream):
        with cuda.stream(stream):
            for _ in range(50):
                call.launch()

    graph = cuda.CUDAGraph()
    with cuda.graph(graph, capture_error_mode="thread_local"), ThreadPoolExecutor(3) as pool:
        calls[0].launch()
        for future in [pool.submit(repeat, *job) for job in work]:
            future.result()
    graph.replay()
    cuda.synchronize()
    for call, own in zip(calls, expected, strict=True):
        assert_same_bits(call.results(), own)


@pytest.mark.targets(GPU)
@on(LIMITED)
def test_a_side_streams_kernel_runs_during_a_matmul(subject, memory, tmp_path):
    call = Call(subject, 16384)
    call.inputs["hidden_states"].tensor().normal_()
    call.launch()
    call.finish()
    profiler = memory.torch.profiler
    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as profile:
        memory.torch.cuda._sleep(20_000_000)
        call.launch(max_multiprocessors=48)
        call.finish()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    kernels = sorted((e for e in events if e.get("cat") == "kernel"), key=lambda e: e["ts"])
    callers = kernels[0]["args"]["stream"]
    matmuls = [k for k in kernels if k["args"]["stream"] == callers and "matmul" in k["name"]]
    assert matmuls
    assert any(
        side["ts"] < matmul["ts"] + matmul["dur"] and matmul["ts"] < side["ts"] + side["dur"]
        for side in kernels
        if side["args"]["stream"] != callers
        for matmul in matmuls
    )
