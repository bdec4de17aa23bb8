"""A host's program whose layers moe-outline-layers has turned into calls, on real devices."""

import ctypes
import hashlib
import shutil
import subprocess
from ctypes import CFUNCTYPE, c_char_p, c_int64, c_size_t, c_void_p

import pytest

from cases import ROOT, TARGETS, assert_close
from moe_mlir import tools

torch = pytest.importorskip("torch")

INPUTS = ROOT / "test/python/Inputs"
# The wheel cannot lower a host. A machine without LLVM takes this folder from one that has it.
LOWERED = ROOT / "build/outlined"
PASSES = [
    "--one-shot-bufferize=bufferize-function-boundaries "
    "function-boundary-type-conversion=identity-layout-map",
    "--buffer-deallocation-pipeline",
    "--convert-bufferization-to-memref",
    "--expand-strided-metadata",
    "--convert-scf-to-cf",
    "--finalize-memref-to-llvm=use-generic-functions",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
]


def lower(host):
    """Returns the object file of a host's IR."""
    file = LOWERED / f"{hashlib.sha256(host + repr(PASSES).encode()).hexdigest()[:16]}.o"
    if shutil.which("mlir-opt-22"):
        for command in (
            ["mlir-opt-22", *PASSES],
            ["mlir-translate-22", "--mlir-to-llvmir"],
            ["llc-22", "--relocation-model=pic", "--filetype=obj"],
        ):
            host = subprocess.check_output(command, input=host)
        LOWERED.mkdir(parents=True, exist_ok=True)
        file.write_bytes(host)
    assert file.exists(), f"run this file's tests where LLVM is, and copy {LOWERED} from there"
    return file


class Host:
    """The linked program, on PyTorch's allocator, which is ordered by stream."""

    def __init__(self, folder, device):
        outline = f"--moe-outline-layers=directory={folder} stream=current_stream on-error=report"
        host = lower(tools.run("moe-opt", [str(INPUTS / "outlined.mlir"), outline]))
        layer, program = folder / "layer0.o", folder / "host.so"
        flags = [f"--target={TARGETS[device]}", "--emit=object", "-o", str(layer)]
        tools.run("moe-compile", [str(folder / "layer0.mlir"), *flags])
        link = ["cc", "-shared", "-fPIC", "-Wl,-Bsymbolic", INPUTS / "outlined.c", host, layer]
        subprocess.run([*link, "-o", program], check=True)

        self.program, self.device = ctypes.CDLL(str(program)), device
        self.buffers, self.errors = {}, []
        self.hooks = {
            "allocate": CFUNCTYPE(c_void_p, c_size_t)(self.allocate),
            "release": CFUNCTYPE(None, c_void_p)(self.buffers.pop),
            "fail": CFUNCTYPE(None, c_char_p)(self.errors.append),
        }
        for name, hook in self.hooks.items():
            c_void_p.in_dll(self.program, name).value = ctypes.cast(hook, c_void_p).value

    def allocate(self, size):
        # These bytes are NaN in every float type.
        buffer = torch.full([size], 255, dtype=torch.uint8, device=self.device)
        self.buffers[buffer.data_ptr()] = buffer
        return buffer.data_ptr()

    def __call__(self, *tensors):
        def describe(tensor):
            fields = [tensor.data_ptr(), tensor.data_ptr(), 0, *tensor.shape, *tensor.stride()]
            return (c_int64 * len(fields))(*fields)

        if self.device == "cuda":
            c_void_p.in_dll(self.program, "stream").value = torch.cuda.current_stream().cuda_stream
        result = (c_int64 * 7)()
        self.program._mlir_ciface_model(result, *map(describe, tensors))
        assert not self.errors
        allocated, aligned, _, rows, columns, *_ = result
        output = self.buffers.pop(allocated)[aligned - allocated :][: 2 * rows * columns]
        assert not self.buffers
        return output.view(torch.bfloat16).view(rows, columns)


def draw(tokens, device):
    """Returns the arguments. The experts keep the columns that route, so no choice is close."""
    x = torch.randn(tokens, 64)
    x[:, :4] = torch.rand(tokens, 4).argsort()
    experts = torch.randn(2, 4, 64, 64) / 8
    experts[:, :, :4] = torch.eye(4, 64)
    return [tensor.to(device, torch.bfloat16) for tensor in (x, torch.eye(4, 64), *experts)]


def compute_reference(x, gate, *layers):
    x, gate = x.cpu().double(), gate.cpu().double()
    for experts in layers:
        logits, ids = (x @ gate.T).topk(2)
        x = torch.einsum("ts,tsnk,tk->tn", logits.softmax(1), experts.cpu().double()[ids], x)
    return x


def test_outlined_calls(device, tmp_path):
    torch.manual_seed(0)
    host = Host(tmp_path, device)
    for tokens in 1, 37, 1000:
        arguments = draw(tokens, device)
        assert_close(host(*arguments), compute_reference(*arguments))
    if device == "cpu":
        return

    # Only what was queued on the host's stream can be in its graph.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        output = host(*arguments)
    for argument, fresh in zip(arguments, draw(1000, device), strict=True):
        argument.copy_(fresh)
    graph.replay()
    assert_close(output, compute_reference(*arguments))
