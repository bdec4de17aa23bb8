"""Each model family, from its checkpoint, through moe-run."""

import pytest

from harness.build import CPU, GPU, HAS_FP8_UNIT
from harness.compare import find_wrong_rows
from support import conformance, layers
from support.layers import on
from support.sharding import Job, Layout, on_layouts
from support.subject import report
from support.tools import moe_run


@pytest.fixture
def case(layer):
    return conformance.Case(layer.case)


@on(*layers.CASES.values())
def test_matches_transformers(layer, library_path, case, target, tmp_path):
    if layer.case == "mixtral_fp8_static" and target == GPU and not HAS_FP8_UNIT:
        pytest.skip("its expected output is that of e4m3 activations, 0.09 from float32's")
    output = moe_run(library_path, case, case.inputs(), tmp_path)
    report({"output": find_wrong_rows(output, case.expected(), case.tolerance)})


SHARDED = [
    ("deepseek_v3_fp8_ragged", Layout(tp=3)),
    ("gpt_oss_mxfp4", Layout(tp=2, ep=2, dispatch="all-gather")),
    ("kimi_k25_int4", Layout(tp=2, chunk_size=16)),
    ("deepseek_v4_table_fp4", Layout(ep=2, dispatch="all-to-all", micro_batches=2)),
    ("gpt_oss", Layout(tp=3)),
    ("llama4_top_2", Layout(tp=2, ep=2, dispatch="all-to-all")),
    ("mixtral_fp8_static", Layout(tp=2, ep=2)),
    ("nemotron_h_latent", Layout(tp=2, ep=2, dispatch="all-gather")),
    ("qwen2_moe_fp8_channel", Layout(tp=2)),
    ("qwen3_moe_fp8", Layout(tp=4)),
    ("glm4_moe_ct_nvfp4", Layout(tp=2, ep=2)),
    ("qwen3_moe_awq_gemm", Layout(tp=2, chunk_size=16)),
    ("qwen3_moe_gptq_asym_desc_act", Layout(tp=2, ep=2, dispatch="all-to-all", chunk_size=16)),
    ("qwen3_moe_ct_w4afp8", Layout(tp=2)),
]


def check_sharded(job, case):
    output = job.run(case.folder, case.inputs())["output"]
    report({"output": find_wrong_rows(output, case.expected(), case.tolerance)})


@pytest.mark.targets(CPU)
@on_layouts(*((layers.CASES[name], layout) for name, layout in SHARDED))
def test_matches_transformers_over_mpi(library_path, layout, target, case, tmp_path):
    check_sharded(Job(library_path, layout, target, tmp_path), case)


@pytest.mark.targets(GPU)
@pytest.mark.timeout(300)
@on_layouts(*((layers.CASES[name], layout) for name, layout in SHARDED[:3]))
def test_matches_transformers_over_nccl(library_path, layout, target, case, tmp_path):
    check_sharded(Job(library_path, layout, target, tmp_path), case)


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
