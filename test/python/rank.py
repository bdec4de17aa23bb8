"""One rank of test_ranks.py."""

import os

import pytest
import torch
import torch.distributed as dist

import moe_mlir
from cases import Case, find_examples, to_torch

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


# The manual's example starts the process group.
(example,) = find_examples("docs/pytorch.md")[1]
exec(example, {})
check_replicated()
check_own_tokens()
dist.barrier()
dist.destroy_process_group()
print("checked")
