"""Routed SwiGLU experts in float32 PyTorch, for layers too large for numpy."""

from typing import Protocol

import torch

from harness.compare import TOLERANCE, find_wrong_rows

torch.set_float32_matmul_precision("highest")  # No TF32.


class Experts(Protocol):
    def __getitem__(self, expert: int, /) -> torch.Tensor: ...


def fill_weight(weight: torch.Tensor) -> torch.Tensor:
    """Draws values with which a product is as large as its input."""
    return weight.normal_(std=weight.shape[-1] ** -0.5)


def swiglu(x: torch.Tensor, gate_up: torch.Tensor, down: torch.Tensor) -> torch.Tensor:
    gate, up = (x.float() @ gate_up.float().T).chunk(2, dim=1)
    return (torch.nn.functional.silu(gate) * up) @ down.float().T


def routed_experts(
    x: torch.Tensor, logits: torch.Tensor, gate_up: Experts, down: Experts, top_k: int
) -> torch.Tensor:
    """Routes by renormalised softmax. No two logits may tie at the last place."""
    top_logits, ids = logits.topk(top_k)
    weights = top_logits.softmax(dim=1)
    slots_by_expert = ids.flatten().argsort().split(ids.flatten().bincount().tolist())
    output = torch.zeros_like(x, dtype=torch.float32)
    for expert, slots in enumerate(slots_by_expert):
        if len(slots) == 0:
            continue
        tokens = slots // top_k
        rows = swiglu(x[tokens], gate_up[expert], down[expert])
        output.index_add_(0, tokens, rows * weights.flatten()[slots, None])
    return output


def find_wrong_bf16_rows(
    actual: torch.Tensor, expected: torch.Tensor, tolerance: float = TOLERANCE["bf16"]
) -> str | None:
    """`find_wrong_rows`, which copies nothing to the host while all rows are right."""
    if ((actual - expected).norm(dim=1) <= tolerance * expected.norm(dim=1)).all():
        return None
    return find_wrong_rows(actual.float().cpu().numpy(), expected.cpu().numpy(), tolerance)
