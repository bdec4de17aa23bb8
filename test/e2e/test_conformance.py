"""Each model family, from its checkpoint, through moe-run."""

import pytest

from harness.build import CPU
from harness.compare import find_wrong_rows
from support import conformance, layers
from support.layers import on
from support.subject import report
from support.tools import moe_run


@pytest.fixture
def case(layer):
    return conformance.Case(layer.recipe.source["model_type"])


@on(*layers.FAMILIES.values())
def test_matches_transformers(layer, library_path, case, tmp_path):
    output = moe_run(library_path, case, case.inputs(), tmp_path)
    report({"output": find_wrong_rows(output, case.expected(), case.tolerance)})


@on(*layers.FAMILIES.values())
@pytest.mark.parametrize("num_tokens", [0, 1, 3001])
def test_token_counts(layer, library_path, case, num_tokens, tmp_path):
    inputs = case.draw_inputs(layer, num_tokens)
    expected = layer.expected(case.weights() | inputs)["output"]
    output = moe_run(library_path, case, inputs, tmp_path)
    report({"output": find_wrong_rows(output, expected, case.tolerance)})


@on(layers.F16)
def test_f16_from_a_bf16_checkpoint(layer, library_path, case, tmp_path):
    inputs = {name: tensor.astype("float16") for name, tensor in case.inputs().items()}
    output = moe_run(library_path, case, inputs, tmp_path)
    assert output.dtype == "float16"
    report({"output": find_wrong_rows(output, case.expected(), layer.tolerance)})


@pytest.mark.targets(CPU)
@on(layers.F32)
def test_f32_from_a_bf16_checkpoint(layer, library_path, case, tmp_path):
    inputs = {name: tensor.astype("float32") for name, tensor in case.inputs().items()}
    output = moe_run(library_path, case, inputs, tmp_path)
    report({"output": find_wrong_rows(output, case.expected(), layer.tolerance)})
