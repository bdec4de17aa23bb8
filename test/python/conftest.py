"""Runs each case that takes `device` on the CPU and on the GPU."""

import os

import pytest

from harness import gpu

# Several processes share the cores and the GPU.
os.environ.setdefault("OMP_NUM_THREADS", "2")
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# For shard_map.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
# One of the CPU's variants compiles in a fraction of the time, and the end-to-end tests cover all.
if not gpu.has_hopper():
    os.environ.setdefault("MOE_VARIANT", "avx2")


def pytest_collection_modifyitems(items):
    # The longest cases start first.
    items.sort(key=lambda item: item.path.name != "test_ranks.py")


def require_gpu():
    if not gpu.has_hopper():
        pytest.skip("needs a GPU of compute capability 9.0")
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a PyTorch with CUDA")
    return "cuda"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return require_gpu() if request.param == "cuda" else "cpu"


@pytest.fixture(params=["cuda"])
def cuda():
    return require_gpu()


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MOE_MLIR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
