"""The custom op that calls an emitted library.

One op serves all layers. It names its library by a path in the cache, and in an exported program
by text that holds the library itself.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.effects import _EffectType, _register_effectful_op
from torch.utils.flop_counter import register_flop_formula

from moe_mlir import cache, cuda
from moe_mlir.array import Array
from moe_mlir.manifest import ALIGNMENT, CPU, DTYPES, Manifest
from moe_mlir.runtime import Arguments, Library, get_library, read_manifest
from moe_mlir.torch import autograd
from moe_mlir.torch.ranks import get_ranks

TORCH_DTYPES = {
    name: getattr(torch, t.name) for name, t in DTYPES.items() if hasattr(torch, t.name)
}
_DTYPE_NAMES = {dtype: name for name, dtype in TORCH_DTYPES.items()} | {torch.bool: "u8"}
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)

# torch.library.custom_op would add checks that take longer than a small layer.
_ops = torch.library.Library("moe_mlir", "DEF")
_SCHEMA = (
    "(str library, Tensor[] inputs, Tensor[] weights, Tensor? prepared=None, "
    'str group="", SymInt[]? rank_tokens=None, int num_threads=0) -> Tensor[]'
)
_ops.define("forward" + _SCHEMA, tags=[torch.Tag.pt2_compliant_tag])
_ops.define("forward_sharded" + _SCHEMA, tags=[torch.Tag.pt2_compliant_tag])

forward = torch.ops.moe_mlir.forward.default
# What `forward` becomes for a sharded layer. Other ranks wait for its collectives, so a compiler
# may neither reorder it nor drop it, as Inductor would where this rank has no tokens.
_forward_sharded = torch.ops.moe_mlir.forward_sharded.default
_register_effectful_op(_forward_sharded, _EffectType.ORDERED)


def name_dtype(dtype: torch.dtype) -> str:
    return _DTYPE_NAMES.get(dtype) or str(dtype)


@torch.compiler.assume_constant_result
def _get_gpu_target() -> str:
    return cuda.get_target()


def get_target(device_type: str) -> str:
    if device_type not in ("cpu", "cuda"):
        raise ValueError(f"the experts are on {device_type}, but moe_mlir runs on cpu and cuda")
    return CPU if device_type == "cpu" else _get_gpu_target()


def is_usable(tensor: Tensor, alignment: int = ALIGNMENT) -> bool:
    """Whether a library can read it as it lies."""
    return bool(tensor.is_contiguous() and tensor.data_ptr() % alignment == 0)


def make_usable(tensor: Tensor, alignment: int = ALIGNMENT) -> Tensor:
    if is_usable(tensor, alignment):
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def open_library(path: str, device: torch.device, num_threads: int = 0) -> tuple[Library, int]:
    """Returns the library's context on a device, and the stream that is current there."""
    if device.type == "cpu":
        return get_library(path, None, num_threads or torch.get_num_threads()), 0
    # As in Inductor's code: torch.cuda.current_stream takes several microseconds.
    return get_library(path, device.index, 0), torch._C._cuda_getCurrentRawStream(device.index)


def check_weights(manifest: Manifest, weights: Sequence[Tensor]) -> None:
    for spec, tensor in zip(manifest.weights, weights, strict=True):
        spec.check_weight(name_dtype(tensor.dtype), tensor.shape)


def _check_operands(
    manifest: Manifest, inputs: Sequence[Tensor], weights: Sequence[Tensor]
) -> tuple[int, ...]:
    """Checks all that a library cannot see in a pointer. Returns the shape of the tokens."""
    if len(inputs) != len(manifest.inputs) or len(weights) != len(manifest.weights):
        raise TypeError(
            f"the layer takes {len(manifest.inputs)} inputs and {len(manifest.weights)} weights, "
            f"but was given {len(inputs)} and {len(weights)}"
        )
    device = inputs[0].device
    if device.type not in ("meta", "cpu" if manifest.target == CPU else "cuda"):
        name = manifest.inputs[0].name
        raise ValueError(f"input '{name}' is on {device}, but the layer is for {manifest.target}")
    for spec, tensor in zip(manifest.inputs + manifest.weights, (*inputs, *weights), strict=True):
        if tensor.device != device:
            name = manifest.inputs[0].name
            raise ValueError(f"'{spec.name}' is on {tensor.device}, but '{name}' is on {device}")
    for spec, tensor in zip(manifest.inputs, inputs, strict=True):
        manifest.check_input_dtype(spec, name_dtype(tensor.dtype))
    check_weights(manifest, weights)
    return manifest.find_token_shape([tuple(tensor.shape) for tensor in inputs])


