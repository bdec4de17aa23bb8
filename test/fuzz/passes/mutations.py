"""Small random changes to a module. The verifier decides which of them are kept."""

import copy
import re

from generic import Block, Op, Value, parse, split_list, types_of, unparse

ELEMENT = re.compile(r"(?:(?<=[x<])|\b)(?:b?f\d+\w*|i\d+|index)\b")
ELEMENTS = ["bf16", "f16", "f32", "i32", "i64"] * 3 + [
    *("f64", "f80", "tf32", "f8E4M3FN", "f8E5M2", "f4E2M1FN", "i0", "i1", "i7", "i8", "i128"),
    *("ui32", "index", "complex<f32>", "vector<2xf32>"),
]
NUMBER = re.compile(r"(?:(?<![\w.^])|(?<=[\d?]x))\d+(?![\d.])")
NUMBERS = [0, 1, 1, 2, 3, 7, 8, 32, 33, 128, 257, 16384, 2**21, 2**31, 2**40, 2**62, 2**63 - 1]
SHAPES = [
    (r"\?", "4"),
    (r"\d+x", "?x"),
    (r"[\d?]+x", ""),
    (r"<", "<1x"),
    (r"<([\d?]+x)*", "<"),
    (r"<([\d?]+x)*", "<*x"),
    (r"<([\d?]+x)([\d?]+x)", r"<\2\1"),
    (r">$", ", 3>"),
    (r"^tensor", "memref"),
    (r"^memref", "tensor"),
]
NAMES = ["layer", "moeLayerForward", "moeLayerWorkspaceSize", "moeParallelFor", "memcpy", "a b"]
MARKS = ["moe.forward", "moe.micro_batches"] + [
    f'moe.mesh = #moe.mesh<tp = 2, ep = 2, dispatch = "{mode}">'
    for mode in ("replicated", "all-gather")
]
MATH = ["exp", "erf", "tanh", "log", "cbrt", "sqrt", "rsqrt", "round", "floor", "absf", "atanh"]
BINARY = [
    *("arith.addf", "arith.divf", "arith.remf", "arith.maximumf", "arith.minnumf"),
    *("math.powf", "math.atan2", "math.copysign"),
]
INTEGER = ["addi", "divsi", "ceildivsi", "floordivsi", "remui", "shli", "maxui"]

MUTATIONS = []


def mutation(function):
    MUTATIONS.append(function)
    return function


class Site:
    """A random op of a module, and the means to change what is around it."""

    def __init__(self, text, random):
        self.module, self.random, self.pick = parse(text), random, random.choice
        functions = [op for op, _ in self.module.walk() if op.name in ("func.func", "gpu.func")]
        self.function = self.pick([op for op in functions if op.blocks()])
        places = list(self.function.walk())
        ours = [place for place in places if place[0].name.startswith("moe")]
        self.op, self.block = self.pick(ours if ours and random.random() < 0.8 else places)
        self.entry = self.function.blocks()[0]

    def position(self):
        return self.block.ops.index(self.op)

    def slot(self):
        """Returns the index of one of the op's operands."""
        return self.pick(range(len(self.op.operands)))

    def values(self):
        within = [value for op, _ in self.function.walk() for value in op.results]
        return self.entry.arguments + within

    def earlier(self):
        before = [value for op in self.block.ops[: self.position()] for value in op.results]
        return self.entry.arguments + self.block.arguments + before

    def add(self, name, operands, type_, properties="", regions=()):
        """Inserts an op before this one, and returns its result."""
        op = Op(name, list(operands), [Value(type_)], f" <{{{properties}}}>", list(regions))
        self.block.ops.insert(self.position(), op)
        return op.results[0]

    def constant(self, value, type_="index"):
        return self.add("arith.constant", [], type_, f"value = {value} : {type_}")

    def condition(self):
        rows = next(value for value in self.entry.arguments if "<?" in value.type)
        count = self.add(f"{rows.type[:6]}.dim", [rows, self.constant(0)], "index")
        return self.add("arith.cmpi", [count, self.constant(3)], "i1", "predicate = 2 : i64")

    def grow(self, attributes):
        """Keeps the function's `arg_attrs` or `res_attrs` in step with one more value."""
        pattern = rf"({attributes} = \[.*?\}})\](?=, (function_type|sym_name))"
        self.function.properties = re.sub(pattern, r"\1, {}]", self.function.properties, count=1)

    def argument(self, type_):
        self.entry.arguments.append(Value(type_))
        self.grow("arg_attrs")
        return self.entry.arguments[-1]

    def define(self, block, signature=""):
        """Adds a private function, and returns the property that calls it."""
        name = f"f{self.random.getrandbits(32)}"
        properties = f'function_type = {signature}, sym_name = "{name}", sym_visibility = "private"'
        function = Op("func.func", properties=f" <{{{properties}}}>")
        function.regions = [[block] if block else []]
        self.module.blocks()[0].ops.append(function)
        return f"callee = @{name}"

    def replace(self, old, new):
        for op, _ in self.function.walk():
            op.operands = [new if operand is old else operand for operand in op.operands]

    def rewrite_all(self, change):
        for op, block in self.module.walk():
            op.properties, op.attributes = change(op.properties), change(op.attributes)
            for value in op.results + block.arguments:
                value.type = change(value.type)

    def substitute(self, pattern, text, new):
        match = self.pick(list(re.finditer(pattern, text)))
        return text[: match.start()] + match.expand(new) + text[match.end() :]

    def retype(self, pattern, new):
        """Changes the type of one of the op's values, or of all that have that type."""
        value = self.pick(self.op.operands + self.op.results)
        old, value.type = value.type, self.substitute(pattern, value.type, new)
        if self.random.random() < 0.5:
            self.rewrite_all(lambda text: value.type if text == old else text)


