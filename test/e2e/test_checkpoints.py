"""Checkpoints that are stored another way, damaged, or meant for another layer."""

import json
import re
import shutil
import struct
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from harness.build import COMPILER, CPU, RUNNER
from support import conformance
from support.layers import CASES, F16, on
from support.tools import run

SCALES = "model.layers.1.mlp.experts.down_proj_scales"


@pytest.fixture
def case(layer):
    return conformance.Case(layer.case)


@pytest.fixture
def check(library_path, case):
    """Returns moe-run's error with these weights, or None if the case passes."""

    def check(weights):
        files = ["--input", case.folder / "input.safetensors"]
        files += ["--expect", case.folder / "expected.safetensors"]
        command = [RUNNER, library_path, "--weights", weights, *files]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode in (0, 1)
        return result.stderr if result.returncode else None

    return check


@pytest.mark.targets(CPU)
@on(CASES["gpt_oss_mxfp4"])
def test_exponents_stored_as_floats(check, case, tmp_path):
    tensors = load_file(case.folder / "model.safetensors")
    tensors[SCALES] = np.exp2(tensors[SCALES].astype(np.float32) - 127)
    save_file(tensors, tmp_path / "model.safetensors")
    assert check(tmp_path) is None

    tensors[SCALES][-1, -1, -1] *= 1.5
    save_file(tensors, tmp_path / "model.safetensors")
    assert f"'{SCALES}' holds a scale that is no power of two" in check(tmp_path)


@pytest.mark.targets(CPU)
@on(CASES["gpt_oss_mxfp4"])
def test_packed_rows_of_another_width(check, case, tmp_path):
    tensors = load_file(case.folder / "model.safetensors")
    name = SCALES.replace("scales", "blocks")
    tensors[name] = tensors[name].reshape(8, 64, 4, 16)
    save_file(tensors, tmp_path / "model.safetensors")
    assert "[8, 64, 4, 16], but weight 'down' needs [8, 128, 32] in bytes" in check(tmp_path)


@pytest.mark.targets(CPU)
@on(CASES["mixtral_fp8_static"])
@pytest.mark.parametrize("value", [float("nan"), -1.0])
def test_impossible_input_scale(check, case, value, tmp_path):
    name = "model.layers.0.block_sparse_moe.experts.2.w3.input_scale"
    data = bytearray((case.folder / "model.safetensors").read_bytes())
    end = 8 + int.from_bytes(data[:8], "little")
    struct.pack_into("<f", data, end + json.loads(data[8:end])[name]["data_offsets"][0], value)
    (tmp_path / "model.safetensors").write_bytes(data)
    assert f"'{name}' holds {value:.2f}, which is no scale" in check(tmp_path)


@pytest.mark.targets(CPU)
@on(CASES["qwen3_moe_fp8"])
def test_unquantised_weights_for_a_quantised_layer(check, case, tmp_path):
    tensors = load_file(conformance.Case("qwen3_moe").folder / "model.safetensors")
    tensors["model.layers.1.mlp.gate.weight"] = np.zeros((4, 256), np.float32)
    save_file(tensors, tmp_path / "model.safetensors")
    assert "gate_proj.weight' is BF16, which cannot be converted to f8e4m3" in check(tmp_path)


@pytest.mark.targets(CPU)
@on(CASES["qwen3_moe"])
def test_another_family_whose_tensors_fit(check, case, tmp_path):
    other = conformance.Case("deepseek_v3").folder
    assert "'model_type' is deepseek_v3, but the layer was compiled for qwen3_moe" in check(other)
    shutil.copy(other / "model.safetensors", tmp_path)
    bias = "holds 'model.layers.1.mlp.gate.e_score_correction_bias', but the layer was compiled"
    assert bias in check(tmp_path)

    shutil.copy(case.folder / "model.safetensors", tmp_path)
    (tmp_path / "config.json").write_text("not JSON")
    assert "config.json: " in check(tmp_path)
    wrapped = {"model_type": "unknown", "text_config": case.config}
    (tmp_path / "config.json").write_text(json.dumps(wrapped))
    assert check(tmp_path) is None


def with_config(case, folder, **changes):
    shutil.copytree(case.folder, folder, dirs_exist_ok=True)
    (folder / "config.json").write_text(json.dumps(case.config | changes))
    return folder


