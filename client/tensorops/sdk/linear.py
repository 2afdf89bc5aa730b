"""What differentiation needs to know of the ops that are linear. The server does their work."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import torch

from tensorops.ops import Fold, Op, Pipeline, Stack, Unfold, Unstack
from tensorops.ops.base import resolve_axis

Linear: TypeAlias = Unstack | Stack | Unfold | Fold


class Sender(Protocol):
    """A blocking client."""

    def _send(self, op: Op, x: object) -> Any: ...


def apply(sender: Sender, step: Linear, x: torch.Tensor) -> torch.Tensor:
    # The added step changes nothing; it has the pieces come as one tensor, not as a list.
    op = Pipeline(steps=(step, Stack())) if isinstance(step, Unstack) else step
    output: torch.Tensor = sender._send(op, x)
    return output


def adjoint(
    sender: Sender, step: Linear, gradient: torch.Tensor, shape: Sequence[int]
) -> torch.Tensor:
    """The gradient of an input of this shape, from that of the output."""
    if isinstance(step, Unstack):
        return apply(sender, Stack(axis=step.axis), gradient)
    if isinstance(step, Stack):
        return apply(sender, Unstack(axis=step.axis), gradient)
    if not gradient.numel():
        return gradient.new_zeros(shape)
    if isinstance(step, Unfold):
        axis = step.axis % len(shape)
        fold = Fold(axis=axis, length=shape[axis] + step.padding, step=step.step, tail=step.tail)
        padded = apply(sender, fold, gradient)
        if not step.padding:
            return padded
        return torch.narrow_copy(padded, axis, step.pad_before, shape[axis])
    axis, size = step.axis % gradient.ndim, shape[-1]
    if step.reduce == "mean":
        overlaps = torch.from_numpy(step.overlaps(size)).to(gradient.device)
        wide = gradient.to(torch.promote_types(gradient.dtype, torch.float32))
        shares = wide / overlaps.reshape(-1, *[1] * (gradient.ndim - axis - 1))
        gradient = shares.to(gradient.dtype)
    return apply(sender, Unfold(axis=axis, size=size, step=step.step, tail=step.tail), gradient)


def derivative(step: Linear) -> Linear:
    """What the step does to a tangent: the same, but padding is a constant."""
    return step.model_copy(update={"pad_value": 0}) if isinstance(step, Unfold) else step


def output_shape(step: Linear, shape: Sequence[int]) -> list[int]:
    """Unlike `plan`, this takes the symbolic lengths of `torch.compile`."""
    out = list(shape)
    axis = _axis(step, len(shape))
    if isinstance(step, Unstack):
        out.insert(0, out.pop(axis))
    elif isinstance(step, Stack):
        out.insert(axis, out.pop(0))
    elif isinstance(step, Unfold):
        out[axis] = step.count(shape[axis])
        out.append(step.size)
    else:
        out[axis] = step.length
        out.pop()
    return out


def batched(step: Linear, rank: int) -> tuple[Linear, int, int]:
    """The step for a batch of inputs of this rank, and the batch's axis in its input and output."""
    shifted = step.model_copy(update={"axis": _axis(step, rank) + 1})
    return shifted, int(isinstance(step, Stack)), int(isinstance(step, Unstack))


def _axis(step: Linear, rank: int) -> int:
    return resolve_axis(step.axis, max(rank - isinstance(step, Fold), 0))
