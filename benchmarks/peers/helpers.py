"""The small kernels around a peer's matmuls. A slot is one of a token's chosen experts."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from harness.benchmark_cases import FP8_BLOCK


@triton.jit(do_not_specialize=["block_rows"])
def _choose(
    logits: tl.tensor,
    ids: tl.tensor,
    weights: tl.tensor,
    ranks: tl.tensor,
    counts: tl.tensor,
    sorted_slots: tl.tensor,
    total: tl.tensor,
    block_rows: int,
    experts: tl.constexpr,
    top_k: tl.constexpr,
    expert_lanes: tl.constexpr,
    slot_lanes: tl.constexpr,
) -> None:
    """With `counts`, ranks each expert's slots. With `sorted_slots`, gives each slot a block."""
    token = tl.program_id(0)
    expert, slot = tl.arange(0, expert_lanes), tl.arange(0, slot_lanes)
    keys = tl.load(logits + token * experts + expert, expert < experts, float("-inf"))
    chosen = tl.zeros([slot_lanes], tl.int32)
    scores = tl.full([slot_lanes], float("-inf"), tl.float32)
    for place in tl.static_range(top_k):
        score = tl.max(keys, 0)
        best = tl.min(tl.where(keys == score, expert, experts), 0)
        chosen = tl.where(slot == place, best, chosen)
        scores = tl.where(slot == place, score, scores)
        keys = tl.where(expert == best, float("-inf"), keys)
    scores = tl.exp(scores - tl.max(scores, 0))
    index, is_slot = token * top_k + slot, slot < top_k
    tl.store(ids + index, chosen, is_slot)
    tl.store(weights + index, scores / tl.sum(scores, 0), is_slot)
    if counts is not None:
        rank = tl.atomic_add(counts + chosen, 1, is_slot, sem="relaxed")
        tl.store(ranks + index, rank, is_slot)
    if sorted_slots is not None:
        slots = tl.num_programs(0) * top_k
        done = 0
        while done < top_k * block_rows:
            own = done + tl.arange(0, 128)
            row = token * top_k * block_rows + own
            label = tl.where(row % block_rows == 0, row // block_rows, slots)
            tl.store(sorted_slots + row, label, own < top_k * block_rows)
            done += 128
        tl.store(total, slots * block_rows)


@triton.jit(do_not_specialize=["slots"])
def _align(
    ids: tl.tensor,
    ranks: tl.tensor,
    counts: tl.tensor,
    sorted_slots: tl.tensor,
    block_experts: tl.tensor,
    total: tl.tensor,
    rows: tl.tensor,
    ends: tl.tensor,
    slots: int,
    experts: tl.constexpr,
    expert_lanes: tl.constexpr,
    block_rows: tl.constexpr,
    width: tl.constexpr,
) -> None:
    """A program places `width` slots, and pads and labels the blocks of one expert."""
    program = tl.program_id(0)
    expert, lane = tl.arange(0, expert_lanes), tl.arange(0, width)
    sizes = tl.load(counts + expert, expert < experts, 0)
    padded = (sizes + block_rows - 1) // block_rows * block_rows
    starts = tl.cumsum(padded, 0) - padded

    slot = program * width + lane
    row = tl.gather(starts, tl.load(ids + slot, slot < slots, 0), 0)
    row += tl.load(ranks + slot, slot < slots, 0)
    tl.store(sorted_slots + row, slot, slot < slots)
    tl.store(rows + slot, row, slot < slots)

    if program < experts:
        start = tl.sum(tl.where(expert == program, starts, 0), 0)
        size = tl.load(counts + program)
        tl.store(ends + program, start + size)
        blocks = (size + block_rows - 1) // block_rows
        tl.store(sorted_slots + start + size + lane, slots, size + lane < blocks * block_rows)
        first = 0
        while first < blocks:
            block = first + lane
            tl.store(block_experts + start // block_rows + block, program, block < blocks)
            first += width
    if program == 0:
        tl.store(total, tl.sum(padded, 0))


@triton.jit
def _load_swiglu(gate: tl.tensor, mask: tl.tensor, columns: tl.constexpr) -> tl.tensor:
    values = tl.load(gate, mask, 0.0).to(tl.float32)
    return values * tl.sigmoid(values) * tl.load(gate + columns, mask, 0.0).to(tl.float32)


@triton.jit
def _swiglu(
    source: tl.tensor, target: tl.tensor, size: int, columns: tl.constexpr, width: tl.constexpr
) -> None:
    index = tl.program_id(0).to(tl.int64) * width + tl.arange(0, width)
    gate = source + index // columns * (2 * columns) + index % columns
    tl.store(target + index, _load_swiglu(gate, index < size, columns), index < size)


@triton.jit(do_not_specialize=["count", "row_stride", "group_stride"])
def _quantise(
    source: tl.tensor,
    target: tl.tensor,
    scales: tl.tensor,
    rows: tl.tensor,
    count: int,
    row_stride: int,
    group_stride: int,
    columns: tl.constexpr,
    gated: tl.constexpr,
    copies: tl.constexpr,
    groups: tl.constexpr,
    group_size: tl.constexpr,
) -> None:
    """Quantises `count` items. With `rows`, an item is a slot if `gated`, and otherwise a token."""
    index = tl.program_id(0) * groups + tl.arange(0, groups)
    item, group = index // (columns // group_size), index % (columns // group_size)
    column = group[:, None] * group_size + tl.arange(0, group_size)[None, :]
    is_item = item < count
    row = item.to(tl.int64)
    if gated:
        if rows is not None:
            row = tl.load(rows + item, is_item, 0).to(tl.int64)
        gate = source + row[:, None] * (2 * columns) + column
        values = _load_swiglu(gate, is_item[:, None], columns)
    else:
        values = tl.load(source + row[:, None] * columns + column, is_item[:, None], 0.0)
        values = values.to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(values), 1), 1e-10) / 448
    codes = (values * (1 / scale)[:, None]).to(target.dtype.element_ty)
    for copy in tl.static_range(copies):
        if rows is not None:
            row = tl.load(rows + item * copies + copy, is_item, 0).to(tl.int64)
        tl.store(scales + row * row_stride + group * group_stride, scale, is_item)
        tl.store(target + row[:, None] * columns + column, codes, is_item[:, None])


