"""The targets whose matmuls use mma.sync, as far as that needs no GPU."""

import re

import pytest

from harness.benchmark_cases import MODELS, Layer
from harness.build import COMPILER
from support.tools import run


@pytest.mark.parametrize(
    ("chip", "model", "weights"),
    [
        ("sm_80", "dsv3", "bf16"),
        ("sm_86", "gpt-oss", "mxfp4"),
        ("sm_89", "qwen3", "awq"),
        ("sm_89", "qwen3", "fp8"),
        ("sm_100", "mixtral", "bf16"),
        ("sm_120", "qwen3", "nvfp4"),
    ],
)
def test_kernels_assemble_without_spills(chip, model, weights, ptxas, tmp_path):
    recipe = Layer(MODELS[model], weights=weights).recipe()
    flags = f"--target={chip}", f"--ptxas={ptxas}", "--verbose", "-o", tmp_path / "layer.so"
    log = run(COMPILER, recipe.source_file(tmp_path), *recipe.flags, *flags, timeout=120)
    assert f"for '{chip}'" in log
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, log


def test_the_report_says_that_activations_keep_16_bits(tmp_path):
    source = Layer(MODELS["qwen3"], weights="fp8").recipe().source_file(tmp_path)
    note = "e4m3 weights meet 16-bit activations"
    assert note not in run(COMPILER, source, "--target=sm_89", "--report")
    assert note in run(COMPILER, source, "--target=sm_80", "--report")
    assert note not in run(COMPILER, source, "--target=sm_90a", "--report")
