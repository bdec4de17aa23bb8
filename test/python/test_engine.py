"""What an engine needs of a layer: its own buffers, an expert map and padded batches."""

import dataclasses

import numpy as np
import pytest

import moe_mlir
from moe_mlir import Description

torch = pytest.importorskip("torch")
import moe_mlir.torch  # noqa: E402

WHOLE = Description(hidden_size=128, intermediate_size=64, num_experts=12, top_k=3)


def draw(device, *shape, dtype=torch.bfloat16):
    return (torch.randn(shape) * shape[-1] ** -0.5).to(device, dtype)


@pytest.fixture
def weights(device):
    torch.manual_seed(0)
    shapes = {"gate": (12, 128), "gate_up": (12, 128, 128), "down": (12, 128, 64)}
    return {name: draw(device, *shape) for name, shape in shapes.items()}


def load(weights, *, options=None, **fields):
    return moe_mlir.load(dataclasses.replace(WHOLE, **fields), weights=weights, **options or {})


@pytest.mark.parametrize("ids_dtype", [None, "i32", "i64"])
def test_an_expert_map_equals_a_layer_whose_other_experts_are_zero(ids_dtype, weights, device):
    fields = {"routing": "ids", "ids_dtype": ids_dtype} if ids_dtype else {}
    if ids_dtype:
        del weights["gate"]
    expert_map = torch.empty(12, dtype=torch.int32, device=device)
    share = {name: weights[name][:4].clone() for name in ("gate_up", "down")}
    local = load({**weights, **share, "expert_map": expert_map}, local_experts=4, **fields)
    down = weights["down"].clone()
    whole = load({**weights, "down": down}, **fields)

    # The map is read in each call, as after experts have moved between ranks.
    for held, elsewhere in ([9, 2, 11, 5], -1), ([0, 1, 7, 3], 4):
        expert_map.fill_(elsewhere)[held] = torch.arange(4, dtype=torch.int32, device=device)
        down.zero_()[held] = weights["down"][held]
        for name, weight in share.items():
            weight.copy_(weights[name][held])
        for tokens in 1, 40, 3000:
            inputs = [draw(device, tokens, 128) * 11]
            if ids_dtype:
                ids = torch.randint(-2, 14, (tokens, 3), device=device)
                inputs += [ids, draw(device, tokens, 3, dtype=torch.float32)]
            assert torch.equal(local(*inputs), whole(*inputs))


CUTS = {"whole": {}, "chunks": {"chunk_size": 48}, "both": {"chunk_size": 96, "micro_batches": 2}}


@pytest.mark.parametrize("options", CUTS.values(), ids=CUTS)
@pytest.mark.parametrize("padding", ["count", "mask"])
def test_padded_rows_give_zeros_and_touch_no_other(padding, options, weights, device):
    count = torch.zeros(1, dtype=torch.int32, device=device)
    extra = {"num_valid_tokens": count} if padding == "count" else {}
    layer, plain = load(weights | extra, padding=padding, options=options), load(weights)
    for tokens, valid in (5, 0), (5, 3), (5, 5), (5, 9), (5, -1), (700, 101):
        x, rows = draw(device, tokens, 128) * 11, torch.arange(tokens, device=device)
        is_padding = rows >= valid if padding == "count" else rows % 7 >= valid % 7
        expected = plain(x).masked_fill(is_padding[:, None], 0)
        x[is_padding] = torch.nan
        count.fill_(valid)
        assert torch.equal(layer(x) if padding == "count" else layer(x, is_padding), expected)


def test_a_captured_graph_follows_the_count(cuda):
    shapes = {"gate": (12, 128), "gate_up": (12, 128, 128), "down": (12, 128, 64)}
    weights = {name: draw(cuda, *shape) for name, shape in shapes.items()}
    count = torch.zeros(1, dtype=torch.int32, device=cuda)
    layer = load(weights | {"num_valid_tokens": count}, padding="count")
    x = draw(cuda, 64, 128) * 11
    expected, graph = load(weights)(x), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = layer(x)
    for valid in 64, 7, 33:
        count.fill_(valid)
        graph.replay()
        assert torch.equal(output[:valid], expected[:valid])
        assert not output[valid:].any()


def test_the_callers_buffers_are_used(weights, device):
    layer, x = load(weights), draw(device, 2, 9, 128)
    expected = layer(x)
    size = moe_mlir.workspace_size(layer.path, 50)
    out, workspace = torch.zeros_like(x), torch.zeros(size, dtype=torch.uint8, device=device)
    assert layer(x, out=out, workspace=workspace) is out
    assert torch.equal(out, expected)
    assert workspace.any()

    out.zero_()
    moe_mlir.torch.call(layer.path, [x], list(weights.values()), out=out, workspace=workspace)
    assert torch.equal(out, expected)
    out.zero_()
    torch.compile(layer.module(), fullgraph=True, backend="aot_eager")(x, out=out)
    assert torch.equal(out, expected)


def test_buffers_that_do_not_fit_are_refused(weights, device):
    layer, x = load(weights), draw(device, 9, 128)
    with pytest.raises(ValueError, match=r"out is .*\[8, 128\].* gives .*\[9, 128\]"):
        layer(x, out=torch.empty_like(x[1:]))
    with pytest.raises(ValueError, match=r"out is .*f32.* gives .*bf16"):
        layer(x, out=x.float())
    with pytest.raises(ValueError, match="out must be dense"):
        layer(x, out=draw(device, 128, 9).T)
    with pytest.raises(moe_mlir.LibraryError, match="overlap"):
        layer(x, out=x)
    with pytest.raises(moe_mlir.LibraryError, match="workspace"):
        layer(x, workspace=torch.empty(16, dtype=torch.uint8, device=device))


def test_buffers_of_numpy():
    description = dataclasses.replace(WHOLE, dtype="f32", padding="mask")
    random = np.random.default_rng(0)
    shapes = {"gate": (12, 128), "gate_up": (12, 128, 128), "down": (12, 128, 64)}
    weights = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    layer = moe_mlir.load(description, weights=weights)
    x, is_padding = random.standard_normal((9, 128), np.float32), np.arange(9) > 5
    out, workspace = np.ones_like(x), np.zeros(moe_mlir.workspace_size(layer.path, 9), np.uint8)
    assert layer(x, is_padding, out=out, workspace=workspace) is out
    assert np.array_equal(out, layer(x, is_padding))
    assert out[:6].all() and not out[6:].any() and workspace.any()
