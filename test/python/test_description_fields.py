"""A description's formats and routing options, against the numpy references of test/e2e."""

import dataclasses

import numpy as np
import pytest

import moe_mlir
from cases import TARGETS, assert_close, assert_close_for_e4m3, to_rows
from moe_mlir import Array, Description, Format, Groups
from moe_mlir.array import get_numpy_dtype
from support import formats, reference
from support.formats import Product, round_to

TOKENS = 37
SIZES = Description(hidden_size=256, intermediate_size=128, num_experts=8, top_k=3)
SCORES = {
    "softmax": reference.softmax,
    "sigmoid": reference.sigmoid,
    "sqrt_softplus": reference.sqrt_softplus,
}
BLOCKS = Format("e4m3", (128, 128))


class Reference:
    """Draws the tensors that the manual says a layer takes, and computes its output."""

    def __init__(self, layer):
        self.layer, self.random = layer, np.random.default_rng(0)
        self.inputs, self.weights = {}, {}
        self.rounds_to_e4m3 = False
        x = self.draw(self.inputs, "hidden_states", "bf16", 1, TOKENS, layer.hidden_size)
        routing = self.route(x)
        self.is_stable = ~routing.is_fragile

        width = layer.latent_size or layer.hidden_size
        dense = {"bias": layer.dense_bias}
        rows = x
        if layer.latent_size:
            rows = self.product("latent_in", width, layer.hidden_size, "latent_format", **dense)(x)
            rows = round_to(rows, "bf16")
        routed = {"experts": layer.num_experts, "bias": layer.bias}
        expert = self.expert("", width, layer.intermediate_size, **routed)
        output = layer.scale * reference.mix(
            rows, routing, layer.num_experts, lambda e, r: expert(r, e), layer.weights_on_input
        )
        if layer.latent_size:
            back = self.product("latent_out", layer.hidden_size, width, "latent_format", **dense)
            output = back(output)
        if layer.shared_size:
            shared = self.expert("shared_", layer.hidden_size, layer.shared_size, **dense)(x)
            if layer.shared_gate:
                gate = self.draw(self.weights, "shared_gate", "bf16", 0.1, 1, layer.hidden_size)
                shared *= reference.sigmoid(x @ gate.T)
            output += shared
        self.output = output

    def check(self, output):
        assert self.is_stable.mean() > 0.9
        compare = assert_close_for_e4m3 if self.rounds_to_e4m3 else assert_close
        compare(output[self.is_stable], self.output[self.is_stable])

    def draw(self, tensors, name, dtype, deviation, *shape):
        tensors[name] = self.random.normal(0, deviation, shape).astype(get_numpy_dtype(dtype))
        return tensors[name].astype(np.float64)

    def draw_ids(self, tensors, name, end, *shape):
        tensors[name] = self.random.integers(end, size=shape, dtype=np.int32)
        return tensors[name]

    def product(self, name, width, depth, field, **options):
        given = getattr(self.layer, field)
        given = given.get(name) if isinstance(given, dict) else given
        format, bound = None, np.inf
        if given:
            block = given.block or {"mxfp4": (1, 32), "nvfp4": (1, 16)}.get(
                given.encoding, "channel"
            )
            format = formats.Format(
                given.encoding.replace("mxfp4", "e2m1"),
                *{"channel": (1, None), "tensor": (None, None)}.get(block, block),
                pow2=given.input_scale == "pow2",
                static=given.input_scale == "static",
            )
            self.rounds_to_e4m3 |= format.quantizes_input
            bound = given.input_bound or bound
        product = Product(name, width, depth, "bf16", format=format, **options)
        drawn = product.draw(self.random)
        for key, (dtype, _) in product.tensors().items():
            self.weights[key] = drawn[key].view(get_numpy_dtype(dtype))
        wide = {k: t if t.dtype == np.uint8 else t.astype(np.float64) for k, t in drawn.items()}
        return lambda x, *expert: product.apply(wide, x.clip(-bound, bound), *expert)

    def expert(self, prefix, width, size, **options):
        field = f"{prefix}format"
        first = self.product(f"{prefix}gate_up", 2 * size, width, field, parts=2, **options)
        second = self.product(f"{prefix}down", width, size, field, **options)
        return lambda x, *e: round_to(second(reference.swiglu(first(x, *e)), *e), "bf16")

    def find_logits(self, x):
        layer, experts = self.layer, self.layer.num_experts
        if layer.routing == "logits":
            return self.draw(self.inputs, "router_logits", layer.routing_dtype, 1, TOKENS, experts)
        gate = self.draw(self.weights, "gate", "bf16", 0.06, experts, layer.hidden_size)
        if layer.f32_router:
            # Far more than rounding leaves, so that it shows.
            gate += self.draw(self.weights, "gate_remainder", "bf16", 0.03, *gate.shape)
        logits = x @ gate.T
        if layer.router_bias:
            dtype = "f32" if layer.f32_router else "bf16"
            logits += self.draw(self.weights, "router_bias", dtype, 1, experts)
        return logits

    def route(self, x):
        layer, top_k, experts = self.layer, self.layer.top_k, self.layer.num_experts
        if layer.routing == "ids":
            # Some are other ranks' experts, which add nothing.
            ids = np.argsort(self.random.random((TOKENS, max(top_k, experts) + 1)))[:, :top_k]
            self.inputs["topk_ids"] = ids.astype(np.int32)
            weights = self.draw(self.inputs, "topk_weights", "f32", 1, TOKENS, top_k)
            return reference.Routing(ids, weights, np.zeros(TOKENS, bool))
        logits, score = self.find_logits(x), SCORES[layer.score]
        if layer.by_logits:
            return reference.route_by_logits(logits, top_k, score)
        options = {}
        if layer.renormalize:
            options["least_sum" if layer.clamp_sum else "epsilon"] = layer.epsilon
        if size := layer.vocabulary_size:
            words = self.draw_ids(self.inputs, "input_ids", size, TOKENS)
            table = self.draw_ids(self.weights, "id_table", experts, size, top_k)
            return reference.weigh(score(logits), reference.lookup(table, words), **options)
        if layer.selection_bias:
            options["bias"] = self.draw(self.weights, "gate_bias", "f32", 0.2, experts)
        groups = layer.groups and dataclasses.astuple(layer.groups)
        return reference.route(logits, top_k, score=score, groups=groups, **options)


