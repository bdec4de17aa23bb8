"""What lies at and past the limits of docs/limits.md, and how costs grow towards them."""

import json
import os
import resource
import subprocess

import pytest

from harness.build import COMPILER, CPU, GPU, RUNNER
from harness.shapes import Shape
from moe_mlir.runtime import Library
from support import conformance, layers
from support.blocks import Block

MEMORY = 512 * 2**20


def run_capped(*command, seconds=5):
    """Returns the exit status, the messages, and the most resident memory."""

    def cap():
        # Mapped files and LLVM's libraries do not count as data.
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        # Each core's thread would take a stack.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=cap) as process:
        messages = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    return process.returncode, messages, usage.ru_maxrss


def config(*sizes):
    return "config.json", json.dumps(Shape(*sizes).config())


def ir(hidden, width, experts, top_k, routing="gate"):
    block = Block(hidden, width, 0, experts, top_k, routing=routing)
    return "layer.mlir", block.layer("limits").recipe.source


def compile_capped(folder, name, text, *flags, **options):
    (folder / name).write_text(text)
    return run_capped(COMPILER, folder / name, *flags, "-o", folder / "layer.so", **options)


DEEP = "[" * 100_000 + "]" * 100_000
REFUSED = {
    "hidden": (config(2**20 + 1, 8, 4, 2), "'hidden_size' must be an integer from 1 to 1048576"),
    "width": (config(8, 2**40, 4, 2), "'moe_intermediate_size' must be an integer from 1 to"),
    "experts": (config(8, 8, 16385, 2), "from 1 to 16384, but is 16385"),
    "top_k": (config(8, 8, 1000, 257), "from 1 to 256, but is 257"),
    "nesting": (("config.json", DEEP), "config.json: nests deeper than the limit of 128"),
    "ir_width": (ir(8, 2**20 + 1, 4, 2), "a width of 2097154, but the limit is 2097152"),
    "ir_logits": (ir(8, 8, 16385, 2), "an expert count of 16385, but the limit is 16384"),
    "ir_plan": (ir(8, 8, 2**33, 2, "ids"), "an expert count of 8589934592, but the limit is"),
    "ir_top_k": (ir(8, 8, 4, 257, "ids"), "a top-k of 257, but the limit is 256"),
    "ir_attributes": (("a.mlir", f"module attributes {{a.b = {DEEP}}} {{}}"), "nests deeper"),
    "ir_regions": (("a.mlir", "module {" * 100_000), "a.mlir: nests deeper than the limit"),
    "ir_types": (("a.mlir", "!a = " + "tuple<() -> " * 100_000), "a.mlir: nests deeper"),
}


@pytest.mark.parametrize("name", REFUSED)
@pytest.mark.parametrize("machine", [CPU, GPU])
def test_a_layer_past_a_limit_is_refused(name, machine, tmp_path):
    file, message = REFUSED[name]
    status, messages, _ = compile_capped(tmp_path, *file, f"--target={machine}")
    assert status == 1
    assert message in messages
    assert not (tmp_path / "layer.so").exists()


@pytest.mark.parametrize("name", ["config.json", "layer.mlir", "schedule.json", "in.safetensors"])
def test_a_huge_file_is_refused_unread(name, tmp_path):
    """It is sparse, and four times the cap."""
    file, size = tmp_path / name, 4 * MEMORY
    is_tensors = name == "in.safetensors"
    file.write_bytes(size.to_bytes(8, "little") * is_tensors + b"{")
    os.truncate(file, size + 8 * is_tensors)
    small = layers.ONE_EXPERT.recipe
    if is_tensors:
        command = [RUNNER, small.library(CPU), "--weights", file, "--input", file, "--benchmark"]
    else:
        source = [small.source_file(tmp_path), "--schedule"] if name == "schedule.json" else []
        command = [COMPILER, *source, file, f"--target={GPU}", "-o", tmp_path / "layer.so"]
    status, messages, _ = run_capped(*command)
    assert status == 1
    assert name in messages
    assert f"has {size} bytes, but the limit is 100000000" in messages


def test_an_input_that_does_not_fit_in_memory_is_refused(tmp_path):
    layer = layers.FAMILIES["mixtral"]
    file, size = tmp_path / "in.safetensors", 4 * MEMORY
    entry = {"dtype": "BF16", "shape": [size // 128, 64], "data_offsets": [0, size]}
    header = json.dumps({"hidden_states": entry}).encode()
    file.write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(file, 8 + len(header) + size)
    files = ["--weights", conformance.Case(layer.case).folder, "--input", file]
    status, messages, _ = run_capped(RUNNER, layer.recipe.library(CPU), *files, "--benchmark")
    assert status == 1
    assert "layer.so: has no room for 'output'" in messages


def test_brackets_in_comments_and_strings_do_not_nest(tmp_path):
    name, text = ir(8, 8, 4, 2)
    brackets = "([{<" * 100
    text = f"// {brackets}\n" + text.replace('name = "router"', f'name = "\\"{brackets}"')
    status, messages, _ = compile_capped(tmp_path, name, text, f"--target={GPU}", "--report")
    assert (status, messages) == (0, "")


def test_a_layer_at_the_limits_compiles(tmp_path):
    """Its gate and up take 2^48 bytes."""
    file = config(2**20, 2**12, 16384, 256)
    status, messages, _ = compile_capped(tmp_path, *file, f"--target={CPU}", seconds=60)
    assert (status, messages) == (0, "")


def test_all_to_all_compiles_for_the_most_ranks(tmp_path):
    """Time that grew with the square of the ranks would pass the cap."""
    flags = [f"--target={CPU}", "--ep=1024", "--dispatch=all-to-all"]
    status, messages, _ = compile_capped(tmp_path, *config(64, 32, 1024, 8), *flags, seconds=60)
    assert (status, messages) == (0, "")


def test_ten_times_the_experts_or_tokens_cost_no_more_than_their_data(tmp_path):
    def measure(experts):
        folder = tmp_path / str(experts)
        folder.mkdir()
        file = config(2048, 768, experts, 8)
        status, messages, memory = compile_capped(folder, *file, f"--target={CPU}", seconds=60)
        assert (status, messages) == (0, "")
        library = Library(folder / "layer.so")
        library.close()
        return memory, (folder / "layer.so").stat().st_size, library.workspace_size

    (memory, size, workspace), (more_memory, more_size, more_workspace) = map(measure, [128, 1280])
    assert more_memory < 1.2 * memory
    assert more_size < 1.2 * size
    assert workspace(81920) <= 10 * workspace(8192)
    assert more_workspace(8192) < 2 * workspace(8192)
