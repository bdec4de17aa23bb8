"""Upstream ops on each token's row, as text. `name` is the result, and begins other names."""

from support.formats import Tensor

ELEMENT, ROW, COLUMN = (f"affine_map<(t, n) -> ({index})>" for index in ["t, n", "t", "n"])
EPSILON = 1e-3


def _generic(name, inputs, result, body):
    """`inputs` are (value, type, map). A vector for a result is a sum along each row, from 0."""
    values, types, maps = zip(*inputs, strict=True)
    is_sum = len(result.shape) == 1
    maps = ", ".join([*maps, ROW if is_sum else ELEMENT])
    kinds = f'"parallel", "{"reduction" if is_sum else "parallel"}"'
    elements = ", ".join(f"%in{i}: {t.dtype}" for i, t in enumerate([*types, result]))
    return f"""{name}_0 = arith.constant 0 : index
  {name}_rows = tensor.dim {values[0]}, {name}_0 : {types[0]}
  {name}_zero = arith.constant {0 if result.dtype == "i32" else 0.0} : {result.dtype}
  {name}_zeros = tensor.splat {name}_zero[{name}_rows] : {result}
  {name} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
      ins({", ".join(values)} : {", ".join(map(str, types))}) outs({name}_zeros : {result}) {{
  ^bb0({elements}):
    {body}
    linalg.yield %result : {result.dtype}
  }} -> {result}"""


def _convert(name, value, source, target):
    op = "bitcast" if source == target else "extf" if target == "f32" else "truncf"
    return f"{name} = arith.{op} {value} : {source} to {target}"


def rms_norm(name, rows, type, gain, gain_type):
    """`gain` is one vector, or has a row for each of `rows`."""
    sums, widen = Tensor("f32", (-1,)), _convert("%x", "%in0", type.dtype, "f32")
    square = f"""{widen}
    %square = arith.mulf %x, %x : f32
    %result = arith.addf %in1, %square : f32"""
    scale = f"""{widen}
    {_convert("%gain", "%in2", type.dtype, "f32")}
    %share = arith.constant {1 / type.shape[1]:.9e} : f32
    %epsilon = arith.constant {EPSILON:e} : f32
    %mean = math.fma %in1, %share, %epsilon : f32
    %factor = math.rsqrt %mean : f32
    %unit = arith.mulf %x, %factor : f32
    %value = arith.mulf %unit, %gain : f32
    {_convert("%result", "%value", "f32", type.dtype)}"""
    inputs = [(rows, type, ELEMENT), (f"{name}_sums", sums, ROW)]
    inputs.append((gain, gain_type, COLUMN if len(gain_type.shape) == 1 else ELEMENT))
    return [_generic(f"{name}_sums", inputs[:1], sums, square), _generic(name, inputs, type, scale)]


def drop_light_slots(name, ids, weights, top_k, threshold):
    slots = Tensor("i32", (-1, top_k))
    body = f"""%threshold = arith.constant {threshold:e} : f32
    %none = arith.constant -1 : i32
    %is_kept = arith.cmpf oge, %in1, %threshold : f32
    %result = arith.select %is_kept, %in0, %none : i32"""
    inputs = [(ids, slots, ELEMENT), (weights, slots._replace(dtype="f32"), ELEMENT)]
    return _generic(name, inputs, slots, body)


def add_passed_tokens(name, output, tokens, type, ids, weights, top_k, experts):
    """Adds each token once for every slot whose id is past the `experts`, by its weight."""
    slots, sums = Tensor("i32", (-1, top_k)), Tensor("f32", (-1,))
    weigh = f"""%experts = arith.constant {experts} : i32
    %is_passed = arith.cmpi sge, %in0, %experts : i32
    %next = arith.addf %in2, %in1 : f32
    %result = arith.select %is_passed, %next, %in2 : f32"""
    add = f"""{_convert("%sum", "%in0", type.dtype, "f32")}
    {_convert("%x", "%in1", type.dtype, "f32")}
    %value = math.fma %x, %in2, %sum : f32
    {_convert("%result", "%value", "f32", type.dtype)}"""
    choice = [(ids, slots, ELEMENT), (weights, slots._replace(dtype="f32"), ELEMENT)]
    terms = [(output, type, ELEMENT), (tokens, type, ELEMENT), (f"{name}_weights", sums, ROW)]
    return [_generic(f"{name}_weights", choice, sums, weigh), _generic(name, terms, type, add)]
