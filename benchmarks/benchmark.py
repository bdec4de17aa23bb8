"""Times MoE layers on the GPU, beside their peers.

Every result is checked against float32 before it is timed. docs/speed.md gives the method.
"""

import argparse
import functools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

import measure
import peers
import precompile
from harness import benchmark_cases, gpu, plot, results
from harness.benchmark_cases import Batch, Layer
from harness.build import GPU, CompileError
from harness.results import OURS, Result
from moe_mlir.runtime import LibraryError
from weights import draw_weights
from workload import EmittedLayer, Implementation, Workload

# Weights this large leave no room for a second set, and are too many to stay in L2.
LARGE_WEIGHT_BYTES = 12e9
# The host's time does not grow with the batch, so only small ones measure it.
HOST_TOKENS = 16

Libraries = dict[str, EmittedLayer]


def named_libraries(text: str) -> list[tuple[str, Path]]:
    name, is_named, path = text.partition("=")
    if is_named and Path(path).is_file():
        return [(name, Path(path))]
    if files := sorted(Path(text).glob("*.so")):
        return [(file.stem, file) for file in files]
    raise argparse.ArgumentTypeError(f"{text} is neither NAME=FILE nor a folder with .so files")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    benchmark_cases.add_options(parser)
    parser.add_argument(
        "--tokens",
        nargs="+",
        type=benchmark_cases.parse_tokens,
        help="counts, or 'changes' for both sides of each change of schedule",
    )
    parser.add_argument(
        "--routing",
        nargs="+",
        choices=["uniform", "skewed"],
        default=["uniform"],
        help="skewed adds a normal random offset to each expert's logits",
    )
    parser.add_argument(
        "--library",
        type=named_libraries,
        action="extend",
        default=[],
        metavar="NAME=FILE|DIR",
        help="also time this library, or each in a folder, at the shape that it has",
    )
    parser.add_argument("--peers", nargs="+", choices=peers.NAMES, default=peers.NAMES)
    parser.add_argument("--no-peers", action="store_const", dest="peers", const=[])
    parser.add_argument("--profile", action="store_true", help="print each kernel's time")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="write every figure here")
    parser.add_argument(
        "--results", type=Path, metavar="DIR", help="update the CSV files and the plot here"
    )
    options = parser.parse_args()
    if not gpu.has_hopper():
        parser.error("needs a GPU of compute capability 9.0")
    for folder in options.csv and options.csv.parent, options.results:
        if folder and not folder.is_dir():
            parser.error(f"there is no folder {folder}")
    return options


def load_libraries(layers: list[Layer], others: list[tuple[str, Path]]) -> dict[Layer, Libraries]:
    """Leaves out a layer whose own library is missing or wrong, and says why."""
    libraries: dict[Layer, Libraries] = {}
    for layer in layers:
        try:
            library = EmittedLayer(layer.recipe().library(GPU))
            if mismatch := library.find_mismatch(layer):
                raise ValueError(f"its library {mismatch}")
            libraries[layer] = {OURS: library}
        except (CompileError, LibraryError, ValueError) as error:
            print(f"{layer.recipe().name} FAILED: {error}")
    reserved = [*results.KEY_COLUMNS, results.FLOOR, results.HOST, *peers.NAMES]
    for name, path in others:
        library = EmittedLayer(path)
        own = next((layer for layer in libraries if not library.find_mismatch(layer)), None)
        if own is None:
            print(f"{path} is left out: it is none of the chosen layers")
        elif name in [*reserved, *libraries[own]]:
            raise ValueError(f"{path}: the name {name} is taken")
        else:
            libraries[own][name] = library
    return libraries


def expand(layer: Layer, batches: list[Batch]) -> list[tuple[int, str]]:
    """The largest first: a peer's kernels are tuned on the first batch, and matter most there."""
    expanded = set()
    for routing, tokens in batches:
        if isinstance(tokens, int):
            expanded.add((tokens, routing))
        else:
            ends = layer.recipe().schedule_changes()
            expanded |= {(end + side, routing) for end in ends for side in (0, 1)}
    return sorted(expanded, reverse=True)


