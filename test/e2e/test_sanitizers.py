"""Every schedule and weight format under each tool of compute-sanitizer."""

import collections
import re
import shutil
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from harness.build import BUILD, COMPILER, GPU, HOPPER, RUNNER, Recipe
from harness.compare import find_wrong_rows
from moe_mlir.runtime import read_manifest
from support.blocks import Block
from support.formats import Format
from support.schedules import BASES, EVERY_SCHEDULE
from support.subject import report
from support.tools import require, run

pytestmark = pytest.mark.targets(GPU)

TOOLS = ["memcheck", "initcheck", "synccheck", "racecheck"]
LOGS = BUILD / "sanitizer"
TIMEOUT = 70
PLACE = re.compile(r"(\w+)\+0x([0-9a-f]+)")


def each_run():
    """Each schedule with many tiles, and the first also on one token, which routes another way."""
    for layer in EVERY_SCHEDULE:
        if GPU != HOPPER and f"--target={GPU}" not in layer.recipe.flags:
            continue
        for entry in layer.recipe.schedules["down"]:
            if (count := entry["max_tokens"]) >= BASES[-1] or count == 1:
                yield pytest.param(layer, count, id=f"{layer.recipe.name}-{count}")


def disassemble(library, folder):
    """Returns the instruction at each (kernel, offset), or none without nvdisasm."""
    data = library.read_bytes()
    # An ELF header whose machine is CUDA.
    cubin = re.search(rb"\x7fELF.{14}\xbe\x00", data, re.DOTALL)
    if not cubin or not shutil.which("nvdisasm"):
        return {}
    (folder / "layer.cubin").write_bytes(data[cubin.start() :])
    command = ["nvdisasm", "--print-code", folder / "layer.cubin"]
    listing = subprocess.run(command, capture_output=True, text=True).stdout
    instructions = {}
    for section in listing.split("\n.text.")[1:]:
        kernel = section[: section.index(":")]
        for offset, text in re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?)\s*;", section):
            instructions[kernel, int(offset, 16)] = text
    return instructions


def is_only_polling(log, instructions):
    """Whether racecheck saw nothing but the queue of tiles, which is polled without a barrier.

    An entry is one volatile word that holds its own ordinal, so a reader needs no ordering. No
    other shared memory of a matmul is written in 64-bit words.
    """
    writes = re.findall(r"Write access at (\w+)\+0x([0-9a-f]+)", log)
    displayed = re.search(r"SUMMARY: (\d+) hazards? displayed \((\d+) errors?, 0 warnings", log)
    return (
        displayed
        and int(displayed[1]) == int(displayed[2]) == log.count("Error:") == log.count("Race rep")
        and all(
            "matmul" in kernel
            and re.search(r"ST(S|\.E)\.64", instructions.get((kernel, int(offset, 16)), ""))
            for kernel, offset in writes
        )
    )


def summarize(log, instructions):
    """Counts the lines of each kind, with opcodes in place of offsets, threads and addresses."""

    def name(place):
        instruction = instructions.get((place[1], int(place[2], 16)))
        opcode = instruction and re.sub(r"^@\S+\s+", "", instruction).split()[0]
        return f"{place[1]}:{opcode or place[2]}"

    lines = collections.Counter()
    for line in re.findall(r"^========= +(\S.*)", log, re.MULTILINE)[1:]:
        if not re.match("Host Frame|Saved host|by thread|Address 0x", line):
            lines[re.sub(r" \[\d+ hazards?\]|0x[0-9a-f]+", "", PLACE.sub(name, line))] += 1
    return [f"{count:4} x {line}" for line, count in lines.items()]


def draw_tensors(layer, library, num_tokens):
    random = np.random.default_rng(0)
    weights = layer.draw_weights(random)
    return weights | layer.draw_inputs(random, read_manifest(library).inputs, weights, num_tokens)


def sanitize(tool, library, tensors, folder, name):
    """Returns the outputs of one call, which the tool must find no fault with."""
    inputs, output = folder / "in.safetensors", folder / "out.safetensors"
    save_file(tensors, inputs)
    command = [require("compute-sanitizer"), f"--tool={tool}", "--error-exitcode=9"]
    # With its own guess at their number, synccheck overflows its table of mbarriers and crashes.
    command += ["--num-cuda-barriers=1000", "--show-backtrace=device"]
    command += [RUNNER, library, "--weights", inputs, "--input", inputs, "--output", output]
    command += ["--uninitialized"] * (tool == "initcheck")
    result = subprocess.run(
        ["timeout", "--kill-after=5", str(TIMEOUT), *command],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    # racecheck's warnings do not change the exit status.
    is_clean = result.returncode == 0 and re.search(r"SUMMARY: 0 (errors|hazards)", result.stdout)
    instructions = {} if is_clean else disassemble(library, folder)
    if not is_clean and not is_only_polling(result.stdout, instructions):
        LOGS.mkdir(exist_ok=True)
        log = LOGS / f"{tool}-{name}.txt"
        log.write_text(
            PLACE.sub(
                lambda at: f"{at[0]} `{instructions.get((at[1], int(at[2], 16)), '?')}`",
                result.stdout,
            )
        )
        lines = summarize(result.stdout, instructions)[:12] or [result.stdout[-500:]]
        lines.append(f"exit status {result.returncode}; all of it is in {log}")
        pytest.fail("\n".join(lines), pytrace=False)
    return load_file(output)


@pytest.mark.parametrize(("layer", "num_tokens"), list(each_run()))
@pytest.mark.parametrize("tool", TOOLS)
def test_sanitizer_finds_nothing(layer, library_path, tool, num_tokens, tmp_path):
    tensors = draw_tensors(layer, library_path, num_tokens)
    outputs = sanitize(tool, library_path, tensors, tmp_path, f"{layer.recipe.name}-{num_tokens}")
    expected = layer.expected(tensors)["output"]
    report({tool: find_wrong_rows(outputs["output"], expected, layer.tolerance)})


TRAINED = {
    "hidden_states,router,gate_up,down,down_bias": Block(
        hidden=648, width=328, shared_width=0, bias=True
    ),
    "hidden_states,router": Block(
        hidden=384, width=256, shared_width=0, format=Format("e2m1", 1, 32)
    ),
}


@pytest.mark.parametrize("gradients", TRAINED)
@pytest.mark.parametrize("tool", TOOLS)
def test_backward_pass(gradients, tool, target, tmp_path):
    """test/python checks the values. Memory that was never written would make them NaN."""
    layer = TRAINED[gradients].layer("backward")
    source = layer.recipe.source_file(tmp_path)
    option = f"--moe-differentiate=gradients={gradients} recompute"
    backward = run(require(COMPILER.with_name("moe-opt")), source, option)
    library = Recipe(f"backward_{gradients}", backward).library(target)
    outputs = sanitize(tool, library, draw_tensors(layer, library, 450), tmp_path, gradients)
    assert outputs.keys() == {f"grad_{name}" for name in gradients.split(",")}
    assert all(np.isfinite(output).all() and output.any() for output in outputs.values())
