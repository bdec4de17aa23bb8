"""Reads the conformance cases and the manual's examples, and compares results."""

import gc
import json
import os
import re

import ml_dtypes  # noqa: F401  (teaches numpy, and so safetensors, bfloat16)
import numpy as np
from safetensors.numpy import load_file

from harness.build import ROOT
from harness.compare import TOLERANCE, find_wrong_rows
from support.blocks import E4M3_TOLERANCE

CONFORMANCE = ROOT / "test/conformance"
FAMILIES = sorted(path.parent.name for path in CONFORMANCE.glob("*/case.json"))
TARGETS = {"cpu": "cpu", "cuda": "sm_90a"}


class Case:
    def __init__(self, family):
        self.folder = CONFORMANCE / family
        self.config = json.loads((self.folder / "config.json").read_text())
        case = json.loads((self.folder / "case.json").read_text())
        self.layer, self.tolerance = case["layer"], case["tolerance"]
        self.inputs = load_file(self.folder / "input.safetensors")
        self.x = self.inputs["hidden_states"]
        self.expected = load_file(self.folder / "expected.safetensors")["output"]

    def check(self, output, rows=slice(None)):
        assert_close(output, self.expected[rows], self.tolerance)


def to_torch(array, device):
    import torch

    if array.dtype.name in ("bfloat16", "float8_e4m3fn"):
        dtype = getattr(torch, array.dtype.name)
        return torch.from_numpy(array.astype(np.float32)).to(device, dtype)
    return torch.from_numpy(array.copy()).to(device)


def to_rows(tensor):
    if hasattr(tensor, "detach"):
        tensor = tensor.detach().float().cpu()
    return np.asarray(tensor).astype(np.float32).reshape(-1, tensor.shape[-1])


def assert_close(actual, expected, tolerance=TOLERANCE["bf16"]):
    __tracebackhide__ = True
    assert tuple(actual.shape) == tuple(expected.shape)
    problem = find_wrong_rows(to_rows(actual), to_rows(expected), tolerance)
    assert not problem, problem


def assert_close_for_e4m3(actual, expected):
    """The last bit of a sum can move an input by a step of e4m3, but not in most rows."""
    __tracebackhide__ = True
    assert_close(actual, expected, E4M3_TOLERANCE)
    actual, expected = to_rows(actual), to_rows(expected)
    errors = np.linalg.norm(actual - expected, axis=1)
    assert np.median(errors - TOLERANCE["bf16"] * np.linalg.norm(expected, axis=1)) <= 0


def assert_gradient_close(name, actual, expected, tolerance=TOLERANCE["bf16"]):
    """A gradient is a sum of terms of both signs, so a small row has the error of a usual one."""
    __tracebackhide__ = True
    assert tuple(actual.shape) == tuple(expected.shape)
    actual, expected = to_rows(actual), to_rows(expected)
    error, norm = np.linalg.norm(actual - expected), np.linalg.norm(expected)
    assert error <= tolerance * norm, f"the gradient of {name} is {error / norm:.3g} off"
    problem = find_wrong_rows(actual, expected, 4 * tolerance, norm / len(expected) ** 0.5)
    assert not problem, f"the gradient of {name} has {problem}"


def count_threads():
    gc.collect()
    return len(os.listdir("/proc/self/task"))


def find_examples(page):
    """Returns a page's examples for one process, and those that torchrun starts."""
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    for_ranks = [block for block in blocks if block.startswith("# torchrun")]
    return [block for block in blocks if block not in for_ranks], for_ranks
