"""The checks that the other cases rely on can fail."""

import ctypes

import numpy as np
import pytest

from harness.compare import find_different_bits, find_wrong_rows
from support import conformance, layers, reference
from support.memory import Buffer, HostMemory


@pytest.mark.parametrize("family", conformance.FAMILIES)
def test_reference_matches_transformers(family):
    case = conformance.Case(family)
    output = layers.FAMILIES[family].expected(case.weights() | case.inputs())["output"]
    assert find_wrong_rows(output, case.expected(), 1e-5) is None


def test_reference_flags_near_ties_but_not_exact_ones():
    logits = np.array([[1, 0.5, 0.5, 0], [1, 0.5, 0.50001, 0], [1, 0.5, 0.6, 0]])
    routing = reference.route(logits, 2)
    assert routing.ids.tolist() == [[0, 1], [0, 2], [0, 2]]
    assert routing.is_fragile.tolist() == [False, True, False]


@pytest.mark.parametrize("value", [np.nan, np.inf, 1.2])
def test_one_wrong_element_is_found(value):
    expected = np.ones((100, 64))
    actual = expected.copy()
    actual[7, 9] = value
    assert "rows 1 of 100 (7), columns 1 of 64 (9)" in find_wrong_rows(actual, expected, 0.015)


def test_a_row_of_zeros_must_be_exact():
    assert find_wrong_rows(np.full((1, 4), 1e-30), np.zeros((1, 4)), 0.015)


def test_bits_tell_the_zeros_apart():
    assert find_different_bits(np.array([0.0, np.nan]), np.array([-0.0, np.nan])).startswith("1 ")


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f32"])
def test_buffers_start_as_nan(dtype):
    assert np.isnan(Buffer(HostMemory(), dtype, (3, 5)).read().astype(np.float32)).all()


@pytest.mark.parametrize("offset", [-1, 15])
def test_guards_see_a_stray_byte(offset):
    buffer = Buffer(HostMemory(), "byte", (15,))
    ctypes.memset(buffer.address, 0, 15)
    assert buffer.overwritten_guards() == []
    ctypes.memset(buffer.address + offset, 0, 1)
    assert buffer.overwritten_guards() == [offset]
