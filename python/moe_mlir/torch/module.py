"""A layer as an `nn.Module`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from moe_mlir.manifest import bind
from moe_mlir.runtime import read_manifest, take_lease
from moe_mlir.torch import op

if TYPE_CHECKING:
    from moe_mlir.layer import Layer


class MoE(torch.nn.Module):
    """Runs a layer on the current stream. Its buffers are the layer's weights, not copies."""

    def __init__(self, layer: "Layer") -> None:
        super().__init__()
        self.library = layer.path
        self.group = layer.ranks.group.group_name if layer.ranks else ""
        self.num_threads = layer.num_threads
        self.num_results = layer.manifest.num_results
        self.input_names = tuple(spec.name for spec in layer.manifest.inputs)
        # A buffer's name has no dot, and hides no attribute.
        names = [name.replace(".", "_") for name in layer.tensors]
        self.weight_names = tuple(f"{n}_" if hasattr(self, n) else n for n in names)
        for name, (key, weight) in zip(self.weight_names, layer.tensors.items(), strict=True):
            if not isinstance(weight, Tensor):
                # The layer must see it too, should PyTorch move this memory.
                weight = layer.tensors[key] = torch.from_dlpack(weight)
            self.register_buffer(name, weight)
        self._lease = take_lease(self.library)
        if self.weight_names:
            # A first call may be captured in a graph, which is too late to load kernels.
            op.open_library(self.library, self.get_weights()[0].device, self.num_threads)

    def get_weights(self) -> list[Tensor]:
        """In the order that the op takes them."""
        # A module's __getattr__ is slow. A weight may also have been made a parameter.
        buffers = self._buffers
        return [
            _as_constant(buffers[n]) if n in buffers else getattr(self, n)
            for n in self.weight_names
        ]

    def unfreeze(self, *names: str) -> "MoE":
        """Makes these weights parameters, in the memory that they have. Returns this module."""
        for name in names:
            if name not in self.weight_names:
                raise ValueError(f"the layer has no weight '{name}', only {self.weight_names}")
        for name in [name for name in self._buffers if name in names]:
            setattr(self, name, torch.nn.Parameter(getattr(self, name).detach()))
        return self

    def prepare(self) -> None:
        """Checks the weights. No call needs this: each reads them as they are then."""
        op.check_weights(read_manifest(self.library), self.get_weights())

    def forward(
        self,
        *inputs: Tensor,
        out: Tensor | Sequence[Tensor] | None = None,
        workspace: Tensor | None = None,
        rank_tokens: Sequence[int] | None = None,
        **named: Tensor,
    ) -> Any:
        """Returns the output, or a tuple of several. Any leading dimensions count tokens."""
        tensors = bind("inputs", self.input_names, inputs, named) if named else list(inputs)
        outputs = op.call(
            self.library,
            tensors,
            self.get_weights(),
            out=out,
            workspace=workspace,
            group=self.group,
            rank_tokens=rank_tokens,
            num_threads=self.num_threads,
        )
        return outputs[0] if self.num_results == 1 else tuple(outputs[: self.num_results])

    def extra_repr(self) -> str:
        return read_manifest(self.library).describe_call()


def _as_constant(buffer: Tensor) -> Tensor:
    """A buffer may be the very parameter of another module."""
    return buffer.detach() if buffer.requires_grad else buffer
