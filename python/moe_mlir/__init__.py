"""Compiles and runs Mixture-of-Experts layers.

layer = moe_mlir.load("path/or/hub-id", layer=3)
y = layer(x)
"""

from moe_mlir import scalar
from moe_mlir.array import Array
from moe_mlir.checkpoint import CheckpointError
from moe_mlir.compiler import compile
from moe_mlir.description import Description, Format, Groups
from moe_mlir.layer import Layer
from moe_mlir.loading import load
from moe_mlir.manifest import Manifest, TensorSpec
from moe_mlir.runtime import LibraryError, workspace_size
from moe_mlir.tools import CompileError

__all__ = [
    "Array",
    "CheckpointError",
    "CompileError",
    "Description",
    "Format",
    "Groups",
    "Layer",
    "LibraryError",
    "Manifest",
    "TensorSpec",
    "compile",
    "load",
    "scalar",
    "workspace_size",
]
