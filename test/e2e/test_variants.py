"""Libraries that hold several variants, of which a context takes one."""

import dataclasses
import json

import numpy as np
import pytest

import test_formats as formats
from harness.benchmark_cases import MODELS, Layer
from harness.build import COMPILER, CPU, GPU, HAS_AVX512_BF16
from harness.compare import find_wrong_rows
from moe_mlir.runtime import Library, LibraryError, read_manifest
from support import conformance, layers
from support.avx512 import build_all_variants
from support.layers import on, take
from support.memory import HostMemory
from support.sharding import Job, Layout, on_layouts
from support.subject import Subject, assert_same_bits
from support.tools import run

FOUR_GPUS = "--target=sm_80,sm_89,sm_90a,sm_120"


@on(
    layers.ODD,
    layers.WIDE,
    layers.FAMILIES["qwen2_moe"],
    layers.F16,
    formats.FP8_FINE_BLOCKS,
    formats.MXFP4_BIASES,
    formats.NVFP4_BIASES,
    formats.ZERO_POINTS,
    formats.EIGHT_BITS,
    formats.TRANSPOSED,
)
def test_all_cpu_variants_are_right_in_any_batch(layer, tmp_path):
    path = build_all_variants(layer.recipe, tmp_path)
    for variant in "amx", "avx512_bf16", "avx512", "avx2":
        subject = Subject(layer, Library(path, variant=variant), HostMemory())
        inputs = subject.draw_inputs(47)
        outputs = subject.check(inputs)
        for tokens in slice(1), slice(3, 10):
            assert_same_bits(subject.run(take(inputs, tokens)), take(outputs, tokens))


def test_the_best_variant_runs_unless_one_is_forced(tmp_path, monkeypatch):
    path = build_all_variants(layers.WIDE.recipe, tmp_path)

    def compute(variant=None):
        subject = Subject(layers.WIDE, Library(path, variant=variant), HostMemory())
        return subject.run(subject.draw_inputs(40))["output"]

    wide, narrow = compute("amx"), compute("avx2")
    assert not np.array_equal(wide, compute("avx512_bf16"))
    assert not np.array_equal(wide, narrow)
    assert np.array_equal(compute(), wide)
    monkeypatch.setenv("MOE_VARIANT", "avx2")
    assert np.array_equal(compute(), narrow)
    monkeypatch.setenv("MOE_VARIANT", "sm_80")
    with pytest.raises(
        LibraryError, match=r"MOE_VARIANT is 'sm_80', .* amx avx512_bf16 avx512 avx2"
    ):
        compute()


@pytest.mark.skipif(HAS_AVX512_BF16, reason="needs a processor without avx512_bf16")
def test_a_variant_that_the_processor_lacks_is_refused(tmp_path):
    source = layers.ONE_EXPERT.recipe.source_file(tmp_path)
    run(COMPILER, source, "--target=cpu", "-o", tmp_path / "layer.so")
    Library(tmp_path / "layer.so").close()
    with pytest.raises(LibraryError, match="this processor lacks avx512_bf16"):
        Library(tmp_path / "layer.so", variant="avx512_bf16")


def test_cpu_ranks_take_the_variant_that_all_have(tmp_path):
    layout, case = Layout(tp=2), conformance.Case("qwen3_moe")
    layer = layout.apply(layers.FAMILIES["qwen3_moe"])
    path = build_all_variants(layer.recipe, tmp_path)
    inputs = case.draw_inputs(layer, 500)

    def compute(*variants):
        return Job(path, layout, CPU, tmp_path, variants).run(case.folder, inputs)["output"]

    narrow = compute("avx2", "avx2")
    assert not np.array_equal(compute("avx512_bf16", "avx512_bf16"), narrow)
    assert np.array_equal(compute("avx512_bf16", "avx2"), narrow)


def for_four_gpus(layer):
    name, flags = layer.recipe.name + "_four_gpus", (*layer.recipe.flags, FOUR_GPUS)
    recipe = dataclasses.replace(layer.recipe, name=name, flags=flags)
    return dataclasses.replace(layer, recipe=recipe)


def test_four_gpus_make_a_small_library(ptxas, tmp_path):
    source = Layer(MODELS["qwen3"], kind="whole").recipe().source_file(tmp_path)
    path = tmp_path / "layer.so"
    run(COMPILER, source, FOUR_GPUS, f"--ptxas={ptxas}", "-o", path, timeout=120)
    assert path.stat().st_size < 3 << 20
    variants = json.loads(read_manifest(path).text)["variants"]
    assert variants == ["sm_120", "sm_90a", "sm_89", "sm_80"]


@pytest.mark.targets(GPU)
@on(for_four_gpus(layers.WIDE))
def test_each_gpu_variant_that_can_run_is_right(layer, library_path, memory):
    for variant in None, "sm_80", "sm_89", "sm_90a":
        library = Library(library_path, variant=variant)
        Subject(layer, library, memory).check_token_counts([1, 50, 700])
        library.close()
    with pytest.raises(LibraryError, match=r"sm_120 needs 12\.0 or later"):
        Library(library_path, variant="sm_120")


@pytest.mark.targets(GPU)
@pytest.mark.timeout(300)
@on_layouts((for_four_gpus(layers.FAMILIES["qwen3_moe"]), Layout(tp=2)))
def test_gpu_ranks_with_different_variants_are_refused(
    layer, library_path, layout, target, tmp_path
):
    case = conformance.Case("qwen3_moe")

    def compute(*variants):
        job = Job(library_path, layout, target, tmp_path, variants)
        return job.run(case.folder, case.inputs())["output"]

    assert not find_wrong_rows(compute("sm_80", "sm_80"), case.expected(), case.tolerance)
    with pytest.raises(pytest.fail.Exception, match="another variant or GPU"):
        compute("sm_80", "sm_90a")
