"""Fine-tunes a model's experts with LoRA for a few steps, and prints the losses.

It runs once with moe-mlir's experts and once with transformers' own, from the same start.
"""

import argparse
import sys

import peft
import torch
import transformers

import moe_mlir.transformers

FACTS = {
    "What does a router do?": "It sends each token to a few experts.",
    "What is a shared expert?": "One that every token passes through.",
    "What is an adapter's rank?": "The width between its two matrices.",
    "Why chunk the tokens?": "To keep the workspace small.",
}
# By how much a loss may differ from transformers', as a share of the first.
TOLERANCE = {"float32": 0.002, "bfloat16": 0.03}


def finetune(options: argparse.Namespace, experts: str, dtype: str) -> list[float]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    texts = [f"Question: {question}\nAnswer: {answer}" for question, answer in FACTS.items()]
    batch = tokenizer(texts, padding=True, return_tensors="pt").to(options.device)
    batch["labels"] = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)

    model = transformers.AutoModelForCausalLM.from_pretrained(
        options.model, dtype=dtype, experts_implementation=experts
    )
    torch.manual_seed(0)
    config = peft.LoraConfig(
        r=16,
        lora_alpha=16,
        target_modules=["q_proj", "v_proj"],
        target_parameters=["experts.gate_up_proj", "experts.down_proj"],
    )
    tuned = peft.get_peft_model(model, config).to(options.device)
    optimizer = torch.optim.AdamW([p for p in tuned.parameters() if p.requires_grad], lr=1e-4)
    losses = []
    for step in range(options.steps):
        loss = tuned(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        print(f"{experts}, step {step}: loss {losses[-1]:.4f}", flush=True)
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ibm-granite/granite-3.1-1b-a400m-instruct")
    has_gpu = torch.cuda.is_available()
    parser.add_argument("--device", default="cuda" if has_gpu else "cpu")
    parser.add_argument("--dtype", choices=TOLERANCE, default="bfloat16" if has_gpu else "float32")
    parser.add_argument("--steps", type=int, default=6)
    options = parser.parse_args()
    ours = finetune(options, moe_mlir.transformers.NAME, options.dtype)
    # For these, PEFT adds each adapter to its weights, and bf16 would round small updates away.
    theirs = finetune(options, "grouped_mm", "float32")
    difference = max(abs(a - b) for a, b in zip(ours, theirs, strict=True)) / theirs[0]
    print(f"the losses differ by at most {difference:.2%} of the first")
    if not difference <= TOLERANCE[options.dtype]:
        sys.exit("that is more than rounding explains")


if __name__ == "__main__":
    main()
