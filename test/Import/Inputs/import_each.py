"""Runs moe-import on each `CASE: [flags] {config}` line of a test.

Prints what the tool printed, and then its exit status.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

with tempfile.TemporaryDirectory() as folder:
    for line in Path(sys.argv[1]).read_text(encoding="utf-8").splitlines():
        if not line.startswith("CASE:"):
            continue
        flags, brace, rest = line.removeprefix("CASE:").partition("{")
        Path(folder, "config.json").write_text(brace + rest, encoding="utf-8")
        command = ["moe-import", "config.json", *flags.split()]
        result = subprocess.run(command, cwd=folder, stderr=subprocess.STDOUT, check=False)
        print("exit", result.returncode, flush=True)
