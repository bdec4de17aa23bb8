"""The derivative of each scalar op, and of the linalg and tensor ops, against autograd."""

import pytest

import moe_mlir
from cases import assert_close

torch = pytest.importorskip("torch")

ROWS = "tensor<?x8xf32>"
UNARY = "atan cos cosh erf erfc exp exp2 expm1 log log10 log1p log2 rsqrt sin sinh sqrt tan tanh"
# Each takes %x and %y in (0.1, 1.1), and %d, their difference.
SCALAR = {
    f"math.{name} %x": lambda x, y, f=name: getattr(torch, f)(x) for name in UNARY.split()
} | {
    "math.absf %d": lambda x, y: (x - y).abs(),
    "math.cbrt %x": lambda x, y: x ** (1 / 3),
    "math.floor %d": lambda x, y: (x - y).floor(),
    "math.fma %x, %y, %d": lambda x, y: x * y + x - y,
    "math.copysign %x, %d": lambda x, y: x.copysign(x - y),
    "math.powf %x, %y": torch.pow,
    "arith.negf %x": lambda x, y: -x,
    "arith.divf %x, %y": torch.div,
    "arith.maximumf %x, %y": torch.maximum,
    "arith.minnumf %x, %y": torch.minimum,
}


def check(body, reference, num_results, folder):
    """`body` returns results of the inputs' type. Each is differentiated alone."""
    results = ", ".join(f'{ROWS} {{moe.name = "y{i}"}}' for i in range(num_results))
    inputs = ", ".join(f'%{name}: {ROWS} {{moe.name = "{name}"}}' for name in "ab")
    (folder / "layer.mlir").write_text(f"func.func @layer({inputs}) -> ({results}) {{\n{body}\n}}")
    layer = moe_mlir.Layer(moe_mlir.compile(folder / "layer.mlir", target="cpu"), {})
    torch.manual_seed(0)
    operands = [(torch.rand(9, 8) + 0.1).requires_grad_() for _ in "ab"]
    seed = torch.randn(9, 8)
    for actual, expected in zip(layer(*operands), reference(*operands), strict=True):
        assert_close(actual, expected, 1e-5)
        pair = [
            torch.cat(torch.autograd.grad(y, operands, seed, True, materialize_grads=True), 1)
            for y in (actual, expected)
        ]
        assert_close(*pair, 2e-5)


def give(names):
    return f"return {', '.join(names)} : {', '.join([ROWS] * len(names))}"


def test_scalar_ops(tmp_path):
    lines = [
        f"""%r{i} = moe.elementwise %a, %b : {ROWS}, {ROWS} -> {ROWS} {{
        ^bb0(%x: f32, %y: f32):
          %d = arith.subf %x, %y : f32
          %z = {op} : f32
          moe.yield %z
        }}"""
        for i, op in enumerate(SCALAR)
    ]
    lines.append(give([f"%r{i}" for i in range(len(SCALAR))]))
    check("\n".join(lines), lambda x, y: [f(x, y) for f in SCALAR.values()], len(SCALAR), tmp_path)


UPSTREAM = f"""
  %zero = arith.constant 0 : index
  %n = tensor.dim %a, %zero : {ROWS}
  %empty = tensor.empty(%n) : {ROWS}
  %product = arith.mulf %a, %b : {ROWS}
  %softmax = linalg.softmax dimension(1) ins(%product : {ROWS}) outs(%empty : {ROWS}) -> {ROWS}

  %least = arith.constant -1.0 : f32
  %start = tensor.splat %least[%n] : tensor<?xf32>
  %max = linalg.reduce {{ arith.maximumf }} ins(%product : {ROWS}) outs(%start : tensor<?xf32>)
      dimensions = [1]
  %spread = linalg.broadcast ins(%max : tensor<?xf32>) outs(%empty : {ROWS}) dimensions = [1]

  %odd = tensor.extract_slice %a[0, 1] [%n, 4] [1, 2] : {ROWS} to tensor<?x4xf32>
  %middle = tensor.extract_slice %b[0, 2] [%n, 4] [1, 1] : {ROWS} to tensor<?x4xf32>
  %joined = tensor.concat dim(1) %middle, %odd : (tensor<?x4xf32>, tensor<?x4xf32>) -> {ROWS}
  %patched = tensor.insert_slice %middle into %a[0, 3] [%n, 4] [1, 1] : tensor<?x4xf32> into {ROWS}

  %reversed = linalg.generic {{
      indexing_maps = [affine_map<(t, n) -> (t, 7 - n)>, affine_map<(t, n) -> (t, n)>],
      iterator_types = ["parallel", "parallel"]}} ins(%product : {ROWS}) outs(%empty : {ROWS}) {{
  ^bb0(%x: f32, %out: f32):
    linalg.yield %x : f32
  }} -> {ROWS}
  {give(["%softmax", "%spread", "%joined", "%patched", "%reversed"])}"""


def test_upstream_ops(tmp_path):
    def compute(a, b):
        return [
            (a * b).softmax(1),
            (a * b).amax(1, keepdim=True).expand_as(a),
            torch.cat([b[:, 2:6], a[:, 1::2]], 1),
            torch.cat([a[:, :3], b[:, 2:6], a[:, 7:]], 1),
            (a * b).flip(1),
        ]

    check(UPSTREAM, compute, 5, tmp_path)
