"""What all peers share: repacked weights, settings to search, and the rest of a whole layer."""

import abc
from typing import Any

import torch

from harness.benchmark_cases import Layer
from peers import helpers
from weights import Weights
from workload import Step

MATMULS = "gate_up", "down"
# A value for each of a peer's choices.
Settings = dict[str, Any]


class Peer(abc.ABC):
    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self.shape = layer.model.shape
        # By a set's id. The set is kept too, so that no other takes that id.
        self._repacked: dict[int, tuple[Weights, Any]] = {}
        self._side_stream = torch.cuda.Stream()

    def repack(self, weights: Weights) -> Any:
        """Returns the experts as `run` takes them. It runs once for a set, outside any graph."""
        return weights

    def list_choices(self, tokens: int) -> dict[str, list[Any]]:
        """The values to try for each setting, the likeliest first."""
        return {}

    @abc.abstractmethod
    def run(
        self, x: torch.Tensor, logits: torch.Tensor, experts: Any, settings: Settings
    ) -> torch.Tensor:
        """The routed experts, from logits to combined output."""

    def rows_per_expert(self, tokens: int) -> float:
        return tokens * self.shape.top_k / self.shape.experts

    def list_trials(self, tokens: int) -> tuple[Settings, list[Settings]]:
        """Returns the settings to start from, and the changes to try one after another."""
        choices = self.list_choices(tokens)
        first = {name: values[0] for name, values in choices.items()}
        return first, [{name: value} for name, values in choices.items() for value in values[1:]]

    def __call__(self, step: Step, settings: Settings) -> torch.Tensor:
        x, logits, weights = step
        if id(weights) not in self._repacked:
            self._repacked[id(weights)] = weights, self.repack(weights)
        shared = self._start_shared_expert(x, weights) if self.layer.shared else None
        if logits is None:
            logits = torch.mm(x, weights["gate"].T, out_dtype=torch.float32)
        output = self.run(x, logits, self._repacked[id(weights)][1], settings)
        if shared is None:
            return output
        torch.cuda.current_stream().wait_stream(self._side_stream)
        return torch.addcmul(output, *shared)

    def _start_shared_expert(
        self, x: torch.Tensor, weights: Weights
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns its gate and its output, which cuBLAS computes beside the routed experts."""
        self._side_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._side_stream):
            hidden = helpers.swiglu(x @ weights["shared_gate_up"].T)
            return torch.sigmoid(x @ weights["shared_gate"].T), hidden @ weights["shared_down"].T
