"""The innermost arrays of an Arrow column as a vector, viewed where their layout is a tensor's."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from tensorops.data import decimals, dtypes, times
from tensorops.data.dtypes import Array, Described
from tensorops.data.strings import Strings
from tensorops.data.tensor import Tensor
from tensorops.errors import InvalidArgumentError, InvalidTypeError, quoted
from tensorops.wire.codecs.reading import Allowance

NUMBERS = {
    pa.from_numpy_dtype(dtypes.NUMPY[name]).id: name
    for name in (*dtypes.INTEGERS, "float16", "float32", "float64")
}
_VIEWS = {pa.string_view().id: dtypes.STRING, pa.binary_view().id: dtypes.BYTES}
_STRINGS = _VIEWS | {
    pa.string().id: dtypes.STRING,
    pa.large_string().id: dtypes.STRING,
    pa.binary().id: dtypes.BYTES,
    pa.large_binary().id: dtypes.BYTES,
}
PLAIN = NUMBERS.keys() | _STRINGS.keys()
_DAY = 86_400_000


def read(
    chunks: Sequence[pa.Array], kind: pa.DataType, allowance: Allowance, trusted: bool
) -> Tensor:
    if name := NUMBERS.get(kind.id):
        data: Array | Strings = numbers(chunks, name, allowance)
    elif name := _STRINGS.get(kind.id):
        data = _strings(chunks, allowance, trusted)
    elif pa.types.is_null(kind):  # It has no buffers, however long it is.
        count = sum(map(len, chunks))
        allowance.expand(9 * count, "the column")
        return Tensor(np.zeros(count, np.int64), "int64").with_nulls(np.ones(count, bool))
    else:
        return _others(chunks, kind, allowance)
    return Tensor(data, name, (), nulls(chunks, allowance))


def nulls(chunks: Sequence[pa.Array], allowance: Allowance) -> Array | None:
    """By the arrays' own bitmaps."""
    for chunk in chunks:
        if chunk.null_count:
            break
    else:
        return None
    allowance.spend(2 * sum(map(len, chunks)))
    parts = [
        _bits(chunk, 0, inverted=True) if chunk.null_count else np.zeros(len(chunk), bool)
        for chunk in chunks
    ]
    found = parts[0] if len(parts) == 1 else np.concatenate(parts)
    return found if found[found.argmax()] else None


def _bits(chunk: pa.Array, buffer: int, inverted: bool = False) -> Array:
    start, skipped = divmod(chunk.offset, 8)
    count = skipped + len(chunk)
    packed = np.frombuffer(chunk.buffers()[buffer], np.uint8, (count + 7) // 8, start)
    bits = np.unpackbits(~packed if inverted else packed, None, count, "little")
    return bits.view(bool)[skipped:]


def view(chunk: pa.Array, dtype: str, buffer: int = 1, width: int = 1, more: int = 0) -> Array:
    """A buffer that has `width` numbers for each element, and `more` at its end."""
    stored = dtypes.NUMPY[dtype]
    if not (count := len(chunk) * width):
        return np.zeros(more, stored)
    start = chunk.offset * width * stored.itemsize
    return np.frombuffer(chunk.buffers()[buffer], stored, count + more, start)


def numbers(chunks: Sequence[pa.Array], dtype: str, allowance: Allowance, width: int = 1) -> Array:
    """The arrays' values end to end, in one aligned array."""
    if len(chunks) == 1 and (only := view(chunks[0], dtype, 1, width)).flags.aligned:
        return only
    allowance.expand(sum(map(len, chunks)) * width * dtypes.width(dtype), "the column")
    return np.concatenate([np.empty(0, dtype), *(view(each, dtype, 1, width) for each in chunks)])


def _strings(chunks: Sequence[pa.Array], allowance: Allowance, trusted: bool) -> Strings:
    parts = []
    for chunk in chunks:
        array, is_view = chunk, chunk.type.id in _VIEWS
        allowance.spend(len(chunk) * (16 if is_view else 9))
        if is_view and not trusted:
            # Each view starts with its length, and any number of them may share their bytes.
            size = int(view(chunk, "uint32", width=4)[::4].sum(dtype=np.int64))
            allowance.expand(size, "the text of the string views")
            chunk.validate(full=True)
        if is_view:
            array = chunk.view(pa.binary_view()).cast(pa.large_binary())
        parts.append(part := Strings.from_arrow(array, (len(array),)))
        is_bytes = _STRINGS[chunk.type.id] == dtypes.BYTES
        if not (trusted or is_view or (part.offsets_rise() and (is_bytes or part.is_ascii()))):
            chunk.validate(full=True)
    if len(parts) == 1:
        return parts[0]
    allowance.spend(sum(part.offsets.nbytes + part.text.size for part in parts))
    return Strings.join(parts, (sum(map(len, chunks)),))


def _others(chunks: Sequence[pa.Array], kind: pa.DataType, allowance: Allowance) -> Tensor:
    dtype, count = _dtype(kind), sum(map(len, chunks))
    missing = nulls(chunks, allowance)
    if dtype == "bool":
        allowance.expand(count, "the column")
        allowance.spend(count)
        flags = np.concatenate([np.empty(0, bool), *(_bits(c, 1) for c in chunks if len(c))])
        return Tensor(flags, dtype, (), missing)
    width = kind.bit_width // 8
    if dtypes.kind(dtype) in dtypes.TEMPORAL:
        counts = numbers(chunks, f"int{8 * width}", allowance)
        allowance.spend(count * (2 + (2 * width) * (dtype == dtypes.DATE)))
        counts = counts.astype(np.int64, copy=False)
        if dtype == dtypes.DATE and width == 8:
            counts = _days(counts, missing)
        return Tensor(counts, dtype, (), missing).with_nulls(counts == times.NAT)
    text = numbers(chunks, "uint8", allowance, width)
    allowance.expand(8 * count, "the column")
    if dtype == dtypes.BYTES:
        return Tensor(Strings.from_fixed(text, width, (count,)), dtype, (), missing)
    for chunk in chunks:  # Whoever made it: digits past the precision would be cut off.
        chunk.validate(full=True)
    allowance.spend((4 * text.size + 8 * count) * dtypes.is_strings(dtype))
    return Tensor(decimals.from_fixed(text.reshape(count, width), dtype), dtype, (), missing)


def _days(milliseconds: Array, missing: Array | None) -> Array:
    days, rest = np.divmod(milliseconds, _DAY)
    if rest.any(where=True if missing is None else ~missing):
        raise InvalidArgumentError("a date64 has a time of day; cast the column to timestamp[ms]")
    return np.asarray(days)


def _dtype(kind: pa.DataType) -> str:
    if pa.types.is_boolean(kind):
        return "bool"
    if pa.types.is_date(kind):
        return dtypes.DATE
    if pa.types.is_timestamp(kind):
        return _named(Described(dtypes.TIMESTAMP, kind.unit, kind.tz))
    if pa.types.is_duration(kind):
        return _named(Described(dtypes.DURATION, kind.unit))
    if pa.types.is_decimal(kind):
        return _named(Described(dtypes.DECIMAL, precision=kind.precision, scale=kind.scale))
    if pa.types.is_fixed_size_binary(kind):
        return dtypes.BYTES
    raise unknown(str(kind))


@lru_cache(maxsize=256)
def _named(described: Described) -> str:
    return dtypes.checked(described.name)


def unknown(name: str) -> InvalidTypeError:
    return InvalidTypeError(
        f"the Arrow type {quoted(name)} holds no numbers, booleans, strings, bytes, dates, "
        "timestamps, durations or decimals"
    )
