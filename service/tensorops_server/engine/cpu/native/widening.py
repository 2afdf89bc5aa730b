"""A block of numbers of any dtype as 64 bits each, and back, so that few kernels are compiled."""

import numpy as np

from tensorops.data import dtypes
from tensorops.errors import InvalidTypeError
from tensorops_server.engine.cpu.jit import bits_of, float_of, inline, u64
from tensorops_server.engine.cpu.native.addresses import array_at, routine

_FARTHEST_MONTH = 2**48


_FLOAT16, _BFLOAT16, _FLOAT32 = 16, 17, 18
_FLOAT_KINDS = {"float16": _FLOAT16, "bfloat16": _BFLOAT16, "float32": _FLOAT32}


def kind_of(dtype: str, *, floats: bool = False) -> int:
    """The width in bytes, negative if the sign is to be extended.

    A float counts as its bits, unless it is for `as_floats` or `narrow`.
    """
    if floats and dtype in _FLOAT_KINDS:
        return _FLOAT_KINDS[dtype]
    return dtypes.width(dtype) * (-1 if dtype.startswith("int") else 1)


@inline
def copy_numbers(values: int, start: int, count: int, dtype: type, out: dtypes.Array) -> None:
    numbers = array_at(values, start + count, dtype)
    for i in range(u64(count)):
        out[i] = numbers[u64(start) + i]


@inline
def _copy_integers(values: int, kind: int, start: int, count: int, out: dtypes.Array) -> None:
    """Those of fewer than 64 bits."""
    if kind == -4:
        copy_numbers(values, start, count, np.int32, out)
    elif kind == 4:
        copy_numbers(values, start, count, np.uint32, out)
    elif kind == -2:
        copy_numbers(values, start, count, np.int16, out)
    elif kind == 2:
        copy_numbers(values, start, count, np.uint16, out)
    elif kind == -1:
        copy_numbers(values, start, count, np.int8, out)
    else:
        copy_numbers(values, start, count, np.uint8, out)


@routine()
def as_integers(values: int, kind: int, start: int, count: int, space: int, _: int) -> int:
    """Gives their address, which is `space` if they had to be copied. A float gives its bits."""
    if abs(kind) == 8:
        return values + 8 * start
    _copy_integers(values, kind, start, count, array_at(space, count, np.int64))
    return space


@inline
def _half_layout(kind: int) -> tuple[np.uint64, float, np.uint64]:
    """The shift that takes the exponent and fraction of a 16-bit float to where float64 has them,
    the scale between their biases, and the bits of its infinity.
    """
    if kind == _FLOAT16:
        return u64(42), 2.0**1008, u64(0x7C00)
    return u64(45), 2.0**896, u64(0x7F80)


@routine()
def as_floats(values: int, kind: int, start: int, count: int, space: int, _: int) -> int:
    """Any numbers but float64 itself, as float64 at `space`."""
    out = array_at(space, count, np.float64)
    if kind == _FLOAT32:
        copy_numbers(values, start, count, np.float32, out)
    elif kind == -8:
        copy_numbers(values, start, count, np.int64, out)
    elif kind == 8:
        copy_numbers(values, start, count, np.uint64, out)
    elif kind < 8:
        _copy_integers(values, kind, start, count, out)
    else:
        shift, scale, infinity = _half_layout(kind)
        for i, half in enumerate(array_at(values + 2 * start, count, np.uint16)):
            size = half & u64(0x7FFF)
            number = float_of(size << shift) * scale
            number = number if size < infinity else np.inf if size == infinity else np.nan
            out[i] = -number if half >> 15 else number
    return space


@routine()
def narrow(values: int, kind: int, count: int, target: int, _: int, __: int) -> int:
    """The way back from int64 or float64, for numbers that the narrower dtype holds exactly."""
    if abs(kind) == 4:
        copy_numbers(values, 0, count, np.int64, array_at(target, count, np.int32))
    elif abs(kind) == 2:
        copy_numbers(values, 0, count, np.int64, array_at(target, count, np.int16))
    elif abs(kind) == 1:
        copy_numbers(values, 0, count, np.int64, array_at(target, count, np.int8))
    elif kind == _FLOAT32:
        copy_numbers(values, 0, count, np.float64, array_at(target, count, np.float32))
    else:
        shift, scale, infinity = _half_layout(kind)
        halves = array_at(target, count, np.uint16)
        for i, number in enumerate(array_at(values, count, np.float64)):
            size = min(bits_of(abs(number) / scale) >> shift, infinity)
            halves[i] = size | bits_of(number) >> u64(63) << u64(15)
    return 0


def scale_of(dtype: str, unit: str) -> dict[str, int]:
    """The constants with which `rescale` takes a time to a unit of fixed length."""
    described = dtypes.describe(dtype)
    months = {"Y": 12, "M": 1}.get(described.unit, 0)
    if months and described.kind == dtypes.DURATION:
        raise InvalidTypeError(f"{dtype} has no fixed length")
    step, other = _nanoseconds("D" if months else described.unit), _nanoseconds(unit)
    factor = step // other if step >= other else -(other // step)
    if (months, factor) == (0, 1):
        return {}
    return {"rescale": rescale.address, "months": months, "factor": factor}


def _nanoseconds(unit: str) -> int:
    return int(np.array(1, f"m8[{unit}]").astype("m8[ns]").view(np.int64))


@routine()
def rescale(values: int, count: int, months: int, factor: int, space: int, flags: int) -> int:
    """Multiply or, by a negative factor, divide. A byte at `flags` marks each that has changed."""
    counts, out = array_at(values, count, np.int64), array_at(space, count, np.int64)
    inexact = array_at(flags, count, np.uint8)
    for i in range(count):
        ticks, is_far = counts[i], False
        if months:  # Years start in March here, which puts the leap day last.
            near = min(max(ticks, -_FARTHEST_MONTH), _FARTHEST_MONTH)
            year, month = divmod(near * months + 1970 * 12 - 2, 12)
            days = 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5
            ticks, is_far = days - 719_468, near != ticks
        if factor < 0:
            out[i], inexact[i] = ticks // -factor, is_far or ticks % factor != 0
        else:
            out[i] = np.int64(u64(ticks) * u64(factor))
            inexact[i] = is_far or abs(ticks) > (2**63 - 1) // factor
    return space
