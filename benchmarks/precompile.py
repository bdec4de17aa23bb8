"""Runs the peers once in parallel processes, which fills their compilers' caches on disk."""

import contextlib
import fcntl
import os
import tempfile
import time
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch

import peers
from harness import gpu
from harness.benchmark_cases import Layer
from weights import draw_weights, list_tensors
from worker import FaultError, Worker, check_device
from workload import draw_step

# Of the GPU's memory, for the largest weights once in each process.
WEIGHT_BYTES = 48e9
# A larger batch takes gigabytes, so only a few run at a time.
SMALL_TOKENS, LARGE_BATCHES = 8192, 4
# Those that compile longest start first.
ORDER = ["marlin", "humming", "triton_kernels", "deepgemm", "vllm", "flashinfer"]


class Task(NamedTuple):
    layer: Layer
    peer: str
    token_counts: list[int]


def _run(task: Task, lock: Path) -> None:
    """Raises only for a fault. Any other error shows when the peer is timed."""
    with contextlib.suppress(Exception):
        peer, weights = peers.load(task.peer)(task.layer), draw_weights(task.layer)
        for tokens in task.token_counts:
            with lock.open("w") as file:
                if tokens > SMALL_TOKENS:
                    fcntl.flock(file, fcntl.LOCK_EX)
                step = draw_step(task.layer, weights, tokens)
                first, changes = peer.list_trials(tokens)
                for change in [{}, *changes]:
                    with contextlib.suppress(Exception):
                        peer(step, first | change)
                    gpu.synchronize()
                    torch.cuda.empty_cache()
    try:
        check_device(task.peer)
    except FaultError as fault:
        if "out of memory" not in str(fault):
            raise


def _faults(task: Task, lock: Path) -> bool:
    label, start = f"{task.layer.weights} {task.layer.model.name} {task.peer}", time.monotonic()
    with Worker() as worker:
        try:
            worker.submit(_run, task, lock).result()
        except (FaultError, BrokenExecutor) as error:
            print(f"{label} FAILED: {error.args[-1]}", flush=True)
            return True
    print(f"{label} took {time.monotonic() - start:.0f} s to compile", flush=True)
    return False


def _count_bytes(layer: Layer) -> int:
    return sum(torch.Size(s).numel() * t.itemsize for t, s in list_tensors(layer).values())


def precompile(tasks: list[Task]) -> set[tuple[Layer, str]]:
    """Returns the peers whose kernels fault."""
    if not tasks:
        return set()
    tasks = sorted(tasks, key=lambda task: ORDER.index(task.peer))
    most = int(WEIGHT_BYTES / max(_count_bytes(task.layer) for task in tasks))
    workers = max(1, min(most, len(os.sched_getaffinity(0))))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(workers) as pool:
        locks = (Path(folder, str(i % LARGE_BATCHES)) for i in range(len(tasks)))
        faults = zip(tasks, pool.map(_faults, tasks, locks), strict=True)
        return {(task.layer, task.peer) for task, fault in faults if fault}
