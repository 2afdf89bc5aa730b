"""fill_null of numbers, clip and bucketize, which compare numbers by their bits."""

import math
from typing import Any

import numpy as np

from tensorops.core import dtypes, lists
from tensorops.core.dtypes import Array
from tensorops.core.ops import Bucketize, Clip, FillNull, Keep
from tensorops.core.tensor import Spec
from tensorops_server.backends.cpu import text
from tensorops_server.backends.cpu.jit import inline, u64
from tensorops_server.backends.cpu.native import widening
from tensorops_server.backends.cpu.native.addresses import (
    address_of,
    array_at,
    call,
    filled,
    record,
)
from tensorops_server.backends.cpu.native.registers import (
    Given,
    Instruction,
    Register,
    instruction,
    nulls_of,
    span,
)
from tensorops_server.backends.hash_constants import INFINITY_BITS

_BLOCK = 512
# Bits are read as signed integers of their width. `flip`, `magnitude` and `infinity` make keys.
_GIVEN = record("width flip magnitude infinity value low high low_key high_key")
_SEARCH = record("widen kind flip magnitude infinity table top count first")
_MOST = 2**63 - 1


def _order(dtype: str) -> dict[str, int]:
    """An integer has no magnitude, and so is never a NaN."""
    sign = -1 << 8 * dtypes.width(dtype) - 1
    if dtype in dtypes.FLOATS:
        return {"magnitude": ~sign, "infinity": INFINITY_BITS[dtype]}
    return {"flip": sign * dtype.startswith("uint")}


def _signed(array: Array) -> Array:
    return array.view(f"i{array.itemsize}").astype(np.int64)


def _keys(array: Array, dtype: str) -> Array:
    """As `_key` has them."""
    bits, order = _signed(array), _order(dtype)
    if "flip" in order:
        return bits ^ order["flip"]
    return np.asarray(np.where(bits < 0, -1, 1) * (bits & order["magnitude"]))


@inline
def _key(bits: int, flip: int, magnitude: int) -> int:
    """An int64 that compares as the number does. Both zeros have the same."""
    own = bits & magnitude
    return (-own if bits < 0 else own) if magnitude else bits ^ flip


def fill_null(op: FillNull, x: Spec) -> list[Instruction]:
    dtype = op.plan(x)["output"].dtype
    if dtypes.is_strings(dtype):
        return text.fill_null(op.filler(dtype))
    value = int(_signed(op.filler(dtype))[0])
    given = filled(_GIVEN, width=dtypes.width(dtype), value=value, **_order(dtype))
    return [Instruction(_fill, given, weight=0.2)]


def keep(op: Keep, x: Spec) -> list[Instruction] | None:
    """A copy, as an output has memory of its own."""
    if dtypes.is_strings(x.dtype) or x.dtype in dtypes.COMPLEX:
        return None
    return [Instruction(_fill, filled(_GIVEN, width=dtypes.width(x.dtype)), weight=0.2)]


@inline
def _fill_as(
    dtype: Any, x: Register, out: Register, given: Given, own_span: Any, space: int
) -> None:
    magnitude, infinity, value = dtype(given.magnitude), dtype(given.infinity), dtype(given.value)
    for base in range(own_span[0], own_span[1], _BLOCK):
        count, at = min(_BLOCK, own_span[1] - base), base * given.width
        own, result = array_at(x.values + at, count, dtype), array_at(out.values + at, count, dtype)
        nulls = array_at(nulls_of(x, base, count, space), count, np.uint8)
        for i in range(u64(count)):
            bits = own[i]
            result[i] = value if (nulls[i] != 0) | (dtype(bits & magnitude) > infinity) else bits


