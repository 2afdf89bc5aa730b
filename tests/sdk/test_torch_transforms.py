"""Forward mode, `torch.func` and `torch.compile`, with torch's own ops as the oracle."""

import asyncio

import numpy as np
import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import pad
from torch.testing import assert_close

from tensorops import (
    AsyncClient,
    Client,
    Feature,
    InvalidArgumentError,
    InvalidTypeError,
    Ragged,
    Stack,
    Unfold,
    Unique,
    Unstack,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.* is deprecated:DeprecationWarning")

X, V = torch.randn(2, 3, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
STEPS = (Unfold(axis=1, size=2), Unstack(axis=2), Stack(axis=1))


def folded(windows, length, step):
    places = torch.arange(length).unfold(0, windows.shape[1], step).reshape(-1)
    return windows.new_zeros(length).index_add(0, places, windows.reshape(-1))


PAIRS = {
    "unstack": (lambda ops, x: ops.unstack(x, -1)[1], lambda x: x.unbind(-1)[1]),
    "stack": (
        lambda ops, x: ops.stack([x[0], None, x[2]], dim=1),
        lambda x: torch.stack([x[0], 0 * x[1], x[2]], 1),
    ),
    "unfold": (lambda ops, x: ops.unfold(x, 0, 2), lambda x: x.unfold(0, 2, 1)),
    "padded": (
        lambda ops, x: ops.unfold(x, -1, 3, 3, pad_before=1, pad_value=5.0, tail="pad"),
        lambda x: pad(x, (1, 1), value=5).unfold(-1, 3, 3),
    ),
    "0-d": (lambda ops, x: ops.unfold(x[0, 1], 0, 1), lambda x: x[0, 1, None]),
    "fold": (lambda ops, x: ops.fold(x, 0, 8, 2), lambda x: folded(x, 8, 2)),
    "mean": (
        lambda ops, x: ops.fold(x, -1, 7, 2, "mean", tail="pad"),
        lambda x: (folded(x, 8, 2) / folded(torch.ones_like(x), 8, 2))[:7],
    ),
    "pipeline": (
        lambda ops, x: ops.pipeline(x, *STEPS),
        lambda x: x.unfold(1, 2, 1).movedim(2, 1),
    ),
}


def loss(f):
    return lambda x: f(x.sin()).pow(3).sum()


def dual(f):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(f(forward_ad.make_dual(X, V))))


def mutating(f):
    def changed(x):
        y = x.clone()
        y[0].mul_(2)
        return f(y).clone().add_(1)

    return changed


TRANSFORMS = {
    "dual": dual,
    "grad": lambda f: func.grad(loss(f))(X),
    "jacrev": lambda f: func.jacrev(f)(X),
    "jvp": lambda f: func.jvp(f, (X,), (V,)),
    "vmap": lambda f: func.vmap(f, in_dims=1, out_dims=-1)(torch.stack([X, V], 1)),
    "vmap twice": lambda f: func.vmap(func.vmap(f), 3)(torch.stack([X, V], -1)[None]),
    "per sample": lambda f: func.vmap(func.grad(loss(f)))(torch.stack([X, V])),
    "hessian": lambda f: func.hessian(loss(f))(X),
    "jacfwd twice": lambda f: func.jacfwd(func.jacfwd(loss(f)))(X),
    "jacrev twice": lambda f: func.jacrev(func.jacrev(loss(f)))(X),
    "functionalize": lambda f: func.functionalize(mutating(f))(X),
    "grad of functionalize": lambda f: func.grad(func.functionalize(loss(f)))(X),
    "vectorized": lambda f: torch.autograd.functional.jacobian(f, X, vectorize=True),
    "linearize": lambda f: func.linearize(f, X)[1](V),
    "make_fx": lambda f: make_fx(lambda x: f(x))(X)(V),
}


@pytest.fixture(scope="module")
def ops(server):
    with Client(server.http) as client:
        yield client


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms(ops, transform):
    for name, (ours, theirs) in PAIRS.items():
        found = TRANSFORMS[transform](lambda x, ours=ours: ours(ops, x))
        assert_close(found, TRANSFORMS[transform](theirs), msg=lambda m, n=name: f"{n}: {m}")


def test_transforms_on_each_transport_and_backend(each_client, embedded):
    ours, theirs = PAIRS["padded"]
    for client in (each_client, embedded.client):
        found = func.hessian(loss(lambda x, client=client: ours(client, x)))(X)
        assert_close(found, func.hessian(loss(theirs))(X))


def with_gradient(f, x):
    x = x.clone().requires_grad_()
    return (y := f(x)), torch.autograd.grad(y, x)


@pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.tools)]
)
def test_compile_makes_one_graph(ops, compiler):
    def ours(x):
        return sum([f(ops, x.sin()).pow(3).sum() for f, _ in PAIRS.values()])

    def theirs(x):
        return sum(loss(f)(x) for _, f in PAIRS.values())

    torch.compiler.reset()
    compiled = torch.compile(ours, fullgraph=True, backend=compiler)
    for x in (X, V):
        assert_close(with_gradient(compiled, x), with_gradient(theirs, x))


