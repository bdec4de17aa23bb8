"""The custom op and the module."""

import copy
import functools
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import moe_mlir
from cases import ROOT, TARGETS, Case, assert_close, to_torch
from moe_mlir.runtime import read_manifest

torch = pytest.importorskip("torch")
from torch._dynamo.testing import CompileCounterWithBackend  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

from moe_mlir.torch import op  # noqa: E402

CASE = Case("deepseek_v3")


@functools.cache
def load(device, **options):
    return moe_mlir.load(CASE.folder, layer=CASE.layer, device=device, **options)


def repeat(count, device):
    """Returns `count` of the case's tokens, and their expected rows."""
    rows = torch.randint(len(CASE.x), (count,), generator=torch.Generator().manual_seed(count))
    return to_torch(CASE.x[rows.numpy()], device), CASE.expected[rows.numpy()]


def with_random_weights(source, device):
    library = moe_mlir.compile(source, target=TARGETS[device])
    weights = {
        spec.name: 0.2 * torch.randn(spec.shape, dtype=op.TORCH_DTYPES[spec.dtype], device=device)
        for spec in read_manifest(library).weights
    }
    return moe_mlir.Layer(library, weights), weights


def get_backend(device):
    # On the CPU, Inductor would first spend a long time probing the C++ compiler.
    return "inductor" if device == "cuda" else "aot_eager"


@pytest.fixture(autouse=True)
def reset():
    torch.manual_seed(0)
    torch.compiler.reset()


def test_shapes_and_strides(device):
    layer = load(device)
    x = to_torch(CASE.x, device)
    output = layer(x)
    assert (output.dtype, output.device) == (x.dtype, x.device)
    CASE.check(output)
    misaligned = x.new_empty(x.numel() + 1)[1:].view_as(x).copy_(x)
    for take in (
        lambda a: a[:0],
        lambda a: a[3],
        lambda a: a[::2],
        lambda a: a[:1].expand(5, -1),
        lambda a: a[:6].view(2, 3, -1).transpose(0, 1),
    ):
        assert torch.equal(layer(take(x)), take(output))
        assert torch.equal(layer.module()(hidden_states=take(misaligned)), take(output))


def test_one_graph_serves_all_token_counts(device):
    counter = CompileCounterWithBackend(get_backend(device))
    compiled = torch.compile(
        load(device, chunk_size=512).module(), fullgraph=True, dynamic=True, backend=counter
    )
    for count in 2, 3, 64, 511, 512, 513, 1025, 10_000:
        x, expected = repeat(count, device)
        assert_close(compiled(x), expected)
    assert counter.frame_count == 1


def test_a_layer_in_a_compiled_function(device):
    layer = moe_mlir.load(CASE.folder, layer=CASE.layer, device=device)
    counter = CompileCounterWithBackend(get_backend(device))

    def block(x):
        return x + layer((2 * x).transpose(0, 1)).transpose(0, 1)

    compiled = torch.compile(block, fullgraph=True, dynamic=True, backend=counter)
    for batch, length in (2, 5), (3, 7):
        x = repeat(batch * length, device)[0].view(batch, length, -1).clone()
        assert_close(compiled(x), block(x))
    assert counter.frame_count == 1


def test_several_outputs_and_opcheck(device):
    layer, weights = with_random_weights(ROOT / "examples/engine_types.mlir", device)
    x = torch.randn(3, 4, 64, dtype=torch.bfloat16, device=device)
    logits = torch.rand(12, 20, device=device).argsort().float() / 8
    _, ids, counts = layer(x, logits)
    assert torch.equal(ids, logits.topk(3).indices.view(3, 4, 3))
    assert counts.tolist() == ids.flatten().bincount(minlength=20).tolist()
    torch.library.opcheck(op.forward, (layer.path, [x, logits], list(weights.values())))


def test_tracers_see_the_op(device):
    module = load(device).module()
    first, second = repeat(8, device)[0].split(4)
    for traced in (
        make_fx(lambda x: module(x))(first),
        torch.export.export(module, (first,)).module(),
    ):
        assert torch.equal(traced(second), module(second))