def yielding(values, arguments=(), ops=()):
    return [Block(arguments=list(arguments), ops=[*ops, Op("scf.yield", list(values))])]


# Types and attributes


@mutation
def change_element(site):
    site.retype(ELEMENT, site.pick(ELEMENTS))


@mutation
def change_shape(site):
    site.retype(*site.pick([*SHAPES, *[(NUMBER, str(site.pick(NUMBERS)))] * 5]))


@mutation
def change_everywhere(site):
    """Sizes and types that must agree go on agreeing."""
    pattern, choices = site.pick([(ELEMENT, ELEMENTS), (NUMBER, NUMBERS), (NUMBER, NUMBERS)])
    old = site.pick(pattern.findall(types_of(site.op.operands + site.op.results)))
    new = str(site.pick(choices))

    def change(text):
        return pattern.sub(lambda match: new if match[0] == old else match[0], text)

    site.rewrite_all(change)


@mutation
def change_attribute(site):
    op = site.pick([site.op, site.op, site.function])
    if site.random.random() < 0.7:
        op.properties = site.substitute(NUMBER, op.properties, str(site.pick([-1, *NUMBERS])))
    else:
        item = site.pick(split_list(op.properties.strip()[2:-2]))
        op.properties = re.sub(f", {re.escape(item)}|{re.escape(item)}(, )?", "", op.properties)


# Uses


@mutation
def rewire(site):
    slot = site.slot()
    values = site.pick([site.earlier(), site.earlier(), site.values()])
    alike = [value for value in values if value.type == site.op.operands[slot].type]
    site.op.operands[slot] = site.pick(site.pick([alike, alike, values]))


@mutation
def add_or_drop_operand(site):
    operands = site.op.operands
    sizes = re.search(r"(?<=operandSegmentSizes = array<i32: )[^>]*", site.op.properties)
    segments = [int(size) for size in sizes[0].split(",")] if sizes else [len(operands)]
    segment, step = site.pick(range(len(segments))), site.pick([-1, 1])
    start = sum(segments[:segment])
    operands[start : start + (step < 0)] = [site.pick(site.earlier())] * (step > 0)
    segments[segment] += step
    if sizes:
        site.op.properties = site.op.properties.replace(sizes[0], str(segments)[1:-1], 1)


@mutation
def repeat_op(site):
    twin = copy.deepcopy(site.op, {id(value): value for value in site.earlier()})
    site.block.ops.insert(site.position(), twin)
    for old, new in zip(site.op.results, twin.results, strict=True):
        for op, _ in site.function.walk():
            op.operands = [site.pick([old, new]) if use is old else use for use in op.operands]


@mutation
def move_op(site):
    block = site.pick([site.block, site.block, site.pick(list(site.module.walk()))[1]])
    site.block.ops.remove(site.op)
    block.ops.insert(site.pick(range(len(block.ops))), site.op)


@mutation
def erase_op(site):
    site.block.ops.remove(site.op)
    for result in site.op.results:
        site.replace(result, site.argument(result.type))