def test_compile_takes_lengths_and_parameters_that_vary(ops):
    graphs = []

    @torch.compile(fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    def windows(x, size):
        return ops.unfold(x, 0, size).pow(2).mean(0).sum()

    for length, size in [(length, 2) for length in range(5, 12)] + [(9, 3), (9, 4)]:
        x = torch.arange(float(length))
        expected = with_gradient(lambda x, size=size: x.unfold(0, size, 1).pow(2).mean(0).sum(), x)
        assert_close(with_gradient(lambda x, size=size: windows(x, size), x), expected)
    assert len(graphs) == 4  # The first length, any length, and each other size.


def test_compile_runs_the_other_ops_between_graphs(ops):
    def mixed(x, ids):
        values, inverse = ops.unique(ids + 1, return_inverse=True)
        hashed = ops.hash(np.array([7], np.int32), 1000).item()
        return ops.pad(x * 2, 2).sum() * values[inverse].sum() * hashed

    torch.compiler.reset()
    compiled = torch.compile(mixed, backend="eager")
    for ids in (torch.tensor([3, 1, 3]), torch.tensor([5, 5, 9])):
        expected = with_gradient(lambda x, ids=ids: 2 * x[:, :2].sum() * (ids + 1).sum() * 38, X)
        assert_close(with_gradient(lambda x, ids=ids: compiled(x, ids), X), expected)


def test_mistakes_keep_their_errors(ops):
    def eager(f):
        return torch.compile(f, backend="eager")

    for transform in (func.vmap, func.functionalize, eager):
        with pytest.raises(InvalidArgumentError, match="step=0"):
            transform(lambda x: ops.unfold(x, 0, 2, 0))(X)
        with pytest.raises(InvalidArgumentError, match="size=9"):
            transform(lambda x: ops.unfold(x, 0, 9))(X)
    with pytest.raises(InvalidArgumentError, match="axis=-2 is out of range"):
        func.vmap(lambda x: ops.unfold(x, -2, 2))(X)  # It is not the axis of the batch.


def test_ids_can_be_hashed_inside_a_transform(ops):
    def looked_up(table, ids):
        ids = ids.clone()
        ids[:1].add_(1)
        return table[ops.hash(ids, 1000).flatten()].sum()

    table, ids = torch.arange(1000.0), torch.tensor([6, 7])
    assert func.grad(looked_up)(table, ids)[877] == 2
    assert func.functionalize(looked_up)(table, ids) == 2 * 877


OTHERS = {
    "unique": lambda ops, x: ops.unique(x).values,
    "pipeline": lambda ops, x: ops.pipeline(x, Unfold(axis=0, size=2), Unique()).values,
    "ragged": lambda ops, x: ops.unfold(Ragged(x, [[len(x)]]), 0, 2).values,
    "pad": lambda ops, x: ops.pad(x, 2),
    "transform": lambda ops, x: ops.transform({"x": x}, {"y": Feature("x", *STEPS)})["y"],
}


@pytest.mark.parametrize("name", OTHERS)
def test_what_cannot_be_transformed_is_refused(ops, name):
    def f(x):
        return OTHERS[name](ops, x)

    for transform in ("grad", "jvp", "vmap", "functionalize", "make_fx"):
        with pytest.raises(InvalidTypeError, match="make this call outside"):
            TRANSFORMS[transform](f)
    if name in ("pad", "transform"):
        assert_close(dual(f), (f(X), f(V)))
    else:
        with pytest.raises(InvalidArgumentError, match="detach"):
            dual(f)


def test_a_batch_or_a_trace_of_ids_is_refused(ops):
    ids = torch.tensor([[1, 2], [3, 4]])
    with pytest.raises(InvalidTypeError, match=r"under torch\.func"):
        func.vmap(ops.hash)(ids)
    with pytest.raises(InvalidTypeError, match="under a trace"):
        torch.jit.trace(lambda x: ops.hash(x), ids)


def test_the_async_client_has_forward_mode_and_refuses_the_rest(server, transport):
    async def main():
        async with AsyncClient(server.url(transport)) as ops:
            with forward_ad.dual_level():
                windows = await ops.unfold(forward_ad.make_dual(X, V), 1, 2)
                return forward_ad.unpack_dual(windows).tangent

    assert torch.equal(asyncio.run(main()), V.unfold(1, 2, 1))
    ops = AsyncClient(server.url(transport))
    for transform in ("grad", "vmap", "functionalize"):
        with pytest.raises(InvalidTypeError, match="only a Client's"):
            TRANSFORMS[transform](lambda x: asyncio.run(ops.unfold(x, 0, 2)))
