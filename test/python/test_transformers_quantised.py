"""Quantised checkpoints in transformers, whose experts stay as they are stored."""

import json

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")
pytest.importorskip("accelerate")

from safetensors.torch import load_file  # noqa: E402
from transformers import (  # noqa: E402
    AutoConfig,
    AutoModelForCausalLM,
    CompressedTensorsConfig,
    FineGrainedFP8Config,
)
from transformers.quantizers import AutoQuantizationConfig  # noqa: E402

import moe_mlir.transformers  # noqa: E402
from cases import Case, assert_close, assert_gradient_close, to_torch  # noqa: E402
from moe_mlir.torch.stored import StoredExperts  # noqa: E402
from quantised import ALL_SCHEMES, FOREIGN, SCHEMES, WIDENED, get_tolerance, save_model  # noqa: E402


def load(folder, device="cpu", **options):
    if "compressed" in (folder / "config.json").read_text():
        pytest.importorskip("compressed_tensors")
    return AutoModelForCausalLM.from_pretrained(
        folder, experts_implementation="moe_mlir", device_map=device, **options
    )


def count_bytes(tensors):
    return sum(tensor.nbytes for name, tensor in tensors.items() if ".experts." in name)


def find_logits(model, reference):
    """Both take the reference's experts: at a near tie, rounding would choose others."""
    tokens = torch.arange(40)[None] * 5
    routings = []
    for theirs, ours in zip(reference.model.layers, model.model.layers, strict=True):
        theirs.mlp.gate.register_forward_hook(lambda _, __, result: routings.append(result))
        ours.mlp.gate.register_forward_hook(
            lambda *_: tuple(tensor.to(model.device) for tensor in routings.pop(0))
        )
    with torch.no_grad():
        expected = reference(tokens).logits
        return model(tokens.to(model.device)).logits, expected


def test_gradients_pass_through_stored_experts(device, tmp_path):
    torch.manual_seed(0)
    reference = save_model(tmp_path, SCHEMES["compressed_mxfp4"]).model.layers[0].mlp.experts
    experts = load(tmp_path, device).model.layers[0].mlp.experts
    ids, seed = torch.randint(8, (21, 3)), torch.randn(21, 256).bfloat16()
    operands = torch.randn(21, 256).bfloat16(), torch.rand(21, 3).bfloat16()

    def differentiate(module, *place):
        x, weights = (tensor.to(*place, copy=True).requires_grad_() for tensor in operands)
        output = module(x, ids.to(x.device), weights)
        return torch.autograd.grad(output, [x, weights], seed.to(*place))

    pairs = differentiate(experts, device), differentiate(reference, torch.float32)
    for name, actual, expected in zip(["x", "weights"], *pairs, strict=True):
        assert_gradient_close(name, actual, expected)


