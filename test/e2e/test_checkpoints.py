"""Checkpoints that are stored another way, damaged, or meant for another layer."""

import json
import shutil
import struct
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from harness.build import CPU, RUNNER
from support import conformance
from support.layers import CASES, on

SCALES = "model.layers.1.mlp.experts.down_proj_scales"


@pytest.fixture
def case(layer):
    return conformance.Case(layer.case)


@pytest.fixture
def check(library_path, case):
    """Returns moe-run's error with these weights, or None if the case passes."""

    def run(weights):
        files = ["--input", case.folder / "input.safetensors"]
        files += ["--expect", case.folder / "expected.safetensors"]
        command = [RUNNER, library_path, "--weights", weights, *files]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode in (0, 1)
        return result.stderr if result.returncode else None

    return run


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
    bias = "holds 'model.layers.1.mlp.gate.e_score_correction_bias', but the layer was compiled"
    assert bias in check(other / "model.safetensors")

    shutil.copy(case.folder / "model.safetensors", tmp_path)
    for config in "not JSON", '{"model_type": "x", "text_config": {"model_type": "qwen3_moe"}}':
        (tmp_path / "config.json").write_text(config)
        assert check(tmp_path) is None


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
