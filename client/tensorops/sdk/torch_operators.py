"""The linear ops as two torch operators, each the gradient of the other.

torch's transforms see inside no Python function that reads a tensor's memory, but they compose over
an operator that has a rule for each of them. An operator takes only plain values, so the client
goes by a handle, and the step as JSON.
"""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd.forward_ad import _set_fwd_grad_enabled

from tensorops.errors import InvalidArgumentError
from tensorops.ops.steps import read_steps, write_steps
from tensorops.sdk import linear
from tensorops.sdk.linear import Linear, Sender

_library = torch.library.Library("tensorops", "DEF")  # type: ignore[no-untyped-call]
for _name in ("apply", "adjoint"):
    # `shape` is that of the step's input.
    _library.define(f"{_name}(Tensor x, str client, str step, SymInt[] shape) -> Tensor")  # type: ignore[no-untyped-call]
_apply, _adjoint = torch.ops.tensorops.apply.default, torch.ops.tensorops.adjoint.default

_senders: WeakValueDictionary[str, Sender] = WeakValueDictionary()


def handle(sender: Sender) -> str:
    _senders[key := hex(id(sender))] = sender
    return key


def written(step: Linear) -> str:
    return json.dumps(write_steps([step]))


def apply(x: torch.Tensor, client: str, step: str) -> torch.Tensor:
    output: torch.Tensor = _apply(x, client, step, x.shape)
    return output


def adjoint(gradient: torch.Tensor, client: str, step: str, shape: Sequence[int]) -> torch.Tensor:
    output: torch.Tensor = _adjoint(gradient, client, step, shape)
    return output


def _sender(client: str) -> Sender:
    if (sender := _senders.get(client)) is None:
        raise InvalidArgumentError("this graph calls a client that is gone, or of another process")
    return sender


@lru_cache(maxsize=256)
def _read(step: str) -> Linear:
    (model,) = read_steps(json.loads(step))
    assert isinstance(model, Linear)
    return model


class _Differentiated(torch.autograd.function._SingleLevelFunction):
    """Runs once for each level of differentiation, as the rules of torch's own operators do.

    torch's public ways fall short: `register_autograd` has no forward mode, and `functionalize`
    and `compile` take no `autograd.Function` that has one.
    """

    @staticmethod
    def forward(x: torch.Tensor, operator: Any, *arguments: Any) -> Any:
        # Gradients were turned off for this level, but the outer ones need them.
        with (
            torch.enable_grad(),
            _set_fwd_grad_enabled(True),
            torch._C._AutoDispatchBelowAutograd(),
        ):
            return operator(x, *arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        _, ctx.operator, ctx.client, ctx.step, ctx.shape = inputs
        ctx.sender = _sender(ctx.client)  # The graph keeps its client alive.

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        other = _adjoint if ctx.operator is _apply else _apply
        step = written(linear.derivative(_read(ctx.step)))
        return other(gradients[0], ctx.client, step, ctx.shape), None, None, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> Any:
        step = written(linear.derivative(_read(ctx.step)))
        with _set_fwd_grad_enabled(True):  # For a forward mode around this one.
            return ctx.operator(tangents[0], ctx.client, step, ctx.shape)


def _register(operator: Any) -> None:
    forward = operator is _apply

    def compute(x: torch.Tensor, client: str, step: str, shape: list[int]) -> torch.Tensor:
        if forward:
            return linear.apply(_sender(client), _read(step), x.detach()).contiguous()
        return linear.adjoint(_sender(client), _read(step), x.detach(), shape).contiguous()

    def fake(x: torch.Tensor, client: str, step: str, shape: list[int]) -> torch.Tensor:
        return x.new_empty(linear.output_shape(_read(step), x.shape) if forward else shape)

    def differentiate(x: torch.Tensor, *arguments: object) -> Any:
        with enable_single_level_autograd_function():
            return _Differentiated.apply(x, operator, *arguments)  # type: ignore[attr-defined]

    def batch(
        _: object, axes: Sequence[int], x: torch.Tensor, client: str, step: str, shape: list[int]
    ) -> tuple[torch.Tensor, int]:
        model, of_input, of_output = linear.batched(_read(step), len(shape))
        shape = [*shape[:of_input], x.shape[axes[0]], *shape[of_input:]]
        taken, given = (of_input, of_output) if forward else (of_output, of_input)
        return operator(x.movedim(axes[0], taken), client, written(model), shape), given

    _library.impl(operator, compute, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    _library.impl(operator, differentiate, "Autograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(operator, fake, lib=_library)
    torch.library.register_vmap(operator, batch, lib=_library)


_register(_apply)
_register(_adjoint)