def time_layer(
    label: str, get: Callable[[], Implementation], work: Workload, profile: bool
) -> float | None:
    """Returns the microseconds of one call, or None after saying why there are none."""
    try:
        layer = get()
        graph, outputs = measure.capture(lambda: [layer(step) for step in work.steps])
    except Exception as error:  # A peer's compiler may raise anything.
        print(f"{label} FAILED: {type(error).__name__}: {str(error)[:1500]}")
        return None
    for output in outputs:
        output.fill_(float("nan"))
    graph.replay()
    gpu.synchronize()
    if problem := work.find_errors(outputs):
        print(f"{label} is WRONG: {problem}")
        return None

    scale = 1e6 / len(work.steps)
    microseconds = scale * measure.median_seconds(graph, rest=work.tokens >= 1024)
    if profile:
        kernels = measure.kernel_seconds(graph).items()
        times = ", ".join(f"{name[:32]} {scale * seconds:.1f}" for name, seconds in kernels)
        print(f"{label}: {microseconds:.1f} = {times}")
    return microseconds


class Run:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        cases = benchmark_cases.select(options)
        self.libraries = load_libraries(list(cases), options.library)
        self.is_complete = len(self.libraries) == len(cases)
        self.batches = {layer: expand(layer, cases[layer]) for layer in self.libraries}

        wanted = [(layer, name) for layer in self.libraries for name in peers.list_names(layer)]
        wanted = [(layer, name) for layer, name in wanted if name in options.peers]
        faulty = precompile.precompile(
            [
                task
                for layer, name in wanted
                for task in precompile.list_tasks(layer, name, [n for n, _ in self.batches[layer]])
            ]
        )
        self.peers = [peer for peer in wanted if peer not in faulty]
        self.ceilings = measure.measure_ceilings(fp8=any(c.weights == "fp8" for c in cases))

    def time_cases(self, layer: Layer) -> Iterator[Result]:
        weights = [draw_weights(layer)]
        if sum(weight.nbytes for weight in weights[0].values()) < LARGE_WEIGHT_BYTES:
            weights.append(draw_weights(layer))
        libraries = self.libraries[layer]
        names = [*libraries, *(name for own, name in self.peers if own == layer)]

        @functools.cache
        def get(name: str) -> Implementation:
            return libraries.get(name) or peers.create(name, layer)

        for tokens, routing in self.batches[layer]:
            work = Workload(layer, weights, tokens, skewed=routing == "skewed")
            label = f"{layer.weights} {layer.model.name} {tokens} {layer.kind} {routing}"
            times = {
                name: time_layer(
                    f"{label} {name}", functools.partial(get, name), work, self.options.profile
                )
                for name in names
            }
            self.is_complete &= all(times[name] for name in libraries)
            host = None
            if tokens <= HOST_TOKENS and times[OURS]:
                host = 1e6 * libraries[OURS].host_seconds(work.steps)
            floor = 1e6 * work.floor_seconds(self.ceilings)
            yield Result(layer, routing, tokens, floor, host, times)


def main() -> int:
    options = parse_options()
    torch.manual_seed(0)
    try:
        run = Run(options)
    except (CompileError, LibraryError, OSError, ValueError) as error:
        sys.exit(f"benchmark: {error}")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}: {run.ceilings}")
    print("Microseconds, and in brackets over the floor", flush=True)

    figures: list[Result] = []
    for layer in run.libraries:
        own: list[Result] = []
        try:
            for result in run.time_cases(layer):
                own.insert(0, result)
        finally:
            # What was measured still holds if a kernel faults, or time runs out later.
            figures += own
            print(*own, sep="\n", flush=True)
            if options.csv and own:
                results.write_csv(options.csv, [result.row() for result in figures])
            if options.results:
                results.update_folder(options.results, own)
                if any(result.is_standard() for result in own):
                    plot.write_plot(options.results)
        torch.cuda.empty_cache()
    return int(not run.is_complete)


if __name__ == "__main__":
    sys.exit(main())
