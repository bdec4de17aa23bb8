"""What the tests and the benchmarks share.

A script finds it beside itself: benchmarks/harness is a link to this folder.
"""

import sys
from pathlib import Path

# For its binding of emitted libraries, the package need not be installed.
sys.path.append(str(Path(__file__).resolve().parents[2] / "python"))
