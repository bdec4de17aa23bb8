"""Layers under JAX's transformations. Each has the bits of the library's own call."""

import dataclasses
import functools
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import moe_mlir
from cases import ROOT, TARGETS, Case, assert_close, to_torch
from harness.compare import find_different_bits
from moe_mlir import Description
from moe_mlir.array import get_numpy_dtype
from moe_mlir.runtime import read_manifest

jax = pytest.importorskip("jax")
import jax.numpy as jnp  # noqa: E402
from jax.sharding import AxisType, Mesh, NamedSharding  # noqa: E402
from jax.sharding import PartitionSpec as P  # noqa: E402

from moe_mlir.jax import MoE  # noqa: E402

CASE = Case("qwen3_moe")
SMALL = Description(hidden_size=128, intermediate_size=64, num_experts=8, top_k=2)
apply = jax.jit(lambda moe, *inputs, **named: moe(*inputs, **named))


@pytest.fixture
def device(device):
    if device == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("needs a JAX with CUDA")
    with jax.default_device(jax.devices(device)[0]):
        yield device


@functools.cache
def load(device, **options):
    return moe_mlir.load(CASE.folder, layer=CASE.layer, device=device, **options)


def draw(*shape, dtype="bf16", scale=1):
    values = np.random.default_rng(shape).standard_normal(shape) * scale
    return jnp.asarray(values.astype(get_numpy_dtype(dtype)))


def make(source, device, **options):
    """Returns a pytree with random weights."""
    library = moe_mlir.compile(source, target=TARGETS[device], **options)
    specs = read_manifest(library).weights
    return MoE(library, {s.name: draw(*s.shape, dtype=s.dtype, scale=0.1) for s in specs})


def assert_same(actual, expected):
    __tracebackhide__ = True
    assert actual.shape == expected.shape
    rows = [np.asarray(array).reshape(-1, array.shape[-1]) for array in (actual, expected)]
    assert not (problem := find_different_bits(*rows)), problem


# Between them, every kind of input and every format of weights.
FAMILIES = [
    "deepseek_v4_table_fp4",
    "gpt_oss_mxfp4",
    "kimi_k25_int4",
    "mixtral_fp8_static",
    "qwen3_moe",
    "qwen3_moe_fp8",
]


@pytest.mark.parametrize("family", FAMILIES)
def test_weights_as_arguments(family, device):
    case = Case(family)
    layer = moe_mlir.load(case.folder, layer=case.layer, device=device)
    inputs = jax.tree.map(jnp.asarray, case.inputs)
    output = apply(layer.pytree(), **inputs)
    case.check(output)
    assert_same(output, layer(**inputs))


def test_is_one_custom_call_on_the_layers_own_weights(device):
    layer, x = load(device), jnp.asarray(CASE.x)
    moe = layer.pytree()
    addresses = {name: weight.unsafe_buffer_pointer() for name, weight in moe.weights.items()}
    assert addresses == {name: weight.address for name, weight in layer.weights.items()}
    lowered = apply.lower(moe, x)
    assert lowered.as_text().count("custom_call") == lowered.as_text().count("@moe_forward") == 1
    memory = lowered.compile().memory_analysis()
    assert memory.temp_size_in_bytes >= moe_mlir.workspace_size(layer.path, len(x)) > 0
    CASE.check(moe(x))


def test_shapes_and_layouts(device):
    layer, x = load(device), jnp.asarray(CASE.x)
    expected, jitted = np.asarray(layer(x)), jax.jit(layer)
    for take in (
        lambda a: a[:0],
        lambda a: a[3],
        lambda a: a[::-2],
        lambda a: a[:6].reshape(2, 3, -1).transpose(1, 0, 2),
    ):
        assert_same(jitted(take(x)), take(expected))
        assert_same(jax.jit(lambda x, take=take: layer(take(x)))(x), take(expected))


def test_routing_inputs_are_converted(device):
    x, weights = draw(3, 128), draw(3, 2, dtype="f16")
    ids = np.array([[1, 5], [-1, 2], [7, -1]], np.int32)
    wide = np.where(ids < 0, np.int64(2**32 + 3), ids)
    for ids_dtype in "i32", "i64":
        moe = make(dataclasses.replace(SMALL, routing="ids", ids_dtype=ids_dtype), device)
        expected = moe_mlir.Layer(moe.library, moe.weights)(x, jnp.asarray(ids), weights)
        assert_same(moe(x, wide, weights), expected)
        # Now they are small constants.
        assert_same(jax.jit(lambda x, moe=moe: moe(x, ids[:1], weights[:1]))(x[:1]), expected[:1])
        with jax.enable_x64():
            assert_same(apply(moe, x, wide, weights), expected)


