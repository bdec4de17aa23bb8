"""What can be told of the GPU's code without a GPU."""

import re
import shutil
import subprocess

import pytest

from harness.build import BUILD, COMPILER, GPU
from support import layers
from support.layers import on
from support.tools import run


@pytest.fixture
def ptxas():
    """The one that the build was configured with."""
    configured = re.search(r"^MOE_PTXAS:\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.M)
    return shutil.which(configured[1] if configured else "ptxas") or pytest.skip("needs ptxas")


@on(layers.QWEN3_30B, layers.MIXTRAL_8X7B, layers.FAMILIES["deepseek_v3"])
def test_kernels_use_the_tensor_cores_without_loss(layer, ptxas, tmp_path):
    ptx = tmp_path / "layer.ptx"
    source = layer.recipe.source_file(tmp_path)
    run(COMPILER, source, f"--target={GPU}", "--emit=ptx", "-o", ptx, timeout=120)
    assert "wgmma.mma_async" in ptx.read_text()
    assert "cp.async.bulk.tensor" in ptx.read_text()

    # ptxas reports serialised wgmma and ignored register limits as mere information.
    log = run(ptxas, f"-arch={GPU}", "-v", ptx, "-o", tmp_path / "layer.cubin", timeout=120)
    assert not re.findall(r"C75\d\d.*", log)
    spills = re.findall(r"(\d+) bytes spill (?:stores|loads)", log)
    assert set(spills) == {"0"}, log


def test_the_qwen3_library_is_small():
    assert layers.QWEN3_30B.recipe.library(GPU).stat().st_size < 2 * 2**20


def test_f32_is_refused(tmp_path):
    source = layers.F32.recipe.source_file(tmp_path)
    command = [COMPILER, source, f"--target={GPU}", "--dtype=f32", "-o", tmp_path / "layer.so"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert re.search(r"error: (?=.*\bf32\b)(?=.*\bbf16\b)", result.stderr), result.stderr
    assert list(tmp_path.iterdir()) == [source]
