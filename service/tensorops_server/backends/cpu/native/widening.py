"""A block of numbers of any dtype as 64 bits each, so that a kernel is compiled only once."""

import numpy as np

from tensorops.core import dtypes
from tensorops.core.errors import InvalidTypeError
from tensorops_server.backends.cpu.jit import inline, u64
from tensorops_server.backends.cpu.native.addresses import array_at, routine

_FARTHEST_MONTH = 2**48


def kind_of(dtype: str) -> int:
    """For `as_integers`: the width in bytes, negative if the sign is to be extended."""
    return dtypes.width(dtype) * (-1 if dtype.startswith("int") else 1)


@inline
def copy_numbers(values: int, start: int, count: int, dtype: type, out: dtypes.Array) -> None:
    own = array_at(values, start + count, dtype)
    for i in range(u64(count)):
        out[i] = own[u64(start) + i]


@routine()
def as_integers(values: int, kind: int, start: int, count: int, space: int, _: int) -> int:
    """Gives their address, which is `space` if they had to be copied. A float gives its bits."""
    out = array_at(space, count, np.int64)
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
    elif kind == 1:
        copy_numbers(values, start, count, np.uint8, out)
    else:
        return values + 8 * start
    return space


def scale_of(dtype: str, unit: str) -> dict[str, int]:
    """The constants with which `rescale` takes a time to a unit of fixed length."""
    own = dtypes.describe(dtype)
    months = {"Y": 12, "M": 1}.get(own.unit, 0)
    if months and own.kind == dtypes.DURATION:
        raise InvalidTypeError(f"{dtype} has no fixed length")
    step, other = _nanoseconds("D" if months else own.unit), _nanoseconds(unit)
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
        own, is_far = counts[i], False
        if months:  # Years start in March here, which puts the leap day last.
            near = min(max(own, -_FARTHEST_MONTH), _FARTHEST_MONTH)
            year, month = divmod(near * months + 1970 * 12 - 2, 12)
            days = 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5
            own, is_far = days - 719_468, near != own
        if factor < 0:
            out[i], inexact[i] = own // -factor, is_far or own % factor != 0
        else:
            out[i] = np.int64(u64(own) * u64(factor))
            inexact[i] = is_far or abs(own) > (2**63 - 1) // factor
    return space
