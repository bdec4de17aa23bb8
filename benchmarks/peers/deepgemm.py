"""DeepGEMM, as vLLM vendors it, in its prefix-sum layout."""

import math
from typing import Any

import torch
from vllm.third_party import deep_gemm

from peers import helpers
from peers.base import Peer, Settings


class DeepGemm(Peer):
    def list_choices(self, tokens: int) -> dict[str, list[Any]]:
        """Experts are aligned to its tile's rows. Its heuristics choose the rest."""
        rows = self.rows_per_expert(tokens)
        return {"rows": [64] if rows < 32 else [128, 64] if rows <= 256 else [128, 256]}

    def run(
        self, x: torch.Tensor, logits: torch.Tensor, experts: Any, settings: Settings
    ) -> torch.Tensor:
        top_k = self.shape.top_k
        deep_gemm.set_pdl(True)
        deep_gemm.set_mk_alignment_for_contiguous_layout(settings["rows"])
        (routing,) = helpers.route(logits, top_k, [settings["rows"]], sort=True)

        def multiply(source: torch.Tensor, name: str) -> torch.Tensor:
            product = x.new_empty(len(routing.sorted_slots), experts[name].shape[1])
            deep_gemm.m_grouped_fp8_gemm_nt_contiguous(
                helpers.quantise(source, gated=name == "down", routing=routing),
                (experts[name], experts[f"{name}_scales"]),
                product,
                routing.ends,
                use_psum_layout=True,
                expected_m_for_psum_layout=math.ceil(self.rows_per_expert(len(x))),
            )
            return product

        products = multiply(multiply(x, "gate_up"), "down")
        return helpers.combine(products, x, top_k, routing.rows, routing.weights)


PEER = DeepGemm
