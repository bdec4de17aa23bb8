"""Times a jitted Qwen3-30B-A3B layer, the library's own call, and the layer on ragged_dot."""

import argparse
import functools
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import moe_mlir
from harness.compare import TOLERANCE, find_different_bits, find_wrong_rows
from moe_mlir import Array, Description, cuda
from moe_mlir.jax import MoE
from moe_mlir.runtime import Arguments, Library, workspace_size

QWEN3 = Description(hidden_size=2048, intermediate_size=768, num_experts=128, top_k=8)
TINY = Description(hidden_size=128, intermediate_size=64, num_experts=16, top_k=8)
ROUNDS = 7
CHECKED_ROWS = 8

# Queues that many calls, and waits for the last.
Run = Callable[[int], object]


def draw_weights(layer: Description) -> dict[str, Any]:
    """The router's weights and the tokens lie on a grid, so its sums are exact in any order."""
    experts, hidden, inner = layer.num_experts, layer.hidden_size, layer.intermediate_size
    random = np.random.default_rng(0)
    gate = np.round(random.standard_normal((experts, hidden)) * hidden**-0.5 * 256) / 256

    @functools.partial(jax.jit, static_argnums=0)
    def draw(shape: tuple[int, ...]) -> Any:
        bound = (3 / shape[-1]) ** 0.5
        return jax.random.uniform(jax.random.key(0), shape, "f", -bound, bound).astype(jnp.bfloat16)

    return {
        "gate": jnp.asarray(gate.astype(jnp.bfloat16)),
        "gate_up": draw((experts, 2 * inner, hidden)),
        "down": draw((experts, hidden, inner)),
    }


def draw_tokens(layer: Description, count: int) -> Any:
    values = np.random.default_rng(count).standard_normal((count, layer.hidden_size), np.float32)
    return jnp.asarray((np.round(values * 8) / 8).astype(jnp.bfloat16))


def compute_reference(weights: Mapping[str, Any], x: Any, top_k: int) -> Any:
    """In float32, on the host."""
    gate, gate_up, down = (np.asarray(weights[name]) for name in ("gate", "gate_up", "down"))
    x = np.asarray(x, np.float32)
    output = np.zeros_like(x)
    for row, token, logits in zip(output, x, x @ gate.astype(np.float32).T, strict=True):
        ids = np.argsort(-logits, kind="stable")[:top_k]
        for expert, score in zip(ids, np.exp(logits[ids]) / np.exp(logits[ids]).sum(), strict=True):
            gated, up = np.split(gate_up[expert].astype(np.float32) @ token, 2)
            row += score * (down[expert].astype(np.float32) @ (gated / (1 + np.exp(-gated)) * up))
    return output


