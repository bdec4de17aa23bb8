"""`matmul_ogs` of Triton's kernels, as vLLM vendors them, with SwiGLU in its epilogue."""

# ruff: noqa: E402

import importlib
import sys
from typing import Any

import torch
import triton
import triton.language as tl

# The vendored copy imports itself by this name.
sys.modules["triton_kernels"] = importlib.import_module("vllm.third_party.triton_kernels")

from triton_kernels.matmul_ogs import FnSpecs, FusedActivation, PrecisionConfig, matmul_ogs
from triton_kernels.matmul_ogs_details import opt_flags
from triton_kernels.routing import routing
from triton_kernels.tensor import FP4, convert_layout, wrap_torch_tensor
from triton_kernels.tensor_details.layout import HopperMXScaleLayout, HopperMXValueLayout

from peers import helpers
from peers.base import MATMULS, Peer, Settings
from weights import Weights


@triton.jit(repr=lambda _: "swiglu")
def _swiglu(pairs: tl.tensor) -> tl.tensor:
    """Its own is gpt-oss's, which adds one to the up projection."""
    gate, up = tl.split(pairs.to(tl.float32).reshape(pairs.shape[0], pairs.shape[1] // 2, 2))
    return gate * tl.sigmoid(gate) * up


SWIGLU = FusedActivation(FnSpecs("plain_swiglu", _swiglu, ()), (), reduction_n=2)


def _repack(weights: Weights, name: str) -> tuple[Any, Any]:
    def arrange(tensor: torch.Tensor) -> torch.Tensor:
        if name == "gate_up":
            tensor = torch.stack(tensor.chunk(2, dim=1), dim=2).flatten(1, 2)
        return tensor.mT

    values, scales = arrange(weights[name]), weights.get(f"{name}_scales")
    if scales is None:
        return values, PrecisionConfig()
    # The kernel reads the scales of a step of K, four groups, without a mask.
    scales = arrange(torch.nn.functional.pad(scales, (0, -scales.shape[-1] % 4)))
    values = convert_layout(wrap_torch_tensor(values, dtype=FP4), HopperMXValueLayout, mx_axis=1)
    scales = convert_layout(wrap_torch_tensor(scales), HopperMXScaleLayout, mx_axis=1, num_warps=8)
    return values, PrecisionConfig(weight_scale=scales)


class TritonKernels(Peer):
    def repack(self, weights: Weights) -> Any:
        return {name: _repack(weights, name) for name in MATMULS}

    def list_choices(self, tokens: int) -> dict[str, list[Any]]:
        """Constraints on its heuristics."""
        rows = int(self.rows_per_expert(tokens))
        # As in vLLM, whose MXFP4 never splits K on Hopper.
        usual = {} if self.layer.weights == "bf16" else {"split_k": 1}
        constraints = [usual]
        if 16 <= rows < 128:
            # Its tile has the mean number of rows, so half of the experts need a second.
            constraints.append(usual | {"block_m": min(128, 2 * triton.next_power_of_2(rows))})
        elif rows >= 128 and self.layer.weights == "bf16":
            constraints.append({"is_persistent": False})
        return dict.fromkeys(MATMULS, constraints)

    def run(
        self, x: torch.Tensor, logits: torch.Tensor, experts: Any, settings: Settings
    ) -> torch.Tensor:
        plan, gather, scatter = routing(logits, self.shape.top_k)

        def multiply(source: torch.Tensor, name: str, **options: Any) -> torch.Tensor:
            opt_flags.reset_opt_flags_constraints()
            opt_flags.update_opt_flags_constraints(settings[name])
            values, precision = experts[name]
            return matmul_ogs(source, values, None, plan, precision_config=precision, **options)

        hidden = multiply(x, "gate_up", gather_indx=gather, fused_activation=SWIGLU)
        products = multiply(hidden, "down", gammas=plan.gate_scal)
        # Its own sum gives a token only one warp.
        return helpers.combine(products, x, self.shape.top_k, rows=scatter.src_indx)


PEER = TritonKernels
