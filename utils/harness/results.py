"""The benchmark's figures, as a table and as CSV files."""

import csv
import statistics
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from harness.benchmark_cases import PEERS, USUAL, Layer

KEY_COLUMNS = ["weights", "shape", "tokens", "layer", "routing"]
# The microseconds of the library that moe-compile emits by default, of the floor, and on the host.
OURS, FLOOR, HOST = "us", "floor", "host_us"

Row = dict[str, str]


@dataclass(frozen=True)
class Result:
    layer: Layer
    routing: str
    tokens: int
    floor: float
    host: float | None
    # By implementation; None where it failed or was wrong.
    microseconds: dict[str, float | None]

    def is_standard(self) -> bool:
        shapes, token_counts = USUAL[self.layer.weights]
        return (
            (self.layer.kind, self.routing) == ("routed", "uniform")
            and self.layer.model.name in shapes
            and self.tokens in token_counts
        )

    def keys(self) -> list[str]:
        layer = self.layer
        return [layer.weights, layer.model.name, str(self.tokens), layer.kind, self.routing]

    def row(self) -> Row:
        figures = dict.fromkeys([OURS, *PEERS]) | self.microseconds
        figures |= {FLOOR: self.floor, HOST: self.host}
        cells = {name: "" if us is None else f"{us:.1f}" for name, us in figures.items()}
        return dict(zip(KEY_COLUMNS, self.keys(), strict=True)) | cells

    def __str__(self) -> str:
        cells = [
            f"{name} {'failed' if us is None else f'{us:8.1f} ({us / self.floor:.2f})'}"
            for name, us in self.microseconds.items()
        ]
        if self.host is not None:
            cells.append(f"host {self.host:.1f}")
        if best := find_best_peer(self.row()):
            cells.append(f"best peer {best[1]:.2f}")
        case = "{:5} {:8} {:>6} {:6} {:7}".format(*self.keys())
        return f"{case}  floor {self.floor:8.1f}  {'  '.join(cells)}"


def family(weights: str) -> str:
    return weights if weights in ("bf16", "fp8") else "4 bits"


def find_best_peer(row: Row) -> tuple[str, float] | None:
    """The fastest peer of a case, and its time over ours."""
    times = {name: float(row[name]) for name in PEERS if row.get(name)}
    if not times or not row[OURS]:
        return None
    best = min(times, key=times.__getitem__)
    return best, times[best] / float(row[OURS])


def summarise(results: list[Result]) -> Iterator[str]:
    groups: dict[str, list[tuple[float, str, Result]]] = {}
    for result in results:
        if best := find_best_peer(result.row()):
            group = family(result.layer.weights) + ("" if result.is_standard() else ", other cases")
            groups.setdefault(group, []).append((best[1], best[0], result))
    for group, cases in groups.items():
        mean = statistics.geometric_mean(ratio for ratio, _, _ in cases)
        least, peer, worst = min(cases, key=lambda case: case[0])
        yield (
            f"{group}: the best peer over ours is {mean:.3f} in geometric mean of {len(cases)}, "
            f"and at least {least:.3f} ({peer}, {' '.join(worst.keys())})"
        )


class Span(NamedTuple):
    start: float
    end: float
    kernel: str


def added_times(spans: list[Span], calls: int) -> list[tuple[str, float]]:
    """By how much each launch of a call moves the timeline's end, as a mean over `calls`.

    Time in which kernels overlap counts for the one that ends first, and a gap for the next.
    """
    launches, seen = Counter(span.kernel for span in spans), Counter[str]()
    added: dict[tuple[str, int], float] = {}
    now = min((span.start for span in spans), default=0)
    for _, end, kernel in sorted(spans, key=lambda span: span.end):
        # A call may launch one kernel several times.
        launch = kernel, seen[kernel] % max(1, launches[kernel] // calls)
        added[launch] = added.get(launch, 0) + (end - now) / calls
        seen[kernel] += 1
        now = end
    return [(kernel, time) for (kernel, _), time in added.items()]


def read_csv(path: Path) -> list[Row]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def write_csv(path: Path, rows: list[Row]) -> None:
    columns = dict.fromkeys(column for row in rows for column in row)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def update_csv(path: Path, rows: list[Row]) -> None:
    """Replaces the rows of these cases, and keeps the file's others."""
    earlier = read_csv(path) if path.exists() else []
    merged = {tuple(map(row.get, KEY_COLUMNS)): row for row in earlier + rows}
    if rows:
        write_csv(path, list(merged.values()))


def update_folder(folder: Path, results: list[Result]) -> None:
    details = {"layer", "routing", FLOOR, HOST}
    standard = [result.row() for result in results if result.is_standard()]
    brief = [{name: cell for name, cell in row.items() if name not in details} for row in standard]
    update_csv(folder / "h100.csv", brief)
    update_csv(folder / "h100-details.csv", [result.row() for result in results])
