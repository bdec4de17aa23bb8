"""Times whole decoder layers in transformers, with each of several experts implementations.

It uses the installed package. docs/speed.md gives the method.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import moe_mlir.transformers
from harness.shapes import SHAPES

OURS = moe_mlir.transformers.NAME
PEER = "grouped_mm"
CONTEXT = 128
DECODE_STEPS = 16
ROUNDS = 5
# For the median token: rounding changes the experts of a few.
TOLERANCE = 0.05

# Returns the last hidden states, and the seconds that one step took.
Case = Callable[[], tuple[torch.Tensor, float]]


def make_model(options: argparse.Namespace) -> Any:
    if options.model:
        config = transformers.AutoConfig.from_pretrained(options.model)
    else:
        fields = SHAPES["qwen3"].config(num_hidden_layers=options.layers, vocab_size=1024)
        attention = {"num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128}
        config = transformers.AutoConfig.for_model(**fields, **attention)
    with torch.device(options.device):
        return transformers.AutoModel.from_config(config, dtype=torch.bfloat16).eval()


def now(model: Any) -> float:
    if model.device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def draw(model: Any, batch: int, length: int) -> torch.Tensor:
    return torch.randint(model.config.vocab_size, (batch, length), device=model.device)


def prefill(model: Any, length: int) -> Case:
    tokens = draw(model, 1, length)

    def run() -> tuple[torch.Tensor, float]:
        start = now(model)
        return model(tokens).last_hidden_state, now(model) - start

    return run


def decode(model: Any, batch: int) -> Case:
    context, steps = draw(model, batch, CONTEXT), draw(model, batch, DECODE_STEPS).split(1, dim=1)

    def run() -> tuple[torch.Tensor, float]:
        cache = model(context, use_cache=True).past_key_values
        start = now(model)
        states = [model(step, past_key_values=cache).last_hidden_state for step in steps]
        seconds = now(model) - start
        return torch.cat(states, dim=1), seconds / DECODE_STEPS

    return run


def compare(model: Any, label: str, case: Case) -> bool:
    """Prints a row, and returns whether the results agree."""
    results, times = {}, {name: list[float]() for name in (PEER, OURS)}
    for _ in range(1 + ROUNDS):
        for name in times:
            model.set_experts_implementation(name)
            results[name], seconds = case()
            times[name].append(seconds)
    expected = results[PEER].float()
    error = ((results[OURS] - expected).norm(dim=-1) / expected.norm(dim=-1)).median().item()
    if not error <= TOLERANCE:
        print(f"{label} is WRONG: the median token differs by {error:.3g}")
        return False
    ours, peer = (1e3 * statistics.median(times[name][1:]) for name in (OURS, PEER))
    print(f"{label:<18}{ours:>12.2f}{peer:>12.2f}{peer / ours:>8.2f}{error:>12.4f}", flush=True)
    return True


def report_memory(model: Any, case: Case) -> None:
    """The peer goes first, so that whatever we keep shows."""
    for name in PEER, OURS:
        model.set_experts_implementation(name)
        torch.cuda.reset_peak_memory_stats()
        case()
        kept, peak = (
            torch.cuda.memory_allocated() / 2**20,
            torch.cuda.max_memory_allocated() / 2**20,
        )
        print(f"{name}: keeps {kept:.1f} MiB, and takes {peak:.1f} MiB in the longest prefill")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=4, help="of Qwen3-30B-A3B")
    parser.add_argument("--model", help="takes this model's config instead")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32], help="to decode")
    parser.add_argument("--lengths", nargs="+", type=int, default=[512, 8192], help="to prefill")
    options = parser.parse_args()
    torch.manual_seed(0)
    model = make_model(options)
    cases = {f"decode, batch {batch}": decode(model, batch) for batch in options.batches}
    cases |= {f"prefill {length}": prefill(model, length) for length in options.lengths}
    with torch.inference_mode():
        if model.device.type == "cuda":
            report_memory(model, cases[f"prefill {max(options.lengths)}"])
        print(f"{'ms a step':<18}{OURS:>12}{PEER:>12}{'ratio':>8}{'difference':>12}")
        agreements = [compare(model, label, case) for label, case in cases.items()]
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
