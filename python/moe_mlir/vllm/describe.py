"""Turns what vLLM knows of a layer into a `Description`, or says why there is none."""

import dataclasses
import sys
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import torch
from vllm import envs
from vllm.config import get_current_vllm_config

from moe_mlir import scalar
from moe_mlir.description import Description, FloatType, Format, Gating, Groups
from moe_mlir.manifest import ALIGNMENT
from moe_mlir.scalar import Body, Scalar
from moe_mlir.torch.op import name_dtype
from moe_mlir.vllm import packing

# The others hand over weights that a back end has already rearranged.
_LOAD_FORMATS = (
    *("auto", "dummy", "fastsafetensors", "hf", "instanttensor", "mistral", "npcache", "pt"),
    *("runai_streamer", "safetensors"),
)
# The others hand over rows that are quantised, or sorted by expert.
_ALL_TO_ALLS = "allgather_reducescatter", "deepep_high_throughput", "deepep_v2"
# The other packages in vllm.models reach past the layer, to its back end's weights or results.
_MODEL_PACKAGES = (
    *("deepseek_v32", "hy_v4_flash", "inkling", "minicpm5_moe", "mistral", "nemotron_h"),
    *("qwen3_5", "step5"),
)
_MXFP4_GROUP = 32
_NVFP4 = Format("nvfp4", (1, 16))
# These create no parameters for biases.
_WITHOUT_BIASES = (
    *("AutoAWQMoEMethod", "CompressedTensorsW4A4Nvfp4MoEMethod", "ModelOptFp8MoEMethod"),
    *("CompressedTensorsW4A8Fp8MoEMethod", "CompressedTensorsW8A8Fp8MoEMethod"),
    "ModelOptNvFp4FusedMoE",
)


class UnsupportedError(Exception):
    """Why a layer stays vLLM's."""


class Storage(NamedTuple):
    format: Format | None
    # What follows `w13_` and `w2_` in the names of the layer's parameters.
    weight: str = "weight"
    scale: str = "weight_scale"
    channel_scale: str = ""
    rearrangement: packing.Rearrangement | None = None
    # Whether it is the checkpoint, and not the model, that says if there are biases.
    may_load_biases: bool = False


class Plan(NamedTuple):
    description: Description
    storage: Storage

    def __str__(self) -> str:
        layer = self.description
        weights: str = layer.dtype
        if isinstance(layer.format, Format):
            weights = f"{layer.format.encoding} by {layer.format.block}"
        return f"{weights}, given {layer.routing}"


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


def check_engine(layer: Any) -> None:
    """Refuses what the engine's options or the model's own code rule out."""
    config, moe = get_current_vllm_config(), layer.moe_config
    _require(moe.moe_backend == "auto", f"--moe-backend asks for {moe.moe_backend}")
    if lora := config.lora_config:
        _require(not lora.fully_sharded_loras, "its adapters are fully sharded")
        _require(not lora.enable_moe_shared_loras, "its experts share their adapters' factors")
        _require(lora.lora_dtype in ("auto", moe.in_dtype), "its adapters have another type")
    _require(not config.parallel_config.enable_elastic_ep, "the number of ranks may change")
    _require(not config.offload_config.uva.cpu_offload_gb, "weights may lie in the host's memory")
    load_format = config.load_config.load_format
    _require(load_format in _LOAD_FORMATS, f"{load_format} may load rearranged weights")
    _require(
        getattr(layer.quant_config, "online_quantization_config", None) is None,
        "weights are quantised as they are loaded",
    )
    _require(not layer.expert_map_manager.num_fused_shared_experts, "shared experts are appended")
    if moe.moe_parallel_config.use_all2all_kernels:
        name = moe.moe_parallel_config.all2all_backend
        _require(name in _ALL_TO_ALLS, f"the all-to-all is {name}")
    for frame, _ in traceback.walk_stack(sys._getframe()):
        path = frame.f_globals.get("__name__", "").split(".")
        if path[:2] == ["vllm", "models"] and len(path) > 2:
            _require(path[2] in _MODEL_PACKAGES, f"{path[2]} has kernels of its own for it")


