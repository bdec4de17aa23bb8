"""Writes and prints small safetensors files.

tensors.py write FILE NAME=DTYPE:2x3:1,2,3,4,5,6 ...
tensors.py raw FILE HEADER DATA_BYTES
tensors.py print FILE
"""

import json
import struct
import sys
from pathlib import Path

FORMATS = {
    "F16": "e",
    "F32": "f",
    "F64": "d",
    "F8_E4M3": "B",
    "I16": "h",
    "I32": "i",
    "I64": "q",
    "U8": "B",
    "U64": "Q",
}


def encode(dtype: str, text: str) -> bytes:
    if text.startswith("0x"):
        return bytes.fromhex(text[2:])[::-1]
    if dtype == "BF16":
        return encode("F32", text)[2:]
    code = FORMATS[dtype]
    return struct.pack("<" + code, float(text) if code in "efd" else int(text))


def decode(dtype: str, data: bytes) -> list[float]:
    if dtype == "BF16":
        return decode("F32", b"".join(b"\0\0" + data[i : i + 2] for i in range(0, len(data), 2)))
    return [value for (value,) in struct.iter_unpack("<" + FORMATS[dtype], data)]


def save(path: Path, header: str, data: bytes) -> None:
    path.write_bytes(struct.pack("<Q", len(header.encode())) + header.encode() + data)


def write(path: Path, specs: list[str]) -> None:
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    data = b""
    for spec in specs:
        name, _, rest = spec.partition("=")
        dtype, shape, values = rest.split(":")
        start = len(data)
        data += b"".join(encode(dtype, value) for value in values.split(",") if value)
        header[name] = {
            "dtype": dtype,
            "shape": [int(size) for size in shape.split("x")],
            "data_offsets": [start, len(data)],
        }
    save(path, json.dumps(header), data)


def show(path: Path) -> None:
    content = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    for name, entry in sorted(json.loads(content[8:start]).items()):
        begin, end = entry["data_offsets"]
        values = decode(entry["dtype"], content[start + begin : start + end])
        print(name, entry["dtype"], entry["shape"], *values)


if __name__ == "__main__":
    command, file, *arguments = sys.argv[1:]
    if command == "write":
        write(Path(file), arguments)
    elif command == "raw":
        save(Path(file), arguments[0], bytes(int(arguments[1])))
    else:
        show(Path(file))
