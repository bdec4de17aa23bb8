"""Connects the ranks of a sharded layer, given their `torch.distributed` group."""

import ctypes
import os
import traceback
import zlib
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from moe_mlir import cuda, nccl
from moe_mlir.manifest import Manifest
from moe_mlir.runtime import LibraryError, Messenger, Peers, SendReceive, Status

# Keeps the CPU's messages apart from the group's other sends.
_TAG = 19776


class Ranks:
    """The communicators of one group and mesh on one device, which all their layers share."""

    def __init__(self, manifest: Manifest, group: Any, device: int | None) -> None:
        self.group = group
        self._splits_tokens = manifest.splits_tokens
        self._rank = dist.get_rank(group)
        self._size = manifest.num_ranks
        has_cpu_backend = "cpu" in dist.get_backend_config(group)
        if device is None and not has_cpu_backend:
            raise ValueError(
                f"the layer is for the CPU, but the group is {dist.get_backend(group)}"
            )
        self._device = torch.device("cpu") if has_cpu_backend else torch.device("cuda", device)
        self._is_on_gpu = device is not None
        if device is None:
            self._messenger = Messenger(self._rank, self._size, None, SendReceive(self._swap))
            self._peers = Peers(ctypes.addressof(self._messenger))
            return
        # PyTorch does not give its own communicators out, and the group may have none.
        self._peers = nccl.connect(manifest.tp, manifest.ep, self._rank, device, self._gather_bytes)

    def get_peers(self, num_tokens: int, rank_tokens: Sequence[int] | None) -> Peers:
        if rank_tokens is None:
            if not self._splits_tokens:
                return self._peers
            if self._is_on_gpu and torch.cuda.is_current_stream_capturing():
                message = "a graph cannot gather the ranks' token counts: pass rank_tokens"
                raise LibraryError(Status.NOT_CAPTURABLE, message)
            rank_tokens = [count for (count,) in self._gather([num_tokens])]
        if len(rank_tokens) != self._size:
            raise ValueError(
                f"rank_tokens has {len(rank_tokens)} counts, but there are {self._size} ranks"
            )
        return self._peers._replace(rank_tokens=rank_tokens)

    def check_alike(self, target: str, device: int) -> None:
        """GPUs and targets round differently, so they would route some tokens differently."""
        variant = os.environ.get("MOE_VARIANT") or target
        major, minor = cuda.get_capability(device)
        own = [major, minor, zlib.crc32(variant.encode())]
        for rank, other in enumerate(self._gather(own)):
            if other != own:
                raise ValueError(
                    f"this rank runs {variant} on compute capability {major}.{minor}, but rank "
                    f"{rank} has another target or GPU, and would route some of the same tokens "
                    "differently"
                )

    def _gather(self, values: Sequence[int]) -> list[list[int]]:
        own = torch.tensor(values, dtype=torch.int64, device=self._device)
        gathered = [torch.empty_like(own) for _ in range(self._size)]
        dist.all_gather(gathered, own, group=self.group)
        return list(torch.stack(gathered).tolist())

    def _gather_bytes(self, own: bytes) -> bytes:
        return b"".join(map(bytes, self._gather(list(own))))

    def _swap(
        self,
        state: int | None,
        to: int,
        source: int,
        source_size: int,
        sender: int,
        target: int,
        target_size: int,
    ) -> int:
        """The messenger's `send_receive`."""
        try:
            works = []
            if source_size:
                works.append(self.group.send([_view_bytes(source, source_size)], to, _TAG))
            if target_size:
                works.append(self.group.recv([_view_bytes(target, target_size)], sender, _TAG))
            for work in works:
                work.wait()
        except BaseException:
            # It cannot pass through the library, whose call then fails.
            traceback.print_exc()
            return 1
        return 0


def _view_bytes(address: int, size: int) -> torch.Tensor:
    return torch.frombuffer((ctypes.c_uint8 * size).from_address(address), dtype=torch.uint8)


_connected: dict[tuple[object, ...], Ranks] = {}


def _key(manifest: Manifest, group_name: str, device: int | None) -> tuple[object, ...]:
    return group_name, device, manifest.tp, manifest.ep, manifest.splits_tokens


def find_rank(manifest: Manifest, group: Any) -> int:
    """Checks that the group, or for None the world, fits the layer."""
    needs = f"the layer has tp={manifest.tp} and ep={manifest.ep}, so it needs {manifest.num_ranks}"
    if not dist.is_initialized():
        raise ValueError(f"{needs} ranks: call torch.distributed.init_process_group first")
    size = dist.get_world_size(group)
    if size < 0:
        raise ValueError("this process is no member of the layer's group")
    if size != manifest.num_ranks:
        raise ValueError(f"{needs} ranks, but the group has {size}")
    return int(dist.get_rank(group))


def connect(manifest: Manifest, group: Any, device: int | None) -> Ranks | None:
    """All ranks of the group call this together. A layer of one rank gets None."""
    find_rank(manifest, group)
    if manifest.num_ranks == 1:
        return None
    group = dist.group.WORLD if group is None else group
    key = _key(manifest, group.group_name, device)
    # A new group may have the name of one that was destroyed.
    if key not in _connected or _connected[key].group is not group:
        _connected[key] = Ranks(manifest, group, device)
    if device is not None and not manifest.splits_tokens:
        _connected[key].check_alike(manifest.target, device)
    return _connected[key]


def get_ranks(manifest: Manifest, group_name: str, device: int | None) -> Ranks:
    ranks = _connected.get(_key(manifest, group_name, device))
    if ranks is None:
        raise ValueError(
            f"no layer with tp={manifest.tp} and ep={manifest.ep} has been loaded on this device "
            f"with the group '{group_name}'"
        )
    return ranks
