"""From a model's name to a layer that can be called."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from moe_mlir import cache, cuda
from moe_mlir.adapters import Adapter, count_experts, join_adapters
from moe_mlir.array import Array
from moe_mlir.checkpoint import read_weights
from moe_mlir.compiler import IR_SUFFIXES, Option, Source, build, find_best_target
from moe_mlir.description import Description
from moe_mlir.hub import Location, Model
from moe_mlir.layer import Layer
from moe_mlir.manifest import CPU
from moe_mlir.runtime import read_manifest

_ELF_MAGIC = b"\x7fELF"
_Path = str | os.PathLike[str]


def load(
    source: Source,
    *,
    layer: int | None = None,
    target: str | None = None,
    weights: _Path | Mapping[str, Any] | None = None,
    device: object = None,
    adapters: _Path | Sequence[_Path] = (),
    group: Any = None,
    placement: Sequence[int] = (),
    revision: str | None = None,
    subfolder: str = "",
    token: str | bool | None = None,
    num_threads: int = 0,
    **options: Option,
) -> Layer:
    """Compiles a layer, or finds it in the cache, and loads its weights.

    Args:
        source: What `compile` takes, or an emitted library.
        layer: Its index in the model. By default the first MoE layer.
        target: "cpu", or a GPU like "sm_90a". By default that of `device`, else the best present.
        weights: A checkpoint or Hub id, or tensors by name, which are used where they lie. By
            default the checkpoint of `source`.
        device: Such as "cpu", "cuda:1" or a `torch.device`. By default that of the tensors in
            `weights`, or else PyTorch's current GPU.
        adapters: The folder or Hub id of a LoRA adapter that PEFT saved. With a list of them, the
            further input `adapter_ids` chooses one for each token, or with -1 none.
        group: The `torch.distributed` group of a sharded layer. By default the world.
        placement: The slot of each expert, counted over all ranks. By default in order.
        revision: The branch, tag or commit of each Hub id.
        subfolder: Where the model lies within each folder or repository.
        token: For a private or gated repository. By default the one that is logged in.
        num_threads: How many of the CPU's threads compute. By default PyTorch's number for its
            tensors, and otherwise one for each core.
        options: moe-compile's flags, such as `tp=2` or `chunk_size=4096`.
    """
    location = Location(revision, subfolder, token)
    checkpoint = None
    if weights is not None and not isinstance(weights, Mapping):
        checkpoint = Model.find(weights, location)
    found = source if isinstance(source, Mapping | Description) else Model.find(source, location)
    location.check_is_used(found, checkpoint)
    is_library = isinstance(found, Model) and _is_library(found.path)
    is_config = isinstance(found, Mapping) or (
        isinstance(found, Model) and not is_library and found.path.suffix not in IR_SUFFIXES
    )
    if weights is None and is_config and isinstance(found, Model):
        checkpoint = found
    if isinstance(weights, Mapping) and len(placement):
        raise TypeError("with tensors for weights, the placement is the one 'expert_placement'")

    if device is None and isinstance(weights, Mapping) and weights:
        name, tensor = next(iter(weights.items()))
        index = Array.view(tensor, f"weight '{name}'").device
        device = "cpu" if index is None else index
    device_target, index = _parse_device(device)

    if isinstance(found, Model) and is_library:
        if options:
            raise TypeError(f"{source}: is compiled already, so it takes no '{min(options)}'")
        library = cache.adopt(found.path)
    else:
        target = target or device_target or find_best_target()
        flags = {**options, "layer": layer} if is_config else options
        library, imported = build(found, target, flags, for_any_layer=True)
        layer = imported if is_config else layer
    manifest = read_manifest(str(library))
    factors = {}
    if adapters:
        if not is_config or layer is None or not checkpoint or manifest.num_ranks > 1:
            raise TypeError("adapters go with a model's config and checkpoint, on one rank")
        names = [adapters] if isinstance(adapters, str | os.PathLike) else adapters
        read = [Adapter(name, layer, count_experts(manifest), location) for name in names]
        # A layer that no adapter changes still takes their ids.
        flags["lora_rank"] = up = max(adapter.count_rank("gate_up") for adapter in read)
        flags["lora_down_rank"] = max(
            0 if up else 1, *(adapter.count_rank("down") for adapter in read)
        )
        flags["lora_adapters"] = len(read) if names is adapters else 0
        library = build(found, str(target), flags, for_any_layer=True).library
        factors = join_adapters(read, read_manifest(str(library)))
    if is_library and target not in (None, manifest.target, *manifest.target.split(",")):
        raise ValueError(f"{source}: is for {manifest.target}, but the target is {target}")
    if device_target and (device_target == CPU) != (manifest.target == CPU):
        where = f"cuda:{device}" if isinstance(device, int) else device
        raise ValueError(f"the layer is for {manifest.target}, but the device is {where}")

    if checkpoint:
        if manifest.target != CPU and index is None:
            index = cuda.find_device(manifest.target) or 0
        rank = 0
        if manifest.num_ranks > 1:
            from moe_mlir.torch.ranks import find_rank

            rank = find_rank(manifest, group)
        weights = read_weights(
            manifest, checkpoint, layer=layer, device=index, rank=rank, placement=placement
        ) | {name: factor.to(index, for_weights=True) for name, factor in factors.items()}
    tensors = weights if isinstance(weights, Mapping) else {}
    return Layer(library, tensors, group=group, num_threads=num_threads)


def _is_library(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_ELF_MAGIC)) == _ELF_MAGIC


def _parse_device(device: object) -> tuple[str | None, int | None]:
    """Returns the target and the GPU's index, as far as they are given."""
    if device is None:
        return None, None
    if str(device) == "cpu":
        return CPU, None
    if match := re.fullmatch(r"cuda|(?:cuda:)?(\d+)", str(device)):
        index = int(match[1]) if match[1] else None
        return cuda.get_target(cuda.find_device() if index is None else index), index
    raise ValueError(f"the device is '{device}', but must be 'cpu', 'cuda' or 'cuda:N'")
