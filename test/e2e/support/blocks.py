"""Builds a layer's MLIR, its random weights and its reference from one description."""

from dataclasses import dataclass

import numpy as np

from harness.build import Recipe
from harness.compare import TOLERANCE
from support import reference
from support.formats import Format, Product, Tensor
from support.layers import Layer

# An e4m3 has steps of up to 1/8, and the last bit of a sum decides which way it is rounded. So a
# few right rows are as far from the reference as quantisation itself takes them.
E4M3_TOLERANCE = 0.06
VOCABULARY = 50

SWIGLU = """^bb0(%g: f32, %u: f32):
    %one = arith.constant 1.0 : f32
    %negated = arith.negf %g : f32
    %exp = math.exp %negated : f32
    %divisor = arith.addf %one, %exp : f32
    %silu = arith.divf %g, %divisor : f32
    %value = arith.mulf %silu, %u : f32
    moe.yield %value"""
SQUARED_RELU = """^bb0(%u: f32):
    %zero = arith.constant 0.0 : f32
    %relu = arith.maximumf %u, %zero : f32
    %value = arith.mulf %relu, %relu : f32
    moe.yield %value"""
SUM = """^bb0(%a: f32, %b: f32):
    %value = arith.addf %a, %b : f32
    moe.yield %value"""

ACTIVATIONS = {
    "stacked": reference.swiglu,
    "interleaved": lambda both: reference.swiglu(np.hstack([both[:, 0::2], both[:, 1::2]])),
    "": lambda up: np.maximum(up, 0) ** 2,
}


