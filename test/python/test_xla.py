"""XLA's native handlers: what they refuse, stored programs, and a host in C++."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import moe_mlir
from cases import ROOT, Case
from moe_mlir_tools import XLA_HANDLERS

jax = pytest.importorskip("jax")
import moe_mlir.jax  # noqa: E402

CASE = Case("qwen3_moe")
TINY = ROOT / "examples/tiny_layer.mlir"

ON_CPU = """
import ctypes, pathlib, sys
import jax, jax.numpy as jnp, numpy as np
import moe_mlir
from cases import Case
"""


def run_python(script, *arguments, **variables):
    paths = os.pathsep.join(str(ROOT / name) for name in ["test/python", "test/e2e", "utils"])
    environment = os.environ | {"PYTHONPATH": paths, "JAX_PLATFORMS": "cpu"} | variables
    command = [sys.executable, "-c", ON_CPU + script, *map(str, arguments)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_core_does_not_import_jax():
    script = "import sys, moe_mlir; sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({0: ((5, 32), "bfloat16")}, "'hidden_states' is bf16 [5, 32], but must be bf16 [-1, 64]"),
        ({0: ((), "bfloat16")}, "'hidden_states' is bf16 [], but must be bf16 [-1, 64]"),
        ({1: ((4, 64), "int16")}, "'gate' is of another type [4, 64], but must be bf16 [4, 64]"),
        ({2: ((3, 64, 64), "bfloat16")}, "'experts' is bf16 [3, 64, 64], but must be bf16 [4,"),
        ({3: ((4, 64), "float32")}, "'output' is f32 [4, 64], but must be f32 [5, 64]"),
        ({4: ((1,), "uint8")}, "workspace_size is 1, but 5 tokens need"),
        ({4: ((2**20,), "int32")}, "the workspace is i32, but must be u8"),
        ({5: ((1,), "uint8")}, "takes 3 operands and 2 results"),
    ],
)
def test_the_handler_checks_each_buffer(changes, message):
    name = moe_mlir.jax.register(moe_mlir.compile(TINY, target="cpu"))
    operands = [(shape, "bfloat16") for shape in [(5, 64), (4, 64), (4, 64, 64)]]
    right = [*operands, ((5, 64), "float32"), ((2**20,), "uint8")]
    buffers = [np.zeros(*type) for type in (dict(enumerate(right)) | changes).values()]
    call = jax.ffi.ffi_call("moe_forward", buffers[3:])
    operands = jax.device_put(buffers[:3], jax.devices("cpu")[0])
    with pytest.raises(jax.errors.JaxRuntimeError, match=re.escape(message)):
        jax.block_until_ready(call(*operands, library=name, num_threads=np.int32(1)))


CACHED = """
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
case = Case("qwen3_moe")
layer = moe_mlir.Layer(sys.argv[1], moe_mlir.load(case.folder, target="cpu").weights)
output = jax.jit(lambda moe, x: moe(x))(layer.pytree(), case.x)
assert np.array_equal(output, layer(case.x))
print(events.count("/jax/compilation_cache/cache_hits"))
"""


def test_the_compilation_cache_follows_a_librarys_content(tmp_path):
    def count_hits(config, cache):
        library = shutil.copy(moe_mlir.compile(config, target="cpu"), tmp_path)
        variables = {
            "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            "MOE_MLIR_CACHE": str(tmp_path / cache),
        }
        return int(run_python(CACHED, library, **variables))

    assert count_hits(CASE.config, "one") == 0
    assert count_hits(CASE.config, "another") == 1
    # This has the same path and the same types, but gives other results.
    assert (
        count_hits(CASE.config | {"norm_topk_prob": not CASE.config["norm_topk_prob"]}, "one") == 0
    )


EXPORTED = """
import pytest, moe_mlir.jax
case, program = Case("qwen3_moe"), jax.export.deserialize(pathlib.Path(sys.argv[1]).read_bytes())
with pytest.raises(jax.errors.JaxRuntimeError, match="is unknown to this process"):
    program.call(case.x).block_until_ready()
moe_mlir.jax.register(sys.argv[2])
case.check(program.call(case.x))
"""


def test_an_exported_program_needs_its_library(tmp_path):
    pytest.importorskip("flatbuffers")
    layer = moe_mlir.load(CASE.folder, layer=CASE.layer, target="cpu")
    allowed = [jax.export.DisabledSafetyCheck.custom_call("moe_forward")]
    export = jax.export.export(jax.jit(layer), platforms=["cpu"], disabled_checks=allowed)
    (tmp_path / "program").write_bytes(export(CASE.x).serialize())
    run_python(EXPORTED, tmp_path / "program", layer.path)


HOSTED = """
from jax.extend.backend import get_compile_options
jax.ffi.register_ffi_target("start", jax.ffi.pycapsule(ctypes.CDLL(sys.argv[1]).startHost))
jax.ffi.ffi_call("start", np.zeros((), np.int32))().block_until_ready()
cpu = jax.devices()[0]
program = cpu.client.compile_and_load(sys.argv[3], [cpu], get_compile_options(1, 1))
random, shapes = np.random.default_rng(0), [(5, 64), (4, 64), (4, 64, 64)]
x, gate, experts = (random.normal(size=shape).astype(jnp.bfloat16) for shape in shapes)
(output,) = program.execute(jax.device_put([x, gate, experts], cpu))
assert np.array_equal(output, moe_mlir.Layer(sys.argv[2], {"gate": gate, "experts": experts})(x))
assert "moe_mlir.jax" not in sys.modules
"""


def test_a_host_in_cpp_runs_the_manuals_program(tmp_path):
    compiler = shutil.which("clang++-22") or shutil.which("c++") or pytest.skip("needs C++")
    library, host = moe_mlir.compile(TINY, target="cpu"), tmp_path / "host.so"
    sources = [ROOT / "examples/embed/register_xla.cpp", ROOT / "test/python/Inputs/XlaApi.cpp"]
    flags = ["-std=c++17", "-shared", "-fPIC", "-I", ROOT / "include"]
    flags += [
        "-isystem",
        jax.ffi.include_dir(),
        f"-Wl,-rpath,{XLA_HANDLERS.parent}:{library.parent}",
    ]
    subprocess.run([compiler, *flags, *sources, library, XLA_HANDLERS, "-o", host], check=True)
    (program,) = re.findall(r"```mlir\n(.*?)```", (ROOT / "docs/jax.md").read_text(), re.S)
    run_python(HOSTED, host, library, program)
