"""Runs each case on each target, and keeps a broken CUDA context from spoiling later cases."""

import contextlib
import importlib.util
import os
import re
import shutil

import pytest

from harness import gpu
from harness.build import BUILD, CPU, GPU, CompileError
from moe_mlir.runtime import Library
from support.memory import DeviceMemory, HostMemory
from support.subject import Subject


def pytest_addoption(parser):
    parser.addoption("--target", choices=[CPU, GPU], help="run only the cases of this target")
    parser.addoption("--seeds", metavar="FIRST[-LAST]", help="which layers to generate")


def pytest_generate_tests(metafunc):
    if "target" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("targets")
        metafunc.parametrize("target", marker.args if marker else [CPU, GPU], indirect=True)


def pytest_collection_modifyitems(config, items):
    def target_of(item):
        return item.callspec.params["target"] if "target" in item.fixturenames else None

    if target := config.getoption("target"):
        items[:] = [item for item in items if target_of(item) == target]


def pytest_runtest_logreport(report):
    # A run that is cut short prints no summary.
    if report.failed and "PYTEST_XDIST_WORKER" not in os.environ:
        print(f"\nfailed: {report.nodeid}\n{report.longreprtext[-1000:]}", flush=True)


def pytest_terminal_summary(terminalreporter):
    passed = terminalreporter.stats.get("passed", [])
    if cases := sum(dict(report.user_properties).get("cases", 0) for report in passed):
        terminalreporter.write_line(f"{cases} generated cases agree with the reference")


@pytest.fixture
def target(request):
    if request.param == GPU and not gpu.has_hopper():
        pytest.skip("needs a GPU of compute capability 9.0")
    return request.param


@pytest.fixture
def ptxas():
    """The one that the build was configured with."""
    configured = re.search(r"^MOE_PTXAS:\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.M)
    return shutil.which(configured[1] if configured else "ptxas") or pytest.skip("needs ptxas")


@pytest.fixture
def library_path(layer, target):
    try:
        return layer.recipe.library(target)
    except CompileError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


@pytest.fixture
def memory(target):
    if target == CPU:
        yield HostMemory()
        return
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch for the GPU's memory")
    memory = DeviceMemory()
    yield memory
    if not is_usable(memory):
        # Only a new process gets a new context. The case's failure has been reported by now,
        # and pytest-xdist replaces a worker that exits.
        if "PYTEST_XDIST_WORKER" in os.environ:
            os._exit(1)
        pytest.exit("a kernel faulted or hung; with -n, the other cases would go on", 1)
    memory.torch.cuda.empty_cache()


@pytest.fixture
def library(library_path, memory):
    library = Library(library_path)
    yield library
    if is_usable(memory):
        library.close()


@pytest.fixture
def subject(layer, library, memory):
    return Subject(layer, library, memory)


def is_usable(memory):
    if not memory.is_broken:
        with contextlib.suppress(RuntimeError, TimeoutError):
            memory.synchronize()
    return not memory.is_broken
