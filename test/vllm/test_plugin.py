"""vLLM's own models, loaders, routers and runner, with the plugin's experts."""

import contextlib
import json
import logging
import os
import subprocess
import sys

import models
import pytest
from models import torch

from cases import Case, assert_close, to_torch

# isort: split
from safetensors.torch import load_file, save_file
from vllm import logger as vllm_logger
from vllm.config import AuxOutputConfig, LoadConfig, ParallelConfig
from vllm.model_executor.layers import activation as theirs
from vllm.model_executor.layers.fused_moe import FusedMoEFactory, RoutedExperts
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.model_loader import reload
from vllm.model_executor.model_loader.reload import direct

import moe_mlir
from moe_mlir.vllm import LOGGER
from quantised import ALL_SCHEMES, FOREIGN, SCHEMES, WIDENED, get_tolerance, save_model

ROUTINGS = {
    "logits": {},
    # Only vLLM's router can report its choices.
    "ids": {"aux_output_config": AuxOutputConfig(enable_return_routed_experts=True)},
}
TAKEN = [name for name in SCHEMES if name != "compressed_int4_channel"]


@pytest.fixture
def log():
    """The plugin's lines."""
    lines, logger = [], logging.getLogger(LOGGER)
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    vllm_logger._print_info_once.cache_clear()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    yield lines
    logger.removeHandler(handler)


@pytest.fixture(autouse=True)
def w4a8_back_end(monkeypatch):
    """vLLM always chooses one for this format, and has some only for the GPU."""
    package = "vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors_moe"
    name = f"{package}.compressed_tensors_moe_w4a8_fp8.select_w4a8_moe_backend"
    monkeypatch.setattr(name, lambda config: (None, None))


def draw_rows(reference, count=21):
    """Leaves out rows whose experts could change with rounding."""
    x = torch.randn(4 * count, 256, generator=torch.Generator().manual_seed(1)).bfloat16()
    best = (x.float() @ reference.model.layers[0].mlp.gate.weight.T).topk(4).values
    return x[best[:, 2] - best[:, 3] > 0.05][:count]


def check_model(config, model, reference, scheme=None):
    x = draw_rows(reference).to(config.model_config.dtype)
    output = models.run(config, models.find_block(model, 0)[0], x)
    assert_close(output, reference.model.layers[0].mlp(x.float()[None])[0], get_tolerance(scheme))


@pytest.mark.parametrize(
    ("format", "routing"),
    [(format, "logits") for format in ["bfloat16", "float16", *TAKEN]]
    + [(format, "ids") for format in ["bfloat16", "fp8_static", "compressed_mxfp4"]],
)
def test_formats(format, routing, tmp_path, log):
    scheme = SCHEMES.get(format)
    reference = save_model(tmp_path, scheme)
    config = models.configure(tmp_path, "auto" if scheme else format, **ROUTINGS[routing])
    model = models.load(config)
    check_model(config, model, reference, scheme)
    [line] = log
    assert line.startswith("moe-mlir runs RoutedExperts with 8 of 8 experts of 256 x 256, top 3")
    assert line.endswith(f"given {routing}")

    stored = load_file(tmp_path / "model.safetensors")
    experts = models.find_block(model, 0)[1]
    held = sum(tensor.nbytes for tensor in (*experts.parameters(), *experts.buffers()))
    assert held < 1.02 * sum(t.nbytes for name, t in stored.items() if "0.mlp.experts" in name)


@pytest.mark.parametrize("format", WIDENED | FOREIGN)
def test_formats_of_other_packings(format, tmp_path, log):
    scheme = ALL_SCHEMES[format]
    reference = save_model(tmp_path, scheme)
    config = models.configure(tmp_path)
    model = models.load(config)
    check_model(config, model, reference, scheme)
    [line] = log
    assert line.startswith("moe-mlir runs")

    # Beside the weights and the scales as they were loaded, there is room for wider scales only.
    stored = load_file(tmp_path / "model.safetensors")
    stored = {name: t.nbytes for name, t in stored.items() if "0.mlp.experts" in name}
    experts = models.find_block(model, 0)[1]
    held = sum(t.untyped_storage().nbytes() for t in (*experts.parameters(), *experts.buffers()))
    scales = sum(size for name, size in stored.items() if "scale" in name)
    assert held < 1.02 * sum(stored.values()) + scales