def describe(layer: Any, method: Any) -> Plan:
    """`method` is vLLM's own quantisation method for the layer."""
    moe = layer.moe_config
    _require(layer.params_dtype == moe.in_dtype, "its weights and inputs differ in type")
    storage = _find_storage(method)
    gating, activation = _find_activation(moe)
    hidden, width = moe.hidden_dim, moe.intermediate_size_per_partition
    if type(method).__name__ == "GptOssMxfp4MoEMethod":
        _require(gating == "interleaved", "gpt-oss's format has another activation")
        # Its loader gives each rank whole groups.
        width += -width % _MXFP4_GROUP
    if storage.rearrangement:
        _require(gating != "interleaved", "its packed gate and up are interleaved")
    _check_sizes(storage.format, gating, hidden, width, moe.in_dtype)
    has_map = layer.expert_map_manager.expert_map is not None
    description = Description(
        hidden_size=hidden,
        intermediate_size=width,
        num_experts=moe.num_experts,
        local_experts=moe.num_local_experts if has_map else 0,
        top_k=moe.experts_per_token,
        dtype=cast(FloatType, name_dtype(moe.in_dtype)),
        gating=gating,
        activation=activation,
        bias=moe.has_bias or storage.may_load_biases,
        format=storage.format,
        **(_find_routing(layer) or _name_ids(moe)),
    )
    return Plan(description, storage)


def _find_storage(method: Any) -> Storage:
    """A subclass of a known method may lay its weights out differently, so is unknown."""
    name = type(method).__name__
    _require(type(method).__module__.startswith("vllm."), f"{name} is not vLLM's own")
    _require(not (method.moe.has_bias and name in _WITHOUT_BIASES), f"{name} loads no biases")
    match name:
        case "UnquantizedFusedMoEMethod":
            return Storage(None)
        case "Fp8MoEMethod":
            block = tuple(method.moe_block_shape) if method.block_quant else "tensor"
            is_static = method.quant_config.activation_scheme == "static"
            return Storage(_describe_fp8(block, is_static), scale=method.weight_scale_name)
        case "CompressedTensorsW8A8Fp8MoEMethod":
            block = tuple(method.weight_block_size or ()) or str(method.weight_quant.strategy)
            return Storage(_describe_fp8(block, method.static_input_scales))
        case "ModelOptFp8MoEMethod":
            return Storage(_describe_fp8("tensor", is_static=True))
        case "GptOssMxfp4MoEMethod" | "Mxfp4MoEMethod" | "PackedMxfp4MoEMethod":
            _require(method.activation_key is None, "its MXFP4 weights meet quantised inputs")
            _require(method.moe.in_dtype == torch.bfloat16, "vLLM's MXFP4 is for bf16")
            weight = "weight_packed" if name.startswith("Packed") else "weight"
            return Storage(Format("mxfp4", (1, _MXFP4_GROUP)), weight)
        case "ModelOptNvFp4FusedMoE":
            _check_inputs(differ=not method.use_a16)
            size = method.quant_config.group_size
            _require((1, size) == _NVFP4.block, f"its NVFP4 has groups of {size}")
            return Storage(
                _NVFP4, channel_scale="weight_scale_2", rearrangement=packing.modelopt_nvfp4
            )
        case "CompressedTensorsW4A4Nvfp4MoEMethod":
            _check_inputs(differ=not method.use_a16)
            names = "weight_packed", "weight_scale", "weight_global_scale"
            return Storage(_NVFP4, *names, packing.compressed_nvfp4)
        case "CompressedTensorsW8A8Int8MoEMethod":
            _check_inputs(differ=True)
            return Storage(Format("int8", "channel"), rearrangement=packing.compressed_int8)
        case "CompressedTensorsWNA16MoEMethod" | "CompressedTensorsW4A8Fp8MoEMethod":
            return _find_packed_storage(method.weight_quant, method.input_quant is not None)
        case "AutoAWQMoEMethod":
            config = method.quant_config
            version = str(config.full_config.get("version") or "gemm").lower()
            _require(version == "gemm" and config.zero_point, "its AWQ is not GEMM's, with zeros")
            format = Format("uint4", (1, config.group_size))
            return Storage(format, "qweight", "scales", rearrangement=packing.awq)
        case "AutoGPTQMoEMethod":
            config = method.quant_config
            _require(config.is_sym, "its GPTQ weights have zero points")
            _require(not config.desc_act, "its columns are reordered")
            format = _describe_integers(config.quant_type.size_bits, config.group_size)
            return Storage(format, "qweight", "scales", "", packing.gptq, may_load_biases=True)
    raise UnsupportedError(f"its weights are those of {name}")