@pytest.mark.parametrize("format", SCHEMES | WIDENED)
def test_experts_keep_their_bytes_and_give_the_logits(format, device, tmp_path, recwarn):
    scheme = ALL_SCHEMES[format]
    reference = save_model(tmp_path, scheme)
    model, report = load(tmp_path, device, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    assert not [warning for warning in recwarn if "moe_mlir" in str(warning.message)]
    stored = count_bytes(load_file(tmp_path / "model.safetensors"))
    if format == "compressed_uint4":
        # A zero point has 16 bits, and not 4.
        stored += 1.5 * 2 * 8 * 3 * 256 * 256 / 32
    assert count_bytes(model.state_dict()) == pytest.approx(stored, rel=0.05)

    x = torch.randn(30, 256).bfloat16()
    theirs, ours = reference.model.layers[1].mlp, model.model.layers[1].mlp
    _, weights, ids = theirs.gate(x.float())
    output = ours.experts(x.to(device), ids.to(device), weights.to(device))
    assert_close(output, theirs.experts(x.float(), ids, weights), get_tolerance(scheme))
    # The rest of the model is in bf16, whose error adds to the format's.
    assert_close(*find_logits(model, reference), get_tolerance(scheme) + 0.015)


@pytest.mark.parametrize("family", ["gpt_oss_mxfp4", "qwen3_moe_fp8"])
def test_conformance_cases(family):
    case = Case(family)
    model = load(case.folder)
    with torch.no_grad():
        output = model.model.layers[case.layer].mlp(to_torch(case.x[None], "cpu"))
    case.check((output[0] if isinstance(output, tuple) else output)[0])
    assert count_bytes(model.state_dict()) == count_bytes(
        load_file(case.folder / "model.safetensors")
    )


@pytest.mark.parametrize("family", ["olmoe_ct_w8a16", "qwen3_moe_ct_nvfp4a16"])
def test_checkpoints_of_compressed_tensors(family):
    case = Case(family)
    block = load(case.folder).model.layers[case.layer].mlp
    assert isinstance(block.experts, StoredExperts)
    with torch.no_grad():
        case.check(block(to_torch(case.x[None], "cpu"))[0])


@pytest.mark.filterwarnings("error:moe_mlir")
def test_torch_compile_makes_one_graph(tmp_path):
    save_model(tmp_path, SCHEMES["fp8_block"])
    block, x = load(tmp_path).model.layers[0].mlp, torch.randn(1, 9, 256).bfloat16()
    with torch.no_grad():
        assert torch.equal(torch.compile(block, fullgraph=True, backend="aot_eager")(x), block(x))


def test_saving_is_refused(tmp_path):
    save_model(tmp_path, SCHEMES["fp8_block"])
    with pytest.raises(ValueError, match="not serializable"):
        load(tmp_path).save_pretrained(tmp_path / "copy")


def test_the_caller_can_ask_for_dequantised_experts(tmp_path):
    save_model(tmp_path, SCHEMES["fp8_block"])
    model = load(tmp_path, quantization_config=FineGrainedFP8Config(dequantize=True))
    assert model.model.layers[0].mlp.experts.down_proj.dtype == torch.bfloat16


def test_a_changed_activation_is_not_ignored(tmp_path):
    save_model(tmp_path, SCHEMES["fp8_block"])
    load(tmp_path, max_position_embeddings=64, num_hidden_layers=1)
    with pytest.raises(moe_mlir.CheckpointError, match="hidden_act"):
        load(tmp_path, hidden_act="gelu")


def save_for_no_importer(folder, format):
    reference = save_model(folder, ALL_SCHEMES[format])
    config = json.loads((folder / "config.json").read_text())
    config["moe_quant_algo"] = "unheard of"
    (folder / "config.json").write_text(json.dumps(config))
    return reference


@pytest.mark.parametrize("format", ["int4", "int8", "mxfp4", "fp8_channel"])
def test_a_format_that_the_importer_refuses_is_dequantised(format, tmp_path):
    reference = save_for_no_importer(tmp_path, f"compressed_{format}")
    with pytest.warns(UserWarning, match="runs the experts dequantised: .*moe_quant_algo"):
        model = load(tmp_path)
    assert_close(*find_logits(model, reference), 0.03)


@pytest.mark.parametrize(
    ("format", "part"),
    [("nvfp4", "global scales"), ("uint4", "zero points"), ("w8a8", "unpacked integers")],
)
def test_a_format_that_transformers_cannot_dequantise_is_refused(format, part, tmp_path):
    save_for_no_importer(tmp_path, f"compressed_{format}")
    with pytest.raises(NotImplementedError, match=f"{part}, .*moe_quant_algo"):
        load(tmp_path)
    with pytest.raises(NotImplementedError, match=f"{part}, .*dequantize is set"):
        load(tmp_path, quantization_config=CompressedTensorsConfig(dequantize=True))


def test_modelopt_nvfp4_is_refused_before_its_sizes_are():
    with pytest.raises(ValueError, match="transformers does not read modelopt"):
        load(Case("qwen3_moe_modelopt_nvfp4_inline").folder)


@pytest.mark.parametrize("format", ["awq", "gptq_int4"])
def test_a_quantiser_of_linear_layers_is_refused(format):
    """`from_pretrained` builds the model likewise, but first asks for gptqmodel."""
    stated = FOREIGN[format].config
    config = AutoConfig.from_pretrained(Case("qwen3_moe").folder)
    config.quantization_config = AutoQuantizationConfig.from_dict(stated)
    with pytest.raises(ValueError, match=f"does not read {stated['quant_method']} experts"):
        AutoModelForCausalLM.from_config(config, experts_implementation="moe_mlir")


@pytest.mark.parametrize("is_beside", [False, True])
def test_a_format_whose_scales_transformers_drops_is_refused(is_beside, tmp_path):
    save_model(tmp_path, SCHEMES["fp8_static"])
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"] = stated = {"quant_method": "modelopt", "quant_algo": "FP8"}
    if is_beside:
        del config["quantization_config"]
        (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": stated}))
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="transformers does not read modelopt"):
        load(tmp_path)


def test_offloaded_experts_are_refused(tmp_path):
    save_model(tmp_path, SCHEMES["fp8_block"])
    places = dict.fromkeys(
        ["lm_head", "model.embed_tokens", "model.norm", "model.rotary_emb"], "cpu"
    )
    places |= {"model.layers.0": "cpu", "model.layers.1": "disk"}
    with pytest.raises(NotImplementedError, match="cannot offload"):
        load(tmp_path, places, offload_folder=tmp_path / "disk", offload_buffers=True)