@pytest.mark.parametrize(
    "family",
    [
        "deepseek_v3_ct_w8a8_int8",
        "deepseek_v3_modelopt_nvfp4_sidecar",
        "glm4_moe_ct_nvfp4",
        "olmoe_ct_w8a16",
        "qwen2_moe_ct_w4a16_asym",
        "qwen3_moe_awq_gemm",
        "qwen3_moe_ct_nvfp4a16",
        "qwen3_moe_modelopt_nvfp4_inline",
    ],
)
def test_checkpoints_of_the_quantisers(family):
    """Only the routed experts: this wheel has no kernels for their dense layers on the CPU."""
    case = Case(family)
    config, prefix = models.configure(case.folder), f"model.layers.{case.layer}.mlp.experts"
    x = to_torch(case.x, "cpu").to(config.model_config.dtype)
    options = {"routing": "ids", "experts_only": True, "dtype": str(x.dtype)}
    ours = moe_mlir.load(case.folder, layer=case.layer, device="cpu", **options)
    shapes = {weight.name: weight.shape for weight in ours.manifest.weights}
    experts, hidden, _ = shapes["down"]
    top_k = case.config["num_experts_per_tok"]
    layer = build_layer(
        config,
        num_experts=experts,
        top_k=top_k,
        hidden_size=hidden,
        intermediate_size=shapes["gate_up"][1] // 2,
        params_dtype=x.dtype,
        prefix=prefix,
        quant_config=config.quant_config,
    )
    stored = load_file(case.folder / "model.safetensors")
    own = [(name.removeprefix(f"{prefix}."), t) for name, t in stored.items() if prefix in name]
    with models.building(config):
        assert list(layer.load_weights(own))
        layer.routed_experts.quant_method.process_weights_after_loading(layer.routed_experts)
    logits = torch.randn(len(x), experts, generator=torch.Generator().manual_seed(0))
    best = logits.topk(top_k)
    expected = ours(x, best.indices.int(), best.values.softmax(1))
    assert_close(models.run(config, layer, x, logits), expected)


def test_biases_that_only_a_gptq_checkpoint_has(tmp_path):
    reference = save_model(tmp_path, FOREIGN["gptq_int4"])
    stored, bias = load_file(tmp_path / "model.safetensors"), torch.randn(256).bfloat16()
    for name in [name for name in stored if name.endswith("down_proj.qweight")]:
        stored[name.replace("qweight", "bias")] = bias.clone()
    save_file({name: t.clone() for name, t in stored.items()}, tmp_path / "model.safetensors")
    # A token's routing weights sum to 1.
    reference.model.layers[0].mlp.register_forward_hook(lambda _, __, output: output + bias)
    config = models.configure(tmp_path)
    check_model(config, models.load(config), reference)


# With the keys that publishers write and vLLM needs, but that transformers does not save.
FAMILIES = {
    "deepseek_v3": {"topk_method": "noaux_tc", "scoring_func": "sigmoid"},
    "glm4_moe": {},
    "gpt_oss": {},
    "gpt_oss_mxfp4": {},
    "llama4_text": {},
    "minimax_m2": {"rotary_dim": 8, "scoring_func": "sigmoid", "use_routing_bias": True},
    "mixtral": {},
    "nemotron_h": {},
    "olmoe": {},
}


@pytest.mark.parametrize("family", FAMILIES)
def test_families(family, tmp_path, log):
    case = Case(family)
    # vLLM would read the case's other tensors as weights.
    (tmp_path / "model.safetensors").symlink_to(case.folder / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(case.config | FAMILIES[family]))
    config = models.configure(tmp_path, "bfloat16")
    block = models.find_block(models.load(config), case.layer)[0]
    # vLLM runs OLMoE on transformers' code, which takes a batch.
    x = to_torch(case.x[None] if family == "olmoe" else case.x, "cpu")
    case.check(models.run(config, block, x).view(case.x.shape))
    [line] = log
    assert line.endswith("given ids" if family == "llama4_text" else "given logits")


