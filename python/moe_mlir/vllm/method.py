"""Runs a compiled layer on the parameters that vLLM has loaded.

vLLM keeps its loaders, collectives and shared experts. Parameters are looked up in every call and
never kept twice, so balancing, reloading and sleeping may change them in place.
"""

import functools
import weakref
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.fused_moe import modular_kernel
from vllm.model_executor.layers.fused_moe.config import FusedMoEQuantConfig
from vllm.model_executor.layers.fused_moe.experts.lora_experts_mixin import LoRAExpertsMixin
from vllm.model_executor.layers.fused_moe.oracle.base import make_moe_kernel
from vllm.model_executor.layers.fused_moe.router.base_router import get_moe_padding_mask
from vllm.model_executor.layers.fused_moe.topk_weight_and_reduce import TopKWeightAndReduceNoOP
from vllm.model_executor.layers.quantization.utils.fp8_utils import (
    process_fp8_input_tensor_strategy_moe,
)
from vllm.model_executor.utils import replace_parameter
from vllm.platforms import current_platform

from moe_mlir import cuda
from moe_mlir.compiler import build
from moe_mlir.description import Description
from moe_mlir.manifest import CPU
from moe_mlir.runtime import read_manifest, workspace_size
from moe_mlir.torch import op
from moe_mlir.vllm.describe import Plan, Storage, UnsupportedError, with_logits
from moe_mlir.vllm.lora import Adapters
from moe_mlir.vllm.packing import rearrange


@functools.cache
def _compile(description: Description, logits: torch.dtype | None = None, **flags: int) -> str:
    description = with_logits(description, logits) if logits else description
    target = CPU if current_platform.is_cpu() else cuda.get_target()
    return str(build(description, target, flags).library)


def _name_parameters(storage: Storage) -> dict[str, str]:
    names = {"gate_bias": "e_score_correction_bias", "expert_map": "expert_map"}
    for ours, theirs in ("gate_up", "w13"), ("up", "w13"), ("down", "w2"):
        names[ours] = f"{theirs}_{storage.weight}"
        names[f"{ours}_scales"] = f"{theirs}_{storage.scale}"
        names[f"{ours}_channel_scales"] = f"{theirs}_{storage.channel_scale}"
        names[f"{ours}_input_scale"] = f"{theirs}_input_scale"
        names[f"{ours}_bias"] = f"{theirs}_bias"
    return names


