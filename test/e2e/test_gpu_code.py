"""What can be told of the GPU's code without a GPU."""

import os
import re
import subprocess

import pytest

from harness.benchmark_cases import MODELS, Layer
from harness.build import COMPILER, GPU, ROOT
from support import layers
from support.tools import run

# After its sums, a wgmma names the weights by a descriptor or by four registers.
BF16 = r"k16\.f32\.bf16\.bf16 \{[^}]*\}, %rd"
E4M3 = r"k32\.f32\.e4m3\.e4m3 \{[^}]*\}, %rd"
UNPACKED = r"k16\.f32\.bf16\.bf16 \{[^}]*\}, \{"

FORMS = [
    (layers.QWEN3_30B.recipe, BF16),
    (layers.MIXTRAL_8X7B.recipe, BF16),
    (layers.FAMILIES["deepseek_v3"].recipe, BF16),
    (Layer(MODELS["qwen3"], weights="fp8").recipe(), E4M3),
    (Layer(MODELS["gpt-oss"], weights="mxfp4").recipe(), UNPACKED),
    (Layer(MODELS["kimi"], weights="int4").recipe(), UNPACKED),
]


@pytest.mark.parametrize(("recipe", "form"), FORMS, ids=[recipe.name for recipe, _ in FORMS])
def test_kernels_use_the_tensor_cores_without_loss(recipe, form, ptxas, tmp_path):
    ptx = tmp_path / "layer.ptx"
    source = recipe.source_file(tmp_path)
    run(COMPILER, source, *recipe.flags, f"--target={GPU}", "--emit=ptx", "-o", ptx, timeout=120)
    mmas = re.findall(r"wgmma\.mma_async[^;]*", ptx.read_text())
    assert mmas
    assert not [mma for mma in mmas if not re.search(form, mma)]
    assert "cp.async.bulk.tensor" in ptx.read_text()

    # ptxas reports serialised wgmma and ignored register limits as mere information.
    log = run(ptxas, f"-arch={GPU}", "-v", ptx, "-o", tmp_path / "layer.cubin", timeout=120)
    assert not re.findall(r"C75\d\d.*", log)
    spills = re.findall(r"(\d+) bytes spill (?:stores|loads)", log)
    # The largest e4m3 tiles hold two sets of sums, which may push out a few registers.
    assert max(map(int, spills)) <= (32 if form == E4M3 else 0), log


def test_the_qwen3_library_is_small():
    assert layers.QWEN3_30B.recipe.library(GPU).stat().st_size < 2 * 2**20


def test_a_library_has_every_kernel_and_the_same_bytes_on_one_core(ptxas, tmp_path):
    def compile_with(*prefix):
        flags = f"--target={GPU}", f"--ptxas={ptxas}", "--verbose", "-o", tmp_path / "layer.so"
        log = run(*prefix, COMPILER, ROOT / "examples/tiny_layer.mlir", *flags, timeout=120)
        return (tmp_path / "layer.so").read_bytes(), log

    library, log = compile_with()
    assert compile_with("taskset", "-c", str(min(os.sched_getaffinity(0))))[0] == library
    assembled = re.findall(r"Compiling entry function '(\w+)'", log)
    mlir = run(COMPILER, ROOT / "examples/tiny_layer.mlir", f"--target={GPU}", "--emit=mlir")
    launched = re.findall(r"llvm.mlir.addressof @name\.(\w+)", mlir)
    assert len(launched) > 1
    assert sorted(assembled) == sorted(launched)


def test_f32_is_refused(tmp_path):
    source = layers.F32.recipe.source_file(tmp_path)
    command = [COMPILER, source, f"--target={GPU}", "--dtype=f32", "-o", tmp_path / "layer.so"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert re.search(r"error: (?=.*\bf32\b)(?=.*\bbf16\b)", result.stderr), result.stderr
    assert list(tmp_path.iterdir()) == [source]
