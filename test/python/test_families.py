"""Every MoE family of the installed transformers: imported and right, or refused for a reason."""

import copy
import dataclasses
import functools
import json
import re
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from safetensors.torch import save_file  # noqa: E402
from transformers.core_model_loading import revert_weight_conversion  # noqa: E402
from transformers.models.auto.configuration_auto import CONFIG_MAPPING  # noqa: E402

import moe_mlir  # noqa: E402
from cases import assert_close  # noqa: E402
from harness.compare import TOLERANCE  # noqa: E402
from moe_mlir import tools  # noqa: E402

REFUSED = {
    "doge": "product keys retrieve its experts, which are single rows",
    "ernie4_5_vl_moe": "a token's type chooses between two sets of experts",
    "nllb_moe": "an expert's capacity makes tokens depend on each other",
    "switch_transformers": "an expert's capacity makes tokens depend on each other",
    "zaya": "its router passes a state from layer to layer",
}


def find_families():
    """By their folders. A family defines a module for its experts or for its block."""
    block = re.compile(r"^class \w*(Experts|M[Oo][Ee]\w*(Block|Layer)|MoE|SparseMLP)\(", re.M)
    models = Path(transformers.__file__).parent.glob("models/*/modeling_*.py")
    folders = {path.parent.name for path in models if block.search(path.read_text())}
    return sorted("inkling_mm_model" if name == "inkling" else name for name in folders)


FAMILIES = find_families()
IMPORTED = [family for family in FAMILIES if family not in REFUSED]

# Small, and unlike the defaults. A key that a family lacks is left out.
VALUES = {
    r"(moe_)?num_experts|n_routed_experts|num_local_experts": 16,
    r"num_experts_per_tok(en)?|moe_k|moe_topk|top_k_experts": 3,
    r"(moe_)?intermediate_size|expert_ffn_hidden_size": 32,
    r"moe_hidden_size": 96,
    r"zero_expert_num": 8,
    r"(moe_)?shared_(experts?_)?intermediate_size|share_expert_dim": 48,
    r"n_group|num_expert_group": 4,
    r"topk_group": 2,
    r".*rout\w*_scal(e|ing_factor)": 1.7,
    r"swiglu_limit|mlp_(gate|up)_softcap": 1.5,
    r"moe_router_logit_softcapping": 2.0,
    r"(moe_)?num_shared_experts|n_shared_experts": 2,
}
EXCEPTIONS = {
    "axk2": {"n_group": None, "topk_group": None},
    "dbrx": {
        "attn_config": {"rope_theta": 1e4},
        "ffn_config": {"ffn_hidden_size": 32, "moe_num_experts": 16, "moe_top_k": 3},
    },
    "gemma4": {"enable_moe_block": True, "intermediate_size": 48},
    "phimoe": {"num_experts_per_tok": 2, "router_jitter_noise": 0.1},
    "deepseek_ocr2": {"mlp_layer_types": ["dense"] + ["sparse"] * 31},
    "deepseek_v4": {"n_shared_experts": 1, "mlp_layer_types": ["moe"] * 43},
    "gpt_oss": {"swiglu_limit": 7.0},
    "hunyuan_v1_moe": {"head_dim": 128},
    "lfm2_moe": {"layer_types": ["full_attention"] * 32},
    "qwen4_exp": {"layer_types": ["linear_attention"] * 40},
    "nemotron_h": {"n_shared_experts": 1},
    "bailing_hybrid": {
        "expert_swiglu_limit_list": [0, 0, 0.8] + [0] * 39,
        "share_expert_swiglu_limit_list": [0, 0, 0.4] + [0] * 39,
    },
    "step3p7": {
        "swiglu_limits": [0, 0, 0, 0.8] + [0] * 41,
        "swiglu_limits_shared": [0, 0, 0, 0.4] + [0] * 41,
    },
}
# Beside the first case of each family.
VARIANTS = [
    ("cohere2_moe", {"expert_selection_fn": "sigmoid", "norm_topk_prob": False}),
    ("cohere2_moe", {"shared_expert_combination_strategy": "sum"}),
    (
        "dbrx",
        {"ffn_config": {"ffn_act_fn": {"name": "gelu"}, "moe_normalize_expert_weights": None}},
    ),
    ("hy_v3", {"mlp_bias": True}),
    ("kolibri1", {"norm_topk_prob": True}),
    ("lfm2_moe", {"use_expert_bias": False}),
]
CASES = [(name, {}) for name in IMPORTED] + [case for case in VARIANTS if case[0] in IMPORTED]


def find_text_config(config):
    return getattr(config, "thinker_config", config).get_text_config()


def configure(family, options):
    default = CONFIG_MAPPING[family]()
    text = type(find_text_config(default))
    values = {
        field.name: value
        for field in dataclasses.fields(text)
        for pattern, value in VALUES.items()
        if re.fullmatch(pattern, field.name)
    }
    text = text(**values | EXCEPTIONS.get(family, {}) | options)
    if type(text) is type(default):
        return text
    getattr(default, "thinker_config", default).text_config = text
    if family == "qwen3_omni_moe":
        # The talker's defaults make no model.
        default.enable_audio_output = False
    if family == "diffusion_gemma" and default.vision_config is None:
        default.vision_config = CONFIG_MAPPING["gemma4_vision"]()
    return default


