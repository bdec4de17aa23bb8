"""Checkpoints as quantisers and publishers lay them out, against the plain one's result."""

import json
import re

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from safetensors.torch import load_file, save_file  # noqa: E402

import moe_mlir  # noqa: E402
from cases import Case  # noqa: E402
from quantised import DENSE, SCHEMES, save_model  # noqa: E402


def run(folder, **options):
    layer = moe_mlir.load(folder, device="cpu", **{"layer": 1} | options)
    width = layer.manifest.inputs[0].shape[1]
    return layer(torch.randn(9, width, generator=torch.Generator().manual_seed(0)).bfloat16())


def rewrite(source, folder, edit_config=dict, rename=str, edit_tensors=dict):
    folder.mkdir()
    config = json.loads((source / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(edit_config(config)))
    tensors = edit_tensors(load_file(source / "model.safetensors"))
    renamed = {rename(name): tensor.contiguous() for name, tensor in tensors.items()}
    save_file(renamed, folder / "model.safetensors")
    return folder


def test_an_unknown_type_is_read_as_the_family_that_is_named(tmp_path):
    source = Case("qwen3_moe").folder
    folder = rewrite(source, tmp_path / "new", lambda config: config | {"model_type": "novel"})
    with pytest.raises(moe_mlir.CompileError, match="--family"):
        run(folder)
    assert torch.equal(run(folder, family="qwen3_moe"), run(source))
    library = moe_mlir.compile(folder, target="cpu", family="qwen3_moe")
    other = rewrite(folder, tmp_path / "other", lambda config: config | {"num_experts_per_tok": 1})
    with pytest.raises(moe_mlir.CheckpointError, match="num_experts_per_tok"):
        run(library, weights=other)


def test_bailing_is_deepseek_by_other_names(tmp_path):
    def edit(config):
        config = {key: value for key, value in config.items() if "nextn" not in key}
        config["num_experts"] = config.pop("n_routed_experts")
        config["num_shared_experts"] = config.pop("n_shared_experts")
        return config | {"model_type": "bailing_moe", "score_function": "sigmoid"}

    def rename(name):
        return name.replace("e_score_correction_bias", "expert_bias")

    source = Case("deepseek_v3").folder
    assert torch.equal(run(rewrite(source, tmp_path / "new", edit, rename)), run(source))


def test_a_layer_for_multi_token_prediction(tmp_path):
    source = Case("deepseek_v3").folder
    fields = {"num_hidden_layers": 1, "num_nextn_predict_layers": 1}
    folder = rewrite(source, tmp_path / "new", lambda config: config | fields)
    assert torch.equal(run(folder), run(source))
    with pytest.raises(moe_mlir.CompileError, match="there is no layer 2"):
        run(folder, layer=2)


def test_either_spelling_of_the_projections(tmp_path):
    def rename(name):
        for number, word in ("w1", "gate_proj"), ("w3", "up_proj"), ("w2", "down_proj"):
            name = name.replace(f".{number}.", f".{word}.")
        return name

    case = Case("mixtral")
    folder = rewrite(case.folder, tmp_path / "new", rename=rename)
    assert torch.equal(run(folder, layer=case.layer), run(case.folder, layer=case.layer))


def test_qwen3_vl_in_either_orientation(tmp_path):
    save_model(tmp_path / "plain", moe_intermediate_size=96)

    def stack(tensors, order):
        def gather(name):
            return torch.stack([tensors[f"{prefix}{e}.{name}_proj.weight"] for e in range(8)])

        prefix = "model.layers.1.mlp.experts."
        stacked = {"gate_up": torch.cat([gather("gate"), gather("up")], 1), "down": gather("down")}
        kept = {name: tensor for name, tensor in tensors.items() if ".experts." not in name}
        return kept | {f"{prefix}{name}_proj": t.permute(order) for name, t in stacked.items()}

    def nest(config):
        text = config | {"model_type": "qwen3_vl_moe_text"}
        return {"model_type": "qwen3_vl_moe", "text_config": text}

    for order in (0, 1, 2), (0, 2, 1):
        folder = tmp_path / str(order)
        rewrite(tmp_path / "plain", folder, nest, edit_tensors=lambda t, o=order: stack(t, o))
        assert torch.equal(run(folder), run(tmp_path / "plain"))


def test_llama4_scales_as_columns_or_as_rows(tmp_path):
    def quantise(tensors, transposes):
        for name in [name for name in tensors if re.search(r"experts\.\w+_proj$", name)]:
            scales = tensors[name].float().abs().amax(1, keepdim=True) / 448 + 1e-9
            tensors[name] = (tensors[name] / scales).to(torch.float8_e4m3fn)
            tensors[f"{name}_scale"] = scales.mT if transposes else scales
        return tensors

    def edit(config):
        method = {"quant_method": "fbgemm_fp8", "modules_to_not_convert": ["shared_expert"]}
        return config | {"quantization_config": method}

    source = Case("llama4_text").folder
    first, second = (
        run(rewrite(source, tmp_path / str(t), edit, edit_tensors=lambda x, t=t: quantise(x, t)))
        for t in (False, True)
    )
    assert torch.equal(first, second)


INT8 = {"weights": {"type": "int", "num_bits": 8, "strategy": "channel"}}


@pytest.mark.parametrize(
    ("own", "others", "ignore"),
    [
        (["Linear"], ["re:.*self_attn.*"], []),
        (["Linear"], [], ["model.layers.1.mlp.experts"]),
        (["re:.*experts.*"], ["Linear", "re:model.*"], []),
        (
            [f"model.layers.1.mlp.experts.{e}.{p}_proj" for e in range(8) for p in ("gate", "up")]
            + ["re:.*down_proj"],
            ["re:.*gate_proj", "re:.*up_proj"],
            [],
        ),
    ],
    ids=["other_group", "parent_ignored", "sorted_expressions", "names_first"],
)
def test_targets_as_compressed_tensors_reads_them(own, others, ignore, tmp_path):
    save_model(tmp_path / "plain", SCHEMES["compressed_int4"])

    def edit(config):
        method = config["quantization_config"]
        int4 = method["config_groups"]["group_0"]
        method["config_groups"] = {"a": INT8 | {"targets": others}, "b": int4 | {"targets": own}}
        method["ignore"] += ignore
        return config

    folder = rewrite(tmp_path / "plain", tmp_path / "new", edit)
    assert torch.equal(run(folder), run(tmp_path / "plain"))


@pytest.mark.parametrize("is_beside", [False, True])
def test_modelopt_fp8(is_beside, tmp_path):
    save_model(tmp_path / "plain", SCHEMES["fp8_static"])

    def edit(config):
        method = {"quant_method": "modelopt", "quant_algo": "FP8", "ignore": DENSE}
        return config | {"quantization_config": None if is_beside else method}

    folder = rewrite(tmp_path / "plain", tmp_path / "new", edit)
    if is_beside:
        stated = {"quantization": {"quant_algo": "FP8", "exclude_modules": DENSE}}
        (folder / "hf_quant_config.json").write_text(json.dumps(stated))
    assert torch.equal(run(folder), run(tmp_path / "plain"))


def to_gptq(tensors, zeros=0x77777777, order=1):
    for name in [name for name in tensors if name.endswith(".weight_packed")]:
        module = name.removesuffix("weight_packed")
        del tensors[f"{module}weight_shape"]
        tensors[f"{module}qweight"] = tensors.pop(name).T
        tensors[f"{module}scales"] = tensors.pop(f"{module}weight_scale").T
        tensors[f"{module}qzeros"] = torch.full((8, 32), zeros, dtype=torch.int32)
        tensors[f"{module}g_idx"] = torch.arange(256, dtype=torch.int32) * order % 256 // 32
    return tensors


def test_symmetric_gptq(tmp_path):
    save_model(tmp_path / "plain", SCHEMES["compressed_int4"])
    method = {"quant_method": "gptq", "bits": 4, "group_size": 32, "dynamic": {"-:.*attn.*": {}}}

    def write(name, **faults):
        return rewrite(
            tmp_path / "plain",
            tmp_path / name,
            lambda config: config | {"quantization_config": method},
            edit_tensors=lambda tensors: to_gptq(tensors, **faults),
        )

    assert torch.equal(run(write("right")), run(tmp_path / "plain"))
    with pytest.raises(moe_mlir.CheckpointError, match="holds zero points"):
        run(write("zeros", zeros=0x77767777))
    with pytest.raises(moe_mlir.CheckpointError, match="reorder its columns"):
        run(write("order", order=3))
