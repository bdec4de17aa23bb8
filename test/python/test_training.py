"""Autograd through the module and through transformers' models."""

import re
import shutil

import numpy as np
import pytest

import moe_mlir
from cases import FAMILIES, TARGETS, Case, assert_close, assert_gradient_close, to_torch
from harness.compare import TOLERANCE
from moe_mlir import tools
from support.formats import ENCODINGS, Format, Product

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from torch.utils.checkpoint import checkpoint  # noqa: E402

import moe_mlir.transformers  # noqa: E402
from harness.transformers_block import load_block  # noqa: E402

CASE = Case("qwen3_moe")
# A bias that only chooses experts has no gradient.
CONSTANTS = "gate_bias", "gate_remainder"


def load(case, device, **options):
    return moe_mlir.load(case.folder, layer=case.layer, device=device, **options)


def differentiate(call, module, x):
    x = x.clone().requires_grad_()
    output = call(x)
    return output, *torch.autograd.grad(output, [x, *module.parameters()], x.detach().flip(1))


def expand(case, weights):
    """Returns the weights without their formats, which the imported layer names."""
    ir = tools.run("moe-import", [str(case.folder), f"--layer={case.layer}"]).decode()
    arrays = {name: to_numpy(weight) for name, weight in weights.items()}
    plain = {n: w for n, w in weights.items() if not n.endswith(("_scales", "_order"))}
    for name, encoding, *block in re.findall(
        r"%w_(\w+)(?: by \S+)? format <(\w+) block (\d+) x (\d+)", ir
    ):
        *experts, width, depth = arrays[name].shape
        format = Format(encoding, *map(int, block), has_fp8_unit=True)
        product = Product(
            name, width, depth * ENCODINGS[encoding].per_element, "f32", format=format
        )
        matrices = [product.decode(arrays, e) for e in (range(*experts) if experts else [...])]
        if f"{name}_order" in arrays:
            orders = np.atleast_2d(arrays[f"{name}_order"])
            matrices = [m[:, order.argsort()] for m, order in zip(matrices, orders, strict=True)]
        plain[name] = torch.from_numpy(np.stack(matrices)).float().view(*experts, width, -1)
    return plain


def to_numpy(tensor):
    tensor = tensor.view(torch.uint8) if "e8m0" in str(tensor.dtype) else tensor
    return (tensor.double() if tensor.is_floating_point() else tensor).numpy()


