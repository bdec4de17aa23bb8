"""Times one case after another, in a worker. It keeps a layer's weights between its cases."""

import contextlib
import functools
from pathlib import Path
from typing import Any, NamedTuple

import torch

import measure
import peers
from harness import results
from harness.benchmark_cases import Layer
from harness.results import OURS, Result
from peers.base import Peer
from weights import Weights, draw_weights
from worker import check_device
from workload import EmittedLayer, Implementation, Workload

# Weights this large leave no room for a second set, and are too many to stay in L2.
LARGE_WEIGHT_BYTES = 12e9
# The host's time does not grow with the batch, so only small ones measure it.
HOST_TOKENS = 16
TRIAL_SECONDS = 0.01


class Case(NamedTuple):
    layer: Layer
    tokens: int
    routing: str

    def __str__(self) -> str:
        layer = self.layer
        return f"{layer.weights} {layer.model.name} {self.tokens} {layer.kind} {self.routing}"


class Loaded:
    def __init__(self, layer: Layer) -> None:
        torch.manual_seed(0)
        self.weights: list[Weights] = [draw_weights(layer)]
        if sum(weight.nbytes for weight in self.weights[0].values()) < LARGE_WEIGHT_BYTES:
            self.weights.append(draw_weights(layer))
        self.get_library = functools.cache(EmittedLayer)
        self.get_peer = functools.cache(lambda name: peers.load(name)(layer))


_load = functools.lru_cache(maxsize=1)(Loaded)


def import_peers(names: set[str]) -> None:
    for name in names:
        with contextlib.suppress(Exception):  # It shows when the peer is timed.
            peers.load(name)


class Timer:
    def __init__(self, case: Case, weights: list[Weights]) -> None:
        self.case = case
        self.work = Workload(case.layer, weights, case.tokens, skewed=case.routing == "skewed")
        # What each peer's search ended with.
        self.settings: dict[str, Any] = {}

    def report(self, name: str, error: Exception, detail: str = "") -> None:
        check_device(name)
        print(f"{self.case} {name}{detail} FAILED: {type(error).__name__}: {str(error)[:1500]}")

    def capture(self, name: str, layer: Implementation, detail: str = "") -> Any:
        """Returns a graph of all steps whose results are right, or None after saying why not."""
        try:
            graph, outputs = measure.capture(lambda: [layer(step) for step in self.work.steps])
        except Exception as error:  # A peer's compiler may raise anything.
            self.report(name, error, detail)
            return None
        for output in outputs:
            output.fill_(float("nan"))
        graph.replay()
        check_device(name)
        if problem := self.work.find_errors(outputs):
            print(f"{self.case} {name}{detail} is WRONG: {problem}")
            return None
        return graph

    def search(self, name: str, peer: Peer) -> Any:
        """Returns the fastest graph, keeping each change of a setting that gains."""
        best, changes = peer.list_trials(self.case.tokens)
        fastest, least = None, float("inf")
        for change in [{}, *changes]:
            settings = best | change
            graph = self.capture(name, functools.partial(peer, settings=settings), f" {settings}")
            if graph is not None:
                seconds = measure.median_seconds(graph, False, TRIAL_SECONDS) if changes else 0
                if seconds < least:
                    best, fastest, least = settings, graph, seconds
            del graph
        self.settings[name] = best
        return fastest

    def print_profile(self, name: str, graph: Any, microseconds: float) -> None:
        kernels = results.added_times(measure.kernel_spans(graph), len(self.work.steps))
        times = " + ".join(f"{kernel[:32]} {us:.1f}" for kernel, us in kernels)
        print(f"{self.case} {name}: {microseconds:.1f} = {times}  {self.settings.get(name, '')}")


def time_case(
    case: Case,
    libraries: dict[str, Path],
    peer_names: list[str],
    ceilings: measure.Ceilings,
    profile: bool,
) -> Result:
    loaded = _load(case.layer)
    timer = Timer(case, loaded.weights)
    graphs = {
        name: timer.capture(name, loaded.get_library(path)) for name, path in libraries.items()
    }
    for name in peer_names:
        try:
            graphs[name] = timer.search(name, loaded.get_peer(name))
        except Exception as error:  # So may its import.
            timer.report(name, error)
            graphs[name] = None

    right = {name: graph for name, graph in graphs.items() if graph is not None}
    steps = timer.work.steps
    seconds = measure.interleaved_seconds(right, rest=case.tokens >= 1024)
    times = {name: 1e6 * seconds[name] / len(steps) if name in right else None for name in graphs}
    for name, graph in right.items() if profile else []:
        timer.print_profile(name, graph, 1e6 * seconds[name] / len(steps))
    host = None
    if case.tokens <= HOST_TOKENS and OURS in right:
        host = 1e6 * loaded.get_library(libraries[OURS]).host_seconds(steps)
    floor = 1e6 * timer.work.floor_seconds(ceilings)
    return Result(case.layer, case.routing, case.tokens, floor, host, times)
