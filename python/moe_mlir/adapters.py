"""Reads the experts' LoRA factors from PEFT's files."""

import json
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from moe_mlir.array import Array, get_numpy_dtype
from moe_mlir.checkpoint import CheckpointError
from moe_mlir.hub import Location
from moe_mlir.manifest import Manifest

Matrices = NDArray[np.float32]

_CONFIG, _TENSORS = "adapter_config.json", "adapter_model.safetensors"
# Applied here, or without effect once an adapter is saved. Any other key must be off.
_KNOWN_KEYS = (
    *("alpha_pattern", "auto_mapping", "base_model_name_or_path", "bias", "ensure_weight_tying"),
    *("eva_config", "exclude_modules", "inference_mode", "init_lora_weights", "layers_pattern"),
    *("layers_to_transform", "lora_alpha", "lora_dropout", "megatron_core", "modules_to_save"),
    *("peft_type", "peft_version", "qalora_group_size", "r", "rank_pattern", "revision"),
    *("target_modules", "target_parameters", "task_type", "trainable_token_indices", "use_rslora"),
)
# The others change the model's own weights.
_INITIALISATIONS = True, False, "gaussian", "eva", "orthogonal"
_MODULES = {"gate_proj": "gate", "up_proj": "up", "down_proj": "down"}
_MODULES |= {"w1": "gate", "w3": "up", "w2": "down"}
_FACTOR = re.compile(r"(.*\.experts)(?:\.(\d+)\.(\w+)|((?:\.base_layer)*))\.lora_A\.weight")
_OUTSIDE_THE_BLOCK = re.compile(r"attn|attention|mamba|conv|vis|audio|talker|input_layernorm")


class Factors(NamedTuple):
    """A as [experts, rank, inputs], and B times its scale as [experts, outputs, rank]."""

    a: Matrices
    b: Matrices


