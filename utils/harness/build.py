"""Compiles layers on demand, and finds them again where there is no compiler."""

import ctypes
import fcntl
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# A packed suite has the repository's layout, so these hold there too.
ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
COMPILER = BUILD / "bin/moe-compile"
RUNNER = BUILD / "bin/moe-run"
# The native module of moe_mlir, through which it opens a library.
LOADER = BUILD / "python/libMoeLoader.so"
LIBRARIES = BUILD / "libraries"

CPU = "cpu"
_CPU_INFO = Path("/proc/cpuinfo").read_text()
HAS_AVX512_BF16 = "avx512_bf16" in _CPU_INFO
# Linux must also grant the tiles, through arch_prctl.
HAS_AMX = "amx_bf16" in _CPU_INFO and ctypes.CDLL(None).syscall(158, 0x1023, 18) == 0
HOPPER = "sm_90a"
# An earlier GPU's code runs on Hopper through its PTX.
GPU = os.environ.get("MOE_TEST_GPU", HOPPER)
HAS_FP8_UNIT = GPU in (HOPPER, "sm_89")


def _find_cpu_variant() -> str:
    """The one that a library with all variants takes here."""
    if HAS_AMX:
        return "amx"
    if HAS_AVX512_BF16 and "GenuineIntel" not in _CPU_INFO:
        return "avx512_bf16"
    return "avx512" if "avx512vl" in _CPU_INFO else "avx2"


class CompileError(Exception):
    pass


@dataclass(frozen=True)
class Recipe:
    """How to compile one library. The source is a file, MLIR, or what a config.json holds."""

    name: str
    source: Path | str | dict[str, Any]
    flags: tuple[str, ...] = ()
    # The ranges of each matmul, as a schedule file has them.
    schedules: dict[str, list[dict[str, Any]]] | None = None

    def library(self, target: str, libraries: Path = LIBRARIES) -> Path:
        """Returns the library's path, after compiling it if it is out of date."""
        library = libraries / target / self.name / "layer.so"
        if COMPILER.exists():
            library.parent.mkdir(parents=True, exist_ok=True)
            with (library.parent / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                self._update(target, library)
        elif not library.parent.exists():
            raise CompileError(f"{self.name} was not packed, and there is no {COMPILER}")
        elif not library.exists():
            raise CompileError(f"{self.name} did not compile when it was packed")
        return library

    def chosen_schedules(self, libraries: Path = LIBRARIES) -> dict[str, list[dict[str, Any]]]:
        """The ranges of each matmul on the GPU. They are kept beside the library."""
        file = libraries / GPU / self.name / "chosen.json"
        if COMPILER.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            self._update(GPU, file, "--emit=schedule")
        return dict(json.loads(file.read_text())["matmuls"])

    def schedule_changes(self) -> set[int]:
        """The token counts after which any matmul takes another schedule."""
        return {r["max_tokens"] for ranges in self.chosen_schedules().values() for r in ranges[:-1]}

    def source_file(self, folder: Path) -> Path:
        """Returns the file to compile, which is written to `folder` if there is none."""
        if isinstance(self.source, Path):
            return self.source
        if isinstance(self.source, str):
            return _write_if_changed(folder / "layer.mlir", self.source)
        return _write_if_changed(folder / "config.json", json.dumps(self.source, indent=2))

    def _update(self, target: str, output: Path, *flags: str) -> None:
        inputs = [self.source_file(output.parent)]
        # The other variants would only cost time.
        own = _find_cpu_variant() if target == CPU else target
        command = [str(COMPILER), str(inputs[0]), f"--target={own}", *self.flags]
        if target == GPU != HOPPER:
            command.append("--ptxas=none")
        if self.schedules and target == HOPPER:
            text = json.dumps({"format_version": 1, "matmuls": self.schedules})
            inputs.append(_write_if_changed(output.parent / "schedule.json", text))
            command.append(f"--schedule={inputs[-1]}")
        stamp = _write_if_changed(output.parent / "command.json", json.dumps(command))
        if is_newer(output, COMPILER, *inputs, stamp):
            return
        output.unlink(missing_ok=True)
        result = subprocess.run([*command, *flags, "-o", output], capture_output=True, text=True)
        if result.returncode != 0:
            raise CompileError(
                f"moe-compile exited with {result.returncode} on {self.name}:\n"
                + result.stderr[:2000]
            )


def is_newer(output: Path, *inputs: Path) -> bool:
    return output.exists() and all(output.stat().st_mtime >= i.stat().st_mtime for i in inputs)


def _write_if_changed(path: Path, text: str) -> Path:
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
    return path
