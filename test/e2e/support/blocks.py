"""Builds a layer's MLIR, its random weights and its reference from one description."""

from dataclasses import dataclass

import numpy as np

from harness.build import Recipe
from harness.compare import TOLERANCE
from support import per_token, reference
from support.activations import ACTIVATIONS, split
from support.formats import Format, Product, Tensor
from support.layers import Layer
from support.memory import DTYPES

# An e4m3 has steps of up to 1/8, and the last bit of a sum decides which way it is rounded. So a
# few right rows are as far from the reference as quantisation itself takes them.
E4M3_TOLERANCE = 0.06
VOCABULARY = 50

SUM = """^bb0(%a: f32, %b: f32):
    %value = arith.addf %a, %b : f32
    moe.yield %value"""
SIGMOID_GATE = """^bb0(%x: f32, %logit: f32):
    %one = arith.constant 1.0 : f32
    %negated = arith.negf %logit : f32
    %exp = math.exp %negated : f32
    %divisor = arith.addf %one, %exp : f32
    %value = arith.divf %x, %divisor : f32
    moe.yield %value"""


@dataclass(frozen=True)
class Router:
    """The options of a `moe.route`."""

    score: str = "softmax"
    # Renormalises, unless it is None.
    epsilon: float | None = 0.0
    clamp: bool = False
    bias: bool = False
    # How many are kept, how many there are, and how many keys score one.
    groups: tuple[int, int, int] | None = None
    # Goes with none of the options above but the score.
    by_logits: bool = False

    def options(self, experts):
        if self.by_logits:
            return "by_logits"
        words = [f"bias(%gate_bias : tensor<{experts}xf32>)"] * self.bias
        if self.groups:
            words.append("groups <keep {} of {} by top {}>".format(*self.groups))
        if self.epsilon is not None:
            words.append(f"renormalize({self.epsilon:e}{' clamp' * self.clamp})")
        return " ".join(words)

    def route(self, logits, top_k, tensors):
        score = getattr(reference, self.score)
        if self.by_logits:
            return reference.route_by_logits(logits, top_k, score)
        total = {"least_sum" if self.clamp else "epsilon": self.epsilon}
        if "table" in tensors:
            ids = reference.lookup(tensors["table"], tensors["input_ids"])
            return reference.weigh(score(logits), ids, **total)
        bias = tensors.get("gate_bias", 0)
        return reference.route(logits, top_k, score=score, bias=bias, groups=self.groups, **total)


