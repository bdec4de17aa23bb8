"""Adapters that PEFT saved, several to a batch, against PEFT's own model."""

import json

import pytest

import moe_mlir
from cases import Case, assert_close, to_torch

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft", minversion="0.19.1")

from safetensors.torch import load_file, save_file  # noqa: E402

BOTH = ["experts.gate_up_proj", "experts.down_proj"]
CASE = Case("qwen3_moe")


def load_model(case):
    return transformers.AutoModelForCausalLM.from_pretrained(
        case.folder, dtype=torch.float32, experts_implementation="eager"
    )


def run_block(model, case):
    (block,) = (
        m
        for n, m in model.named_modules()
        if n.endswith((f"layers.{case.layer}.mlp", f"layers.{case.layer}.feed_forward"))
    )
    with torch.no_grad():
        output = block(to_torch(case.x, "cpu").float()[None])
    return (output[0] if isinstance(output, tuple) else output).view(case.x.shape)


def save_adapter(case, folder, **options):
    """Returns the block's output with it."""
    torch.manual_seed(0)
    options = {"r": 4, "target_modules": ["q_proj"], "target_parameters": BOTH} | options
    model = peft.get_peft_model(load_model(case), peft.LoraConfig(**options))
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_(0, 0.1)
    model.save_pretrained(folder)
    return run_block(model, case)


def load(case, device, adapters):
    return moe_mlir.load(case.folder, layer=case.layer, device=device, adapters=adapters)


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss", "llama4_text"])
def test_one_adapter(family, device, tmp_path):
    case = Case(family)
    expected = save_adapter(case, tmp_path)
    assert (expected - torch.from_numpy(case.expected)).norm() > 0.1 * expected.norm()
    assert_close(load(case, device, tmp_path)(to_torch(case.x, device)), expected)


def split_by_expert(folder):
    """Rewrites an adapter as it is saved for a model whose experts are modules."""
    file, config = folder / "adapter_model.safetensors", folder / "adapter_config.json"
    stored, experts = load_file(file), CASE.config["num_local_experts"]
    prefix = f"base_model.model.model.layers.{CASE.layer}.mlp.experts"
    tensors = {}
    for wrapper, modules in (".base_layer", ["gate_proj", "up_proj"]), ("", ["down_proj"]):
        a, b = (stored[f"{prefix}{wrapper}.lora_{factor}.weight"] for factor in "AB")
        for expert in range(experts):
            for module, rows in zip(
                modules, b[:, expert::experts].chunk(len(modules)), strict=True
            ):
                name = f"{prefix}.{expert}.{module}"
                tensors[f"{name}.lora_A.weight"] = a.chunk(experts)[expert].bfloat16()
                tensors[f"{name}.lora_B.weight"] = rows.contiguous().bfloat16()
    save_file(tensors, file)
    config.write_text(json.dumps(json.loads(config.read_text()) | {"target_parameters": None}))


def test_a_batch_of_adapters(device, tmp_path):
    options = [
        {"r": 8, "use_rslora": True, "lora_alpha": 3},
        {"r": 3, "target_parameters": BOTH[1:]},
        {"alpha_pattern": {"gate_up_proj": 2}, "rank_pattern": {"down_proj": 2}},
        {"target_parameters": None},
        {"r": 5},
    ]
    folders = [tmp_path / str(index) for index in range(len(options))]
    outputs = [save_adapter(CASE, f, **own) for f, own in zip(folders, options, strict=True)]
    split_by_expert(folders[-1])
    # An id before or past the adapters chooses none.
    plain = torch.from_numpy(CASE.expected)
    ids = torch.arange(len(CASE.x)) % (len(options) + 2) - 1
    expected = torch.stack([plain, *outputs, plain])[ids + 1, torch.arange(len(ids))]

    layer, x = load(CASE, device, folders), to_torch(CASE.x, device)
    output = layer(x, adapter_ids=ids.to(device))
    assert_close(output, expected)
    assert torch.equal(layer(x[2:3], ids[2:3].to(device)), output[2:3])


def test_refusals(tmp_path):
    def check(message, adapters=tmp_path, case=CASE):
        with pytest.raises(moe_mlir.CheckpointError, match=message):
            load(case, "cpu", adapters)

    check("cannot read adapter_config.json")
    save_adapter(CASE, tmp_path, target_parameters=[*BOTH, "gate.weight"])
    check(r"it changes \S+mlp.gate.lora_A")

    save_adapter(CASE, tmp_path)
    file = tmp_path / "adapter_config.json"
    config = json.loads(file.read_text())
    for change, message in [
        ({"use_dora": True}, "'use_dora' is True"),
        ({"init_lora_weights": "pissa"}, "'init_lora_weights' is 'pissa'"),
        ({"a_later_variant": {"on": 1}}, "'a_later_variant' is"),
        ({"target_parameters": BOTH[:1]}, "do not explain"),
    ]:
        file.write_text(json.dumps(config | change))
        check(message)
    file.write_text(json.dumps(config))
    with pytest.raises(TypeError, match="on one rank"):
        moe_mlir.load(CASE.folder, layer=CASE.layer, device="cpu", adapters=tmp_path, tp=2)

    tensors = tmp_path / "adapter_model.safetensors"
    save_file({n: t[:-1] if "lora_B" in n else t for n, t in load_file(tensors).items()}, tensors)
    check("does not fit the layer's")
    tensors.write_bytes(tensors.read_bytes()[:-9])
    check("cannot read adapter_model.safetensors")
