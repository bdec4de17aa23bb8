"""utils/fit-cost-model, on times that the cost model itself gives with other constants."""

import csv
import runpy
import subprocess
import sys

import pytest

from harness.benchmark_cases import MODELS, Layer
from harness.build import ROOT

SCRIPT = ROOT / "utils/fit-cost-model"


def test_the_fit_finds_a_changed_constant(tmp_path):
    explain = runpy.run_path(SCRIPT)["explain"]
    layer = Layer(MODELS["mixtral"])
    candidates, _ = explain(layer, "gather-overhead=0.25")
    rows = [
        {"routing": "uniform", "tokens": tokens}
        | {name: 7 + candidate.estimates[tokens] for name, candidate in candidates.items()}
        for tokens in (1, 64, 1024, 16384)
    ]
    with (tmp_path / "times.csv").open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)

    command = [sys.executable, SCRIPT, "fit", tmp_path / "times.csv", "--shapes", "mixtral"]
    device = subprocess.check_output(command, text=True).strip()
    assert explain(layer, "")[1]["gather-overhead"] < 0.1
    assert explain(layer, device)[1]["gather-overhead"] == pytest.approx(0.25, rel=0.15)
