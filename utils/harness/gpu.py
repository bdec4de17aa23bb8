"""Finds the GPU, and waits for it without trusting its kernels to end."""

import functools
import shutil
import subprocess
import time

HANG_SECONDS = 10


@functools.cache
def has_hopper() -> bool:
    """Whether the first GPU has compute capability 9.0."""
    if not shutil.which("nvidia-smi"):
        return False
    query = ["nvidia-smi", "--id=0", "--query-gpu=compute_cap", "--format=csv,noheader"]
    return subprocess.run(query, capture_output=True, text=True).stdout.strip() == "9.0"


def synchronize() -> None:
    """Waits for PyTorch's current stream. Raises if a kernel faults or hangs."""
    import torch

    deadline = time.monotonic() + HANG_SECONDS
    while not torch.cuda.current_stream().query():
        if time.monotonic() > deadline:
            raise TimeoutError(f"a kernel still runs after {HANG_SECONDS} s")
        time.sleep(1e-4)