@triton.jit
def _combine(
    products: tl.tensor,
    output: tl.tensor,
    rows: tl.tensor,
    weights: tl.tensor,
    stride: tl.constexpr,
    columns: tl.constexpr,
    top_k: tl.constexpr,
    width: tl.constexpr,
) -> None:
    token = (tl.program_id(0) // tl.cdiv(columns, width)).to(tl.int64)
    column = tl.program_id(0) % tl.cdiv(columns, width) * width + tl.arange(0, width)
    total = tl.zeros([width], tl.float32)
    for place in tl.static_range(top_k):
        slot = token * top_k + place
        row = slot if rows is None else tl.load(rows + slot).to(tl.int64)
        term = tl.load(products + row * stride + column, column < columns, 0.0).to(tl.float32)
        total += term if weights is None else term * tl.load(weights + slot)
    tl.store(output + token * columns + column, total, column < columns)


class Routing(NamedTuple):
    """Slots in blocks of rows, each of one expert."""

    weights: torch.Tensor
    # Each row's slot. Padding has the number of slots.
    sorted_slots: torch.Tensor
    block_experts: torch.Tensor
    padded_rows: torch.Tensor
    # Only if sorted: each slot's row, and the row after each expert's last.
    rows: torch.Tensor | None = None
    ends: torch.Tensor | None = None


def choose(
    logits: torch.Tensor,
    top_k: int,
    ranking: tuple[torch.Tensor | None, ...] = (None, None),
    blocks: tuple[torch.Tensor | int | None, ...] = (None, None, 0),
) -> tuple[torch.Tensor, torch.Tensor]:
    """Renormalised softmax top-k. Returns the experts and their weights."""
    tokens, experts = logits.shape
    ids = logits.new_empty(tokens, top_k, dtype=torch.int32)
    weights = logits.new_empty(tokens, top_k)
    sizes = experts, top_k, triton.next_power_of_2(experts), triton.next_power_of_2(top_k)
    _choose[(tokens,)](logits, ids, weights, *ranking, *blocks, *sizes, num_warps=1)
    return ids, weights


def route(logits: torch.Tensor, top_k: int, block_rows: list[int], sort: bool) -> list[Routing]:
    """Routes for each size of block, in three launches, or without `sort` in one."""
    tokens, experts = logits.shape
    slots = tokens * top_k

    def integers(*counts: int) -> list[torch.Tensor]:
        return [logits.new_empty(count, dtype=torch.int32) for count in counts]

    def spread(block: int) -> Routing:
        sorted_slots, total = integers(slots * block, 1)
        ids, weights = choose(logits, top_k, blocks=(sorted_slots, total, block))
        return Routing(weights, sorted_slots, ids.flatten(), total)

    def align(block: int) -> Routing:
        blocks = min(slots, (slots + experts * (block - 1)) // block)
        plan = integers(blocks * block, blocks, 1, slots, experts)
        width = max(256, triton.next_power_of_2(block))
        sizes = slots, experts, triton.next_power_of_2(experts), block, width
        _align[(max(experts, triton.cdiv(slots, width)),)](ids, *ranking, *plan, *sizes)
        return Routing(weights, *plan)

    if sort:
        ranking = *integers(slots), logits.new_zeros(experts, dtype=torch.int32)
        ids, weights = choose(logits, top_k, ranking)
    routings = {block: (align if sort else spread)(block) for block in set(block_rows)}
    return [routings[block] for block in block_rows]


def swiglu(source: torch.Tensor) -> torch.Tensor:
    target, width = source.new_empty(len(source), source.shape[1] // 2), 1024
    size = target.numel()
    _swiglu[(triton.cdiv(size, width),)](source, target, size, target.shape[1], width)
    return target


def quantise(
    source: torch.Tensor, *, gated: bool, routing: Routing | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns fp8 rows and their scales, after SwiGLU if `gated`.

    With a `routing`, the rows are in its order and the scales column-major, as DeepGEMM takes them.
    """
    columns = source.shape[1] // (2 if gated else 1)
    count, copies, rows = len(source), 1, None
    if routing:
        tokens, top_k = routing.weights.shape
        count, copies = (tokens * top_k, 1) if gated else (tokens, top_k)
        rows = routing.rows
        scales = routing.weights.new_empty(columns // FP8_BLOCK, len(routing.sorted_slots)).T
    else:
        scales = source.new_empty(count, columns // FP8_BLOCK, dtype=torch.float32)
    target, groups = source.new_empty(len(scales), columns, dtype=torch.float8_e4m3fn), 16
    sizes = count, *scales.stride(), columns, gated, copies, groups, FP8_BLOCK
    programs = triton.cdiv(count * columns, groups * FP8_BLOCK)
    _quantise[(programs,)](source, target, scales, rows, *sizes)
    return target, scales


def combine(
    products: torch.Tensor,
    x: torch.Tensor,
    top_k: int,
    rows: torch.Tensor | None = None,
    weights: torch.Tensor | None = None,
) -> torch.Tensor:
    """Sums each token's slots, at `rows` if they were sorted, to the shape of `x`."""
    output, width = torch.empty_like(x), 1024
    sizes = products.stride(0), x.shape[1], top_k, width
    _combine[(len(x) * triton.cdiv(x.shape[1], width),)](products, output, rows, weights, *sizes)
    return output
