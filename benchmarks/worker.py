"""A process for work on the GPU, which a kernel's fault leaves unusable."""

import contextlib
import multiprocessing
import os
import sys
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

from harness import gpu


class FaultError(Exception):
    """Has the name of the implementation that ran, and the error."""


def check_device(name: str) -> None:
    try:
        gpu.synchronize()
    except (RuntimeError, TimeoutError) as error:
        raise FaultError(name, str(error)[:500]) from None


def _start() -> None:
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]


class Worker(ProcessPoolExecutor):
    def __init__(self) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"), _start)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Skips the peers' exit handlers, which are slow and may wait for a kernel that hangs."""
        with contextlib.suppress(BrokenExecutor):
            self.submit(os._exit, 0).exception()
        super().shutdown(wait, cancel_futures=cancel_futures)
