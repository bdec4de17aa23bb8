"""The benchmark's figures, as a table and as CSV files."""

import csv
from dataclasses import dataclass
from pathlib import Path

from harness.benchmark_cases import TOKEN_COUNTS, Layer
from harness.shapes import SHAPES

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
        layer = self.layer
        return (
            (layer.kind, self.routing) == ("routed", "uniform")
            and layer.weights in ("bf16", "fp8")
            and layer.model.name in SHAPES
            and self.tokens in TOKEN_COUNTS
        )

    def keys(self) -> list[str]:
        layer = self.layer
        return [layer.weights, layer.model.name, str(self.tokens), layer.kind, self.routing]

    def row(self) -> Row:
        figures = self.microseconds | {FLOOR: self.floor, HOST: self.host}
        cells = {name: "" if us is None else f"{us:.1f}" for name, us in figures.items()}
        return dict(zip(KEY_COLUMNS, self.keys(), strict=True)) | cells

    def __str__(self) -> str:
        cells = [
            f"{name} {'failed' if us is None else f'{us:8.1f} ({us / self.floor:.2f})'}"
            for name, us in self.microseconds.items()
        ]
        if self.host is not None:
            cells.append(f"host {self.host:.1f}")
        case = "{:5} {:8} {:>6} {:6} {:7}".format(*self.keys())
        return f"{case}  floor {self.floor:8.1f}  {'  '.join(cells)}"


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
