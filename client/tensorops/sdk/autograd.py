"""Gradients and tangents of a result that the server has already computed."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from tensorops.data import dtypes
from tensorops.errors import InvalidArgumentError
from tensorops.ops import Pad
from tensorops.ops.base import Stage
from tensorops.sdk import linear, torch_arrays, torch_operators
from tensorops.sdk.linear import Linear, Sender


def is_wanted(x: torch.Tensor, stages: Sequence[Stage]) -> bool:
    """Whether the result is to be differentiated. It is refused if it should be but cannot."""
    without = next((stage.step.name for stage in stages if stage.step.refuses_gradient), None)
    if not without and stages[-1].output.dtype not in (*dtypes.FLOATS, *dtypes.COMPLEX):
        return False
    if torch._C._dispatch_tls_is_dispatch_key_excluded(torch.DispatchKey.AutogradFunctionality):
        return False  # In inference mode, or inside an operator, whose own rules see to it.
    x = torch_arrays.rows(x)
    has_tangent = forward_ad.unpack_dual(x).tangent is not None  # type: ignore[no-untyped-call]
    if not has_tangent and not (x.requires_grad and torch.is_grad_enabled()):
        return False
    if without:
        raise InvalidArgumentError(
            f"{without} has no gradient, but the input requires one; detach() it first"
        )
    for stage in stages:
        if not isinstance(stage.step, Linear | Pad):
            if has_tangent:
                raise InvalidArgumentError(
                    f"{stage.step.name} has no forward mode, but the input has a tangent; "
                    "detach() it first"
                )
            return False
    if any(stage.x.lod and not isinstance(stage.step, Pad) for stage in stages):
        raise InvalidArgumentError(
            "a ragged tensor has no gradient except through pad, but this one requires it; "
            "pad or detach() it first"
        )
    if torch._C._are_functorch_transforms_active():
        raise torch_arrays.unreadable("torch.func")
    return True


def attach(
    x: torch.Tensor, result: torch.Tensor, stages: Sequence[Stage], sender: Callable[[], Sender]
) -> torch.Tensor:
    """Make `result`, which the server computed from `x`, part of the graph."""
    # In a list, or autograd would take the result for an input and hand back a view of it.
    attached: torch.Tensor = _Computed.apply(torch_arrays.rows(x), [result], stages, sender)  # type: ignore[no-untyped-call]
    return attached


class _Computed(torch.autograd.Function):
    """Both rules are made of torch's operators and ours, so they have gradients in turn."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, result: list[torch.Tensor], *how: object) -> Any:
        ctx.stages, ctx.sender = how
        return result.pop()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        (gradient,) = gradients
        for stage in reversed(ctx.stages):
            step, shape = stage.step, stage.x.shape
            if isinstance(step, Pad):
                rows, places = _kept(step, stage, gradient.device)
                gradient = _moved(gradient, 2, places, shape, 1 if stage.x.lod else 2, rows)
            elif not shape:
                gradient = gradient.sum()
            else:
                gradient = torch_operators.adjoint(gradient, *_described(ctx.sender, step), shape)
        return gradient, None, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> Any:
        tangent = tangents[0]
        for stage in ctx.stages:
            step, shape = stage.step, stage.output.shape
            if isinstance(step, Pad):
                rows, places = _kept(step, stage, tangent.device)
                tangent = _moved(tangent, 1 if stage.x.lod else 2, rows, shape, 2, places)
            elif not stage.x.shape:
                tangent = tangent.repeat(shape)
            else:
                tangent = torch_operators.apply(tangent, *_described(ctx.sender, step))
        return tangent


def _described(sender: Callable[[], Sender], step: Linear) -> tuple[str, str]:
    return torch_operators.handle(sender()), torch_operators.written(linear.derivative(step))


def _kept(step: Pad, stage: Stage, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Of each row that pad keeps, its position in the input and in the output."""
    firsts, kept, places = (torch.from_numpy(each).to(device) for each in step.spans(stage.x))
    sequence = torch.repeat_interleave(kept)
    within = torch.arange(len(sequence), device=device) - (kept.cumsum(0) - kept)[sequence]
    return firsts[sequence] + within, sequence * step.length + places[sequence] + within


def _moved(
    source: torch.Tensor,
    source_axes: int,
    taken: torch.Tensor,
    shape: Sequence[int],
    axes: int,
    put: torch.Tensor,
) -> torch.Tensor:
    """Zeros of `shape`, but for some rows of `source`. Rows are counted over the leading axes."""
    row = shape[axes:]
    rows = source.reshape(math.prod(source.shape[:source_axes]), *row).index_select(0, taken)
    return rows.new_zeros(math.prod(shape[:axes]), *row).index_copy(0, put, rows).reshape(shape)