@pytest.mark.targets(CPU)
@pytest.mark.parametrize(
    ("layer", "key", "value"),
    [
        (CASES["qwen3_moe"], "num_experts_per_tok", 2),
        (CASES["qwen3_moe"], "norm_topk_prob", False),
        (CASES["qwen3_moe"], "hidden_act", "gelu"),
        (CASES["qwen3_moe"], "quantization_config", {"quant_method": "fp8"}),
        (CASES["deepseek_v3"], "routed_scaling_factor", 1.25),
        (CASES["deepseek_v3"], "n_group", 8),
        (CASES["deepseek_v4"], "swiglu_limit", 3),
        (CASES["ernie4_5_moe"], "use_bias", True),
        (CASES["ernie4_5_moe_biases"], "use_bias", False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_config_that_contradicts_the_library(check, case, key, value, tmp_path):
    with_config(case, tmp_path, **{key: value})
    for weights in tmp_path, tmp_path / "model.safetensors":
        assert f"config.json: by '{key}', the layer's " in check(weights)


@pytest.mark.targets(CPU)
@on(CASES["qwen3_moe"])
def test_a_config_that_differs_elsewhere(check, case, tmp_path):
    changes = {"vocab_size": 7, "rope_theta": 5, "hidden_act": "swish", "num_hidden_layers": 48}
    assert check(with_config(case, tmp_path, **changes, dtype="float16")) is None


@pytest.mark.targets(CPU)
@on(CASES["qwen3_moe"])
@pytest.mark.parametrize("part", ["bias", "weight_zero_point", "weight_global_scale"])
def test_a_part_of_a_projection_that_the_layer_lacks(check, case, part, tmp_path):
    name = f"model.layers.1.mlp.experts.5.down_proj.{part}"
    tensors = load_file(case.folder / "model.safetensors")
    save_file(tensors | {name: np.ones(64, np.float32)}, tmp_path / "model.safetensors")
    assert f"holds '{name}', but the layer was compiled for a model that has no" in check(tmp_path)


@pytest.mark.targets(CPU)
@on(CASES["qwen3_moe"])
def test_the_file_that_the_config_names(check, case, tmp_path):
    with_config(case, tmp_path, transformers_weights="tuned.safetensors")
    assert "tuned.safetensors" in check(tmp_path)
    (tmp_path / "model.safetensors").rename(tmp_path / "tuned.safetensors")
    tensors = load_file(tmp_path / "tuned.safetensors")
    save_file({name: -tensor for name, tensor in tensors.items()}, tmp_path / "model.safetensors")
    assert check(tmp_path) is None


@pytest.mark.targets(CPU)
@on(F16)
def test_a_weight_that_its_type_cannot_hold(check, case, tmp_path):
    name = f"model.layers.{case.layer}.mlp.experts.3.down_proj.weight"
    tensors = load_file(case.folder / "model.safetensors")
    tensors[name][0, 0] = 1e5
    save_file(tensors, tmp_path / "model.safetensors")
    assert re.search(f"'{name}' holds .* f16", check(tmp_path))


@pytest.mark.targets(CPU)
@on(CASES["qwen3_moe"])
def test_a_router_that_would_be_rounded_is_refused(check, case, tmp_path):
    name = "model.layers.1.mlp.gate.weight"
    tensors = load_file(case.folder / "model.safetensors")
    tensors[name] = tensors[name].astype(np.float32) * np.float32(1 + 2**-12)
    save_file(tensors, with_config(case, tmp_path) / "model.safetensors")
    assert "compile the layer with --f32-router" in check(tmp_path)
    assert "gate_remainder" in run(COMPILER.with_name("moe-import"), tmp_path)


@on(CASES["minimax_m2"], CASES["nemotron_h"], CASES["nemotron_h_latent"], CASES["ernie4_5_moe"])
def test_these_families_keep_their_router_in_f32(library):
    assert "gate_remainder" in [weight.name for weight in library.weights]


@on(CASES["ernie4_5_moe"])
def test_a_router_in_f32_is_not_rounded(check, case, tmp_path):
    """Softmax ignores what all experts have in common, but bf16 would keep little else."""
    tensors = load_file(case.folder / "model.safetensors")
    name = f"model.layers.{case.layer}.mlp.gate.weight"
    common = np.random.default_rng(0).uniform(-8, 8, tensors[name].shape[1])
    tensors[name] = (tensors[name].astype(np.float64) + common).astype(np.float32)
    save_file(tensors, tmp_path / "model.safetensors")
    assert check(tmp_path) is None

    tensors[name] = tensors[name].astype("bfloat16")
    save_file(tensors, tmp_path / "model.safetensors")
    assert "out of tolerance" in check(tmp_path)
