"""Draws h100.svg from h100.csv. Needs only Python."""

import argparse
import sys
from pathlib import Path

from harness.plot import write_plot

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent / "results")
    try:
        write_plot(parser.parse_args().folder)
    except OSError as error:
        sys.exit(f"plot: {error}")
