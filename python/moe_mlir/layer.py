"""A compiled layer with its weights."""

import functools
import math
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from moe_mlir import cache, cuda
from moe_mlir.array import Array, describe_device, is_jax_tracer, is_torch_tensor
from moe_mlir.manifest import ALIGNMENT, CPU, Manifest, TensorSpec, bind
from moe_mlir.runtime import Arguments, get_library, read_manifest, take_lease

if TYPE_CHECKING:
    from moe_mlir.jax import MoE as JaxMoE
    from moe_mlir.torch import MoE
    from moe_mlir.torch.ranks import Ranks

_DEFAULT_STREAM = 0


class Layer:
    """A library, and the weights that it runs on, which stay where they lie.

    A sharded layer takes this rank's shards, and a `torch.distributed` group (by default the
    world), all of whose ranks must make it at the same time.
    """

    def __init__(
        self,
        library: str | os.PathLike[str],
        weights: Mapping[str, Any],
        *,
        group: Any = None,
        num_threads: int = 0,
    ) -> None:
        self.path = str(cache.adopt(Path(library)))
        self.manifest: Manifest = read_manifest(self.path)
        names = [spec.name for spec in self.manifest.weights]
        # PyTorch can move a tensor's memory, so each call asks where it lies.
        self.tensors = {
            name: tensor if is_torch_tensor(tensor) else Array.view(tensor, f"weight '{name}'")
            for name, tensor in zip(names, bind("weights", names, [], weights), strict=True)
        }

        # The GPU's index, or None for the CPU.
        self.device: int | None = None
        if self.manifest.target != CPU:
            on_gpus = (array.device for array in self.weights.values() if array.device is not None)
            self.device = next(on_gpus, cuda.get_current_device())
        self._view_weights()

        self.num_threads = num_threads
        self.ranks: Ranks | None = None
        if self.manifest.num_ranks > 1 or group is not None:
            from moe_mlir.torch.ranks import connect

            self.ranks = connect(self.manifest, group, self.device)
        self._lease = take_lease(self.path)

        # torch.compile could not trace the making of the module.
        torch = sys.modules.get("torch") if self.device is None else cuda.find_torch()
        self._module = self.module() if torch else None
        # On the CPU, the module has started threads of its own.
        if self.device is not None or not torch:
            get_library(self.path, self.device, num_threads)
        self._wait()

    @property
    def weights(self) -> Mapping[str, Array]:
        """Views of the weights, where they lie now."""
        return MappingProxyType(
            {name: Array.view(t, f"weight '{name}'") for name, t in self.tensors.items()}
        )

    def prepare(self) -> None:
        """Checks the weights. No call needs this: each reads them as they are then."""
        self._view_weights()

    def module(self) -> "MoE":
        """Returns a PyTorch module that shares this layer's weights."""
        from moe_mlir.torch import MoE

        return MoE(self)

    def pytree(self) -> "JaxMoE":
        """Returns a JAX pytree that shares this layer's weights, and takes the same inputs."""
        import jax

        from moe_mlir.jax import MoE

        weights = self.weights
        # XLA's streams do not wait for the default one.
        self._wait()
        with jax.ensure_compile_time_eval():
            arrays = {name: jax.dlpack.from_dlpack(array) for name, array in weights.items()}
        return MoE(self.path, arrays, self.num_threads)

    def __call__(
        self,
        *inputs: Any,
        out: Any = None,
        workspace: Any = None,
        rank_tokens: Sequence[int] | None = None,
        **named: Any,
    ) -> Any:
        """Returns the output, or a tuple of several, in the framework of the first input.

        PyTorch's tensors take the custom op, on the current stream, and JAX's tracers a custom
        call. For all others, the call returns once the result is there. Where ranks hold different
        tokens, `rank_tokens` saves gathering their counts.
        """
        if named or len(inputs) != len(self.manifest.inputs):
            names = [spec.name for spec in self.manifest.inputs]
            inputs = tuple(bind("inputs", names, inputs, named))
        if is_torch_tensor(inputs[0]):
            if self._module is None:
                self._module = self.module()
            return self._module.forward(
                *inputs, out=out, workspace=workspace, rank_tokens=rank_tokens
            )
        if any(map(is_jax_tracer, inputs)):
            if out is not None or workspace is not None:
                raise TypeError("XLA owns a traced call's buffers: it takes no out or workspace")
            return self.pytree()(*inputs)

        arrays = list(map(self._view_input, self.manifest.inputs, inputs))
        token_shape = self.manifest.find_token_shape([array.shape for array in arrays])
        num_tokens = math.prod(token_shape)
        peers = self.ranks.get_peers(num_tokens, rank_tokens) if self.ranks else None
        library = get_library(self.path, self.device, self.num_threads)
        allocate = functools.partial(Array.empty, device=self.device)
        if out is None:
            outputs = [allocate(s.dtype, s.shape_for(*token_shape)) for s in self.manifest.outputs]
        else:
            given = out if isinstance(out, tuple | list) else [out]
            outputs = [self._view_writable("out", tensor) for tensor in given]
            self.manifest.check_outputs([(a.dtype, a.shape) for a in outputs], token_shape)
        if workspace is None:
            workspace = allocate("u8", [library.workspace_size(num_tokens, peers)])
        else:
            workspace = self._view_writable("workspace", workspace)
        weights = self._view_weights()
        addresses = [weight.address for weight in weights]
        prepared = None
        if size := library.prepared_size():
            prepared = allocate("u8", [size])
            library.prepare_weights(addresses, prepared.address, _DEFAULT_STREAM)
        arguments = Arguments(
            num_tokens=num_tokens,
            inputs=[array.address for array in arrays],
            weights=addresses,
            outputs=[array.address for array in outputs],
            prepared=prepared.address if prepared else 0,
            workspace=workspace.address,
            workspace_size=workspace.nbytes,
            peers=peers,
        )
        library.forward(arguments, _DEFAULT_STREAM)
        self._wait()
        if out is not None:
            return out
        results = tuple(array.like(inputs[0]) for array in outputs[: self.manifest.num_results])
        return results[0] if len(results) == 1 else results

    def __repr__(self) -> str:
        return f"<Layer on {describe_device(self.device)}: {self.manifest.describe_call()}>"

    def _view_weights(self) -> list[Array]:
        arrays = list(self.weights.values())
        for spec, array in zip(self.manifest.weights, arrays, strict=True):
            spec.check_weight(array.dtype, array.shape)
            self._check_device(f"weight '{spec.name}'", array)
            _check_usable(f"weight '{spec.name}'", array, spec.alignment)
        return arrays

    def _view_input(self, spec: TensorSpec, tensor: Any) -> Array:
        name = f"input '{spec.name}'"
        array = Array.view(tensor, name)
        self._check_device(name, array)
        self.manifest.check_input_dtype(spec, array.dtype)
        if array.dtype == spec.dtype and array.is_usable(spec.alignment):
            return array
        if self.device is not None:
            _check_usable(name, array, spec.alignment)
        # Of a GPU's tensors, only the small routing inputs come this way.
        values = array.numpy()
        if array.dtype == "i64" and spec.dtype == "i32":
            # An id that is out of range must not wrap into a valid one.
            values = np.clip(values, -1, np.iinfo(np.int32).max)
        converted = Array.empty(spec.dtype, array.shape, None)
        np.copyto(converted.numpy(), values, casting="unsafe")
        return converted.to(self.device)

    def _view_writable(self, name: str, tensor: Any) -> Array:
        if isinstance(tensor, np.ndarray) and not tensor.flags.writeable:
            raise ValueError(f"{name} is read-only")
        array = Array.view(tensor, name)
        self._check_device(name, array)
        _check_usable(name, array, ALIGNMENT)
        return array

    def _check_device(self, name: str, array: Array) -> None:
        if array.device != self.device:
            raise ValueError(
                f"{name} is on {describe_device(array.device)}, "
                f"but the layer is on {describe_device(self.device)}"
            )

    def _wait(self) -> None:
        if self.device is not None:
            cuda.synchronize(self.device)


def _check_usable(name: str, array: Array, alignment: int) -> None:
    if not array.is_usable(alignment):
        raise ValueError(f"{name} must be dense, row-major and aligned to {alignment} bytes")