@mutation
def return_value(site):
    results = site.function.blocks()[-1].ops[-1].operands
    if results and site.random.random() < 0.4:
        results[0] = site.pick(site.op.results)
    else:
        results.append(site.pick(site.op.results + site.op.operands))
        site.grow("res_attrs")


@mutation
def change_source(site):
    slot = site.slot()
    type_ = site.op.operands[slot].type
    one = "1.0" if re.search(r"f\d", type_) else "1"

    def sizes():
        return [site.constant(site.pick([0, 5])) for _ in range(type_.count("?"))]

    sources = [
        lambda: site.argument(type_),
        lambda: site.constant(f"dense<{one}>" if "<" in type_ else one, type_),
        lambda: site.constant(site.pick([-1, *NUMBERS]), type_),
        lambda: site.add("tensor.empty", sizes(), type_),
        lambda: site.add("ub.poison", [], type_),
        lambda: site.add("func.call", [], type_, site.define(None, f"() -> {type_}")),
    ]
    site.op.operands[slot] = site.pick(sources)()


@mutation
def detour(site):
    """Passes an operand through an op of another dialect."""
    slot = site.slot()
    value = site.op.operands[slot]
    type_, inner = value.type, Value(value.type)
    other = site.pick([each for each in site.earlier() if each.type == type_])

    def cast():
        pattern, new = site.pick(SHAPES[:6])
        via = site.substitute(pattern, type_, new)
        name = f"{type_[:6]}.cast"
        return site.add(name, [site.add(name, [value], via)], type_)

    def loop():
        operands = [site.constant(0), site.constant(2), site.constant(1), value]
        body = yielding([site.pick([inner, other])], [Value("index"), inner])
        return site.add("scf.for", operands, type_, regions=[body])

    def branch():
        regions = [yielding([value]), yielding([other])]
        return site.add("scf.if", [site.condition()], type_, regions=regions)

    def call():
        body = Block(arguments=[inner], ops=[Op("func.return", [inner])])
        callee = site.define(body)
        if site.random.random() < 0.1:
            body.ops = [Op("llvm.unreachable")]
        elif site.random.random() < 0.3:
            again = Op("func.call", [inner], [Value(type_)], f" <{{{callee}}}>")
            body.ops = [again, Op("func.return", again.results)]
        return site.add("func.call", [value], type_, callee)

    def copy_onto():
        scalars = [Value(ELEMENT.findall(type_)[-1]) for _ in range(2)]
        body = [Block(arguments=scalars, ops=[Op("linalg.yield", scalars[:1])])]
        segments = "operandSegmentSizes = array<i32: 1, 1>"
        return site.add("linalg.copy", [value, other], type_, segments, [body])

    detours = [
        *(cast, loop, branch, call, copy_onto),
        lambda: site.add("arith.select", [site.condition(), value, other], type_),
        lambda: site.add("tensor.concat", [value, other], type_, "dim = 0 : i64"),
        lambda: site.add("arith.addf", [value, other], type_),
        lambda: site.add("builtin.unrealized_conversion_cast", [value], type_),
    ]
    site.op.operands[slot] = site.pick(detours)()


@mutation
def extend_body(site):
    """Adds arithmetic in another type to a scalar body."""
    site.op, site.block = site.pick([p for p in site.function.walk() if p[0].name == "moe.yield"])
    value, type_ = site.op.operands[0], site.pick(ELEMENTS)
    if "f" not in type_:
        there, back, name = "fptosi", "sitofp", f"arith.{site.pick(INTEGER)}"
    else:
        there, back = ("extf", "truncf")[:: 1 if type_ in ("f64", "f80") else -1]
        name = site.pick([*BINARY, *(f"math.{name}" for name in MATH)])
    rounding = f"roundingmode = {site.pick(range(5))} : i32" * (site.random.random() < 0.1)
    if type_ != "f32":
        value = site.add(f"arith.{there}", [value], type_, rounding * (there == "truncf"))
    value = site.add(name, [value] * (1 if name[5:] in MATH else 2), type_)
    site.op.operands[0] = value if type_ == "f32" else site.add(f"arith.{back}", [value], "f32")


# Structure