@dataclass(frozen=True)
class Block:
    """A gate, routed experts and a shared one. The sizes fill no tile and no block of 128."""

    hidden: int = 416
    width: int = 192
    shared_width: int = 160
    experts: int = 5
    top_k: int = 2
    dtype: str = "bf16"
    format: Format | None = None
    shared_format: Format | None = None
    bias: bool = False
    transposed: bool = False
    # A key of ACTIVATIONS.
    gating: str = "stacked"
    # The width of projections before the dispatch and after the combine.
    latent: int = 0
    # "gate" for softmax, "table" for ids by token id, "ids" for the caller's, or the score
    # function of a choice by logits.
    routing: str = "gate"
    weights_on_input: bool = False

    def layer(self, name):
        is_e4m3 = any(p.format and p.format.encoding == "e4m3" for p in self._products().values())
        tolerance = E4M3_TOLERANCE if is_e4m3 else TOLERANCE[self.dtype]
        recipe = Recipe(name, self._mlir())
        return Layer(recipe, self._route, self._compute, tolerance, draw_weights=self._draw)

    def _products(self):
        def pair(prefix, outer, inner, **options):
            options |= {"dtype": self.dtype, "bias": self.bias, "transposed": self.transposed}
            columns = 2 * inner if self.gating else inner
            parts = 2 if self.gating == "stacked" else 1
            return [
                Product(f"{prefix}gate_up", columns, outer, parts=parts, **options),
                Product(f"{prefix}down", outer, inner, **options),
            ]

        outer = self.latent or self.hidden
        products = pair("", outer, self.width, experts=self.experts, format=self.format)
        products += pair("shared_", self.hidden, self.shared_width, format=self.shared_format)
        if self.routing != "ids":
            products.append(
                Product("router", self.experts, self.hidden, self.dtype, bias=self.bias)
            )
        if self.latent:
            products.append(Product("to_latent", self.latent, self.hidden, self.dtype))
            products.append(Product("from_latent", self.hidden, self.latent, self.dtype))
        return {product.name: product for product in products}

    def _arguments(self):
        arguments = {"hidden_states": Tensor(self.dtype, (-1, self.hidden))}
        if self.routing == "ids":
            arguments["topk_ids"] = Tensor("i32", (-1, self.top_k))
            arguments["topk_weights"] = Tensor("f32", (-1, self.top_k))
        if self.routing == "table":
            arguments["input_ids"] = Tensor("i32", (-1,))
            arguments["table"] = Tensor("i32", (VOCABULARY, self.top_k))
        for product in self._products().values():
            arguments |= product.tensors()
        return arguments

    def _routing_ops(self, product):
        if self.routing == "ids":
            return []
        ids, weights = (Tensor(dtype, (-1, self.top_k)) for dtype in ["i32", "f32"])
        ops = [f"%logits = {product('router', '%hidden_states', 'f32')}"]
        route = f"{self.routing} %logits top {self.top_k} by_logits"
        if self.routing == "gate":
            route = f"softmax %logits top {self.top_k} renormalize(0.0)"
        if self.routing == "table":
            types = f"{self._arguments()['table']}, tensor<?xi32> -> {ids}"
            ops.append(f"%given = moe.lookup %table[%input_ids] : {types}")
            route = f"sqrt_softplus %logits top {self.top_k} given(%given : {ids}) renormalize(0.0)"
        types = f"tensor<?x{self.experts}xf32> -> {ids}, {weights}"
        return [*ops, f"%topk_ids, %topk_weights = moe.route {route} : {types}"]

    def _mlir(self):
        products = self._products()
        plan = f"!moe.plan<{self.top_k} of {self.experts}>"

        def product(name, rows, result=self.dtype):
            return products[name].op(rows, result, plan)

        def expert(prefix, rows):
            up, down = products[f"{prefix}gate_up"], products[f"{prefix}down"]
            types = f"tensor<?x{up.width}xf32> -> tensor<?x{down.depth}x{self.dtype}>"
            body = SWIGLU if self.gating else SQUARED_RELU
            return [
                f"%{prefix}up = {product(up.name, rows, 'f32')}",
                f"%{prefix}act = moe.activation {self.gating} %{prefix}up : {types} {{\n{body}\n}}",
                f"%{prefix}out = {product(down.name, f'%{prefix}act')}",
            ]

        tokens = Tensor(self.dtype, (-1, self.hidden))
        rows = Tensor(self.dtype, (-1, self.latent or self.hidden))
        sums = Tensor("f32", tokens.shape)
        slots = f"tensor<?x{self.top_k}xf32>"
        ops = self._routing_ops(product)
        if self.latent:
            ops.append(f"%latent = {product('to_latent', '%hidden_states')}")
        dispatch = f"{'%latent' if self.latent else '%hidden_states'}, %topk_ids"
        combine = f"%out, %topk_weights by %plan : {rows}, {slots}, {plan}"
        if self.weights_on_input:
            dispatch += f" weights(%topk_weights : {slots})"
            combine = f"%out by %plan : {rows}, {plan}"
        types = f"{rows}, tensor<?x{self.top_k}xi32> -> {rows}, {plan}"
        ops += [f"%rows, %plan = moe.dispatch {dispatch} : {types}", *expert("", "%rows")]
        if self.latent:
            ops.append(f"%combined = moe.combine {combine} -> {rows}")
            ops.append(f"%routed = {product('from_latent', '%combined', 'f32')}")
        else:
            ops.append(f"%routed = moe.combine {combine} -> {sums}")
        ops += expert("shared_", "%hidden_states")
        types = f"{sums}, {tokens} -> {tokens}"
        ops.append(f"%output = moe.elementwise %routed, %shared_out : {types} {{\n{SUM}\n}}")

        arguments = [f'%{n}: {t} {{moe.name = "{n}"}}' for n, t in self._arguments().items()]
        header = "func.func @layer(\n    " + ",\n    ".join(arguments) + f") -> {tokens} {{"
        return "\n  ".join([header, *ops, f"return %output : {tokens}"]) + "\n}\n"

    def _draw(self, random):
        arrays = {}
        for product in self._products().values():
            arrays |= product.draw(random)
        if self.routing == "table":
            shape = VOCABULARY, self.top_k
            arrays["table"] = random.integers(self.experts, size=shape, dtype=np.int32)
        return arrays

    def _route(self, tensors):
        if self.routing == "ids":
            return reference.given_routing(tensors)
        logits = self._products()["router"].apply(tensors, tensors["hidden_states"])
        if self.routing == "gate":
            return reference.route(logits, self.top_k, epsilon=0)
        if self.routing == "table":
            ids = reference.lookup(tensors["table"], tensors["input_ids"])
            return reference.weigh(reference.sqrt_softplus(logits), ids, epsilon=0)
        return reference.route_by_logits(logits, self.top_k, getattr(reference, self.routing))

    def _compute(self, tensors, routing):
        products = self._products()

        def expert(prefix, rows, index=...):
            up = products[f"{prefix}gate_up"].apply(tensors, rows, index)
            return products[f"{prefix}down"].apply(tensors, ACTIVATIONS[self.gating](up), index)

        x = tensors["hidden_states"]
        rows = products["to_latent"].apply(tensors, x) if self.latent else x
        routed = reference.mix(
            rows, routing, self.experts, lambda e, rows: expert("", rows, e), self.weights_on_input
        )
        if self.latent:
            routed = products["from_latent"].apply(tensors, routed)
        return {"output": routed + expert("shared_", x)}
