"""Layers whose products have low-rank branches, or whose weights are apart or tied."""

from types import SimpleNamespace

import numpy as np

from harness.build import Recipe
from support import reference
from support.activations import ACTIVATIONS
from support.blocks import SUM
from support.formats import Product, Tensor
from support.layers import Layer

HIDDEN, WIDTH, EXPERTS, TOP_K, RANK = 264, 176, 6, 2, 16
PLAN = f"!moe.plan<{TOP_K} of {EXPERTS}>"
SWIGLU = ACTIVATIONS["swiglu"]


class Value:
    """Rows in MLIR, and the function of the tensors, an expert's input and its index to them."""

    def __init__(self, graph, width, dtype, op, compute):
        self.name, self.width = f"%v{len(graph.ops)}", width
        self.type, self.compute = Tensor(dtype, (-1, width)), compute
        graph.ops.append(f"{self.name} = {op(self.type)}")


class Graph:
    """A layer's experts. A product with `experts=0` is dense."""

    def __init__(self):
        self.ops, self.products = [], {}

    def input(self, name):
        return SimpleNamespace(name=name, width=HIDDEN, compute=lambda tensors, x, expert: x)

    def matmul(self, name, x, width, experts, dtype="f32", **options):
        product = Product(name, width, x.width, "bf16", experts, **options)
        self.products.setdefault(name, product)

        def compute(tensors, rows, expert):
            return product.apply(
                tensors, x.compute(tensors, rows, expert), expert if experts else ...
            )

        return Value(self, width, dtype, lambda _: product.op(x.name, dtype, PLAN), compute)

    def join(self, a, b, dtype, body=SUM, function=np.add):
        def op(result):
            types = f"{a.type}, {b.type} -> {result}"
            return f"moe.elementwise {a.name}, {b.name} : {types} {{\n{body}\n}}"

        return Value(self, a.width, dtype, op, lambda *at: function(a.compute(*at), b.compute(*at)))

    def swiglu(self, x):
        def op(result):
            return f"moe.activation stacked {x.name} : {x.type} -> {result} {{\n{SWIGLU.body}\n}}"

        return Value(self, x.width // 2, "bf16", op, lambda *at: reference.swiglu(x.compute(*at)))

    def lora(self, name, x, width, experts, dtype):
        base = self.matmul(name, x, width, experts)
        low_rank = self.matmul(f"{name}_a", x, RANK, experts, "bf16")
        return self.join(base, self.matmul(f"{name}_b", low_rank, width, experts), dtype)

    def layer(self, name, routed, shared=None):
        tokens = Tensor("bf16", (-1, HIDDEN))
        ids, weights = Tensor("i32", (-1, TOP_K)), Tensor("f32", (-1, TOP_K))
        logits = Tensor("f32", (-1, EXPERTS))
        router = Product("router", EXPERTS, HIDDEN, "bf16")
        products = [router, *self.products.values()]
        arguments = {"hidden_states": tokens}
        for product in products:
            arguments |= product.tensors()
        ops = [
            f"%logits = {router.op('%hidden_states', 'f32', PLAN)}",
            f"%ids, %weights = moe.route softmax %logits top {TOP_K} renormalize(0.0)",
            f"    : {logits} -> {ids}, {weights}",
            "%rows, %plan = moe.dispatch %hidden_states, %ids",
            f"    : {tokens}, {ids} -> {tokens}, {PLAN}",
            *self.ops,
            f"%routed = moe.combine {routed.name}, %weights by %plan",
            f"    : {routed.type}, {weights}, {PLAN} -> {tokens}",
        ]
        if shared:
            types = f"{tokens}, {shared.type} -> {tokens}"
            ops.append(f"%sum = moe.elementwise %routed, {shared.name} : {types} {{\n{SUM}\n}}")
        ops.append(f"return {'%sum' if shared else '%routed'} : {tokens}")
        header = ", ".join(f'%{n}: {t} {{moe.name = "{n}"}}' for n, t in arguments.items())
        source = "\n  ".join([f"func.func @layer({header}) -> {tokens} {{", *ops]) + "\n}\n"

        def route(tensors):
            return reference.route(
                router.apply(tensors, tensors["hidden_states"]), TOP_K, epsilon=0
            )

        def compute(tensors, routing):
            x = tensors["hidden_states"]
            output = reference.mix(x, routing, EXPERTS, lambda e, x: routed.compute(tensors, x, e))
            return {"output": output + (shared.compute(tensors, x, ...) if shared else 0)}

        def draw(random):
            return {name: w for product in products for name, w in product.draw(random).items()}

        return Layer(Recipe(name, source), route, compute, draw_weights=draw)


def _with_lora(name, has_shared):
    graph = Graph()

    def expert(prefix, rows, experts):
        hidden = graph.swiglu(graph.lora(f"{prefix}gate_up", rows, 2 * WIDTH, experts, "f32"))
        return graph.lora(f"{prefix}down", hidden, HIDDEN, experts, "bf16")

    routed = expert("", graph.input("%rows"), EXPERTS)
    shared = has_shared and expert("shared_", graph.input("%hidden_states"), 0)
    return graph.layer(name, routed, shared)


def _gate_and_up_apart():
    graph = Graph()
    gate, up = (graph.matmul(n, graph.input("%rows"), WIDTH, EXPERTS) for n in ["w_gate", "w_up"])
    hidden = graph.join(gate, up, "bf16", *SWIGLU)
    return graph.layer("gate_and_up_apart", graph.matmul("down", hidden, HIDDEN, EXPERTS, "bf16"))


def _tied(name, width, **options):
    """The down product takes the up product's weights. The hidden values have two users."""
    graph = Graph()
    up = graph.matmul("w", graph.input("%rows"), width, EXPERTS, "bf16")
    hidden = graph.join(up, up, "bf16", *SWIGLU)
    down = graph.matmul("w", hidden, HIDDEN, EXPERTS, **options)
    return graph.layer(name, graph.join(down, graph.matmul("skip", up, HIDDEN, EXPERTS), "bf16"))


LORA = _with_lora("lora", has_shared=False)
SHARED_LORA = _with_lora("shared_lora", has_shared=True)
GATE_AND_UP_APART = _gate_and_up_apart()
# Both uses of the first need the same shards, and those of the second do not.
TIED_TRANSPOSED = _tied("tied_transposed", WIDTH, transposed=True)
TIED = _tied("tied", HIDDEN)
ALL = [LORA, SHARED_LORA, GATE_AND_UP_APART, TIED_TRANSPOSED, TIED]
