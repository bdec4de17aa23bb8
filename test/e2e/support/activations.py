"""Activations, each as the body of a `moe.activation` and in numpy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from support.reference import sigmoid


class Activation(NamedTuple):
    body: str
    apply: Callable


def split(columns, gating):
    """Returns the arguments of an activation."""
    if gating == "interleaved":
        return columns[:, 0::2], columns[:, 1::2]
    return np.split(columns, 2 if gating else 1, axis=1)


_SWIGLU = """^bb0(%g: f32, %u: f32):
    %one = arith.constant 1.0 : f32
    %negated = arith.negf %g : f32
    %exp = math.exp %negated : f32
    %divisor = arith.addf %one, %exp : f32
    %silu = arith.divf %g, %divisor : f32
    %value = arith.mulf %silu, %u : f32
    moe.yield %value"""
_CLAMPED = """^bb0(%g: f32, %u: f32):
    %high = arith.constant 1.5 : f32
    %low = arith.constant -0.5 : f32
    %below = arith.minimumf %g, %high : f32
    %clamped = arith.maximumf %below, %low : f32
    %shifted = arith.addf %u, %high : f32
    %value = arith.mulf %clamped, %shifted : f32
    moe.yield %value"""
_TANH = """^bb0(%g: f32, %u: f32):
    %tanh = math.tanh %g : f32
    %value = arith.mulf %tanh, %u : f32
    moe.yield %value"""
# It is 0 times infinity at 0.
_SIGNED_ROOT = """^bb0(%g: f32, %u: f32):
    %size = math.absf %g : f32
    %inverse = math.rsqrt %size : f32
    %root = arith.mulf %g, %inverse : f32
    %value = arith.mulf %root, %u : f32
    moe.yield %value"""
_SQUARED_RELU = """^bb0(%u: f32):
    %zero = arith.constant 0.0 : f32
    %relu = arith.maximumf %u, %zero : f32
    %value = arith.mulf %relu, %relu : f32
    moe.yield %value"""

ACTIVATIONS = {
    "swiglu": Activation(_SWIGLU, lambda g, u: g * sigmoid(g) * u),
    "clamped": Activation(_CLAMPED, lambda g, u: np.clip(g, -0.5, 1.5) * (u + 1.5)),
    "tanh": Activation(_TANH, lambda g, u: np.tanh(g) * u),
    "signed_root": Activation(_SIGNED_ROOT, lambda g, u: g / np.sqrt(np.abs(g)) * u),
    "squared_relu": Activation(_SQUARED_RELU, lambda u: np.maximum(u, 0) ** 2),
}
