"""Switches the plugin on, and keeps vLLM from reaching past this machine."""

import os

from harness import gpu

os.environ.update(
    MOE_MLIR_VLLM="1",
    VLLM_NO_USAGE_STATS="1",
    DO_NOT_TRACK="1",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    NCCL_SOCKET_IFNAME="lo",
    VLLM_ENABLE_V1_MULTIPROCESSING="0",
)
os.environ.setdefault("OMP_NUM_THREADS", "2")
if not gpu.has_hopper():
    os.environ.update(VLLM_TARGET_DEVICE="cpu", TORCHDYNAMO_DISABLE="1", MOE_VARIANT="avx2")
