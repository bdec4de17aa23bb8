"""transformers' own MoE block, in float32, on the weights that a library takes."""

import importlib
import inspect
from typing import Any

import torch
import transformers

Json = dict[str, Any]

E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6)
E8M0_BIAS = 127

# For each of a layer's weights, the ends of the names under which blocks hold it.
SMALL_WEIGHTS = {
    "gate": ("gate.weight", "router.weight"),
    "router_bias": ("router.bias",),
    "gate_bias": ("e_score_correction_bias",),
    "id_table": ("tid2eid",),
    "gate_up_bias": ("experts.gate_up_proj_bias",),
    "down_bias": ("experts.down_proj_bias",),
    "shared_gate": ("shared_expert_gate.weight",),
}


def dequantize(codes: torch.Tensor, scales: torch.Tensor, block: list[int]) -> torch.Tensor:
    """Returns one matrix in float32. Scales that are bytes are exponents."""
    has_exponents = scales.dtype == torch.uint8
    if codes.dtype == torch.uint8:
        nibbles = torch.stack([codes & 15, codes >> 4], dim=-1).flatten(-2).int()
        table = torch.tensor(E2M1 if has_exponents else range(-8, 8), device=codes.device)
        codes = table[nibbles]
    factors = (scales.float() - E8M0_BIAS).exp2() if has_exponents else scales.float()
    for dim, size in enumerate(block):
        length, count = codes.shape[dim], scales.shape[dim]
        # Only the checkpoint's own blocks can be ragged.
        size = size if -(-length // size) == count else length // count
        factors = factors.repeat_interleave(size, dim).narrow(dim, 0, length)
    return codes.float() * factors


class Matrices:
    """Stands for a stack of float32 matrices, all of which would not fit in memory."""

    def __init__(self, codes: torch.Tensor, scales: torch.Tensor | None, block: list[int]) -> None:
        self.codes, self.scales, self.block = codes, scales, block
        self.is_transposed = False

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.codes), *self[0].shape)

    def __getitem__(self, index: Any) -> torch.Tensor:
        codes = self.codes[int(index)]
        if self.scales is None:
            matrix = codes.float()
        else:
            matrix = dequantize(codes, self.scales[int(index)], self.block)
        return matrix.T if self.is_transposed else matrix

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        """Serves a block that multiplies by all experts at once."""

        def expand(value: Any) -> Any:
            if not isinstance(value, Matrices):
                return value
            return torch.stack([value[index] for index in range(len(value.codes))])

        return func(*map(expand, args), **kwargs or {})


def _create_block(options: Json, layer: int) -> Any:
    """Returns the block without its weights."""
    model_type = options.pop("model_type").replace("kimi_k2", "deepseek_v3")
    # JSON has no infinity, so transformers saves it in a form of its own.
    options = transformers.PreTrainedConfig._decode_special_floats(options)
    config = transformers.AutoConfig.for_model(model_type, **options)
    config._experts_implementation = "eager"
    module = importlib.import_module(config.__module__.replace("configuration_", "modeling_"))
    for kind in vars(module).values():
        code = getattr(kind.__init__, "__code__", None) if inspect.isclass(kind) else None
        if code and "experts" in code.co_names:
            with torch.device("meta"):
                return kind(config, *[layer] * ("layer_idx" in code.co_varnames)).eval()
    raise LookupError(f"{module.__name__} has no block with experts")


def _replace(block: Any, name: str, value: Any) -> None:
    path, _, attribute = name.rpartition(".")
    owner = block.get_submodule(path)
    delattr(owner, attribute)
    setattr(owner, attribute, value)


def load_block(config: Json, layer: int, weights: dict[str, torch.Tensor]) -> Any:
    """Fails if the block has a tensor that `weights` lack, or the other way round."""
    options = dict(config.get("text_config", config))
    quantization = config.get("quantization_config", options.pop("quantization_config", None)) or {}
    block_size = quantization.get("weight_block_size") or [128, 128]
    block = _create_block(options, layer)
    shapes = {name: tensor.shape for name, tensor in block.state_dict().items()}
    unused = {name: w for name, w in weights.items() if not name.endswith("_input_scale")}
    if "gate_remainder" in unused:
        unused["gate"] = unused["gate"].float() + unused.pop("gate_remainder").float()

    def find(*ends: str) -> list[str]:
        return [name for end in ends for name in shapes if f".{name}".endswith(f".{end}")]

    def fill(names: list[str], tensor: torch.Tensor) -> None:
        tensor = tensor.float() if tensor.is_floating_point() else tensor
        for name, part in zip(names, tensor.chunk(len(names)), strict=True):
            _replace(block, name, part.view(shapes[name]))

    for name, ends in SMALL_WEIGHTS.items():
        if name in unused:
            fill(find(*ends), unused.pop(name))

    shared = "shared_experts" if hasattr(block, "shared_experts") else "shared_expert"
    for name, modules in {
        "shared_gate_up": (f"{shared}.gate_proj", f"{shared}.up_proj"),
        "shared_down": (f"{shared}.down_proj",),
        "latent_in": ("fc1_latent_proj",),
        "latent_out": ("fc2_latent_proj",),
    }.items():
        if name in unused:
            matrix = unused.pop(name)
            if f"{name}_scales" in unused:
                matrix = dequantize(matrix, unused.pop(f"{name}_scales"), block_size)
            fill(find(*(f"{module}.weight" for module in modules)), matrix)
        if f"{name}_bias" in unused:
            fill(find(*(f"{module}.bias" for module in modules)), unused.pop(f"{name}_bias"))

    (gate_up,) = find("experts.gate_up_proj", "experts.up_proj")
    # Llama 4's module does not say so.
    is_transposed = getattr(block.experts, "is_transposed", "Llama4" in type(block).__name__)
    for name, parameter in ("gate_up", gate_up), ("down", "experts.down_proj"):
        matrices = Matrices(unused.pop(name), unused.pop(f"{name}_scales", None), block_size)
        matrices.is_transposed = is_transposed
        if matrices.shape != shapes[parameter]:
            raise ValueError(f"{name} is {matrices.shape}, but {parameter} {shapes[parameter]}")
        _replace(block, parameter, matrices)

    if unused or block.state_dict():
        raise ValueError(f"only the layer has {[*unused]}, only the block {[*block.state_dict()]}")
    return block


def run_block(block: Any, inputs: dict[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the output, and for each token whether rounding might change its experts."""
    tokens = inputs["hidden_states"].float()
    router = block.gate if hasattr(block, "gate") else block.router
    calls: list[Any] = []
    with router.register_forward_pre_hook(lambda _, args: calls.append(args)):
        output = block(tokens[None], *([inputs["input_ids"]] if "input_ids" in inputs else []))

    def choose(rows: torch.Tensor) -> torch.Tensor:
        results = router(rows, *calls[0][1:])
        ids = [result for result in results if not result.is_floating_point()]
        # A router that gives no ids gives zero weights to the other experts.
        return ids[0].sort().values if ids else results[0] > 0

    chosen = choose(tokens)
    changes = [choose(tokens + 1e-3 * torch.randn_like(tokens)) != chosen for _ in range(24)]
    output = output[0] if isinstance(output, tuple) else output
    return output.reshape(tokens.shape), torch.cat(changes, dim=1).any(dim=1)
