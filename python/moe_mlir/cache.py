"""Keeps libraries on disk, under the hash of all that they were made from."""

import base64
import contextlib
import ctypes
import fcntl
import functools
import hashlib
import lzma
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from moe_mlir import native

LAYOUT_VERSION = "v1"
LIBRARY = "layer.so"
# Written last, so an entry that was cut short or damaged is made again.
CHECKSUM = "layer.sha256"
_MFD_CLOEXEC = 1
_DESCRIPTORS = "/proc/self/fd/"
_EMBEDDED = "moe-mlir-library-v1:"

_located: dict[str, str] = {}


def get_folder() -> Path:
    if folder := os.environ.get("MOE_MLIR_CACHE"):
        return Path(folder).absolute()
    # Unlike Path.home(), this does not fail for a user who has no home.
    return (
        Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")).absolute()
        / "moe-mlir"
    )


def hash_file(path: str | Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def _is_whole(entry: Path) -> bool:
    try:
        return (entry / CHECKSUM).read_bytes() == hash_file(entry / LIBRARY).encode()
    except OSError:
        return False


def find_or_make(key: Iterable[bytes], make: Callable[[Path], object]) -> Path:
    """Returns the library of `key`. If there is none, `make` writes it to the path that it gets.

    Of several processes that want one entry, one makes it while the others wait.
    """
    digest = hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in key))
    entry = get_folder() / LAYOUT_VERSION / digest.hexdigest()[:32]
    if _is_whole(entry):
        return entry / LIBRARY
    try:
        entry.mkdir(parents=True, exist_ok=True)
        lock = (entry / "lock").open("a")
    except OSError as error:
        advice = "cannot write to the cache, which MOE_MLIR_CACHE can move"
        raise OSError(error.errno, f"{advice}: {error.strerror}", str(entry)) from None
    with lock:
        # A file system without locks only costs work done twice: files appear by renaming.
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not _is_whole(entry):
            with tempfile.TemporaryDirectory(dir=entry) as name:
                scratch = Path(name)
                make(scratch / LIBRARY)
                (scratch / CHECKSUM).write_text(hash_file(scratch / LIBRARY))
                for file in sorted(scratch.iterdir(), key=lambda file: file.name == CHECKSUM):
                    file.replace(entry / file.name)
    return entry / LIBRARY


def holds(library: Path) -> bool:
    return library.parent.parent == get_folder() / LAYOUT_VERSION


def adopt(library: Path) -> Path:
    """Returns a copy named after its content, since a process never loads one path twice."""
    if holds(library):
        return library
    native.call(ValueError, "moeCheckIsWhole", native.encode_path(library))
    return _keep(library.read_bytes())


def _keep(content: bytes) -> Path:
    try:
        return find_or_make([b"copy", content], lambda path: path.write_bytes(content))
    except OSError:
        return _keep_in_memory(content)


@functools.cache
def _keep_in_memory(content: bytes) -> Path:
    """Stands in for a cache that cannot be written, for as long as the process lasts."""
    # Some builds of Python lack os.memfd_create.
    descriptor = ctypes.CDLL(None).memfd_create(LIBRARY.encode(), _MFD_CLOEXEC)
    with open(descriptor, "wb", closefd=False) as file:
        file.write(content)
        return Path(f"{_DESCRIPTORS}{file.fileno()}")


@functools.cache
def embed(library: str) -> str:
    """Returns text that holds the library itself, for a file that goes to another machine."""
    content = Path(library).read_bytes()
    packed = base64.b64encode(lzma.compress(content)).decode()
    return f"{_EMBEDDED}{hashlib.sha256(content).hexdigest()}{packed}"


def locate(library: str) -> str:
    """Returns the path of a library that is given by its path, or by `embed`."""
    if not library.startswith(_EMBEDDED):
        return library
    # Hashing all of the text would take longer than a small layer.
    head = library[: len(_EMBEDDED) + 2 * hashlib.sha256().digest_size]
    if head not in _located:
        try:
            content = lzma.decompress(base64.b64decode(library[len(head) :]))
        except (ValueError, lzma.LZMAError) as error:
            raise ValueError(f"the exported layer's library is damaged: {error}") from None
        _located[head] = str(_keep(content))
    return _located[head]


def check_can_travel(library: str) -> None:
    """In another process, the path of a library in memory would name another file."""
    if library.startswith(_DESCRIPTORS):
        raise RuntimeError(
            f"the layer's library is in memory, as the cache in {get_folder()} cannot be written; "
            "to save or export the layer, set MOE_MLIR_CACHE to a folder that can"
        )
