"""Times steps of vLLM's engine on Qwen3-30B-A3B with random weights, with and without the plugin.

All engines start at once, and are timed in turn. docs/speed.md gives the method.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

NUM_LAYERS = 48
CONFIG = {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "dtype": "bfloat16",
    "vocab_size": 151936,
    "hidden_size": 2048,
    "moe_intermediate_size": 768,
    "num_hidden_layers": NUM_LAYERS,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "norm_topk_prob": True,
    "max_position_embeddings": 40960,
}
FP8 = {
    "quant_method": "fp8",
    "activation_scheme": "dynamic",
    "weight_block_size": [128, 128],
    "modules_to_not_convert": [
        f"model.layers.{layer}.{name}"
        for layer in range(NUM_LAYERS)
        for name in ("mlp.gate", *(f"self_attn.{letter}_proj" for letter in "qkvo"))
    ],
}
FP8_DEVIATION = 64
DECODE_BATCHES = 1, 32, 128
DECODE_STEPS = 32
CONTEXT = 32
PREFILL = 8192


def share_experts(num_sets: int) -> None:
    """The layers take turns with a few sets of experts, so that all engines fit on one GPU."""
    sets: list[list[torch.Tensor]] = []

    def share(parent: object, name: str, module: Any) -> None:
        if name == "routed_experts":
            sets.append([parameter.data for parameter in module.parameters()])
            sets[-1] = sets[(len(sets) - 1) % num_sets]
            for parameter, data in zip(module.parameters(), sets[-1], strict=True):
                parameter.data = data

    torch.nn.modules.module.register_module_module_registration_hook(share)


def draw_weights(model: Any) -> None:
    """vLLM's dummy weights would send every token to the same experts."""
    torch.manual_seed(0)
    for name, weight in {p.data_ptr(): (n, p.data) for n, p in model.named_parameters()}.values():
        if weight.dim() < 2:
            weight.fill_(1)
        elif weight.dtype == torch.float8_e4m3fn:
            weight.copy_(FP8_DEVIATION * torch.randn_like(weight, dtype=torch.bfloat16))
        elif "scale" in name:
            weight.fill_(0.02 / FP8_DEVIATION)
        else:
            weight.normal_(0, 1 if "embed" in name else 0.002 if "o_proj" in name else 0.02)


def describe(model: Any) -> str:
    method = model.model.layers[0].mlp.experts.routed_experts.quant_method
    kernel = type(method.moe_kernel.fused_experts)
    size = sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))
    return f"{kernel.__module__}.{kernel.__name__}, {size} bytes of weights"


def serve(pipe: Connection, folder: Path, has_plugin: bool, num_sets: int) -> None:
    os.environ.update(MOE_MLIR_VLLM=str(int(has_plugin)), VLLM_ENABLE_V1_MULTIPROCESSING="0")
    import vllm

    share_experts(num_sets)
    engine = vllm.LLM(
        str(folder),
        load_format="dummy",
        skip_tokenizer_init=True,
        enable_prefix_caching=False,
        max_model_len=PREFILL + 1,
        max_num_batched_tokens=PREFILL,
        max_num_seqs=max(DECODE_BATCHES),
        kv_cache_memory_bytes=2**30 + 2**28,
        gpu_memory_utilization=0.1,
        compilation_config={"cudagraph_capture_sizes": list(DECODE_BATCHES)},
    )
    engine.apply_model(draw_weights)
    pipe.send(engine.apply_model(describe)[0])

    def time_steps(batch: int, context: int, steps: int) -> list[float]:
        generator = torch.Generator().manual_seed(0)
        options = vllm.SamplingParams(
            temperature=0, max_tokens=steps, ignore_eos=True, detokenize=False
        )
        for row in torch.randint(150000, (batch, context), generator=generator).tolist():
            engine.llm_engine.add_request(str(next(names)), {"prompt_token_ids": row}, options)
        times = [time.perf_counter()]
        while engine.llm_engine.has_unfinished_requests():
            engine.llm_engine.step()
            times.append(time.perf_counter())
        return [end - start for start, end in itertools.pairwise(times)]

    names = itertools.count()
    while pipe.recv():
        seconds = {
            f"decode {batch}": statistics.median(time_steps(batch, CONTEXT, DECODE_STEPS))
            for batch in DECODE_BATCHES
        }
        pipe.send(seconds | {f"prefill {PREFILL}": sum(time_steps(1, PREFILL, 1))})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", nargs="+", choices=["bf16", "fp8"], default=["bf16", "fp8"])
    parser.add_argument("--expert-sets", type=int, default=2, help=f"{NUM_LAYERS} shares none")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as root:
        pipes = {}
        for weights in options.weights:
            folder = Path(root, weights)
            folder.mkdir()
            config = CONFIG | ({"quantization_config": FP8} if weights == "fp8" else {})
            (folder / "config.json").write_text(json.dumps(config))
            for name in "stock", "plugin":
                pipes[weights, name], theirs = context.Pipe()
                arguments = theirs, folder, name == "plugin", options.expert_sets
                context.Process(target=serve, args=arguments, daemon=True).start()
                theirs.close()
        for key, pipe in pipes.items():
            print(*key, "runs", pipe.recv(), flush=True)

        rounds: dict[tuple[str, str], list[dict[str, float]]] = {key: [] for key in pipes}
        # The first round compiles what vLLM compiles late.
        for _ in range(1 + options.rounds):
            for key, pipe in pipes.items():
                pipe.send(True)
                rounds[key].append(pipe.recv())
        for pipe in pipes.values():
            pipe.send(False)

    print(f"{torch.cuda.get_device_name()}: milliseconds a step, median (least to most)")
    for weights in options.weights:
        for step in rounds[weights, "stock"][0]:
            medians, cells = [], []
            for name in "stock", "plugin":
                times = [1e3 * seconds[step] for seconds in rounds[weights, name][1:]]
                medians.append(statistics.median(times))
                cells.append(f"{name} {medians[-1]:.2f} ({min(times):.2f} to {max(times):.2f})")
            print(f"{weights} {step}: {', '.join(cells)}, {medians[0] / medians[1]:.3f} times")


if __name__ == "__main__":
    main()
