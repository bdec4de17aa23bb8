"""Quantised, transposed and biased weights, against a reference that models each format."""

import dataclasses

import numpy as np
import pytest

from harness.build import CPU, GPU
from harness.compare import TOLERANCE, find_different_bits
from harness.shapes import Shape
from moe_mlir.runtime import Library
from support import reference
from support.blocks import Block, Router
from support.formats import Format
from support.instance import Instance
from support.layers import ODD, imported, on, take
from support.sharding import Job, Layout, check_over_ranks, on_layouts
from support.subject import assert_same_bits, report

BLOCKS = Format("e4m3", 128, 128)
MXFP4 = Format("e2m1", 1, 32)
STATIC = Format("e4m3", None, None, static=True)

FP8 = Block(width=256, format=BLOCKS, shared_width=192, shared_format=Format("e4m3", 64, 128))
FP8_BLOCKS = FP8.layer("fp8_blocks")
FP8_FINE_BLOCKS = Block(
    dtype="f16",
    format=Format("e4m3", 64, 64, pow2=True),
    shared_format=Format("e4m3", 32, 32),
    bias=True,
).layer("fp8_fine_blocks_f16")
FP8_CHANNELS = Block(
    format=Format("e4m3", 1, None), routing="table", router=Router("sqrt_softplus")
).layer("fp8_channels")
FP8_STATIC = Block(width=160, format=STATIC, shared_format=STATIC).layer("fp8_static")
MXFP4_BIASES = Block(
    width=160,
    format=MXFP4,
    shared_format=MXFP4,
    bias=True,
    gating="interleaved",
    router=Router(by_logits=True),
).layer("mxfp4_biases")
INT4 = Block(format=Format("int4", 1, 32), shared_format=Format("int4", 1, 128)).layer("int4")
# Rows of 3 and 37 scales start at any byte.
ODD_SCALES = Block(1184, 96, 96, format=MXFP4, shared_format=Format("int4", 1, 32))
ODD_SCALES = ODD_SCALES.layer("odd_scales")
UNGATED_4_BITS = Block(
    dtype="f16", format=Format("int4", 1, None), shared_format=MXFP4, gating="", latent=224
).layer("ungated_4_bits_f16")
TRANSPOSED = Block(
    hidden=424,
    width=168,
    bias=True,
    transposed=True,
    router=Router("sigmoid", by_logits=True),
    weights_on_input=True,
).layer("transposed_biases")
NVFP4 = Format("nvfp4", 1, 16)
# Rows of 26 scales are odd, and those of 16 are not.
NVFP4_BIASES = Block(width=256, format=NVFP4, shared_format=NVFP4, bias=True).layer("nvfp4_biases")
ZERO_POINTS = Block(
    width=256, format=Format("uint4", 1, 32), shared_format=Format("uint4", 1, 128)
).layer("zero_points")
EIGHT_BITS = Block(
    width=256, format=Format("int8", 1, 32), shared_format=Format("e4m3_a16", 1, None)
).layer("eight_bits")
DECODED_F16 = [
    Block(dtype="f16", format=routed, shared_format=shared).layer(f"{routed.encoding}_f16")
    for routed, shared in [
        (NVFP4, Format("uint4", 1, 64)),
        (Format("e4m3_a16", 1, 64), Format("int8", 1, None)),
    ]
]
INT4_A8 = Block(
    format=Format("int4_a8", 1, 128), shared_format=Format("int4_a8", 1, 32, static=True)
).layer("int4_a8")

E4M3 = [FP8_BLOCKS, FP8_FINE_BLOCKS, FP8_CHANNELS, FP8_STATIC, INT4_A8]
ALL = [*E4M3, MXFP4_BIASES, INT4, ODD_SCALES, UNGATED_4_BITS, TRANSPOSED]
ALL += [NVFP4_BIASES, ZERO_POINTS, EIGHT_BITS, *DECODED_F16]
# An expert gets 2 rows for 5 tokens. Only the GPU has schedules for the larger counts.
COUNTS = {CPU: [1, 2, 9, 20, 161], GPU: [1, 2, 9, 20, 41, 80, 161, 330, 700, 1500]}


@on(*ALL)
def test_formats_match_the_reference(subject, target):
    subject.check_token_counts([0, *COUNTS[target]])


@pytest.mark.targets(GPU)
@on(
    *(
        Block(2048, 768, 0, 8, format=format).layer(f"{format.encoding}_at_qwen3_widths")
        for format in [Format("int8", 1, 128), Format("e4m3_a16", 1, None)]
    )
)
def test_8_bit_weights_at_a_real_models_widths(subject):
    subject.check_token_counts([1, 64, 1500])


