"""Which of transformers' experts modules and models `moe_mlir.transformers` accepts."""

import functools
import json
import sys
import traceback
from pathlib import Path
from typing import Any, NoReturn

import torch
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.integrations.moe import use_experts_implementation
from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING

from moe_mlir.torch.stored import StoredExperts

NAME = "moe_mlir"

# `is_concatenated` shows in the traced activation. Expert parallelism gives another rank's slots an
# id past the last expert, and such an id adds nothing.
_APPLIED_OPTIONS = "has_bias", "has_gate", "is_concatenated", "is_transposed", "_is_expert_parallel"
# A parametrization, such as an adapter's, is applied as its weight is read.
_APPLIED_SUBMODULES = "act_fn", "parametrizations"


def _find_other_options() -> dict[str, object]:
    """All else that the installed transformers sets on an experts module, with its default."""

    @use_experts_implementation
    class Plain(torch.nn.Module):
        def __init__(self, config: PreTrainedConfig) -> None:
            super().__init__()

    known = {*vars(torch.nn.Module()), "config", *_APPLIED_OPTIONS}
    options = vars(Plain(PreTrainedConfig()))
    return {name: default for name, default in options.items() if name not in known}


_OTHER_OPTIONS = _find_other_options()


def name_weights(experts: Any) -> tuple[str, ...]:
    """In the order of a `Description`'s."""
    up = "gate_up_proj" if experts.has_gate else "up_proj"
    if experts.has_bias:
        return up, f"{up}_bias", "down_proj", "down_proj_bias"
    return up, "down_proj"


@torch.compiler.assume_constant_result
def _refuse(message: str) -> NoReturn:
    """torch.compile would take a plain `raise` for a graph break."""
    raise NotImplementedError(message)


def check_experts(experts: Any) -> None:
    """Refuses a module that has anything which the compiled layer would leave out."""
    extras = []
    for name, default in _OTHER_OPTIONS.items():
        if getattr(experts, name, default) != default:
            extras.append(f"the option {name}")
    applied = name_weights(experts) + _APPLIED_SUBMODULES
    for kind, members in (
        ("parameter", experts._parameters),
        ("buffer", experts._buffers),
        ("submodule", experts._modules),
    ):
        for name in members:
            if name not in applied and members[name] is not None:
                extras.append(f"the {kind} {name}")
    if extras:
        _refuse(
            f"{NAME} cannot run {type(experts).__name__}: it does not apply {', '.join(extras)}"
        )


def _list_configs(model: Any) -> list[Any]:
    return [part.config for part in model.modules() if isinstance(part, PreTrainedModel)]


def find_experts(model: Any) -> dict[str, Any]:
    """The modules that would call this implementation, by name."""
    return {
        name: module
        for name, module in model.named_modules()
        if hasattr(module, "is_transposed")
        and hasattr(module, "config")
        and module.config._experts_implementation == NAME
    }


def _check_model(model: Any) -> None:
    found = find_experts(model).values()
    if not found and not any(isinstance(module, StoredExperts) for module in model.modules()):
        raise ValueError(
            f"{type(model).__name__} would never call {NAME}: transformers runs none of its "
            "modules through the experts interface with this implementation"
        )
    for experts in found:
        check_experts(experts)
    if found:
        _check_format(model)


def _check_format(model: Any) -> None:
    """transformers loads a format that it has no quantiser for as if it had no scales."""
    stated = getattr(model.config, "quantization_config", None)
    beside = Path(model.name_or_path, "hf_quant_config.json")
    if not stated and model.name_or_path and beside.is_file():
        stated = json.loads(beside.read_text()).get("quantization")
    fields = stated if isinstance(stated, dict) else getattr(stated, "__dict__", {})
    method = fields.get("quant_method") or fields.get("quant_algo")
    name = getattr(method, "value", method)
    # The quantisers of AWQ and GPTQ know only linear layers, and leave stacked experts random.
    if name and (name in ("awq", "gptq") or name not in AUTO_QUANTIZER_MAPPING):
        raise ValueError(f"{NAME} refuses the model: transformers does not read {name} experts")


def _check_whole_model(model: Any, caller: Any) -> None:
    """Passes over a part that another model builds: a vision tower inherits the choice too."""
    if any(config._experts_implementation == NAME for config in _list_configs(model)):
        builders = [frame.f_locals.get("self") for frame, _ in traceback.walk_stack(caller.f_back)]
        if not any(isinstance(builder, PreTrainedModel) for builder in builders):
            _check_model(model)


def check_models_at_load() -> None:
    """transformers checks only that a name is registered, and before a model has any module."""
    post_init = PreTrainedModel.post_init
    set_implementation = PreTrainedModel.set_experts_implementation

    # This comes before any weight is read.
    @functools.wraps(post_init)
    def checked_post_init(model: Any) -> None:
        post_init(model)
        _check_whole_model(model, sys._getframe(1))

    # These see what a subclass or a quantiser has replaced since.
    def check_loader(load: Any) -> Any:
        @functools.wraps(load)
        def checked_load(*args: Any, **kwargs: Any) -> Any:
            result = load(*args, **kwargs)
            model = result[0] if isinstance(result, tuple) else result
            _check_whole_model(model, sys._getframe())
            return result

        return classmethod(checked_load)

    @functools.wraps(set_implementation)
    def checked_set_implementation(model: Any, experts_implementation: Any) -> None:
        before = [(config, config._experts_implementation) for config in _list_configs(model)]
        set_implementation(model, experts_implementation)
        choice = experts_implementation
        try:
            if NAME in (choice.values() if isinstance(choice, dict) else [choice]):
                _check_model(model)
        except (NotImplementedError, ValueError):
            for config, implementation in before:
                config._experts_implementation_internal = implementation
            raise

    PreTrainedModel.post_init = checked_post_init
    PreTrainedModel.from_pretrained = check_loader(PreTrainedModel.from_pretrained.__func__)
    PreTrainedModel._from_config = check_loader(PreTrainedModel._from_config.__func__)
    PreTrainedModel.set_experts_implementation = checked_set_implementation
