"""Other implementations of the layer. `benchmark_cases.PEERS` lists them, and each has a module."""

import importlib
import importlib.util

from harness.benchmark_cases import PEERS, Layer
from peers.base import Peer


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # Its parent is missing.
        return False


def list_names(layer: Layer) -> list[str]:
    """The peers that are installed, and take the layer's weights."""
    return [
        name
        for name, peer in PEERS.items()
        if layer.weights in peer.formats and _is_installed(peer.module)
    ]


def load(name: str) -> type[Peer]:
    peer: type[Peer] = importlib.import_module(f"peers.{name}").PEER
    return peer
