"""Sharded layers, and how to run them under mpirun."""

import contextlib
import dataclasses
import fcntl
import importlib.util
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from harness.build import GPU, LIBRARIES, RUNNER
from harness.compare import find_wrong_rows
from moe_mlir.runtime import read_manifest
from support import conformance
from support.subject import report
from support.tools import run

MODES = ["replicated", "all-gather", "all-to-all"]
MESHES = [(2, 1), (1, 2), (3, 1), (1, 3), (2, 2), (4, 1), (1, 4), (5, 1), (1, 5)]
CHUNK_SIZES = [None, 7, 128]
MICRO_BATCHES = [1, 1, 2, 3, 5]

TIMEOUT = 60


@dataclasses.dataclass(frozen=True)
class Layout:
    tp: int = 1
    ep: int = 1
    dispatch: str = "replicated"
    chunk_size: int | None = None
    micro_batches: int = 1
    more_flags: tuple[str, ...] = ()

    @property
    def ranks(self):
        return self.tp * self.ep

    @property
    def splits_tokens(self):
        return self.dispatch != "replicated"

    @property
    def flags(self):
        flags = [f"--tp={self.tp}", f"--ep={self.ep}", f"--dispatch={self.dispatch}"]
        if self.chunk_size:
            flags.append(f"--chunk-size={self.chunk_size}")
        if self.micro_batches > 1:
            flags.append(f"--micro-batches={self.micro_batches}")
        return (*flags, *self.more_flags)

    def apply(self, layer):
        recipe = layer.recipe
        words = [flag.lstrip("-").replace("=", "") for flag in self.flags]
        name = "_".join([recipe.name, *words]).replace("dispatch", "")
        recipe = dataclasses.replace(recipe, name=name, flags=recipe.flags + self.flags)
        return dataclasses.replace(layer, recipe=recipe)

    def split_unevenly(self, num_tokens):
        """Flags that give one rank most of the tokens, one none, and any others a few."""
        if not self.splits_tokens:
            return []
        counts = [0, *range(3, 2 * self.ranks - 1, 2)]
        counts.append(num_tokens - sum(counts))
        random.Random(str(self)).shuffle(counts)
        return [rank_tokens(*counts)]

    def shuffle_experts(self, num_experts):
        """Flags that put the experts in random slots."""
        if self.ep == 1:
            return []
        slots = range(-(-num_experts // self.ep) * self.ep)
        placement = random.Random(str(self)).sample(slots, num_experts)
        return [f"--placement={','.join(map(str, placement))}"]


def rank_tokens(*counts):
    return f"--rank-tokens={','.join(map(str, counts))}"


def sample(count, seed):
    """Returns (family, layout) pairs, among which each option's values are equally common."""
    generator = random.Random(seed)

    def draw(values):
        return generator.sample([values[i % len(values)] for i in range(count)], count)

    options = map(draw, [conformance.FAMILIES, MESHES, MODES, CHUNK_SIZES, MICRO_BATCHES])
    return [(family, Layout(*mesh, *rest)) for family, mesh, *rest in zip(*options, strict=True)]


def on_layouts(*pairs):
    """Runs a case on each (layer, layout). Its `layer` is then the sharded one."""
    cases = [(layout.apply(layer), layout) for layer, layout in pairs]
    names = [layer.recipe.name for layer, _ in cases]
    return pytest.mark.parametrize(("layer", "layout"), cases, ids=names)


def _environment():
    """Keeps the ranks to shared memory and loopback, and lets them find PyTorch's NCCL."""
    nvidia = importlib.util.find_spec("nvidia")
    roots = [Path(root) / "nccl" for root in nvidia.submodule_search_locations] if nvidia else []
    folders = [str(root / "lib") for root in roots] + [os.environ.get("LD_LIBRARY_PATH")]
    return os.environ | {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders)),
        "NCCL_DEBUG": os.environ.get("NCCL_DEBUG", "WARN"),
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,vader",
        "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
        "OMPI_MCA_oob_tcp_if_include": "lo",
    }


@contextlib.contextmanager
def _turn_on(target):
    """Ranks that share a GPU spin while they wait, so only one job at a time has it."""
    with (LIBRARIES / "ranks.lock").open("w") as lock:
        if target == GPU:
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@dataclasses.dataclass
class Job:
    """moe-run on every rank of a layout."""

    library: Path
    layout: Layout
    target: str
    folder: Path
    # The one that each rank is made to take.
    variants: tuple[str, ...] = ()
    # What the last run printed.
    log: str = ""

    def run(self, weights, inputs, *flags, preload=None):
        """Returns the outputs. `weights` is a model's folder, or tensors by name."""
        __tracebackhide__ = True
        if not shutil.which("mpirun"):
            pytest.fail("there is no mpirun: install openmpi-bin", pytrace=False)
        if isinstance(weights, dict):
            save_file(weights, self.folder / "weights.safetensors")
            weights = self.folder / "weights.safetensors"
        save_file(inputs, self.folder / "in.safetensors")
        output = self.folder / "out.safetensors"
        output.unlink(missing_ok=True)

        mpirun = ["mpirun", "--oversubscribe", "--bind-to", "none", "--timeout", TIMEOUT]
        files = ["--weights", weights, "--input", self.folder / "in.safetensors"]
        program = [*(["-x", f"LD_PRELOAD={preload}"] if preload else []), RUNNER, self.library]
        program += [*files, "--output", output, *flags]
        ranks = [word for v in self.variants for word in (":", "-n", 1, *program, f"--variant={v}")]
        command = [*mpirun, *(ranks[1:] or ["-n", self.layout.ranks, *program])]
        with _turn_on(self.target):
            self.log = run(*command, timeout=TIMEOUT + 10, env=_environment())
        return load_file(output)


def check_over_ranks(job, layer, num_experts, change=lambda inputs: inputs):
    """Compares a job on random weights, unevenly split tokens and shuffled experts."""
    random = np.random.default_rng(0)
    weights = layer.draw_weights(random)
    inputs = change(layer.draw_inputs(random, read_manifest(job.library).inputs, weights, 50))
    flags = job.layout.split_unevenly(50) + job.layout.shuffle_experts(num_experts)
    output = job.run(weights, inputs, *flags)["output"]
    expected = layer.expected(weights | inputs)["output"]
    report({"output": find_wrong_rows(output, expected, layer.tolerance)})