def _allocate_outputs(
    manifest: Manifest, token_shape: Sequence[int], device: torch.device
) -> list[Tensor]:
    return [
        torch.empty(spec.shape_for(*token_shape), dtype=TORCH_DTYPES[spec.dtype], device=device)
        for spec in manifest.outputs
    ]


def _check_writable(name: str, tensor: Tensor, device: torch.device) -> None:
    if tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}, but the inputs are on {device}")
    if not is_usable(tensor):
        raise ValueError(f"{name} must be dense, row-major and aligned to {ALIGNMENT} bytes")


def _convert(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    if tensor.dtype == dtype:
        return make_usable(tensor)
    if tensor.dtype == torch.bool:
        return make_usable(tensor.view(dtype))
    if dtype == torch.int32:
        # An id that is out of range must not wrap into a valid one.
        tensor = tensor.clamp(-1, torch.iinfo(dtype).max)
    return make_usable(tensor.to(dtype))


def allocate_workspace(size: int, device: torch.device) -> Tensor:
    if device.type == "cpu":
        # NumPy asks for huge pages, which are faulted in many times faster than small ones.
        return torch.from_dlpack(Array.empty("u8", [size], None))
    # The allocator hands this out again only to later work on the same stream.
    return torch.empty(size, dtype=torch.uint8, device=device)


def _run(
    path: str,
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    ignored: Tensor | None = None,
    group: str = "",
    rank_tokens: Sequence[int] | None = None,
    num_threads: int = 0,
    outputs: list[Tensor] | None = None,
    workspace: Tensor | None = None,
) -> list[Tensor]:
    path = cache.locate(path)
    manifest = read_manifest(path)
    token_shape = _check_operands(manifest, inputs, weights)
    num_tokens, device = math.prod(token_shape), inputs[0].device
    if outputs is None:
        outputs = _allocate_outputs(manifest, token_shape, device)
    else:
        manifest.check_outputs([(name_dtype(t.dtype), t.shape) for t in outputs], token_shape)
        for output in outputs:
            _check_writable("out", output, device)
        torch.autograd.graph.increment_version(outputs)
    library, stream = open_library(path, device, num_threads)
    specs = manifest.inputs
    inputs = [_convert(t, TORCH_DTYPES[spec.dtype]) for spec, t in zip(specs, inputs, strict=True)]
    weights = [
        make_usable(t, spec.alignment) for spec, t in zip(manifest.weights, weights, strict=True)
    ]
    addresses = [tensor.data_ptr() for tensor in weights]

    prepared = None
    if size := library.prepared_size():
        # An earlier copy could hide a change of the weights.
        prepared = torch.empty(size, dtype=torch.uint8, device=device)
        library.prepare_weights(addresses, prepared.data_ptr(), stream)
    peers = None
    if manifest.num_ranks > 1:
        peers = get_ranks(manifest, group, device.index).get_peers(num_tokens, rank_tokens)
    if workspace is None:
        workspace = allocate_workspace(library.workspace_size(num_tokens, peers), device)
    else:
        _check_writable("workspace", workspace, device)
    arguments = Arguments(
        num_tokens=num_tokens,
        inputs=[tensor.data_ptr() for tensor in inputs],
        weights=addresses,
        outputs=[tensor.data_ptr() for tensor in outputs],
        prepared=prepared.data_ptr() if prepared is not None else 0,
        workspace=workspace.data_ptr(),
        workspace_size=workspace.nbytes,
        peers=peers,
    )
    library.forward(arguments, stream)
    return outputs


def _is_observed(tensors: Sequence[Tensor]) -> bool:
    """Whether autograd, a tracer, a mode, a subclass or the profiler needs to see the op."""
    if (
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
        or torch.autograd._profiler_enabled()
    ):
        return True
    records_gradients = torch.is_grad_enabled()
    for tensor in tensors:
        if type(tensor) not in _PLAIN_TYPES or (records_gradients and tensor.requires_grad):
            return True
    return not tensors or tensors[0].is_meta


@torch.compiler.assume_constant_result
def _embed_for_export(library: str) -> str:
    """In traced code, PyTorch 2.11 takes any compilation for an export."""
    return cache.embed(library) if torch.compiler.is_exporting() else library


def call(
    library: str,
    inputs: list[Tensor],
    weights: list[Tensor],
    *,
    out: Tensor | Sequence[Tensor] | None = None,
    workspace: Tensor | None = None,
    group: str = "",
    rank_tokens: Sequence[int] | None = None,
    num_threads: int = 0,
) -> list[Tensor]:
    """`forward`, with the caller's buffers if it has any.

    It skips the dispatcher, which takes as long as the call, if it can.
    """
    outputs = [out] if isinstance(out, Tensor) else None if out is None else list(out)
    options = None, group, rank_tokens, num_threads
    if not torch.compiler.is_compiling() and not _is_observed(inputs + weights + (outputs or [])):
        return _run(library, inputs, weights, *options, outputs, workspace)
    library = _embed_for_export(library)
    # A graph compiler plans the memory itself.
    results = list((_forward_sharded if group else forward)(library, inputs, weights, *options))
    if outputs is None:
        return results
    if [(t.dtype, t.shape) for t in outputs] != [(t.dtype, t.shape) for t in results]:
        raise ValueError("out must have the types and shapes of the layer's outputs")
    return [output.copy_(result) for output, result in zip(outputs, results, strict=True)]


def _trace(
    path: str, inputs: Sequence[Tensor], weights: Sequence[Tensor], *options: object
) -> list[Tensor]:
    if torch.compiler.is_exporting():
        cache.check_can_travel(path)
    manifest = read_manifest(cache.locate(path))
    return _allocate_outputs(manifest, _check_operands(manifest, inputs, weights), inputs[0].device)


def _batch(
    info: Any,
    dims: Sequence[Any],
    path: str,
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    *options: object,
) -> tuple[list[Tensor], list[int]]:
    """A batch of inputs is more tokens, if the layer allows. Any other is a call for each."""

    def lead(tensors: Sequence[Tensor], dims: Sequence[int | None]) -> list[Tensor]:
        return [
            tensor.expand(info.batch_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
            for tensor, dim in zip(tensors, dims, strict=True)
        ]

    inputs = lead(inputs, dims[1])
    manifest = read_manifest(cache.locate(path))
    if manifest.has_independent_tokens and all(dim is None for dim in dims[2]):
        outputs = forward(path, inputs, weights, *options)
    else:
        weights = lead(weights, dims[2])
        results = [
            forward(path, [t[i] for t in inputs], [t[i] for t in weights], *options)
            for i in range(info.batch_size)
        ]
        outputs = [torch.stack(parts) for parts in zip(*results, strict=True)]
    return outputs, [0] * len(outputs)


@register_flop_formula([torch.ops.moe_mlir.forward, torch.ops.moe_mlir.forward_sharded])
def _count_flops(path: str, inputs: Sequence[Sequence[int]], *_: object, **__: object) -> int:
    """Takes the tensors' shapes. Ranks that hold the same tokens share their work evenly."""
    manifest = read_manifest(cache.locate(path))
    flops = manifest.flops_per_token * math.prod(manifest.find_token_shape(inputs))
    return flops if manifest.splits_tokens else flops // manifest.num_ranks


def _differentiate(
    op: Any,
    keys: Any,
    path: str,
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    *options: object,
) -> Any:
    """What torch.library.register_autograd would register, in a fraction of its time."""
    located = cache.locate(path)
    if read_manifest(located).num_ranks > 1:
        op = _forward_sharded

    def call(library: str = path) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            below = keys & torch._C._after_autograd_keyset
            return op.redispatch(below, library, inputs, weights, *options)

    def call_backward(library: str, inputs: list[Tensor], weights: list[Tensor]) -> Any:
        return op(library, inputs, weights, *options)

    operands = *inputs, *weights
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in operands):
        _check_operands(read_manifest(located), inputs, weights)
        return autograd.record(located, call, call_backward, operands)
    return call()


for _op in forward, _forward_sharded:
    _ops.impl(_op, _run, "CompositeExplicitAutograd")
    _ops.impl(_op, functools.partial(_differentiate, _op), "Autograd", with_keyset=True)
    torch.library.register_fake(_op, _trace, lib=_ops)
torch.library.register_vmap(forward, _batch, lib=_ops)
