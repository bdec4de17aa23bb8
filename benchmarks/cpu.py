"""Times a whole bf16 layer on the CPU, beside transformers' OLMoE block on the same cores."""

import argparse
import functools
import os
import statistics
import sys
import time
from pathlib import Path

import torch
from transformers.models.olmoe.modeling_olmoe import OlmoeConfig, OlmoeSparseMoeBlock

from harness import results, torch_reference
from harness.benchmark_cases import MODELS, Layer, parse_model
from harness.build import CPU, CompileError
from harness.compare import TOLERANCE
from weights import Weights, draw_weights
from workload import EmittedLayer, Implementation, Step, compute_reference, draw_step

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=parse_model, default=MODELS["olmoe"])
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 128])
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

    layer = Layer(options.shape._replace(shared=0), kind="whole")
    try:
        ours = EmittedLayer(layer.recipe().library(CPU), options.threads)
    except CompileError as error:
        sys.exit(f"cpu: {error}")
    weights = draw_weights(layer, "cpu")
    block = functools.partial(transformers_block, layer, weights)
    implementations = {results.OURS: ours} | {
        f"transformers_{experts}": block(experts) for experts in ("eager", "grouped_mm")
    }

    rows = []
    for tokens in options.tokens:
        steps = [draw_step(layer, weights, tokens, margin=MARGIN) for _ in range(ROUTINGS)]
        expected = compute_reference(layer, steps[0])
        row = {"shape": layer.model.name, "tokens": str(tokens), "threads": str(options.threads)}
        for name, implementation in implementations.items():
            tolerance = TOLERANCE["bf16"] if name == results.OURS else PEER_TOLERANCE
            actual = implementation(steps[0])
            if problem := torch_reference.find_wrong_bf16_rows(actual, expected, tolerance):
                sys.exit(f"cpu: {name} is wrong at {tokens} tokens: {problem}")
            row[name] = f"{1e6 * median_seconds(implementation, steps):.0f}"
        print("  ".join(f"{name} {cell}" for name, cell in row.items()), flush=True)
        rows.append(row)
    if options.csv:
        results.write_csv(options.csv, rows)


if __name__ == "__main__":
    main()
