"""Generated per-token `linalg` with arbitrary indexing maps, against numpy."""

import random

import numpy as np

from harness.build import Recipe
from support.layers import Layer, on

OPS_PER_LAYER = 6
HIDDEN = 96


def draw_index(dice, sizes):
    """Returns an affine expression. Only a remainder bounds one of the token `t`."""
    loop, other = dice.choice(list(sizes)), dice.choice(list(sizes))
    step, period = dice.choice([2, 3, 8, 48]), dice.choice([5, 16, 48, 128])
    return dice.choice(
        [
            loop,
            f"{loop} floordiv {step}",
            f"({loop} + {step - 1}) floordiv {step}",
            f"{loop} mod {period}",
            f"{sizes[loop] - 1} - {loop}",
            f"{loop} * 2 + {other}",
            f"{loop} + {step}",
            f"({loop} * {step} + {other}) mod {period}",
            f"t mod {period}",
            f"(t floordiv {step} + {loop}) mod {period}",
            "1",
        ]
    )


def evaluate(index, sizes, tokens):
    """Returns the value of an affine expression at each point of the loops."""
    ranges = {"t": tokens} | sizes
    grids = dict(zip(ranges, np.ix_(*map(np.arange, ranges.values())), strict=True))
    values = eval(index.replace("floordiv", "//").replace("mod", "%"), grids)
    return np.broadcast_to(values, tuple(ranges.values()))


def find_largest(index, sizes):
    if "mod" in index:
        return int(index.rpartition(" ")[2]) - 1
    return int(evaluate(index, sizes, 1).max())


class Generic:
    """`y[t, n] = sum over k of x[t, i] * w[j...]`, with or without the loop `k`."""

    def __init__(self, dice, number):
        self.weight, self.result = f"w{number}", f"y{number}"
        self.sizes = {"n": dice.choice([7, 64, HIDDEN, 300])}
        if dice.random() < 0.5:
            self.sizes["k"] = HIDDEN
            self.column = "k"
        else:
            self.column = f"({draw_index(dice, self.sizes)}) mod {HIDDEN}"
        self.indices = [draw_index(dice, self.sizes) for _ in range(dice.choice([1, 2, 2]))]
        self.shape = [find_largest(index, self.sizes) + 1 for index in self.indices]
        self.weight_type = f"tensor<{'x'.join(map(str, self.shape))}xf32>"
        self.type = f"tensor<?x{self.sizes['n']}xf32>"

    def mlir(self):
        loops = ", ".join(["t", *self.sizes])
        indices = [f"t, {self.column}", ", ".join(self.indices), "t, n"]
        maps = ", ".join(f"affine_map<({loops}) -> ({index})>" for index in indices)
        kinds = ", ".join(['"parallel"', '"parallel"', '"reduction"'][: len(self.sizes) + 1])
        name, type = self.result, self.type
        return f"""
  %empty_{name} = tensor.empty(%tokens) : {type}
  %zeros_{name} = linalg.fill ins(%zero : f32) outs(%empty_{name} : {type}) -> {type}
  %{name} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
      ins(%x, %{self.weight} : tensor<?x{HIDDEN}xf32>, {self.weight_type})
      outs(%zeros_{name} : {type}) {{
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  }} -> {type}"""

    def compute(self, tensors):
        def take(name, *indices):
            tokens = len(tensors["hidden_states"])
            return tensors[name][tuple(evaluate(index, self.sizes, tokens) for index in indices)]

        products = take("hidden_states", "t", self.column) * take(self.weight, *self.indices)
        return products.sum(2) if "k" in self.sizes else products


def generate(seed):
    dice = random.Random(seed)
    ops = [Generic(dice, number) for number in range(OPS_PER_LAYER)]
    weights = ", ".join(
        f'%{op.weight}: {op.weight_type} {{moe.name = "{op.weight}"}}' for op in ops
    )
    results = ", ".join(f'{op.type} {{moe.name = "{op.result}"}}' for op in ops)
    source = f"""func.func @layer(%x: tensor<?x{HIDDEN}xf32>, {weights}) -> ({results}) {{
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %tokens = tensor.dim %x, %c0 : tensor<?x{HIDDEN}xf32>{"".join(op.mlir() for op in ops)}
  return {", ".join(f"%{op.result}" for op in ops)} : {", ".join(op.type for op in ops)}
}}
"""

    def compute(tensors, routing):
        return {op.result: op.compute(tensors) for op in ops}

    def draw_weights(random):
        return {op.weight: random.standard_normal(op.shape, np.float32) for op in ops}

    recipe = Recipe(f"generic_{seed}", source)
    return Layer(recipe, None, compute, draw_weights=draw_weights)


@on(*map(generate, range(8)))
def test_any_indexing_map(subject):
    for count in 0, 1, 37, 301:
        inputs = subject.draw_inputs(count)
        expected = subject.layer.expected(subject.arrays | inputs)
        for name, output in subject.run(inputs).items():
            # A sum may cancel, so its error is measured against its terms, which are about 1.
            np.testing.assert_allclose(output, expected[name], atol=1e-4, rtol=1e-5, err_msg=name)
