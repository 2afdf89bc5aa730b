"""unstack, stack, unfold and fold."""

from collections.abc import Callable

import numpy as np

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.data.tensor import Outputs, Tensor, offsets_of
from tensorops.ops import Fold, Stack, Unfold, Unstack
from tensorops.ops.layout import around
from tensorops.ops.padding import filler
from tensorops_server.engine.cpu import pool
from tensorops_server.engine.cpu.jit import (
    F32,
    F64,
    I64,
    UNSIGNED,
    inline,
    kernel,
    read,
    u64,
    write,
)
from tensorops_server.engine.cpu.strided import contiguous

_FOLD_BLOCK = 1 << 11


def unstack(op: Unstack, x: Tensor) -> Outputs:
    axes = list(range(x.data.ndim))
    return {"pieces": Tensor(contiguous(x.data.transpose(axes.pop(op.axis), *axes)), x.dtype)}


def stack(op: Stack, x: Tensor) -> Outputs:
    return {"output": Tensor(contiguous(np.moveaxis(x.data, 0, op.axis)), x.dtype)}


def unfold(op: Unfold, x: Tensor) -> Outputs:
    planned = op.plan(x.spec)["windows"]
    data = np.atleast_1d(x.data)
    axis = op.axis % data.ndim
    if not planned.size:
        windows = np.empty(planned.shape, data.dtype)
    elif op.is_view(x):
        # The reply is copied out of this view a block at a time, as it is sent.
        windows = _viewed(op, _padded(op, data, axis, x.dtype), axis).reshape(planned.shape)
    else:
        outer, length, inner = around(data.shape, axis)
        lengths = x.lod[-1] if x.lod else np.full(outer, length)
        counts = planned.lod[-1] if x.lod else np.full(outer, op.count(length))
        windows = _by_parts(
            lambda rows, fill: _gathered(op, rows, fill, lengths, counts),
            data.reshape(outer * length, inner),
            filler(op.pad_value, x.dtype),
        ).reshape(planned.shape)
    return {"windows": Tensor(windows, x.dtype, planned.lod)}


def _padded(op: Unfold, data: Array, axis: int, dtype: str) -> Array:
    if not (added := op.pad_before + op.after(data.shape[axis])):
        return data
    shape = (*data.shape[:axis], data.shape[axis] + added, *data.shape[axis + 1 :])
    padded = np.full(shape, filler(op.pad_value, dtype)[0], data.dtype)
    padded.swapaxes(0, axis)[op.pad_before :][: data.shape[axis]] = data.swapaxes(0, axis)
    return padded


def _viewed(op: Unfold, data: Array, axis: int) -> Array:
    """`data` is row-major."""
    shape, strides = [*data.shape, op.size], [*data.strides, data.strides[axis]]
    shape[axis] = (shape[axis] - op.size) // op.step + 1
    strides[axis] *= min(op.step, data.shape[axis])
    return np.ndarray(shape, data.dtype, data.reshape(-1).view(np.uint8), 0, strides)


def _gathered(op: Unfold, rows: Array, fill: Array, lengths: Array, counts: Array) -> Array:
    starts, firsts = offsets_of(lengths), offsets_of(counts)
    out = np.empty((firsts[-1], rows.shape[1], op.size), rows.dtype)

    def gather(start: int, stop: int) -> None:
        sequence = int(firsts.searchsorted(start, "right")) - 1
        arrays = (dtypes.bits(each) for each in (rows, fill, out))
        _gather(*arrays, starts, firsts, sequence, start, stop, op.step, op.pad_before)

    pool.over(len(out), gather, weight=out[0].size)
    return out


def _by_parts(compute: Callable[..., Array], data: Array, *others: Array) -> Array:
    """Apply a function of real arrays to the two parts of complex ones."""
    if data.dtype.kind != "c":
        return compute(data, *others)
    real = compute(*(each.real.copy() for each in (data, *others)))
    out = np.empty(real.shape, data.dtype)
    out.real, out.imag = real, compute(*(each.imag.copy() for each in (data, *others)))
    return out