def test_several_outputs(device):
    moe = make(ROOT / "examples/engine_types.mlir", device)
    specs = read_manifest(moe.library).inputs
    inputs = [draw(2, 9, *spec.shape[1:], dtype=spec.dtype) for spec in specs]
    layer = moe_mlir.Layer(moe.library, moe.weights)
    # The counts of rows are those of one call, so a batch cannot be more tokens.
    batched = jax.vmap(moe)(*inputs)
    for i in range(2):
        for actual, expected in zip(batched, layer(*(x[i] for x in inputs)), strict=True):
            assert_same(actual[i], expected)


def test_vmap_over_inputs_is_more_tokens(device):
    layer, x = load(device), draw(3, 4, 5, 64)
    nested = jax.jit(jax.vmap(jax.vmap(layer, 1, 1), 1, 1))
    assert_same(nested(x), layer(x))
    assert "while" not in nested.lower(x).as_text()

    moe = make(dataclasses.replace(SMALL, padding="mask"), device)
    x, masks = draw(5, 128), draw(3, 5) > 0
    assert_same(jax.vmap(moe, (None, 0))(x, masks), jnp.stack([moe(x, mask) for mask in masks]))


def test_vmap_counts_padding_in_each_call(device):
    moe = make(dataclasses.replace(SMALL, padding="count"), device)
    moe.weights["num_valid_tokens"] = jnp.array([2], jnp.int32)
    x = draw(3, 4, 128)
    assert_same(jax.vmap(moe)(x), jnp.stack([moe(rows) for rows in x]))


def test_vmap_and_scan_over_weights(device):
    first, x = load(device).pytree(), jnp.asarray(CASE.x)
    second = jax.tree.map(lambda weight: weight[::-1] * 2, first)
    stacked = jax.tree.map(lambda *weights: jnp.stack(weights), first, second)
    assert_same(jax.vmap(lambda moe: moe(x))(stacked), jnp.stack([first(x), second(x)]))
    assert_same(jax.lax.scan(lambda x, moe: (moe(x), None), x, stacked)[0], second(first(x)))


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_tokens_over_devices(axis_type, device):
    layer, x = load(device), draw(4, 6, 64)
    mesh = Mesh(jax.devices(device)[:4], "data", axis_types=(axis_type,))
    moe = jax.device_put(layer.pytree(), NamedSharding(mesh, P()))
    spread = jax.device_put(x, NamedSharding(mesh, P("data")))
    over_data = functools.partial(jax.shard_map, mesh=mesh, in_specs=(P(), P("data")))
    expected, batched = layer(x), jax.vmap(MoE.__call__, (None, 0))
    assert_same(over_data(apply, out_specs=P("data"))(moe, spread), expected)
    assert_same(jax.jit(over_data(batched, out_specs=P("data")))(moe, spread), expected)
    assert_same(apply(moe, spread), expected)
    with pytest.raises(ValueError, match="require replication"):
        over_data(apply, out_specs=P())(moe, spread)


def test_experts_over_devices(device):
    devices = jax.devices(device)[:4]
    share, whole, x = 8 // len(devices), make(SMALL, device), draw(20, 128)
    local = dataclasses.replace(SMALL, local_experts=share)
    library = moe_mlir.compile(local, target=TARGETS[device])

    def run(weights, x):
        places = jnp.arange(8) - share * jax.lax.axis_index("ep")
        expert_map = jnp.where((places >= 0) & (places < share), places, -1)
        return jax.lax.psum(MoE(library, weights | {"expert_map": expert_map})(x), "ep")

    specs = {"gate": P(), "gate_up": P("ep"), "down": P("ep")}
    sharded = jax.shard_map(run, mesh=Mesh(devices, "ep"), in_specs=(specs, P()), out_specs=P())
    assert_close(jax.jit(sharded)(whole.weights, x), whole(x))


