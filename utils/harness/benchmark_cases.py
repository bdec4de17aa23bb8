"""Which layers and batches the benchmark times, as its command line and the packer's say."""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from harness.build import BUILD, Recipe
from harness.shapes import SHAPES, Shape

TOKEN_COUNTS = [1, 16, 128, 1024, 8192, 32768]
# In place of a token count: both sides of each change of schedule.
CHANGES = "changes"
# The shapes that a suite was packed with, since their config.json may not travel with it.
PACKED_MODELS = BUILD / "benchmark-shapes.json"

FP8_BLOCK = 128


class Format(NamedTuple):
    # The `quantization_config` of a config.json.
    config: dict[str, Any] | None
    # The columns that share a scale.
    group: int
    # What is timed, unless others are asked for.
    shapes: list[str]
    token_counts: list[int] = TOKEN_COUNTS[:-1]
    # What the tensor cores multiply.
    operands: str = "bf16"


def _compressed_int4(layout: str, group: int, **inputs: Any) -> dict[str, Any]:
    weights = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group"}
    scheme = {"targets": ["Linear"], "weights": weights | {"group_size": group}, **inputs}
    return {
        "quant_method": "compressed-tensors",
        "format": layout,
        "config_groups": {"group_0": scheme},
        "ignore": [],
    }


_FP8 = {
    "quant_method": "fp8",
    "fmt": "e4m3",
    "activation_scheme": "dynamic",
    "weight_block_size": [FP8_BLOCK, FP8_BLOCK],
}
_NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16}
_AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True}
_GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True, "desc_act": False}
_FP8_INPUTS = {"num_bits": 8, "type": "float", "strategy": "token", "dynamic": True}
_W4A8 = _compressed_int4("int-quantized", 128, input_activations=_FP8_INPUTS)
FORMATS = {
    "bf16": Format(None, 1, list(SHAPES), TOKEN_COUNTS),
    "fp8": Format(_FP8, FP8_BLOCK, list(SHAPES), TOKEN_COUNTS, operands="fp8"),
    "mxfp4": Format({"quant_method": "mxfp4"}, 32, ["gpt-oss"]),
    "int4": Format(_compressed_int4("pack-quantized", 32), 32, ["kimi"]),
    "nvfp4": Format(_NVFP4, 16, ["qwen3"]),
    "awq": Format(_AWQ, 128, ["qwen3"]),
    "gptq": Format(_GPTQ, 128, ["qwen3"]),
    "w4a8": Format(_W4A8, 128, ["qwen3"], operands="fp8"),
}
USUAL = {name: (own.shapes, own.token_counts) for name, own in FORMATS.items()}


class Model(NamedTuple):
    name: str
    shape: Shape
    # The shared expert's intermediate size, which only a whole layer has.
    shared: int = 0


MODELS = {name: Model(name, shape) for name, shape in SHAPES.items()} | {
    "dsv3": Model("dsv3", SHAPES["dsv3"], shared=256),
    "gpt-oss": Model("gpt-oss", Shape(2880, 2880, 32, 4)),  # gpt-oss-20b
    "kimi": Model("kimi", Shape(7168, 256, 384, 8), shared=256),  # Kimi K2.5, one of 8 shards
}


class PeerEntry(NamedTuple):
    label: str
    formats: list[str]
    # The peer is left out unless this can be imported.
    module: str


_W4A16 = ["mxfp4", "int4", "nvfp4", "awq", "gptq"]
# By the name of a peer's column, and of its module in benchmarks/peers.
PEERS = {
    "vllm": PeerEntry("vLLM's Triton", ["bf16", "fp8"], "vllm"),
    "flashinfer": PeerEntry("FlashInfer", ["bf16"], "flashinfer"),
    "triton_kernels": PeerEntry(
        "triton_kernels", ["bf16", "mxfp4"], "vllm.third_party.triton_kernels"
    ),
    "deepgemm": PeerEntry("DeepGEMM", ["fp8"], "vllm.third_party.deep_gemm"),
    "humming": PeerEntry("Humming", _W4A16, "humming"),
    "marlin": PeerEntry("Marlin", _W4A16, "vllm"),
}
# What --all stands for.
EVERYTHING: list[dict[str, Any]] = [
    {"weights": list(FORMATS)},
    {"routing": ["skewed"], "tokens": [16, 1024, 8192]},
    {"layers": ["whole"], "tokens": [1, 128, 8192]},
    {"tokens": [CHANGES]},
]


