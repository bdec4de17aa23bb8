"""FlashInfer's CuTe DSL kernels for Hopper."""

from typing import Any

import torch
from flashinfer.fused_moe.cute_dsl.sm90_contiguous_gather_grouped_gemm_act_fusion import (
    interleave_up_gate_sm90,
)
from flashinfer.fused_moe.cute_dsl.sm90_fused_moe import cute_dsl_fused_moe_bf16

from peers import helpers
from peers.base import Peer, Settings
from weights import Weights


class FlashInfer(Peer):
    def repack(self, weights: Weights) -> Any:
        return interleave_up_gate_sm90(weights["gate_up"]), weights["down"]

    def list_choices(self, tokens: int) -> dict[str, list[Any]]:
        """The parts of a tactic. Its own tuner would compile and time every combination."""
        rows = self.rows_per_expert(tokens)
        is_narrow = self.shape.intermediate <= 384
        return {
            "rows": [64] if rows < 32 else [128, 64] if rows <= 256 else [128],
            "gate_up_columns": [256, 128] if rows >= 32 else [128, 64, 256],
            # A tile of the down projection is at most twice as wide as it is tall.
            "down_aspect": [2, 1],
            # The fused combine adds atomically, in bf16.
            "fused_combine": [True, False],
            "swizzle": [1, 8] if rows >= 128 else [1],
            # A cluster needs an even number of tiles.
            "cluster": [1, 2] if self.shape.hidden % 512 == 0 else [1],
            "along_rows": [False, True] if rows > 256 and is_narrow else [False],
        }

    def run(
        self, x: torch.Tensor, logits: torch.Tensor, experts: Any, settings: Settings
    ) -> torch.Tensor:
        rows, top_k = settings["rows"], self.shape.top_k
        gate_up = (rows, settings["gate_up_columns"]), settings["swizzle"]
        down = (
            (rows, rows * settings["down_aspect"]),
            (1, settings["cluster"]),
            settings["along_rows"],
        )
        return cute_dsl_fused_moe_bf16(
            x,
            *helpers.choose(logits, top_k),
            *experts,
            num_experts=self.shape.experts,
            top_k=top_k,
            use_fused_finalize=settings["fused_combine"],
            tactic=(rows, gate_up, down),
        )


PEER = FlashInfer
