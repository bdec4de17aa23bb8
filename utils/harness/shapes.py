"""The sizes of real models' routed experts."""

from typing import Any, NamedTuple


class Shape(NamedTuple):
    hidden: int
    intermediate: int
    experts: int
    top_k: int

    def config(self, **overrides: object) -> dict[str, Any]:
        """The config.json of a model with SwiGLU experts and renormalised softmax routing."""
        return {
            "model_type": "qwen3_moe",
            "dtype": "bfloat16",
            "hidden_act": "silu",
            "num_hidden_layers": 1,
            "hidden_size": self.hidden,
            "moe_intermediate_size": self.intermediate,
            "num_experts": self.experts,
            "num_experts_per_tok": self.top_k,
            "norm_topk_prob": True,
            **overrides,
        }


SHAPES = {
    "qwen3": Shape(hidden=2048, intermediate=768, experts=128, top_k=8),  # Qwen3-30B-A3B
    "mixtral": Shape(hidden=4096, intermediate=14336, experts=8, top_k=2),  # Mixtral-8x7B
    # One of DeepSeek-V3's eight tensor-parallel shards.
    "dsv3": Shape(hidden=7168, intermediate=256, experts=256, top_k=8),
    "olmoe": Shape(hidden=2048, intermediate=1024, experts=64, top_k=8),
}
