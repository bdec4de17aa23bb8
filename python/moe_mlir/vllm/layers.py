"""Gives each of vLLM's MoE layers to moe-mlir or leaves it to vLLM, and says which."""

import functools
from collections.abc import Callable
from typing import Any

from vllm.logger import init_logger
from vllm.model_executor.custom_op import op_registry_oot
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.quantization.online.requantization import (
    skip_checkpoint_backend_selection,
)

from moe_mlir.tools import CompileError
from moe_mlir.vllm import LOGGER
from moe_mlir.vllm.describe import UnsupportedError, check_engine, describe
from moe_mlir.vllm.method import is_taken_over, take_over

# These change how weights are loaded or ids are chosen, but not what an expert computes.
_SUBCLASSES = "GptOssRoutedExperts", "SubstitutedRoutedExperts", "TransformersRoutedExperts"

_logger = init_logger(LOGGER)


def _name_kind(layer: Any) -> str:
    moe = layer.moe_config
    return (
        f"{type(layer).__name__} with {moe.num_local_experts} of {moe.num_experts} experts of "
        f"{moe.hidden_dim} x {moe.intermediate_size_per_partition}, top {moe.experts_per_token}, "
        f"{moe.activation.value}"
    )


def _make_without_back_end(make_method: Callable[[], Any]) -> Any:
    """A back end would round the sizes up, and may not exist for this machine."""
    try:
        with skip_checkpoint_backend_selection():
            return make_method()
    except Exception as error:
        # If the fault is not the missing back end's, vLLM raises it again.
        raise UnsupportedError(f"its format needs a back end of vLLM's ({error!r})") from None


class _Offered:
    """Comes before one of vLLM's classes of routed experts."""

    def _get_quant_method(self: Any, *arguments: Any) -> Any:
        inherited = super()._get_quant_method  # type: ignore[misc]
        make_stock_method = functools.partial(inherited, *arguments)
        kind = _name_kind(self)
        try:
            check_engine(self)
            method = _make_without_back_end(make_stock_method)
            plan = describe(self, method)
            method = take_over(method, plan)
        except (UnsupportedError, CompileError) as error:
            _logger.info_once("moe-mlir leaves %s to vLLM: %s", kind, str(error), scope="process")
        else:
            _logger.info_once("moe-mlir runs %s: %s", kind, str(plan), scope="process")
            return method
        return make_stock_method()

    def _replace_quant_method(self: Any, method: Any) -> None:
        """LoRA wraps the method in one that knows the weights only by their usual names."""
        if is_taken_over(getattr(method, "old_quant_method", None)):
            method.apply = method.old_quant_method.apply
        super()._replace_quant_method(method)  # type: ignore[misc]


def report_if_unknown(module: object) -> None:
    if isinstance(module, RoutedExperts) and not isinstance(module, _Offered):
        message = "moe-mlir leaves %s to vLLM: its class is unknown, or another plugin's"
        _logger.info_once(message, _name_kind(module), scope="process")


def register_layers() -> None:
    """Covers the classes that have been imported so far."""
    known = [cls for cls in RoutedExperts.__subclasses__() if cls.__name__ in _SUBCLASSES]
    for stock in RoutedExperts, *known:
        if stock.__name__ not in op_registry_oot:
            offered = type(stock.__name__, (_Offered, stock), {})
            RoutedExperts.register_oot(offered, name=stock.__name__)