class Adapter:
    """One layer's part of an adapter."""

    def __init__(self, name: str | os.PathLike[str], layer: int, experts: int, location: Location):
        self._name, self._experts = name, experts
        self._config = self._read_config(self._find(_CONFIG, location))
        tensors = self._read_tensors(self._find(_TENSORS, location), layer)
        # By "gate_up", "gate", "up" or "down".
        self._factors: dict[str, Factors] = {}
        self._is_stacked = False
        matches = list(filter(None, map(_FACTOR.fullmatch, tensors)))
        for match in matches:
            partner = match[0].replace(".lora_A.", ".lora_B.")
            if partner not in tensors:
                self._refuse(f"it lacks {partner}")
            factors = tensors.pop(match[0]), tensors.pop(partner)
            if match[2] is None:
                self._add_stack(match[1], len(matches) - 1 - match[4].count("."), *factors)
            else:
                self._add_matrix(match, *factors)
        if tensors:
            self._refuse(f"it changes {min(tensors)}, but only routed experts take adapters")

    def _refuse(self, reason: str) -> NoReturn:
        raise CheckpointError(f"{self._name}: {reason}")

    def _find(self, file: str, location: Location) -> Path:
        if isinstance(self._name, str) and not os.path.exists(self._name):
            try:
                return Location(token=location.token).download(self._name, file)
            except (OSError, ValueError) as error:
                self._refuse(f"is no folder, and cannot be fetched from the Hub: {error}")
        return Path(self._name, file)

    def _read_config(self, file: Path) -> dict[str, Any]:
        try:
            config = dict(json.loads(file.read_bytes()))
        except (OSError, TypeError, ValueError) as error:
            self._refuse(f"cannot read {_CONFIG}: {error}")
        wrong = {key for key, value in config.items() if value and key not in _KNOWN_KEYS}
        checks = {
            "peft_type": config.get("peft_type") == "LORA",
            "init_lora_weights": config.get("init_lora_weights", True) in _INITIALISATIONS,
            "lora_alpha": isinstance(config.get("lora_alpha"), int | float),
        }
        if wrong := wrong | {key for key, holds in checks.items() if not holds}:
            self._refuse(f"'{min(wrong)}' is {config.get(min(wrong))!r}, which is not plain LoRA")
        return config

    def _read_tensors(self, file: Path, layer: int) -> dict[str, Matrices]:
        from safetensors import SafetensorError, safe_open

        get_numpy_dtype("bf16")
        try:
            with safe_open(file, "np") as stored:
                return {
                    name: stored.get_tensor(name).astype(np.float32)
                    for name in stored.keys()  # noqa: SIM118
                    if re.search(rf"\b(layers|blocks)\.{layer}\.", name)
                    and not _OUTSIDE_THE_BLOCK.search(name)
                }
        except (OSError, SafetensorError) as error:
            self._refuse(f"cannot read {_TENSORS}: {error}")

    def _get_scale(self, module: str, rank: int) -> float:
        patterns = self._config.get("alpha_pattern") or {}
        own = module.removeprefix("base_model.model.")
        alphas = (patterns[key] for key in patterns if re.fullmatch(rf"(.*\.)?({key})", own))
        divisor = math.sqrt(rank) if self._config.get("use_rslora") else rank
        return float(next(alphas, self._config["lora_alpha"]) / divisor)

    def _add_stack(self, module: str, place: int, a: Matrices, b: Matrices) -> None:
        """PEFT wraps the module for each parameter in turn, and the names tell only the order."""
        targets = self._config.get("target_parameters") or ()
        parameters = [
            name
            for name in ("gate_up_proj", "up_proj", "down_proj")
            if any(f".{module}.{name}".endswith(f".{target}") for target in targets)
        ]
        rank, rest = divmod(len(a), self._experts)
        if not 0 <= place < len(parameters):
            self._refuse(f"its target_parameters do not explain the factors of {module}")
        if rest or not rank or a.ndim != 2 or b.shape[1:] != a.shape[:1]:
            self._refuse(f"the factors of {module} are not those of {self._experts} experts")
        scale = self._get_scale(f"{module}.{parameters[place]}", rank)
        self._is_stacked = True
        self._factors[parameters[place].removesuffix("_proj")] = Factors(
            a.reshape(self._experts, rank, -1),
            b.reshape(-1, rank, self._experts).transpose(2, 0, 1) * np.float32(scale),
        )

    def _add_matrix(self, match: re.Match[str], a: Matrices, b: Matrices) -> None:
        module, expert = match[0].removesuffix(".lora_A.weight"), int(match[2])
        if match[3] not in _MODULES or expert >= self._experts:
            self._refuse(f"the layer has no {module}")
        if _MODULES[match[3]] not in self._factors:
            zeros = (np.zeros((self._experts, *m.shape), np.float32) for m in (a, b))
            self._factors[_MODULES[match[3]]] = Factors(*zeros)
        own = self._factors[_MODULES[match[3]]]
        if (own.a.shape[1:], own.b.shape[1:], b.shape[1:]) != (a.shape, b.shape, a.shape[:1]):
            self._refuse(f"the factors of {module} differ in shape from the other experts'")
        own.a[expert], own.b[expert] = a, b * self._get_scale(module, len(a))

    def count_rank(self, projection: str) -> int:
        return sum(self._factors[part].a.shape[1] for part in self._list_parts(projection))

    def _list_parts(self, projection: str) -> list[str]:
        return [part for part in self._factors if (part == "down") == (projection == "down")]

    def _is_swapped(self, manifest: Manifest) -> bool:
        """Whether PEFT took the inputs for the outputs, as it does in a layout that it mistakes."""
        for part, (a, b) in self._factors.items():
            if a.shape[2] != b.shape[1]:
                name = next(n for n in _list_projections(manifest) if part in self._list_parts(n))
                return bool(a.shape[2] != _find_shape(manifest, f"{name}_lora_a")[2])
        version = tuple(map(int, re.findall(r"\d+", str(self._config.get("peft_version")))))
        weights = json.loads(manifest.text)["weights"]
        if version < (0, 19, 1) or any(weight.get("transposed") for weight in weights):
            self._refuse("its matrices are square, so their inputs cannot be told from outputs")
        return False

    def write(self, manifest: Manifest, projection: str, target: Factors) -> None:
        """Adapters of gate and up lie side by side, and each is zero for the other's outputs."""
        first, half = 0, target.b.shape[1] // 2
        for part in self._list_parts(projection):
            a, b = self._factors[part]
            if self._is_stacked and self._is_swapped(manifest):
                a, b = b.transpose(0, 2, 1), a.transpose(0, 2, 1)
            halves = {"gate": slice(half), "up": slice(half, None)}
            rows = slice(None) if part == projection else halves.get(part, slice(0))
            ranks = slice(first, first := first + a.shape[1])
            if (a.shape, b.shape) != (target.a[:, ranks].shape, target.b[:, rows, ranks].shape):
                self._refuse(f"its {part} of {b.shape[1]} x {a.shape[2]} does not fit the layer's")
            target.a[:, ranks], target.b[:, rows, ranks] = a, b


def _find_shape(manifest: Manifest, name: str) -> tuple[int, ...]:
    return next(spec.shape for spec in manifest.weights if spec.name == name)


def _list_projections(manifest: Manifest) -> list[str]:
    return [s.name.removesuffix("_lora_a") for s in manifest.weights if s.name.endswith("_lora_a")]


def count_experts(manifest: Manifest) -> int:
    return _find_shape(manifest, "down")[0]


def join_adapters(adapters: Sequence[Adapter], manifest: Manifest) -> dict[str, Array]:
    """Returns the layer's weights for them, on the CPU. One of a lower rank is padded."""
    weights = {}
    dtype = manifest.inputs[0].dtype
    for projection in _list_projections(manifest):
        names = f"{projection}_lora_a", f"{projection}_lora_b"
        a, b = (np.zeros(_find_shape(manifest, name), np.float32) for name in names)
        parts = np.split(a, len(adapters), 1), np.split(b, len(adapters), 2)
        for adapter, *target in zip(adapters, *parts, strict=True):
            adapter.write(manifest, projection, Factors(*target))
        for name, values in zip(names, (a, b), strict=True):
            weights[name] = Array.empty(dtype, values.shape, None)
            np.copyto(weights[name].numpy(), values, casting="unsafe")
    return weights
