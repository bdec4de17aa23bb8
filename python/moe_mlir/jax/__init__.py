"""Layers as JAX pytrees, and the custom call of XLA's under them."""

from moe_mlir.jax.handlers import register
from moe_mlir.jax.pytree import MoE

__all__ = ["MoE", "register"]