@dataclass(frozen=True)
class Block:
    """A gate, routed experts and a shared one. The sizes fill no tile and no block of 128."""

    hidden: int = 416
    width: int = 192
    # 0 for no shared expert.
    shared_width: int = 160
    experts: int = 5
    top_k: int = 2
    dtype: str = "bf16"
    format: Format | None = None
    shared_format: Format | None = None
    bias: bool = False
    transposed: bool = False
    # "stacked", "interleaved" or "".
    gating: str = "stacked"
    # A key of ACTIVATIONS. Without gating it is squared ReLU.
    activation: str = "swiglu"
    # The width of projections before the dispatch and after the combine.
    latent: int = 0
    # "gate", "table" for ids by token id, or the caller's "logits" or "ids".
    routing: str = "gate"
    router: Router = Router()
    weights_on_input: bool = False
    scale: float = 1.0
    shared_gate: bool = False
    # These are written in linalg. The router takes the tokens before their norm.
    norm: bool = False
    expert_norm: bool = False
    residual: bool = False
    # A slot of less weight is dropped.
    threshold: float = 0.0
    # Further ids of the router, which pass their token through.
    zero_experts: int = 0

    @property
    def ids(self):
        return self.experts + self.zero_experts

    @property
    def has_e4m3(self):
        return any(p.format and p.format.quantizes_input for p in self.products().values())

    @property
    def _activation(self):
        return ACTIVATIONS[self.activation if self.gating else "squared_relu"]

    def layer(self, name):
        tolerance = E4M3_TOLERANCE if self.has_e4m3 else TOLERANCE[self.dtype]
        recipe = Recipe(name, self._mlir())
        return Layer(recipe, self.route, self._compute, tolerance, draw_weights=self._draw)

    def products(self):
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
        if self.shared_width:
            products += pair("shared_", self.hidden, self.shared_width, format=self.shared_format)
        if self.shared_gate:
            products.append(Product("shared_gate", 1, self.hidden, self.dtype))
        if self.routing in ("gate", "table"):
            products.append(Product("router", self.ids, self.hidden, self.dtype, bias=self.bias))
        if self.latent:
            products.append(Product("to_latent", self.latent, self.hidden, self.dtype))
            products.append(Product("from_latent", self.hidden, self.latent, self.dtype))
        return {product.name: product for product in products}

    def _arguments(self):
        arguments = {"hidden_states": Tensor(self.dtype, (-1, self.hidden))}
        if self.routing == "ids":
            arguments["topk_ids"] = Tensor("i32", (-1, self.top_k))
            arguments["topk_weights"] = Tensor("f32", (-1, self.top_k))
        if self.routing == "logits":
            arguments["router_logits"] = Tensor("f32", (-1, self.ids))
        if self.router.bias:
            arguments["gate_bias"] = Tensor("f32", (self.ids,))
        if self.routing == "table":
            arguments["input_ids"] = Tensor("i32", (-1,))
            arguments["table"] = Tensor("i32", (VOCABULARY, self.top_k))
        for product in self.products().values():
            arguments |= product.tensors()
        return arguments | self._gains()

    def _gains(self):
        gains = {"norm": Tensor(self.dtype, (self.hidden,))} if self.norm else {}
        if self.expert_norm:
            gains["expert_norm"] = Tensor(self.dtype, (self.experts, self.latent or self.hidden))
        return gains

    def _routing_ops(self, product):
        if self.routing == "ids":
            return []
        ids, weights = (Tensor(dtype, (-1, self.top_k)) for dtype in ["i32", "f32"])
        ops = []
        if self.routing != "logits":
            ops.append(f"%router_logits = {product('router', '%hidden_states', 'f32')}")
        route = f"{self.router.score} %router_logits top {self.top_k}"
        if self.routing == "table":
            types = f"{self._arguments()['table']}, tensor<?xi32> -> {ids}"
            ops.append(f"%given = moe.lookup %table[%input_ids] : {types}")
            route += f" given(%given : {ids})"
        route += f" {self.router.options(self.ids)}"
        types = f"tensor<?x{self.ids}xf32> -> {ids}, {weights}"
        return [*ops, f"%topk_ids, %topk_weights = moe.route {route} : {types}"]

    def _mlir(self):
        products = self.products()
        plan = f"!moe.plan<{self.top_k} of {self.experts}>"

        def product(name, rows, result=self.dtype):
            return products[name].op(rows, result, plan)

        def expert(prefix, rows):
            up, down = products[f"{prefix}gate_up"], products[f"{prefix}down"]
            types = f"tensor<?x{up.width}xf32> -> tensor<?x{down.depth}x{self.dtype}>"
            body = self._activation.body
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
        x, ids, gains = "%hidden_states", "%topk_ids", self._gains()
        if self.norm:
            x = "%normed"
            ops += per_token.rms_norm(x, "%hidden_states", tokens, "%norm", gains["norm"])
        if self.threshold:
            ids = "%kept"
            slot = "%topk_ids", "%topk_weights"
            ops.append(per_token.drop_light_slots(ids, *slot, self.top_k, self.threshold))
        if self.latent:
            ops.append(f"%latent = {product('to_latent', x)}")
        dispatch = f"{'%latent' if self.latent else x}, {ids}"
        by_plan = f"by %plan scale {self.scale:e}"
        out = "%normed_out" if self.expert_norm else "%out"
        combine = f"{out}, %topk_weights {by_plan} : {rows}, {slots}, {plan}"
        if self.weights_on_input:
            dispatch += f" weights(%topk_weights : {slots})"
            combine = f"{out} {by_plan} : {rows}, {plan}"
        types = f"{rows}, tensor<?x{self.top_k}xi32> -> {rows}, {plan}"
        ops += [f"%rows, %plan = moe.dispatch {dispatch} : {types}", *expert("", "%rows")]
        if self.expert_norm:
            types = f"{gains['expert_norm']}, {plan} -> {rows}"
            ops.append(f"%gains = moe.expert_lookup %expert_norm by %plan : {types}")
            ops += per_token.rms_norm(out, "%out", rows, "%gains", rows)
        routed, result = ("%routed", sums) if self.shared_width else ("%output", tokens)
        if self.latent:
            ops.append(f"%combined = moe.combine {combine} -> {rows}")
            ops.append(f"{routed} = {product('from_latent', '%combined', result.dtype)}")
        else:
            ops.append(f"{routed} = moe.combine {combine} -> {result}")
        if self.shared_width:
            ops += expert("shared_", x)
            shared = "%shared_out"
            if self.shared_gate:
                ops.append(f"%shared_logit = {product('shared_gate', x, 'f32')}")
                gate = f"{shared}, %shared_logit : {tokens}, tensor<?x1xf32> -> {tokens}"
                shared = "%gated"
                ops.append(f"{shared} = moe.elementwise {gate} {{\n{SIGMOID_GATE}\n}}")
            types = f"{sums}, {tokens} -> {tokens}"
            ops.append(f"%output = moe.elementwise %routed, {shared} : {types} {{\n{SUM}\n}}")
        output = "%output"
        if self.zero_experts:
            choice = ids, "%topk_weights", self.top_k, self.experts
            ops += per_token.add_passed_tokens("%passed", output, x, tokens, *choice)
            output = "%passed"
        if self.residual:
            ops.append(f"%residual = arith.addf {output}, %hidden_states : {tokens}")
            output = "%residual"

        arguments = [f'%{n}: {t} {{moe.name = "{n}"}}' for n, t in self._arguments().items()]
        header = "func.func @layer(\n    " + ",\n    ".join(arguments) + f") -> {tokens} {{"
        return "\n  ".join([header, *ops, f"return {output} : {tokens}"]) + "\n}\n"

    def _draw(self, random):
        arrays = {}
        for product in self.products().values():
            arrays |= product.draw(random)
        for name, (dtype, shape) in self._gains().items():
            arrays[name] = random.uniform(0.5, 1.5, shape).astype(DTYPES[dtype])
        if self.router.bias:
            arrays["gate_bias"] = random.normal(0, 0.1, self.ids).astype(np.float32)
        if self.routing == "table":
            shape = VOCABULARY, self.top_k
            arrays["table"] = random.integers(self.experts, size=shape, dtype=np.int32)
        return arrays

    def route(self, tensors):
        routing = self.choose(tensors)
        return reference.drop_light_slots(routing, self.threshold) if self.threshold else routing

    def choose(self, tensors):
        if self.routing == "ids":
            return reference.given_routing(tensors)
        logits = tensors.get("router_logits")
        if logits is None:
            logits = self.products()["router"].apply(tensors, tensors["hidden_states"])
        return self.router.route(logits, self.top_k, tensors)

    def _compute(self, tensors, routing):
        products = self.products()

        def expert(prefix, rows, index=...):
            up = products[f"{prefix}gate_up"].apply(tensors, rows, index)
            activated = self._activation.apply(*split(up, self.gating))
            return products[f"{prefix}down"].apply(tensors, activated, index)

        def routed_expert(index, rows):
            out = expert("", rows, index)
            if self.expert_norm:
                return reference.rms_norm(out, tensors["expert_norm"][index], per_token.EPSILON)
            return out

        x = tensors["hidden_states"]
        if self.norm:
            x = reference.rms_norm(x, tensors["norm"], per_token.EPSILON)
        rows = products["to_latent"].apply(tensors, x) if self.latent else x
        routed = self.scale * reference.mix(
            rows, routing, self.experts, routed_expert, self.weights_on_input
        )
        if self.latent:
            routed = products["from_latent"].apply(tensors, routed)
        shared = expert("shared_", x) if self.shared_width else 0
        if self.shared_gate:
            shared *= reference.sigmoid(products["shared_gate"].apply(tensors, x))
        if self.zero_experts:
            routed += reference.pass_tokens(x, routing, self.experts)
        return {"output": routed + shared + self.residual * tensors["hidden_states"]}