@on(*E4M3)
def test_inputs_are_quantised_as_stated(subject):
    """Each row may be a step off, but with other groups or scales most rows are."""
    inputs = subject.draw_inputs(200)
    expected = subject.layer.expected(subject.arrays | inputs)["output"]
    errors = np.linalg.norm(subject.run(inputs)["output"].astype(np.float64) - expected, axis=1)
    assert np.median(errors / np.linalg.norm(expected, axis=1)) < TOLERANCE["bf16"]


@on(*ALL)
def test_a_token_does_not_depend_on_its_batch_in_any_format(subject, target):
    total = 2 * max(COUNTS[target])
    inputs = subject.draw_inputs(total)
    whole = subject.run(inputs)["output"]
    assert np.isfinite(whole).all()
    problems = {}
    for count in COUNTS[target]:
        tokens = subject.random.choice(total, count, replace=False)
        part = subject.run(take(inputs, tokens))["output"]
        problems[f"{count} tokens"] = find_different_bits(part, whole[tokens])
    report(problems)


def spread_magnitudes(inputs):
    """Makes rows and groups of columns that no one scale could serve, and a row of zeros."""
    x = inputs["hidden_states"]
    x[1::3] *= 2**-24
    x[2::3, :128] *= 128
    x[0] = 0
    return inputs


@on(FP8_CHANNELS)
def test_each_row_keeps_its_own_scales(subject):
    subject.check(spread_magnitudes(subject.draw_inputs(40)))


@on(FP8_STATIC)
def test_a_static_scale_that_is_far_too_large_costs_no_precision(subject):
    """All experts share the largest of their scales, which may be one outlier's."""
    inputs = subject.draw_inputs(40)

    def run_with(scale):
        names = [name for name in subject.arrays if name.endswith("_input_scale")]
        subject.change_weights(**{name: np.float32([scale]) for name in names})
        return subject.check(inputs)

    assert_same_bits(run_with(2.0**20), run_with(1))


@on(Block(320, 96, 0, format=MXFP4, routing="ids").layer("mxfp4_ids"))
def test_e8m0_scales_over_their_range(subject):
    """A group of columns takes from its inputs the power of two that it adds to its scales."""
    inputs, scales = subject.draw_inputs(40), subject.arrays["gate_up_scales"]
    x, expected = inputs["hidden_states"], subject.check(inputs)
    least = int(scales.min()) - 1
    for shifts in [-least] * 10, [-least, 100, *range(8)], [0] * 9 + [50]:
        subject.change_weights(gate_up_scales=(scales + np.array(shifts)).astype(np.uint8))
        scaled = x.astype(np.float64) / np.repeat(2.0 ** np.array(shifts), 32)
        assert_same_bits(subject.run(inputs | {"hidden_states": scaled.astype(x.dtype)}), expected)
    subject.change_weights(gate_up_scales=np.where(np.arange(10) == 3, 255, scales))
    assert not np.isfinite(subject.run(inputs)["output"]).any()


@pytest.mark.targets(CPU)
@on(Block(64, 32, 0, format=Format("int4", 1, 32), routing="ids").layer("int4_ids"))
def test_integer_weights_near_the_largest_float(subject):
    inputs, scales = subject.draw_inputs(9), subject.arrays["gate_up_scales"]
    x = inputs["hidden_states"]
    subject.change_weights(
        gate_up_scales=(scales.astype(np.float64) * 2.0**120).astype(scales.dtype)
    )
    subject.check(inputs | {"hidden_states": (x.astype(np.float64) / 2.0**120).astype(x.dtype)})


@on(FP8_CHANNELS)
def test_a_nan_row_and_idle_experts_harm_no_other_row(subject):
    subject.change_weights(table=subject.arrays["table"] % 2 * 3 + 1)
    inputs = subject.draw_inputs(40)
    clean = subject.check(inputs)["output"]
    for name in "gate_up", "gate_up_scales", "down", "down_scales":
        poisoned = subject.arrays[name].copy()
        poisoned[[0, 2, 3]] = np.nan
        subject.change_weights(**{name: poisoned})
    inputs["hidden_states"][7] = np.nan
    output = subject.run(inputs)["output"]
    assert np.isnan(output[7]).all()
    report({"output": find_different_bits(np.delete(output, 7, 0), np.delete(clean, 7, 0))})


@pytest.mark.parametrize(
    ("layer", "whole"),
    [
        (Layout(chunk_size=128, micro_batches=2).apply(FP8_CHANNELS), FP8_CHANNELS),
        (Layout(chunk_size=128).apply(FP8_STATIC), FP8_STATIC),
    ],
    ids=["fp8_channels", "fp8_static"],
)
def test_parts_give_the_bits_of_the_whole(subject, whole, target):
    library = Library(whole.recipe.library(target))
    plain = Instance(library, subject.memory)
    plain.set_weights(subject.arrays)
    for count in 0, 1, 127, 128, 129, 389:
        inputs = subject.draw_inputs(count)
        assert_same_bits(subject.run(inputs), plain.run(inputs))
    library.close()