@dataclass(frozen=True)
class Layer:
    """One library. A routed one is given logits; a whole one has its gate and shared expert."""

    model: Model
    weights: str = "bf16"
    kind: str = "routed"

    @property
    def format(self) -> Format:
        return FORMATS[self.weights]

    @property
    def shared(self) -> int:
        return self.model.shared if self.kind == "whole" else 0

    def recipe(self, *flags: str, suffix: str = "") -> Recipe:
        config = self.model.shape.config()
        if self.shared:
            config.update(model_type="qwen2_moe", shared_expert_intermediate_size=self.shared)
        if quantization := self.format.config:
            config["quantization_config"] = quantization
        if self.kind == "routed":
            flags = ("--routing=logits", *flags)
        name = f"benchmark_{self.model.name}_{self.weights}_{self.kind}{suffix}"
        return Recipe(name, config, flags)


class Batch(NamedTuple):
    routing: str
    # A count, or CHANGES.
    tokens: int | str


CHUNKED_LAYER = Layer(MODELS["qwen3"])
LIMITED_RECIPE = CHUNKED_LAYER.recipe("--workspace-limit=512MiB", suffix="_in_512_mib")


def _read_config(path: Path) -> Model:
    file = path / "config.json" if path.is_dir() else path
    config = json.loads(file.read_text())
    if not isinstance(config, dict):
        raise ValueError(f"{file} holds no JSON object")
    config = config.get("text_config") or config

    def size(*keys: str) -> int:
        for key in keys:
            if isinstance(value := config.get(key), int) and value > 0:
                return value
        raise ValueError(f"{file} has no positive {' or '.join(keys)}")

    shape = Shape(
        size("hidden_size"),
        size("moe_intermediate_size", "intermediate_size"),
        size("num_experts", "n_routed_experts", "num_local_experts"),
        size("num_experts_per_tok"),
    )
    shared = config.get("shared_expert_intermediate_size") or (
        (config.get("n_shared_experts") or 0) * shape.intermediate
    )
    name = file.resolve().parent.name if file.name == "config.json" else file.stem
    return Model(name, shape, shared)


def _read_packed_models() -> dict[str, Model]:
    packed = json.loads(PACKED_MODELS.read_text())["shapes"] if PACKED_MODELS.exists() else []
    return {name: Model(name, Shape(*shape), shared) for name, shape, shared in packed}


def write_packed_models(path: Path, models: set[Model]) -> None:
    """Adds to those of earlier packings, whose libraries stay too."""
    earlier = json.loads(path.read_text())["shapes"] if path.exists() else []
    by_name = {model[0]: model for model in [*earlier, *sorted(models)]}
    path.write_text(json.dumps({"format_version": 1, "shapes": list(by_name.values())}))


def parse_model(text: str) -> Model:
    if model := (_read_packed_models() | MODELS).get(text):
        return model
    sizes = text.split("x")
    if len(sizes) in (4, 5) and all(size.isdecimal() and int(size) > 0 for size in sizes):
        numbers = [int(size) for size in sizes]
        return Model(text, Shape(*numbers[:4]), *numbers[4:])
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(
            f"{text} is no model's folder, no config.json, not HIDDENxINTERMEDIATExEXPERTSxTOPK "
            f"and none of {', '.join(_read_packed_models() | MODELS)}"
        )
    try:
        model = _read_config(Path(text))
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"{text}: {error}") from None
    # A built-in shape's name would put these figures among its own.
    return model._replace(name=f"{model.name}-config") if model.name in MODELS else model


def parse_tokens(text: str) -> int | str:
    if text != CHANGES and not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text} is neither a positive count nor '{CHANGES}'")
    return text if text == CHANGES else int(text)


def add_options(parser: argparse.ArgumentParser) -> None:
    """Adds the options that decide which libraries are needed."""
    parser.add_argument(
        "--shapes",
        nargs="+",
        type=parse_model,
        metavar="SHAPE",
        help=f"{', '.join(MODELS)}, a config.json, or sizes such as 2048x768x128x8",
    )
    parser.add_argument("--weights", nargs="+", choices=FORMATS, default=["bf16"])
    parser.add_argument("--layers", nargs="+", choices=["routed", "whole"], default=["routed"])
    parser.add_argument(
        "--all",
        action="store_true",
        help="every weight format, skewed routing, whole layers and the changes of schedule",
    )


def select(options: argparse.Namespace) -> dict[Layer, list[Batch]]:
    cases: dict[Layer, list[Batch]] = {}
    for overrides in EVERYTHING if options.all else [{}]:
        chosen: dict[str, Any] = {"routing": ["uniform"], "tokens": None}
        chosen |= vars(options) | overrides
        for weights in chosen["weights"]:
            names, counts = USUAL[weights]
            batches = [Batch(r, n) for r in chosen["routing"] for n in chosen["tokens"] or counts]
            for model in chosen["shapes"] or [MODELS[name] for name in names]:
                for kind in chosen["layers"]:
                    cases.setdefault(Layer(model, weights, kind), []).extend(batches)
    return cases