def _find_packed_storage(weights: Any, has_fp8_inputs: bool) -> Storage:
    """`weights` are compressed-tensors' arguments."""
    _require(weights.actorder != "group", "its columns are reordered")
    block = 1, weights.group_size
    if has_fp8_inputs:
        _check_inputs(differ=True)
        format, rearrangement = Format("int4_a8", block), packing.compressed_int4_a8
    elif not weights.symmetric:
        _require(weights.num_bits == 4, f"its weights of {weights.num_bits} bits have zero points")
        format, rearrangement = Format("uint4", block), packing.compressed_uint4
    else:
        return Storage(_describe_integers(weights.num_bits, weights.group_size), "weight_packed")
    return Storage(format, "weight_packed", rearrangement=rearrangement)


def _describe_integers(bits: int, group_size: int) -> Format:
    _require(bits in (4, 8), f"its weights have {bits} bits")
    return Format("int4" if bits == 4 else "int8", (1, group_size) if group_size > 0 else "channel")


def _check_inputs(differ: bool) -> None:
    """`differ` says that we round inputs more finely than the checkpoint asks, or not at all."""
    _require(not (differ and envs.VLLM_STRICT_QUANT_SCHEME), "VLLM_STRICT_QUANT_SCHEME is set")


def _describe_fp8(block: Any, is_static: bool) -> Format:
    # We scale inputs by groups of columns, which is finer than by token or by tensor.
    _check_inputs(differ=isinstance(block, str))
    return Format("e4m3", block, "static" if is_static else "dynamic")


def _check_sizes(
    format: Format | None, gating: Gating, hidden: int, width: int, dtype: torch.dtype
) -> None:
    bits = (8 if format.encoding in ("e4m3", "int8") else 4) if format else 8 * dtype.itemsize
    for size in hidden, width:
        # The library would pad a copy of the weights in every call.
        _require(size * bits % (8 * ALIGNMENT) == 0, f"rows of {size} weights are not aligned")
    if format and format.encoding == "e4m3" and format.block != "channel":
        _require(gating != "interleaved", "its scales are by gate and up, which are interleaved")
        rows = format.block[0] if isinstance(format.block, tuple) else 1
        _require(width % rows == 0, f"its {width} rows are no whole number of blocks")


_FUNCTIONS: dict[str, Callable[[Scalar], Scalar]] = {
    "silu": scalar.silu,
    "gelu": scalar.gelu,
    "gelu_tanh": scalar.gelu_tanh,
    "relu2": lambda x: scalar.relu(x) ** 2,
}


