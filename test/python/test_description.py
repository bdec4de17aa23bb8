"""Layers that are described in Python, against numpy."""

import dataclasses

import numpy as np
import pytest
from safetensors.numpy import save_file

import moe_mlir
from cases import TARGETS, Case, assert_close
from moe_mlir import Array, Description, Groups, scalar
from moe_mlir.array import get_numpy_dtype
from moe_mlir.runtime import read_manifest

SIZES = Description(hidden_size=44, intermediate_size=21, num_experts=5, top_k=2)


def test_deepseek_v3_without_its_config(device):
    case = Case("deepseek_v3")
    config = case.config
    description = Description(
        hidden_size=config["hidden_size"],
        intermediate_size=config["moe_intermediate_size"],
        num_experts=config["n_routed_experts"],
        top_k=config["num_experts_per_tok"],
        score="sigmoid",
        selection_bias=True,
        groups=Groups(keep=config["topk_group"], count=config["n_group"]),
        scale=config["routed_scaling_factor"],
        shared_size=config["n_shared_experts"] * config["moe_intermediate_size"],
    )
    weights = moe_mlir.load(case.folder, layer=case.layer, device=device).weights
    layer = moe_mlir.load(description, weights=weights)
    case.check(layer(Array.view(case.x).to(layer.device)).numpy())


@pytest.mark.parametrize(
    ("options", "reference"),
    [
        (
            {"gating": None, "activation": lambda x: scalar.relu(x) ** 2},
            lambda up: np.maximum(up, 0) ** 2,
        ),
        (
            {
                "gating": "interleaved",
                "transposed": True,
                "bias": True,
                "activation": lambda g, u: scalar.where(g > 0.5, g, 0.1) / (2 - scalar.tanh(u)),
            },
            lambda h: np.where(h[::2] > 0.5, h[::2], 0.1) / (2 - np.tanh(h[1::2])),
        ),
    ],
    ids=["ungated", "transposed"],
)
def test_layouts(options, reference, device):
    description = dataclasses.replace(SIZES, routing="logits", renormalize=False, **options)
    library = moe_mlir.compile(description, target=TARGETS[device])
    manifest = read_manifest(library)
    random = np.random.default_rng(0)

    def draw(spec, deviation):
        return random.normal(0, deviation, spec.shape_for(37)).astype(get_numpy_dtype(spec.dtype))

    def place(array):
        return Array.view(array).to(None if device == "cpu" else 0)

    weights = {spec.name: draw(spec, 0.2) for spec in manifest.weights}
    x, logits = (draw(spec, 1) for spec in manifest.inputs)
    layer = moe_mlir.Layer(library, {name: place(weight) for name, weight in weights.items()})

    def project(name, expert, row):
        matrix = weights[name][expert].astype(np.float64)
        product = row @ (matrix if description.transposed else matrix.T)
        return product + (weights[f"{name}_bias"][expert] if description.bias else 0)

    expected = np.zeros(x.shape)
    scores = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    for token, row in enumerate(x.astype(np.float64)):
        for expert in np.argsort(-scores[token])[: description.top_k]:
            hidden = reference(project(manifest.weights[0].name, expert, row))
            expected[token] += scores[token, expert] * project("down", expert, hidden)
    assert_close(layer(place(x), place(logits)).numpy(), expected)


def test_the_ir_and_a_file_of_weights_give_the_same_layer(tmp_path):
    description = dataclasses.replace(
        SIZES,
        hidden_size=np.int64(44),
        dtype="f32",
        scale=np.float32(0.3),
        transposed=True,
        activation=lambda gate, up: scalar.gelu(gate) * up,
    )
    random = np.random.default_rng(0)
    shapes = {"gate": (5, 44), "gate_up": (5, 44, 42), "down": (5, 21, 44)}
    weights = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    save_file(weights, tmp_path / "weights.safetensors")
    (tmp_path / "layer.mlir").write_text(description.to_mlir())
    x = random.standard_normal((7, 44), np.float32)
    output = moe_mlir.load(description, weights=weights)(x)
    assert output.all()
    for source in description, tmp_path / "layer.mlir":
        layer = moe_mlir.load(source, weights=tmp_path / "weights.safetensors", target="cpu")
        assert np.array_equal(layer(x), output)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dtype": "bf16>"}, ValueError, r"dtype is 'bf16>', but must be one of \['bf16'"),
        ({"hidden_size": 1.5}, ValueError, "hidden_size is 1.5, but must be an integer"),
        ({"bias": "no"}, ValueError, "bias is 'no', but must be True or False"),
        ({"format": np.dtype}, TypeError, "format is .*, which no description holds"),
        ({"top_k": 6}, moe_mlir.CompileError, "'top_k' is 6"),
        ({"activation": "gelu"}, TypeError, "'gelu', but must be a function"),
        ({"activation": lambda g, u: max(g, u)}, TypeError, "use where, minimum or maximum"),
    ],
)
def test_refusals(options, error, message):
    with pytest.raises(error, match=message):
        moe_mlir.compile(dataclasses.replace(SIZES, **options), target="cpu")


@pytest.mark.parametrize(
    ("num_experts", "routing"), [(60, "logits"), (160, "ids"), (257, "logits"), (384, "ids")]
)
def test_inputs_sliced_from_wider_tensors(num_experts, routing, device):
    torch = pytest.importorskip("torch")
    description = dataclasses.replace(SIZES, num_experts=num_experts, routing=routing)
    library = moe_mlir.compile(description, target=TARGETS[device])
    manifest = read_manifest(library)
    torch.manual_seed(0)

    def draw(spec, padding):
        *rows, columns = spec.shape_for(37)
        values = torch.randn(*rows, columns + padding, device=device)
        if spec.name == "topk_ids":
            values = (values * 1000).int() % num_experts
        return (values.bfloat16() if spec.dtype == "bf16" else values)[..., :columns]

    layer = moe_mlir.Layer(library, {spec.name: draw(spec, 0) for spec in manifest.weights})
    sliced = {spec.name: draw(spec, 4) for spec in manifest.inputs}
    dense = layer(**{name: tensor.contiguous() for name, tensor in sliced.items()})
    assert dense.any(dim=1).all()
    assert torch.equal(layer(**sliced), dense)