def on_ragged_dot(top_k: int, gate: Any, gate_up: Any, down: Any, x: Any) -> Any:
    """The experts' matrices lie as [experts, inputs, outputs], as ragged_dot takes them."""
    logits, ids = jax.lax.top_k(jnp.dot(x, gate.T, preferred_element_type=jnp.float32), top_k)
    order = jnp.argsort(ids.ravel())
    sizes = jnp.bincount(ids.ravel(), length=len(gate))
    gated, up = jnp.split(jax.lax.ragged_dot(x[order // top_k], gate_up, sizes), 2, axis=1)
    hidden = jax.nn.silu(gated.astype(jnp.float32)) * up
    rows = jax.lax.ragged_dot(hidden.astype(x.dtype), down, sizes)
    places = jnp.zeros_like(order).at[order].set(jnp.arange(len(order)), unique_indices=True)
    slots = rows[places].reshape(len(x), top_k, -1)
    return (slots * jax.nn.softmax(logits)[..., None]).sum(1).astype(x.dtype)


def prepare_jitted(function: Any, *arguments: Any) -> tuple[Run, Any]:
    compiled = function.lower(*arguments).compile()

    def run(count: int) -> Any:
        for _ in range(count):
            output = compiled(*arguments)
        return output.block_until_ready()

    return run, np.asarray(run(1))


def prepare_library(library: Library, moe: MoE, x: Any) -> tuple[Run, Any]:
    """The C function, on buffers that are allocated once."""
    tokens = Array.view(x)
    output = Array.empty(tokens.dtype, tokens.shape, tokens.device)
    workspace = Array.empty("u8", [workspace_size(moe.library, len(x))], tokens.device)
    weights = [Array.view(moe.weights[spec.name]).address for spec in library.weights]

    def run(count: int) -> None:
        buffers = [tokens.address], weights, [output.address], workspace.address
        call = library.bind_forward(Arguments(len(x), *buffers, workspace.nbytes), stream=0)
        for _ in range(count):
            call()
        if tokens.device is not None:
            cuda.synchronize(tokens.device)

    run(1)
    return run, output.numpy()


def prepare_ragged_dot(layer: Description, moe: MoE, x: Any) -> tuple[Run, Any]:
    # XLA expands the rows for every expert, and would spend minutes on tuning a large product.
    is_large = x.nbytes * layer.top_k * layer.num_experts > 2**30
    options = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False} if is_large else {}
    function = jax.jit(functools.partial(on_ragged_dot, layer.top_k), compiler_options=options)
    gate, gate_up, down = (moe.weights[name] for name in ("gate", "gate_up", "down"))
    return prepare_jitted(function, gate, gate_up.mT, down.mT, x)


def measure(runs: dict[str, Run], seconds: float) -> dict[str, float]:
    """The median time of a call. The rounds take turns, so that all meet the same clocks."""

    def time_call(run: Run, count: int) -> float:
        start = time.perf_counter()
        run(count)
        return (time.perf_counter() - start) / count

    counts = {name: max(1, round(seconds / time_call(run, 2))) for name, run in runs.items()}
    samples: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            # A rest lets the card leave its power cap.
            time.sleep(seconds / 2)
            samples[name].append(time_call(run, counts[name]))
    return {name: statistics.median(times) for name, times in samples.items()}


def compare(layer: Description, library: Library, moe: MoE, tokens: int, seconds: float) -> None:
    def check(name: str, problem: str | None) -> None:
        if problem:
            sys.exit(f"jax_layer: {name} is wrong at {tokens} tokens: {problem}")

    def report(name: str) -> None:
        ratio = times[name] / times["library"]
        print(f"{tokens:5} tokens  {name:10} {1e6 * times[name]:10.1f} us {ratio:8.3f}", flush=True)

    x = jax.block_until_ready(draw_tokens(layer, tokens))
    run_library, own = prepare_library(library, moe, x)
    rows = np.linspace(0, tokens - 1, CHECKED_ROWS, dtype=int)
    expected = compute_reference(moe.weights, np.asarray(x)[rows], layer.top_k)
    check("the library", find_wrong_rows(own[rows], expected, TOLERANCE["bf16"]))
    run_jitted, output = prepare_jitted(jax.jit(MoE.__call__), moe, x)
    check("the jitted layer", find_different_bits(output, own))
    times = measure({"library": run_library, "jitted": run_jitted}, seconds)
    report("library")
    report("jitted")

    # It comes last, as it can take most of the GPU's memory, and heats it.
    run_peer, output = prepare_ragged_dot(layer, moe, x)
    check("ragged_dot", find_wrong_rows(output, own.astype(np.float32), TOLERANCE["bf16"]))
    times |= measure({"ragged_dot": run_peer}, seconds)
    report("ragged_dot")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", nargs="+", type=int, default=[16, 8192])
    parser.add_argument("--seconds", type=float, default=0.06, help="of each round of calls")
    parser.add_argument("--tiny", action="store_true", help="a small layer, on any device")
    options = parser.parse_args()
    is_on_gpu = jax.default_backend() == "gpu"
    if not is_on_gpu and not options.tiny:
        sys.exit("needs a JAX with CUDA")
    layer = TINY if options.tiny else QWEN3
    path = moe_mlir.compile(layer, target="sm_90a" if is_on_gpu else "cpu")
    moe = MoE(path, jax.block_until_ready(draw_weights(layer)))
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}; ratios are to the library")
    library = Library(path)
    for tokens in options.tokens:
        compare(layer, library, moe, tokens, options.seconds)


if __name__ == "__main__":
    main()
