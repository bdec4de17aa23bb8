"""Compares results row by row, and says in few words where they differ."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# The largest relative error of a row. Right results land near a quarter of it.
TOLERANCE = {"bf16": 0.015, "f16": 0.002, "f32": 1e-5}


def describe_runs(mask: NDArray[Any], limit: int = 8) -> str:
    """Describes where a vector is true, as in `5 of 64 (0-3, 9)`."""
    edges = np.flatnonzero(np.diff(mask.astype(np.int8), prepend=0, append=0)).reshape(-1, 2)
    runs = [f"{start}" if end == start + 1 else f"{start}-{end - 1}" for start, end in edges]
    shown = runs if len(runs) <= limit else [*runs[: limit - 1], "...", runs[-1]]
    return f"{np.count_nonzero(mask)} of {len(mask)} ({', '.join(shown)})"


def find_wrong_rows(
    actual: NDArray[Any], expected: NDArray[Any], tolerance: float, least_norm: float = 0
) -> str | None:
    """Describes the rows that miss |actual - expected| <= tolerance * |expected|, if any.

    A row whose norm is below `least_norm` counts as having that norm.
    """
    if actual.shape != expected.shape:
        return f"the shape is {actual.shape}, not {expected.shape}"
    actual = actual.astype(np.float64)
    difference = np.abs(actual - expected)
    errors = np.linalg.norm(difference, axis=1)
    norms = np.maximum(np.linalg.norm(expected, axis=1), least_norm)
    wrong = ~(errors <= tolerance * norms)
    if not wrong.any():
        return None

    # A column is to blame if it has several times its share of a wrong row's allowance.
    allowance = 3 * tolerance * norms[wrong, None] / np.sqrt(actual.shape[1])
    columns = ~(difference[wrong] <= allowance).all(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        relative = np.where(wrong, errors / norms, 0)
    row = int(np.argmax(relative))
    column = int(np.argmax(difference[row]))
    return (
        f"wrong rows {describe_runs(wrong)}, columns {describe_runs(columns)}; "
        f"{np.isnan(actual).sum()} NaN, {(actual[wrong] == 0).sum()} zeros; "
        f"worst error {relative[row]:.3g} > {tolerance}, median {np.median(relative[wrong]):.3g}; "
        f"[{row}, {column}] is {actual[row, column]:.5g}, not {expected[row, column]:.5g}"
    )


def find_different_bits(actual: NDArray[Any], expected: NDArray[Any]) -> str | None:
    """Describes the elements whose bits differ, if any."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"got {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
    actual, expected = np.atleast_2d(actual, expected)
    bits = f"u{actual.itemsize}"
    different = actual.view(bits) != expected.view(bits)
    if not different.any():
        return None
    row, column = np.argwhere(different)[0]
    return (
        f"{different.sum()} elements differ, in rows {describe_runs(different.any(axis=1))}, "
        f"columns {describe_runs(different.any(axis=0))}; "
        f"[{row}, {column}] is {actual[row, column]}, not {expected[row, column]}"
    )
