"""Adapters that PEFT saved, through vLLM's own LoRA manager."""

import copy

import models
import pytest
from models import torch
from test_plugin import draw_rows

from cases import assert_close
from harness import gpu
from moe_mlir.torch import op
from test_engine import PROMPTS, Recorder, start_engine

peft = pytest.importorskip("peft")

# isort: split
from safetensors.torch import save_file  # noqa: E402
from vllm import SamplingParams  # noqa: E402
from vllm.config import LoRAConfig  # noqa: E402
from vllm.lora.layers import LoRAMapping  # noqa: E402
from vllm.lora.request import LoRARequest  # noqa: E402
from vllm.lora.worker_manager import LRUCacheWorkerLoRAManager  # noqa: E402

from quantised import SCHEMES, get_tolerance, save_model  # noqa: E402


def save_adapter(reference, folder, rank):
    """Returns the first layer's block, with the adapter merged."""
    block, tensors = copy.deepcopy(reference.model.layers[0].mlp), {}
    gate, up = block.experts.gate_up_proj.chunk(2, 1)
    stacks = {"gate_proj": gate, "up_proj": up, "down_proj": block.experts.down_proj}
    for module, stack in stacks.items():
        for expert, matrix in enumerate(stack):
            a, b = torch.randn(rank, matrix.shape[1]) / 16, torch.randn(len(matrix), rank) / 16
            matrix += 8 / rank * b @ a
            name = f"base_model.model.model.layers.0.mlp.experts.{expert}.{module}"
            tensors |= {f"{name}.lora_A.weight": a, f"{name}.lora_B.weight": b}
    peft.LoraConfig(r=rank, lora_alpha=8, target_modules=list(stacks)).save_pretrained(folder)
    save_file(tensors, folder / "adapter_model.safetensors")
    return block


@pytest.mark.parametrize("format", ["bfloat16", "compressed_int4"])
def test_adapters_come_and_go(format, tmp_path):
    scheme = SCHEMES.get(format)
    reference = save_model(tmp_path, scheme)
    blocks = [reference.model.layers[0].mlp]
    blocks += [
        save_adapter(reference, tmp_path / str(id), rank) for id, rank in enumerate([8, 3, 4], 1)
    ]
    lora = LoRAConfig(max_lora_rank=8, max_loras=2, target_modules=["experts"])
    config = models.configure(tmp_path, "bfloat16", lora_config=lora)
    model = models.load(config)
    block = models.find_block(model, 0)[0]
    with models.building(config):
        manager = LRUCacheWorkerLoRAManager(config, torch.device("cpu"), model.embedding_modules)
        manager.create_lora_manager(model, config)

    x = draw_rows(reference)
    outputs = torch.stack([own(x.float()[None])[0] for own in blocks])
    # The third adapter takes the place of the first. Id 0 is none.
    for present in [0, 1, 2], [2, 3, 0], [0]:
        ids = [present[token % len(present)] for token in range(len(x))]
        requests = {LoRARequest(str(id), id, str(tmp_path / str(id))) for id in present if id}
        manager.set_active_adapters(requests, LoRAMapping(ids, ids, is_prefill=True))
        expected = outputs[ids, range(len(x))]
        assert_close(models.run(config, block, x), expected, get_tolerance(scheme))


def check_engine(_, folder):
    reference = save_model(folder, None, head_dim=128)
    blocks = [reference.model.layers[0].mlp]
    blocks += [save_adapter(reference, folder / str(id), 8 // id) for id in (1, 2, 3)]
    recorder = op.call = Recorder()
    engine = start_engine(folder, enable_lora=True, max_loras=2, max_lora_rank=8)
    for ids, steps in ([1, 0, 2], 1), ([1, 0, 2], 4), ([2, 3, 3], 4), ([0, 0, 0], 4):
        requests = [LoRARequest(str(id), id, str(folder / str(id))) if id else None for id in ids]
        options = SamplingParams(max_tokens=steps, ignore_eos=True, detokenize=False)
        engine.generate(PROMPTS, options, lora_request=requests, use_tqdm=False)
        counts = [len(prompt["prompt_token_ids"]) if steps == 1 else 1 for prompt in PROMPTS]
        wanted = torch.tensor(ids).repeat_interleave(torch.tensor(counts))
        first_layer = next(iter(recorder.layers.values()))
        x, experts, weights, _, output = (copy[: len(wanted)].cpu() for copy in first_layer)
        outputs = torch.stack([own.experts(x.float(), experts.long(), weights) for own in blocks])
        # The engine orders its requests as it likes.
        nearest = (outputs - output).norm(dim=2).argmin(0)
        assert sorted(nearest.tolist()) == sorted(wanted.tolist())
        assert_close(output, outputs[nearest, range(len(x))], get_tolerance(None))


@pytest.mark.skipif(not gpu.has_hopper(), reason="needs a GPU of compute capability 9.0")
def test_in_the_engine(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path / "cache"))
    torch.multiprocessing.spawn(check_engine, (tmp_path,))
