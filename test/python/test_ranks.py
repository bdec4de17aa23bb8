"""Sharded layers in torch.distributed groups. The ranks share one GPU, and fill one cache."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import moe_mlir
from cases import ROOT, Case

pytest.importorskip("torch")

# The CPU's ranks may have to share one core with other cases.
TIMEOUT_SECONDS = {"cpu": 200, "cuda": 80}


def run_ranks(count, device, folder):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    shared = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": str(count),
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        **({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}),
    }
    logs = [folder / f"rank{rank}.log" for rank in range(count)]
    command = [sys.executable, "-X", "faulthandler", Path(__file__).with_name("rank.py")]
    ranks = []
    for rank, log in enumerate(logs):
        # NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
        own = {"RANK": str(rank), "LOCAL_RANK": "0", "NCCL_HOSTID": f"rank-{rank}"}
        own["PYTHONPATH"] = os.pathsep.join(sys.path)
        with log.open("w") as file:
            ranks.append(
                subprocess.Popen(command, cwd=ROOT, env=shared | own, stdout=file, stderr=file)
            )
    deadline = time.monotonic() + TIMEOUT_SECONDS[device]
    while time.monotonic() < deadline:
        codes = [process.poll() for process in ranks]
        if any(codes) or None not in codes:
            break
        time.sleep(0.1)
    for process in ranks:
        # A rank that still waits prints where.
        process.send_signal(signal.SIGABRT)
        process.wait()
    report = "\n".join(f"{log.name}:\n{log.read_text()[-2500:]}" for log in logs)
    assert codes == [0] * count, report
    assert all("checked" in log.read_text() for log in logs), report


def test_two_ranks(device, tmp_path):
    run_ranks(2, device, tmp_path)


def test_without_a_group(device):
    with pytest.raises(ValueError, match=r"needs 2 ranks: call .*init_process_group"):
        moe_mlir.load(Case("deepseek_v3").folder, device=device, tp=2)


def test_four_ranks(cuda, tmp_path):
    """With tp and ep both above 1, the GPU needs a communicator for each."""
    run_ranks(4, cuda, tmp_path)