CASES = {
    "e4m3_blocks": {"format": BLOCKS, "shared_size": 128},
    "e4m3_pow2": {"format": Format("e4m3", (128, 128), input_scale="pow2"), "bias": True},
    "e4m3_static_tensor": {"format": Format("e4m3", "tensor", input_scale="static")},
    "e4m3_two_bounds": {
        "format": Format("e4m3", "channel", input_bound=1.5),
        "shared_size": 64,
        "shared_format": Format("e4m3", input_bound=0.5),
    },
    "mxfp4": {"format": Format("mxfp4"), "shared_size": 128, "shared_format": BLOCKS},
    "int4": {"format": {"gate_up": Format("int4", (1, 64)), "down": Format("int4")}},
    "nvfp4": {"format": Format("nvfp4"), "shared_size": 64, "shared_format": Format("nvfp4")},
    "uint4": {"format": {"gate_up": Format("uint4", (1, 64)), "down": Format("uint4")}},
    "int8": {"format": {"gate_up": Format("int8", (1, 32)), "down": Format("int8")}, "bias": True},
    "e4m3_a16": {"format": {"gate_up": Format("e4m3_a16"), "down": Format("e4m3_a16", (1, 64))}},
    "int4_a8": {"format": Format("int4_a8", (1, 128))},
    "int4_a8_static": {"format": Format("int4_a8", (1, 64), input_scale="static")},
    "one_projection": {"format": {"down": Format("mxfp4")}},
    "latent": {
        "latent_size": 96,
        "latent_format": {"latent_in": Format("int4", (1, 32))},
        "shared_size": 40,
        "shared_gate": True,
        "dense_bias": True,
    },
    "by_logits": {"by_logits": True, "router_bias": True, "renormalize": False},
    "weights_on_input": {"score": "sigmoid", "weights_on_input": True, "renormalize": False},
    "f32_router": {"f32_router": True, "router_bias": True, "epsilon": 0.5},
    "clamp_sum": {"routing": "logits", "routing_dtype": "f16", "epsilon": 0.7, "clamp_sum": True},
    "groups": {"score": "sqrt_softplus", "selection_bias": True, "groups": Groups(2, 4, top=1)},
    "id_table": {"score": "sqrt_softplus", "vocabulary_size": 50, "scale": 1.5},
    "top_k_above_experts": {"routing": "ids", "num_experts": 2, "top_k": 8, "scale": 2.5},
    "top_k_above_one_expert": {"routing": "ids", "num_experts": 1, "top_k": 4, "format": BLOCKS},
}