@kernel(
    *[
        (read(bits, 2), read(bits), write(bits, 3), read(I64), read(I64), I64, I64, I64, I64, I64)
        for bits in UNSIGNED
    ]
)
def _gather(
    rows: Array,
    fill: Array,
    out: Array,
    starts: Array,
    firsts: Array,
    sequence: int,
    window: int,
    stop: int,
    step: int,
    before: int,
) -> None:
    """Fill from `window` to `stop`. By sequence, `starts` has the first row, `firsts` window."""
    _, inner, size = out.shape
    while window < stop:
        lo, hi = starts[u64(sequence)], starts[u64(sequence + 1)]
        origin = lo - before + (window - firsts[u64(sequence)]) * step
        end = min(firsts[u64(sequence + 1)], stop)
        for w in range(u64(window), u64(end)):
            for i in range(inner):
                for k in range(size):
                    row = origin + k
                    out[w, i, k] = rows[u64(row), i] if lo <= row < hi else fill[0]
            origin += step
        window = end
        sequence += 1


def fold(op: Fold, x: Tensor) -> Outputs:
    planned = op.plan(x.spec)["output"]
    if not x.data.size:
        return {"output": Tensor(np.zeros(planned.shape, x.data.dtype), x.dtype)}
    windows = x.data.reshape(*around(x.shape[:-1], op.axis % len(planned.shape)), x.shape[-1])
    if x.dtype in dtypes.INTEGERS:
        out = _summed(op, dtypes.bits(windows)).view(windows.dtype)
    else:
        out = _by_parts(lambda part: _fold_floats(op, part), windows)
    return {"output": Tensor(out.reshape(planned.shape), x.dtype)}


def _fold_floats(op: Fold, windows: Array) -> Array:
    with np.errstate(all="ignore"):
        sums = _summed(op, windows.astype(np.float32) if windows.itemsize == 2 else windows)
        if op.reduce == "mean":
            sums /= op.overlaps(windows.shape[-1]).astype(sums.dtype)[:, None]
        out = sums.astype(windows.dtype, copy=False)
        if np.isnan(sums.max()):  # Processors differ in which NaN a sum gives.
            out[np.isnan(sums)] = np.nan
    return out


def _summed(op: Fold, windows: Array) -> Array:
    outer, count, inner, size = windows.shape
    out = np.empty(outer * op.length * inner, windows.dtype)
    sizes = (count, inner, size, op.length, min(op.step, op.length))
    flat, block = windows.reshape(-1), max(_FOLD_BLOCK // inner, size)
    weight = max(windows.size, out.size) / (outer * op.length)
    pool.over(outer * op.length, lambda a, b: _sum(flat, out, *sizes, block, a, b), weight)
    return out.reshape(outer, op.length, inner)


@inline
def _add(out: Array, at: int, by: int, terms: Array, start: int, stride: int, count: int) -> None:
    for i in range(count):
        out[u64(at + i * by)] += terms[u64(start + i * stride)]


@kernel(*[(read(kind), write(kind), *[I64] * 8) for kind in (*UNSIGNED, F32, F64)])
def _sum(
    windows: Array,
    out: Array,
    count: int,
    inner: int,
    size: int,
    length: int,
    step: int,
    block: int,
    start: int,
    stop: int,
) -> None:
    """Fill the places from `start` to `stop`, counted over the outer axes and the folded one.

    Each order of the loops has the longest one inside, and adds to a place in window order.
    """
    while start < stop:
        outer, lo = start // length, start % length
        hi = min(lo + block, length, lo + stop - start)
        for at in range(u64(start * inner), u64((start + hi - lo) * inner)):
            out[at] = 0
        if inner == 1 and size < 16:
            for k in range(size - 1, -1, -1):
                w, end = max((lo - k - 1) // step + 1, 0), min((hi - k - 1) // step + 1, count)
                at, source = outer * length + w * step + k, (outer * count + w) * size + k
                _add(out, at, step, windows, source, size, end - w)
        else:
            for w in range(max((lo - size) // step + 1, 0), min((hi - 1) // step + 1, count)):
                k, end = max(lo - w * step, 0), min(hi - w * step, size)
                at = (outer * length + w * step + k) * inner
                source = (outer * count + w) * inner * size + k
                if inner < size:
                    for i in range(inner):
                        _add(out, at + i, inner, windows, source + i * size, np.int64(1), end - k)
                else:
                    for j in range(end - k):
                        _add(out, at + j * inner, np.int64(1), windows, source + j, size, inner)
        start += hi - lo