def round_inputs(weights, monkeypatch):
    """Gives transformers' experts the fp8 inputs of static scales, which gradients pass through."""
    linear = torch.nn.functional.linear
    scales = {
        weights[name.removesuffix("_input_scale")].shape[1:]: scale.float()
        for name, scale in weights.items()
        if name.endswith("_input_scale")
    }

    def rounding(x, weight, bias=None):
        if scale := scales.get(weight.shape):
            rounded = (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale
            x = x + (rounded - x).detach()
        return linear(x, weight, bias)

    monkeypatch.setattr(torch.nn.functional, "linear", rounding)


@pytest.mark.parametrize("family", FAMILIES)
def test_family(family, device, monkeypatch):
    """Against transformers' own block. Quantised weights are frozen."""
    case = Case(family)
    layer = load(case, device, dtype="bf16")
    module = layer.module()
    weights = {name: getattr(module, name).cpu() for name in module.weight_names}
    names = [
        name
        for name, weight in weights.items()
        if weight.dtype in (torch.bfloat16, torch.float32)
        and name not in CONSTANTS
        and not name.endswith(("_scales", "_scale"))
    ]
    x, *others = (to_torch(case.inputs[spec.name], device) for spec in layer.manifest.inputs)
    found = differentiate(lambda x: module(x, *others), module.unfreeze(*names), x)
    with torch.no_grad():
        assert torch.equal(found[0], module(x, *others))

    leaves = {"x": x.cpu()} | {name: weights[name] for name, _ in module.named_parameters()}
    leaves = {name: leaf.detach().float().requires_grad_() for name, leaf in leaves.items()}
    held = expand(case, weights) | {name: leaves[name] for name in names}
    x = leaves["x"]
    round_inputs(held, monkeypatch)
    output = load_block(case.config, case.layer, held)(x[None], *(ids.cpu() for ids in others))
    (output[0] if isinstance(output, tuple) else output).view(x.shape).backward(x.detach().flip(1))
    for (name, leaf), gradient in zip(leaves.items(), found[1:], strict=True):
        assert_gradient_close(name, gradient, leaf.grad, case.tolerance)


def test_compiled_and_checkpointed(device):
    module = load(CASE, device).module().unfreeze("gate", "gate_up", "down")
    backend = "inductor" if device == "cuda" else "aot_eager"
    calls = [
        torch.compile(module, fullgraph=True, dynamic=True, backend=backend),
        lambda x: checkpoint(module, x, use_reentrant=False),
        torch.compile(lambda x: checkpoint(module, x, use_reentrant=False), backend=backend),
    ]
    for count in 19, 6:
        x = to_torch(CASE.x[:count], device)
        expected = differentiate(module, module, x)
        for call in calls:
            assert all(map(torch.equal, differentiate(call, module, x), expected))


def test_what_is_kept(device):
    """Beside the input: the routing, and the activation's arguments in 16 bits."""
    module = load(CASE, device).module().unfreeze("gate", "gate_up", "down")
    x = to_torch(CASE.x, device).requires_grad_()
    known, kept = {tensor.data_ptr() for tensor in (x, *module.parameters())}, []

    def keep(tensor):
        kept.append(0 if tensor.data_ptr() in known else tensor.nbytes)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        module(x)
    slots = len(x) * CASE.config["num_experts_per_tok"]
    assert sum(kept) == slots * (4 + 4 + 2 * 2 * CASE.config["moe_intermediate_size"])


def test_refusals(device, tmp_path):
    layer = load(CASE, device)
    x = to_torch(CASE.x, device).requires_grad_()
    (first,) = torch.autograd.grad(layer(x).float().square().sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="no gradients of gradients"):
        first.sum().backward()

    output = layer(x)
    layer.tensors["down"].mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()
    with pytest.raises(ValueError, match="has no weight 'up'"):
        layer.module().unfreeze("up")

    # A library that was built elsewhere has the gradients that it was compiled with.
    library = moe_mlir.compile(CASE.folder, target=TARGETS[device], gradients="hidden_states")
    module = moe_mlir.Layer(shutil.copy(library, tmp_path), layer.tensors).module()
    assert torch.equal(differentiate(module, module, x)[1], differentiate(layer, module, x)[1])
    with pytest.raises(NotImplementedError, match=r"no gradient for .*down: .* --gradients"):
        differentiate(module.unfreeze("down"), module, x)


def load_model(family, implementation, device):
    return transformers.AutoModelForCausalLM.from_pretrained(
        Case(family).folder,
        experts_implementation=implementation,
        dtype=torch.float16 if (implementation, device) == ("moe_mlir", "cuda") else torch.float32,
    ).to(device)


def check_models(ours, theirs, device, **options):
    torch.manual_seed(0)
    tokens = torch.randint(ours.config.vocab_size, (2, 19), device=device)
    losses = [model.train()(tokens, labels=tokens, **options).loss for model in (ours, theirs)]
    tolerance = 2 * TOLERANCE["f32"] if device == "cpu" else 5 * TOLERANCE["f16"]
    assert_close(losses[0].view(1, 1), losses[1].view(1, 1), tolerance)
    for loss in losses:
        # As a loss scaler would.
        (256 * loss).backward()
    pairs = list(zip(ours.named_parameters(), theirs.parameters(), strict=True))
    for (name, own), other in pairs:
        assert (own.grad is None) == (other.grad is None), name
        if own.grad is not None:
            assert_gradient_close(
                name, own.grad.flatten()[None], other.grad.flatten()[None], tolerance
            )


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss"])
def test_model(family, device):
    """With the load-balancing loss, and activation checkpointing."""
    models = [load_model(family, name, device) for name in ("moe_mlir", "eager")]
    for model in models:
        model.router_aux_loss_coef = 1.0
        model.gradient_checkpointing_enable()
    check_models(*models, device, output_router_logits=True)


@pytest.mark.parametrize(
    ("family", "targets"),
    [
        ("qwen3_moe", ["gate_up_proj", "down_proj"]),
        ("qwen3_moe", ["down_proj"]),
        ("gpt_oss", ["gate_up_proj", "down_proj"]),
    ],
)
def test_adapters(family, targets, device, monkeypatch):
    peft = pytest.importorskip("peft")
    models = []
    for name in "moe_mlir", "eager":
        torch.manual_seed(0)
        config = peft.LoraConfig(
            r=4,
            lora_alpha=1,
            init_lora_weights=False,
            target_modules=["q_proj"],
            target_parameters=[f"experts.{target}" for target in targets],
        )
        models.append(peft.get_peft_model(load_model(family, name, device), config))
    check_models(*models, device)

    wrappers = [m for m in models[0].modules() if type(m).__name__ == "ParamWrapper"]
    for wrapper in wrappers:
        monkeypatch.setattr(wrapper, "get_delta_weight", lambda *_: pytest.fail("it was merged"))
    tokens = torch.arange(9, device=device)[None]
    adapted = models[0](tokens).logits
    with models[0].disable_adapter():
        assert wrappers and not torch.allclose(adapted, models[0](tokens).logits, rtol=1e-2)
