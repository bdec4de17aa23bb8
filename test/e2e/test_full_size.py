"""Layers of real models' sizes on the GPU, against float32 PyTorch."""

import pytest

from harness.build import GPU
from harness.compare import find_different_bits
from harness.shapes import SHAPES, Shape
from support import layers, reference
from support.instance import Call, Instance
from support.layers import on
from support.subject import report

pytestmark = pytest.mark.targets(GPU)

# Both expert weights have over 2^31 elements, as do the expert rows of 56000 tokens.
HUGE = layers.imported("huge", Shape(7168, 1024, 320, 8).config())
LIMITED = layers.imported("qwen3_in_512_mib", SHAPES["qwen3"].config(), "--workspace-limit=512MiB")


class LargeInstance(Instance):
    """Draws and checks on the device."""

    def __init__(self, layer, library, memory):
        from harness import torch_reference

        super().__init__(library, memory)
        self.reference = torch_reference
        self.top_k = layer.recipe.source["num_experts_per_tok"]
        memory.torch.manual_seed(0)
        for buffer in self.weights.values():
            torch_reference.fill_weight(buffer.tensor())

    def logits(self, x):
        return x.float() @ self.weights["gate"].tensor().float().T

    def draw_inputs(self, call):
        x = call.inputs["hidden_states"].tensor().normal_()
        while True:
            best = self.logits(x).topk(self.top_k + 1).values
            is_fragile = best[:, -2] - best[:, -1] < 5 * reference.NEAR_TIE
            if not is_fragile.any():
                return
            x[is_fragile] = x[is_fragile].normal_()

    def find_errors(self, call):
        call.finish()
        x = call.inputs["hidden_states"].tensor()
        weights = self.weights["gate_up"].tensor(), self.weights["down"].tensor()
        expected = self.reference.routed_experts(x, self.logits(x), *weights, self.top_k)
        return self.reference.find_wrong_bf16_rows(call.outputs["output"].tensor(), expected)

    def find_eager_errors(self, num_tokens):
        call = Call(self, num_tokens)
        self.draw_inputs(call)
        call.launch()
        return self.find_errors(call)


@pytest.fixture
def instance(layer, library, memory):
    return LargeInstance(layer, library, memory)


@on(layers.QWEN3_30B, layers.MIXTRAL_8X7B)
def test_eager(instance):
    report({f"{n} tokens": instance.find_eager_errors(n) for n in [1, 16, 128, 389, 1024, 8192]})


@on(layers.QWEN3_30B, layers.MIXTRAL_8X7B)
def test_graph_replays_with_new_routing(instance, memory):
    problems = {}
    for num_tokens in 8, 128, 2048:
        call = Call(instance, num_tokens)
        instance.draw_inputs(call)
        graph = memory.torch.cuda.CUDAGraph()
        with memory.torch.cuda.graph(graph):
            call.launch()
        # A larger call on the same context must not disturb what was captured.
        problems[f"eager after capturing {num_tokens}"] = instance.find_eager_errors(4096)
        for replay in range(2):
            instance.draw_inputs(call)
            call.outputs["output"].tensor().fill_(float("nan"))
            graph.replay()
            problems[f"{num_tokens} tokens, replay {replay}"] = instance.find_errors(call)
    report(problems)


@on(layers.QWEN3_30B, layers.MIXTRAL_8X7B)
def test_a_token_does_not_depend_on_its_batch(instance):
    whole = Call(instance, 4099)
    instance.draw_inputs(whole)
    whole.launch()
    expected = whole.results()["output"]
    problems = {}
    for count in 1, 8, 17, 128, 389, 1000:
        part = Call(instance, count)
        part.inputs["hidden_states"].tensor()[:] = whole.inputs["hidden_states"].tensor()[-count:]
        part.launch()
        actual = part.results()["output"]
        problems[f"{count} tokens"] = find_different_bits(actual, expected[-count:])
    report(problems)


@on(HUGE)
def test_offsets_do_not_wrap_at_32_bits(instance):
    report({f"{n} tokens": instance.find_eager_errors(n) for n in [64, 56000]})


@on(LIMITED)
def test_any_token_count_fits_a_workspace_limit(instance):
    assert instance.library.workspace_size(262_144) <= 512 * 2**20
    report({f"{n} tokens": instance.find_eager_errors(n) for n in [1, 262_144]})
