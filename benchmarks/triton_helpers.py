"""The small kernels around a peer's matmuls, for which vLLM has compiled extensions."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from harness.benchmark_cases import FP8_BLOCK


@triton.jit
def _route(
    logits: tl.tensor,
    ids: tl.tensor,
    weights: tl.tensor,
    ranks: tl.tensor,
    counts: tl.tensor,
    experts: tl.constexpr,
    top_k: tl.constexpr,
    expert_lanes: tl.constexpr,
    slot_lanes: tl.constexpr,
) -> None:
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


@triton.jit
def _align(
    ids: tl.tensor,
    ranks: tl.tensor,
    counts: tl.tensor,
    sorted_slots: tl.tensor,
    block_experts: tl.tensor,
    total: tl.tensor,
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
    rows = tl.gather(starts, tl.load(ids + slot, slot < slots, 0), 0)
    tl.store(sorted_slots + rows + tl.load(ranks + slot, slot < slots, 0), slot, slot < slots)

    if program < experts:
        start = tl.sum(tl.where(expert == program, starts, 0), 0)
        size = tl.load(counts + program)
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
def _transform(
    source: tl.tensor,
    target: tl.tensor,
    scales: tl.tensor,
    size: int,
    columns: tl.constexpr,
    gated: tl.constexpr,
    groups: tl.constexpr,
    group_size: tl.constexpr,
) -> None:
    """Applies SwiGLU if `gated`, and then quantises if there are `scales`."""
    group = tl.program_id(0).to(tl.int64) * groups + tl.arange(0, groups)
    index = group[:, None] * group_size + tl.arange(0, group_size)[None, :]
    if gated:
        gate = source + index // columns * (2 * columns) + index % columns
        values = tl.load(gate, index < size, 0.0).to(tl.float32)
        values *= tl.sigmoid(values) * tl.load(gate + columns, index < size, 0.0).to(tl.float32)
    else:
        values = tl.load(source + index, index < size, 0.0).to(tl.float32)
    if scales is not None:
        scale = tl.maximum(tl.max(tl.abs(values), 1), 1e-10) / 448
        tl.store(scales + group, scale, group * group_size < size)
        values *= (1 / scale)[:, None]
    tl.store(target + index, values.to(target.dtype.element_ty), index < size)


@triton.jit
def _add_slots(
    rows: tl.tensor,
    output: tl.tensor,
    columns: tl.constexpr,
    top_k: tl.constexpr,
    width: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * width + tl.arange(0, width)
    total = tl.zeros([width], tl.float32)
    for slot in tl.static_range(top_k):
        row = rows + (token * top_k + slot) * columns
        total += tl.load(row + column, column < columns, 0.0).to(tl.float32)
    tl.store(output + token * columns + column, total, column < columns)


class Routing(NamedTuple):
    """As vLLM's kernel takes it."""

    weights: torch.Tensor
    # By expert, each padded to whole blocks. None if every slot has a block of its own.
    sorted_slots: torch.Tensor | None
    block_experts: torch.Tensor
    padded_rows: torch.Tensor


def route(logits: torch.Tensor, top_k: int, block_rows: int, sort: bool) -> Routing:
    """Renormalised softmax top-k. As in vLLM, that takes three launches, or two without `sort`."""
    tokens, experts = logits.shape
    slots, lanes = tokens * top_k, triton.next_power_of_2(experts)
    weights = logits.new_empty(tokens, top_k)
    ids, ranks = (logits.new_empty(slots, dtype=torch.int32) for _ in range(2))
    counts = ids.new_zeros(experts) if sort else None
    sizes = experts, top_k, lanes, triton.next_power_of_2(top_k)
    _route[(tokens,)](logits, ids, weights, ranks, counts, *sizes, num_warps=1)
    if not sort:
        return Routing(weights, None, ids, ids.new_full([1], slots * block_rows))

    rows = min(slots + experts * (block_rows - 1), slots * block_rows)
    plan = ids.new_empty(rows), ids.new_empty(triton.cdiv(rows, block_rows)), ids.new_empty(1)
    width = max(256, block_rows)
    programs = max(experts, triton.cdiv(slots, width))
    _align[(programs,)](ids, ranks, counts, *plan, slots, experts, lanes, block_rows, width)
    return Routing(weights, *plan)


def transform(
    source: torch.Tensor, *, gated: bool, fp8: bool
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Returns a matmul's input and its scales."""
    if not gated and not fp8:
        return source, None
    rows, columns = len(source), source.shape[1] // (2 if gated else 1)
    target = source.new_empty(rows, columns, dtype=torch.float8_e4m3fn if fp8 else source.dtype)
    scales = source.new_empty(rows, columns // FP8_BLOCK, dtype=torch.float32) if fp8 else None
    groups = 16
    programs = triton.cdiv(target.numel(), groups * FP8_BLOCK)
    sizes = target.numel(), columns, gated, groups, FP8_BLOCK
    _transform[(programs,)](source, target, scales, *sizes)
    return target, scales


def add_slots(rows: torch.Tensor) -> torch.Tensor:
    tokens, top_k, columns = rows.shape
    output, width = rows.new_empty(tokens, columns), 1024
    _add_slots[tokens, triton.cdiv(columns, width)](rows, output, columns, top_k, width)
    return output
