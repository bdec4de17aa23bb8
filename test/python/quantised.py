"""Writes a small Qwen3 model whose experts are quantised, in each published layout."""

import json
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, Qwen3MoeConfig

from harness.compare import TOLERANCE

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
NUM_LAYERS = 2
DENSE = ["lm_head"] + [
    f"model.layers.{layer}.{name}"
    for layer in range(NUM_LAYERS)
    for name in ("mlp.gate", *(f"self_attn.{letter}_proj" for letter in "qkvo"))
]


def find_largest(weight, block):
    """Returns each block's largest magnitude, and a function that spreads such a tensor."""
    rows, columns = (size or whole for size, whole in zip(block, weight.shape, strict=True))
    largest = weight.abs().unflatten(1, (-1, columns)).unflatten(0, (-1, rows)).amax((1, 3))
    return largest, lambda t: t.float().repeat_interleave(rows, 0).repeat_interleave(columns, 1)


def pack(codes):
    return (codes[:, ::2] | codes[:, 1::2] << 4).to(torch.uint8)


def to_e4m3(weight, block):
    largest, spread = find_largest(weight, block)
    scales = (largest / 448).bfloat16()
    values = (weight / spread(scales)).clamp(-448, 448).to(torch.float8_e4m3fn)
    stored = scales.flatten() if block == (None, None) else scales
    return {"weight": values, "weight_scale": stored}, values.float() * spread(scales)


def to_int4(weight, block):
    largest, spread = find_largest(weight, block)
    scales = (largest / 7).bfloat16()
    values = (weight / spread(scales)).round().clamp(-8, 7)
    tensors = {
        "weight_packed": pack(values.int() + 8).view(torch.int32),
        "weight_scale": scales,
        "weight_shape": torch.tensor(weight.shape),
    }
    return tensors, (values * spread(scales)).bfloat16().float()


def to_mxfp4(weight, block):
    largest, spread = find_largest(weight, block)
    exponents = (largest / 6).log2().ceil()
    codes = ((weight / spread(2**exponents))[..., None] - E2M1).abs().argmin(-1)
    tensors = {"weight_packed": pack(codes), "weight_scale": (exponents + 127).to(torch.uint8)}
    return tensors, E2M1[codes] * spread(2**exponents)


class Scheme(NamedTuple):
    config: dict
    quantise: object
    # None stands for all rows, or all columns.
    block: tuple
    is_static: bool = False


def get_tolerance(scheme):
    """As for the conformance cases: the dequantised model does not round its inputs to e4m3."""
    return 0.08 if scheme and scheme.quantise is to_e4m3 else TOLERANCE["bf16"]


def fp8(block, is_static=False):
    config = {
        "quant_method": "fp8",
        "activation_scheme": "static" if is_static else "dynamic",
        "weight_block_size": block[0] and list(block),
        "modules_to_not_convert": DENSE,
    }
    return Scheme(config, to_e4m3, block, is_static)


def compressed(quantise, block, weights, inputs=None):
    format, kind, bits = {
        to_e4m3: ("float-quantized", "float", 8),
        to_int4: ("pack-quantized", "int", 4),
        to_mxfp4: ("mxfp4-pack-quantized", "float", 4),
    }[quantise]
    number = {"type": kind, "num_bits": bits, "symmetric": True}
    group = {
        "targets": ["Linear"],
        "weights": number | weights,
        "input_activations": inputs and number | inputs,
    }
    config = {
        "quant_method": "compressed-tensors",
        "format": format,
        "quantization_status": "compressed",
        "config_groups": {"group_0": group},
        "ignore": DENSE,
    }
    return Scheme(config, quantise, block, bool(inputs and not inputs["dynamic"]))


GROUPS = {"strategy": "group", "group_size": 32}
SCHEMES = {
    "fp8_block": fp8((128, 128)),
    "fp8_tensor": fp8((None, None)),
    "fp8_static": fp8((None, None), is_static=True),
    "compressed_fp8_block": compressed(
        to_e4m3,
        (128, 128),
        {"strategy": "block", "block_structure": [128, 128]},
        {"strategy": "group", "group_size": 128, "dynamic": True},
    ),
    "compressed_fp8_channel": compressed(
        to_e4m3, (1, None), {"strategy": "channel"}, {"strategy": "token", "dynamic": True}
    ),
    "compressed_fp8_static": compressed(
        to_e4m3, (None, None), {"strategy": "tensor"}, {"strategy": "tensor", "dynamic": False}
    ),
    "compressed_int4": compressed(to_int4, (1, 32), GROUPS),
    "compressed_int4_channel": compressed(to_int4, (1, None), {"strategy": "channel"}),
    "compressed_mxfp4": compressed(to_mxfp4, (1, 32), GROUPS | {"scale_dtype": "torch.uint8"}),
}


def save_model(folder, scheme=None, seed=0, **fields):
    """Returns the dequantised model in float32, as transformers computes it."""
    sizes = {
        "vocab_size": 256,
        "hidden_size": 256,
        "moe_intermediate_size": 256,
        "num_hidden_layers": NUM_LAYERS,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 64,
        "num_experts": 8,
        "num_experts_per_tok": 3,
        "norm_topk_prob": True,
        "max_position_embeddings": 512,
        "initializer_range": 0.06,
    }
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(Qwen3MoeConfig(**sizes | fields), dtype=torch.bfloat16)
    model.save_pretrained(folder)
    file = folder / "model.safetensors"
    stored, exact = {}, load_file(file)
    for name, weight in exact.items():
        stored[name] = weight.clone()
        if not scheme or ".experts." not in name:
            continue
        # Unequal magnitudes, so that a scale in the wrong place shows.
        factors = [2 ** (torch.rand(size // 32) - 0.5) for size in weight.shape]
        uneven = weight.float() * torch.outer(*(f.repeat_interleave(32) for f in factors))
        tensors, exact[name] = scheme.quantise(uneven, scheme.block)
        if scheme.config["quant_method"] == "fp8":
            key = "weight_scale_inv" if scheme.block[0] else "weight_scale"
            tensors[key] = tensors.pop("weight_scale").float()
        if scheme.is_static:
            tensors["input_scale"] = torch.tensor([0.25])
        del stored[name]
        stored |= {name.removesuffix("weight") + key: tensor for key, tensor in tensors.items()}

    save_file({name: tensor.clone() for name, tensor in exact.items()}, file, {"format": "pt"})
    reference = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, experts_implementation="eager"
    )
    for parameter in reference.parameters():
        # It may be mapped from the file.
        parameter.data = parameter.data.clone()
    file.unlink()
    save_file(stored, file, {"format": "pt"})
    if scheme:
        config = json.loads((folder / "config.json").read_text())
        config["quantization_config"] = scheme.config
        (folder / "config.json").write_text(json.dumps(config))
    return reference.requires_grad_(False)
