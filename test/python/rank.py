"""One rank of test_ranks.py."""

import os
import tempfile

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import save_file

import moe_mlir
from cases import Case, assert_close, assert_gradient_close, find_examples, to_torch

CASE = Case("deepseek_v3")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def load(**options):
    return moe_mlir.load(CASE.folder, layer=CASE.layer, device=DEVICE, **options)


def check_replicated():
    x = to_torch(CASE.x, DEVICE)
    # Whatever a group's backend is, it serves the GPU too.
    pair, _ = dist.new_subgroups(2, backend="gloo")
    CASE.check(load(tp=2, group=pair)(x))
    with pytest.raises(ValueError, match="needs 1 ranks, but the group has 2"):
        load(group=pair)


def check_own_tokens():
    experts = CASE.config["n_routed_experts"]
    layer = load(tp=SIZE // 2, ep=2, dispatch="all-to-all", placement=range(experts)[::-1])
    # Inductor drops an op whose results are all empty, unless it has an effect.
    compiled = torch.compile(layer.module(), fullgraph=True, dynamic=True)
    for counts in [5, 0, 2, 1][:SIZE], [3, 9, 4, 2][:SIZE]:
        rows = slice(sum(counts[:RANK]), sum(counts[: RANK + 1]))
        x = to_torch(CASE.x[rows], DEVICE)
        CASE.check(layer(x), rows)
        CASE.check(compiled(x, rank_tokens=counts), rows)
    if DEVICE == "cpu":
        CASE.check(layer(CASE.x[rows]), rows)
        return
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        with pytest.raises(moe_mlir.LibraryError, match="pass rank_tokens"):
            layer(x)
        output = layer(x, rank_tokens=counts)
    graph.replay()
    CASE.check(output, rows)


def check_padding_and_expert_map(folder):
    sizes = {"hidden_size": 64, "intermediate_size": 32, "num_experts": 8, "top_k": 3}
    description = moe_mlir.Description(**sizes, local_experts=4, padding="mask")
    torch.manual_seed(0)
    shapes = {"gate": (8, 64), "gate_up": (4, 64, 64), "down": (4, 64, 32)}
    weights = {name: (torch.randn(shape) / 8).bfloat16() for name, shape in shapes.items()}
    weights["expert_map"] = torch.tensor([2, -1, 0, -1, -1, 3, 1, -1], dtype=torch.int32)
    save_file(weights, f"{folder}/model.safetensors")
    x, mask = torch.randn(5 * SIZE, 64).bfloat16().to(DEVICE), torch.arange(5 * SIZE) % 3 == 0
    x[mask], mask = torch.nan, mask.to(DEVICE)
    expected = moe_mlir.load(description, weights=folder, device=DEVICE)(x, mask)
    rows = slice(5 * RANK, 5 * RANK + 5)
    for dispatch in "all-gather", "all-to-all":
        layout = {"tp": SIZE // 2, "ep": 2, "dispatch": dispatch}
        layer = moe_mlir.load(description, weights=folder, device=DEVICE, **layout)
        assert_close(layer(x[rows], mask[rows]), expected[rows])


def check_gradients():
    """Against those of the whole layer, of which a rank's weights are known parts."""
    names = "gate", "gate_up", "down", "shared_down"
    x = to_torch(CASE.x[:12], DEVICE)
    seed = x.flip(1)

    def differentiate(layer, rows=slice(None)):
        module, tokens = layer.module().unfreeze(*names), x[rows].clone().requires_grad_()
        module(tokens).backward(seed[rows])
        return {"x": tokens.grad} | {name: getattr(module, name).grad for name in names}

    whole = differentiate(load())
    pair, _ = dist.new_subgroups(2, backend="gloo")
    index = RANK % 2
    for layout, rows in [
        ({"tp": 2}, slice(None)),
        ({"ep": 2, "dispatch": "all-to-all", "chunk_size": 5}, [slice(3), slice(3, None)][index]),
        ({"ep": 2, "dispatch": "all-gather"}, [slice(None), slice(0)][index]),
    ]:
        found = differentiate(load(group=pair, **layout), rows)
        expected = dict(whole, x=whole["x"][rows])
        for name in names:
            if name == "gate_up" and "tp" in layout:
                halves = whole[name].unflatten(1, (2, 2, -1))
                expected[name] = halves[:, :, index].flatten(1, 2)
            elif (
                sizes := (torch.tensor(whole[name].shape) != torch.tensor(found[name].shape))
                .nonzero()
                .tolist()
            ):
                expected[name] = whole[name].chunk(2, sizes[0][0])[index]
        for name, gradient in found.items():
            if gradient.numel():
                assert_gradient_close(f"{name} with {layout}", gradient, expected[name])


# The manual's example starts the process group.
(example,) = find_examples("docs/pytorch.md")[1]
exec(example, {})
check_replicated()
check_own_tokens()
check_gradients()
with tempfile.TemporaryDirectory() as folder:
    check_padding_and_expert_map(folder)
dist.barrier()
dist.destroy_process_group()
print("checked")
