"""Loads vLLM's models on the CPU. Its wheel is for CUDA, so its whole engine does not start."""

import contextlib
import functools
import tempfile
from unittest import mock

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("vllm")

from vllm import distributed  # noqa: E402
from vllm.config import ModelConfig, VllmConfig, set_current_vllm_config  # noqa: E402
from vllm.distributed.device_communicators.cpu_communicator import CpuCommunicator  # noqa: E402
from vllm.forward_context import get_forward_context, set_forward_context  # noqa: E402
from vllm.model_executor import model_loader  # noqa: E402
from vllm.model_executor.layers.fused_moe import RoutedExperts  # noqa: E402
from vllm.model_executor.models import registry  # noqa: E402
from vllm.platforms import current_platform  # noqa: E402
from vllm.plugins import load_general_plugins  # noqa: E402

from moe_mlir.runtime import Library  # noqa: E402


@functools.cache
def adapt_to_cpu():
    if not current_platform.is_cpu():
        pytest.skip("needs vLLM's CPU platform")
    # The first demands Triton for the CPU, and the last spares a process for each model.
    type(current_platform).check_and_update_config = lambda *_: None
    torch.accelerator.empty_cache = lambda: None
    registry._run_in_subprocess = lambda function: function()
    # Only the GPU has these two. Here, all ranks have as many tokens.
    CpuCommunicator.all_gatherv = lambda self, parts, *_: [self.all_gather(t, 0) for t in parts]
    CpuCommunicator.reduce_scatterv = lambda self, whole, *_: self.all_reduce(whole).chunk(
        self.world_size
    )[self.rank_in_group]
    load_general_plugins()


def join(config, rank=0, rendezvous=None):
    if not distributed.model_parallel_is_initialized():
        file = rendezvous or f"{tempfile.mkdtemp()}/rendezvous"
        parallel = config.parallel_config
        size = parallel.world_size_across_dp
        # vLLM would start this itself, on a port.
        torch.distributed.init_process_group("gloo", f"file://{file}", world_size=size, rank=rank)
        own = rank % parallel.world_size
        distributed.init_distributed_environment(parallel.world_size, own, "", own, "gloo")
        distributed.initialize_model_parallel(parallel.tensor_parallel_size)


def configure(folder, dtype="auto", **parts):
    adapt_to_cpu()
    model = ModelConfig(str(folder), dtype=dtype, skip_tokenizer_init=True, enforce_eager=True)
    return VllmConfig(model, **parts)


@contextlib.contextmanager
def building(config, **world):
    with set_current_vllm_config(config):
        join(config, **world)
        yield


def load(config, **world):
    with building(config, **world):
        return model_loader.get_model(vllm_config=config)


def find_block(model, layer):
    """Returns a layer's MoE block, and its routed experts."""
    for name, module in model.named_modules():
        if isinstance(module, RoutedExperts) and f".layers.{layer}." in name:
            return model.get_submodule(name.rsplit(".", 2)[0]), module
    raise LookupError(layer)


def run(config, block, *inputs, is_padding=None):
    """Fails unless the block calls a library of ours, once."""
    spy = mock.patch.object(Library, "forward", autospec=True, side_effect=Library.forward)
    counts = torch.full([config.parallel_config.data_parallel_size], len(inputs[0]))
    context = set_forward_context(None, config, len(inputs[0]), num_tokens_across_dp=counts)
    with spy as forward, context, torch.inference_mode():
        get_forward_context().is_padding = is_padding
        # By name, and not by the order of a whole model's calls.
        get_forward_context().all_moe_layers = None
        output = block(*inputs)
    assert forward.call_count == 1
    return output
