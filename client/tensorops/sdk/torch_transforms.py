"""A blocking call in a process that has torch, where `torch.func` or a compiler may be watching."""

import operator
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch._compile import _disable_dynamo

from tensorops.data.tensor import Spec
from tensorops.errors import TensorOpsError
from tensorops.ops import INPUT, Op, Pipeline, Stack, Unfold, Unstack
from tensorops.sdk import inputs, torch_arrays, torch_operators
from tensorops.sdk.linear import Linear, Sender
from tensorops.sdk.models import model


def call(sender: Sender, kind: type[Op], x: object, params: dict[str, object]) -> Any:
    """`torch.compile` traces this function, so whatever it cannot follow is kept out of it."""
    may_be_torch = isinstance(x, (torch.Tensor, list, tuple))
    if may_be_torch and (torch.compiler.is_compiling() or torch_arrays.is_watched()):
        output = _by_operators(sender, kind, x, params)
        if output is not None:
            return output
    # Left to itself, the compiler would turn the SDK's NumPy into torch, which has other dtypes.
    send = _uncompiled if "torch._dynamo" in sys.modules else _send
    return send(sender, kind, x, params)


def _send(sender: Sender, kind: type[Op], x: object, params: dict[str, object]) -> Any:
    return sender._send(model(kind, params), x)


# Unlike `torch.compiler.disable`, this does not import the compiler, which takes seconds.
_uncompiled: Callable[..., Any] = _disable_dynamo(_send)


def _by_operators(
    sender: Sender, kind: type[Op], x: Any, params: dict[str, Any]
) -> torch.Tensor | list[torch.Tensor] | None:
    """None unless the steps are linear, and the input a dense torch tensor or a stack's pieces."""
    pieces = x if isinstance(x, list | tuple) else [x]
    if not any([isinstance(piece, torch.Tensor) and not piece.is_nested for piece in pieces]):  # noqa: C419
        return None
    if kind is Pipeline:
        described = _describe(sender, kind, *params["steps"])
    else:
        described = _describe(sender, kind, **{k: _constant(v) for k, v in params.items()})
    if not described:
        return None
    client, steps = described
    if pieces is x:
        if steps[0][0] != Stack.name:
            return None
        x = inputs.stacked(x)
    output: torch.Tensor = x
    for _, step, takes_scalar in steps:
        if takes_scalar and not output.ndim:
            output = torch_operators.apply(output[None], client, step)[0]
        else:
            output = torch_operators.apply(output, client, step)
    return list(output.unbind()) if steps[-1][0] == Unstack.name else output


def _constant(value: object) -> object:
    """The compiler makes a symbol of an integer that varies. This has it compile for each."""
    return operator.index(value) if type(value) is int else value


def _describe(
    sender: Sender, kind: type[Op], /, *steps: object, **params: object
) -> tuple[str, tuple[tuple[str, str, bool], ...]] | None:
    """The client's handle and each step: its name, its JSON, and whether a 0-d input will do."""
    try:
        op = model(kind, {"steps": steps} if kind is Pipeline else params)
    except TensorOpsError:
        return None  # Raised again outside of the compiler, which would wrap it.
    if op.takes_table:
        return None
    (chain,) = op.chains([INPUT])
    linear = [step for step in chain.steps if isinstance(step, Linear)]
    if len(linear) < len(chain.steps):
        return None
    return torch_operators.handle(sender), tuple(
        (step.name, torch_operators.written(step), _takes_scalar(step)) for step in linear
    )


# `torch.compiler.assume_constant_result`, without its import of the compiler.
_describe._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _takes_scalar(step: Linear) -> bool:
    try:
        return isinstance(step, Unfold) and bool(step.plan(Spec("float32", ())))
    except TensorOpsError:
        return False
