"""Times work on the GPU, by replaying CUDA graphs."""

import itertools
import math
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import torch

from harness import gpu
from harness.results import Span

T = TypeVar("T")

MEASURE_SECONDS = 0.2
REST_SECONDS = 0.15
# Of implementations that take turns. A rest is as long as a burst.
ROUNDS, BURST_SECONDS = 3, 0.05


class Ceilings(NamedTuple):
    bytes_per_second: float
    # By the operands' format.
    flop_per_second: dict[str, float]

    def __str__(self) -> str:
        rates = (f"{name} {rate / 1e12:.0f} TFLOP/s" for name, rate in self.flop_per_second.items())
        return f"copy {self.bytes_per_second / 1e12:.2f} TB/s, dense {', '.join(rates)}"


def capture(work: Callable[[], T]) -> tuple[torch.cuda.CUDAGraph, T]:
    """Returns a graph of `work`, which has not been replayed, and what `work` returned."""
    work()  # Loading and compiling stay out of the graph.
    gpu.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = work()
    return graph, result


def _replay(graph: torch.cuda.CUDAGraph, count: int) -> float:
    """Returns the median seconds."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
    events[0].record()
    for event in events[1:]:
        graph.replay()
        event.record()
    gpu.synchronize()
    milliseconds = (start.elapsed_time(end) for start, end in itertools.pairwise(events))
    return float(statistics.median(milliseconds)) / 1e3


def median_seconds(
    graph: torch.cuda.CUDAGraph, rest: bool, seconds: float = MEASURE_SECONDS
) -> float:
    """The median time of a replay. A rest first lets the card leave its power cap."""
    count = max(3, round(seconds / _replay(graph, 1)))
    if rest:
        time.sleep(REST_SECONDS)
    return _replay(graph, count)


def interleaved_seconds(graphs: dict[str, torch.cuda.CUDAGraph], rest: bool) -> dict[str, float]:
    """The median of short bursts in turn, so that a drift of the clocks meets every graph alike."""
    counts = {name: max(3, round(BURST_SECONDS / _replay(graphs[name], 1))) for name in graphs}
    bursts: dict[str, list[float]] = {name: [] for name in graphs}
    order = list(graphs)
    for _ in range(ROUNDS):
        for name in order:
            time.sleep(BURST_SECONDS if rest else 0)
            bursts[name].append(_replay(graphs[name], counts[name]))
        order = order[1:] + order[:1]
    return {name: statistics.median(seconds) for name, seconds in bursts.items()}


def kernel_spans(graph: torch.cuda.CUDAGraph, replays: int = 3) -> list[Span]:
    """The kernels of the last of a few replays."""
    with torch.profiler.profile() as profile:
        for _ in range(replays):
            graph.replay()
        gpu.synchronize()
    spans = sorted(
        Span(event.time_range.start, event.time_range.end, event.name)
        for event in profile.events()
        if event.device_type == torch.autograd.DeviceType.CUDA
    )
    return spans[-math.ceil(len(spans) / replays) :]


def measure_ceilings(fp8: bool) -> Ceilings:
    """A copy of 1 GiB, counting reads and writes, and a product of 8192 x 8192 matrices."""
    source = torch.randn(2**28, device="cuda")
    target = torch.empty_like(source)
    # A plain copy would become a graph's copy node, which is slower than a kernel.
    copy, _ = capture(lambda: torch.neg(source, out=target))
    a, b = torch.randn(2, 8192, 8192, device="cuda", dtype=torch.bfloat16)
    products = {"bf16": capture(lambda: a @ b.T)[0]}
    if fp8:
        a8, b8, one = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn), source.new_ones(())
        products["fp8"] = capture(lambda: torch._scaled_mm(a8, b8.T, one, one, out_dtype=a.dtype))[
            0
        ]
    return Ceilings(
        bytes_per_second=2 * source.nbytes / median_seconds(copy, rest=False),
        flop_per_second={
            name: 2 * 8192**3 / median_seconds(graph, rest=True) for name, graph in products.items()
        },
    )
