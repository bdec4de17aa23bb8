"""From a seed to a layer, the passes and schedules that it is compiled with, and token counts."""

import dataclasses
import math
import random

from harness.build import CPU, GPU
from support.blocks import Block, Router
from support.formats import Format
from support.schedules import E4M3_CANDIDATES
from support.sharding import MODES, Layout

DIVIDED = "--scale-convention=divided"
# These keep the reference quick: the elements of all experts' down weights, and a batch's uses of
# one. The GPU needs the larger batches to fill its tiles.
MOST_WEIGHTS = 1_000_000
MOST_PRODUCTS = {CPU: 4e7, GPU: 8e8}
MOST_TOKENS = {CPU: 600, GPU: 5000}
# The token counts of a layer on one rank.
CASES = {CPU: 16, GPU: 10}


@dataclasses.dataclass(frozen=True)
class Sample:
    seed: int
    block: Block
    layout: Layout
    # The last is the largest.
    token_counts: list[int]


class _Dice(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def pick(self, *values):
        return self.choice(values)

    def spread(self, least, most):
        """An integer that is as likely to have any number of digits."""
        return int(math.exp(self.uniform(math.log(least), math.log(most + 1))))

    def size(self, most, multiple=1):
        """Tiny, next to the edge of a tile, aligned for the hardware, or any."""
        size = self.pick(
            self.spread(1, 16),
            64 * self.randint(1, most // 64) + self.pick(-1, 0, 0, 1),
            8 * self.randint(1, most // 8),
            8 * self.randint(1, most // 8),
            self.randint(1, most),
        )
        return size + -size % multiple


def generate(seed, target):
    """A seed's layer is the same on both targets, but that only the CPU has f32 and ranks."""
    dice = _Dice(seed)
    block = _draw_block(dice, target)
    layout = _draw_layout(dice, block, target)
    block = _add_per_token_ops(_Dice(f"{seed} per token"), block, layout)
    per_token = block.top_k * block.hidden * block.width
    most = max(2 * CASES[target], min(MOST_TOKENS[target], int(MOST_PRODUCTS[target] / per_token)))
    largest = dice.randint(most // 2, most)
    counts = {dice.pick(0, 1), largest}
    if layout.chunk_size:
        counts.add(min(largest, layout.chunk_size + dice.pick(0, 1, 2)))
    # Each count of a sharded layer starts its ranks anew.
    while len(counts) < (CASES[target] if layout.ranks == 1 else 3):
        counts.add(dice.pick(dice.spread(1, largest), dice.randint(1, largest)))
    return Sample(seed, block, layout, sorted(counts))


def _draw_format(dice):
    e4m3 = Format(
        "e4m3", dice.pick(128, 128, 64, 24, 1, None), dice.pick(128, 128, 32, 64, 256, None)
    )
    e4m3 = dataclasses.replace(e4m3, **dice.pick({}, {}, {"pow2": True}, {"static": True}))
    int4 = Format("int4", 1, dice.pick(32, 32, 64, 128, None))
    other = dice.pick("uint4", "int8", "e4m3_a16", "int4_a8")
    decoded = Format("e2m1", 1, 32), Format("nvfp4", 1, 16), int4, Format(other, 1, int4.columns)
    return dice.pick(None, None, None, None, None, e4m3, e4m3, e4m3, *decoded, decoded[-1])


def _draw_router(dice, routing, experts, top_k):
    score = dice.pick("softmax", "softmax", "sigmoid", "sqrt_softplus")
    if routing == "ids":
        return Router()
    if routing != "table" and dice.chance(0.2):
        return Router(score, by_logits=True)
    router = Router(score, *dice.pick((None, False), (0.0, False), (1e-2, False), (0.5, True)))
    if routing == "table":
        return router
    count = dice.choice([n for n in range(1, 17) if experts % n == 0])
    size = experts // count
    groups = dice.randint(-(-top_k // size), count), count, min(size, dice.pick(1, 2))
    return dataclasses.replace(router, bias=dice.chance(0.4), groups=dice.pick(None, groups))


def _draw_block(dice, target):
    format = _draw_format(dice)
    shared_format = dice.pick(format, format, None, _draw_format(dice))
    formats = [f for f in (format, shared_format) if f]
    multiple = 32 if any(f.encoding != "e4m3" for f in formats) else 1
    # Whole blocks, as real models have them, open further schedules.
    if format and format.rows == 128 and format.columns in (64, 128):
        multiple = 128
    hidden, width = dice.size(768, multiple), dice.size(448, multiple)
    shared_width = dice.pick(0, width, dice.size(448, multiple))
    latent = dice.size(256, multiple) * dice.chance(0.1)
    experts = dice.spread(1, min(400, MOST_WEIGHTS // ((latent or hidden) * width)))
    top_k = dice.randint(1, min(experts, dice.pick(2, 8, 12)))
    routing = dice.pick("gate", "gate", "gate", "logits", "ids", "table")
    return Block(
        hidden=hidden,
        width=width,
        shared_width=shared_width,
        experts=experts,
        top_k=top_k,
        dtype=dice.pick("bf16", "bf16", "f16", "f32" if target == CPU else "bf16"),
        format=format,
        shared_format=shared_format if shared_width else None,
        bias=dice.chance(0.25),
        transposed=dice.chance(0.3) and not formats,
        gating=dice.pick("stacked", "stacked", "interleaved", ""),
        activation=dice.pick("swiglu", "swiglu", "clamped", "tanh"),
        latent=latent,
        routing=routing,
        router=_draw_router(dice, routing, experts, top_k),
        weights_on_input=dice.chance(0.1),
        scale=dice.pick(1.0, 1.0, 2.5, 0.75),
        shared_gate=dice.chance(0.3) and shared_width > 0,
    )


def _add_per_token_ops(dice, block, layout):
    if DIVIDED in layout.flags or dice.chance(0.5):
        return block
    has_more_ids = block.routing in ("gate", "logits") and not block.router.groups
    return dataclasses.replace(
        block,
        norm=dice.chance(0.5),
        # The norm of a narrow row magnifies its rounding.
        expert_norm=dice.chance(0.4) and layout.tp == 1 and (block.latent or block.hidden) >= 32,
        residual=dice.chance(0.5),
        threshold=dice.pick(0.0, 0.15),
        zero_experts=dice.pick(0, 1, block.experts) * has_more_ids,
    )


def _draw_layout(dice, block, target):
    layout = Layout(
        chunk_size=dice.pick(None, None, 128, dice.spread(20, 1000)),
        micro_batches=dice.pick(1, 1, 1, 1, 2, 3),
        more_flags=(DIVIDED,) if dice.chance(0.2) and not block.latent else (),
    )
    if target == GPU or not dice.chance(0.2):
        return layout
    tp, ep = dice.pick((2, 1), (1, 2), (3, 1), (1, 3), (2, 2))
    flags = layout.more_flags + ("--fold-shared-reduction=false",) * dice.chance(0.3)
    return dataclasses.replace(layout, tp=tp, ep=ep, dispatch=dice.choice(MODES), more_flags=flags)


def _draw_schedule(dice, rows, format):
    is_scaled = format and format.quantizes_input
    consumers = dice.pick(1, 2)
    schedule = {
        "rows": rows,
        "step": dice.pick(16, 32) if rows % 32 == 0 else 16,
        "slab": dice.pick(64, 128) if rows <= (128 if format else 192) else 64,
        "depth": dice.pick(64, 128) if rows > 64 else dice.pick(64, 128, 256),
        "consumers": consumers,
        "blocks": dice.pick(1, 2) if rows <= 32 and consumers == 1 else 1,
        "band": dice.pick(1, 3, 8, 16),
        "alternate": consumers == 2 and dice.chance(0.4),
        "streaming": dice.chance(0.3),
    }
    if is_scaled:
        schedule["depth"] = max(schedule["depth"], 128)
    if consumers == 2 and schedule["slab"] == 128:
        schedule["depth"] = 128 if is_scaled else 64
    schedule |= dice.pick({}, {}, {"stages": 2}, {"stages": 3})
    cluster = dice.pick({"paired": True}, {"twin": True, "copy_rows": True}, {"copy_rows": True})
    return schedule | dice.pick({}, cluster)


def _may_stand_upright(block, format):
    return format and format.encoding == "e4m3" and format.rows in (128, None) and not block.bias


def _draw_upright(dice):
    return E4M3_CANDIDATES["upright"] | dice.pick({}, {"paired": True}, {"stages": 2})


def draw_schedules(sample, attempt):
    """Returns the ranges of a schedule file, or None. The compiler may refuse them."""
    dice, block = _Dice(f"{sample.seed} {attempt}"), sample.block
    if sample.seed % 3 == 0:
        return None
    # The matmuls that share their rows. A shared expert of the others' width may run with them.
    plans = [(["gate_up", "down"], block.format)]
    if block.routing in ("gate", "table"):
        plans.append((["router"], None))
    if block.shared_width not in (0, block.width):
        plans += [([name], block.shared_format) for name in ["shared_gate_up", "shared_down"]]
    schedules = {}
    for names, format in plans:
        for end in {"max_tokens": dice.choice(sample.token_counts[1:-1])}, {}:
            rows = 16 * dice.spread(1, 10 if format else 16)
            # Only some sizes allow it, so later attempts go without.
            is_upright = attempt < 2 and _may_stand_upright(block, format) and dice.chance(0.6)
            for name in names:
                schedule = _draw_upright(dice) if is_upright else _draw_schedule(dice, rows, format)
                schedules.setdefault(name, []).append(end | schedule)
    return schedules
