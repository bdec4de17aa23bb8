"""Single experts modules through the hook: every family's, changed ones, and refused ones."""

import copy
import functools
import importlib
import inspect
import operator
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cases import assert_close
from harness.compare import TOLERANCE

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
from transformers.activations import ACT2FN  # noqa: E402

import moe_mlir.transformers  # noqa: E402, F401
from moe_mlir.torch import op  # noqa: E402

HIDDEN, INTERMEDIATE, EXPERTS, TOP_K = 64, 32, 4, 2
REFUSED = {"ErgoExperts": "has_post_expert_norm", "MuseSparkExperts": "has_post_expert_norm"}


def find_families():
    """The module of each class in the installed transformers that uses the experts interface."""
    decorated = re.compile(r"^@use_experts_implementation\b.*?^class (\w+)", re.M | re.S)
    return {
        name: f"transformers.models.{path.parent.name}.{path.stem}"
        for path in sorted(Path(transformers.__file__).parent.glob("models/*/modeling_*.py"))
        for name in decorated.findall(path.read_text())
    }


FAMILIES = find_families()


class TinyConfig:
    """A family's default settings, but the same sizes for all, so that they share libraries."""

    _experts_implementation = "moe_mlir"
    # Low enough to clamp.
    swiglu_limit, swiglu_limits = 1.5, (1.5,)

    def __init__(self, module):
        self.defaults = [
            config
            for name, config in vars(module).items()
            if name.endswith("Config") and config.__module__.startswith(module.__package__)
        ]

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        if name.endswith("_experts"):
            return EXPERTS
        if name.endswith("_size"):
            return INTERMEDIATE if re.search("intermediate|ffn", name) else HIDDEN
        # A vision tower has an activation too.
        for config in sorted(self.defaults, key=lambda config: "Text" not in config.__name__):
            if hasattr(config, name):
                return getattr(config, name)
        raise AttributeError(name)


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


def build(name, device="cpu", dtype=None):
    module = importlib.import_module(FAMILIES[name])
    family = getattr(module, name)
    layer = {"layer_idx": 0} if "layer_idx" in inspect.signature(family).parameters else {}
    experts = family(TinyConfig(module), **layer)
    for weight in experts.parameters():
        weight.normal_(0, 0.2)
    return experts.to(device, dtype or (torch.float32 if device == "cpu" else torch.float16))


def draw_inputs(experts):
    weights, ids = torch.rand(9, EXPERTS).topk(TOP_K)
    like = experts.down_proj
    return torch.randn(9, HIDDEN).to(like), ids.to(like.device), weights.to(like)


def check(experts, inputs, run=None):
    """Compares with the family's own loop over experts, in f32."""
    output = (experts if run is None else run)(*inputs)
    reference = copy.deepcopy(experts).float()
    reference.config._experts_implementation = "eager"
    x, ids, weights = inputs
    expected = reference(x.float(), ids, weights.float())
    assert_close(output, expected, TOLERANCE[op.name_dtype(output.dtype)])
    return output


def test_families_are_found():
    assert len(FAMILIES) >= 50


@pytest.mark.parametrize("name", FAMILIES)
def test_family_is_right_or_refused(name, device):
    experts = build(name, device)
    if name in REFUSED:
        with pytest.raises(NotImplementedError, match=f"{name}.* the option {REFUSED[name]}"):
            experts(*draw_inputs(experts))
    else:
        check(experts, draw_inputs(experts))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("kind", "member"),
    [
        ("parameter", torch.nn.Parameter(torch.ones(EXPERTS))),
        ("buffer", torch.nn.Buffer(torch.ones(EXPERTS))),
        ("submodule", torch.nn.Tanh()),
    ],
)
def test_unknown_member_is_refused(kind, member, compiled):
    experts = build("MixtralExperts")
    run = torch.compile(experts, fullgraph=True, backend="eager") if compiled else experts
    check(experts, draw_inputs(experts), run)
    experts.scale = member
    with pytest.raises(RuntimeError, match=f"MixtralExperts: it does not apply the {kind} scale"):
        run(*draw_inputs(experts))


