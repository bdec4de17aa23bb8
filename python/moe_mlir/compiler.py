"""Runs the compiler in a process of its own, so that a fault of it cannot end the host."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from moe_mlir import cache, cuda, progress
from moe_mlir.description import Description
from moe_mlir.hub import CONFIG, Location, Model
from moe_mlir.manifest import CPU, GPU
from moe_mlir_tools import COMPILER

Source = str | os.PathLike[str] | Mapping[str, Any] | Description
Option = bool | int | str | os.PathLike[str] | None

IR_SUFFIXES = (".mlir", ".mlirbc")
_IMPORT_OPTIONS = ("layer", "routing", "dtype", "f32_router")
_LAYER_INDEX = re.compile(rb"\bmoe\.layer = (\d+) : i64, ")
_DTYPE_NAMES = {"bfloat16": "bf16", "float16": "f16", "float32": "f32"}


class CompileError(RuntimeError):
    """The compiler has refused a layer or an option. The message is its own."""


class Compiled(NamedTuple):
    library: Path
    # The index in its model of the layer that was imported.
    layer: int | None


def compile(
    source: Source,
    *,
    target: str | None = None,
    revision: str | None = None,
    subfolder: str = "",
    token: str | bool | None = None,
    **options: Option,
) -> Path:
    """Returns the path of a layer's library, which lies in the cache beside its header.

    `source` is a model's folder, config.json or Hub id, the dictionary of a config.json, a .mlir
    file or a `Description`. The options are moe-compile's flags: `chunk_size=128` is
    `--chunk-size=128`. The target defaults to the best one present. `load` explains the rest.
    """
    location = Location(revision, subfolder, token)
    found = source if isinstance(source, Mapping | Description) else Model.find(source, location)
    location.check_is_used(found)
    return build(found, target or find_best_target(), options).library


def find_best_target() -> str:
    return CPU if cuda.find_device() is None else GPU


def build(
    source: Model | Mapping[str, Any] | Description,
    target: str,
    options: Mapping[str, Option],
    for_any_layer: bool = False,
) -> Compiled:
    """With `for_any_layer`, layers of one structure share a library, which records no index."""
    options = {name: value for name, value in options.items() if value is not None}
    if reserved := options.keys() & {"emit", "o"}:
        raise TypeError(f"'{reserved.pop()}' is an option of the moe-compile command alone")
    file, layer = None, None
    if isinstance(source, Description):
        ir = source.to_mlir().encode()
    elif isinstance(source, Model) and source.path.suffix in IR_SUFFIXES:
        file, ir = source.path, source.path.read_bytes()
    else:
        ir = _import(source, {name: options.pop(name, None) for name in _IMPORT_OPTIONS})
        if index := _LAYER_INDEX.search(ir):
            layer = int(index[1])
        if for_any_layer:
            ir = _LAYER_INDEX.sub(b"", ir)
    flags = _to_flags({**options, "target": target})

    def make(library: Path) -> None:
        # The input's own name is the one for diagnostics.
        input = file or library.with_suffix(".mlir")
        if not file:
            input.write_bytes(ir)
        _run("moe-compile", [*flags, "-o", str(library), str(input)])

    key = [_identify_compiler(), _identify_ptxas(target), ir, *map(os.fsencode, flags)]
    key += [
        Path(value).read_bytes() for value in map(str, options.values()) if os.path.isfile(value)
    ]
    with progress.show(f"compiling a layer for {target}"):
        return Compiled(cache.find_or_make(key, make), layer)


def _import(model: Model | Mapping[str, Any], options: dict[str, Option]) -> bytes:
    if options["dtype"] is not None:
        # Also as PyTorch and numpy print them.
        name = str(options["dtype"]).removeprefix("torch.")
        options["dtype"] = _DTYPE_NAMES.get(name, name)
    if isinstance(model, Model):
        return _run("moe-import", [*_to_flags(options), str(model.path)])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, CONFIG).write_text(json.dumps(dict(model)))
        return _import(Model(Path(folder)), options)


def _to_flags(options: Mapping[str, Option]) -> list[str]:
    return [
        f"--{name.replace('_', '-')}={str(value).lower() if isinstance(value, bool) else value}"
        for name, value in sorted(options.items())
        if value is not None
    ]


def _run(tool: str, arguments: list[str]) -> bytes:
    result = subprocess.run(
        [tool, *arguments], executable=COMPILER, stdin=subprocess.DEVNULL, capture_output=True
    )
    messages = result.stderr.decode(errors="replace").rstrip()
    if result.returncode < 0:
        raise CompileError(f"{tool} was ended by signal {-result.returncode}\n{messages}")
    if result.returncode:
        raise CompileError(messages)
    if messages:
        print(messages, file=sys.stderr)
    return result.stdout


@functools.cache
def _identify_compiler() -> bytes:
    """Unlike a version number, this also tells builds of unreleased source apart."""
    return cache.hash_file(COMPILER).encode()


def _identify_ptxas(target: str) -> bytes:
    """Changes when the compiler may find another assembler."""
    if target == CPU:
        return b""
    named = os.environ.get("MOE_PTXAS", "")
    homes = [os.environ.get("CUDA_HOME", ""), "/usr/local/cuda"]
    found = map(shutil.which, [named, "ptxas", *(f"{home}/bin/ptxas" for home in homes)])
    return repr([named, *(path and os.path.getsize(path) for path in found)]).encode()
