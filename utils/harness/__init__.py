"""What the end-to-end tests and the benchmark share."""

import sys
from pathlib import Path

# For its binding of emitted libraries, the package need not be installed.
sys.path.append(str(Path(__file__).resolve().parents[2] / "python"))
