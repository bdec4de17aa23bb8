"""Keeps a checkpoint's experts quantised as transformers loads the rest of it."""

import json
import re
import warnings
from pathlib import Path
from typing import Any

import torch
from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING

from moe_mlir.compiler import find_best_target
from moe_mlir.hub import CONFIG, Model
from moe_mlir.manifest import CPU
from moe_mlir.tools import CompileError
from moe_mlir.torch.experts import NAME, find_experts
from moe_mlir.torch.stored import StoredExperts


def _read_config(folder: Path, experts: Any) -> str:
    """The checkpoint's config, with the values that the caller has changed."""
    stored = json.loads((folder / CONFIG).read_text())
    text = stored.get("text_config") or stored
    current = experts.config.to_diff_dict()
    unchanged = type(experts.config).from_dict(text).to_diff_dict()
    for key, value in current.items():
        if key not in ("dtype", "quantization_config") and value != unchanged.get(key):
            text[key] = value
    return json.dumps(stored)


def _find_stored_experts(
    model: Any, files: list[str], dtype: torch.dtype, target: str
) -> dict[str, StoredExperts]:
    """Raises NotImplementedError or CompileError with the reason why there are none."""
    if not files or not all(file.endswith(".safetensors") for file in files):
        raise NotImplementedError("they do not come from safetensors files")
    if getattr(model.config, "distributed_config", None):
        raise NotImplementedError("transformers shards them")
    found = find_experts(model)
    places = [re.fullmatch(r"(\D*)\.(\d+)\.\D*", f".{name}") for name in found]
    if len({place and place[1] for place in places}) > 1 or not all(places):
        raise NotImplementedError("they lie in more than one stack of layers")
    config = _read_config(Path(files[0]).parent, next(iter(found.values())))
    modules = {
        name: StoredExperts(config, int(place[2]), dtype, target)
        for name, place in zip(found, filter(None, places), strict=True)
    }
    # The quantiser may have passed over some layers.
    return {
        name: module
        for name, module in modules.items()
        if any(buffer.endswith("_scales") for buffer, _ in module.named_buffers())
    }


def _check_dequantisable(config: Any, why: str) -> None:
    """Of an expert, transformers reads only the packed weights and their groups' scales."""
    if config.quant_method != "compressed-tensors" or not config.is_quantization_compressed:
        return
    for group in config.quantization_config.config_groups.values():
        weights = group.weights
        dropped = weights and {
            "NVFP4's global scales": weights.strategy == "tensor_group",
            "zero points": not weights.symmetric,
            "reordered columns": weights.actorder == "group",
            "unpacked integers": weights.type == "int"
            and (group.format or config.quantization_config.format) != "pack-quantized",
        }
        for part, is_there in (dropped or {}).items():
            if is_there:
                raise NotImplementedError(
                    f"{NAME} refuses the model: transformers cannot dequantise experts with "
                    f"{part}, and they cannot stay as they are stored: {why}"
                )


class _KeepsExperts:
    """Comes before one of transformers' quantisers, which still sees to the dense layers."""

    def __init__(self, quantization_config: Any, **options: object) -> None:
        # The stock quantiser sets this too, where it has no kernel.
        self._was_asked_to_dequantize = getattr(quantization_config, "dequantize", False)
        self._stored: dict[str, StoredExperts] = {}
        super().__init__(quantization_config, **options)  # type: ignore[call-arg]

    def preprocess_model(self: Any, model: Any, dtype: Any = None, **options: Any) -> None:
        config, files = self.quantization_config, options.get("checkpoint_files") or []
        has_quantised_experts = self.pre_quantized and find_experts(model)
        if has_quantised_experts and self._was_asked_to_dequantize:
            _check_dequantisable(config, "dequantize is set")
        elif has_quantised_experts:
            devices = str(options.get("device_map") or "cpu")
            target = find_best_target() if re.search("cuda|auto|balanced|: 0", devices) else CPU
            try:
                self._stored = _find_stored_experts(model, files, dtype, target)
                self._checkpoint = Model(Path(files[0]).parent)
            except (CompileError, NotImplementedError) as error:
                reason = str(error).rpartition(f"{CONFIG}: ")[2]
                _check_dequantisable(config, reason)
                warnings.warn(f"{NAME} runs the experts dequantised: {reason}", stacklevel=2)
            # Otherwise these would put modules of their own in the experts' place.
            if config.quant_method == "mxfp4" or (
                config.quant_method == "fp8" and not self._stored
            ):
                config.dequantize = True
        super().preprocess_model(model, dtype, **options)  # type: ignore[misc]

        for name, module in self._stored.items():
            model.set_submodule(name, module)
        patterns = {rf"{re.escape(name)}\." for name in self._stored}
        for attribute in "_keys_to_ignore_on_load_missing", "_keys_to_ignore_on_load_unexpected":
            setattr(model, attribute, {*(getattr(model, attribute) or ()), *patterns})

    def postprocess_model(self: Any, model: Any, **options: object) -> Any:
        for module in self._stored.values():
            module.read(self._checkpoint)
        result = super().postprocess_model(model, **options)  # type: ignore[misc]
        if self._stored:
            # A quantiser that has dequantised takes itself off the model.
            model.hf_quantizer = self
        return result

    def is_serializable(self: Any, *arguments: object, **options: object) -> bool:
        """The experts' tensors have our names, which no other reader knows."""
        return not self._stored and super().is_serializable(*arguments, **options)  # type: ignore[misc]


def register_quantizers() -> None:
    for method in "compressed-tensors", "fp8", "mxfp4":
        stock = AUTO_QUANTIZER_MAPPING[method]
        AUTO_QUANTIZER_MAPPING[method] = type(stock.__name__, (_KeepsExperts, stock), {})
