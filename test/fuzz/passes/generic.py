"""IR in MLIR's generic form, as a tree that need not be valid.

Types and attributes stay text. An op's signature is printed from its values, so one change of a
value's type reaches every use.
"""

import functools
import itertools
import re
from dataclasses import dataclass, field

OP = re.compile(r'(?:(%\w+)(?::\d+)? = )?"([\w.]+)"\(([^)]*)\)(.*)')
LABEL = re.compile(r"(\^\w+)(?:\((.*)\))?:(?: +//.*)?")
FUNCTION_TYPE = re.compile(r"function_type = .*?(?=, (?:no_inline|res_attrs|sym_name)\b)")


@dataclass(eq=False)
class Value:
    type: str
    name: str = ""


@dataclass(eq=False)
class Block:
    label: str = "^bb0"
    arguments: list = field(default_factory=list)
    ops: list = field(default_factory=list)


@dataclass(eq=False)
class Op:
    name: str
    operands: list = field(default_factory=list)
    results: list = field(default_factory=list)
    # Successors and properties stand before the regions, other attributes after them.
    properties: str = ""
    regions: list = field(default_factory=list)
    attributes: str = ""

    def blocks(self):
        return [block for region in self.regions for block in region]

    def walk(self):
        """Yields each op within this one, with its block, in the order of the text."""
        for block in self.blocks():
            for op in block.ops:
                yield op, block
                yield from op.walk()


@functools.cache
def split_list(text):
    items, depth = [""], 0
    for token in re.split(r'("(?:\\.|[^"\\])*"|->|[][(){}<>,])', text):
        depth += (token in ("(", "[", "{", "<")) - (token in (")", "]", "}", ">"))
        if token == "," and depth == 0:
            items.append("")
        else:
            items[-1] += token
    return tuple(item.strip() for item in items if item.strip())


def parse(text):
    """Takes what `--mlir-print-op-generic --mlir-print-local-scope` prints."""
    lines = (line.strip() for line in text.strip().splitlines())
    values = {}

    def lookup(name, type_=None):
        value = values.setdefault(name, Value(""))
        value.type = type_ or value.type
        return value

    def parse_regions(op):
        op.regions = [[]]
        while not (line := next(lines)).startswith("})"):
            region = op.regions[-1]
            if line == "}, {":
                op.regions.append([])
            elif label := LABEL.fullmatch(line):
                arguments = [lookup(*item.split(": ", 1)) for item in split_list(label[2] or "")]
                region.append(Block(label[1], arguments))
            else:
                region += [] if region else [Block()]
                region[-1].ops.append(parse_op(line))
        return line.removeprefix("})")

    def parse_op(line):
        result, name, operands, rest = OP.fullmatch(line).groups()
        op = Op(name, [lookup(operand) for operand in split_list(operands)])
        if rest.endswith("({"):
            op.properties = rest.removesuffix("({")
            op.attributes, _, signature = parse_regions(op).rpartition(" : (")
        else:
            op.properties, _, signature = rest.rpartition(" : (")
        types = split_list(signature.partition(") -> ")[2].removeprefix("(").removesuffix(")"))
        for index, type_ in enumerate(types):
            op.results.append(lookup(f"{result}#{index}" if len(types) > 1 else result, type_))
        return op

    return parse_op(next(lines))


def types_of(values):
    return f"({', '.join(value.type for value in values)})"


def signature_of(function):
    exits = [op for op, _ in function.walk() if op.name == "func.return"]
    results = exits[-1].operands if exits else []
    return f"{types_of(function.blocks()[0].arguments)} -> {types_of(results)}"


def unparse(module):
    numbers = itertools.count()

    def names(values):
        for value in values:
            value.name = value.name or f"%v{next(numbers)}"
        return ", ".join(value.name for value in values)

    def print_block(block):
        arguments = ", ".join(f"{names([value])}: {value.type}" for value in block.arguments)
        return f"{block.label}({arguments}):\n" + "".join(map(print_op, block.ops))

    def print_op(op):
        text = op.properties
        if op.name == "func.func" and op.blocks():
            text = FUNCTION_TYPE.sub(lambda _: f"function_type = {signature_of(op)}", text)
        regions = ["{\n" + "".join(map(print_block, region)) + "}" for region in op.regions]
        text += f" ({', '.join(regions)})" if regions else ""
        return (
            f'{names(op.results)}{" = " if op.results else ""}"{op.name}"({names(op.operands)})'
            f"{text}{op.attributes} : {types_of(op.operands)} -> {types_of(op.results)}\n"
        )

    return print_op(module)
