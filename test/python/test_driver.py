"""The GPU's path without PyTorch, on moe-run's mocks of the driver and NCCL, and its echo."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

import moe_mlir
from cases import ROOT
from moe_mlir import Array, nccl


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


def check_nccl():
    def gather(own):
        # The mock's id is the rank that made it. Rank 2 leads only its tp group.
        assert own == b"".join(text.ljust(128, b"\0") for text in [b"", b"2", b""])
        return b"".join((b"%d" % rank).ljust(128, b"\0") * 3 for rank in range(4))

    os.environ["OMPI_COMM_WORLD_RANK"] = "2"
    peers = nccl.connect(tp=2, ep=2, rank=2, device=2, gather=gather)
    assert len({0, *peers[:3]}) == 4


def run_check(name, folder):
    environment = os.environ | {
        "LD_LIBRARY_PATH": str(folder),
        "DRIVER_HAS_DEFAULT_STREAM": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, __file__, name]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True)


def test_nccl(tmp_path):
    compiler = shutil.which("clang-22") or pytest.skip("needs clang")
    files = [ROOT / "test/moe-run/Inputs" / name for name in ["driver.c", "nccl.c", "unused.cpp"]]
    build = [compiler, "-shared", "-fPIC", "-I", ROOT / "include", *files, "-o", "libcuda.so.1"]
    subprocess.check_call(build, cwd=tmp_path)
    (tmp_path / "libnccl.so.2").symlink_to("libcuda.so.1")
    assert re.findall(r"rank \d of \d led by \d", run_check("check_nccl", tmp_path)) == [
        "rank 2 of 4 led by 0",
        "rank 0 of 2 led by 2",
        "rank 1 of 2 led by 0",
    ]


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
    run_check("check_echo", tmp_path)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
