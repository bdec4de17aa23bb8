"""Every math op that a body may hold, each in a column of its own."""

import math

import numpy as np

from harness.build import Recipe
from support.layers import Layer, on
from support.subject import report

# Operands are `x` itself, `positive` = |x| + 1/4, `unit` = x / (1 + |x|) and `large` = |x| + 1.
UNARY = {
    "absf": ("x", np.abs),
    "acos": ("unit", np.arccos),
    "acosh": ("large", np.arccosh),
    "asin": ("unit", np.arcsin),
    "asinh": ("x", np.arcsinh),
    "atan": ("x", np.arctan),
    "atanh": ("unit", np.arctanh),
    "cbrt": ("x", np.cbrt),
    "ceil": ("x", np.ceil),
    "cos": ("x", np.cos),
    "cosh": ("x", np.cosh),
    "erf": ("x", np.vectorize(math.erf)),
    "erfc": ("x", np.vectorize(math.erfc)),
    "exp": ("x", np.exp),
    "exp2": ("x", np.exp2),
    "expm1": ("x", np.expm1),
    "floor": ("x", np.floor),
    "log": ("positive", np.log),
    "log10": ("positive", np.log10),
    "log1p": ("unit", np.log1p),
    "log2": ("positive", np.log2),
    "round": ("x", lambda x: np.trunc(x + np.copysign(0.5, x))),
    "roundeven": ("x", np.rint),
    "rsqrt": ("positive", lambda x: x**-0.5),
    "sin": ("x", np.sin),
    "sinh": ("x", np.sinh),
    "sqrt": ("positive", np.sqrt),
    "tan": ("unit", np.tan),
    "tanh": ("x", np.tanh),
    "trunc": ("x", np.trunc),
}
# Each is the right-hand side of a statement, and its value from the operands.
COLUMNS = {
    **{
        f"math.{op} %{operand} : f32": lambda v, operand=operand, f=f: f(v[operand])
        for op, (operand, f) in UNARY.items()
    },
    "math.atan2 %x, %cosine : f32": lambda v: np.arctan2(v["x"], np.cos(v["x"])),
    "math.clampf %x to [%quarter, %one] : f32": lambda v: np.clip(v["x"], 0.25, 1),
    "math.copysign %positive, %x : f32": lambda v: np.copysign(v["positive"], v["x"]),
    "math.fma %x, %unit, %large : f32": lambda v: v["x"] * v["unit"] + v["large"],
    "math.fpowi %x, %three : f32, i32": lambda v: v["x"] ** 3,
    "math.powf %positive, %x : f32": lambda v: v["positive"] ** v["x"],
    "arith.addf %sine, %cosine : f32": lambda v: np.sin(v["x"]) + np.cos(v["x"]),
    "arith.uitofp %finite : i1 to f32": lambda v: np.isfinite(np.log(v["x"])),
    "arith.uitofp %infinite : i1 to f32": lambda v: v["x"] == 0,
    "arith.uitofp %nan : i1 to f32": lambda v: v["x"] < 0,
    "arith.uitofp %normal : i1 to f32": lambda v: (v["x"] > 0) & (v["x"] != 1),
    "arith.sitofp %abs : i32 to f32": lambda v: np.abs(np.trunc(v["x"])),
    "arith.sitofp %ctlz : i32 to f32": lambda v: 32 - _bits(v, int.bit_length),
    "arith.sitofp %ctpop : i32 to f32": lambda v: _bits(v, int.bit_count),
    "arith.sitofp %cttz : i32 to f32": lambda v: _bits(v, lambda n: (n & -n).bit_length() - 1),
}
PROLOGUE = """
    %one = arith.constant 1.0 : f32
    %quarter = arith.constant 0.25 : f32
    %three = arith.constant 3 : i32
    %magnitude = math.absf %x : f32
    %positive = arith.addf %magnitude, %quarter : f32
    %large = arith.addf %magnitude, %one : f32
    %unit = arith.divf %x, %large : f32
    %sine, %cosine = math.sincos %x : f32
    %log = math.log %x : f32
    %finite = math.isfinite %log : f32
    %infinite = math.isinf %log : f32
    %nan = math.isnan %log : f32
    %normal = math.isnormal %log : f32
    %integer = arith.fptosi %x : f32 to i32
    %natural = arith.fptosi %large : f32 to i32
    %abs = math.absi %integer : i32
    %ctlz = math.ctlz %natural : i32
    %ctpop = math.ctpop %natural : i32
    %cttz = math.cttz %natural : i32
    %chosen0 = arith.constant 0.0 : f32"""


def _bits(operands, function):
    return np.array([function(int(value)) for value in operands["large"]])


def _source():
    choices = "".join(
        f"""
    %value{i} = {statement}
    %index{i} = arith.constant {i}.0 : f32
    %is{i} = arith.cmpf oeq, %column, %index{i} : f32
    %chosen{i + 1} = arith.select %is{i}, %value{i}, %chosen{i} : f32"""
        for i, statement in enumerate(COLUMNS)
    )
    rows, vector = f"tensor<?x{len(COLUMNS)}xf32>", f"tensor<{len(COLUMNS)}xf32>"
    return f"""func.func @layer(%input: {rows}, %columns: {vector} {{moe.name = "columns"}})
    -> {rows} {{
  %output = moe.elementwise %input, %columns : {rows}, {vector} -> {rows} {{
  ^bb0(%x: f32, %column: f32):{PROLOGUE}{choices}
    moe.yield %chosen{len(COLUMNS)}
  }}
  return %output : {rows}
}}
"""


def _compute(tensors, routing):
    x = tensors["hidden_states"][:, 0]
    operands = {"x": x, "positive": abs(x) + 0.25, "large": abs(x) + 1, "unit": x / (1 + abs(x))}
    with np.errstate(divide="ignore", invalid="ignore"):
        return {"output": np.stack([f(operands) for f in COLUMNS.values()], axis=1)}


@on(Layer(Recipe("math_ops", _source()), None, _compute))
def test_every_math_op(layer, subject):
    x = np.arange(-512, 513) / 64
    inputs = {"hidden_states": np.repeat(x[:, None], len(COLUMNS), axis=1)}
    subject.change_weights(columns=np.arange(len(COLUMNS)))
    outputs = subject.run(inputs)["output"].T
    problems = {}
    for statement, actual, expected in zip(
        COLUMNS, outputs, layer.expected(inputs)["output"].T, strict=True
    ):
        # Well under the rounding of the f16 that a result may become.
        wrong = np.flatnonzero(~np.isclose(actual, expected, rtol=1e-4, atol=1e-6))
        if len(wrong):
            i = wrong[0]
            problems[statement] = f"{len(wrong)} wrong; at {x[i]}, {actual[i]} not {expected[i]}"
    report(problems)