@pytest.mark.parametrize("options", CASES.values(), ids=CASES)
def test_fields(options, device):
    description = dataclasses.replace(SIZES, **options)
    expected = Reference(description)

    def place(tensors):
        return {k: Array.view(t).to(None if device == "cpu" else 0) for k, t in tensors.items()}

    layer = moe_mlir.load(description, weights=place(expected.weights), target=TARGETS[device])
    output = layer(**place(expected.inputs)).numpy()
    expected.check(output)


@pytest.mark.parametrize("name", ["nvfp4", "uint4", "int8", "e4m3_a16", "int4_a8"])
def test_formats_take_torch_tensors(name, device):
    torch = pytest.importorskip("torch")
    description = dataclasses.replace(SIZES, **CASES[name])
    expected = Reference(description)

    def place(tensors):
        return {
            key: torch.from_numpy(t.view(np.uint8)).view(getattr(torch, t.dtype.name)).to(device)
            for key, t in tensors.items()
        }

    weights = place(expected.weights)
    layer = moe_mlir.load(description, weights=weights, target=TARGETS[device])
    expected.check(to_rows(layer(**place(expected.inputs))))
    weights["down_scales"] = weights["down_scales"].to(torch.float16)
    with pytest.raises((TypeError, ValueError), match="down_scales"):
        moe_mlir.load(description, weights=weights, target=TARGETS[device])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": Format("int3")}, "in 'format', 'encoding' is \"int3\", but"),
        ({"format": Format("e4m3", (1, 48))}, "'block' gives a scale to 48 columns"),
        ({"format": Format("e4m3", "row")}, "'block' is \"row\", but"),
        ({"format": Format("int4", "tensor")}, "a block of these 4-bit weights has one row"),
        ({"format": Format("int4", input_scale="static")}, "'input_scale' is \"static\", but"),
        ({"format": Format("mxfp4", input_bound=1)}, "'input_bound' needs 'encoding' to be e4m3"),
        ({"format": Format("e4m3", input_bound=-1)}, "'input_bound' must be positive"),
        ({"format": Format("mxfp4"), "intermediate_size": 40}, "'down' has 40 columns"),
        ({"format": {"up": BLOCKS}}, "in 'format', \"up\" is no known key"),
        ({"format": "fp8"}, "'format' must be an object"),
        ({"format": BLOCKS, "transposed": True}, "'transposed' needs weights without a 'format'"),
        ({"shared_format": BLOCKS}, "'shared_format' needs a 'shared_size'"),
        ({"dense_bias": True}, "'dense_bias' needs a 'shared_size' or a 'latent_size'"),
        ({"routing": "logits", "router_bias": True}, "'router_bias' needs 'routing' to be gate"),
        ({"routing": "ids", "by_logits": True}, "'by_logits' needs 'routing' to be gate or logits"),
        ({"vocabulary_size": 9, "selection_bias": True}, "'selection_bias' needs a choice"),
        ({"renormalize": False, "clamp_sum": True}, "'clamp_sum' needs 'renormalize'"),
        ({"epsilon": -1}, "'epsilon' must be positive"),
        ({"scale": float("nan")}, "'scale' must be a number that is finite"),
        ({"groups": Groups(1, 3)}, "in 'groups', 'count' is 3, which does not divide"),
        ({"groups": Groups(1, 4)}, "'keep' is 1, which keeps 2 experts, but 'top_k' is 3"),
        ({"top_k": 9}, "'top_k' is 9, but 'num_experts' is only 8"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(moe_mlir.CompileError, match=message):
        dataclasses.replace(SIZES, **options).to_mlir()
