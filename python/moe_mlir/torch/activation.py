"""Keeps the trace of an experts module's activation up to date.

No list of attributes could tell that a function has changed, since it may read anything. So it is
run again: against a recording of its PyTorch calls, or by torch.compile, which guards its reads.
"""

import weakref
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.comptime import comptime
from torch.fx.experimental.symbolic_shapes import guard_scalar
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from moe_mlir.description import Gating
from moe_mlir.torch.experts import NAME
from moe_mlir.torch.tracing import trace_activation


def _get_activation(experts: Any) -> Any:
    return experts._apply_gate if experts.has_gate else experts.act_fn


def _is_captured(tensor: Tensor) -> bool:
    return bool(tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def _is_property(function: Any) -> bool:
    return bool(function.__name__ == "__get__")


class _Recording(TorchFunctionMode):
    """An activation's trace, with the calls and the parameters from which it was made."""

    def __init__(self, experts: Any, width: int, dtype: torch.dtype, for_graph: bool) -> None:
        super().__init__()
        self._type, self._for_graph = (width, dtype), for_graph
        self._steps: list[tuple[object, object]] = []
        self._parameters: list[tuple[Tensor, float]] = []

        def record(row: Tensor) -> Tensor:
            self._row, self._results = row, {id(row)}
            with self:
                self._result = _get_activation(experts)(row)
            return self._result

        try:
            gating, body = trace_activation(record, width, dtype)
        except NotImplementedError as error:
            raise NotImplementedError(
                f"{NAME} cannot compile the activation of {type(experts).__name__}: {error}"
            ) from None
        self.trace = gating, body.text

    def __torch_function__(
        self, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if _is_property(function):
            return function(*args)
        for operand in tree_leaves((args, kwargs)):
            if isinstance(operand, Tensor) and id(operand) not in self._results:
                if operand.numel() != 1:
                    raise NotImplementedError(f"it uses a tensor of the shape {[*operand.shape]}")
                if self._for_graph or _is_captured(operand):
                    raise NotImplementedError("it reads a tensor, whose changes a graph would miss")
                self._parameters.append((operand, operand.item()))
        result = function(*args, **kwargs or {})
        self._results.update(map(id, tree_leaves(result)))
        self._steps.append(((function, args, kwargs), result))
        return result

    def is_current(self, experts: Any, width: int, dtype: torch.dtype) -> bool:
        """Whether the activation makes the same calls now. None of them is computed."""
        if (width, dtype) != self._type:
            return False
        for parameter, value in self._parameters:
            if _is_captured(parameter) or parameter.item() != value:
                return False
        try:
            with _Comparison(self._steps) as comparison:
                result = _get_activation(experts)(self._row)
        except RuntimeError:
            return False
        return result is self._result and next(comparison.steps, None) is None


class _Comparison(TorchFunctionMode):
    """Answers each call with its recorded result, or raises RuntimeError if it is another call."""

    def __init__(self, steps: list[tuple[object, object]]) -> None:
        self.steps = iter(steps)

    def __torch_function__(
        self, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if _is_property(function):
            return function(*args)
        call, result = next(self.steps, (None, None))
        # Tuples compare by identity first. Two different rows raise RuntimeError themselves.
        if call != (function, args, kwargs):
            raise RuntimeError("the activation has changed")
        return result


class _GuardNumbers(TorchFunctionMode):
    """torch.compile may make a number symbolic, and then does not guard its value."""

    def __torch_function__(
        self, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        for operand in (*args, *kwargs.values()):
            if type(operand) in (int, float):
                guard_scalar(operand)
        return function(*args, **kwargs)


_recordings: weakref.WeakKeyDictionary[Any, _Recording] = weakref.WeakKeyDictionary()
# torch.compile passes a function that it runs only constants, so the module goes this way. Passing
# its id would guard that, and layers that are compiled one by one could not share a graph.
_handed_over: list[Any] = []


def _hand_over(context: Any) -> None:
    variable = context.get_local("experts")._i_will_not_complain_if_bc_breaks_VariableTracker()
    _handed_over.append(variable.value)


@torch.compiler.assume_constant_result
def _trace_handed_over(width: int, dtype: torch.dtype) -> tuple[Gating, str]:
    return _Recording(_handed_over.pop(), width, dtype, for_graph=True).trace


def follow_activation(experts: Any, width: int, dtype: torch.dtype) -> tuple[Gating, str]:
    """Returns the gating and the body of the module's activation as it is now."""
    if torch.compiler.is_dynamo_compiling():
        comptime(_hand_over)
        trace: tuple[Gating, str] = _trace_handed_over(width, dtype)
        # Dead code, of which only the guards remain.
        with _GuardNumbers():
            _get_activation(experts)(torch.zeros(1, width, dtype=dtype, device="cpu"))
        return trace
    if torch.compiler.is_compiling():
        # torch.export sees all that this thread does, even a change of the gradient mode.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(_Recording, experts, width, dtype, for_graph=True).result().trace
    recording = _recordings.get(experts)
    if recording is None or not recording.is_current(experts, width, dtype):
        recording = _recordings[experts] = _Recording(experts, width, dtype, for_graph=False)
    return recording.trace
