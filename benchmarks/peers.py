"""Other implementations of the layer."""

import functools
import operator

import torch

from harness import vllm_sources
from harness.benchmark_cases import Layer
from workload import Implementation, Step

GROUPED_MM = "grouped_mm_compiled"
VLLM = "vllm"
NAMES = [GROUPED_MM, VLLM]


def grouped_mm_layer(
    x: torch.Tensor, logits: torch.Tensor, gate_up: torch.Tensor, down: torch.Tensor, top_k: int
) -> torch.Tensor:
    """Sorts rows by expert for `torch._grouped_mm`. Nothing in it waits for the device."""
    weights, ids = logits.softmax(dim=1).topk(top_k, sorted=False)
    weights = weights / weights.sum(dim=1, keepdim=True)
    sorted_ids, order = ids.flatten().to(torch.int32).sort()
    experts = torch.arange(len(down), dtype=torch.int32, device=x.device)
    ends = torch.searchsorted(sorted_ids, experts, right=True, out_int32=True)

    gate, up = torch._grouped_mm(x[order // top_k], gate_up.mT, offs=ends).chunk(2, dim=1)
    rows = torch._grouped_mm(torch.nn.functional.silu(gate) * up, down.mT, offs=ends)

    # A gather and a sum, which is faster than adding rows atomically. Term by term it compiles to
    # a pointwise kernel with wide loads; a sum over eight slots would become a strided reduction.
    positions = torch.arange(order.shape[0], device=x.device)
    row_of_slot = torch.empty_like(order).scatter_(0, order, positions).view(-1, top_k)
    terms = [rows[row_of_slot[:, k]].float() * weights[:, k, None] for k in range(top_k)]
    return functools.reduce(operator.add, terms).to(x.dtype)


class CompiledGroupedMM:
    """`grouped_mm_layer` under torch.compile: one graph for one token, and one for any more."""

    def __init__(self, top_k: int) -> None:
        torch.compiler.reset()
        self._top_k = top_k
        options = {
            "assert_indirect_indexing": False,
            # A partial sum that is stored on the way costs a pass over the output.
            "realize_opcount_threshold": 10_000,
            "realize_acc_reads_threshold": 10_000,
        }
        self._layer = torch.compile(
            grouped_mm_layer, dynamic=False, fullgraph=True, options=options
        )

    def __call__(self, step: Step) -> torch.Tensor:
        x, logits, weights = step
        if len(x) > 1:
            torch._dynamo.maybe_mark_dynamic(x, 0)
            torch._dynamo.maybe_mark_dynamic(logits, 0)
        return self._layer(x, logits, weights["gate_up"], weights["down"], self._top_k)


def run_whole(routed: Implementation, step: Step) -> torch.Tensor:
    """Puts a gate and a shared expert, on cuBLAS, around a peer's routed experts."""
    import triton_helpers

    x, _, weights = step
    output = routed(step._replace(logits=torch.mm(x, weights["gate"].T, out_dtype=torch.float32)))
    if "shared_down" not in weights:
        return output
    hidden, _ = triton_helpers.transform(x @ weights["shared_gate_up"].T, gated=True, fp8=False)
    gate = torch.sigmoid(x @ weights["shared_gate"].T)
    return torch.addcmul(output, gate, hidden @ weights["shared_down"].T)


def list_names(layer: Layer) -> list[str]:
    """The peers that are at hand, and take the layer's weights."""
    names = [GROUPED_MM] if layer.weights == "bf16" else []
    return [*names, VLLM] if layer.weights in ("bf16", "fp8") and vllm_sources.find() else names


def create(name: str, layer: Layer) -> Implementation:
    routed: Implementation
    if name == GROUPED_MM:
        routed = CompiledGroupedMM(layer.model.shape.top_k)
    else:
        from vllm_peer import VllmLayer

        folder = vllm_sources.find()
        assert folder
        routed = VllmLayer(layer, folder)
    return functools.partial(run_whole, routed) if layer.kind == "whole" else routed
