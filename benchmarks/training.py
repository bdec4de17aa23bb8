"""Times forward and backward passes, and what adapters add to a forward pass."""

import argparse
import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import measure
import moe_mlir
from harness import gpu, results
from harness.benchmark_cases import MODELS, Layer
from harness.build import GPU
from moe_mlir.runtime import read_manifest
from moe_mlir.torch.op import TORCH_DTYPES
from weights import Dequantised, Weights, draw_weights

RANK = 16
# Peers round their logits, so a few tokens get other experts. Most rows must still agree.
MEDIAN_TOLERANCE = {"output": 0.015, "x": 0.015}
WEIGHT_TOLERANCE = 0.1
Call = Callable[[Tensor], Tensor]


def load(layer: Layer, weights: Weights, **options: Any) -> Any:
    library = moe_mlir.compile(layer.recipe().source, target=GPU, **options)
    specs = read_manifest(library).weights
    held = {spec.name: weights[spec.name].view(TORCH_DTYPES[spec.dtype]) for spec in specs}
    return moe_mlir.Layer(library, held).module()


def grouped_mm(top_k: int, gate: Tensor, gate_up: Tensor, down: Tensor, x: Tensor) -> Tensor:
    logits, ids = (x @ gate.T).float().topk(top_k)
    experts, order = ids.flatten().sort()
    ends = torch.searchsorted(experts, torch.arange(1, len(gate) + 1, device=x.device)).int()
    gated, up = torch._grouped_mm(x[order // top_k], gate_up.mT, ends).chunk(2, 1)
    rows = torch._grouped_mm(torch.nn.functional.silu(gated) * up, down.mT, ends)
    slots = rows[order.argsort()].view(len(x), top_k, -1)
    return (slots * logits.softmax(1)[..., None]).sum(1).to(x.dtype)


def sonicmoe(top_k: int, gate: Tensor, gate_up: Tensor, down: Tensor, x: Tensor) -> Tensor:
    from sonicmoe import moe_TC_softmax_topk_layer

    matrices = gate_up.permute(1, 2, 0), None, down.permute(1, 2, 0), None
    stream = torch.cuda.current_stream().cuda_stream
    output: Tensor
    output, *_ = moe_TC_softmax_topk_layer(x, gate, *matrices, top_k, stream, concat_layout=True)
    return output


PEERS = {"grouped_mm": torch.compile(grouped_mm, dynamic=False), "sonicmoe": sonicmoe}


def count_kept_bytes(call: Call, x: Tensor) -> int:
    before = torch.cuda.memory_allocated()
    output = call(x)
    return int(torch.cuda.memory_allocated() - before - output.nbytes)


def find_median_error(actual: Tensor, expected: Tensor) -> float:
    return float(
        ((actual - expected).float().norm(dim=-1) / expected.float().norm(dim=-1)).median()
    )


def report(label: str, graphs: dict[str, Any], notes: dict[str, str], profile: bool) -> None:
    for name, seconds in measure.interleaved_seconds(graphs, rest=True).items():
        print(f"{label} {name}: {1e6 * seconds:.1f} us{notes.get(name, '')}", flush=True)
        if profile:
            kernels = results.added_times(measure.kernel_spans(graphs[name]), 1)
            print("   ", " + ".join(f"{kernel[:32]} {us:.1f}" for kernel, us in kernels))


def time_training(layer: Layer, options: argparse.Namespace) -> None:
    """Quantised experts are frozen, and peers get them expanded."""
    weights, shape = draw_weights(layer), layer.model.shape
    names = ["gate", "gate_up", "down"]
    trained = names if layer.weights == "bf16" else names[:1]
    module = load(layer, weights).unfreeze(*trained)
    operands = [getattr(module, name) for name in trained]
    for name in names[len(trained) :]:
        matrices = Dequantised(layer, weights, name)
        operands.append(torch.stack([matrices[e].bfloat16() for e in range(shape.experts)]))
    calls: dict[str, Call] = {results.OURS: module}
    calls |= {
        name: functools.partial(PEERS[name], shape.top_k, *operands) for name in options.peers
    }

    def step(call: Call, x: Tensor, seed: Tensor) -> dict[str, Tensor]:
        output = call(x)
        gradients = torch.autograd.grad(output, [x, *operands[: len(trained)]], seed)
        return dict(zip(["output", "x", *trained], [output.detach(), *gradients], strict=True))

    for tokens in options.tokens:
        label = f"{layer.weights} {layer.model.name} {tokens}"
        x, seed = torch.randn(2, tokens, shape.hidden, dtype=torch.bfloat16, device="cuda")
        x = x.detach().requires_grad_()
        graphs, found, notes = {}, {}, {}
        for name, call in calls.items():
            graphs[name], found[name] = measure.capture(functools.partial(step, call, x, seed))
            graphs[name].replay()
            notes[name] = f", keeps {count_kept_bytes(call, x) / 2**20:.1f} MiB"
            for key, tensor in found[name].items():
                error = find_median_error(tensor, found[results.OURS][key])
                if not error <= MEDIAN_TOLERANCE.get(key, WEIGHT_TOLERANCE):
                    notes[name] += f", but DIFFERS by {error:.3g} in {key}"
        report(label, graphs, notes, options.profile)


def time_adapters(layer: Layer, options: argparse.Namespace) -> None:
    weights, shape = draw_weights(layer), layer.model.shape
    modules = {0: load(layer, weights)}
    sizes = {
        "gate_up": (shape.hidden, 2 * shape.intermediate),
        "down": (shape.intermediate, shape.hidden),
    }
    for count in options.adapters:
        factors = {}
        for name, (inputs, outputs) in sizes.items():
            for factor, matrix in ("a", (count * RANK, inputs)), ("b", (outputs, count * RANK)):
                drawn = torch.randn(shape.experts, *matrix, dtype=torch.bfloat16, device="cuda")
                factors[f"{name}_lora_{factor}"] = drawn * matrix[1] ** -0.5
        flags = {"lora_rank": RANK, "lora_down_rank": RANK, "lora_adapters": count * (count > 1)}
        modules[count] = load(layer, weights | factors, **flags)

    for tokens in options.tokens:
        x = torch.randn(tokens, shape.hidden, dtype=torch.bfloat16, device="cuda")
        graphs, operands = {}, {}
        for count, module in modules.items():
            ids = torch.arange(tokens, dtype=torch.int32, device="cuda") * count // tokens
            operands[count] = (x, ids) if count > 1 else (x,)
            graphs[f"{count} adapters"], _ = measure.capture(
                functools.partial(module, *operands[count])
            )
        report(f"{layer.weights} {layer.model.name} {tokens}", graphs, {}, options.profile)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["qwen3", "olmoe"])
    parser.add_argument("--weights", nargs="+", choices=["bf16", "mxfp4", "int4"], default=["bf16"])
    parser.add_argument("--tokens", nargs="+", type=int, default=[8192, 32768])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=["grouped_mm"])
    parser.add_argument(
        "--adapters", nargs="+", type=int, help="time forward passes with so many adapters"
    )
    parser.add_argument("--profile", action="store_true", help="print each kernel's share")
    options = parser.parse_args()
    if not gpu.has_hopper():
        sys.exit("needs a GPU of compute capability 9.0")
    torch.manual_seed(0)
    # A graph cannot wait for gradients' nodes that were made on the default stream.
    torch.cuda.set_stream(torch.cuda.Stream())
    for model in options.models:
        for weights in options.weights:
            layer = Layer(MODELS[model], weights, "whole")
            (time_adapters if options.adapters else time_training)(layer, options)


if __name__ == "__main__":
    main()
