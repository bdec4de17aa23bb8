"""Times a whole layer on the CPU, and in bf16 transformers' OLMoE block on the same cores."""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from transformers.models.olmoe.modeling_olmoe import OlmoeConfig, OlmoeSparseMoeBlock

from harness import results, torch_reference
from harness.benchmark_cases import FORMATS, MODELS, Layer, parse_model
from harness.build import CPU, CompileError
from harness.compare import TOLERANCE
from weights import Weights, draw_weights
from workload import FP8_TOLERANCE, EmittedLayer, Implementation, Step, compute_reference, draw_step

# transformers rounds logits and partial sums to bf16.
MARGIN, PEER_TOLERANCE = 0.03, 0.03
MEASURE_SECONDS = 2
ROUTINGS = 8


def transformers_block(layer: Layer, weights: Weights, experts: str) -> Implementation:
    shape = layer.model.shape
    config = OlmoeConfig(
        hidden_size=shape.hidden,
        intermediate_size=shape.intermediate,
        num_experts=shape.experts,
        num_experts_per_tok=shape.top_k,
        norm_topk_prob=True,
        experts_implementation=experts,
    )
    with torch.device("meta"):
        block = OlmoeSparseMoeBlock(config)
    names = {"gate.weight": "gate", "experts.gate_up_proj": "gate_up", "experts.down_proj": "down"}
    block.load_state_dict({key: weights[name] for key, name in names.items()}, assign=True)
    return lambda step: block(step.x[None])[0]


def median_seconds(implementation: Implementation, steps: list[Step]) -> float:
    time.sleep(0.3)  # Until the last one's threads have stopped spinning.
    times: list[float] = []
    while len(times) < len(steps) or sum(times) < MEASURE_SECONDS:
        start = time.perf_counter()
        implementation(steps[len(times) % len(steps)])
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_layer(layer: Layer, token_counts: list[int], threads: int) -> Iterator[dict[str, str]]:
    try:
        ours = EmittedLayer(layer.recipe().library(CPU), threads)
    except CompileError as error:
        sys.exit(f"cpu: {error}")
    weights = draw_weights(layer, "cpu")
    implementations: dict[str, Implementation] = {results.OURS: ours}
    peers = {f"transformers_{experts}": experts for experts in ("eager", "grouped_mm")}
    if layer.weights == "bf16":
        implementations |= {name: transformers_block(layer, weights, peers[name]) for name in peers}
    own_tolerance = FP8_TOLERANCE if layer.format.operands == "fp8" else TOLERANCE["bf16"]

    for tokens in token_counts:
        steps = [draw_step(layer, weights, tokens, margin=MARGIN) for _ in range(ROUTINGS)]
        expected = compute_reference(layer, steps[0])
        row = {"shape": layer.model.name, "weights": layer.weights, "tokens": str(tokens)}
        row |= {"threads": str(threads), results.OURS: ""} | dict.fromkeys(peers, "")
        for name, implementation in implementations.items():
            tolerance = own_tolerance if name == results.OURS else PEER_TOLERANCE
            actual = implementation(steps[0])
            if problem := torch_reference.find_wrong_bf16_rows(actual, expected, tolerance):
                sys.exit(f"cpu: {name} is wrong at {tokens} tokens: {problem}")
            row[name] = f"{1e6 * median_seconds(implementation, steps):.0f}"
        print("  ".join(f"{name} {cell}" for name, cell in row.items() if cell), flush=True)
        yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=parse_model, default=MODELS["olmoe"])
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 16, 128, 1024])
    parser.add_argument("--weights", nargs="+", choices=FORMATS, default=["bf16"])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--csv", type=Path, metavar="FILE", help="write the microseconds here")
    options = parser.parse_args()
    if (least := min(*options.tokens, options.threads)) < 1:
        parser.error(f"{least} is not a positive count")
    if options.csv and not options.csv.parent.is_dir():
        parser.error(f"there is no folder {options.csv.parent}")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.set_num_threads(options.threads)

    model = options.shape._replace(shared=0)
    rows = [
        row
        for weights in options.weights
        for row in time_layer(Layer(model, weights, kind="whole"), options.tokens, options.threads)
    ]
    if options.csv:
        results.write_csv(options.csv, rows)


if __name__ == "__main__":
    main()
