"""Whole models through experts_implementation="moe_mlir", against transformers' own code."""

import copy
import os

import pytest

from cases import FAMILIES, Case, assert_close, count_threads
from harness.compare import TOLERANCE

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
from transformers.activations import ACT2FN  # noqa: E402
from transformers.integrations.moe import use_experts_implementation  # noqa: E402

import moe_mlir.transformers  # noqa: E402, F401
from moe_mlir.torch import op  # noqa: E402
from moe_mlir.torch.tracing import trace_activation  # noqa: E402

# The cases that are named after their model type are whole, unquantised models. transformers runs
# Llama 4's experts without this interface, and cannot run the tiny OLMoE, whose attention is
# narrower than its norm.
PLAIN_FAMILIES = [
    family
    for family in FAMILIES
    if Case(family).config["model_type"] == family and family not in ("llama4_text", "olmoe")
]


@pytest.fixture(autouse=True)
def reset():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture
def calls(monkeypatch):
    """The library of each call of the op."""
    libraries, call = [], op.call
    monkeypatch.setattr(op, "call", lambda path, *args: libraries.append(path) or call(path, *args))
    return libraries


def load(name, implementation, dtype, device):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        name, experts_implementation=implementation, dtype=dtype
    )
    # transformers keeps DeepSeek-V4's norms in f32, which its own bf16 attention then refuses.
    return model.to(device, dtype if model.config.model_type == "deepseek_v4" else None)


def find_experts(model):
    found = [module for module in model.modules() if hasattr(module, "is_transposed")]
    assert found
    return found


def draw_tokens(model, device):
    return torch.randint(model.config.vocab_size, (2, 19), device=device)


def check_16_bits(name, tokens, device, calls):
    """In 16 bits a token's experts may change with rounding, in transformers' own run too."""
    exact = load(name, "eager", torch.float32, device)
    model = load(name, "moe_mlir", torch.bfloat16, device)
    checked = []
    for experts, reference in zip(find_experts(model), find_experts(exact), strict=True):

        def check(experts, args, kwargs, output, reference=reference):
            x, ids, weights = *args, *kwargs.values()
            assert_close(output, reference(x.float(), ids, weights.float()))
            checked.append(experts)

        experts.register_forward_hook(check, with_kwargs=True)
    expected = exact(tokens).logits

    def find_error(model):
        errors = (model(tokens).logits - expected).norm(dim=-1) / expected.norm(dim=-1)
        return errors.median().item()

    error = find_error(model)
    assert len(calls) == len(checked) > 0
    assert error <= 1.5 * find_error(load(name, "eager", torch.bfloat16, device))


@pytest.mark.parametrize("family", PLAIN_FAMILIES)
@torch.no_grad()
def test_logits(family, device, calls):
    case = Case(family)
    tokens = torch.randint(case.config["vocab_size"], (2, 19), device=device)
    if device == "cuda":
        check_16_bits(case.folder, tokens, device, calls)
        return
    model = load(case.folder, "moe_mlir", torch.float32, device)
    logits = model(tokens).logits
    assert len(calls) == len(find_experts(model))
    model.set_experts_implementation("eager")
    assert_close(logits, model(tokens).logits, TOLERANCE["f32"])


@torch.no_grad()
def test_bf16_logits(calls):
    case = Case("qwen3_moe")
    check_16_bits(case.folder, torch.randint(case.config["vocab_size"], (2, 19)), "cpu", calls)


@torch.no_grad()
def test_trained_model(device, calls):
    name = os.environ.get("MOE_TRAINED_MODEL") or pytest.skip("MOE_TRAINED_MODEL names no model")
    text = "The capital of France is Paris, and the capital of Italy is"
    tokens = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    check_16_bits(name, tokens.to(device), device, calls)


def test_a_deleted_model_ends_its_threads(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 7)
    model = load(Case("mixtral").folder, "moe_mlir", torch.float16, "cpu")
    model(draw_tokens(model, "cpu"))
    before = count_threads()
    del model
    assert count_threads() <= before - 6


def test_weights_stay_where_they_lie(device):
    model = load(Case("qwen3_moe").folder, "moe_mlir", torch.bfloat16, device)
    first, *others = find_experts(model)
    odd = first.down_proj.new_empty(first.down_proj.numel() + 1)[1:].view_as(first.down_proj)
    first.down_proj.data = odd.copy_(first.down_proj.data)
    weights = [first.gate_up_proj, *(w for experts in others for w in experts.parameters())]
    addresses = [weight.data_ptr() for weight in weights]
    tokens = draw_tokens(model, device)
    with torch.inference_mode():
        assert model.generate(tokens, min_new_tokens=3, max_new_tokens=3).shape == (2, 22)
    assert [weight.data_ptr() for weight in weights] == addresses
    assert (first.down_proj.data_ptr() == odd.data_ptr()) == (device == "cpu")

    with torch.no_grad():
        x = torch.randn(4, model.config.hidden_size, dtype=torch.bfloat16, device=device)
        ids = torch.arange(4, device=device).repeat(4, 1)
        before = first(x, ids, torch.ones_like(ids, dtype=x.dtype))
        first.down_proj.mul_(2)
        assert torch.equal(first(x, ids, torch.ones_like(ids, dtype=x.dtype)), 2 * before)


