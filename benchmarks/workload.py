"""What a benchmark case computes, and an emitted library as one way to compute it."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

from harness import host_time, torch_reference
from harness.benchmark_cases import Layer
from harness.compare import TOLERANCE
from measure import Ceilings
from moe_mlir.runtime import Arguments, Library
from moe_mlir.torch.op import allocate_workspace
from weights import Dequantised, Weights, list_tensors

# The reference does not quantise the activations.
FP8_TOLERANCE = 0.08
# Between a token's last logit and the next, so that every right implementation picks alike.
MARGIN = 1e-3


class Step(NamedTuple):
    x: torch.Tensor
    # None for a whole layer.
    logits: torch.Tensor | None
    weights: Weights

    def exact_logits(self) -> torch.Tensor:
        if self.logits is not None:
            return self.logits
        return self.x.float() @ self.weights["gate"].float().T


Implementation = Callable[[Step], torch.Tensor]


def draw_step(
    layer: Layer, weights: Weights, tokens: int, skewed: bool = False, margin: float = MARGIN
) -> Step:
    hidden, _, experts, top_k = layer.model.shape
    device = weights["down"].device
    if layer.kind == "routed":
        logits = torch.randn(tokens, experts, device=device)
        if skewed:
            logits += torch.randn(experts, device=device)
        best = logits.topk(top_k)
        logits.scatter_(1, best.indices, best.values + margin)
        return Step(torch.randn(tokens, hidden, device=device).bfloat16(), logits, weights)

    # What all tokens have in common offsets each expert's logits.
    common = torch.randn(hidden, device=device) * skewed
    x = torch.empty(tokens, hidden, dtype=torch.bfloat16, device=device)
    pending = torch.arange(tokens, device=device)
    while len(pending):
        x[pending] = (common + torch.randn(len(pending), hidden, device=device)).bfloat16()
        if top_k == experts:
            break
        best = Step(x[pending], None, weights).exact_logits().topk(top_k + 1).values
        pending = pending[best[:, -2] - best[:, -1] < margin]
    return Step(x, None, weights)


def compute_reference(layer: Layer, step: Step) -> torch.Tensor:
    weights, top_k = step.weights, layer.model.shape.top_k
    matrices = Dequantised(layer, weights, "gate_up"), Dequantised(layer, weights, "down")
    output = torch_reference.routed_experts(step.x, step.exact_logits(), *matrices, top_k)
    if layer.shared:
        x = step.x.float()
        shared = torch_reference.swiglu(x, weights["shared_gate_up"], weights["shared_down"])
        output += torch.sigmoid(x @ weights["shared_gate"].float().T) * shared
    return output


class Workload:
    """Several routings that take turns with the weight sets, so that no weight stays in L2."""

    def __init__(self, layer: Layer, weights: list[Weights], tokens: int, skewed: bool) -> None:
        self.layer = layer
        self.tokens = tokens
        # An even number, so that the turns also hold from one replay to the next.
        count = 2 * max(1, min(8, 2048 // tokens))
        self.steps = [
            draw_step(layer, weights[i % len(weights)], tokens, skewed) for i in range(count)
        ]
        self.expected = [compute_reference(layer, step) for step in self.steps]

    def find_errors(self, outputs: list[torch.Tensor]) -> str | None:
        tolerance = FP8_TOLERANCE if self.layer.format.operands == "fp8" else TOLERANCE["bf16"]
        for actual, expected in zip(outputs, self.expected, strict=True):
            if problem := torch_reference.find_wrong_bf16_rows(actual, expected, tolerance):
                return problem
        return None

    def floor_seconds(self, ceilings: Ceilings) -> float:
        """The longer of moving the least bytes and doing the arithmetic, at the measured rates."""
        hidden, intermediate, experts, top_k = self.layer.model.shape
        hit = [len(step.exact_logits().topk(top_k).indices.unique()) for step in self.steps]
        moved = 2.0 * self.steps[0].x.nbytes
        products = 3 * hidden * intermediate * top_k
        for name, weight in self.steps[0].weights.items():
            is_dense = not name.startswith(("gate_up", "down"))
            moved += weight.nbytes * (1 if is_dense else sum(hit) / len(hit) / experts)
            products += weight.numel() * is_dense
        rate = ceilings.flop_per_second[self.layer.format.operands]
        return max(moved / ceilings.bytes_per_second, 2 * products * self.tokens / rate)


def _stream_of(tensor: torch.Tensor) -> int:
    return int(torch.cuda.current_stream().cuda_stream) if tensor.is_cuda else 0


class EmittedLayer:
    """A library, as an `Implementation`."""

    def __init__(self, path: Path, num_threads: int = 0) -> None:
        self.library = Library(path, num_threads)

    def find_mismatch(self, layer: Layer) -> str | None:
        inputs = [spec.name for spec in self.library.inputs]
        wanted = ["hidden_states", "router_logits"] if layer.kind == "routed" else ["hidden_states"]
        if inputs != wanted:
            return f"takes {inputs}, not {wanted}"
        # Two 4-bit formats have the same shapes, but not the same scales.
        own = {spec.name: (spec.shape, spec.dtype == "bf16") for spec in self.library.weights}
        drawn = {n: (s, t == torch.bfloat16) for n, (t, s) in list_tensors(layer).items()}
        return None if own == drawn else f"has the weights {own}, not {drawn}"

    def allocate(self, step: Step) -> tuple[Arguments, tuple[torch.Tensor, torch.Tensor]]:
        """Returns the arguments of `forward`, and the output and workspace that they point to."""
        x, library = step.x, self.library
        weights = [step.weights[spec.name].data_ptr() for spec in library.weights]
        # Under capture, as for the peers, these come from the graph's pool and cost no time.
        buffers = torch.empty_like(x), allocate_workspace(library.workspace_size(len(x)), x.device)
        arguments = Arguments(
            num_tokens=len(x),
            inputs=[tensor.data_ptr() for tensor in (x, step.logits) if tensor is not None],
            weights=weights,
            outputs=[buffers[0].data_ptr()],
            workspace=buffers[1].data_ptr(),
            workspace_size=len(buffers[1]),
        )
        return arguments, buffers

    def __call__(self, step: Step) -> torch.Tensor:
        arguments, (output, _workspace) = self.allocate(step)
        self.library.forward(arguments, _stream_of(step.x))
        return output

    def host_seconds(self, steps: list[Step]) -> float:
        allocated = [self.allocate(step) for step in steps[:2]]
        (forward, context, even), (_, _, odd) = (
            self.library.describe_forward(arguments, _stream_of(steps[0].x))
            for arguments, _ in allocated
        )
        # This wait spins. After one that sleeps, a burst would start on a cold core.
        return host_time.median_seconds(forward, context, even, odd, wait=torch.cuda.synchronize)
