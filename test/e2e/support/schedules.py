"""The compiler's candidate schedules, and layers that run each of them."""

from dataclasses import replace

from support.blocks import Block, Router
from support.formats import Format
from support.layers import with_schedules

_MANY = {"rows": 176, "slab": 128, "consumers": 2, "band": 8}
CANDIDATES = {
    "few": {"rows": 16, "depth": 128, "blocks": 2},
    "few_long": {"rows": 16, "depth": 256},
    "more": {"rows": 32, "depth": 128, "blocks": 2},
    "more_long": {"rows": 32, "depth": 256},
    "some": {"rows": 192, "step": 32, "consumers": 2, "band": 4},
    "paired": _MANY | {"paired": True},
    "twins": _MANY | {"alternate": True, "twin": True},
    "alternate": _MANY | {"alternate": True},
}


def as_candidate(name, matmul):
    """A candidate as the compiler makes it for this matmul."""
    schedule = dict(CANDIDATES[name])
    is_grouped, gathers = matmul in ("gate_up", "down"), matmul == "gate_up"
    if (is_grouped and schedule["rows"] <= 32) or (gathers and name == "some"):
        schedule["streaming"] = True
    if not is_grouped and schedule["rows"] == _MANY["rows"]:
        schedule |= {"rows": 160, "step": 32}
    if gathers and "alternate" in schedule:
        return CANDIDATES["paired"] | {"copy_rows": True}
    return schedule


_FEW = {"rows": 16, "depth": 256, "blocks": 2, "streaming": True}
_SCALED = {"rows": 128, "slab": 128, "depth": 128, "consumers": 2, "band": 8}
E4M3_CANDIDATES = {
    "few": _FEW,
    "few_long": _FEW | {"depth": 512, "blocks": 1},
    "many": _SCALED,
    "upright": _SCALED | {"step": 64, "upright": True},
    "upright_paired": _SCALED | {"step": 64, "upright": True, "paired": True},
    "upright_twins": _SCALED | {"step": 64, "upright": True, "twin": True, "copy_rows": True},
}
PACKED_CANDIDATES = {
    "few": _FEW,
    "few_crowded": _FEW | {"blocks": 3},
    "few_wide": _FEW | {"consumers": 2},
    "some": _FEW | {"consumers": 2, "rows": 32, "blocks": 1},
    "some_crowded": _FEW | {"consumers": 2, "rows": 32},
    "many": _MANY | {"rows": 160, "step": 32, "depth": 128},
}

# The i-th candidate runs at each base + i tokens: with empty experts, and with many tiles each.
BASES = [1, 1430]


def _with_each(name, candidates, **options):
    """The layer has several tiles along every dimension, and a ragged last one."""
    block = Block(**{"hidden": 672, "width": 352, "shared_width": 224, "experts": 7} | options)
    matmuls = ["gate_up", "down"]
    if block.shared_width != block.width:
        matmuls.append("shared_gate_up")
    if not block.format:
        matmuls.append("router")
    schedules = {
        matmul: [
            {"max_tokens": base + index}
            | (candidates[key] if isinstance(candidates, dict) else as_candidate(key, matmul))
            for base in BASES
            for index, key in enumerate(candidates)
        ]
        for matmul in matmuls
    }
    # The compiler gives experts that fit in L2 a band of 1.
    for ranges in schedules.values():
        ranges.append(ranges[-1] | {"max_tokens": ranges[-1]["max_tokens"] + 1, "band": 1})
    return with_schedules(block.layer(f"every_schedule_{name}"), schedules)


def _both(*format, **options):
    return dict.fromkeys(["format", "shared_format"], Format(*format, **options))


# A shared expert of the others' width runs in their matmuls.
EVERY_SCHEDULE = [
    _with_each("bf16", list(CANDIDATES), hidden=648, width=328, shared_width=200, shared_gate=True),
    _with_each("transposed", ["few", "twins"], transposed=True, shared_width=352),
    _with_each(
        "e4m3",
        E4M3_CANDIDATES,
        **_both("e4m3", 128, 128),
        width=384,
        shared_width=384,
        experts=8,
        router=Router("sigmoid", bias=True, groups=(2, 4, 2)),
    ),
    _with_each("mxfp4", PACKED_CANDIDATES, **_both("e2m1", 1, 32), bias=True),
    _with_each(
        "int4",
        {key: PACKED_CANDIDATES[key] for key in ["few_wide", "many"]},
        **_both("int4", 1, 32),
        shared_width=352,
    ),
    *(
        _with_each(
            format[0],
            {key: PACKED_CANDIDATES[key] | {"depth": depth} for key, depth in depths.items()},
            **_both(*format),
            hidden=768,
            shared_width=352,
        )
        for format, depths in [
            (("nvfp4", 1, 16), {"few_crowded": 256, "many": 128}),
            (("uint4", 1, 64), {"few_wide": 256, "many": 128}),
            (("int8", 1, 128), {"some": 128, "many": 128}),
        ]
    ),
    _with_each(
        "int4_a8",
        {"some": PACKED_CANDIDATES["some"], "many": _SCALED | {"rows": 176, "slab": 64}},
        **_both("int4_a8", 1, 128),
        shared_width=352,
    ),
]

_TALL = {"rows": 128, "step": 64, "slab": 128, "depth": 64}
MMA_SYNC_CANDIDATES = {
    "few": {"rows": 16, "depth": 64, "blocks": 3, "streaming": True},
    "more": {"rows": 32, "depth": 64, "blocks": 3, "streaming": True},
    "some": _TALL | {"rows": 64, "step": 32},
    "many": _TALL,
    "decoding": _TALL | {"rows": 96, "step": 32},
    "wide": _TALL | {"consumers": 2},
}
_SHALLOW = {"shallow": _TALL | {"consumers": 2, "depth": 32}}
_ENDS = {key: MMA_SYNC_CANDIDATES[key] for key in ("few", "decoding")}


def _for_chip(chip, name, candidates, **options):
    """Hopper runs an earlier GPU's code through its PTX."""
    layer = _with_each(f"{chip}_{name}", candidates, **options)
    flags = *layer.recipe.flags, f"--target={chip}", "--ptxas=none"
    return replace(layer, recipe=replace(layer.recipe, flags=flags))


EVERY_SCHEDULE += [
    _for_chip("sm_80", "bf16", MMA_SYNC_CANDIDATES | _SHALLOW, hidden=648, width=328),
    _for_chip(
        "sm_89",
        "f16",
        _ENDS | _SHALLOW | {"many": _TALL},
        transposed=True,
        dtype="f16",
        shared_width=352,
    ),
    _for_chip("sm_89", "mxfp4", MMA_SYNC_CANDIDATES, **_both("e2m1", 1, 32), bias=True),
    *(
        _for_chip("sm_89", name, candidates, **_both(*format, has_fp8_unit=True), shared_width=352)
        for name, format, candidates in [
            ("e4m3", ("e4m3", 32, 128), {"few": _FEW, "many": _TALL | {"depth": 128}}),
            ("e4m3_fine", ("e4m3", 32, 32), _ENDS),
            ("int4_a8", ("int4_a8", 1, 128), {"few": _FEW, "many": _SCALED | {"slab": 64}}),
        ]
    ),
    *(
        _for_chip("sm_80", format[0], _ENDS, **_both(*format, has_fp8_unit=False), shared_width=352)
        for format in [("nvfp4", 1, 16), ("uint4", 1, 64), ("int8", 1, 128), ("e4m3", 32, 128)]
    ),
]
