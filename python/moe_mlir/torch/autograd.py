"""Records a layer's call for PyTorch's autograd."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from moe_mlir.gradients import Training, differentiate
from moe_mlir.runtime import read_manifest

# Runs a library, by default the layer's own, on the layer's operands.
Forward = Callable[..., list[Tensor]]
# Runs a library on these inputs and weights.
Backward = Callable[[str, list[Tensor], list[Tensor]], list[Tensor]]

# A model's parameters require gradients even in inference, and torch.compile then traces a
# backward pass that nobody runs. So a refusal is an op, which fails only when it is run.
_ops = torch.library.Library("moe_mlir", "FRAGMENT")
_ops.define("refuse_gradient(Tensor gradient, SymInt[] size, ScalarType dtype, str why) -> Tensor")


def _refuse(gradient: Tensor, size: Sequence[int], dtype: torch.dtype, why: str) -> NoReturn:
    raise NotImplementedError(why)


def _trace_refusal(gradient: Tensor, size: Sequence[int], dtype: torch.dtype, why: str) -> Tensor:
    return gradient.new_empty(size, dtype=dtype)


_ops.impl("refuse_gradient", _refuse, "CompositeExplicitAutograd")
torch.library.register_fake("moe_mlir::refuse_gradient", _trace_refusal, lib=_ops)


class _Layer(torch.autograd.Function):
    """`training` is the two calls, or the reason why there are none."""

    @staticmethod
    def forward(
        context: Any, training: Training | str, call: Forward, backward: Backward, *operands: Tensor
    ) -> tuple[Tensor, ...]:
        context.training, context.call = training, backward
        context.types = [(t.shape, t.dtype) if t.requires_grad else None for t in operands]
        if isinstance(training, str):
            return tuple(call())
        outputs = call(training.forward)
        context.save_for_backward(*training.keep(operands, outputs))
        return tuple(outputs[: read_manifest(training.forward).num_results])

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        training, results = context.training, list[Tensor | None]()
        if isinstance(training, str):
            refuse = torch.ops.moe_mlir.refuse_gradient
            results = [type and refuse(gradients[0], *type, training) for type in context.types]
        else:
            operands = training.bind(gradients, context.saved_tensors)
            found = training.scatter(context.call(training.backward, *operands))
            for type, gradient in zip(context.types, found, strict=True):
                results.append(type and gradient.view(type[0]).to(type[1]))
        return None, None, None, *results


def record(
    library: str, call: Forward, backward: Backward, operands: Sequence[Tensor]
) -> list[Tensor]:
    """Runs the layer, and keeps what the gradients of those operands need that require one."""
    training = differentiate(library, tuple(tensor.requires_grad for tensor in operands))
    return list(_Layer.apply(training, call, backward, *operands))
