"""Runs the compiler in a process of its own, so that a fault of it cannot end the host."""

import subprocess
import sys

from moe_mlir_tools import COMPILER


class CompileError(RuntimeError):
    """The compiler has refused a layer or an option. The message is its own."""


def run(tool: str, arguments: list[str], input: bytes = b"") -> bytes:
    result = subprocess.run(
        [tool, *arguments], executable=COMPILER, input=input, capture_output=True
    )
    messages = result.stderr.decode(errors="replace").rstrip()
    if result.returncode < 0:
        raise CompileError(f"{tool} was ended by signal {-result.returncode}\n{messages}")
    if result.returncode:
        raise CompileError(messages)
    if messages:
        print(messages, file=sys.stderr)
    return result.stdout
