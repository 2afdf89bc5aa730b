"""Copying a strided view into a new row-major array, on all cores."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops_server.engine.cpu import pool
from tensorops_server.engine.cpu.jit import I64, UNSIGNED, kernel, read, u64, write

_LONG_RUN_BYTES = 256
_TILE_ELEMENTS = 4096
_TILE_WIDTH = 64


def contiguous(array: Array) -> Array:
    return array if array.flags.c_contiguous else copy(array)


def copy(array: Array) -> Array:
    out = np.empty(array.shape, array.dtype)
    if array.size < 1024 or array.itemsize > 8:
        np.copyto(out, array)
        return out
    source = _merged(dtypes.bits(array))
    target = dtypes.bits(out).reshape(source.shape)
    long_runs = source.strides[-1] == array.itemsize and (
        source.shape[-1] * array.itemsize >= _LONG_RUN_BYTES
    )
    if long_runs or source.ndim > 4:
        axis = next((i for i, length in enumerate(source.shape) if length >= 16), 0)
        source, target = source.swapaxes(0, axis), target.swapaxes(0, axis)
        weight = array.nbytes / 8 / len(source)
        pool.over(len(source), lambda a, b: np.copyto(target[a:b], source[a:b]), weight)
        return out
    # NumPy is slow where the last axis is short or strided. Tiles keep both sides in the cache.
    source, target = (each[(None,) * (4 - each.ndim)] for each in (source, target))
    *_, rows, columns = source.shape
    width = min(columns, max(_TILE_WIDTH, _TILE_ELEMENTS // rows))
    height = min(rows, _TILE_ELEMENTS // width)
    tiles = source.size // (rows * columns) * -(-rows // height) * -(-columns // width)
    pool.over(tiles, lambda a, b: _copy(source, target, height, width, a, b), height * width)
    return out


def _merged(array: Array) -> Array:
    """The same view with as few axes as can be."""
    axes: list[tuple[int, int]] = []
    for length, stride in zip(array.shape, array.strides, strict=True):
        if axes and axes[-1][1] == length * stride:
            axes[-1] = (axes[-1][0] * length, stride)
        elif length > 1:
            axes.append((length, stride))
    shape, strides = zip(*axes, strict=True)
    return as_strided(array, shape, strides)


@kernel(*[(read(bits, 4, "A"), write(bits, 4), I64, I64, I64, I64) for bits in UNSIGNED])
def _copy(source: Array, target: Array, height: int, width: int, start: int, stop: int) -> None:
    _, planes, rows, columns = source.shape
    down, across = -(-rows // height), -(-columns // width)
    for tile in range(start, stop):
        plane, top, left = tile // (down * across), tile // across % down, tile % across
        a, b = u64(plane // planes), u64(plane % planes)
        lo, hi = u64(top * height), u64(min((top + 1) * height, rows))
        first, last = u64(left * width), u64(min((left + 1) * width, columns))
        if width < 8:  # The longer loop goes inside.
            for column in range(first, last):
                for row in range(lo, hi):
                    target[a, b, row, column] = source[a, b, row, column]
        else:
            for row in range(lo, hi):
                for column in range(first, last):
                    target[a, b, row, column] = source[a, b, row, column]
