"""Times routed bf16 layers on the GPU, from router logits to combined output, beside a peer.

Every result is checked against float32 before it is timed. docs/testing.md gives the method.
"""

import argparse
import csv
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "utils"))

import torch

import measure
import peers
from harness import gpu
from harness.build import GPU, CompileError, NotPackedError, benchmark_recipe
from harness.runtime import LibraryError
from harness.shapes import SHAPES
from workload import EmittedLayer, Implementation, Workload, draw_weights

TOKEN_COUNTS = [1, 16, 128, 1024, 8192, 32768]
KEY_COLUMNS = ["weights", "shape", "tokens"]
# The column of the library that moe-compile emits by default: its microseconds.
OURS = "us"


@dataclass(frozen=True)
class Result:
    shape: str
    tokens: int
    floor: float
    # By implementation; None where its result was wrong.
    microseconds: dict[str, float | None]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def named_libraries(text: str) -> list[tuple[str, Path]]:
    name, is_named, path = text.partition("=")
    if is_named and Path(path).is_file():
        return [(name, Path(path))]
    if files := sorted(Path(text).glob("*.so")):
        return [(file.stem, file) for file in files]
    raise argparse.ArgumentTypeError(f"{text} is neither NAME=FILE nor a folder with .so files")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--tokens", nargs="+", type=positive, default=TOKEN_COUNTS)
    parser.add_argument(
        "--routing",
        choices=["uniform", "skewed"],
        default="uniform",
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
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--profile", action="store_true", help="print each kernel's time")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="write the microseconds here")
    options = parser.parse_args()
    if not gpu.has_hopper():
        parser.error("needs a GPU of compute capability 9.0")
    if options.csv and not options.csv.parent.is_dir():
        parser.error(f"--csv: there is no folder {options.csv.parent}")
    return options


def load_libraries(options: argparse.Namespace) -> dict[str, dict[str, Implementation]]:
    """By shape, then by name."""
    libraries: dict[str, dict[str, Implementation]] = {
        shape: {OURS: EmittedLayer(benchmark_recipe(shape).library(GPU))}
        for shape in options.shapes
    }
    for name, path in options.library:
        layer = EmittedLayer(path)
        shape = next((key for key, shape in SHAPES.items() if layer.has_shape(shape)), None)
        if shape is None:
            raise ValueError(f"{path} has none of the shapes {', '.join(SHAPES)}")
        if name in [*KEY_COLUMNS, peers.NAME, *libraries.get(shape, [])]:
            raise ValueError(f"{path}: the name {name} is taken")
        if shape in libraries:
            libraries[shape][name] = layer
    return libraries


def time_layer(label: str, layer: Implementation, work: Workload, profile: bool) -> float | None:
    """Returns the microseconds of one call, or None after saying why there are none."""
    try:
        graph, outputs = measure.capture(lambda: [layer(*step) for step in work.steps])
    except (LibraryError, RuntimeError) as error:
        print(f"{label} FAILED: {str(error)[:1500]}")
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


def run_shape(
    name: str,
    layers: dict[str, Implementation],
    ceilings: measure.Ceilings,
    options: argparse.Namespace,
) -> Iterator[Result]:
    shape = SHAPES[name]
    weights = [draw_weights(shape), draw_weights(shape)]
    if not options.no_peers:
        layers = layers | {peers.NAME: peers.CompiledGroupedMM(shape.top_k)}
    # The peer's kernels are tuned on the first batch that they see, and matter most for a large.
    for tokens in sorted(set(options.tokens), reverse=True):
        work = Workload(shape, weights, tokens, skewed=options.routing == "skewed")
        times = {
            column: time_layer(f"{name} {tokens} {column}", layer, work, options.profile)
            for column, layer in layers.items()
        }
        yield Result(name, tokens, 1e6 * work.floor_seconds(ceilings), times)


def print_table(results: list[Result]) -> None:
    print(f"{'shape':8} {'tokens':>6} {'floor':>8}  microseconds (times the floor)")
    for result in results:
        cells = [
            f"{name} {'wrong' if us is None else f'{us:8.1f} ({us / result.floor:.2f})'}"
            for name, us in result.microseconds.items()
        ]
        print(f"{result.shape:8} {result.tokens:6} {result.floor:8.1f}  {'  '.join(cells)}")


def write_csv(path: Path, results: list[Result]) -> None:
    names = dict.fromkeys(name for result in results for name in result.microseconds)
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*KEY_COLUMNS, *names])
        for result in results:
            times = map(result.microseconds.get, names)
            cells = ["" if us is None else f"{us:.1f}" for us in times]
            writer.writerow(["bf16", result.shape, result.tokens, *cells])


def main() -> int:
    options = parse_options()
    torch.manual_seed(0)
    try:
        libraries = load_libraries(options)
    except (CompileError, LibraryError, NotPackedError, OSError, ValueError) as error:
        sys.exit(f"benchmark: {error}")

    ceilings = measure.measure_ceilings()
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}: "
        f"copy {ceilings.bytes_per_second / 1e12:.2f} TB/s, "
        f"dense bf16 {ceilings.flop_per_second / 1e12:.0f} TFLOP/s",
        flush=True,
    )
    results: list[Result] = []
    try:
        for shape, layers in libraries.items():
            results.extend(run_shape(shape, layers, ceilings, options))
    finally:
        # What was measured before a kernel faulted still holds.
        results.sort(key=lambda result: (options.shapes.index(result.shape), result.tokens))
        print_table(results)
        if options.csv and results:
            write_csv(options.csv, results)
    return int(any(None in result.microseconds.values() for result in results))


if __name__ == "__main__":
    sys.exit(main())
