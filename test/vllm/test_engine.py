"""vLLM's whole engine on the GPU, with torch.compile and CUDA graphs."""

from unittest import mock

import pytest

torch = pytest.importorskip("torch")
vllm = pytest.importorskip("vllm")

from cases import assert_close  # noqa: E402
from harness import gpu  # noqa: E402
from moe_mlir.torch import op  # noqa: E402
from quantised import NUM_LAYERS, SCHEMES, get_tolerance, save_model  # noqa: E402

PROMPTS = [{"prompt_token_ids": list(range(first, 3 * first))} for first in (5, 20, 33)]
GRAPH_SIZE = 8


class Recorder:
    """Keeps each layer's last inputs and output, by copies that a graph replays too."""

    def __init__(self):
        self.call, self.layers = op.call, {}

    def __call__(self, library, inputs, weights, **buffers):
        [output] = self.call(library, inputs, weights, **buffers)
        key = max(weights, key=torch.numel).data_ptr()
        if key not in self.layers:
            self.layers[key] = [t.new_zeros(512, *t.shape[1:]) for t in (*inputs, output)]
        for copy, tensor in zip(self.layers[key], (*inputs, output), strict=True):
            copy[: len(tensor)] = tensor
        return [output]


def check_step(engine, recorder, reference, scheme, steps):
    """One step is a prefill. The last of more is a decode, in a graph with spare rows."""
    options = vllm.SamplingParams(max_tokens=steps, ignore_eos=True, detokenize=False)
    results = engine.generate(PROMPTS, options, use_tqdm=False)
    assert [len(result.outputs[0].token_ids) for result in results] == [steps] * len(PROMPTS)
    rows = len(PROMPTS) if steps > 1 else sum(len(p["prompt_token_ids"]) for p in PROMPTS)
    assert len(recorder.layers) == NUM_LAYERS
    for layer, copies in zip(reference.model.layers, recorder.layers.values(), strict=True):
        x, *routing, output = (copy.cpu() for copy in copies)
        if routing[0].is_floating_point():
            logits, is_padding = routing
            best = logits.float().sort(descending=True, stable=True)
            ids, weights = best.indices[:, :3], best.values[:, :3].softmax(1)
        else:
            ids, weights = routing
            is_padding = ids[:, 0] < 0
        assert not is_padding[:rows].any()
        expected = layer.mlp.experts(x[:rows].float(), ids[:rows].long(), weights[:rows])
        assert_close(output[:rows], expected, get_tolerance(scheme))
        if steps > 1:
            assert is_padding[rows:GRAPH_SIZE].all()
            assert not output[rows:GRAPH_SIZE].any()


def start_engine(folder, **options):
    return vllm.LLM(
        str(folder),
        skip_tokenizer_init=True,
        enable_prefix_caching=False,
        max_num_batched_tokens=512,
        max_num_seqs=GRAPH_SIZE,
        kv_cache_memory_bytes=2**26,
        gpu_memory_utilization=0.05,
        compilation_config={"cudagraph_capture_sizes": [GRAPH_SIZE]},
        **options,
    )


def check_engine(_, folder, scheme, routing, options):
    if routing == "ids":
        # As for a model whose routing is vLLM's to do.
        mock.patch("moe_mlir.vllm.describe._find_routing", return_value=None).start()
    old, new = (save_model(folder / str(seed), scheme, seed, head_dim=128) for seed in (0, 1))
    recorder = op.call = Recorder()
    engine = start_engine(folder / "0", **options)
    for steps in 1, 4:
        check_step(engine, recorder, old, scheme, steps)
    engine.collective_rpc("reload_weights", kwargs={"weights_path": str(folder / "1")})
    for steps in 1, 4:
        check_step(engine, recorder, new, scheme, steps)
    if "enable_sleep_mode" in options:
        engine.sleep()
        engine.wake_up()
        check_step(engine, recorder, new, scheme, 4)


@pytest.mark.skipif(not gpu.has_hopper(), reason="needs a GPU of compute capability 9.0")
@pytest.mark.parametrize(
    ("format", "routing"),
    [
        ("bfloat16", "logits"),
        ("fp8_block", "logits"),
        ("compressed_int4", "ids"),
        ("compressed_mxfp4", "logits"),
    ],
)
def test_each_layer_is_right_on_the_engines_inputs(format, routing, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path / "cache"))
    options = {"enable_sleep_mode": True} if format == "compressed_mxfp4" else {}
    torch.multiprocessing.spawn(check_engine, (tmp_path, SCHEMES.get(format), routing, options))
