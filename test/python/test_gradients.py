"""The compiler's gradients of generated layers, against autograd on a float32 reference."""

import dataclasses
import os

import numpy as np
import pytest

import moe_mlir
from cases import assert_gradient_close, to_torch
from harness.build import CPU, GPU
from harness.compare import TOLERANCE
from moe_mlir.runtime import read_manifest
from support.blocks import E4M3_TOLERANCE, Block
from support.formats import Format
from support.generator import generate

torch = pytest.importorskip("torch")

import differentiable  # noqa: E402
from moe_mlir.torch.op import TORCH_DTYPES  # noqa: E402

DEFAULT_SEEDS = {"cpu": "0-5", "cuda": "0-23"}


def list_seeds(device):
    first, _, last = os.environ.get("MOE_GRADIENT_SEEDS", DEFAULT_SEEDS[device]).partition("-")
    return range(int(first), int(last or first) + 1)


class Subject:
    """A block with random weights and inputs, of which all that can have a gradient."""

    def __init__(self, block, device, folder, num_tokens, seed=0, **options):
        self.block, self.device = block, device
        layer, random = block.layer("layer"), np.random.default_rng(seed)
        (folder / "layer.mlir").write_text(layer.recipe.source)
        target = GPU if device == "cuda" else CPU
        library = moe_mlir.compile(folder / "layer.mlir", target=target, **options)
        weights = layer.draw_weights(random)
        self.inputs = layer.draw_inputs(random, read_manifest(library).inputs, weights, num_tokens)
        self.arrays = self.inputs | weights
        specs = read_manifest(library).weights
        held = {
            s.name: to_torch(weights[s.name], device).view(TORCH_DTYPES[s.dtype]) for s in specs
        }
        self.layer = moe_mlir.Layer(library, held)
        self.seed = to_torch(random.normal(size=(num_tokens, block.hidden)), "cpu")
        self.seed = self.seed.to(to_torch(self.inputs["hidden_states"], "cpu").dtype)

        frozen = {"gate_bias"}
        for product in block.products().values():
            frozen |= {n for n in product.tensors() if product.format and not n.endswith("_bias")}
        self.names = [n for n, a in self.arrays.items() if a.dtype.kind != "i" and n not in frozen]

    def run(self, names):
        """Returns the output, and the gradients of `names`."""
        inputs = {name: to_torch(array, self.device) for name, array in self.inputs.items()}
        module = self.layer.module().unfreeze(*(name for name in names if name not in inputs))
        tensors = [
            (inputs[n] if n in inputs else getattr(module, n)).requires_grad_() for n in names
        ]
        output = module(**inputs)
        gradients = torch.autograd.grad(output, tensors, self.seed.to(self.device)) if names else ()
        return output.detach(), dict(zip(names, gradients, strict=True))

    def check(self, names=None):
        tensors = {n: to_torch(self.arrays[n], "cpu").float().requires_grad_() for n in self.names}
        differentiable.compute(self.block, self.arrays, tensors).backward(self.seed.float())
        output, gradients = self.run(names or self.names)
        assert torch.equal(output, self.run([])[0]), "training changes the output's bits"
        tolerance = E4M3_TOLERANCE if self.block.has_e4m3 else TOLERANCE[self.block.dtype]
        # One that is zero in truth, as a renormalised top 1's, holds only what rounding leaves.
        noise = TOLERANCE["f32"] * self.seed.float().norm()
        for name, gradient in gradients.items():
            if (
                max(gradient.float().norm(), tensors[name].grad.norm()) > noise
                or gradient.isnan().any()
            ):
                assert_gradient_close(name, gradient, tensors[name].grad, tolerance)
        return gradients


def check_seed(seed, device, folder):
    sample = generate(seed, CPU if device == "cpu" else GPU)
    options = {"chunk_size": sample.layout.chunk_size, "micro_batches": sample.layout.micro_batches}
    options["recompute"] = seed % 4 == 3 or None
    subject = Subject(sample.block, device, folder, sample.token_counts[-1], seed, **options)
    # Every other layer leaves out some.
    names = [
        n
        for n in subject.names
        if seed % 2 == 0 or np.random.default_rng(list(n.encode())).random() < 0.6
    ]
    subject.check(names)


@pytest.mark.parametrize("seed", list_seeds("cpu"))
def test_generated_layer(seed, tmp_path):
    check_seed(seed, "cpu", tmp_path)


@pytest.mark.parametrize("seed", list_seeds("cuda"))
def test_generated_layer_on_the_gpu(seed, cuda, tmp_path):
    check_seed(seed, cuda, tmp_path)


FROZEN = [Format("e2m1", 1, 32), Format("int4", 1, 128), Format("e4m3", 128, 128)]


@pytest.mark.parametrize("format", FROZEN, ids=lambda format: format.encoding)
def test_through_frozen_experts(format, device, tmp_path):
    block = Block(hidden=384, width=256, shared_width=0, format=format)
    Subject(block, device, tmp_path, 700 if device == "cuda" else 40).check()


@pytest.mark.parametrize("chunk_size", [None, 100])
def test_empty_experts_and_repeated_runs(chunk_size, device, tmp_path):
    block = Block(hidden=264, width=136, experts=7, top_k=3, routing="ids", bias=True)
    subject = Subject(block, device, tmp_path, 333, chunk_size=chunk_size)
    ids = subject.inputs["topk_ids"]
    ids[ids == 0], ids[ids == 3], ids[ids == 6] = -1, 2, block.experts
    gradients = subject.check()
    for name in "gate_up", "gate_up_bias", "down", "down_bias":
        is_zero = [not gradient.any() for gradient in gradients[name]]
        assert is_zero == [expert % 3 == 0 for expert in range(block.experts)]
    for _ in range(3):
        again = subject.run(subject.names)[1]
        assert [name for name in again if not torch.equal(again[name], gradients[name])] == []

    subject.inputs = {name: array[:0] for name, array in subject.inputs.items()}
    subject.seed = subject.seed[:0]
    assert not any(gradient.any() for gradient in subject.run(subject.names)[1].values())


def test_the_best_variant_of_the_cpu(tmp_path, monkeypatch):
    monkeypatch.delenv("MOE_VARIANT", raising=False)
    Subject(Block(hidden=72, width=40, shared_width=0), "cpu", tmp_path, 50).check()


def test_a_wrong_gradient_is_caught(tmp_path):
    subject = Subject(Block(hidden=64, width=32, shared_width=0), "cpu", tmp_path, 50)
    subject.block = dataclasses.replace(subject.block, scale=1.03)
    with pytest.raises(AssertionError, match="the gradient of down"):
        subject.check(["down"])
