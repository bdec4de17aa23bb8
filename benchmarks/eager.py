"""Times calls outside a capture, with and without the library's own graphs."""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable

import torch

from harness import benchmark_cases, gpu
from harness.benchmark_cases import Layer
from harness.build import GPU, CompileError
from moe_mlir.runtime import LibraryError
from weights import draw_weights
from workload import EmittedLayer, Workload

CALLS, ROUNDS = 32, 7
# Long enough for the host to queue all the calls behind it.
HOLD_CYCLES = 6_000_000


def device_seconds(calls: list[Callable[[], None]]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(HOLD_CYCLES)
    start.record()
    for i in range(CALLS):
        calls[i % len(calls)]()
    end.record()
    gpu.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / CALLS


def seconds_until_done(call: Callable[[], None]) -> float:
    start = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def measure(layer: EmittedLayer, work: Workload) -> str:
    allocated = [layer.allocate(step) for step in work.steps]
    stream = torch.cuda.current_stream().cuda_stream
    calls = [layer.library.bind_forward(arguments, stream) for arguments, _ in allocated]
    gpu.synchronize()
    free, start = torch.cuda.mem_get_info()[0], time.perf_counter()
    calls[0]()
    first, taken = time.perf_counter() - start, free - torch.cuda.mem_get_info()[0]
    device = statistics.median(device_seconds(calls) for _ in range(ROUNDS))
    if problem := work.find_errors([output for _, (output, _) in allocated]):
        sys.exit(f"wrong: {problem}")
    alone = statistics.median(seconds_until_done(calls[i % len(calls)]) for i in range(CALLS))
    return (
        f"host {1e6 * layer.host_seconds(work.steps):5.1f}  device {1e6 * device:7.1f}  "
        f"alone {1e6 * alone:7.1f}  first {1e6 * first:6.0f} us, {taken >> 10} KiB"
    )


def compare(layer: Layer, token_counts: list[int]) -> None:
    weights = [draw_weights(layer) for _ in range(2)]
    emitted = {}
    for name, setting in ("launches", "0"), ("graph", "1"):
        os.environ["MOE_LAUNCH_GRAPHS"] = setting
        emitted[name] = EmittedLayer(layer.recipe().library(GPU))
    for tokens in token_counts:
        work = Workload(layer, weights, tokens, skewed=False)
        for name, own in emitted.items():
            label = f"{layer.weights} {layer.model.name} {layer.kind} {tokens}"
            print(f"{label:28} {name:8}  {measure(own, work)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    benchmark_cases.add_options(parser)
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 16])
    options = parser.parse_args()
    if not gpu.has_hopper():
        sys.exit("needs a GPU of compute capability 9.0")
    for layer in benchmark_cases.select(options):
        try:
            compare(layer, options.tokens)
        except (CompileError, LibraryError, ValueError) as error:
            sys.exit(f"eager: {error}")


if __name__ == "__main__":
    main()
