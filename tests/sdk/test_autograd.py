"""torch tensors in and out, and gradients through a live server."""

import asyncio

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from tensorops import (
    AsyncClient,
    InvalidArgumentError,
    Pad,
    Ragged,
    Stack,
    Unfold,
    Unstack,
)
from tests.support.cases import UNFOLDS


def drawn(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(shape, dtype=dtype, generator=generator).requires_grad_()


FUNCTIONS = {
    "unstack": lambda ops, x: tuple(ops.unstack(x, 1)),
    "stack": lambda ops, x: ops.stack([x[0], None, x[2]], -1),
    "unfold": lambda ops, x: ops.unfold(x, -1, 2),
    "padded": lambda ops, x: ops.unfold(x, 0, 3, 2, pad_before=2, pad_after=1, pad_value=5),
    "0-d": lambda ops, x: ops.unfold(x[0, 0], 0, 1),
    "fold": lambda ops, x: ops.fold(x, 0, 9, 2),
    "mean": lambda ops, x: ops.fold(x[..., None].expand(3, 4, 2), -2, 4, reduce="mean"),
    "tail": lambda ops, x: ops.unfold(x, 1, 3, 2, pad_before=2, pad_value=5, tail="pad"),
    "cut tail": lambda ops, x: ops.fold(x, 0, 7, 2, "mean", tail="pad"),
    "pad": lambda ops, x: ops.pad(x, 3, keep="last", pad_value=5),
    "ragged pad": lambda ops, x: ops.pipeline(
        Ragged(x.t(), [[3, 0, 1]]), Pad(length=2, side="left"), Unfold(axis=1, size=2)
    ),
    "pipeline": lambda ops, x: ops.pipeline(
        x, Unfold(axis=1, size=2), Unstack(axis=2), Stack(axis=1)
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradcheck(each_client, name):
    def function(x):
        return FUNCTIONS[name](each_client, x)

    assert gradcheck(function, drawn(3, 4), check_forward_ad=True)
    assert gradcheck(
        function, drawn(3, 4, dtype=torch.complex128), fast_mode=True, check_forward_ad=True
    )
    assert gradgradcheck(function, drawn(3, 4), fast_mode=True, check_fwd_over_rev=True)


@pytest.mark.parametrize("axis", [0, 1, 2, -1, -3])
def test_the_gradient_of_unstack(each_client, axis):
    x, weights = drawn(5, 6, 7), drawn(5, 6, 7).detach() + 1
    pieces = each_client.unstack(x, axis, x.shape[axis])
    torch.autograd.backward(pieces, weights.unbind(axis))
    assert torch.equal(x.grad, weights)


def test_a_piece_that_is_not_used_has_a_gradient_of_zero(each_client):
    x = drawn(3, 2)
    each_client.unstack(x)[2].backward(torch.tensor([4.0, 5.0]))
    assert x.grad.tolist() == [[0, 0], [0, 0], [4, 5]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_the_gradient_of_unfold(each_client, dtype):
    for shape, *params in UNFOLDS:
        x, reference = drawn(*shape, dtype=dtype), drawn(*shape)
        windows = each_client.unfold(x, *params)
        assert torch.equal(windows, x.unfold(*params))
        weights = drawn(*windows.shape, dtype=dtype).detach()
        windows.backward(weights)
        reference.unfold(*params).backward(weights.double())
        assert torch.equal(x.grad, reference.grad.to(dtype))


def test_half_precision_gradients_do_not_saturate(each_client):
    x = torch.zeros(600, dtype=torch.bfloat16, requires_grad=True)
    each_client.unfold(x, 0, 300).sum().backward()
    assert x.grad.max() == 300


def test_results_are_torch_tensors_on_the_input_s_device(each_client, backend):
    x = torch.tensor([[3.0, 1.0], [3.0, 2.0]], device="cuda" if backend == "cuda" else "cpu").t()
    values, inverse = each_client.unique(x.requires_grad_(), return_inverse=True)
    assert (values.device, values.requires_grad) == (x.device, False)
    assert torch.equal(values[inverse], x)
    buckets = each_client.hash(Ragged(x.detach().long(), [[1, 1]]))
    assert (buckets.values.device, buckets.lod) == (x.device, [[1, 1]])


def test_a_ragged_tensor_that_requires_a_gradient_is_refused(client):
    batch = Ragged(drawn(3), [[1, 2]])
    with pytest.raises(InvalidArgumentError, match="detach"):
        client.unfold(batch, 0, 2)
    with torch.no_grad():
        assert client.unfold(batch, 0, 2).lod == [[0, 1]]


def test_backward_after_an_async_call(server, transport):
    async def main():
        async with AsyncClient(server.url(transport)) as ops:
            (await ops.unfold(x, 0, 2)).mul_(2).sum().backward()

    x = drawn(4)
    asyncio.run(main())
    assert x.grad.tolist() == [2, 4, 4, 2]
