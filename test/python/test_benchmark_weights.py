"""The benchmark's random weights and its reference, against a CPU library in each format."""

from pathlib import Path

import pytest

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("name", ["bf16", "fp8", "mxfp4", "int4", "nvfp4", "awq", "gptq", "w4a8"])
def test_the_reference_agrees_with_the_library(name, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from harness.benchmark_cases import Layer, parse_model
    from harness.build import CPU
    from measure import Ceilings
    from weights import draw_weights
    from workload import EmittedLayer, Workload

    torch.manual_seed(0)
    layer = Layer(parse_model("512x256x4x2"), name)
    library = EmittedLayer(layer.recipe().library(CPU, tmp_path))
    assert library.find_mismatch(layer) is None
    work = Workload(layer, [draw_weights(layer, "cpu")], tokens=5, skewed=False)
    assert work.find_errors([library(step) for step in work.steps]) is None
    assert 0.1 < work.expected[0].std() < 2
    # No scale counts as a matrix that all tokens meet.
    rates = Ceilings(float("inf"), {layer.format.operands: 1})
    assert work.floor_seconds(rates) == 2 * 5 * 2 * 3 * 512 * 256