@torch.no_grad()
def test_compiles_without_an_eager_call_first(device):
    model = load(Case("qwen3_moe").folder, "moe_mlir", torch.bfloat16, device)
    block = model.model.layers[1].mlp
    graphs = []

    def record(graph, inputs):
        graphs.append(str(graph.graph))
        return graph

    compiled = torch.compile(copy.deepcopy(block), fullgraph=True, dynamic=True, backend=record)
    for length in 5, 300:
        x = torch.randn(2, length, model.config.hidden_size, dtype=torch.bfloat16, device=device)
        assert torch.equal(compiled(x), block(x))
    (graph,) = graphs
    assert "moe_mlir.forward" in graph


@pytest.mark.parametrize("strict", [False, True])
def test_exports_without_an_eager_call_first(strict, device):
    model = load(Case("qwen3_moe").folder, "moe_mlir", torch.bfloat16, device)
    tokens = draw_tokens(model, device)
    program = torch.export.export(model, (tokens,), {"use_cache": False}, strict=strict)
    assert "moe_mlir.forward" in str(program.graph)
    assert torch.equal(program.module()(tokens, use_cache=False).logits, model(tokens).logits)


@use_experts_implementation(has_gate=False)
class Identity(torch.nn.Module):
    """One expert that is nothing but its activation."""

    def __init__(self, config, activation):
        super().__init__()
        self.up_proj = self.down_proj = torch.nn.Parameter(torch.eye(64)[None])
        self.act_fn = activation


def test_every_activation_of_transformers_is_traced():
    for name in ACT2FN:
        gating, body = trace_activation(ACT2FN[name], 8)
        assert gating is None
        assert "%x" in body.text.partition("\n")[2], name


@pytest.mark.parametrize("compiled", [False, True])
@torch.no_grad()
def test_traced_arithmetic(compiled):
    names = ["gelu", "gelu_10", "gelu_fast", "gelu_new", "gelu_pytorch_tanh", "laplace", "mish"]
    names += ["hardswish", "leaky_relu", "quick_gelu", "relu2", "relu6"]
    names += [] if compiled else ["prelu", "xielu"]
    functions = [ACT2FN[name] for name in names]
    functions += [torch.nn.ELU(0.5), torch.nn.Softplus(2), lambda x: (1 - x).clamp_(max=0.5)]
    functions += [lambda x: torch.sub(x, x.abs(), alpha=2) * (x > 1) + 2**x / (3 + x.cos())]

    def in_place(x):
        y = x.to(x.dtype).clone()[..., : x.shape[-1]]
        y *= torch.tensor(0.5, device=x.device)
        y.sub_(1)
        return torch.where(y > 0, 1 / (1 + y), -y)

    functions.append(in_place)

    def weighted_sum(x):
        return sum((1 + index / 8) * f(x).float() for index, f in enumerate(functions))

    config = transformers.PreTrainedConfig(experts_implementation="moe_mlir")
    x = torch.linspace(-8, 8, 64 * 64).view(64, 64)
    experts = Identity(config, weighted_sum)
    if compiled:
        experts = torch.compile(experts, fullgraph=True, backend="aot_eager")
    output = experts(x, torch.zeros(64, 1).long(), torch.ones(64, 1))
    assert_close(output, weighted_sum(x), TOLERANCE["f32"])


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.softmax(-1), "it uses aten._softmax"),
        (lambda x: x * torch.arange(8), r"a tensor of the shape \[8\]"),
        (lambda x: x[:, :4] * x[:, 1::2], "other columns than a gate half and an up half"),
        (lambda x: x * x[:, :1], "mixes the columns"),
        (lambda x: x[:, :4].mul_(2), "a part of a tensor in place"),
        (lambda x: x.to(torch.float8_e4m3fn).float(), "it converts to torch.float8_e4m3fn"),
        (lambda x: x.view(torch.int32) * 2.0, "reads the bits of torch.float32 as torch.int32"),
        (lambda x: x * torch.rand(()), "it draws random numbers"),
    ],
)
def test_other_functions_are_refused(function, reason):
    with pytest.raises(NotImplementedError, match=reason):
        trace_activation(function, 8)
