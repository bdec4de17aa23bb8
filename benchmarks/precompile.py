"""Runs the peers once in parallel processes, which fills their compilers' caches on disk."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import NamedTuple

import torch

import peers
from harness import gpu
from harness.benchmark_cases import Layer
from weights import draw_weights, list_tensors
from workload import draw_step

# Larger batches take the same kernels, and more memory.
MOST_TOKENS = 8192
# Of the GPU's memory, for the weights of all processes together.
WEIGHT_BYTES = 48e9


class Task(NamedTuple):
    layer: Layer
    peer: str
    token_counts: list[int]


def _run(task: Task) -> str | None:
    """Returns the error if the peer left the GPU unusable. Any other shows when it is timed."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    try:
        peer, weights = peers.create(task.peer, task.layer), draw_weights(task.layer)
        for tokens in task.token_counts:
            peer(draw_step(task.layer, weights, tokens))
    except Exception:
        pass
    try:
        gpu.synchronize()
    except (RuntimeError, TimeoutError) as error:
        return None if "out of memory" in str(error) else str(error)
    return None


def _run_in_new_process(task: Task) -> str | None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        future = process.submit(_run, task)
        return None if future.exception() else future.result()


def list_tasks(layer: Layer, peer: str, token_counts: list[int]) -> list[Task]:
    counts = sorted({min(tokens, MOST_TOKENS) for tokens in token_counts}, reverse=True)
    if peer == peers.GROUPED_MM:
        parts = [[n for n in counts if n > 1][:1], [n for n in counts if n == 1]]
    else:
        parts = [counts[0::2], counts[1::2]]
    return [Task(layer, peer, part) for part in parts if part]


def _count_bytes(layer: Layer) -> int:
    return sum(torch.Size(s).numel() * t.itemsize for t, s in list_tensors(layer).values())


def precompile(tasks: list[Task]) -> set[tuple[Layer, str]]:
    """Returns the peers whose kernels fault, and so would end the run."""
    faulty: set[tuple[Layer, str]] = set()
    if not tasks:
        return faulty
    most = int(WEIGHT_BYTES / max(_count_bytes(task.layer) for task in tasks))
    workers = max(1, min(most, len(os.sched_getaffinity(0))))
    with ThreadPoolExecutor(workers) as pool:
        for task, fault in zip(tasks, pool.map(_run_in_new_process, tasks), strict=True):
            if fault:
                print(f"{task.layer.model.name} {task.peer} FAILED: {fault[:500]}")
                faulty.add((task.layer, task.peer))
    return faulty
