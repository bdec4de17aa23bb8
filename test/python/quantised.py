"""Writes a small Qwen3 model whose experts are quantised, in each published layout."""

import json
from functools import partial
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


def to_words(codes, bits):
    packed = pack(codes) if bits == 4 else codes.to(torch.uint8)
    return packed.flatten().view(torch.int32).view(len(codes), -1)


def round_to_integers(weight, block, bits, has_zeros=False):
    """Returns unsigned codes, scales, zero points, and the weights that they stand for."""
    largest, spread = find_largest(weight, block)
    middle = 2 ** (bits - 1)
    scales = (largest / (middle - 1)).bfloat16()
    zeros = torch.randint(4, 13, scales.shape) if has_zeros else torch.full(scales.shape, middle)
    codes = ((weight / spread(scales)).round() + spread(zeros)).clamp(0, 2 * middle - 1)
    return codes.int(), scales, zeros, ((codes - spread(zeros)) * spread(scales)).bfloat16().float()


def to_int4(weight, block, bits=4, has_zeros=False):
    codes, scales, zeros, exact = round_to_integers(weight, block, bits, has_zeros)
    tensors = {
        "weight_packed": to_words(codes, bits),
        "weight_scale": scales,
        "weight_shape": torch.tensor(weight.shape),
    }
    if has_zeros:
        tensors["weight_zero_point"] = to_words(zeros.T, bits).T.contiguous()
    return tensors, exact


to_uint4 = partial(to_int4, has_zeros=True)
to_int8 = partial(to_int4, bits=8)


def to_unpacked_int8(weight, block):
    codes, scales, _, exact = round_to_integers(weight, block, 8)
    return {"weight": (codes - 128).to(torch.int8), "weight_scale": scales}, exact


def to_awq(weight, block):
    codes, scales, zeros, exact = round_to_integers(weight, block, 4, has_zeros=True)
    order = torch.arange(len(weight)).view(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].flatten()
    words = {"qweight": to_words(codes[order].T, 4), "qzeros": to_words(zeros[order].T, 4)}
    return words | {"scales": scales.T.contiguous()}, exact


def to_gptq(weight, block, bits):
    codes, scales, zeros, exact = round_to_integers(weight, block, bits)
    depth = weight.shape[1]
    tensors = {
        "qweight": to_words(codes, bits).T.contiguous(),
        "qzeros": to_words(zeros.T - 1, bits),
        "scales": scales.T.contiguous(),
        "g_idx": torch.arange(depth, dtype=torch.int32) // (block[1] or depth),
    }
    return tensors, exact


def to_nvfp4(weight, block):
    largest, spread = find_largest(weight, block)
    # Gate and up differ in it.
    divisor = (448 * 6 / largest.max() / (1 + torch.rand(1))).float()
    scales = (largest / 6 * divisor).to(torch.float8_e4m3fn)
    codes = ((weight * divisor / spread(scales))[..., None] - E2M1).abs().argmin(-1)
    tensors = {"weight_packed": pack(codes), "weight_scale": scales, "weight_global_scale": divisor}
    return tensors, E2M1[codes] * spread(scales) / divisor


def to_modelopt_nvfp4(weight, block):
    tensors, exact = to_nvfp4(weight, block)
    tensors["weight"] = tensors.pop("weight_packed")
    tensors["weight_scale_2"] = 1 / tensors.pop("weight_global_scale")[0]
    return tensors, exact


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
    return 0.08 if scheme and (scheme.quantise is to_e4m3 or scheme is W4A8) else TOLERANCE["bf16"]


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
        to_uint4: ("pack-quantized", "int", 4),
        to_int8: ("pack-quantized", "int", 8),
        to_unpacked_int8: ("int-quantized", "int", 8),
        to_nvfp4: ("nvfp4-pack-quantized", "float", 4),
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


def gptq(bits, group_size):
    config = {"quant_method": "gptq", "bits": bits, "group_size": group_size, "sym": True}
    config |= {"desc_act": False, "dynamic": {"-:.*attn.*": {}, r"-:.*\.gate$": {}}}
    return Scheme(config, partial(to_gptq, bits=bits), (1, max(group_size, 0) or None))


def modelopt(algorithm, quantise, block):
    config = {"quant_method": "modelopt", "quant_algo": algorithm, "ignore": DENSE}
    return Scheme(config, quantise, block, is_static=True)


BY_TOKEN = {"strategy": "token", "dynamic": True}
W4A8 = compressed(
    to_int4, (1, 128), GROUPS | {"group_size": 128}, BY_TOKEN | {"type": "float", "num_bits": 8}
)
SCHEMES["compressed_int8"] = compressed(to_int8, (1, 32), GROUPS)
SCHEMES["compressed_w8a8"] = compressed(
    to_unpacked_int8, (1, None), {"strategy": "channel"}, BY_TOKEN
)
# Their scales take more bytes in a layer than in the checkpoint.
WIDENED = {
    "compressed_uint4": compressed(to_uint4, (1, 32), GROUPS | {"symmetric": False}),
    "compressed_nvfp4": compressed(
        to_nvfp4, (1, 16), {"strategy": "tensor_group", "group_size": 16}
    ),
    "compressed_w4a8": W4A8,
}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "zero_point": True, "version": "gemm"}
# transformers cannot load these.
FOREIGN = {
    "modelopt_fp8": modelopt("FP8", to_e4m3, (None, None)),
    "modelopt_nvfp4": modelopt("NVFP4", to_modelopt_nvfp4, (1, 16)),
    "awq": Scheme(AWQ | {"modules_to_not_convert": DENSE}, to_awq, (1, 32)),
    "gptq_int4": gptq(4, 32),
    "gptq_int8_channel": gptq(8, -1),
}
ALL_SCHEMES = SCHEMES | WIDENED | FOREIGN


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
