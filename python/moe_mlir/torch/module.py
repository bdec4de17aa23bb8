"""A layer as an `nn.Module`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from moe_mlir.manifest import bind
from moe_mlir.runtime import read_manifest
from moe_mlir.torch import op

if TYPE_CHECKING:
    from moe_mlir.layer import Layer


class MoE(torch.nn.Module):
    """Runs a layer on the current stream. Its buffers are the layer's weights, not copies."""

    prepared: Tensor | None

    def __init__(self, layer: "Layer") -> None:
        super().__init__()
        self.library = layer.path
        self.group = layer.ranks.group.group_name if layer.ranks else ""
        self.num_threads = layer.num_threads
        self.input_names = tuple(spec.name for spec in layer.manifest.inputs)
        # A buffer's name has no dot, and hides no attribute.
        names = [name.replace(".", "_") for name in layer.weights]
        self.weight_names = tuple(f"{n}_" if hasattr(self, n) else n for n in names)
        for name, weight in zip(self.weight_names, layer.weights.values(), strict=True):
            self.register_buffer(name, torch.from_dlpack(weight))
        prepared = torch.from_dlpack(layer.prepared) if layer.prepared else None
        self.register_buffer("prepared", prepared, persistent=False)
        self.register_load_state_dict_post_hook(_prepare_loaded)
        if self.weight_names:
            # A first call may be captured in a graph, which is too late to load kernels.
            op.open_library(self.library, self.get_weights()[0].device, self.num_threads)

    def get_weights(self) -> list[Tensor]:
        """In the order that the op takes them."""
        # A module's __getattr__ is slow. A weight may also have been made a parameter.
        buffers = self._buffers
        return [buffers[n] if n in buffers else getattr(self, n) for n in self.weight_names]

    def prepare(self) -> None:
        """Refreshes the padded copies that a few layers keep. Call it after changing a weight."""
        if self.prepared is not None:
            weights = self.get_weights()
            for spec, weight in zip(read_manifest(self.library).weights, weights, strict=True):
                spec.check_weight(op.name_dtype(weight.dtype), weight.shape)
                if weight.device != self.prepared.device:
                    raise ValueError(
                        f"weight '{spec.name}' is on {weight.device}, "
                        f"but the layer is on {self.prepared.device}"
                    )
            library, stream = op.open_library(self.library, self.prepared.device)
            self.prepared.copy_(op.prepare(library, list(map(op.make_usable, weights)), stream))

    def forward(
        self, *inputs: Tensor, rank_tokens: Sequence[int] | None = None, **named: Tensor
    ) -> Any:
        """Returns the output, or a tuple of several. Any leading dimensions count tokens."""
        tensors = bind("inputs", self.input_names, inputs, named) if named else list(inputs)
        outputs = op.call(
            self.library,
            tensors,
            self.get_weights(),
            self._buffers["prepared"],
            self.group,
            rank_tokens,
            self.num_threads,
        )
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def extra_repr(self) -> str:
        return read_manifest(self.library).describe_call()


def _prepare_loaded(module: MoE, keys: object) -> None:
    module.prepare()
