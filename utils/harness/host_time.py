"""Times `forward` on the host, from the loop in host_time.c."""

import ctypes
import functools
import os
import shlex
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

# A burst is too short to fill the driver's queue of launches.
BURST, BURSTS = 10, 51


@functools.cache
def _load_loop() -> Callable[[object, object, object, object, int], float]:
    source = Path(__file__).with_suffix(".c")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "host_time.so")
        compiler = shlex.split(os.environ.get("CC", "cc"))
        subprocess.run([*compiler, "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        loop = ctypes.CDLL(str(library)).time_calls
    loop.argtypes = [ctypes.c_void_p] * 4 + [ctypes.c_int]
    loop.restype = ctypes.c_double
    return loop


def median_seconds(
    forward: object, context: object, even: object, odd: object, wait: Callable[[], None]
) -> float:
    """Takes what `Library.describe_forward` gives, for two calls. Waits after each burst."""
    loop = _load_loop()
    wait()
    times = []
    for _ in range(BURSTS):
        times.append(loop(forward, context, even, odd, BURST))
        wait()
    if min(times) < 0:
        raise RuntimeError("forward failed while its host time was measured")
    return statistics.median(times)
