"""What only the GPU has: streams, graphs, multiprocessors and the driver's compiler."""

import ctypes
import re
from ctypes import byref

import numpy as np
import pytest

from harness.build import GPU, ROOT, Recipe
from moe_mlir.runtime import LibraryError
from support import layers
from support.instance import Call
from support.layers import Layer, on
from support.subject import assert_same_bits
from support.tools import require, run

pytestmark = pytest.mark.targets(GPU)


@on(layers.WIDE_SHARED)
def test_wide_dense_matmuls_give_the_same_bits_in_any_batch(subject):
    # An odd number of row tiles leaves the last pair of blocks an empty one.
    inputs = subject.draw_inputs(5500)
    whole = subject.check(inputs)["output"]
    for count in 5, 1000:
        part = subject.run({name: rows[:count] for name, rows in inputs.items()})
        assert_same_bits(part, {"output": whole[:count]})


@on(layers.WIDE, layers.FAMILIES["deepseek_v3"])
@pytest.mark.parametrize("num_tokens", [4, 1000])
def test_a_cap_on_multiprocessors_changes_no_bit(subject, num_tokens):
    inputs = subject.draw_inputs(num_tokens)
    uncapped = subject.check(inputs)
    for cap in 1, 7, 10_000:
        assert_same_bits(subject.run(inputs, max_multiprocessors=cap), uncapped)


@on(layers.WIDE, layers.IDS)
@pytest.mark.parametrize("num_tokens", [1, 389])
def test_sees_what_the_kernel_before_wrote(subject, memory, num_tokens):
    inputs = subject.draw_inputs(num_tokens)
    expected = subject.check(inputs)
    call = subject.bind(inputs)
    for buffer in [*call.inputs.values(), *subject.weights.values()]:
        tensor = buffer.tensor()
        negated = -tensor
        tensor.zero_()
        memory.hold_stream()
        memory.torch.neg(negated, out=tensor)
        call.launch()
        assert_same_bits(call.results(), expected)


@on(layers.WIDE)
@pytest.mark.parametrize("num_tokens", [1, 389])
@pytest.mark.parametrize("operand", ["hidden_states", "gate", "gate_up", "down"])
def test_sees_what_the_call_before_wrote(subject, memory, num_tokens, operand):
    """A library's own kernels, unlike PyTorch's, let the next one start before they end."""
    consumer = subject.bind(subject.draw_inputs(num_tokens))
    between = (consumer.inputs | subject.weights)[operand]
    producer = subject.bind(subject.draw_inputs(between.tensor().numel() // 640))
    own_weights = [buffer.tensor().clone() for buffer in subject.weights.values()]

    def produce():
        producer.launch(outputs=[between.address], weights=[w.data_ptr() for w in own_weights])

    produce()
    producer.finish()
    consumer.launch()
    expected = consumer.results()
    assert np.isfinite(expected["output"]).all()

    between.tensor().fill_(float("nan"))
    memory.hold_stream()
    produce()
    consumer.launch()
    assert_same_bits(consumer.results(), expected)


@on(layers.ODD, layers.FAMILIES["deepseek_v3"])
@pytest.mark.parametrize("num_tokens", [8, 389])
def test_a_graph_gives_the_eager_bits(subject, memory, num_tokens):
    call = Call(subject, num_tokens)
    graph = memory.torch.cuda.CUDAGraph()
    with memory.torch.cuda.graph(graph):
        call.launch()
    for _ in range(3):
        inputs = subject.draw_inputs(num_tokens)
        eager = subject.check(inputs)
        call.inputs["hidden_states"].write(inputs["hidden_states"])
        graph.replay()
        assert_same_bits(call.results(), eager)


@on(layers.family("deepseek_v3", "--ptxas=none", suffix="_ptx"))
def test_the_driver_compiles_embedded_ptx(library_path, subject):
    assert library_path.read_bytes().count(f".target {GPU}\n".encode()) == 1
    subject.check_token_counts([1, 33, 1000])


@on(Layer(Recipe("tiny_layer", ROOT / "examples/tiny_layer.mlir"), route=None, compute=None))
def test_the_c_example(library_path, tmp_path):
    folder, program = library_path.parent, tmp_path / "run_layer"
    sources = [ROOT / "examples/run_layer_cuda.c", library_path]
    run(require("nvcc"), "-I", folder, *sources, "-Xlinker", f"-rpath={folder}", "-o", program)
    printed = re.findall(r"token \d: (\S+)", run(program))
    # Token t has a logit of 1 for expert t, and of 0 for the lowest other expert.
    own, other = np.array([1, 2, 3, 4]), np.array([2, 1, 1, 1])
    expected = (np.e * own + other) / (np.e + 1)
    assert [float(value) for value in printed] == pytest.approx(expected, abs=1e-3)


def call_driver(name, *arguments):
    assert getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments) == 0, name


@pytest.fixture(params=["green", "plain"])
def other_context(request, memory):
    """A context beside the primary one, and a stream of it."""
    context, stream, green, descriptor = (ctypes.c_void_p() for _ in range(4))
    if request.param == "green":
        multiprocessors = ctypes.create_string_buffer(1024)
        call_driver("cuDeviceGetDevResource", 0, multiprocessors, 1)
        call_driver("cuDevResourceGenerateDesc", byref(descriptor), multiprocessors, 1)
        call_driver("cuGreenCtxCreate", byref(green), descriptor, 0, 1)
        call_driver("cuCtxFromGreenCtx", byref(context), green)
        call_driver("cuGreenCtxStreamCreate", byref(stream), green, 1, 0)
    else:
        call_driver("cuCtxCreate_v2", byref(context), 0, 0)
        call_driver("cuStreamCreate", byref(stream), 1)
        call_driver("cuCtxPopCurrent_v2", None)
    yield context, stream
    call_driver("cuStreamDestroy_v2", stream)
    call_driver(*(("cuGreenCtxDestroy", green) if green else ("cuCtxDestroy_v2", context)))


@on(layers.WIDE)
def test_a_stream_of_another_context_is_refused(subject, memory, other_context, monkeypatch):
    context, stream = other_context
    call = subject.bind(subject.draw_inputs(5))
    with monkeypatch.context() as patch:
        patch.setattr(memory, "stream", lambda: stream.value)
        with pytest.raises(LibraryError, match="green or user-made CUDA context"):
            call.launch()
        patch.setattr(memory, "stream", lambda: 0)
        call_driver("cuCtxPushCurrent_v2", context)
        with pytest.raises(LibraryError, match="green or user-made CUDA context"):
            call.launch()
        call_driver("cuCtxPopCurrent_v2", None)
    subject.check(subject.draw_inputs(5))
