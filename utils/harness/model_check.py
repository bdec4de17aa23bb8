"""Runs a model's library on random weights, and compares it with transformers."""

import gc
import json
import math
from pathlib import Path

import torch

from harness import gpu
from harness.build import CPU
from harness.compare import TOLERANCE, find_wrong_rows
from harness.transformers_block import E8M0_BIAS, load_block, run_block
from moe_mlir.manifest import ALIGNMENT, TensorSpec
from moe_mlir.runtime import Arguments, Library

DTYPES = {
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "f32": torch.float32,
    "i32": torch.int32,
    "f8e4m3": torch.float8_e4m3fn,
    "e8m0": torch.uint8,
    "u8": torch.uint8,
}
# The reference does not round the products' inputs to fp8.
FP8_TOLERANCE = 0.08
# The root mean squares of the random codes.
FP8_RMS, E2M1_RMS, INT4_RMS = 64, 2.9, 4.6


def allocate(dtype: str, shape: tuple[int, ...], device: str) -> torch.Tensor:
    """Returns aligned memory whose floats are NaN."""
    size = math.prod(shape) * DTYPES[dtype].itemsize
    memory = torch.full((size + ALIGNMENT,), 0xFF, dtype=torch.uint8, device=device)
    start = -memory.data_ptr() % ALIGNMENT
    return memory[start : start + size].view(DTYPES[dtype]).view(shape)


def draw_weight(spec: TensorSpec, specs: dict[str, TensorSpec], device: str) -> torch.Tensor:
    """Draws values with which each product keeps the size of its input."""
    weight = allocate(spec.dtype, spec.shape, device)
    if spec.name == "id_table":
        return weight.random_(specs["down"].shape[0])
    if spec.name.endswith("_input_scale"):
        return weight.fill_(0.125)
    if spec.name.endswith("_bias"):
        # The selection bias must not outweigh the scores.
        return weight.normal_(0, 0.01 if spec.name == "gate_bias" else 0.2)
    if spec.name.endswith("_scales"):
        codes = specs[spec.name.removesuffix("_scales")]
        depth = codes.shape[-1] * (2 if codes.dtype == "u8" else 1)
        if spec.dtype == "e8m0":
            middle = E8M0_BIAS - round(math.log2(E2M1_RMS * depth**0.5))
            return weight.random_(middle - 1, middle + 2)
        rms = INT4_RMS if codes.dtype == "u8" else FP8_RMS
        return weight.uniform_(0.5, 1.5).div_(rms * depth**0.5)

    for matrix in weight.view(-1, *spec.shape[-2:]):
        if spec.dtype == "u8":
            matrix.random_(256)
        elif spec.dtype == "f8e4m3":
            matrix.copy_(torch.randn(matrix.shape, device=device).clamp_(-6, 6).mul_(FP8_RMS))
        else:
            matrix.normal_(0, spec.shape[-1] ** -0.5)
    return weight


def call(
    library: Library, weights: list[torch.Tensor], inputs: list[torch.Tensor], device: str
) -> torch.Tensor:
    count = len(inputs[0])
    stream = 0 if device == CPU else torch.cuda.current_stream().cuda_stream
    addresses = [weight.data_ptr() for weight in weights]
    copies = [
        allocate(spec.dtype, spec.shape_for(count), device).copy_(tensor)
        for spec, tensor in zip(library.inputs, inputs, strict=True)
    ]
    output = allocate(library.outputs[0].dtype, library.outputs[0].shape_for(count), device)
    workspace = allocate("u8", (library.workspace_size(count),), device)
    arguments = Arguments(
        num_tokens=count,
        inputs=[copy.data_ptr() for copy in copies],
        weights=addresses,
        outputs=[output.data_ptr()],
        workspace=workspace.data_ptr(),
        workspace_size=len(workspace),
    )
    library.forward(arguments, stream)
    if device != CPU:
        gpu.synchronize()
    return output.float()


def check_model(folder: Path, num_tokens: int) -> tuple[bool, str]:
    """Returns whether the library in `folder` is right, and each batch's worst error."""
    device = CPU if folder.parent.name == CPU else "cuda"
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    gc.collect()
    torch.cuda.empty_cache()
    library = Library(folder / "layer.so")
    specs = {spec.name: spec for spec in library.weights}
    weights = {name: draw_weight(spec, specs, device) for name, spec in specs.items()}

    # Some of these tokens will be too close to a tie.
    inputs = {}
    for spec in library.inputs:
        tensor = allocate(spec.dtype, spec.shape_for(num_tokens * 3 // 2 + 16), device)
        is_ids = spec.name == "input_ids"
        inputs[spec.name] = tensor.random_(len(weights["id_table"])) if is_ids else tensor.normal_()
    config = json.loads((folder / "config.json").read_text())
    layer = json.loads(library.manifest.text)["layer"]
    expected, is_fragile = run_block(load_block(config, layer, weights), inputs)
    sturdy = torch.nonzero(~is_fragile)[:, 0]
    if len(sturdy) < num_tokens:
        return False, f"only {len(sturdy)} of {len(expected)} tokens are far from a tie"

    is_fp8 = any(spec.dtype == "f8e4m3" for spec in specs.values())
    tolerance = FP8_TOLERANCE if is_fp8 else TOLERANCE[library.outputs[0].dtype]
    is_right, reports = True, []
    for count in sorted({1, min(128, num_tokens), num_tokens}):
        batch = sturdy[-count:]
        output = call(library, [*weights.values()], [t[batch] for t in inputs.values()], device)
        wanted = expected[batch]
        worst = ((output - wanted).norm(dim=1) / wanted.norm(dim=1)).max().item()
        if worst <= tolerance:
            reports.append(f"{worst:.4f} at {count}")
        else:
            is_right = False
            wrong = find_wrong_rows(output.cpu().numpy(), wanted.cpu().numpy(), tolerance)
            reports.append(f"at {count}, {wrong}")
    library.close()
    return is_right, f"{'; '.join(reports)} (tolerance {tolerance})"
