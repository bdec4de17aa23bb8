"""Hands PEFT's adapters of an experts module to the compiled layer, which never merges them."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from moe_mlir.torch.experts import NAME

# On an experts module, while PEFT calls it: the factors of its parameters' adapters, by name.
_ATTRIBUTE = "_moe_mlir_factors"


def get_factors(experts: Any, parameter: str) -> list[Tensor]:
    """Returns A as [experts, rank, inputs] and B as [experts, outputs, rank], or nothing."""
    return list(vars(experts).get(_ATTRIBUTE, {}).get(parameter, ()))


def _join_factors(wrapper: Any, names: list[str]) -> tuple[Tensor, Tensor]:
    """Adapters that are active together are one, of their summed rank."""
    firsts, seconds = [], []
    for name in names:
        a, b = wrapper.lora_A[name].weight, wrapper.lora_B[name].weight
        firsts.append(a.unflatten(0, (wrapper.num_experts, -1)))
        seconds.append(
            b.unflatten(1, (-1, wrapper.num_experts)).permute(2, 0, 1) * wrapper.scaling[name]
        )
    return torch.cat(firsts, 1), torch.cat(seconds, 2)


def _can_take(wrapper: Any) -> bool:
    experts = wrapper.get_base_layer()
    if getattr(getattr(experts, "config", None), "_experts_implementation", None) != NAME:
        return False
    # Older releases of PEFT take the matrices of every module to be transposed.
    is_swapped = getattr(wrapper, "_did_swap_in_out_features", False)
    return (
        hasattr(experts, "is_transposed")
        and wrapper.parameter_name in ("gate_up_proj", "up_proj", "down_proj")
        and is_swapped != experts.is_transposed
    )


@functools.cache
def _patch(wrapper_class: Any) -> None:
    activate = wrapper_class._activate_lora

    @functools.wraps(activate)
    @contextlib.contextmanager
    def activate_unmerged(wrapper: Any, active_adapters: list[str]) -> Iterator[None]:
        names = [name for name in active_adapters if name in wrapper.lora_A]
        if not names or not _can_take(wrapper):
            with activate(wrapper, active_adapters):
                yield
            return
        factors = vars(wrapper.get_base_layer()).setdefault(_ATTRIBUTE, {})
        factors[wrapper.parameter_name] = _join_factors(wrapper, names)
        try:
            yield
        finally:
            del factors[wrapper.parameter_name]

    wrapper_class._activate_lora = activate_unmerged


def watch_for_adapters() -> None:
    """PEFT takes seconds to import, so this waits for a model that has its wrappers."""

    def watch(parent: object, name: str, module: object) -> None:
        if wrapper := getattr(sys.modules.get("peft.tuners.lora.layer"), "ParamWrapper", None):
            _patch(wrapper)

    torch.nn.modules.module.register_module_module_registration_hook(watch)
    watch(None, "", None)
