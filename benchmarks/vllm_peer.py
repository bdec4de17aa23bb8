"""vLLM's Triton kernel, loaded from its sources without the rest of vLLM."""

import ast
import functools
import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import triton
import triton.language as tl

import measure
import triton_helpers
from harness.benchmark_cases import FP8_BLOCK, Layer
from workload import Step

Config = dict[str, int]

FUNCTIONS = {
    "utils.py": ["enable_swap_ab"],
    "fused_moe.py": [
        "write_zeros_to_output",
        "fused_moe_kernel",
        "invoke_fused_moe_triton_kernel",
        "get_default_config",
    ],
}
# The largest tile that Hopper holds, for shapes that vLLM ships no tuning for.
LARGE_TILES = {
    "BLOCK_SIZE_M": 128,
    "BLOCK_SIZE_N": 256,
    "BLOCK_SIZE_K": 64,
    "GROUP_SIZE_M": 16,
    "num_warps": 8,
    "num_stages": 4,
}


@functools.cache
def load(folder: Path) -> SimpleNamespace:
    """Runs only the definitions of FUNCTIONS, among stand-ins for what they import."""
    scope: dict[str, Any] = {
        "__name__": "vllm_fused_moe",
        "Any": Any,
        "functools": functools,
        "torch": torch,
        "triton": triton,
        "tl": tl,
        "envs": SimpleNamespace(VLLM_BATCH_INVARIANT=False),
        "current_platform": SimpleNamespace(
            is_cuda=lambda: True,
            is_rocm=lambda: False,
            is_device_capability=lambda capability: capability == 90,
            is_device_capability_family=lambda capability: capability == 90,
        ),
        # Hopper's kernels make no tensor descriptors of their own.
        "resolve_moe_use_td": lambda: False,
        "warn_if_moe_use_td_ineffective": lambda *_, **__: None,
        "set_triton_allocator": lambda _: None,
    }
    for name, functions in FUNCTIONS.items():
        module = ast.parse((folder / name).read_text())
        module.body = [n for n in module.body if getattr(n, "name", None) in functions]
        exec(compile(module, folder / name, "exec"), scope)
    return SimpleNamespace(**scope)


class VllmLayer:
    """Takes the fastest of a few configurations for each token count, when it first sees it."""

    def __init__(self, layer: Layer, folder: Path) -> None:
        self._shape = layer.model.shape
        self._fp8 = layer.weights == "fp8"
        self._block = [FP8_BLOCK, FP8_BLOCK] if self._fp8 else None
        self._folder = folder
        self._vllm = load(folder)
        self._best: dict[int, Config] = {}

    def list_configs(self, tokens: int) -> list[Config]:
        hidden, intermediate, experts, top_k = self._shape
        dtype = "fp8_w8a8" if self._fp8 else None
        sizes = tokens, experts, intermediate, hidden, top_k
        configs = [self._vllm.get_default_config(*sizes, dtype, self._block)]
        suffix = f",dtype={dtype},block_shape=[{FP8_BLOCK},{FP8_BLOCK}]" if self._fp8 else ""
        # An H200 has the same multiprocessors, and is tuned for more shapes.
        for device in "NVIDIA_H100_80GB_HBM3", "NVIDIA_H200":
            name = f"E={experts},N={intermediate},device_name={device}{suffix}.json"
            if (file := self._folder / "configs" / name).exists():
                tuned = json.loads(file.read_text())
                counts = (key for key in tuned if key.isdecimal())
                configs.append(tuned[min(counts, key=lambda key: abs(int(key) - tokens))])
                break
        if not self._fp8 and tokens * top_k >= LARGE_TILES["BLOCK_SIZE_M"] * experts:
            configs.append(LARGE_TILES)
        return configs

    def run(self, step: Step, config: Config) -> torch.Tensor:
        x, (hidden, intermediate, experts, top_k) = step.x, self._shape
        # vLLM's own rule for when sorting does not pay.
        sort = 4 * len(x) * top_k > experts
        routing = triton_helpers.route(step.logits, top_k, config["BLOCK_SIZE_M"], sort)

        def multiply(source: torch.Tensor, name: str, width: int) -> torch.Tensor:
            is_down = name == "down"
            rows, scales = triton_helpers.transform(source, gated=is_down, fp8=self._fp8)
            product = x.new_empty(len(x), top_k, width)
            self._vllm.invoke_fused_moe_triton_kernel(
                rows,
                step.weights[name],
                product,
                scales,
                step.weights.get(f"{name}_scales"),
                *routing,
                mul_routed_weight=is_down,
                top_k=1 if is_down else top_k,
                config=config,
                compute_type=tl.bfloat16 if x.dtype == torch.bfloat16 else tl.float16,
                use_fp8_w8a8=self._fp8,
                use_int8_w8a8=False,
                use_int8_w8a16=False,
                use_int4_w4a16=False,
                per_channel_quant=False,
                block_shape=self._block,
            )
            return product

        gate_up = multiply(x, "gate_up", 2 * intermediate)
        return triton_helpers.add_slots(multiply(gate_up.flatten(0, 1), "down", hidden))

    def __call__(self, step: Step) -> torch.Tensor:
        tokens = len(step.x)
        if tokens not in self._best:
            configs = self.list_configs(tokens)
            rank = functools.partial(self._time, step)
            self._best[tokens] = min(configs, key=rank) if configs[1:] else configs[0]
        return self.run(step, self._best[tokens])

    def _time(self, step: Step, config: Config) -> float:
        try:
            graph, _ = measure.capture(lambda: self.run(step, config))
        except triton.runtime.OutOfResources:
            return float("inf")
        return measure.median_seconds(graph, rest=False, seconds=0.02)