def _find_activation(moe: Any) -> tuple[Gating, Body]:
    """Refuses an option that some of vLLM's kernels apply and others ignore."""
    name = moe.activation.value
    limit, alpha, beta = moe.swiglu_limit, moe.swiglu_alpha, moe.swiglu_beta
    gate, up = scalar.argument("g"), scalar.argument("u")

    def fix(*values: float | None) -> None:
        for given, value in zip((limit, alpha, beta), values, strict=True):
            _require(given in (None, value), f"{name} has the option {given}, not {value}")

    def clamp_both(limit: float, alpha: float, beta: float) -> Scalar:
        clamped = scalar.minimum(gate, limit)
        return clamped * scalar.sigmoid(alpha * clamped) * (scalar.clamp(up, -limit, limit) + beta)

    if name == "swigluoai":
        fix(7.0, 1.702, 1.0)
        return "interleaved", Body.of(clamp_both(7.0, 1.702, 1.0), gate, up)
    if name == "swigluoai_uninterleave":
        _require(limit, f"{name} has no limit")
        result = clamp_both(limit, 1.0 if alpha is None else alpha, beta or 0.0)
    elif name == "silu" and limit is not None:
        fix(limit, 1.0, 0.0)
        _require(limit > 0, f"{name} has the limit {limit}")
        result = clamp_both(limit, 1.0, 0.0)
    elif name == "swiglustep":
        fix(limit, 1.0, 0.0)
        limit = 7.0 if limit is None else limit
        result = scalar.minimum(scalar.silu(gate), limit) * scalar.clamp(up, -limit, limit)
    elif name == "situ":
        fix(None, 1.0, 0.0)
        bound, up_bound = moe.activation_situ_beta, moe.activation_situ_linear_beta or 0
        _require(bound, f"{name} has no beta")
        linear = up_bound * scalar.tanh(up / up_bound) if up_bound > 0 else up
        result = bound * scalar.tanh(gate / bound) * scalar.sigmoid(gate) * linear
    else:
        fix(None, 1.0, 0.0)
        _require(name.removesuffix("_no_mul") in _FUNCTIONS, f"its activation is {name}")
        result = _FUNCTIONS[name.removesuffix("_no_mul")](gate)
        if not moe.activation.is_gated:
            return None, Body.of(result, gate)
        result *= up
    return "stacked", Body.of(result, gate, up)


def _name_ids(moe: Any) -> dict[str, Any]:
    parallel = moe.moe_parallel_config
    is_deep_ep = parallel.use_all2all_kernels and parallel.all2all_backend.startswith("deepep")
    return {"routing": "ids", "ids_dtype": "i64" if is_deep_ep else "i32"}


def _find_routing(layer: Any) -> dict[str, Any] | None:
    """Returns the fields of a routing from logits, unless vLLM's router has more to do."""
    moe, bias = layer.moe_config, layer.e_score_correction_bias
    parallel = moe.moe_parallel_config
    if (
        moe.require_decomposed_backend
        or moe.is_lora_enabled
        or moe.require_routing_replay_capture
        or moe.has_hash_routing
        or parallel.enable_eplb
        or parallel.use_all2all_kernels
        or max(moe.dp_size, moe.pcp_size, moe.sp_size) > 1
        or layer.custom_routing_function
        or layer.apply_router_weight_on_input
        or envs.VLLM_MOE_ROUTING_SIMULATION_STRATEGY
        or get_current_vllm_config().aux_output_config.enabled
    ):
        return None
    fields = {
        "routing": "logits",
        "routing_dtype": name_dtype(moe.router_logits_dtype),
        "score": layer.scoring_func,
        "renormalize": layer.renormalize,
        "padding": "mask" if envs.VLLM_MOE_SKIP_PADDING else None,
    }
    method = moe.routing_method.name
    if bias is None:
        # vLLM's routers without a bias disagree on whether the scale applies.
        is_plain = not layer.use_grouped_topk and layer.routed_scaling_factor == 1
        known = "Default", "Renormalize", "RenormalizeNaive", "Sigmoid", "SigmoidRenorm"
        return fields if is_plain and method in known else None
    if bias.dtype != torch.float32 or method not in ("DeepSeekV3", "MiniMax2"):
        return None
    groups = Groups(layer.topk_group, layer.num_expert_group) if layer.use_grouped_topk else None
    return fields | {"selection_bias": True, "groups": groups, "scale": layer.routed_scaling_factor}


def with_logits(description: Description, dtype: torch.dtype) -> Description:
    """Not every model declares the type of its logits."""
    return dataclasses.replace(description, routing_dtype=cast(FloatType, name_dtype(dtype)))
