"""Other implementations of the routed layer."""

import torch

NAME = "grouped_mm_compiled"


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

    # A gather and a sum, which is faster than adding rows atomically.
    positions = torch.arange(order.shape[0], device=x.device)
    row_of_slot = torch.empty_like(order).scatter_(0, order, positions).view(-1, top_k)
    return (rows[row_of_slot].float() * weights[:, :, None]).sum(dim=1).to(x.dtype)


class CompiledGroupedMM:
    """`grouped_mm_layer` under torch.compile: one graph for one token, and one for any more."""

    def __init__(self, top_k: int) -> None:
        torch.compiler.reset()
        self._top_k = top_k
        self._layer = torch.compile(grouped_mm_layer, dynamic=False, fullgraph=True)

    def __call__(
        self, x: torch.Tensor, logits: torch.Tensor, gate_up: torch.Tensor, down: torch.Tensor
    ) -> torch.Tensor:
        if len(x) > 1:
            torch._dynamo.maybe_mark_dynamic(x, 0)
            torch._dynamo.maybe_mark_dynamic(logits, 0)
        return self._layer(x, logits, gate_up, down, self._top_k)