@pytest.mark.parametrize("form", ["export", "strict", "aot_inductor"])
def test_an_exported_program_runs_with_an_empty_cache(form, device, tmp_path):
    module, x = load(device).module(), repeat(9, device)[0]
    program = torch.export.export(module, (x,), strict=form == "strict")
    file, opener = tmp_path / "layer.pt2", "torch.export.load(sys.argv[1]).module()"
    if form == "aot_inductor":
        torch._inductor.aoti_compile_and_package(program, package_path=str(file))
        opener = "torch._inductor.aoti_load_package(sys.argv[1])"
    else:
        torch.export.save(program, file)
    assert module.library.encode() not in file.read_bytes()
    torch.save((x, module(x)), tmp_path / "case.pt")
    code = f"""
import sys, torch, torch._inductor.codecache, moe_mlir.torch
x, expected = torch.load(sys.argv[2])
assert torch.equal({opener}(x), expected)
"""
    environment = os.environ | {"MOE_MLIR_CACHE": str(tmp_path / "empty")}
    subprocess.run(
        [sys.executable, "-c", code, file, tmp_path / "case.pt"], env=environment, check=True
    )


def test_vmap_over_inputs_and_over_weights(device):
    module = load(device).module()
    x = repeat(12, device)[0].view(3, 4, -1)
    with warnings.catch_warnings():
        # PyTorch warns where it falls back to a loop.
        warnings.simplefilter("error")
        assert torch.equal(torch.vmap(module, 1, 1)(x), module(x))

    *others, down = module.get_weights()

    def with_down(down):
        return op.forward(module.library, [x], [*others, down])[0]

    downs = torch.stack([down, -down])
    assert torch.equal(torch.vmap(with_down)(downs), torch.stack(list(map(with_down, downs))))


def test_vmap_counts_padding_in_each_call(device):
    sizes = {"hidden_size": 64, "intermediate_size": 32, "num_experts": 4, "top_k": 2}
    plain, weights = with_random_weights(moe_mlir.Description(**sizes), device)
    weights["num_valid_tokens"] = torch.tensor([2], dtype=torch.int32, device=device)
    module = moe_mlir.load(moe_mlir.Description(**sizes, padding="count"), weights=weights).module()
    x = torch.randn(3, 4, 64, dtype=torch.bfloat16, device=device)
    expected = plain(x)
    expected[:, 2:] = 0
    assert torch.equal(torch.vmap(module)(x), expected)


@pytest.mark.parametrize(
    ("options", "ranks"),
    [
        ({}, 1),
        ({"chunk_size": 4, "micro_batches": 2}, 1),
        ({"tp": 2}, 2),
        ({"ep": 2, "dispatch": "all-gather"}, 1),
    ],
)
def test_flops(options, ranks):
    sizes = {"hidden_size": 64, "intermediate_size": 32, "num_experts": 8, "top_k": 3}
    description = moe_mlir.Description(**sizes, shared_size=96, format=moe_mlir.Format("mxfp4"))
    library = str(moe_mlir.compile(description, target="cpu", **options))
    specs = read_manifest(library).weights
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        weights = [torch.empty(spec.shape, dtype=op.TORCH_DTYPES[spec.dtype]) for spec in specs]
        op.call(library, [torch.empty(2, 5, 64, dtype=torch.bfloat16)], weights)
    router, routed, shared = 64 * 8, 3 * 3 * 64 * 32, 3 * 64 * 96
    assert counter.get_total_flops() == 2 * 10 * (router + routed + shared) // ranks


def test_opcheck_of_a_chunked_layer(device):
    module = load(device, chunk_size=512).module()
    arguments = (module.library, [repeat(600, device)[0]], module.get_weights())
    assert set(torch.library.opcheck(op.forward, arguments).values()) == {"SUCCESS"}


