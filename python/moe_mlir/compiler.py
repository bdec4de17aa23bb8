"""Compiles a layer, or finds its library in the cache."""

import functools
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from moe_mlir import cache, cuda, native, progress, tools
from moe_mlir.description import Description
from moe_mlir.hub import CONFIG, Location, Model
from moe_mlir.manifest import CPU
from moe_mlir.tools import CompileError
from moe_mlir_tools import COMPILER

Source = str | os.PathLike[str] | Mapping[str, Any] | Description
Option = bool | int | str | os.PathLike[str] | None

IR_SUFFIXES = (".mlir", ".mlirbc")
_IMPORT_OPTIONS = (
    *("layer", "routing", "dtype", "f32_router", "experts_only", "family"),
    *("lora_rank", "lora_down_rank", "lora_adapters"),
)
# Lies beside a library in the cache, and says how to compile its source again.
_RECIPE = "recipe.json"
_DTYPE_NAMES = {"bfloat16": "bf16", "float16": "f16", "float32": "f32"}


class Compiled(NamedTuple):
    library: Path
    # The index in its model of an imported layer, if the library does not record it.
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
    device = cuda.find_device()
    return CPU if device is None else cuda.get_target(device)


def build(
    source: Model | Mapping[str, Any] | Description,
    target: str,
    options: Mapping[str, Option],
    for_any_layer: bool = False,
) -> Compiled:
    """With `for_any_layer`, layers of one structure share a library, which records no index."""
    options = dict[str, Option](item for item in options.items() if item[1] is not None)
    if reserved := options.keys() & {"emit", "o"}:
        raise TypeError(f"'{reserved.pop()}' is an option of the moe-compile command alone")
    file, suffix, layer = None, ".mlir", None
    if isinstance(source, Description):
        suffix, text = ".json", source.to_json().encode()
    elif isinstance(source, Model) and source.path.suffix in IR_SUFFIXES:
        file, text = source.path, source.path.read_bytes()
    else:
        import_options = {name: options.pop(name, None) for name in _IMPORT_OPTIONS}
        text, layer = _import(source, import_options, for_any_layer)
    if target.startswith("sm_") and not options.keys() & {"device", "pipeline"}:
        options["device"] = cuda.describe_device(target)
    # The other variants could not be taken, and each costs as much time.
    if target == CPU and os.environ.get("MOE_VARIANT", "").startswith(("amx", "avx")):
        target = os.environ["MOE_VARIANT"]
    flags = _to_flags({**options, "target": target})

    def make(library: Path) -> None:
        # The input's own name is the one for diagnostics.
        source = library.with_suffix(file.suffix if file else suffix)
        source.write_bytes(text)
        tools.run("moe-compile", [*flags, "-o", str(library), str(file or source)])
        # Schedules change no result, and their file may not last.
        kept = {name: value for name, value in options.items() if name != "schedule"}
        recipe = {"source": source.name, "target": target, "options": kept}
        library.with_name(_RECIPE).write_text(json.dumps(recipe, default=os.fspath))

    key = [_identify(COMPILER), text, *map(os.fsencode, flags)]
    if target.startswith("sm_"):
        ptxas = native.ask(CompileError, "moeFindPtxas", os.fsencode(str(options.get("ptxas", ""))))
        key.append(_identify(ptxas) if ptxas else b"")
    key += [
        Path(value).read_bytes() for value in map(str, options.values()) if os.path.isfile(value)
    ]
    with progress.show(f"compiling a layer for {target}"):
        return Compiled(cache.find_or_make(key, make), layer)


def rebuild(library: Path, **options: Option) -> Path | None:
    """Compiles a library's source with further options. Only the cache's own have a source."""
    file = library.with_name(_RECIPE)
    if not cache.holds(library) or not file.exists():
        return None
    recipe = json.loads(file.read_text())
    source = Model(library.with_name(recipe["source"]))
    return build(source, recipe["target"], recipe["options"] | options).library


def _import(
    model: Model | Mapping[str, Any], options: dict[str, Option], for_any_layer: bool
) -> tuple[bytes, int | None]:
    """Returns the IR, and the layer's index if that is left out of it."""
    if options["dtype"] is not None:
        # Also as PyTorch and numpy print them.
        name = str(options["dtype"]).removeprefix("torch.")
        options["dtype"] = _DTYPE_NAMES.get(name, name)
    with tempfile.TemporaryDirectory() as folder:
        if not isinstance(model, Model):
            Path(folder, CONFIG).write_text(json.dumps(dict(model)))
            model = Model(Path(folder))
        index = Path(folder, "index")
        flags = _to_flags({**options, "index_file": index if for_any_layer else None})
        ir = tools.run("moe-import", [*flags, str(model.path)])
        text = index.read_text() if for_any_layer else ""
        return ir, int(text) if text else None


def _to_flags(options: Mapping[str, Option]) -> list[str]:
    return [
        f"--{name.replace('_', '-')}={str(value).lower() if isinstance(value, bool) else value}"
        for name, value in sorted(options.items())
        if value is not None
    ]


@functools.cache
def _identify(program: str | Path) -> bytes:
    """Unlike a version number, this also tells builds of unreleased source apart."""
    return cache.hash_file(program).encode()