# Blocks of 128 meet shards of 192 and of 64.
WIDE_FP8 = dataclasses.replace(FP8, hidden=160, width=384, shared_width=128, shared_format=BLOCKS)
WIDE_FP8 = WIDE_FP8.layer("fp8_width_384")
GIVEN_IDS = Block(hidden=40, width=24, shared_width=8, routing="ids", weights_on_input=True)
GIVEN_IDS = GIVEN_IDS.layer("weights_on_input")


@pytest.mark.targets(CPU)
@on_layouts(
    (FP8_FINE_BLOCKS, Layout(tp=2, ep=2, dispatch="all-to-all")),
    (UNGATED_4_BITS, Layout(tp=4, more_flags=("--result=partial",))),
    (TRANSPOSED, Layout(tp=2, ep=2, dispatch="all-to-all")),
    (GIVEN_IDS, Layout(ep=2, dispatch="all-gather")),
    (NVFP4_BIASES, Layout(tp=3)),
    (ZERO_POINTS, Layout(tp=3)),
    (EIGHT_BITS, Layout(tp=3)),
)
def test_formats_over_ranks(layer, layout, library_path, target, tmp_path):
    check_over_ranks(Job(library_path, layout, target, tmp_path), layer, 5)


@on_layouts(
    (WIDE_FP8, Layout(tp=2)),
    (FP8_CHANNELS, Layout(tp=2, ep=2, dispatch="all-gather", chunk_size=16)),
)
def test_scales_over_ranks(layer, layout, library_path, target, tmp_path):
    def change(inputs):
        return spread_magnitudes(inputs) if "input_ids" in inputs else inputs

    check_over_ranks(Job(library_path, layout, target, tmp_path), layer, 5, change)


BIASED = Block(40, 24, 8, bias=True, routing="ids").layer("biased")


@on_layouts((BIASED, Layout(tp=2)), (BIASED, Layout(tp=4)))
def test_a_bias_counts_once_over_ranks(layer, layout, library_path, target, tmp_path):
    """The biases are as large as the products."""
    check_over_ranks(Job(library_path, layout, target, tmp_path), layer, 5)


NAN_AT_ZERO = Block(40, 33, 7, activation="signed_root").layer("nan_at_zero")
NAN_AT_ZERO_FP8 = Block(128, 384, 128, activation="signed_root", format=BLOCKS, bias=True)
NAN_AT_ZERO_FP8 = NAN_AT_ZERO_FP8.layer("nan_at_zero_fp8")


@on_layouts(
    (NAN_AT_ZERO, Layout(tp=2)),
    (NAN_AT_ZERO, Layout(tp=2, ep=2, dispatch="all-to-all", chunk_size=16)),
    (NAN_AT_ZERO_FP8, Layout(tp=2)),
)
def test_padding_reaches_no_result(layer, layout, library_path, target, tmp_path):
    check_over_ranks(Job(library_path, layout, target, tmp_path), layer, 5)


def bounded_experts(tensors, routing):
    """fbgemm bounds the scale of each product's input, so larger elements saturate."""

    def project(name, e, rows):
        return rows.clip(-BOUND, BOUND) @ (tensors[name][e] * tensors[f"{name}_scales"][e]).T

    def expert(e, rows, prefix=""):
        return project(f"{prefix}down", e, reference.swiglu(project(f"{prefix}gate_up", e, rows)))

    x = tensors["hidden_states"]
    shared = reference.sigmoid(x @ tensors["shared_gate"].T) * expert(..., x, "shared_")
    return {"output": reference.mix(x, routing, 5, expert) + shared}


BOUND = 0.5
FBGEMM = Shape(128, 128, 5, 2).config(
    model_type="qwen2_moe",
    shared_expert_intermediate_size=128,
    quantization_config={"quant_method": "fbgemm_fp8", "activation_scale_ub": BOUND},
)
BOUNDED = dataclasses.replace(imported("fbgemm", FBGEMM), compute=bounded_experts, tolerance=0.08)


@on(BOUNDED)
def test_inputs_saturate_at_the_configs_bound(subject):
    scales = subject.arrays["gate_up_scales"]
    subject.change_weights(gate_up_scales=np.full_like(scales, 4))
    subject.check_token_counts([1, 70])


@on(ODD, ODD_SCALES, TRANSPOSED)
def test_a_call_reads_the_weights_as_they_are_now(subject):
    subject.check(subject.draw_inputs(20))
    subject.change_weights(**{name: np.roll(w, 1, axis=0) for name, w in subject.arrays.items()})
    subject.check(subject.draw_inputs(20))
