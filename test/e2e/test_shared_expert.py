"""A shared expert of the others' form, which on the GPU rides in their matmuls."""

import numpy as np

from harness.build import COMPILER, GPU
from harness.shapes import Shape
from support.blocks import Block
from support.formats import Format
from support.layers import imported, on, take, with_schedules
from support.sharding import Layout
from support.subject import assert_same_bits
from support.tools import run

CHUNK_SIZE = 300
# The narrow tiles leave quantising to a kernel of its own, and the wide ones do it themselves.
SCHEDULES = [
    {"max_tokens": 20, "rows": 16, "depth": 128},
    {"rows": 128, "slab": 128, "depth": 128, "consumers": 2, "paired": True},
]
# Both sides of the change, the shared rows in one tile and in several, and a short last chunk.
COUNTS = [0, 1, 17, 20, 21, 129, CHUNK_SIZE, CHUNK_SIZE + 5]


def riding(name, format):
    block = Block(160, 128, 128, routing="ids", format=format, shared_format=format, scale=2.5)
    layer = with_schedules(block.layer(name), {"gate_up": SCHEDULES, "down": SCHEDULES})
    return Layout(chunk_size=CHUNK_SIZE).apply(layer)


RIDING = [riding("riding_bf16", None), riding("riding_fp8", Format("e4m3", 128, 128))]


# Both kinds of expert must read the same clamped tokens.
BOUNDED = imported(
    "riding_fbgemm",
    Shape(128, 128, 4, 2).config(
        model_type="qwen2_moe",
        shared_expert_intermediate_size=128,
        quantization_config={"quant_method": "fbgemm_fp8"},
    ),
)


@on(*RIDING, BOUNDED)
def test_the_shared_expert_has_no_matmul_of_its_own(layer, tmp_path):
    source = layer.recipe.source_file(tmp_path)
    chosen = run(COMPILER, source, f"--target={GPU}", *layer.recipe.flags, "--emit=schedule")
    assert '"down"' in chosen
    assert "shared_gate_up" not in chosen
    assert "shared_down" not in chosen


@on(*RIDING)
def test_the_shared_expert_serves_tokens_with_invalid_ids(subject):
    inputs = subject.draw_inputs(2 * CHUNK_SIZE + 40)
    ids, experts = inputs["topk_ids"], len(subject.arrays["down"])
    # The first id past the experts is the one that the shared expert's tiles have.
    ids[::3, 0] = experts
    ids[::4, 1] = -1
    whole = subject.check(inputs)["output"]
    for count in COUNTS:
        part = subject.run(take(inputs, np.arange(count)))["output"]
        assert_same_bits({f"{count} tokens": part}, {f"{count} tokens": whole[:count]})

    ids[:] = experts
    subject.check(inputs)
