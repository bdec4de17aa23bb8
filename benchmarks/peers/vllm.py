"""vLLM's Triton kernel."""

import inspect
import json
from pathlib import Path
from typing import Any

import torch
import triton.language as tl
from vllm.model_executor.layers.fused_moe.fused_moe import (
    get_default_config,
    invoke_fused_moe_triton_kernel,
)

from harness.benchmark_cases import FP8_BLOCK
from peers import helpers
from peers.base import Peer, Settings

CONFIGS = Path(inspect.getfile(get_default_config)).parent / "configs"
# The largest tile that Hopper holds, for shapes that vLLM ships no tuning for.
LARGE_TILES = {
    "BLOCK_SIZE_M": 128,
    "BLOCK_SIZE_N": 256,
    "BLOCK_SIZE_K": 64,
    "GROUP_SIZE_M": 16,
    "num_warps": 8,
    "num_stages": 4,
}


class Vllm(Peer):
    @property
    def _block(self) -> list[int] | None:
        return [FP8_BLOCK, FP8_BLOCK] if self.layer.weights == "fp8" else None

    def list_choices(self, tokens: int) -> dict[str, list[Any]]:
        hidden, intermediate, experts, top_k = self.shape
        dtype = "fp8_w8a8" if self._block else None
        sizes = tokens, experts, intermediate, hidden, top_k
        configs = [get_default_config(*sizes, dtype, self._block)]
        suffix = f",dtype={dtype},block_shape=[{FP8_BLOCK},{FP8_BLOCK}]" if dtype else ""
        # An H200 has the same multiprocessors, and is tuned for more shapes.
        for device in "NVIDIA_H100_80GB_HBM3", "NVIDIA_H200":
            file = CONFIGS / f"E={experts},N={intermediate},device_name={device}{suffix}.json"
            if file.exists():
                tuned = json.loads(file.read_text())
                counts = (key for key in tuned if key.isdecimal())
                configs.append(tuned[min(counts, key=lambda key: abs(int(key) - tokens))])
                break
        if not dtype and self.rows_per_expert(tokens) >= LARGE_TILES["BLOCK_SIZE_M"]:
            configs.append(LARGE_TILES)
        return {"config": configs}

    def run(
        self, x: torch.Tensor, logits: torch.Tensor, experts: Any, settings: Settings
    ) -> torch.Tensor:
        config, top_k = settings["config"], self.shape.top_k
        # vLLM's own rule for when sorting does not pay.
        sort = self.rows_per_expert(len(x)) > 1 / 4
        (routing,) = helpers.route(logits, top_k, [config["BLOCK_SIZE_M"]], sort)

        def multiply(source: torch.Tensor, name: str) -> torch.Tensor:
            is_down, scales = name == "down", None
            if self._block:
                source, scales = helpers.quantise(source, gated=is_down)
            elif is_down:
                source = helpers.swiglu(source)
            product = x.new_empty(len(x), top_k, experts[name].shape[1])
            invoke_fused_moe_triton_kernel(
                source,
                experts[name],
                product,
                scales,
                experts.get(f"{name}_scales"),
                routing.weights,
                routing.sorted_slots if sort else None,
                routing.block_experts,
                routing.padded_rows,
                mul_routed_weight=is_down,
                top_k=1 if is_down else top_k,
                config=config,
                compute_type=tl.bfloat16,
                use_fp8_w8a8=bool(self._block),
                use_int8_w8a8=False,
                use_int8_w8a16=False,
                use_int4_w4a16=False,
                per_channel_quant=False,
                block_shape=self._block,
            )
            return product.flatten(0, 1)

        return helpers.combine(multiply(multiply(x, "gate_up"), "down"), x, top_k)


PEER = Vllm
