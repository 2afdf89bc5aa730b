"""Gradients for torch callers. Each is another op, so the server computes them too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from tensorops.core.ops import Fold, Op, Stack, Step, Unfold, Unstack
from tensorops.core.ops.base import Stage
from tensorops.core.tensor import Shape

if TYPE_CHECKING:
    from tensorops.sdk.client import Client


def is_wanted(x: Any, steps: Sequence[Step]) -> bool:
    differentiable = all(isinstance(step, Unstack | Stack | Unfold | Fold) for step in steps)
    return bool(differentiable and x.requires_grad and torch.is_grad_enabled())


def attach(x: Any, result: Any, stages: Sequence[Stage], client: Callable[[], Client]) -> Any:
    """Make `result`, which the server computed from `x`, part of the graph."""
    steps = [(stage.step, stage.x.shape) for stage in stages]

    def backward(gradient: torch.Tensor) -> torch.Tensor:
        for op, shape in reversed(steps):
            gradient = _gradient(client(), op, shape, gradient)
        return gradient

    # In a list, or autograd would take the result for an input and hand back a view of it.
    return _Remote.apply(x, [result], backward)  # type: ignore[no-untyped-call]


class _Remote(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, result: list[torch.Tensor], backward: Any) -> Any:
        ctx.remote_backward = backward
        return result.pop()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        return ctx.remote_backward(gradients[0]), None, None


def _gradient(client: Client, op: Op, shape: Shape, gradient: torch.Tensor) -> Any:
    """The gradient of an input of this shape. It has a gradient in turn."""
    if isinstance(op, Unstack):
        return client.stack(gradient, op.axis)
    if isinstance(op, Stack):
        # The last step changes nothing; it has the pieces come as one tensor, not as a list.
        return client.pipeline(gradient, Unstack(axis=op.axis), Stack())
    if isinstance(op, Unfold):
        if not shape:
            return gradient.sum()
        axis = op.axis % len(shape)
        padded = client.fold(gradient, axis, shape[axis] + op.padding, op.step, tail=op.tail)
        return padded.narrow(axis, op.pad_before, shape[axis])
    assert isinstance(op, Fold)
    axis, size = op.axis % gradient.ndim, shape[-1]
    if op.reduce == "mean":
        overlaps = torch.from_numpy(op.overlaps(size)).to(gradient.device)
        wide = gradient.to(torch.promote_types(gradient.dtype, torch.float32))
        gradient = (wide / overlaps.reshape(-1, *[1] * (gradient.ndim - axis - 1))).to(
            gradient.dtype
        )
    return client.unfold(gradient, axis, size, op.step, tail=op.tail)
