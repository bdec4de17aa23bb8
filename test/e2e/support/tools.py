"""Runs programs."""

import shutil
import subprocess

import pytest
from safetensors.numpy import load_file, save_file

from harness.build import RUNNER


def require(program):
    return shutil.which(program) or pytest.skip(f"needs {program}")


def run(*command, timeout=30, env=None):
    """Returns what a command prints, and fails the case unless it succeeds in time."""
    __tracebackhide__ = True
    words = [str(word) for word in command]
    try:
        result = subprocess.run(
            words,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=timeout,
            env=env,
        )
    except subprocess.TimeoutExpired:
        message = f"still running after {timeout} s: {' '.join(words)}"
        raise pytest.fail.Exception(message, pytrace=False) from None
    if result.returncode != 0:
        message = f"{words[0]} exited with {result.returncode}:\n{result.stdout[:1500]}"
        pytest.fail(message, pytrace=False)
    return result.stdout


def moe_run(library, case, inputs, folder):
    """Returns the output of a library with the weights of a conformance case."""
    save_file(inputs, folder / "in.safetensors")
    files = ["--input", folder / "in.safetensors", "--output", folder / "out.safetensors"]
    weights = ["--weights", case.folder, "--layer", case.layer]
    run(RUNNER, library, *weights, *files)
    return load_file(folder / "out.safetensors")["output"]
