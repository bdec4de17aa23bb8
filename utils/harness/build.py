"""Compiles layers on demand, and finds them again where there is no compiler."""

import fcntl
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.shapes import SHAPES

# A packed suite has the repository's layout, so these hold there too.
ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
COMPILER = BUILD / "bin/moe-compile"
RUNNER = BUILD / "bin/moe-run"
LIBRARIES = BUILD / "libraries"

CPU = "cpu"
GPU = "sm_90a"


class CompileError(Exception):
    pass


class NotPackedError(Exception):
    pass


@dataclass(frozen=True)
class Recipe:
    """How to compile one library. The source is a file, MLIR, or what a config.json holds."""

    name: str
    source: Path | str | dict[str, Any]
    flags: tuple[str, ...] = ()

    def library(self, target: str, libraries: Path = LIBRARIES) -> Path:
        """Returns the library's path, after compiling it if it is out of date."""
        library = libraries / target / self.name / "layer.so"
        if COMPILER.exists():
            library.parent.mkdir(parents=True, exist_ok=True)
            with (library.parent / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                self._update(target, library)
        elif not library.parent.exists():
            raise NotPackedError(f"{self.name} was not packed, and there is no {COMPILER}")
        elif not library.exists():
            raise CompileError(f"{self.name} did not compile when it was packed")
        return library

    def source_file(self, folder: Path) -> Path:
        """Returns the file to compile, which is written to `folder` if there is none."""
        if isinstance(self.source, Path):
            return self.source
        if isinstance(self.source, str):
            return _write_if_changed(folder / "layer.mlir", self.source)
        return _write_if_changed(folder / "config.json", json.dumps(self.source, indent=2))

    def _update(self, target: str, library: Path) -> None:
        source = self.source_file(library.parent)
        command = [str(COMPILER), str(source), f"--target={target}", *self.flags]
        stamp = _write_if_changed(library.parent / "command.json", json.dumps(command))
        if is_newer(library, COMPILER, source, stamp):
            return
        library.unlink(missing_ok=True)
        result = subprocess.run([*command, "-o", library], capture_output=True, text=True)
        if result.returncode != 0:
            raise CompileError(
                f"moe-compile exited with {result.returncode} on {self.name}:\n"
                + result.stderr[:2000]
            )


def is_newer(output: Path, *inputs: Path) -> bool:
    return output.exists() and all(output.stat().st_mtime >= i.stat().st_mtime for i in inputs)


def benchmark_recipe(shape: str) -> Recipe:
    return Recipe(f"benchmark_{shape}", SHAPES[shape].config(), ("--routing=logits",))


def limited_benchmark_recipe() -> Recipe:
    flags = ("--routing=logits", "--workspace-limit=512MiB")
    return Recipe("benchmark_qwen3_in_512_mib", SHAPES["qwen3"].config(), flags)


def _write_if_changed(path: Path, text: str) -> Path:
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
    return path
