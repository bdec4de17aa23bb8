"""A layer's routed experts as a checkpoint stores them, in place of transformers' module."""

import functools
import json

import torch
from torch import Tensor

from moe_mlir.checkpoint import read_weights
from moe_mlir.compiler import Option, build
from moe_mlir.hub import Model
from moe_mlir.runtime import read_manifest, take_lease
from moe_mlir.torch import op


@functools.cache
def _compile(config: str, layer: int, dtype: torch.dtype, target: str) -> str:
    options: dict[str, Option] = {"layer": layer, "dtype": str(dtype)}
    options |= {"routing": "ids", "experts_only": True}
    return str(build(json.loads(config), target, options, for_any_layer=True).library)


@torch.compiler.assume_constant_result
def _find_library(config: str, layer: int, dtype: torch.dtype, target: str) -> str:
    return _compile(config, layer, dtype, target)


class StoredExperts(torch.nn.Module):
    """`config` is the text of a config.json. The buffers are empty until `read`."""

    def __init__(self, config: str, layer: int, dtype: torch.dtype, target: str) -> None:
        super().__init__()
        self._source = config, layer, dtype
        self._lease = take_lease(_compile(*self._source, target))
        for spec in read_manifest(self._lease.path).weights:
            empty = torch.empty(spec.shape, dtype=op.TORCH_DTYPES[spec.dtype], device="meta")
            self.register_buffer(spec.name, empty)

    def read(self, checkpoint: Model) -> None:
        if any(buffer.is_meta for buffer in self.buffers()):
            # accelerate has already put them away, while they were empty.
            raise NotImplementedError("moe_mlir cannot offload quantised experts")
        manifest = read_manifest(self._lease.path)
        arrays = read_weights(manifest, checkpoint, layer=self._source[1], device=None)
        for name, array in arrays.items():
            setattr(self, name, torch.from_dlpack(array).to(getattr(self, name).device))

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        library = _find_library(*self._source, op.get_target(hidden_states.device.type))
        inputs = [hidden_states.to(self._source[2]), top_k_index, top_k_weights]
        return op.call(library, inputs, list(self.buffers()))[0].to(hidden_states.dtype)
