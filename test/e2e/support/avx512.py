"""Runs the AVX-512 and AMX variants on any processor, with their instructions emulated."""

import re
from pathlib import Path

from harness.build import COMPILER, HAS_AMX
from support.tools import require, run

INPUTS = Path(__file__).parents[1] / "Inputs"
_CONSTRAINTS = r', "[^"]*"'
REPLACEMENTS = {
    r"declare .*@llvm\.x86\.(avx512|\w+\.internal).*": "",
    r"@llvm\.x86\.(\w+)\.internal": r"@emulated.\1",
    "x86_amx": "<256 x i32>",
    r"@syscall(?=\(i64 (noundef )?158,)": "@emulated.arch_prctl",
    r"@llvm\.x86\.avx512\w*\.(\w+)[\w.]*": r"@emulated.\1",
    r'asm [\w ]*"[^"]*cpuid[^"]*"' + _CONSTRAINTS + r"(?=\(i32 \d+, )": "@emulated.cpuid",
    r'asm [\w ]*"xgetbv"' + _CONSTRAINTS: "@emulated.xgetbv",
    r'"target-(cpu|features)"="[^"]*"': "",
}


def build_all_variants(recipe, folder):
    """Returns a library that finds AVX-512 and AMX on this processor."""
    source, library = recipe.source_file(folder), folder / "layer.so"
    command = COMPILER, source, *recipe.flags, "--target=cpu"
    if HAS_AMX:
        run(*command, "-o", library)
        return library
    text = run(*command, "--emit=llvm")
    for pattern, replacement in REPLACEMENTS.items():
        text = re.sub(pattern, replacement, text)
    (folder / "layer.ll").write_text(text + (INPUTS / "emulate_avx512.ll").read_text())
    sources = folder / "layer.ll", INPUTS / "emulate_avx512.c"
    flags = "-shared", "-fPIC", "-O1", "-march=x86-64-v3", "-ffp-contract=off"
    run(require("clang-22"), *flags, *sources, "-o", library, timeout=90)
    return library