def test_threads(device):
    layer, devices = load(device), jax.devices(device)
    batches = [draw(10 + i % 2, 64, scale=i + 1) for i in range(8)]
    expected = list(map(layer, batches))

    def run(i):
        arguments = jax.device_put((layer.pytree(), batches[i]), devices[i % len(devices)])
        for output in [apply(*arguments) for _ in range(20)]:
            assert_same(output, expected[i])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(run, range(8)))


@pytest.mark.parametrize("options", [{}, {"chunk_size": 48, "micro_batches": 2}], ids=str)
def test_a_command_buffer_holds_the_calls(options, cuda, tmp_path):
    if jax.default_backend() != "gpu":
        pytest.skip("needs a JAX with CUDA")
    layer = load(cuda, **options)
    flags = {"xla_gpu_graph_min_graph_size": 1, "xla_dump_to": str(tmp_path)}
    twice = jax.jit(lambda moe, x: moe(-moe(x)), compiler_options=flags)
    # The buffers stay alive, so that each replay has other addresses.
    batches = [draw(100, 64, scale=scale) for scale in range(1, 6)]
    outputs = jax.block_until_ready([twice(layer.pytree(), x) for x in batches])
    for x, output in zip(batches, outputs, strict=True):
        assert_same(output, layer(-layer(x)))
    (dump,) = tmp_path.glob("*thunk_sequence_after_thunk_passes*")
    # What a command buffer holds is indented under it.
    thunks = dump.read_text()
    assert (
        "kCommandBuffer" in thunks and len(re.findall(r"^ +\d+: kCustomCall", thunks, re.M)) == 2
    ), thunks


def test_gradients(device):
    """They have the bits of PyTorch's, which other tests compare with a reference."""
    pytest.importorskip("torch")
    layer = load(device)
    moe, x, seed = layer.pytree(), jnp.asarray(CASE.x), draw(*CASE.x.shape)
    module = layer.module().unfreeze(*layer.weights)
    tokens = to_torch(CASE.x, device).requires_grad_()
    module(tokens).backward(to_torch(np.asarray(seed), device))

    differentiate = jax.grad(lambda moe, x: (apply(moe, x) * seed).sum(), (0, 1))
    for run in differentiate, jax.jit(differentiate), jax.jit(jax.checkpoint(differentiate)):
        by_weights, by_tokens = run(moe, x)
        assert_close(by_tokens, tokens.grad, 0)
        for name, gradient in by_weights.weights.items():
            assert_close(gradient, getattr(module, name).grad, 0)

    # A gradient for each sample.
    def find_loss(moe, x, seed):
        return (moe(x) * seed).sum()

    parts = [array[:8].reshape(2, 4, -1) for array in (x, seed)]
    batched = jax.vmap(jax.grad(find_loss), (None, 0, 0))(moe, *parts)
    alone = jax.grad(find_loss)(moe, x[4:8], seed[4:8])
    assert_same(batched.weights["down"][1], alone.weights["down"])


def test_refusals(device):
    layer, x = load(device), jnp.asarray(CASE.x)
    moe = layer.pytree()
    with pytest.raises(TypeError, match="'hidden_states' is f32, but the layer takes bf16"):
        jax.jit(layer)(x.astype(jnp.float32))
    with pytest.raises(ValueError, match=r"has the shape \[2, 63\], but the layer takes rows of"):
        jax.jit(layer)(x[:2, 1:])
    with pytest.raises(TypeError, match="is a list"):
        moe([1.0])
    with pytest.raises(TypeError, match="takes no out or workspace"):
        jax.jit(lambda x: layer(x, out=x))(x)
    with pytest.raises(ValueError, match="weight 'gate' is f16"):
        apply(jax.tree.map(lambda weight: weight.astype(jnp.float16), moe), x)
    with pytest.raises(ValueError, match=r"weight 'gate' is bf16 \[15, 64\]"):
        apply(jax.tree.map(lambda weight: weight[1:], moe), x)
    with pytest.raises(TypeError, match=r"takes the weights .* but was given \[\]"):
        apply(MoE(moe.library, {}), x)
    with pytest.raises(ValueError, match="is sharded over 2 ranks"):
        make(SMALL, device, tp=2)(draw(3, 128))
    CASE.check(moe(x))


def test_a_library_for_another_device_is_refused(device):
    other = "cuda" if device == "cpu" else "cpu"
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"is for {TARGETS[other]}, but XLA runs"):
        make(SMALL, other)(draw(3, 128)).block_until_ready()
