"""Searches for IR that verifies, and that a pass neither transforms nor refuses with a message.

A seed picks a layer, a command and mutants of the layer. The tools are taken from PATH.
"""

import argparse
import collections
import functools
import os
import random
import re
import resource
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from mutations import keep_one_kernel, mutate

ROOT = Path(__file__).resolve().parents[3]
STORED = ROOT / "test/Compatibility/Inputs/v1"
# These are no layers, so a pipeline would refuse nearly every mutant.
HOSTS = [ROOT / "examples/host.mlir", STORED / "ops.mlir"]
MODELS = [
    "deepseek_v4_table_fp4",
    "gpt_oss_mxfp4",
    "kimi_k25_int4",
    "llama4_text",
    "nemotron_h_latent",
]
LAYERS = [
    *sorted({*ROOT.glob("examples/*.mlir"), *ROOT.glob("test/e2e/Inputs/*.mlir")} - {*HOSTS}),
    *(STORED / f"{name}.mlir" for name in ("plain", "quantized", "sharded")),
    *(ROOT / "test/conformance" / name for name in MODELS),
]
TESTS = sorted(
    path
    for folder in ("ABI", "Codegen", "Conversion", "Dialect")
    for path in ROOT.glob(f"test/{folder}/**/*.mlir")
)
MARKER = "// -----\n"
OPT = ["moe-opt", "--mlir-disable-threading", "--split-input-file"]
GENERIC = ["--mlir-print-op-generic", "--mlir-print-local-scope"]
OURS = re.compile(r"moe|convert-(collectives|fast-math|tasks|linalg-to-(tasks|vector))")
# With these ops, a mutant need not have one right result.
UNDEFINED = re.compile(r"ub.poison|tensor.empty|tensor.cast|arith.fptosi")
TARGETS = ["--moe-lower-to-cpu", "--moe-lower-to-nvvm"]
CUT = ("--moe-shard=ep=2 dispatch=all-to-all", "--moe-chunk-activations=chunk-size=8")
# Larger IR is left out, or gets fewer mutants.
STAGE_BYTES, STEP_BYTES = 1_500_000, 500_000
MAX_SECONDS, MAX_BYTES = 20, 2 << 30


def run(command, text=""):
    def limit():
        resource.setrlimit(resource.RLIMIT_CPU, (MAX_SECONDS, MAX_SECONDS))
        resource.setrlimit(resource.RLIMIT_AS, (MAX_BYTES, MAX_BYTES))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    # A stack trace takes seconds to symbolise.
    env = {**os.environ, "LLVM_DISABLE_SYMBOLIZATION": "1"}
    return subprocess.run(
        command,
        input=text,
        capture_output=True,
        text=True,
        errors="replace",
        env=env,
        preexec_fn=limit,
    )


def modules_of(output):
    return [text for text in output.split(MARKER) if text.strip()]


# Commands


def draw_layout(draw):
    """Returns ways to cut a layer, as passes and as the flags of moe-compile."""
    tp, ep = draw.choice([(2, 1), (1, 2), (2, 2), (3, 5), (1, 64)])
    dispatch = draw.choice(["replicated", "all-gather", "all-to-all"])
    chunk, parts = draw.choice([1, 3, 64, 2**63 - 1]), draw.choice([2, 2, 3])
    steps = [
        (0.15, "--moe-divide-scale", "--scale-convention=divided"),
        (
            0.5,
            f"--moe-shard=tp={tp} ep={ep} dispatch={dispatch}",
            f"--tp={tp} --ep={ep} --dispatch={dispatch}",
        ),
        (0.5, "--moe-fold-shared-reduction", ""),
        (0.15, "--moe-leave-partial", "--result=partial"),
        (0.4, f"--moe-chunk-activations=chunk-size={chunk}", f"--chunk-size={chunk}"),
        (0.3, f"--moe-micro-batch=count={parts}", f"--micro-batches={parts}"),
    ]
    chosen = [step for step in steps if draw.random() < step[0]]
    return [step[1] for step in chosen], [flag for step in chosen for flag in step[2].split()]


@functools.cache
def list_passes():
    names = re.findall(r"^ {6}--([\w-]+)", run(["moe-opt", "--help"]).stdout, re.MULTILINE)
    return [f"--{name}" for name in names if OURS.search(name)]


@functools.cache
def list_stages(layer, passes):
    """Returns each of our passes in a pipeline, with the IR that it is given."""
    names = ",".join(name[2:] for name in list_passes() if name not in TARGETS)
    with tempfile.TemporaryDirectory() as folder:
        printing = [f"before={names}", "module-scope", f"tree-dir={folder}"]
        run([*OPT, *passes, *(f"--mlir-print-ir-{option}" for option in printing)], layer)
        # A name is like 12_0_moe-gpu-fuse.mlir, and a first line holds the marker.
        paths = sorted(
            (path for path in Path(folder).rglob("*.mlir") if path.stat().st_size < STAGE_BYTES),
            key=lambda path: ([int(part) for part in path.stem.split("_")[:-1]], path),
        )
        return [
            (f"--{path.stem.split('_')[-1]}", path.read_text().partition("\n")[2]) for path in paths
        ]


def draw_test(draw):
    """Returns a part of a lit test, and its own passes or others."""
    text = draw.choice(TESTS).read_text()
    passes = [
        name for name in dict.fromkeys(re.findall(r"--[\w-]+", text)) if name in list_passes()
    ]
    if not passes or draw.random() < 0.4:
        passes = draw.choices(list_passes(), k=draw.choice([1, 2]))
    return draw.choice(modules_of(text)), [*OPT, *passes]


