"""The parts of the benchmark that need no GPU."""

import argparse
import ctypes
import json
from xml.etree import ElementTree

import pytest

from harness import host_time, plot, results
from harness.benchmark_cases import MODELS, Layer, Model, parse_model
from harness.shapes import Shape


def test_a_shape_comes_from_sizes_or_a_config(tmp_path):
    assert parse_model("64x32x8x2x16") == Model("64x32x8x2x16", Shape(64, 32, 8, 2), 16)
    config = Shape(64, 32, 8, 2).config(n_shared_experts=2)
    (tmp_path / "config.json").write_text(json.dumps({"text_config": config}))
    assert parse_model(str(tmp_path)) == Model(tmp_path.name, Shape(64, 32, 8, 2), 64)

    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(argparse.ArgumentTypeError, match="no positive hidden_size"):
        parse_model(str(tmp_path))
    with pytest.raises(argparse.ArgumentTypeError, match="64x0x8x2 is no model's folder"):
        parse_model("64x0x8x2")


def test_a_run_updates_its_own_rows_and_the_plot(tmp_path):
    def result(weights, routing, us):
        layer = Layer(MODELS["qwen3"], weights)
        return results.Result(
            layer,
            routing,
            16,
            5.0,
            None,
            {"us": us, "vllm": 30.0, "flashinfer": 40.0, "deepgemm": None},
        )

    results.update_folder(tmp_path, [result("bf16", "uniform", 9), result("fp8", "uniform", 15)])
    results.update_folder(tmp_path, [result("bf16", "uniform", 10), result("bf16", "skewed", 20)])
    assert (tmp_path / "h100.csv").read_text().split() == [
        "weights,shape,tokens,us,vllm,flashinfer,triton_kernels,deepgemm,humming,marlin",
        "bf16,qwen3,16,10.0,30.0,40.0,,,,",
        "fp8,qwen3,16,15.0,30.0,40.0,,,,",
    ]
    details = results.read_csv(tmp_path / "h100-details.csv")
    assert [row["us"] for row in details] == ["10.0", "15.0", "20.0"]

    plot.write_plot(tmp_path)
    shapes = ElementTree.parse(tmp_path / "h100.svg").getroot()

    def heights(name):
        bars = [s for s in shapes if s.get("fill") == plot.SERIES[name][1]]
        return [float(bar.get("height")) for bar in bars[1:]]  # The first is the legend's.

    ratios = [peer / ours for peer, ours in zip(heights("vllm"), heights("us"), strict=True)]
    assert ratios == pytest.approx([3, 2], rel=0.01)
    assert not heights("flashinfer")


def test_a_case_without_a_peer_has_a_row_and_a_panel(tmp_path):
    result = results.Result(Layer(MODELS["qwen3"], "w4a8"), "uniform", 16, 5.0, None, {"us": 9})
    results.update_folder(tmp_path, [result])
    plot.write_plot(tmp_path)
    assert (tmp_path / "h100.csv").read_text().split()[1:] == ["w4a8,qwen3,16,9.0,,,,,,"]
    assert "qwen3, w4a8" in (tmp_path / "h100.svg").read_text()
    assert "peer" not in str(result)
    assert not list(results.summarise([result]))


def test_the_summary_compares_with_the_best_peer_of_each_case():
    def result(weights, shape, tokens, **times):
        return results.Result(Layer(MODELS[shape], weights), "uniform", tokens, 5.0, None, times)

    figures = [
        result("mxfp4", "gpt-oss", 1, us=10, humming=30, marlin=20, other_library=1),
        result("int4", "kimi", 8192, us=10, humming=5, marlin=None),
        result("int4", "kimi", 16, us=None, humming=5),
        result("int4", "kimi", 128, us=10),
        result("bf16", "qwen3", 3, us=10, vllm=12),
    ]
    assert list(results.summarise(figures)) == [
        "4 bits: the best peer over ours is 1.000 in geometric mean of 2, "
        "and at least 0.500 (humming, int4 kimi 8192 routed uniform)",
        "bf16, other cases: the best peer over ours is 1.200 in geometric mean of 1, "
        "and at least 1.200 (vllm, bf16 qwen3 3 routed uniform)",
    ]


def test_a_profile_counts_overlapping_kernels_once():
    call = [(0, 2, "route"), (1, 10, "matmul"), (4, 15, "matmul"), (16, 20, "sum")]
    spans = [
        results.Span(at + start, at + end, name) for at in (0, 20) for start, end, name in call
    ]
    assert results.added_times(spans, 2) == [("route", 2), ("matmul", 8), ("matmul", 5), ("sum", 5)]


def test_the_host_loop_calls_forward_and_notices_a_failure():
    calls = []

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    def forward(context, args):
        calls.append((context, args))
        return args == 13

    assert host_time.median_seconds(forward, 5, 7, 8, wait=lambda: None) > 0
    assert calls == [(5, 7), (5, 8)] * (host_time.BURST // 2 * host_time.BURSTS)
    with pytest.raises(RuntimeError, match="forward failed"):
        host_time.median_seconds(forward, 5, 7, 13, wait=lambda: None)
