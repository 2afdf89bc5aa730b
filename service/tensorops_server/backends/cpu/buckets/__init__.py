"""hash_bucket and cross: which bytes each scheme hashes for each dtype, and with what."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import pyarrow.compute as pc

from tensorops.core import dtypes
from tensorops.core.dtypes import Array, Bytes
from tensorops.core.errors import InvalidArgumentError
from tensorops.core.ops import Cross, HashBucket
from tensorops.core.strings import Strings
from tensorops.core.tensor import Outputs, Tensor
from tensorops_server.backends.cpu import pool, times
from tensorops_server.backends.cpu.buckets import kernel
from tensorops_server.backends.cpu.jit import u64
from tensorops_server.backends.hash_constants import SPARK_NAN

Filler = Callable[[Array], None]
"""Writes a column's buckets to a vector."""

_FUNCTIONS = {
    "tensorflow": kernel.FARM,
    "sklearn": kernel.SKLEARN,
    "spark_hash": kernel.SPARK_HASH,
    "spark_xxhash64": kernel.SPARK_XXH64,
    "spark_hashing_tf": kernel.HASHING_TF,
    "iceberg": kernel.ICEBERG,
}
_BLOCK = 1 << 16
"""The elements that are converted at a time, where a dtype needs that."""
_NO_NULLS, _NO_SIGNS = np.empty(0, np.uint8), np.empty(0, np.int8)
_NO_WIDE, _NO_NARROW = np.empty(0, np.int64), np.empty(0, np.int32)
_NO_SALT = (u64(0), u64(0))


def hash_bucket(op: HashBucket, x: Tensor) -> Outputs:
    buckets = np.empty(x.data.shape, np.int64)
    outputs = {"buckets": Tensor(buckets, "int64", x.lod)}
    signs = _NO_SIGNS
    if op.return_signs:
        signs = np.empty(buckets.size, np.int8)
        outputs["signs"] = Tensor(signs.reshape(buckets.shape), "int8", x.lod)
    nulls = x.nulls if op.mask_value is None else _any([x.nulls, _equal(x, op.mask_value)])
    pool.over(buckets.size, partial(_hash, x, nulls, *_rule(op), buckets.ravel(), signs), weight=2)
    return outputs


def filler(op: HashBucket, x: Tensor) -> Filler | None:
    """`hash_bucket` as one call of the kernel, if that takes the column as it lies."""
    as_it_lies = type(x.data) is Strings or x.dtype in ("int64", "uint64")
    if not as_it_lies or op.return_signs or op.mask_value is not None:
        return None
    function, salt, flags, divisor = _rule(op)
    arguments = (*_column(x, _flat(x.nulls), function, 0, x.data.size), function, *salt)

    def fill(out: Array) -> None:
        scratch = np.empty(kernel.SCRATCH_WORDS, np.int64)
        kernel.hash_column(*arguments, flags, divisor, out, _NO_SIGNS, scratch)

    return fill


def _rule(op: HashBucket) -> tuple[int, tuple[np.uint64, np.uint64], int, int]:
    """The function, its salt, the flags and the divisor."""
    function = _FUNCTIONS[op.scheme] if op.salt is None else kernel.SIP
    salt = _NO_SALT if (key := op.key) is None else (u64(key[0]), u64(key[1]))
    flags = kernel.FIRST | kernel.LAST | kernel.MASKED * (masks := op.masks)
    return function, salt, flags, op.mod_by - masks


def cross(op: Cross, *columns: Tensor) -> Outputs:
    buckets = np.empty(columns[0].shape, np.int64)
    masked = _any([x.nulls for x in columns]) if op.mask else None

    def fill(start: int, stop: int) -> None:
        for position, x in enumerate(columns):
            function = _FUNCTIONS[op.scheme]
            if function == kernel.FARM:
                function = kernel.CAT_FARM if dtypes.is_strings(x.dtype) else kernel.CAT_WORD
            flags = kernel.FIRST * (position == 0) | kernel.LAST * (position == len(columns) - 1)
            rule = (function, _NO_SALT, flags | kernel.MASKED * op.mask, op.mod_by - op.mask)
            nulls = masked if op.mask else x.nulls
            _hash(x, nulls, *rule, buckets.reshape(-1), _NO_SIGNS, start, stop)

    pool.over(buckets.size, fill, weight=2 * len(columns))
    return {"buckets": Tensor(buckets, "int64")}