def build_layer(config, **options):
    with models.building(config):
        # As in any model, another module comes first.
        torch.nn.Sequential(torch.nn.Identity())
        sizes = {"num_experts": 4, "top_k": 2, "hidden_size": 64, "intermediate_size": 32}
        others = {"params_dtype": torch.bfloat16, "prefix": "layers.0"}
        return FusedMoEFactory(**sizes | others | options)


def gated(function):
    return lambda x: function(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1]


PLAIN = {
    "silu": torch.nn.functional.silu,
    "gelu": torch.nn.functional.gelu,
    "gelu_tanh": torch.nn.GELU("tanh"),
    "relu2": lambda x: x.relu() ** 2,
}
LIMITS = {"swiglu_limit": 1.5, "swiglu_alpha": 1.3, "swiglu_beta": 0.5}
SITU = {"activation_situ_beta": 2.0}
ACTIVATIONS = [
    *[(name, {}, lambda f=function: gated(f)) for name, function in PLAIN.items()],
    *[(f"{name}_no_mul", {}, lambda f=function: f) for name, function in PLAIN.items()],
    ("silu", {"swiglu_limit": 1.5}, lambda: theirs.SiluAndMulWithClamp(1.5).forward_native),
    ("swigluoai", {}, lambda: theirs.SwigluOAIAndMul().forward_native),
    (
        "swigluoai_uninterleave",
        LIMITS,
        lambda: theirs.SiluAndMulWithClamp(*LIMITS.values()).forward_native,
    ),
    ("swiglustep", {}, lambda: theirs.SwigluStepAndMul().forward_native),
    ("swiglustep", {"swiglu_limit": 2.0}, lambda: theirs.SwigluStepAndMul(2.0).forward_native),
    ("situ", SITU, lambda: theirs.SituAndMul(2.0).forward_native),
    (
        "situ",
        SITU | {"activation_situ_linear_beta": 3.0},
        lambda: theirs.SituAndMul(2.0, 3.0).forward_native,
    ),
]


def test_no_activation_is_left_out():
    assert {name for name, _, _ in ACTIVATIONS} == {member.value for member in MoEActivation}


@pytest.mark.parametrize(("name", "options", "make_function"), ACTIVATIONS)
def test_activations(name, options, make_function):
    config = models.configure(Case("qwen3_moe").folder)
    if name.endswith("_no_mul"):
        options = options | {"ckpt_names": ("up_proj", "down_proj", None)}
    layer = build_layer(config, activation=name, has_bias=True, **options)
    experts = layer.routed_experts
    for parameter in experts.parameters():
        # Many values lie past a limit of 7.
        parameter.normal_(0, 0.7)
    with models.building(config):
        experts.quant_method.process_weights_after_loading(experts)
        function = make_function()
    x, logits = torch.randn(9, 64).bfloat16(), torch.randn(9, 4)

    best = logits.topk(2)
    first = torch.einsum("tknh,th->tkn", experts.w13_weight[best.indices].float(), x.float())
    rows = function(first + experts.w13_bias[best.indices])
    second = torch.einsum("tkhn,tkn->tkh", experts.w2_weight[best.indices].float(), rows)
    second += experts.w2_bias[best.indices]
    expected = (second * best.values.softmax(1)[..., None]).sum(1)
    assert_close(models.run(config, layer, x, logits), expected)


def test_padded_rows_are_zero_and_harm_no_other(tmp_path):
    x = draw_rows(save_model(tmp_path))
    config = models.configure(tmp_path)
    block = models.find_block(models.load(config), 0)[0]
    whole = models.run(config, block, x)
    x[15:] = torch.nan
    padded = models.run(config, block, x, is_padding=torch.arange(32) >= 15)
    assert torch.equal(padded[:15], whole[:15])
    assert not padded[15:].any()


REARRANGED = [*WIDENED, "compressed_w8a8", "modelopt_nvfp4", "awq", "gptq_int4"]


