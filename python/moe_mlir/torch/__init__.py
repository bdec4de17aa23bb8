"""Layers as PyTorch modules, and the custom op `torch.ops.moe_mlir.forward` under them."""

from moe_mlir.torch.module import MoE
from moe_mlir.torch.op import call, forward

__all__ = ["MoE", "call", "forward"]
