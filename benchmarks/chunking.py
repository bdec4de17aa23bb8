"""Times Qwen3-30B-A3B at 262,144 tokens within a workspace limit, beside an unchunked call."""

import sys

import measure
from harness import gpu
from harness.benchmark_cases import CHUNKED_LAYER, LIMITED_RECIPE
from harness.build import GPU, Recipe
from weights import Weights, draw_weights
from workload import EmittedLayer, Workload


def nanoseconds_per_token(recipe: Recipe, weights: list[Weights], tokens: int) -> float:
    layer = EmittedLayer(recipe.library(GPU))
    workload = Workload(CHUNKED_LAYER, weights, tokens, skewed=False)
    # As many tokens in a replay of either, so that both meet the same power cap.
    steps = workload.steps * (262_144 // tokens)
    graph, outputs = measure.capture(lambda: [layer(step) for step in steps])
    graph.replay()
    if problem := workload.find_errors(outputs[: len(workload.steps)]):
        sys.exit(f"{recipe.name} is wrong: {problem}")
    time = 1e9 * measure.median_seconds(graph, rest=True) / (len(steps) * tokens)
    workspace = layer.library.workspace_size(tokens) / 2**20
    print(f"{tokens:7} tokens, workspace {workspace:7.1f} MiB: {time:6.1f} ns a token")
    return time


def main() -> None:
    if not gpu.has_hopper():
        sys.exit("needs a GPU of compute capability 9.0")
    weights = [draw_weights(CHUNKED_LAYER) for _ in range(2)]
    whole = nanoseconds_per_token(CHUNKED_LAYER.recipe(), weights, 32_768)
    chunked = nanoseconds_per_token(LIMITED_RECIPE, weights, 262_144)
    print(f"ratio {chunked / whole:.3f}")


if __name__ == "__main__":
    main()