@pytest.mark.parametrize("is_direct", [False, True])
@pytest.mark.parametrize("format", ["bfloat16", "fp8_static", "compressed_int4", *REARRANGED])
def test_a_reload_keeps_the_addresses_and_changes_the_result(format, is_direct, tmp_path):
    scheme = ALL_SCHEMES.get(format)
    save_model(tmp_path / "old", scheme)
    reference = save_model(tmp_path / "new", scheme, seed=1)
    config = models.configure(tmp_path / "old")
    model = models.load(config)
    experts = models.find_block(model, 0)[1]
    addresses = {name: weight.data_ptr() for name, weight in experts.named_parameters()}
    weights = load_file(tmp_path / "new/model.safetensors").items()
    with models.building(config):
        if format in REARRANGED:
            with pytest.raises(RuntimeError, match="moe-mlir has rearranged"):
                model.load_weights(weights)
        if is_direct:
            direct.begin_direct_reload(model)
            model.load_weights(weights)
            direct.finish_direct_reload(model, config.model_config, torch.device("cpu"))
        else:
            reload.initialize_layerwise_reload(model)
            model.load_weights(weights)
            reload.finalize_layerwise_reload(model, config.model_config)
    assert {name: weight.data_ptr() for name, weight in experts.named_parameters()} == addresses
    check_model(config, model, reference, scheme)


@pytest.mark.parametrize("format", ["fp8_static", "compressed_mxfp4", "modelopt_nvfp4", "awq"])
def test_experts_move_as_the_load_balancer_moves_them(format, tmp_path):
    reference = save_model(tmp_path, ALL_SCHEMES[format])
    config = models.configure(tmp_path)
    model = models.load(config)
    block, experts = models.find_block(model, 0)
    for weight in *experts.get_expert_weights(), block.gate.weight.data:
        rows = weight.view(torch.uint8)
        rows.copy_(rows.roll(3, 0))
    check_model(config, model, reference, ALL_SCHEMES[format])


LAYOUTS = {
    "tensor": {"tensor_parallel_size": 2},
    "expert": {"tensor_parallel_size": 2, "enable_expert_parallel": True},
    "data": {"data_parallel_size": 2, "enable_expert_parallel": True},
}


def check_rank(rank, folder, references, layout):
    def load(path, **parts):
        own = {"data_parallel_rank": rank} if layout == "data" else {}
        parallel = ParallelConfig(**LAYOUTS[layout], **own)
        config = models.configure(path, "bfloat16", parallel_config=parallel, **parts)
        return config, models.load(config, rank=rank, rendezvous=folder / "rendezvous")

    for format, reference in references.items():
        routing = ROUTINGS["ids" if format == "compressed_int4" else "logits"]
        config, model = load(folder / format, **routing)
        assert (models.find_block(model, 0)[1].expert_map is None) == (layout == "tensor")
        check_model(config, model, reference, ALL_SCHEMES.get(format))
    case = Case("gpt_oss_mxfp4")
    config, model = load(folder / "gpt_oss")
    case.check(models.run(config, models.find_block(model, case.layer)[0], to_torch(case.x, "cpu")))


def save_wider_gpt_oss(folder):
    """The same function, with zeros first in three groups, which two ranks cannot halve."""
    case = Case("gpt_oss_mxfp4")
    stored = load_file(case.folder / "model.safetensors")
    tensors = {name: tensor for name, tensor in stored.items() if ".mlp." in name}
    for name, tensor in tensors.items():
        if "gate_up_proj" in name:
            tensors[name] = torch.cat([torch.zeros_like(tensor[:, :64]), tensor], 1)
        elif name.endswith(("down_proj_blocks", "down_proj_scales")):
            tensors[name] = torch.cat([torch.zeros_like(tensor[:, :, :1]), tensor], 2)
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    sizes = {"intermediate_size": 96, "num_attention_heads": 2, "num_key_value_heads": 2}
    (folder / "config.json").write_text(json.dumps(case.config | sizes))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_two_ranks(layout, tmp_path):
    models.adapt_to_cpu()
    formats = ["bfloat16", "fp8_block", "compressed_int4", "compressed_mxfp4", "modelopt_nvfp4"]
    if layout == "tensor":
        formats += ["compressed_uint4", "compressed_nvfp4", "compressed_w8a8", "awq"]
        formats += ["gptq_int4", "gptq_int8_channel"]
    # Two ranks cut one of the three blocks of fp8.
    references = {
        format: save_model(tmp_path / format, ALL_SCHEMES.get(format), moe_intermediate_size=384)
        for format in formats
    }
    save_wider_gpt_oss(tmp_path / "gpt_oss")
    torch.multiprocessing.spawn(check_rank, (tmp_path, references, layout), nprocs=2)


