"""Reads the cases in test/conformance."""

import json

import ml_dtypes  # noqa: F401  (teaches numpy, and so safetensors, bfloat16)
import numpy as np
from safetensors.numpy import load_file

from harness.build import ROOT

FOLDER = ROOT / "test/conformance"
CASES = sorted(path.parent.name for path in FOLDER.glob("*/case.json"))
# Those that the numpy reference can also compute, for any input.
FAMILIES = ["deepseek_v3", "mixtral", "olmoe", "qwen2_moe", "qwen3_moe"]


class Case:
    def __init__(self, family):
        self.folder = FOLDER / family
        self.config = json.loads((self.folder / "config.json").read_text())
        if (beside := self.folder / "hf_quant_config.json").exists():
            stated = json.loads(beside.read_text())["quantization"]
            self.config["quantization_config"] = stated | {"quant_method": "modelopt"}
        case = json.loads((self.folder / "case.json").read_text())
        self.layer = case["layer"]
        self.tolerance = case["tolerance"]

    def inputs(self):
        return load_file(self.folder / "input.safetensors")

    def expected(self):
        return load_file(self.folder / "expected.safetensors")["output"]

    def weights(self):
        """The block's weights, named and laid out as an imported layer takes them."""
        is_mixtral = self.config["model_type"] == "mixtral"
        prefix = f"model.layers.{self.layer}.{'block_sparse_moe' if is_mixtral else 'mlp'}."
        gate, up, down = ("w1", "w3", "w2") if is_mixtral else ("gate_proj", "up_proj", "down_proj")
        block = {
            name.removeprefix(prefix).removesuffix(".weight"): tensor
            for shard in self.folder.glob("model*.safetensors")
            for name, tensor in load_file(shard).items()
            if name.startswith(prefix)
        }

        def gate_up(expert):
            return np.concatenate([block[f"{expert}.{gate}"], block[f"{expert}.{up}"]])

        experts = [f"experts.{e}" for e in range(len(block["gate"]))]
        weights = {
            "gate": block["gate"],
            "gate_bias": block.get("gate.e_score_correction_bias"),
            "gate_up": np.stack([gate_up(expert) for expert in experts]),
            "down": np.stack([block[f"{expert}.{down}"] for expert in experts]),
            "shared_gate": block.get("shared_expert_gate"),
        }
        for shared in "shared_expert", "shared_experts":
            if f"{shared}.{down}" in block:
                weights["shared_gate_up"] = gate_up(shared)
                weights["shared_down"] = block[f"{shared}.{down}"]
        return {name: weight for name, weight in weights.items() if weight is not None}

    def draw_inputs(self, layer, num_tokens):
        """Random tokens, as large as the case's own."""
        random = np.random.default_rng(num_tokens)
        own = self.inputs()["hidden_states"]
        deviation = own.astype(np.float32).std()

        def draw(count):
            rows = random.normal(0, deviation, (count, own.shape[1]))
            return {"hidden_states": rows.astype(own.dtype)}

        return layer.without_fragile_tokens(draw, self.weights(), num_tokens)