def build(config):
    """The largest model of this config, without memory."""
    module = __import__(type(config).__module__.replace("configuration", "modeling"), fromlist="_")
    names = [name for name in module.__all__ if getattr(module, name).config_class is type(config)]
    ends = "ConditionalGeneration", "CausalLM", "TokenClassification", "BlockDiffusion"
    name = next(name for end in ends for name in sorted(names, key=len) if name.endswith(end))
    config._experts_implementation = "eager"
    with torch.device("meta"):
        return getattr(module, name)(config).eval()


class FeedForwardHalf(torch.nn.Module):
    """What Gemma's decoder layer adds to the residual after its attention."""

    def __init__(self, layer):
        super().__init__()
        self.decode = functools.partial(type(layer).forward, layer)
        layer.self_attn.forward = lambda hidden_states, **_: (hidden_states, None)
        layer.post_attention_layernorm.forward = torch.zeros_like
        layer.input_layernorm.forward = torch.zeros_like
        layer.hidden_size_per_layer_input, layer.layer_scalar = 0, torch.ones(1)
        for name, child in layer.named_children():
            if re.search("feedforward|mlp|router|experts", name):
                self.add_module(name, child)

    def forward(self, x):
        return self.decode(x, position_embeddings=None) - x


def find_block(model):
    """Returns the first MoE layer's index, and its modules by name."""
    for name, module in model.named_modules():
        place = re.fullmatch(r"(.*(?:layers|blocks)\.(\d+))(\.\w+)?", name)
        has_experts = hasattr(module, "experts") or type(module).__name__ == "JetMoeMoE"
        if place and has_experts and not re.search("vis|audio|talker", name):
            if not place[3]:
                return int(place[2]), {name: FeedForwardHalf(module)}
            modules = {name: module}
            # Granite's shared expert belongs to the decoder layer.
            if shared := getattr(model.get_submodule(place[1]), "shared_mlp", None):
                modules[f"{place[1]}.shared_mlp"] = shared
            return int(place[2]), modules
    raise LookupError(type(model))


def draw_weights(modules, hidden):
    tensors = {}
    for prefix, module in modules.items():
        module.to_empty(device="cpu").float()
        for name, tensor in module.state_dict().items():
            depth = hidden if "down" not in name and "output" not in name else 32
            drawn = torch.randn(tensor.shape) * (0.2 if "bias" in name else depth**-0.5)
            if re.search("norm|scale", name):
                drawn = 0.5 + torch.rand(tensor.shape)
            tensors[f"{prefix}.{name}"] = drawn.bfloat16()
            tensor.copy_(drawn.bfloat16())
    return tensors


def compute(modules, x):
    with torch.no_grad():
        results = [module(x[None].float()) for module in modules.values()]
    return sum((r[0] if isinstance(r, tuple) else r).view(x.shape) for r in results)


@pytest.mark.parametrize(("family", "options"), CASES)
def test_block_matches_transformers(family, options, device, tmp_path):
    torch.manual_seed(0)
    config = configure(family, options)
    model = build(copy.deepcopy(config))
    index, modules = find_block(model)
    hidden = find_text_config(config).hidden_size
    tensors = draw_weights(modules, hidden)
    x = torch.randn(19, hidden).bfloat16()
    for module in modules.values():
        if isinstance(module, FeedForwardHalf) and device != "cpu":
            # Rounding the router's normed input may change a token's experts.
            module.router.proj.register_forward_pre_hook(lambda _, x: x[0].bfloat16().float())
    expected = compute(modules, x)
    config.save_pretrained(tmp_path)
    if family == "longcat_flash":
        # transformers 5.17 also holds matrices for the experts that compute nothing.
        tensors = {
            k: v[: config.n_routed_experts] if v.ndim == 3 else v for k, v in tensors.items()
        }

    dtype, name = (torch.float32, "f32") if device == "cpu" else (torch.bfloat16, "bf16")
    # As the publisher stores them, and as transformers holds them.
    for stored in revert_weight_conversion(model, dict(tensors)), tensors:
        file = tmp_path / "model.safetensors"
        save_file({key: tensor.contiguous().clone() for key, tensor in stored.items()}, file)
        layer = moe_mlir.load(tmp_path, device=device, dtype=name)
        assert_close(layer(x.to(device, dtype)), expected, TOLERANCE[name])
    assert import_layer(tmp_path) == import_layer(tmp_path, f"--layer={index}")


def import_layer(folder, *flags):
    return tools.run("moe-import", [str(folder), *flags])


@pytest.mark.parametrize("family", IMPORTED)
def test_absent_keys_have_the_defaults_of_transformers(family, tmp_path):
    default = type(find_text_config(CONFIG_MAPPING[family]()))
    # Some have no default for these.
    given = {"num_experts_per_tok": 1}
    if family == "dots1":
        given["n_routed_experts"] = 4
    if "gemma" in family:
        given = {"num_experts": 4, "top_k_experts": 1, "moe_intermediate_size": 8}
        given["enable_moe_block"] = True
    if family in ("dbrx", "longcat_flash", "phimoe"):
        given = {}
    if family == "nemotron_h":
        given["layers_block_type"] = ["moe"]
    default(**given).save_pretrained(tmp_path)
    whole = import_layer(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(given | {"model_type": default.model_type}))
    assert import_layer(tmp_path) == whole


@pytest.mark.parametrize("family", [family for family in FAMILIES if family in REFUSED])
def test_refused_by_name(family, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": family}))
    with pytest.raises(moe_mlir.CompileError, match=f"'model_type' is \"{family}\""):
        import_layer(tmp_path)


def test_families_are_found():
    assert {"mixtral", "jamba", "dbrx", "switch_transformers"} <= set(FAMILIES)