def fingerprint_buckets(text: Bytes, offsets: Array, count: int) -> Array:
    """Fingerprint64 of each string, modulo `count`."""
    out = np.empty(offsets.size - 1, np.int64)
    column = (text, offsets, _NO_NARROW, _NO_NULLS, kernel.TEXT)
    rule = (kernel.FARM, *_NO_SALT, kernel.FIRST | kernel.LAST, count)
    kernel.hash_column(*column, *rule, out, _NO_SIGNS, np.empty(kernel.SCRATCH_WORDS, np.int64))
    return out


def _any(masks: list[Array | None]) -> Array | None:
    given = [mask.reshape(-1) for mask in masks if mask is not None]
    return reduce(np.logical_or, given) if given else None


def _equal(x: Tensor, value: int | str) -> Array | None:
    if dtypes.is_strings(x.dtype) != isinstance(value, str):
        return None  # There are only nulls.
    if isinstance(value, int):
        return np.asarray(x.data == value)
    equal = pc.equal(x.data.to_arrow(), Strings.from_text([value], (1,)).to_arrow()[0])
    bitmap = np.frombuffer(equal.buffers()[1], np.uint8)
    return np.unpackbits(bitmap, count=len(equal), bitorder="little").view(bool)


def _hash(
    x: Tensor,
    nulls: Array | None,
    function: int,
    salt: tuple[np.uint64, np.uint64],
    flags: int,
    divisor: int,
    out: Array,
    signs: Array,
    start: int,
    stop: int,
) -> None:
    scratch = np.empty(kernel.SCRATCH_WORDS, np.int64)
    nulls = _flat(nulls)
    for a in range(start, stop, _BLOCK):
        b = min(a + _BLOCK, stop)
        column = _column(x, nulls, function, a, b)
        kernel.hash_column(*column, function, *salt, flags, divisor, out[a:b], signs[a:b], scratch)


def _flat(nulls: Array | None) -> Bytes:
    return _NO_NULLS if nulls is None else nulls.ravel().view(np.uint8)


def _column(
    x: Tensor, nulls: Bytes, function: int, a: int, b: int
) -> tuple[Bytes, Array, Array, Bytes, int]:
    """A span of the elements as the kernel takes it."""
    if type(x.data) is not Strings:
        data, form = _words(x.data.ravel()[a:b], x.dtype, nulls[a:b], function)
        return data, _NO_WIDE, _NO_NARROW, nulls[a:b], form
    own = x.data.stored_offsets[a : b + 1]
    wide, narrow = (own, _NO_NARROW) if own.itemsize == 8 else (_NO_WIDE, own)
    return x.data.text, wide, narrow, nulls[a:b], kernel.TEXT


def _words(numbers: Array, dtype: str, nulls: Array, function: int) -> tuple[Bytes, int]:
    """Numbers in the width that the function takes, and their form."""
    kind, form = dtypes.kind(dtype), kernel.EIGHT_BYTES
    if kind in (dtypes.DATE, dtypes.TIMESTAMP) and nulls.size:
        numbers = np.where(nulls, 0, numbers)
    if kind == dtypes.TIMESTAMP:
        numbers = _microseconds(numbers, dtype)
    elif function in (kernel.FARM, kernel.SIP):
        form = kernel.UNSIGNED_DIGITS if dtype == "uint64" else kernel.SIGNED_DIGITS
    elif function == kernel.ICEBERG and kind == dtypes.DECIMAL:
        form = kernel.SHORTEST
    elif function in (kernel.SPARK_HASH, kernel.SPARK_XXH64):
        numbers = _as_in_spark(numbers, dtype)
        form = kernel.FOUR_BYTES if numbers.itemsize == 4 else form
    if form != kernel.FOUR_BYTES and numbers.itemsize != 8:
        numbers = numbers.astype(np.int64)
    return numbers.view(np.uint8), form


def _microseconds(counts: Array, dtype: str) -> Array:
    converted, exact = times.convert(counts, dtype, "us")
    if dtypes.describe(dtype).unit != "ns" and not exact.all():
        raise InvalidArgumentError(f"a {dtype} is too far out to be counted in microseconds")
    return converted


def _as_in_spark(numbers: Array, dtype: str) -> Array:
    if dtype in SPARK_NAN:
        bits = dtypes.bits(numbers).copy()
        bits[numbers == 0] = 0
        bits[np.isnan(numbers)] = SPARK_NAN[dtype]
        return bits
    if dtype != dtypes.DATE and numbers.itemsize == 8:
        return numbers
    narrow = numbers.astype(np.int32, copy=False)
    if dtype == dtypes.DATE and (narrow != numbers).any():
        raise InvalidArgumentError("a date is more than 2**31 days from 1970, which Spark's is not")
    return narrow
