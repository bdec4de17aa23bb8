"""Generated layers against the reference. A case is one layer at one token count."""

import contextlib
import dataclasses
import itertools

import numpy as np
import pytest

from harness.build import CPU, GPU, LIBRARIES, CompileError
from harness.compare import TOLERANCE, find_different_bits, find_wrong_rows
from moe_mlir.runtime import Library, read_manifest
from support.generator import DIVIDED, draw_schedules, generate
from support.instance import Instance
from support.layers import take
from support.memory import HostMemory
from support.sharding import Job

DEFAULT_SEEDS = {CPU: "0-4", GPU: "0-51"}
# In a narrow layer one rounding can decide a row, and an e4m3 has steps of up to this.
E4M3_STEP = 1 / 8
# Below this many terms, a sum may cancel to far less than the errors of its terms.
FEW_TERMS = 32


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        (target,) = metafunc.definition.get_closest_marker("targets").args
        ends = (metafunc.config.getoption("seeds") or DEFAULT_SEEDS[target]).split("-")
        metafunc.parametrize("seed", range(int(ends[0]), int(ends[-1]) + 1))


def compile_sample(sample, recipe, target):
    """Draws the schedules again while the compiler refuses their file."""
    for attempt in itertools.count():
        try:
            schedules = draw_schedules(sample, attempt)
            return dataclasses.replace(recipe, schedules=schedules).library(target)
        except CompileError as error:
            is_refusal = "exited with 1 " in str(error) and "schedule.json: " in str(error)
            if not is_refusal or attempt == 20:
                raise


@contextlib.contextmanager
def open_runner(sample, path, weights, memory):
    """Gives a function from inputs to the output."""
    layout = sample.layout
    if layout.ranks > 1:
        job = Job(path, layout, CPU, path.parent)
        placement = layout.shuffle_experts(sample.block.experts)
        yield lambda inputs: job.run(weights, inputs, *placement)["output"]
        return
    library = Library(path)
    instance = Instance(library, memory)
    instance.set_weights(weights)
    yield lambda inputs: instance.run(inputs)["output"]
    library.close()


def find_errors(sample, layer, target, memory):
    """Every batch is drawn from the largest, whose bits it must have on one rank."""
    block, is_sharded = sample.block, sample.layout.ranks > 1
    path = compile_sample(sample, layer.recipe, target)
    random = np.random.default_rng(sample.seed)
    weights = layer.draw_weights(random)
    total = sample.token_counts[-1]
    inputs = layer.draw_inputs(random, read_manifest(path).inputs, weights, total)
    if (ids := inputs.get("topk_ids")) is not None:
        ids[random.random(ids.shape) < 0.3] = block.experts - 1
        ids[random.random(ids.shape) < 0.1] = random.choice([-1, block.experts])
    expected = layer.expected(weights | inputs)["output"]
    if DIVIDED in sample.layout.flags and block.shared_width:
        expected /= block.scale

    norms = np.linalg.norm(expected, axis=1)
    is_narrow = min(block.hidden, block.width, block.latent or block.hidden) < FEW_TERMS
    least_norm = np.sqrt(np.mean(norms**2)) if is_narrow else 0
    tolerance = E4M3_STEP if block.has_e4m3 else layer.tolerance
    problems = {}
    with open_runner(sample, path, weights, memory) as run:
        whole = run(inputs)
        for count in sample.token_counts:
            tokens = random.choice(total, count, replace=False)
            output = run(take(inputs, tokens))
            problem = find_wrong_rows(output, expected[tokens], tolerance, least_norm)
            if not problem and not is_sharded:
                problem = find_different_bits(output, whole[tokens])
            problems[f"{count} tokens"] = problem
    # Shards of an expert quantise other groups than the reference does.
    if block.has_e4m3 and sample.layout.ranks == 1:
        errors = np.linalg.norm(whole.astype(np.float64) - expected, axis=1)
        if not np.median(errors - TOLERANCE["bf16"] * np.maximum(norms, least_norm)) <= 0:
            problems["most rows"] = f"are more than {TOLERANCE['bf16']} off"
    return [f"{label}: {problem}" for label, problem in problems.items() if problem]


def check_seed(seed, target, memory, record_property):
    sample = generate(seed, target)
    layer = sample.layout.apply(sample.block.layer("generated"))
    layer = rename(layer, f"generated_{seed}")
    try:
        problems = find_errors(sample, layer, target, memory)
    except (CompileError, RuntimeError, pytest.fail.Exception) as error:
        problems = [str(error)]
    if problems:
        lines = [
            *problems[:2],
            f"wrong in {len(problems)} ways, with {' '.join(sample.layout.flags)} and",
            describe(sample.block),
            f"files in {LIBRARIES / target / layer.recipe.name}; to reproduce:",
            f"  python3 -m pytest --target={target} -k generated_layer --seeds={seed}",
        ]
        pytest.fail("\n".join(lines), pytrace=False)
    record_property("cases", len(sample.token_counts))


def rename(layer, name, **changes):
    recipe = dataclasses.replace(layer.recipe, name=name, **changes)
    return dataclasses.replace(layer, recipe=recipe)


def describe(block):
    usual = dataclasses.asdict(type(block)())
    own = dataclasses.asdict(block)
    return ", ".join(f"{key}={getattr(block, key)}" for key in own if own[key] != usual[key])


@pytest.mark.targets(CPU)
def test_generated_layer(seed, target, memory, record_property):
    check_seed(seed, target, memory, record_property)


@pytest.mark.targets(GPU)
def test_generated_layer_and_schedules(seed, target, memory, record_property):
    check_seed(seed, target, memory, record_property)


# The compiler is given the second text in place of the first, and the reference is not told.
FAULTS = {
    "scale": ("scale 2.500000e+00", "scale 2.6"),
    "gating": ("activation interleaved", "activation stacked"),
    "epsilon": ("renormalize(1.000000e-02)", "renormalize(0.1)"),
    "input_scales": (" pow2>", ">"),
    "flag": (DIVIDED, "--scale-convention=plain"),
}


def with_fault(name):
    """Yields the samples in one part that the fault changes, each with its faulty layer."""
    for seed in range(1000):
        sample = generate(seed, CPU)
        layer = sample.layout.apply(sample.block.layer("generated"))
        right = layer.recipe.source, *layer.recipe.flags
        source, *flags = wrong = tuple(text.replace(*FAULTS[name]) for text in right)
        if wrong != right and sample.layout.ranks == sample.layout.micro_batches == 1:
            yield sample, rename(layer, f"fault_{name}_{seed}", source=source, flags=tuple(flags))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault):
    """Not every layer shows every fault: a scale of 1 is the same in both conventions."""
    suspects = itertools.islice(with_fault(fault), 4)
    assert any(find_errors(sample, layer, CPU, HostMemory()) for sample, layer in suspects)
