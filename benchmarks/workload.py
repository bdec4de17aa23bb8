"""What a benchmark case computes, and an emitted library as one way to compute it."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

from harness import torch_reference
from harness.runtime import Arguments, Library
from harness.shapes import Shape
from measure import Ceilings

# From hidden states, logits, gate and up weights and down weights to the output.
Implementation = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


class Weights(NamedTuple):
    gate_up: torch.Tensor
    down: torch.Tensor


class Step(NamedTuple):
    x: torch.Tensor
    logits: torch.Tensor
    gate_up: torch.Tensor
    down: torch.Tensor


def weight_shapes(shape: Shape) -> list[tuple[int, ...]]:
    hidden, intermediate, experts, _ = shape
    return [(experts, 2 * intermediate, hidden), (experts, hidden, intermediate)]


def draw_weights(shape: Shape) -> Weights:
    empty = (torch.empty(s, dtype=torch.bfloat16, device="cuda") for s in weight_shapes(shape))
    return Weights(*map(torch_reference.fill_weight, empty))


class Workload:
    """Several routings that take turns with the weight sets, so that no weight stays in L2."""

    def __init__(self, shape: Shape, weights: list[Weights], tokens: int, skewed: bool) -> None:
        self.shape = shape
        self.tokens = tokens
        # An even number, so that the turns also hold from one replay to the next.
        count = 2 * max(1, min(8, 2048 // tokens))
        self.steps = [
            Step(self._draw_tokens(), self._draw_logits(skewed), *weights[i % 2])
            for i in range(count)
        ]
        self.expected = [torch_reference.routed_experts(*s, shape.top_k) for s in self.steps]

    def find_errors(self, outputs: list[torch.Tensor]) -> str | None:
        for actual, expected in zip(outputs, self.expected, strict=True):
            if problem := torch_reference.find_wrong_bf16_rows(actual, expected):
                return problem
        return None

    def floor_seconds(self, ceilings: Ceilings) -> float:
        """The longer of moving the least bytes and doing the arithmetic, at the measured rates."""
        hidden, intermediate, _, top_k = self.shape
        hit = [len(step.logits.topk(top_k).indices.unique()) for step in self.steps]
        per_expert = 3 * hidden * intermediate
        moved = 2 * (per_expert * sum(hit) / len(hit) + 2 * self.tokens * hidden)
        flop = 2 * per_expert * self.tokens * top_k
        return max(moved / ceilings.bytes_per_second, flop / ceilings.flop_per_second)

    def _draw_tokens(self) -> torch.Tensor:
        return torch.randn(self.tokens, self.shape.hidden, dtype=torch.bfloat16, device="cuda")

    def _draw_logits(self, skewed: bool) -> torch.Tensor:
        logits = torch.randn(self.tokens, self.shape.experts, device="cuda")
        if skewed:
            logits += torch.randn(self.shape.experts, device="cuda")
        # A margin at the last place, so that every right implementation picks the same experts.
        best = logits.topk(self.shape.top_k)
        return logits.scatter_(1, best.indices, best.values + 1e-3)


class EmittedLayer:
    """A library compiled with --routing=logits, as an `Implementation`."""

    def __init__(self, path: Path) -> None:
        self._library = Library(path)
        inputs = [spec.name for spec in self._library.inputs]
        weights = [spec.name for spec in self._library.weights]
        if inputs + weights != ["hidden_states", "router_logits", "gate_up", "down"]:
            raise ValueError(f"{path} takes {inputs + weights}; compile it with --routing=logits")

    def has_shape(self, shape: Shape) -> bool:
        return [spec.shape for spec in self._library.weights] == weight_shapes(shape)

    def __call__(
        self, x: torch.Tensor, logits: torch.Tensor, gate_up: torch.Tensor, down: torch.Tensor
    ) -> torch.Tensor:
        # Under capture, as for the peers, these come from the graph's pool and cost no time.
        output = torch.empty_like(x)
        workspace = x.new_empty(self._library.workspace_size(len(x)), dtype=torch.uint8)
        arguments = Arguments(
            num_tokens=len(x),
            inputs=[x.data_ptr(), logits.data_ptr()],
            weights=[gate_up.data_ptr(), down.data_ptr()],
            outputs=[output.data_ptr()],
            prepared=0,
            workspace=workspace.data_ptr(),
            workspace_size=len(workspace),
        )
        self._library.forward(arguments, torch.cuda.current_stream().cuda_stream)
        return output
