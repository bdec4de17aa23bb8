"""Finds the few files of vLLM that the benchmark's peer needs."""

import fnmatch
import importlib.util
import shutil
import zipfile
from pathlib import Path

from harness.build import BUILD

# Where they are in a packed suite.
PACKED = BUILD / "vllm"
FOLDER = "vllm/model_executor/layers/fused_moe"
NEEDED = ["fused_moe.py", "utils.py", "configs/*NVIDIA_H[12]00*.json"]


def extract(wheel: Path, target: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        names = [
            name for p in NEEDED for name in fnmatch.filter(archive.namelist(), f"{FOLDER}/{p}")
        ]
        if f"{FOLDER}/{NEEDED[0]}" not in names:
            raise ValueError(f"{wheel} has no {FOLDER}/{NEEDED[0]}")
        shutil.rmtree(target, ignore_errors=True)
        archive.extractall(target, names)


def find() -> Path | None:
    """The folder of fused_moe.py: a packed one, or that of an installed vLLM."""
    roots = [PACKED]
    if (package := importlib.util.find_spec("vllm")) and package.origin:
        roots.append(Path(package.origin).parents[1])
    return next((root / FOLDER for root in roots if (root / FOLDER / NEEDED[0]).exists()), None)