class Experts(LoRAExpertsMixin, modular_kernel.FusedMoEExpertsModular):
    """Given ids and weights, by the step that exchanges tokens."""

    def __init__(self, moe_config: Any, quant_config: Any, plan: Plan, layer: Any) -> None:
        super().__init__(moe_config, quant_config)
        self.library = _compile(plan.description)
        self._layer = weakref.proxy(layer)
        self._description, self._names = plan.description, _name_parameters(plan.storage)
        self._adapters: Adapters | None = None

    def set_lora_context(self, context: Any) -> None:
        super().set_lora_context(context)
        self._adapters = Adapters(context, self._description.gating == "interleaved")
        self.library = _compile(self._description, **self._adapters.flags)

    def get_weights(self) -> list[Tensor]:
        if self.post_gemm2_hook:
            raise NotImplementedError("moe-mlir cannot hand its experts' rows to a hook")
        weights = []
        for spec in read_manifest(self.library).weights:
            if self._adapters and spec.name in self._adapters.weights:
                weights.append(self._adapters.weights[spec.name])
                continue
            weight = getattr(self._layer, self._names[spec.name])
            dtype = op.TORCH_DTYPES[spec.dtype]
            if weight.dtype != dtype and not weight.is_floating_point():
                # vLLM holds integers in words, and e8m0 in bytes.
                weight = weight.view(dtype)
            if weight.dim() < len(spec.shape):
                weight = weight.view(spec.shape)
            weights.append(weight)
        return weights

    def workspace_shapes(
        self, num_tokens: int, _: int, hidden: int, *others: object
    ) -> tuple[tuple[int, ...], ...]:
        # The first may overlap the output.
        size = -(-workspace_size(self.library, num_tokens) // self.moe_config.in_dtype.itemsize)
        return (0,), (size,), (num_tokens, hidden)

    def apply(
        self,
        output: Tensor,
        hidden_states: Tensor,
        topk_weights: Tensor,
        topk_ids: Tensor,
        workspace2: Tensor,
        apply_router_weight_on_input: bool,
        **others: object,
    ) -> None:
        if apply_router_weight_on_input:
            topk_weights = torch.ones_like(topk_weights)
        inputs = [hidden_states, topk_ids, topk_weights]
        if self._adapters:
            inputs.append(self._adapters.get_ids(len(hidden_states)))
        op.call(self.library, inputs, self.get_weights(), out=output, workspace=workspace2)

    def finalize_weight_and_reduce_impl(self) -> Any:
        return TopKWeightAndReduceNoOP()

    @property
    def expects_unquantized_inputs(self) -> bool:
        return True

    @staticmethod
    def activation_format() -> Any:
        return modular_kernel.FusedMoEActivationFormat.PaddedStandard

    @staticmethod
    def _supports_current_device() -> bool:
        if current_platform.is_cuda():
            return bool(current_platform.has_device_capability(80))
        return bool(current_platform.is_cpu())

    @staticmethod
    def _is_supported(*arguments: object) -> bool:
        return True

    # `describe` decides these, from more than they are told.
    _supports_activation = _supports_no_act_and_mul = _supports_expert_bias = _is_supported
    _supports_parallel_config = _supports_quant_scheme = _is_supported
    _supports_batch_invariance = _is_supported


class _Method:
    """Comes before one of vLLM's quantisation methods, which still creates the parameters."""

    plan: Plan
    moe: Any
    moe_kernel: Any

    supports_eplb = True
    accepts_quantized_input = has_unpadded_output = skip_forward_padding = False

    @property
    def is_monolithic(self) -> bool:
        return self.plan.description.routing == "logits"

    def maybe_roundup_sizes(self, *arguments: object, **named: object) -> tuple[int, int]:
        return self.plan.description.hidden_size, self.plan.description.intermediate_size

    def get_fused_moe_quant_config(self, layer: Any) -> Any:
        """To vLLM the layer is unquantised: rows come and go in the model's type."""
        return FusedMoEQuantConfig.make()

    def process_weights_after_loading(self, layer: Any) -> None:
        description, storage = self.plan
        if storage.rearrangement:
            rearrange(layer, storage.rearrangement, description)
        if storage.may_load_biases:
            # A reload leaves them uninitialised.
            for name in {"w13_bias", "w2_bias"} - layer._loaded_expert_biases:
                getattr(layer, name).data.zero_()
        if storage.format and storage.format.input_scale == "static":
            scales = layer.w13_input_scale, layer.w2_input_scale
            eplb = self.moe.moe_parallel_config.enable_eplb
            first, second = process_fp8_input_tensor_strategy_moe(*scales, eplb)
            replace_parameter(layer, "w13_input_scale", first)
            replace_parameter(layer, "w2_input_scale", second)
        if self.moe_kernel is None:
            self.moe_quant_config = self.get_fused_moe_quant_config(layer)
            self.moe_kernel = make_moe_kernel(
                self.moe_quant_config,
                self.moe,
                Experts,
                layer._expert_routing_tables(),
                experts_kwargs={"plan": self.plan, "layer": layer},
            )
        experts = self.moe_kernel.fused_experts
        op.check_weights(read_manifest(experts.library), experts.get_weights())

    def apply(
        self, layer: Any, x: Tensor, topk_weights: Tensor, topk_ids: Tensor, **shared: object
    ) -> Any:
        return self.moe_kernel.apply(
            x,
            getattr(layer, f"w13_{self.plan.storage.weight}"),
            getattr(layer, f"w2_{self.plan.storage.weight}"),
            topk_weights,
            topk_ids,
            activation=layer.activation,
            global_num_experts=layer.global_num_experts,
            expert_map=layer.expert_map,
            apply_router_weight_on_input=layer.apply_router_weight_on_input,
            **shared,
        )

    def apply_monolithic(
        self, layer: Any, x: Tensor, router_logits: Tensor, input_ids: Tensor | None = None
    ) -> Tensor:
        experts = self.moe_kernel.fused_experts
        inputs = [x, router_logits]
        if self.plan.description.padding:
            mask = get_moe_padding_mask(len(x))
            inputs.append(x.new_zeros(len(x), dtype=torch.bool) if mask is None else mask)
        library = _compile(self.plan.description, router_logits.dtype)
        return op.call(library, inputs, experts.get_weights())[0]


@functools.cache
def _mix(stock: type) -> type:
    # vLLM's loaders go by this name.
    return type(stock.__name__, (_Method, stock), {})


def is_taken_over(method: object) -> bool:
    return isinstance(method, _Method)


def take_over(method: Any, plan: Plan) -> Any:
    """Returns a copy of vLLM's `method` that runs on a compiled layer."""
    moe = method.moe
    fits, reason = Experts.is_supported_config(Experts, moe, None, None, moe.activation_format)
    if not fits:
        raise UnsupportedError(f"its {reason}")
    _compile(plan.description)
    ours: Any = object.__new__(_mix(method.__class__))
    vars(ours).update(vars(method), plan=plan, experts_cls=Experts)
    return ours
