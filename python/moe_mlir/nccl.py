"""Starts NCCL as moe-run does, over any way to gather bytes."""

import ctypes
import functools
from collections.abc import Callable
from ctypes import c_void_p

from moe_mlir import cuda, native
from moe_mlir.runtime import LibraryError, Peers, Status


def connect(tp: int, ep: int, rank: int, device: int, gather: Callable[[bytes], bytes]) -> Peers:
    """All ranks call this together. `gather` joins their bytes, in the order of the ranks.

    It takes the copy of NCCL that the process has loaded, as the emitted library does.
    """
    error = functools.partial(LibraryError, Status.COLLECTIVE_ERROR)
    own, handle = ctypes.create_string_buffer(native.get("moeNcclIdsSize")()), c_void_p()
    native.call(error, "moeNcclMakeIds", tp, ep, rank, own, handle)
    ids = gather(own.raw)
    communicators = (c_void_p * 3)()
    with cuda.use(device):
        native.call(error, "moeNcclConnect", handle, ids, len(ids) // len(own), communicators)
    whole, along_tp, along_ep = (communicator or 0 for communicator in communicators)
    return Peers(whole, along_tp, along_ep)
