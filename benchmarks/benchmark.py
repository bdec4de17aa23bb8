"""Times MoE layers on the GPU, beside their peers.

Every result is checked against float32 before it is timed. docs/speed.md gives the method.
"""

import argparse
import dataclasses
import sys
import time
from pathlib import Path

import torch

import measure
import peers
import precompile
import timing
from harness import benchmark_cases, gpu, plot, results
from harness.benchmark_cases import PEERS, Batch, Layer
from harness.build import GPU, CompileError
from harness.results import OURS, Result
from moe_mlir.runtime import LibraryError
from timing import Case
from worker import FaultError, Worker
from workload import EmittedLayer

Libraries = dict[str, Path]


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
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--no-peers", action="store_const", dest="peers", const=[])
    parser.add_argument(
        "--profile", action="store_true", help="print the time that each kernel adds"
    )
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


def find_libraries(layers: list[Layer], others: list[tuple[str, Path]]) -> dict[Layer, Libraries]:
    """Leaves out a layer whose own library is missing or wrong, and says why."""
    libraries: dict[Layer, Libraries] = {}
    for layer in layers:
        try:
            path = layer.recipe().library(GPU)
            if mismatch := EmittedLayer(path).find_mismatch(layer):
                raise ValueError(f"its library {mismatch}")
            libraries[layer] = {OURS: path}
        except (CompileError, LibraryError, ValueError) as error:
            print(f"{layer.recipe().name} FAILED: {error}")
    reserved = [*results.KEY_COLUMNS, results.FLOOR, results.HOST, *PEERS]
    for name, path in others:
        library = EmittedLayer(path)
        own = next((layer for layer in libraries if not library.find_mismatch(layer)), None)
        if own is None:
            print(f"{path} is left out: it is none of the chosen layers")
        elif name in [*reserved, *libraries[own]]:
            raise ValueError(f"{path}: the name {name} is taken")
        else:
            libraries[own][name] = path
    return libraries


def expand(layer: Layer, batches: list[Batch]) -> list[Case]:
    cases = set()
    for routing, tokens in batches:
        if isinstance(tokens, int):
            cases.add(Case(layer, tokens, routing))
        else:
            ends = layer.recipe().schedule_changes()
            cases |= {Case(layer, end + side, routing) for end in ends for side in (0, 1)}
    return sorted(cases, key=lambda case: (case.tokens, case.routing))


class Run:
    """Times the cases in a worker, which it replaces after a fault."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.profile = options.profile
        batches = benchmark_cases.select(options)
        self.libraries = find_libraries(list(batches), options.library)
        self.is_complete = len(self.libraries) == len(batches)
        cases = {layer: expand(layer, batches[layer]) for layer in self.libraries}
        self.cases = [case for own in cases.values() for case in own]
        self.peers = {
            layer: [name for name in peers.list_names(layer) if name in options.peers]
            for layer in cases
        }
        tasks = [
            precompile.Task(layer, name, sorted({case.tokens for case in cases[layer]}))
            for layer, names in self.peers.items()
            for name in names
        ]
        self.worker = Worker()
        self.worker.submit(timing.import_peers, {task.peer for task in tasks})
        self.faulty = precompile.precompile(tasks)
        has_fp8 = any(layer.format.operands == "fp8" for layer in cases)
        self.ceilings = self.worker.submit(measure.measure_ceilings, has_fp8).result()

    def time_case(self, case: Case) -> Result | None:
        """An implementation that faults is left out of this and the layer's later cases."""
        layer, own = case.layer, self.libraries[case.layer]
        libraries = {name: path for name, path in own.items() if (layer, name) not in self.faulty}
        names = [name for name in self.peers[layer] if (layer, name) not in self.faulty]
        arguments = case, libraries, names, self.ceilings, self.profile
        try:
            result = self.worker.submit(timing.time_case, *arguments).result()
        except (FaultError, RuntimeError, TimeoutError) as error:
            self.worker.shutdown()
            self.worker = Worker()
            if not isinstance(error, FaultError):
                print(f"{case} FAILED: {str(error)[:500]}")
                self.is_complete = False
                return None
            name, message = error.args
            print(f"{case} {name} FAILED: {message}")
            self.faulty.add((layer, name))
            return self.time_case(case)
        times = dict.fromkeys([*own, *self.peers[layer]]) | result.microseconds
        self.is_complete &= all(times[name] for name in own)
        return dataclasses.replace(result, microseconds=times)


def main() -> int:
    options, start = parse_options(), time.monotonic()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    try:
        run = Run(options)
    except (CompileError, LibraryError, OSError, ValueError) as error:
        sys.exit(f"benchmark: {error}")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}: {run.ceilings}")
    print(f"Ready after {time.monotonic() - start:.0f} s")
    print("Microseconds, and in brackets over the floor")

    figures: list[Result] = []
    for result in filter(None, map(run.time_case, run.cases)):
        # What was measured still holds if time runs out later.
        figures.append(result)
        print(result)
        if options.csv:
            results.write_csv(options.csv, [figure.row() for figure in figures])
        if options.results:
            results.update_folder(options.results, [result])
            if result.is_standard():
                plot.write_plot(options.results)
    run.worker.shutdown()
    print(*results.summarise(figures), f"Done after {time.monotonic() - start:.0f} s", sep="\n")
    return int(not run.is_complete)


if __name__ == "__main__":
    sys.exit(main())
