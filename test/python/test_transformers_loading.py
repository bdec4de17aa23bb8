"""A model that accepts experts_implementation="moe_mlir" calls it. Any other is refused at load."""

import pytest

from cases import Case

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM  # noqa: E402

import moe_mlir.transformers  # noqa: E402, F401
from moe_mlir.torch import op  # noqa: E402

SIZES = {"vocab_size": 32, "hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2}
MIXTRAL = {"num_local_experts": 4, **SIZES, **HEADS}
VISION = {"model_type": "clip_vision_model", "num_attention_heads": 2, **SIZES}
CHOICE = {"experts_implementation": "moe_mlir"}


def count_calls(model, monkeypatch):
    calls = []
    monkeypatch.setattr(op, "call", lambda _, inputs, weights: calls.append(_) or inputs)
    model(input_ids=torch.tensor([[1, 2, 3]]))
    return len(calls)


def save_and_load(config, folder):
    AutoModel.from_config(config).save_pretrained(folder)
    return AutoModel.from_pretrained(folder, **CHOICE)


def construct(config, folder):
    config._experts_implementation = "moe_mlir"
    return transformers.MODEL_MAPPING[type(config)](config)


def switch(config, folder):
    model = AutoModel.from_config(config)
    model.set_experts_implementation("moe_mlir")
    return model


@pytest.fixture(
    params=[
        save_and_load,
        lambda config, _: AutoModel.from_config(config, **CHOICE),
        construct,
        switch,
    ],
    ids=["from_pretrained", "from_config", "constructor", "set_experts_implementation"],
)
def load(request, tmp_path):
    return lambda family, **settings: request.param(
        AutoConfig.for_model(family, **settings), tmp_path
    )


@pytest.mark.parametrize(
    ("family", "settings", "name"),
    [
        ("llama4_text", {"intermediate_size_mlp": 32, **HEADS}, "Llama4TextModel"),
        ("jetmoe", {"num_key_value_heads": 2}, "JetMoeModel"),
        ("llama", HEADS, "LlamaModel"),
        ("qwen3_moe", {"mlp_only_layers": [0], **HEADS}, "Qwen3MoeModel"),
    ],
)
def test_model_that_would_never_call_it(load, family, settings, name):
    with pytest.raises(ValueError, match=f"{name} would never call moe_mlir"):
        load(family, **SIZES, **settings)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("aria_text", {"moe_num_experts": 4}),
        (
            "longcat_flash",
            {"num_layers": 1, "n_routed_experts": 4, "zero_expert_num": 2, "moe_topk": 2}
            | {"ffn_hidden_size": 32, "expert_ffn_hidden_size": 32, "num_hidden_layers": 2},
        ),
    ],
)
def test_model_that_joined_the_interface_after_5_17(load, family, settings, monkeypatch):
    settings = SIZES | HEADS | settings
    if transformers.__version__.startswith("5.17."):
        with pytest.raises(ValueError, match="Model would never call moe_mlir"):
            load(family, **settings)
    else:
        assert count_calls(load(family, **settings), monkeypatch) == 1


def test_only_a_part_needs_experts(load, monkeypatch):
    text = {"model_type": "mixtral", **MIXTRAL}
    assert count_calls(load("llava", text_config=text, vision_config=VISION), monkeypatch) == 1
    with pytest.raises(ValueError, match="LlavaModel would never call moe_mlir"):
        load("llava", text_config={"model_type": "llama", **SIZES, **HEADS}, vision_config=VISION)


def test_choice_for_a_part(monkeypatch):
    text = {"model_type": "mixtral", **MIXTRAL}
    config = AutoConfig.for_model("llava", text_config=text, vision_config=VISION)
    model = AutoModel.from_config(config, experts_implementation="eager")
    with pytest.raises(ValueError, match="LlavaModel would never call moe_mlir"):
        model.set_experts_implementation({"vision_config": "moe_mlir"})
    model.set_experts_implementation({"text_config": "moe_mlir"})
    assert count_calls(model, monkeypatch) == 1


def test_subclass_that_adds_the_experts(monkeypatch):
    class Upcycled(transformers.MistralForCausalLM):
        def __init__(self, config):
            super().__init__(config)
            self.model = transformers.MixtralModel(config)

    assert count_calls(Upcycled(transformers.MixtralConfig(**MIXTRAL, **CHOICE)), monkeypatch) == 1


def test_experts_that_are_replaced_while_loading(monkeypatch):
    """As a quantiser replaces them."""
    post_init = transformers.Qwen3MoeForCausalLM.post_init

    def replace_experts(model):
        post_init(model)
        for layer in model.model.layers:
            layer.mlp.experts = torch.nn.Identity()

    monkeypatch.setattr(transformers.Qwen3MoeForCausalLM, "post_init", replace_experts)
    with pytest.raises(ValueError, match="Qwen3MoeForCausalLM would never call moe_mlir"):
        AutoModelForCausalLM.from_pretrained(
            Case("qwen3_moe").folder, output_loading_info=True, **CHOICE
        )


def test_refused_switch_changes_nothing():
    config = transformers.MixtralConfig(**MIXTRAL)
    model = AutoModel.from_config(config, experts_implementation="batched_mm")
    model.layers[0].mlp.experts.norm = torch.nn.RMSNorm(64)
    with pytest.raises(NotImplementedError, match="it does not apply the submodule norm"):
        model.set_experts_implementation("moe_mlir")
    assert model.get_experts_implementation() == {"": "batched_mm"}
