"""Values as the type that a feature set declares: the same from any source, or refused by row."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorops.core import lists, objects
from tensorops.core.codecs.arrow import writing
from tensorops.core.conversion import arrow_types, exact
from tensorops.core.dtypes import Array
from tensorops.core.errors import InvalidArgumentError, TensorOpsError
from tensorops.core.strings import arrow_numbers

T = TypeVar("T")
Rows = TypeVar("Rows", pa.Array, Sequence[object])

FAULTS = (pa.ArrowException, TensorOpsError, OverflowError, UnicodeError)
_TEXTS = (pa.string(), pa.binary())
_types = pa.types


class BadValueError(InvalidArgumentError):
    """It does not quote the value, since an error is logged."""

    row = 0
    reason = ""


def located(convert: Callable[[Rows], T], rows: Rows, kind: pa.DataType) -> T:
    """`convert(rows)`. If that fails, halves are tried until the first bad row is found."""
    try:
        return convert(rows)
    except MemoryError:
        raise
    except FAULTS:
        start, stop = 0, len(rows)
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            convert(rows[start:middle])
            start = middle
        except FAULTS:
            stop = middle
    reason = f"its value cannot be read exactly as {arrow_types.type_name(kind)}"
    error = BadValueError(f"row {start}: {reason}")
    error.row, error.reason = start, reason
    raise error


def converted(column: pa.Array, kind: pa.DataType, null_values: Sequence[str]) -> pa.Array:
    return located(partial(_column, kind=kind, null_values=null_values), column, kind)


def _column(column: pa.Array, kind: pa.DataType, null_values: Sequence[str]) -> pa.Array:
    column = exact.decoded(column)
    if arrow_types.depth(kind) > arrow_types.depth(column.type):  # Only nulls can pass for lists.
        column = exact.without(column, null_values)
        if (innermost := _innermost(column)).null_count < len(innermost):
            raise InvalidArgumentError("it has too few lists")
        return arrow_types.map_elements(column, lambda each: pa.nulls(len(each))).cast(kind)
    if arrow_types.depth(kind) < arrow_types.depth(column.type):
        if column.null_count < len(column):
            raise InvalidArgumentError("it has too many lists")
        return pa.nulls(len(column), kind)
    convert = partial(elements, target=arrow_types.element(kind), null_values=null_values)
    return arrow_types.map_elements(column, convert).cast(kind)


def _innermost(column: pa.Array) -> pa.Array:
    return _innermost(column.flatten()) if arrow_types.depth(column.type) else column


def elements(values: pa.Array, target: pa.DataType, null_values: Sequence[str]) -> pa.Array:
    """Of one plain type. Text that stays text keeps its markers, which a program takes as nulls."""
    source = values.type
    if source == target:
        return values
    if source in _TEXTS and target not in _TEXTS:
        is_uuid = source == pa.binary() and target == pa.uuid()
        values = values if is_uuid else exact.without(values.cast(pa.string()), null_values)
    if _types.is_floating(source):
        values = values.cast(pa.float32()) if source == pa.float16() else values
        values = exact.only(values, pc.invert(pc.is_nan(values)))
    if values.null_count == len(values):
        return pa.nulls(len(values), target)
    if values.type == pa.string():
        return values.cast(target) if target in _TEXTS else _parsed(values, target)
    if source == pa.binary():
        own = values.cast(getattr(target, "storage_type", target))
        return pa.ExtensionArray.from_storage(target, own) if target == pa.uuid() else own
    if _is_number(source) and _types.is_floating(target):  # Arrow's decimals round twice.
        own = values.cast(pa.string()) if _types.is_decimal(source) else values
        return _floats(own.cast(pa.float64(), safe=False), target)
    if _is_number(source) and _types.is_decimal(target):
        return values.cast(pa.string()).cast(target)
    if _types.is_decimal(source) and target in _TEXTS:
        values = values.cast(pa.decimal256(76, 0))
    if _is_number(source) and target in _TEXTS and not _types.is_floating(source):
        return values.cast(pa.string()).cast(target)
    if _is_number(source) and _types.is_floating(source) and target in _TEXTS:
        return exact.convert_elements(values, pa.string()).cast(target)
    if not _are_akin(source, target):
        raise InvalidArgumentError("it is of another kind")
    return exact.convert_elements(values, target)


def _is_number(kind: pa.DataType) -> bool:
    return bool(_types.is_integer(kind) or _types.is_floating(kind) or _types.is_decimal(kind))


def _are_akin(source: pa.DataType, target: pa.DataType) -> bool:
    if _is_number(source):
        return bool(_types.is_integer(target) or _types.is_boolean(target))
    if _types.is_duration(source):
        return bool(_types.is_duration(target))
    # A time with no zone is no instant, and the other way round.
    are_times = all(_types.is_date(each) or _types.is_timestamp(each) for each in (source, target))
    return are_times and bool(getattr(source, "tz", None)) == bool(getattr(target, "tz", None))


def _floats(wide: pa.Array, target: pa.DataType) -> pa.Array:
    if target == pa.float64():
        return wide
    x = arrow_types.to_tensor(wide)
    return floats(x.data, x.nulls, target)


def floats(wide: Array, nulls: Array | None, target: pa.DataType) -> pa.Array:
    narrow = lists.rounded(wide, f"float{target.bit_width}")
    overflowed = np.isinf(narrow) & np.isfinite(wide)
    if np.count_nonzero(overflowed if nulls is None else overflowed & ~nulls):
        raise InvalidArgumentError("it is too large")
    return arrow_numbers(narrow, nulls)


def _parsed(text: pa.Array, target: pa.DataType) -> pa.Array:
    try:
        return _parsed_as_it_is(text, target)
    except pa.ArrowInvalid:
        text = exact.without_padding(pc.ascii_trim_whitespace(text))
    if _types.is_date(target):  # pandas writes one with a time of midnight.
        return exact.convert_elements(text.cast(pa.timestamp("us")), target)
    if not (_types.is_integer(target) or _types.is_boolean(target)):
        return _parsed_as_it_is(text, target)
    # What is not plainly whole is taken as JSON would take it, by way of float64.
    pattern = r"^[-+]?\d+$" if _types.is_integer(target) else r"^(?i:true|false)$"
    is_plain = pc.match_substring_regex(text, pattern)
    plain = _parsed_as_it_is(pc.ascii_ltrim(exact.only(text, is_plain), "+"), target)
    others = _parsed_as_it_is(exact.only(text, pc.invert(is_plain)), pa.float64())
    return pc.coalesce(plain, elements(others, target, ()))


def _parsed_as_it_is(text: pa.Array, target: pa.DataType) -> pa.Array:
    if _types.is_duration(target) or target == pa.uuid():
        x = objects.to_tensor(text.to_pylist(), {str}, arrow_types.type_name(target))
        return writing.to_array(x.with_nulls(arrow_types.to_tensor(text).nulls))
    if _types.is_integer(target) and len(text) and _has_letter_x(text):
        raise pa.ArrowInvalid("Arrow would read hexadecimal digits")
    if not _types.is_floating(target):
        return text.cast(target)
    wide = text.cast(pa.float64())
    if (infinite := pc.is_inf(wide)).true_count:
        names = pc.match_substring(text.filter(infinite), "inf", ignore_case=True)
        if names.false_count:
            raise InvalidArgumentError("it is too large")
    return _floats(wide, target)


def _has_letter_x(text: pa.Array) -> bool:
    data = arrow_types.to_tensor(text).data.text
    return bool(
        data.max(initial=0) > ord("9") and pc.match_substring_regex(text, "[xX]").true_count
    )
