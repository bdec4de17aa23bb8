"""What every framework's autograd needs of a layer: its two calls, and how they fit."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from moe_mlir import compiler
from moe_mlir.runtime import BACKWARD, lease_holders, read_manifest
from moe_mlir.tools import CompileError

T = TypeVar("T")

_PREFIX = "grad_"


class Training(NamedTuple):
    """The calls of a training step. An *operand* is an input or a weight, in that order."""

    forward: str

    @property
    def backward(self) -> str:
        return self.forward + BACKWARD

    def keep(self, operands: Sequence[T], outputs: Sequence[T]) -> list[T]:
        """Picks, from a forward call's tensors, what the backward call takes of them."""
        first, second = read_manifest(self.forward), read_manifest(self.backward)
        specs = first.inputs + first.weights + first.outputs
        by_name = {spec.name: t for spec, t in zip(specs, (*operands, *outputs), strict=True)}
        return [by_name[s.name] for s in second.inputs + second.weights if s.name in by_name]

    def bind(self, gradients: Sequence[T], kept: Sequence[T]) -> tuple[list[T], list[T]]:
        """Returns the backward call's inputs and weights, given a gradient for each result."""
        names = [spec.name for spec in read_manifest(self.backward).inputs]
        outputs = read_manifest(self.forward).outputs
        seeds = [g for s, g in zip(outputs, gradients, strict=False) if _PREFIX + s.name in names]
        count = len(names) - len(seeds)
        return [*seeds, *kept[:count]], list(kept[count:])

    def scatter(self, results: Sequence[T]) -> list[T | None]:
        """Returns each operand's gradient among the backward call's results, if it has one."""
        first = read_manifest(self.forward)
        by_name = dict(zip(first.gradients, results, strict=True))
        return [by_name.get(spec.name) for spec in first.inputs + first.weights]


@functools.cache
def differentiate(library: str, is_wanted: tuple[bool, ...]) -> Training | str:
    """Returns the calls for these operands' gradients, or else the reason why there are none."""
    manifest = read_manifest(library)
    specs = manifest.inputs + manifest.weights
    names = [spec.name for spec, wanted in zip(specs, is_wanted, strict=True) if wanted]
    if library.endswith(BACKWARD):
        return "moe_mlir gives no gradients of gradients"
    if names and set(names) <= set(manifest.gradients):
        return Training(library)
    refusal = f"moe_mlir has no gradient for {', '.join(names)}"
    try:
        path = compiler.rebuild(Path(library), gradients=",".join(names))
    except CompileError as error:
        return f"{refusal}: {error}"
    if path is None:
        return f"{refusal}: the library comes without its source, so compile it with --gradients"
    lease_holders[str(path)] = library
    return Training(str(path))