class OtherExperts(RoutedExperts):
    pass


@pytest.mark.parametrize(
    ("parts", "options", "reason"),
    [
        ({}, {"activation": "gelu", "swiglu_limit": 3.0}, "gelu has the option 3.0"),
        ({}, {"activation": "swigluoai", "swiglu_limit": 3.0}, "has the option 3.0, not 7.0"),
        ({}, {"routed_experts_cls": OtherExperts}, "its class is unknown"),
        ({"load_config": LoadConfig("sharded_state")}, {}, "may load rearranged weights"),
    ],
)
def test_a_layer_that_stays_vllms(parts, options, reason, log):
    layer = build_layer(models.configure(Case("qwen3_moe").folder, **parts), **options)
    assert type(layer.routed_experts.quant_method).__module__.startswith("vllm.")
    [line] = log
    assert line.startswith("moe-mlir leaves") and reason in line


@pytest.mark.parametrize(
    ("weights", "reason"),
    [
        ({"group_size": 8}, "rows of 72 weights are not aligned"),
        ({"symmetric": False, "num_bits": 8}, "its weights of 8 bits have zero points"),
        ({"num_bits": 2}, "its weights have 2 bits"),
        ({"strategy": "channel", "group_size": None}, "its format needs a back end of vLLM's"),
    ],
)
def test_a_format_that_stays_vllms(weights, reason, tmp_path, log):
    save_model(tmp_path, SCHEMES["compressed_int4"])
    fields = json.loads((tmp_path / "config.json").read_text())
    fields["quantization_config"]["config_groups"]["group_0"]["weights"] |= weights
    (tmp_path / "config.json").write_text(json.dumps(fields))
    config = models.configure(tmp_path)
    # This wheel has no kernel for them on the CPU.
    with pytest.raises((NotImplementedError, ValueError), match=r"(?i)backend"):
        build_layer(config, hidden_size=72, quant_config=config.quant_config)
    [line] = log
    assert line.startswith("moe-mlir leaves") and reason in line


@pytest.mark.parametrize("format", ["modelopt_nvfp4", "compressed_w8a8", "compressed_w4a8"])
def test_a_strict_scheme_stays_vllms(format, tmp_path, log, monkeypatch):
    monkeypatch.setenv("VLLM_STRICT_QUANT_SCHEME", "1")
    save_model(tmp_path, ALL_SCHEMES[format])
    config = models.configure(tmp_path)
    # vLLM may have no kernel for it on the CPU.
    with contextlib.suppress(NotImplementedError, ValueError):
        build_layer(
            config, hidden_size=256, intermediate_size=256, quant_config=config.quant_config
        )
    [line] = log
    assert line.startswith("moe-mlir leaves") and "VLLM_STRICT_QUANT_SCHEME" in line


def test_switched_off_it_imports_and_changes_nothing():
    code = """
import importlib.metadata, sys
[entry] = importlib.metadata.entry_points(group="vllm.general_plugins", name="moe_mlir")
entry.load()()
assert not {"torch", "vllm"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"MOE_MLIR_VLLM": ""}, check=True)


def test_an_untested_version_is_named(monkeypatch, log):
    monkeypatch.setattr("vllm.__version__", "0.99.0")
    moe_mlir.vllm.register.__wrapped__()
    assert log == ["moe-mlir was not tested with vLLM 0.99.0, only with 0.36.0"]
