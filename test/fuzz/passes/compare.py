"""Takes moe-compile's arguments, and runs the layer on the CPU with those flags and without.

Exits with 1 if the compiler refuses, and with 2 if the results differ or a guard is overwritten.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[3]
sys.path += [str(ROOT / folder) for folder in ("python", "utils", "test/e2e")]

from moe_mlir.runtime import Library  # noqa: E402
from support.instance import Instance  # noqa: E402
from support.memory import DTYPES, HostMemory  # noqa: E402

TOKENS = 11
MAX_ELEMENTS = 1 << 22


def draw(specs):
    random = np.random.default_rng(0)

    def draw_one(spec):
        shape, dtype = spec.shape_for(TOKENS), DTYPES[spec.dtype]
        values = random.integers(0, 8, shape) if dtype.kind in "iu" else random.normal(0, 1, shape)
        return np.asarray(values).astype(dtype)

    return {spec.name: draw_one(spec) for spec in specs}


def run(path):
    """Returns the results' bytes, or nothing for a layer that is too large to run."""
    library = Library(path, num_threads=1)
    specs = [*library.inputs, *library.weights, *library.outputs]
    sizes = [np.prod(spec.shape_for(TOKENS), dtype=float) for spec in specs]
    if max(*sizes, library.workspace_size(TOKENS)) > MAX_ELEMENTS:
        return None
    instance = Instance(library, HostMemory())
    instance.set_weights(draw(library.weights))
    results = instance.run(draw(library.inputs)).values()
    return [np.nan_to_num(result.astype(np.float64)).tobytes() for result in results]


def main(*arguments):
    *flags, source, _, output = arguments
    results = []
    for index, chosen in enumerate([[], flags]):
        library = f"{output}.{index}.so"
        status = subprocess.call(["moe-compile", "--target=cpu", *chosen, source, "-o", library])
        if status:
            return status
        results.append(run(library))
    return 2 if None not in results and results[0] != results[1] else 0


if __name__ == "__main__":
    # Python's own status for an exception would pass for a refusal.
    try:
        status = main(*sys.argv[1:])
    except BaseException as error:
        print(repr(error), file=sys.stderr)
        status = 2
    sys.exit(status)
