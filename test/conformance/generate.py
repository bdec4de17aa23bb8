"""Writes the cases in CASES: `generate.py [NAME...]`.

Needs PyTorch, transformers 5.17 and compressed-tensors 0.21. Those libraries name, quantise and
dequantise the weights, and compute the expected output; nothing of this project takes part.
"""

import json
import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme, fake_quantize
from compressed_tensors.quantization.utils import calculate_qparams
from safetensors.torch import load_file, save_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize

Json = dict[str, Any]
Tensors = dict[str, torch.Tensor]
# From a module's weight to its stored tensors, and to the weight that those stand for.
Quantizer = Callable[[torch.Tensor], tuple[Tensors, torch.Tensor]]

TOKENS = 37
VOCABULARY = 50


def block_maxima(weight: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    return torch.nn.functional.max_pool2d(weight.abs()[None], (rows, columns), ceil_mode=True)[0]


def compressed_tensors(format_name: str, weights: Json, scale: str = "weight_scale") -> Quantizer:
    args = QuantizationArgs(**weights)
    scheme = QuantizationScheme(targets=["Linear"], weights=args)
    compressor = BaseCompressor.get_value_from_registry(format_name)

    def quantize(weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        rows, columns = args.block_structure or (1, args.group_size or weight.shape[1])
        largest = block_maxima(weight, rows, columns)
        if weights["strategy"] == "tensor":
            largest = largest.max()
        scales = calculate_qparams(-largest, largest, args)[0].bfloat16()
        stored = compressor.compress({"weight": weight, "weight_scale": scales.float()}, scheme)
        restored = compressor.decompress(stored, scheme)["weight"]
        del stored["weight_scale"]
        return stored | {scale: scales}, restored

    return quantize


def with_input_scale(quantizer: Quantizer) -> Quantizer:
    """The first module's scale would saturate the input, so only a larger one passes."""
    seen: list[None] = []

    def quantize(weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        stored, restored = quantizer(weight)
        seen.append(None)
        return stored | {"input_scale": torch.tensor(1e-4 * len(seen) ** 3)}, restored

    return quantize


class StaticInputs(torch.overrides.TorchFunctionMode):
    """Rounds the input of each expert's product to fp8, by the largest scale of its kind."""

    def __init__(self, stored: Tensors) -> None:
        super().__init__()
        self.scales: dict[int, torch.Tensor] = {}
        for name, scale in stored.items():
            if name.endswith("input_scale"):
                depth = stored[name.replace("input_scale", "weight")].shape[1]
                self.scales[depth] = self.scales.get(depth, scale).maximum(scale)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # An expert's matrix is a view of the stack, and the router's is not.
        if self.scales and func is torch.nn.functional.linear and args[1]._is_view():
            tensor = QuantizationArgs(**FP8, strategy="tensor")
            # The layer's activations are bf16 before they are fp8.
            rows = args[0].bfloat16().float()
            args = (fake_quantize(rows, self.scales[rows.shape[-1]], None, tensor), *args[1:])
        return func(*args, **kwargs or {})


def deepseek_v4_format(is_fp4: bool) -> Quantizer:
    """Random codes and power-of-two scales, as transformers reads them."""

    def quantize(weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        rows, columns = weight.shape
        if is_fp4:
            codes = torch.randint(-128, 128, (rows, columns // 2), dtype=torch.int8)
            exponents = torch.randint(-7, -4, (rows, columns // 32))
        else:
            codes = (torch.randn(rows, columns) * 64).to(torch.float8_e4m3fn)
            exponents = torch.randint(-11, -8, (rows // 128, columns // 128))
        scales = exponents.float().exp2().to(torch.float8_e8m0fnu)
        restored = Fp8Dequantize(None)._dequantize_one(codes, scales, torch.float32)
        return {"weight": codes, "scale": scales}, restored

    return quantize


def linear_group(format_name: str, weights: Json, inputs: Json | None, *ignore: str) -> Json:
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    return {
        "quant_method": "compressed-tensors",
        "format": format_name,
        "quantization_status": "compressed",
        "config_groups": {"group_0": group},
        "ignore": list(ignore),
    }


@dataclass
class Case:
    model_type: str
    # The text model's options.
    options: Json
    # The vision tower's, for a multimodal model.
    vision: Json | None = None
    # Added to the saved config.
    extra: Json = field(default_factory=dict)
    # By an expression for the modules' names.
    quantizers: dict[str, Quantizer] = field(default_factory=dict)
    tolerance: float = 0.015
    is_fused: bool = False
    strip_prefix: str = ""


def sizes(hidden: int, intermediate: int, top_k: int, **options: Any) -> Json:
    return {
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "moe_intermediate_size": intermediate,
        "num_experts_per_tok": top_k,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "vocab_size": VOCABULARY,
        "pad_token_id": None,
    } | options


FP8 = {"type": "float", "num_bits": 8, "symmetric": True}
FP8_BLOCK = FP8 | {"strategy": "block", "block_structure": [128, 128]}
FP8_CHANNEL = FP8 | {"strategy": "channel"}
FP8_TOKEN = FP8 | {"strategy": "token", "dynamic": True}
INT4 = {"type": "int", "num_bits": 4, "symmetric": True, "strategy": "group", "group_size": 32}
BLOCKS = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
DEEPSEEK = {"first_k_dense_replace": 0, "n_group": 1, "topk_group": 1}

CASES = {
    "deepseek_v3_fp8_ragged": Case(
        "deepseek_v3",
        sizes(136, 160, 2, n_routed_experts=3, **DEEPSEEK),
        extra={"quantization_config": BLOCKS | {"modules_to_not_convert": ["gate", "lm_head"]}},
        quantizers={
            "experts": compressed_tensors("float-quantized", FP8_BLOCK, "weight_scale_inv")
        },
        tolerance=0.08,
    ),
    "deepseek_v4_table_fp4": Case(
        "deepseek_v4",
        sizes(128, 128, 3, n_routed_experts=5, mlp_layer_types=["hash_moe"], swiglu_limit=2.0),
        extra={"expert_dtype": "fp4", "quantization_config": BLOCKS | {"scale_fmt": "ue8m0"}},
        quantizers={r"\.experts": deepseek_v4_format(True), "shared": deepseek_v4_format(False)},
        tolerance=0.08,
        strip_prefix="model.",
    ),
    "ernie4_5_moe_biases": Case(
        "ernie4_5_moe",
        sizes(50, 21, 3, moe_num_experts=11, moe_layer_start_index=0, use_bias=True)
        | {"moe_k": 3, "moe_norm_min": 0.5},
    ),
    "kimi_k25_int4": Case(
        "kimi_k25",
        sizes(96, 160, 2, n_routed_experts=5, model_type="deepseek_v3", **DEEPSEEK),
        vision={"num_hidden_layers": 1, "hidden_size": 16, "num_attention_heads": 1},
        extra={
            "quantization_config": linear_group(
                "pack-quantized", INT4, None, "re:.*shared_experts.*", r"re:.*mlp\.gate$"
            )
        },
        quantizers={r"\.experts": compressed_tensors("pack-quantized", INT4)},
    ),
    "llama4_top_2": Case(
        "llama4",
        sizes(70, 45, 2, num_local_experts=5, intermediate_size_mlp=8),
        vision={"num_hidden_layers": 1, "hidden_size": 16, "num_attention_heads": 1}
        | {"intermediate_size": 8, "projector_input_dim": 8, "projector_output_dim": 8},
    ),
    "mixtral_fp8_static": Case(
        "mixtral",
        sizes(144, 96, 2, num_local_experts=4),
        extra={"quantization_config": {"quant_method": "fp8", "activation_scheme": "static"}},
        quantizers={
            "experts": with_input_scale(
                compressed_tensors("float-quantized", FP8 | {"strategy": "tensor"})
            )
        },
        tolerance=0.04,
    ),
    "nemotron_h_latent": Case(
        "nemotron_h",
        sizes(88, 52, 3, n_routed_experts=12, n_group=3, topk_group=2, moe_latent_size=40)
        | {"layers_block_type": ["moe"], "moe_shared_expert_intermediate_size": 36}
        | {"mlp_bias": True, "routed_scaling_factor": 2.5},
    ),
    "qwen2_moe_fp8_channel": Case(
        "qwen2_moe",
        sizes(150, 75, 2, num_experts=4, shared_expert_intermediate_size=90),
        extra={
            "quantization_config": linear_group(
                "float-quantized", FP8_CHANNEL, FP8_TOKEN, "re:.*gate$", "lm_head"
            )
        },
        quantizers={"_proj": compressed_tensors("float-quantized", FP8_CHANNEL)},
        tolerance=0.08,
    ),
    "qwen3_5_moe_fused": Case(
        "qwen3_5_moe",
        sizes(56, 24, 3, num_experts=7, shared_expert_intermediate_size=20),
        vision={"depth": 1, "hidden_size": 16, "num_heads": 1, "intermediate_size": 8},
        is_fused=True,
    ),
}


def is_in_block(name: str) -> bool:
    pattern = r"(layers|blocks)\.0\.(mlp|ffn|feed_forward|block_sparse_moe|mixer)\."
    return bool(re.search(pattern, name)) and not re.search("vision|visual", name)


def get_block(model: torch.nn.Module) -> torch.nn.Module:
    return next(module for module in model.modules() if hasattr(module, "experts"))


def draw(name: str, tensor: torch.Tensor, num_experts: int) -> torch.Tensor:
    if name.endswith("tid2eid"):
        return torch.rand(len(tensor), num_experts).argsort()[:, : tensor.shape[1]].contiguous()
    values = torch.randn(tensor.shape)
    if "bias" in name:
        return (values * 0.2).bfloat16()
    # Blocks of columns and of rows differ in size, so that a misplaced scale shows.
    for dim in -2, -1:
        gains = torch.rand(tensor.shape[dim] // 32 + 1).add(0.5).repeat_interleave(32)
        values *= gains[: tensor.shape[dim]].view(-1, *[1] * (-1 - dim))
    return (values / tensor.shape[-1] ** 0.5).bfloat16()


def generate(case: Case, folder: Path, scratch: Path) -> None:
    torch.manual_seed(0)
    if case.vision:
        kind = transformers.AutoModelForImageTextToText
        options = {"text_config": case.options, "vision_config": case.vision}
    else:
        kind, options = transformers.AutoModelForCausalLM, case.options
    config = transformers.AutoConfig.for_model(case.model_type, **options)
    model = kind.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(scratch, save_original_format=not case.is_fused)
    num_experts = get_block(model).experts.num_experts

    # `plain` is the whole model, unquantised, and `stored` the block alone.
    plain, stored = load_file(scratch / "model.safetensors"), {}
    for name in sorted(filter(is_in_block, plain)):
        plain[name] = stored[name] = draw(name, plain[name], num_experts).to(plain[name].dtype)
        for pattern, quantizer in case.quantizers.items():
            if re.search(pattern, name):
                tensors, plain[name] = quantizer(stored.pop(name).float())
                stored |= {name.removesuffix("weight") + key: t for key, t in tensors.items()}
    save_file({n: t.contiguous() for n, t in plain.items()}, scratch / "model.safetensors")
    block = get_block(
        kind.from_pretrained(scratch, dtype=torch.float32, experts_implementation="eager")
    )

    inputs = {"hidden_states": torch.randn(TOKENS, case.options["hidden_size"]).bfloat16()}
    if getattr(block, "is_hash", False):
        inputs["input_ids"] = torch.randint(VOCABULARY, (TOKENS,), dtype=torch.int32)
    with torch.no_grad(), StaticInputs(stored):
        output = block(*(t[None].float() if t.dim() == 2 else t for t in inputs.values()))
    output = (output[0] if isinstance(output, tuple) else output).reshape(TOKENS, -1)

    folder.mkdir(exist_ok=True)
    stored = {n.removeprefix(case.strip_prefix): t.contiguous() for n, t in stored.items()}
    save_file(stored, folder / "model.safetensors")
    save_file(inputs, folder / "input.safetensors")
    save_file({"output": output.contiguous()}, folder / "expected.safetensors")
    saved = json.loads((scratch / "config.json").read_text()) | case.extra
    (folder / "config.json").write_text(json.dumps(saved, indent=2) + "\n")
    (folder / "case.json").write_text(json.dumps({"layer": 0, "tolerance": case.tolerance}) + "\n")


if __name__ == "__main__":
    for case_name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as temporary:
            generate(CASES[case_name], Path(__file__).parent / case_name, Path(temporary))