def test_option_of_a_later_transformers_is_refused():
    script = """
import torch, transformers
from transformers.integrations import moe

decorate = moe.use_experts_implementation
def with_new_option(experts_class):
    class Experts(decorate(experts_class)):
        def __init__(self, config, has_dropout=False):
            super().__init__(config)
            self.has_dropout = has_dropout
    return Experts
moe.use_experts_implementation = with_new_option
import moe_mlir.transformers

@with_new_option
class Experts(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
Experts(transformers.PreTrainedConfig(experts_implementation="moe_mlir"), True)(None, None, None)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "cannot run Experts: it does not apply the option has_dropout" in result.stderr


def test_parametrized_weight():
    experts = build("MixtralExperts")
    torch.nn.utils.parametrize.register_parametrization(experts, "down_proj", torch.nn.Tanh())
    check(experts, draw_inputs(experts))


def test_slots_of_other_ranks_add_nothing(device):
    experts = build("GptOssExperts", device)
    experts._is_expert_parallel = True
    x, ids, weights = draw_inputs(experts)
    remote = ids >= EXPERTS // 2
    weights = weights.masked_fill(remote, 0)
    local_ids = ids.masked_fill(remote, EXPERTS)
    check(experts, (x, ids, weights), lambda *_: experts(x, local_ids, weights))


class Scaled(torch.nn.Module):
    factor = 1.0

    def forward(self, x):
        return torch.nn.functional.silu(x) * self.factor * SETTINGS["factor"]


SETTINGS = {"factor": 1.0}
CHANGES = {
    "act_fn": lambda experts, patch: patch.setattr(experts, "act_fn", torch.nn.ReLU()),
    "forward": lambda experts, patch: patch.setattr(experts.act_fn, "forward", torch.relu),
    "limit": lambda experts, patch: patch.setattr(experts, "limit", 0.5),
    "attribute": lambda experts, patch: patch.setattr(experts.act_fn, "factor", 2.0),
    "class attribute": lambda experts, patch: patch.setattr(Scaled, "factor", 2.0),
    "global": lambda experts, patch: patch.setitem(SETTINGS, "factor", 2.0),
    "_apply_gate": lambda experts, patch: patch.setattr(
        experts, "_apply_gate", lambda x: x[:, ::2] * x[:, 1::2]
    ),
}


@pytest.mark.parametrize("mode", ["eager", "static", "dynamic"])
@pytest.mark.parametrize("change", CHANGES)
def test_changed_activation(change, mode, device, monkeypatch):
    run = experts = build("DeepseekV4Experts", device)
    experts.act_fn = Scaled()
    if mode != "eager":
        run = torch.compile(experts, fullgraph=True, dynamic=mode == "dynamic", backend="aot_eager")
    inputs = draw_inputs(experts)
    before = check(experts, inputs, run)
    CHANGES[change](experts, monkeypatch)
    assert not torch.equal(check(experts, inputs, run), before)


def test_limit_that_keeps_changing_under_compile():
    """torch.compile makes a number symbolic at its second value."""
    experts = build("DeepseekV4Experts")
    run = torch.compile(experts, fullgraph=True, backend="eager")
    for experts.limit in 1.5, 0.5, 1.0, 1.5:
        check(experts, draw_inputs(experts), run)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda g, u: g.relu() * u, lambda g, u: u.relu() * g),
        (lambda g, u: g * u, lambda g, u: (g * u).relu_()),
        (lambda g, u: (g * u).relu_(), lambda g, u: g * u),
        (lambda g, u: (g * u, g + u)[0], lambda g, u: (g * u, g + u)[1]),
    ],
    ids=["operands", "longer", "shorter", "result"],
)
def test_similar_activations(first, second):
    experts = build("DeepseekV4Experts")
    for function in first, second:
        experts._apply_gate = lambda x, function=function: function(*x.chunk(2, -1))
        check(experts, draw_inputs(experts))


def test_learned_activation(device):
    experts = build("MixtralExperts", device)
    experts.act_fn = torch.nn.PReLU().to(experts.down_proj)
    inputs = draw_inputs(experts)
    check(experts, inputs)
    experts.load_state_dict({"act_fn.weight": torch.tensor([0.9])}, strict=False)
    check(experts, inputs)
    twin = copy.deepcopy(experts)
    # This leaves the parameter's version as it was.
    twin.act_fn.weight.data.fill_(0.25)
    check(twin, inputs)
    check(experts, inputs)
    experts.act_fn.weight.data.fill_(0.25)
    check(experts, inputs)
    check(experts.bfloat16(), draw_inputs(experts))


@pytest.mark.parametrize(
    "trace",
    [
        lambda experts, inputs: torch.compile(experts, backend="eager")(*inputs),
        lambda experts, inputs: torch.export.export(experts, inputs),
    ],
    ids=["compile", "export"],
)
def test_learned_activation_is_refused_in_a_graph(trace):
    experts = build("MixtralExperts")
    experts.act_fn = ACT2FN["prelu"]
    check(experts, draw_inputs(experts))
    with pytest.raises(RuntimeError, match="activation of MixtralExperts: it reads a tensor"):
        trace(experts, draw_inputs(experts))


def test_export_holds_only_the_op():
    experts = build("GptOssExperts", dtype=torch.bfloat16)
    graph = torch.export.export(experts, draw_inputs(experts)).graph
    called = [node.target for node in graph.nodes if node.op == "call_function"]
    assert called == [op.forward, operator.getitem]


def test_cuda_graph(cuda):
    experts = build("GptOssExperts", cuda)
    inputs = draw_inputs(experts)
    expected = check(experts, inputs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        output = experts(*inputs)
    graph.replay()
    assert torch.equal(output, expected)

    experts = build("MixtralExperts", cuda)
    experts.act_fn = torch.nn.PReLU().to(experts.down_proj)
    check(experts, inputs)
    refusal = pytest.raises(NotImplementedError, match="it reads a tensor")
    with refusal, torch.cuda.graph(torch.cuda.CUDAGraph()):
        experts(inputs[0].clone(), *inputs[1:])


def test_unchanged_activation_is_traced_once(monkeypatch):
    experts = build("GptOssExperts")
    inputs = draw_inputs(experts)
    expected = experts(*inputs)
    monkeypatch.delattr("moe_mlir.torch.activation.trace_activation")
    assert torch.equal(experts(*inputs), expected)


def test_equal_layers_share_a_compiled_graph():
    graphs = []

    @torch.compile(fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    def run(experts, *inputs):
        return experts(*inputs)

    for limit in 1.5, 1.5, 0.5:
        experts = build("DeepseekV4Experts")
        experts.limit = limit
        check(experts, draw_inputs(experts), functools.partial(run, experts))
    assert len(graphs) == 2


def test_different_layers_in_one_graph(device):
    layers = build("DeepseekV4Experts", device), build("GptOssExperts", device)
    inputs = draw_inputs(layers[0])
    outputs = torch.compile(lambda: [experts(*inputs) for experts in layers], fullgraph=True)()
    for experts, output in zip(layers, outputs, strict=True):
        assert torch.equal(output, check(experts, inputs))


def build_overflowing(device, dtype):
    """Its gate times its up half exceeds f16, and its output does not."""
    experts = build("DeepseekV4Experts", device, dtype)
    experts.limit = 1e4
    experts.down_proj.mul_(1e-2)
    x, ids, weights = draw_inputs(experts)
    return experts, (200 * x, ids, weights)


def test_activation_sees_the_type_of_the_model(device):
    def saturate(x, limit=None):
        product = torch.mul(*x.chunk(2, -1))
        limit = limit or torch.finfo(product.dtype).max
        return product.clamp(-limit, limit)

    experts, (x, ids, weights) = build_overflowing(device, torch.bfloat16)
    experts._apply_gate = saturate
    check(experts, (x, ids, weights))
    inputs = x.half(), ids, weights.half()
    output = experts.half()(*inputs)
    experts._apply_gate = lambda x: saturate(x, 65504)
    assert torch.equal(output, check(experts, inputs))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_autocast(dtype, compiled, device):
    experts, (x, ids, weights) = build_overflowing(device, dtype)
    run = torch.compile(experts, fullgraph=True, backend="aot_eager") if compiled else experts
    with torch.autocast(device, torch.bfloat16):
        output = run(x.float(), ids, weights)
    assert output.dtype == torch.float32
    assert torch.equal(output, check(experts.bfloat16(), (x.bfloat16(), ids, weights)).float())