@mutation
def enclose(site):
    """Moves a run of ops into a region or a function."""
    ops, start = site.block.ops, site.position()
    run = ops[start : min(start + site.pick([1, 2, 4, 20]), len(ops) - 1)]
    within = run + [op for outer in run for op, _ in outer.walk()]
    site.op = ops[start + len(run)]
    del ops[start : start + len(run)]
    used = {operand for op, _ in site.function.walk() for operand in op.operands}
    given = [value for op in run for value in op.results if value in used]
    outer = Op("scf.execute_region", results=[Value(value.type) for value in given])
    for old, new in zip(given, outer.results, strict=True):
        site.replace(old, new)

    kind = site.pick(["region", "if", "for", "call"])
    outer.regions = [yielding(given, ops=run)]
    if kind == "call":
        earlier = set(site.earlier())
        taken = {use: Value(use.type) for op in within for use in op.operands if use in earlier}
        for op in within:
            op.operands = [taken.get(operand, operand) for operand in op.operands]
        body = Block(arguments=list(taken.values()), ops=[*run, Op("func.return", given)])
        outer.name, outer.operands, outer.regions = "func.call", list(taken), []
        outer.properties = f" <{{{site.define(body)}}}>"
    elif kind == "if":
        outer.name, outer.operands = "scf.if", [site.condition()]
        outer.regions.append(copy.deepcopy(outer.regions[0], {id(v): v for v in site.earlier()}))
    elif kind == "for":
        alike = [[v for v in site.earlier() if v.type == value.type] for value in given]
        inits = [site.pick(values) for values in alike]
        outer.name = "scf.for"
        outer.operands = [site.constant(0), site.constant(2), site.constant(1), *inits]
        outer.regions[0][0].arguments = [Value("index"), *(Value(v.type) for v in given)]
    ops.insert(site.position(), outer)


@mutation
def split_block(site):
    """The rest follows a branch, or is never reached, so that its uses may form a cycle."""
    region = next(r for op, _ in site.module.walk() for r in op.regions if site.block in r)
    rest = Block(f"^b{site.random.getrandbits(32)}", ops=site.block.ops[site.position() :])
    passed = site.op.operands[: site.pick([0, 3])]
    rest.arguments = [Value(value.type) for value in passed]
    site.op.operands[: len(passed)] = rest.arguments
    exits = [Op("cf.br", passed, properties=f"[{rest.label}]")] * 2 + [Op("llvm.unreachable")]
    site.block.ops[site.position() :] = [site.pick(exits)]
    region.insert(region.index(site.block) + 1, rest)


@mutation
def change_function(site):
    function, top = site.function, site.module.blocks()[0].ops

    def rename():
        name = f'sym_name = "{site.pick(NAMES)}"'
        function.properties = re.sub(r'sym_name = "[^"]*"', name, function.properties)

    def hide():
        function.properties = function.properties.rstrip().removesuffix("}>")
        function.properties += ', sym_visibility = "private"}>'

    def declare():
        hide()
        function.regions = [[]]

    def add_hidden_twin():
        top.append(copy.deepcopy(function))
        hide()
        rename()

    def mark():
        others = function.attributes.strip()[1:-1]
        function.attributes = f" {{{', '.join(filter(None, [others, site.pick(MARKS)]))}}}"

    def nest():
        top[:] = [Op("builtin.module", regions=[[Block(ops=top[:])]])]

    def dissolve():
        # A module's body is a graph region.
        sources = Op("builtin.unrealized_conversion_cast", results=site.entry.arguments)
        sink = Op(sources.name, site.entry.ops[-1].operands, [Value("i1")])
        top[:] = [sources, *site.entry.ops[:-1], sink]
        if site.random.random() < 0.7:
            rewire(site)

    site.pick([rename, hide, declare, add_hidden_twin, mark, nest, dissolve])()


def keep_one_kernel(text, random):
    """A layer's many kernels would make each step slow."""
    module = parse(text)
    kernels = [op for op, _ in module.walk() if op.name in ("gpu.launch", "gpu.func", "llvm.func")]
    kernels = [op for op in kernels if op.name == "gpu.launch" or "kernel" in op.attributes]
    if not kernels:
        return text
    kernels.remove(random.choice(kernels))
    names = [
        name
        for op in kernels
        for name in re.findall(r'sym_name = "(\w+)"', op.properties + op.attributes)
    ]
    for op, block in list(module.walk()):
        if op in kernels or any(re.search(rf"::@{name}\b", op.properties) for name in names):
            block.ops.remove(op)
    return unparse(module)


def mutate(text, random):
    """Returns `text` with one change, or as it is if none of some tries applies."""
    for _ in range(10):
        try:
            site = Site(text, random)
            random.choice(MUTATIONS)(site)
            return unparse(site.module)
        except (IndexError, StopIteration):
            continue
    return text
