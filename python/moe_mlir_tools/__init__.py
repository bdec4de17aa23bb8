"""The native files of moe-mlir, and its commands, which start without importing `moe_mlir`."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

_FOLDER = Path(__file__).resolve().parent


def _find(built: str) -> Path:
    """A wheel has its native files here. A checkout has them in its build folder."""
    installed = _FOLDER / Path(built).name
    return installed if installed.exists() else _FOLDER.parents[1] / "build" / built


# Acts as moe-compile, moe-import or moe-opt, by the name that it is started under.
COMPILER = _find("bin/moe-tools")
RUNNER = _find("bin/moe-run")
LOADER = _find("python/libMoeLoader.so")
XLA_HANDLERS = _find("lib/libMoeXla.so")


def _become(program: Path, name: str) -> NoReturn:
    # Python ignores these, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [name, *sys.argv[1:]])


def moe_compile() -> NoReturn:
    _become(COMPILER, "moe-compile")


def moe_import() -> NoReturn:
    _become(COMPILER, "moe-import")


def moe_opt() -> NoReturn:
    _become(COMPILER, "moe-opt")


def moe_run() -> NoReturn:
    _become(RUNNER, "moe-run")
