"""What the wheel installs, and the manual's examples."""

import importlib.metadata
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

import moe_mlir
from cases import ROOT, TARGETS, Case, find_examples
from harness import gpu
from moe_mlir_tools import COMPILER, LOADER, RUNNER, XLA_HANDLERS


def run(tool, *arguments):
    """With no PATH, and so with no linker."""
    command = [Path(sys.executable).parent / tool, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": ""})


def test_is_installed_and_typed():
    assert not Path(moe_mlir.__file__).is_relative_to(ROOT / "python")
    assert "moe_mlir/py.typed" in map(str, importlib.metadata.files("moe-mlir"))


def test_the_wheel_is_small():
    origin = json.loads(importlib.metadata.distribution("moe-mlir").read_text("direct_url.json"))
    if not origin["url"].endswith(".whl"):
        pytest.skip("it was not installed from a wheel")
    assert Path(unquote(urlparse(origin["url"]).path)).stat().st_size < 40e6


def test_needs_only_the_c_libraries():
    for file in COMPILER, RUNNER, LOADER, XLA_HANDLERS:
        lines = subprocess.check_output(["ldd", file], text=True).splitlines()
        needed = {line.split()[0].partition(".")[0] for line in lines if "=>" in line}
        assert "libc" in needed
        assert needed <= {"libc", "libm", "libgcc_s", "libstdc++"}


def test_tools_run_a_conformance_case(device, tmp_path):
    folder = Case("qwen3_moe").folder
    imported, optimized, library = (tmp_path / name for name in ["a.mlir", "b.mlir", "layer.so"])
    files = ["--input", folder / "input.safetensors", "--expect", folder / "expected.safetensors"]
    for command in [
        ["moe-import", folder, "--layer=1", "-o", imported],
        [
            "moe-opt",
            imported,
            "--canonicalize",
            "--moe-chunk-activations=chunk-size=16",
            "-o",
            optimized,
        ],
        ["moe-compile", optimized, f"--target={TARGETS[device]}", "-o", library],
        ["moe-run", library, "--weights", folder, *files],
    ]:
        result = run(*command)
        assert result.returncode == 0, result.stderr


def test_a_tool_knows_the_version():
    version = importlib.metadata.version("moe-mlir")
    assert f"moe-mlir {version}\n" in run("moe-run", "--version").stdout


def test_moe_opt_keeps_a_file_that_it_refuses(tmp_path):
    file = tmp_path / "layer.mlir"
    file.write_text("no IR")
    assert run("moe-opt", file, "-o", file).returncode == 1
    assert file.read_text() == "no IR"


def test_a_tool_refuses_with_1():
    result = run("moe-import", "missing")
    assert result.returncode == 1
    assert result.stderr.startswith("moe-import: error: missing")


@pytest.mark.parametrize(
    ("page", "needs"),
    [
        ("README.md", "transformers"),
        ("docs/jax.md", "jax"),
        ("docs/python.md", "numpy"),
        ("docs/pytorch.md", "transformers"),
        ("docs/run-a-model.md", "transformers"),
        ("docs/training.md", "torch"),
    ],
)
def test_examples(page, needs, monkeypatch, device):
    if device == "cpu" and gpu.has_hopper():
        pytest.skip("the examples take the GPU where there is one")
    pytest.importorskip(needs)
    monkeypatch.chdir(ROOT)
    examples, _ = find_examples(page)
    assert examples
    exec(compile("\n".join(examples), page, "exec"), {})


def test_the_decoder_benchmark():
    pytest.importorskip("transformers")
    model = str(Case("qwen3_moe").folder)
    options = ["--model", model, "--device", "cpu", "--batches", "2", "--lengths", "9"]
    command = [sys.executable, ROOT / "benchmarks/decoder.py", *options]
    assert "prefill 9" in subprocess.check_output(command, text=True)


def test_the_jax_benchmark():
    pytest.importorskip("jax")
    options = ["--tiny", "--tokens", "40", "--seconds", "0.001"]
    command = [sys.executable, ROOT / "benchmarks/jax_layer.py", *options]
    printed = subprocess.check_output(command, text=True, env=os.environ | {"JAX_PLATFORMS": "cpu"})
    assert re.findall(r"(\w+) +[\d.]+ us", printed) == ["library", "jitted", "ragged_dot"]