def test_weights_are_shared_and_can_be_loaded(device):
    # The GPU pads rows of these sizes.
    odd = moe_mlir.Description(hidden_size=44, intermediate_size=21, num_experts=5, top_k=2)
    layer, weights = with_random_weights(odd, device)
    module = layer.module()
    assert {name: w.data_ptr() for name, w in module.state_dict().items()} == {
        name: w.data_ptr() for name, w in weights.items()
    }
    x = torch.randn(9, 44, dtype=torch.bfloat16, device=device)
    before, clone = module(x), copy.deepcopy(module)
    assert before.any()
    module.load_state_dict(weights | {"down": 2 * weights["down"]})
    assert torch.equal(module(x), 2 * before)
    assert torch.equal(op.forward(layer.path, [x], list(weights.values()))[0], 2 * before)
    assert torch.equal(clone(x), before)


ODD = moe_mlir.Description(hidden_size=100, intermediate_size=36, num_experts=4, top_k=2)


def test_a_call_reads_the_weights_as_they_are_now(device):
    layer, weights = with_random_weights(ODD, device)
    x = torch.randn(5, 100, dtype=torch.bfloat16, device=device)
    calls = [layer, layer.module(), lambda x: torch.from_dlpack(layer(moe_mlir.Array.view(x)))]
    expected = layer(x)
    assert expected.any()
    down = weights["down"]
    for change in (
        lambda: down.mul_(2),
        lambda: down.data.mul_(2),
        lambda: down.set_(2 * down),
        lambda: down.share_memory_().mul_(2),
    ):
        change()
        expected = 2 * expected
        for call in calls:
            assert torch.equal(call(x), expected)


def test_loaded_weights_follow_their_module():
    layer = moe_mlir.load(CASE.folder, layer=CASE.layer, device="cpu")
    module = layer.module()
    module.share_memory()
    CASE.check(layer(CASE.x))
    for weight in module.get_weights():
        weight.zero_()
    assert not layer(CASE.x).any()


def test_the_cpu_reads_weights_at_any_element():
    layer, weights = with_random_weights(ODD, "cpu")
    shifted = {n: w.new_empty(w.numel() + 1)[1:].view_as(w).copy_(w) for n, w in weights.items()}
    x = torch.randn(5, 100, dtype=torch.bfloat16)
    other = moe_mlir.Layer(layer.path, shifted)
    assert other.weights["down"].address == shifted["down"].data_ptr()
    assert torch.equal(other(x), layer(x))


def test_bad_calls(device):
    layer = load(device)
    x = to_torch(CASE.x, device)
    with pytest.raises(TypeError, match="'hidden_states' is f32, but the layer takes bf16"):
        layer(x.float())
    with pytest.raises(ValueError, match=r"\[2, 63\], but the layer takes rows of \[64\]"):
        layer(x[:2, 1:])
    with pytest.raises(ValueError, match=r"'gate' is f16 \[16, 64\], but the layer takes bf16"):
        layer.module().half()(x)
    with pytest.raises(ValueError, match="'gate' is on meta"):
        layer.module().to("meta")(x)


def test_wrong_device(cuda):
    with pytest.raises(ValueError, match="is on cpu, but the layer is for sm_90a"):
        load(cuda)(to_torch(CASE.x, "cpu"))
    with pytest.raises(ValueError, match="is on cpu, but the layer is on cuda:0"):
        load(cuda)(CASE.x)


def test_threads_and_streams(device):
    layer = load(device)

    def work(index):
        with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
            x, expected = repeat(100 + 33 * index, device)
            late = torch.zeros_like(x)
            if device == "cuda":
                # On any other stream, the layer would read zeros.
                torch.cuda._sleep(50_000_000)
            late.copy_(x)
            for output in [layer(late) for _ in range(10)]:
                assert_close(output, expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_cuda_graph(cuda):
    module = load(cuda, chunk_size=512).module()
    static = repeat(8, cuda)[0]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = module(static)
    # A larger call in between must leave the graph's workspace alone.
    x, expected = repeat(4096, cuda)
    large = module(x)
    static.copy_(x[-8:])
    graph.replay()
    assert_close(large, expected)
    assert torch.equal(output, large[-8:])


def test_reduce_overhead(cuda):
    compiled = torch.compile(load(cuda).module(), fullgraph=True, mode="reduce-overhead")
    x, expected = repeat(64, cuda)
    for start in range(0, 64, 16):
        assert_close(compiled(x[start : start + 16].clone()), expected[start : start + 16])
