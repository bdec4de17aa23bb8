"""The benchmark's plot: each peer's time over moe-mlir's."""

import math
from collections.abc import Iterator
from html import escape
from pathlib import Path

from harness.results import OURS, Row, read_csv

SERIES = {
    OURS: ("moe-mlir", "#0b6bcb"),
    "vllm": ("vLLM's Triton kernel", "#e69f00"),
    "grouped_mm_compiled": ("compiled torch._grouped_mm", "#8c8c8c"),
}
LEFT, TOP = 40, 56
PANEL_WIDTH, PANEL_HEIGHT = 216, 130
GAP_X, GAP_Y = 12, 60


def text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect {place} fill="{colour}"/>'


def ratios(row: Row) -> dict[str, float]:
    return {name: float(row[name]) / float(row[OURS]) for name in SERIES if row.get(name)}


def draw_panel(rows: list[Row], left: int, top: int, highest: int) -> Iterator[str]:
    bottom, unit = top + PANEL_HEIGHT, PANEL_HEIGHT / highest
    yield text(left + PANEL_WIDTH / 2, top - 8, f"{rows[0]['shape']}, {rows[0]['weights']}")
    for tick in range(highest + 1):
        yield box(left, bottom - tick * unit, PANEL_WIDTH, 1, "#ddd")
        if left == LEFT:
            yield text(left - 6, bottom - tick * unit + 4, f"{tick}x", "end")
    pitch = PANEL_WIDTH / len(rows)
    width = pitch / (len(SERIES) + 1)
    for index, row in enumerate(sorted(rows, key=lambda row: int(row["tokens"]))):
        middle, bars = left + (index + 0.5) * pitch, ratios(row)
        for place, (name, ratio) in enumerate(bars.items()):
            x = middle + (place - len(bars) / 2) * width
            yield box(x, bottom - ratio * unit, width, ratio * unit, SERIES[name][1])
        tokens = int(row["tokens"])
        yield text(middle, bottom + 14, str(tokens) if tokens % 1024 else f"{tokens // 1024}K")
    yield text(left + PANEL_WIDTH / 2, bottom + 28, "tokens")


def draw(rows: list[Row]) -> str:
    rows = [row for row in rows if row[OURS]]
    formats = list(dict.fromkeys(row["weights"] for row in rows))
    shapes = list(dict.fromkeys(row["shape"] for row in rows))
    width = LEFT + max(4, len(shapes)) * (PANEL_WIDTH + GAP_X)
    height = TOP + len(formats) * (PANEL_HEIGHT + GAP_Y) - 20
    parts = [box(0, 0, width, height, "white")]
    parts.append(text(LEFT, 20, "Time on an H100 over moe-mlir's; lower is faster", "start"))
    x = 340
    for name, (label, colour) in SERIES.items():
        if any(row.get(name) for row in rows):
            parts += [box(x, 11, 10, 10, colour), text(x + 14, 20, label, "start")]
            x += 36 + 6 * len(label)
    for line, weights in enumerate(formats):
        own = [row for row in rows if row["weights"] == weights]
        highest = math.ceil(max(max(ratios(row).values()) for row in own))
        for column, shape in enumerate(shapes):
            if panel := [row for row in own if row["shape"] == shape]:
                left, top = column * (PANEL_WIDTH + GAP_X), line * (PANEL_HEIGHT + GAP_Y)
                parts += draw_panel(panel, LEFT + left, TOP + top, highest)
    style = f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {style}>', *parts, "</svg>\n"])


def write_plot(folder: Path) -> None:
    (folder / "h100.svg").write_text(draw(read_csv(folder / "h100.csv")))
