"""Prints C++ that compiles only if one of our headers agrees with the real one.

Usage: compare_declarations.py OURS.h REAL.h. It compares each constant, each type's size, each
field's offset, and the sizes of each function's parameters.
"""

import re
import sys
from pathlib import Path

# Open MPI's names for the fields that we name otherwise.
FIELDS = {
    "source": "MPI_SOURCE",
    "tag": "MPI_TAG",
    "error": "MPI_ERROR",
    "cancelled": "_cancelled",
    "bytes": "_ucount",
}
SIGNATURE = """
template <typename Result, typename... Parameters>
constexpr unsigned long long hashSizes(Result (*)(Parameters...)) {
  unsigned long long hash = sizeof(Result);
  ((hash = hash * 257 + sizeof(Parameters)), ...);
  return hash;
}
#define SIZES(pointer) hashSizes(static_cast<decltype(pointer)>(nullptr))
"""

ours, real = sys.argv[1:]
text = re.sub(r"//.*", "", Path(ours).read_text())
namespace = re.search(r"^namespace (\S+) {", text, re.M)[1]
table = re.findall(r"^struct (\w+) {\n+#define", text, re.M)[0]
name = r"(?:CU|cu|nccl|MPI_)\w+"

# Each is an expression in our namespace, and the same in the real header's terms.
facts = [(f"(long long){n}",) * 2 for n in re.findall(rf"\b({name}) = -?\d", text)]
facts += [(f"sizeof({n})",) * 2 for n in re.findall(rf"^(?:using|enum) ({name})", text, re.M)]
for struct, body in re.findall(rf"^struct (?:alignas\S+ )?({name}) {{(.*?)^}}", text, re.M | re.S):
    facts.append((f"sizeof({struct})",) * 2)
    for field in re.findall(r"(\w+)(?:\[\d+\])?[,;]", re.sub(r"{.*}", "", body, flags=re.S)):
        theirs = FIELDS.get(field, field)
        facts.append((f"offsetof({struct}, {field})", f"offsetof({struct}, {theirs})"))
functions = re.findall(
    rf"^  X\((?:ncclResult_t, |const char \*, )?({name}),(?! MPI_[A-Z_]+,)", text, re.M
)
facts += [(f"SIZES({table}::{n})", f"SIZES(&{n})") for n in functions]
if not functions or len(facts) == len(functions):
    sys.exit(f"{ours}: found no declarations")

# Ours are read first, since the real header may define their names as macros.
print(f'#include "{ours}"\n{SIGNATURE}\nnamespace {namespace} {{')
for index, (own, _) in enumerate(facts):
    print(f"constexpr auto fact{index} = {own};")
print(f"}}\n#include <{real}>")
for index, (_, theirs) in enumerate(facts):
    print(f"static_assert({namespace}::fact{index} == {theirs});")
