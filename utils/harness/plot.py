"""The benchmark's plot: the best peer's time over moe-mlir's."""

import math
from collections.abc import Iterator
from html import escape
from pathlib import Path

from harness.benchmark_cases import PEERS
from harness.results import OURS, Row, family, find_best_peer, read_csv

COLOURS = ["#e69f00", "#009e73", "#8c8c8c", "#d55e00", "#cc79a7", "#7a5c2e"]
SERIES = {OURS: ("moe-mlir", "#0b6bcb")} | {
    name: (peer.label, colour) for (name, peer), colour in zip(PEERS.items(), COLOURS, strict=True)
}
LEFT, TOP = 40, 72
PANEL_WIDTH, PANEL_HEIGHT = 216, 130
GAP_X, GAP_Y = 12, 60


def text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect {place} fill="{colour}"/>'


def ratios(row: Row) -> dict[str, float]:
    best = find_best_peer(row)
    return {OURS: 1.0} | dict([best] if best else [])


def draw_panel(rows: list[Row], left: int, top: int, highest: float) -> Iterator[str]:
    bottom, unit = top + PANEL_HEIGHT, PANEL_HEIGHT / highest
    yield text(left + PANEL_WIDTH / 2, top - 8, f"{rows[0]['shape']}, {rows[0]['weights']}")
    for tick in (half / 2 for half in range(int(2 * highest) + 1)):
        yield box(left, bottom - tick * unit, PANEL_WIDTH, 1, "#ddd")
        if left == LEFT:
            yield text(left - 6, bottom - tick * unit + 4, f"{tick:g}x", "end")
    pitch = PANEL_WIDTH / len(rows)
    width = pitch / 3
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
    lines: dict[str, dict[tuple[str, str], list[Row]]] = {}
    for row in rows:
        panels = lines.setdefault(family(row["weights"]), {})
        panels.setdefault((row["weights"], row["shape"]), []).append(row)
    width = LEFT + max([4, *map(len, lines.values())]) * (PANEL_WIDTH + GAP_X)
    height = TOP + len(lines) * (PANEL_HEIGHT + GAP_Y) - 20
    parts = [box(0, 0, width, height, "white")]
    title = "The best peer's time on an H100 over moe-mlir's; lower is faster"
    parts.append(text(LEFT, 18, title, "start"))
    x = LEFT
    for name, (label, colour) in SERIES.items():
        if any(name in ratios(row) for row in rows):
            parts += [box(x, 27, 10, 10, colour), text(x + 14, 36, label, "start")]
            x += 36 + 6 * len(label)
    for line, panels in enumerate(lines.values()):
        most = max(max(ratios(row).values()) for panel in panels.values() for row in panel)
        for column, panel in enumerate(panels.values()):
            left, top = column * (PANEL_WIDTH + GAP_X), line * (PANEL_HEIGHT + GAP_Y)
            parts += draw_panel(panel, LEFT + left, TOP + top, math.ceil(2 * most) / 2)
    style = f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {style}>', *parts, "</svg>\n"])


def write_plot(folder: Path) -> None:
    (folder / "h100.svg").write_text(draw(read_csv(folder / "h100.csv")))