def draw_case(draw, kind):
    """Returns the IR to mutate, and the command to give it to."""
    if kind == "test":
        return draw_test(draw)
    source = draw.choice(LAYERS + HOSTS * (kind == "layer"))
    layer = run(["moe-import", source]).stdout if source.is_dir() else source.read_text()
    passes, flags = draw_layout(draw)
    if kind == "compile":
        target = draw.choice([["--target=cpu"], ["--target=sm_90a", "--ptxas=none"]])
        return layer, ["moe-compile", *target, *flags]
    if kind == "run":
        flags = draw.choice(
            [["--chunk-size=4"], ["--micro-batches=3"], ["--chunk-size=7", "--micro-batches=2"]]
        )
        return layer, [sys.executable, "-B", str(Path(__file__).with_name("compare.py")), *flags]
    if kind == "lower":
        return layer, [*OPT, *passes, draw.choice(TARGETS)]
    if kind == "layer":
        passes += draw_layout(draw)[0][:1] + draw.sample(["--canonicalize", "--cse", "--inline"], 1)
        draw.shuffle(passes)
        cut = draw.choice([0, 0, 1, 2])
        layer = run([*OPT, *passes[:cut]], layer).stdout or layer
        last = ["--convert-moe-to-linalg", "--convert-moe-to-moe-gpu", "--moe-outline-layers"]
        return layer, [*OPT, *passes[cut:], "--moe-expand-sharding", draw.choice(last)]
    stages = list_stages(layer, (*draw.choice([(), (), CUT]), draw.choice(TARGETS)))
    first = draw.randrange(len(stages) or 1)
    passes = [name for name, _ in stages[first : first + draw.choice([1, 1, 2])]]
    if not stages or draw.random() < 0.25:
        passes = draw.choices(list_passes(), k=draw.choice([1, 2]))
    return stages[first][1] if stages else layer, [*OPT, *passes]


# The search


class Search:
    def __init__(self, folder):
        self.folder, self.counts = folder, collections.Counter()

    def attempt(self, command, texts):
        """Returns a command's outputs, and its fault if it has one."""
        if command[0] == "moe-opt":
            result = run(command, MARKER.join(texts))
            outputs = modules_of(result.stdout)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                Path(scratch, "in.mlir").write_text(texts[0])
                result = run([*command, f"{scratch}/in.mlir", "-o", f"{scratch}/layer.so"])
            outputs = texts if result.returncode == 0 else []
        if result.returncode not in (0, 1) or re.search("LLVM ERROR|out of memory", result.stderr):
            return [], f"ends with status {result.returncode}"
        if len(re.findall(r"\.mlir:\d|>:\d", result.stderr)) < len(texts) - len(outputs):
            return [], "fails with no error at a place"
        return outputs, None

    def check(self, command, texts, name):
        """Gives moe-opt all the texts at once, unless it must find which is at fault."""
        if len(texts) > 1 and command[0] == "moe-opt":
            outputs, fault = self.attempt(command, texts)
            if not fault:
                return outputs
        outputs = []
        for index, text in enumerate(texts):
            results, fault = self.attempt(command, [text])
            outputs += results
            if fault:
                self.counts["faults"] += 1
                path = self.folder / f"{name}-{index}.mlir"
                self.folder.mkdir(parents=True, exist_ok=True)
                path.write_text(text)
                output = [] if command[0] == "moe-opt" else ["-o", str(self.folder / "layer.so")]
                print(f"{shlex.join([*command, str(path), *output])}  # {fault}", flush=True)
        return outputs

    def try_seed(self, seed, kind):
        draw = random.Random(f"{kind} {seed}")
        text, command = draw_case(draw, kind)
        pool = self.check([*OPT, *GENERIC], [text], f"{kind}-{seed}-source")
        if pool and kind == "stage":
            pool = modules_of(run([*OPT, *GENERIC], keep_one_kernel(pool[0], draw)).stdout)
        for step in range(3 if pool else 0):
            count = min(KINDS[kind], 1 + STEP_BYTES // len(pool[0]))
            mutants = [mutate(draw.choice(pool[-8:]), draw) for _ in range(count)]
            pool += self.check([*OPT, *GENERIC], mutants, f"{kind}-{seed}-step{step}")
            pool = list(dict.fromkeys(pool))
        if kind == "run":
            pool[1:] = [text for text in pool[1:] if not UNDEFINED.search(text)]
        self.counts["valid mutants"] += len(pool[1:])
        self.counts["accepted"] += len(self.check(command, pool[1:], f"{kind}-{seed}"))


# How many mutants each of the three steps draws: fewer where a command takes longer.
KINDS = {"layer": 24, "lower": 6, "compile": 2, "run": 3, "stage": 16, "test": 32}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0-99", metavar="FIRST[-LAST]")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--keep", type=Path, default=ROOT / "build/fuzz/passes", metavar="DIR")
    options = parser.parse_args()
    first, _, last = options.seeds.partition("-")
    search = Search(options.keep)
    for seed in range(int(first), int(last or first) + 1):
        for kind in options.kinds:
            search.try_seed(seed, kind)
    counts = search.counts
    print(", ".join(f"{counts[key]} {key}" for key in ("valid mutants", "accepted", "faults")))
    return counts["faults"] > 0


if __name__ == "__main__":
    sys.exit(main())