@instruction(_GIVEN)
def _fill(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    own = span(x.count, part, parts)
    if given.width == 8:
        _fill_as(np.int64, x, out, given, own, space)
    elif given.width == 4:
        _fill_as(np.int32, x, out, given, own, space)
    elif given.width == 2:
        _fill_as(np.int16, x, out, given, own, space)
    else:
        _fill_as(np.int8, x, out, given, own, space)
    return 0


def clip(op: Clip, x: Spec) -> list[Instruction]:
    dtype = op.plan(x)["output"].dtype
    bounds = op.bounds(dtype)
    (low, high), (low_key, high_key) = _signed(bounds).tolist(), _keys(bounds, dtype).tolist()
    ends = {"low": low, "high": high, "low_key": low_key, "high_key": high_key}
    given = filled(_GIVEN, width=dtypes.width(dtype), **ends, **_order(dtype))
    return [Instruction(_clip, given, weight=0.3)]


@inline
def _clip_as(
    dtype: Any, x: Register, out: Register, given: Given, own_span: Any, space: int
) -> None:
    flip, magnitude, infinity = dtype(given.flip), dtype(given.magnitude), dtype(given.infinity)
    low, high = dtype(given.low), dtype(given.high)
    low_key, high_key = dtype(given.low_key), dtype(given.high_key)
    for base in range(own_span[0], own_span[1], _BLOCK):
        count, at = min(_BLOCK, own_span[1] - base), base * given.width
        own, result = array_at(x.values + at, count, dtype), array_at(out.values + at, count, dtype)
        nulls, absent = (
            array_at(nulls_of(x, base, count, space), count, np.uint8),
            array_at(out.nulls + base, count, np.uint8),
        )
        for i in range(u64(count)):
            bits = own[i]
            key = dtype(_key(bits, flip, magnitude))
            result[i] = low if key < low_key else high if key > high_key else bits
        for i in range(u64(count)):
            absent[i] = (nulls[i] != 0) | (dtype(own[i] & magnitude) > infinity)


@instruction(_GIVEN)
def _clip(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    own = span(x.count, part, parts)
    if given.width == 8:
        _clip_as(np.int64, x, out, given, own, space)
    elif given.width == 4:
        _clip_as(np.int32, x, out, given, own, space)
    elif given.width == 2:
        _clip_as(np.int16, x, out, given, own, space)
    else:
        _clip_as(np.int8, x, out, given, own, space)
    return 0


def bucketize(op: Bucketize, x: Spec) -> list[Instruction]:
    keys = _keys(_rounded(op.boundaries or (), x.dtype), x.dtype)
    table = np.full(1 << keys.size.bit_length(), _MOST, np.int64)
    table[: keys.size] = keys
    given = filled(
        _SEARCH,
        widen=widening.as_integers.address,
        kind=-dtypes.width(x.dtype),
        table=address_of(table),
        top=table.size // 2,
        count=keys.size,
        first=op.mask,
        **_order(x.dtype),
    )
    return [Instruction(_bucketize, given, table, weight=1 + keys.size.bit_length() / 4)]


def _rounded(boundaries: Any, dtype: str) -> Array:
    """As that dtype. For integers: the least that reaches each, of those that any can reach."""
    if dtype in dtypes.FLOATS:
        return lists.rounded(np.array(boundaries, np.float64), dtype)
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([max(math.ceil(each), least) for each in boundaries if each <= most], dtype)


@instruction(_SEARCH)
def _bucketize(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    """The searches of a block go down the table together, so that none waits for its last step."""
    start, stop = span(x.count, part, parts)
    flip, magnitude, infinity = given.flip, given.magnitude, given.infinity
    table, keys = array_at(given.table, 1, np.int64), array_at(space + 8 * _BLOCK, 1, np.int64)
    for base in range(start, stop, _BLOCK):
        count = min(_BLOCK, stop - base)
        at = call(given.widen, x.values, given.kind, base, count, space, 0)
        own, buckets = array_at(at, count, np.int64), array_at(out.values + 8 * base, 1, np.uint64)
        nulls = array_at(nulls_of(x, base, count, space + 16 * _BLOCK), count, np.uint8)
        absent = array_at(out.nulls + base if out.nulls else space + 17 * _BLOCK, count, np.uint8)
        for i in range(u64(count)):
            keys[i], buckets[i] = _key(own[i], flip, magnitude), 0
            absent[i] = (nulls[i] != 0) | (own[i] & magnitude > infinity)
        step = u64(given.top)
        while step:
            for i in range(u64(count)):
                buckets[i] += step * u64(table[buckets[i] + step - u64(1)] <= keys[i])
            step >>= u64(1)
        first, last = u64(given.first), u64(given.count)
        for i in range(u64(count)):
            buckets[i] = (min(buckets[i], last) + first) * u64(absent[i] == 0)
    return 0


def refuse_infinity(x: Spec) -> Instruction:
    widen, kind = widening.as_integers.address, widening.kind_of(x.dtype)
    return Instruction(
        _finite, filled(_SEARCH, widen=widen, kind=kind, **_order(x.dtype)), weight=0.2
    )


@instruction(_SEARCH)
def _finite(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    found, magnitude, infinity = False, given.magnitude, given.infinity
    for base in range(0, x.count, _BLOCK):
        count = min(_BLOCK, x.count - base)
        own = array_at(call(given.widen, x.values, given.kind, base, count, space, 0), 1, np.int64)
        nulls = array_at(nulls_of(x, base, count, space + 8 * _BLOCK), count, np.uint8)
        for i in range(u64(count)):
            found |= (own[i] & magnitude == infinity) & (nulls[i] == 0)
    return int(found)
