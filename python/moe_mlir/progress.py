"""Tells of work that keeps the user waiting."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator

QUIET_SECONDS = 1.0
# Between two reports on a terminal, and in a log.
TERMINAL_SECONDS = 0.5
LOG_SECONDS = 10.0


class Task:
    def __init__(self, label: str) -> None:
        self.label = label
        # May change as the work goes on.
        self.detail = ""


@contextlib.contextmanager
def show(label: str) -> Iterator[Task]:
    """Reports on standard error once the block has taken a second."""
    task = Task(label)
    stream = sys.stderr
    if os.environ.get("MOE_MLIR_PROGRESS") == "0" or stream is None:
        yield task
        return
    start = time.monotonic()
    finished = threading.Event()

    def report() -> None:
        is_terminal = stream.isatty()

        def write(end: str) -> None:
            line = f"moe-mlir: {task.label}{task.detail} ({time.monotonic() - start:.0f} s)"
            stream.write(f"\r{line}\033[K{end}" if is_terminal else f"{line}\n")
            stream.flush()

        if finished.wait(QUIET_SECONDS):
            return
        write("")
        while not finished.wait(TERMINAL_SECONDS if is_terminal else LOG_SECONDS):
            write("")
        if is_terminal:
            write("\n")

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        yield task
    finally:
        finished.set()
        reporter.join()
