"""The GPU's path without PyTorch, on moe-run's mock of the driver and its echoing library."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

import moe_mlir
from cases import ROOT
from moe_mlir import Array


def check_echo():
    layer = moe_mlir.load("echo.so", weights="model.safetensors")
    assert layer.device == 2
    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    ids = np.array([[7], [2**40], [-5]])
    output, ids, _, _, bias = layer(Array.view(x).to(2), Array.view(ids).to(2))
    assert output.__dlpack_device__() == (2, 2)
    assert np.array_equal(output.numpy(), x)
    assert ids.numpy().ravel().tolist() == [7, 2**31 - 1, -1]
    # This comes by way of the prepared weights.
    assert bias.numpy().tolist() == [9]
    with pytest.raises(ValueError, match="is on cpu, but the layer is on cuda:2"):
        layer(x, ids)
    os.environ["DRIVER_IS_FULL"] = "1"
    with pytest.raises(moe_mlir.LibraryError, match="cuMemAlloc_v2 failed: out of memory"):
        layer(output, ids)


def test_echo(tmp_path):
    compiler = shutil.which("cc") or pytest.skip("needs a C compiler")
    build = [compiler, "-shared", "-fPIC", "-I", ROOT / "include"]
    inputs = ROOT / "test/moe-run/Inputs"
    subprocess.check_call([*build, inputs / "driver.c", "-o", "libcuda.so.1"], cwd=tmp_path)
    echo = [inputs / "echo.c", "-DGPU", "-DFLOAT=f32", "-L.", "-l:libcuda.so.1", "-o", "echo.so"]
    subprocess.check_call([*build, *echo], cwd=tmp_path)
    shapes = {f"l1.e{e}.{part}": (1, 2) for e in "01" for part in "ab"}
    shapes |= {"a": (2, 1, 1), "b": (2, 1, 1), "bias": (1,)}
    tensors = {name: np.full(shape, 9, np.float32) for name, shape in shapes.items()}
    save_file(tensors, tmp_path / "model.safetensors")
    environment = os.environ | {
        "LD_LIBRARY_PATH": str(tmp_path),
        "DRIVER_HAS_DEFAULT_STREAM": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    subprocess.check_call([sys.executable, __file__], cwd=tmp_path, env=environment)


if __name__ == "__main__":
    check_echo()
