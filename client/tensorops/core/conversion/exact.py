"""Giving a column another type, or failing where that would change a value."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorops.core.codecs.arrow.fields import is_list
from tensorops.core.conversion import arrow_types
from tensorops.core.conversion.arrow_types import element, plain
from tensorops.core.dtypes import Array
from tensorops.core.errors import InvalidArgumentError, quoted
from tensorops.core.strings import Strings

NULL_MARKERS = ("\\N", "NULL", "null", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "None")
"""What databases, R, spreadsheets and Python write for a missing value."""

WHOLE_FLOAT = r"^-?\d+\.0$"

_TEXTS = (pa.string(), pa.binary())
_WHOLE_NUMBER = r"^(?:\+|(-))?(\d+)(?:\.0*)?$"


@contextmanager
def naming(column: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, InvalidArgumentError) as error:
        reason = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(error)[:200])
        if any(f"'{marker}'" in reason for marker in NULL_MARKERS):
            reason += "; if that stands for null, give it in --null-values"
        raise InvalidArgumentError(f"column {quoted(column)}: {reason}") from None


def texts(values: Sequence[str]) -> pa.Array:
    """As `pa.array`, which would take a third of a second to import pandas."""
    return Strings.from_text(values, (len(values),)).to_arrow().cast(pa.string())


def without(column: pa.Array, markers: Sequence[str]) -> pa.Array:
    """With nulls in place of these texts."""
    if not markers or element(kind := plain(column.type)) != pa.string():
        return column

    def blank(values: pa.Array) -> pa.Array:
        if (pc.min(pc.binary_length(values)).as_py() or 0) > max(len(m.encode()) for m in markers):
            return values
        return only(values, pc.invert(pc.is_in(values, texts(markers))))

    return arrow_types.map_elements(decoded(column), blank).cast(kind)


def only(values: pa.Array, mask: pa.Array) -> pa.Array:
    """With nulls outside the mask."""
    return pc.if_else(mask, values, pa.nulls(1, values.type)[0])


def decoded(column: pa.Array) -> pa.Array:
    """In plain lists, which are built anew, since pyarrow's cast of a list view is wrong."""

    def decode(values: pa.Array) -> pa.Array:
        if isinstance(values, pa.ExtensionArray) and is_list(values.storage.type):
            return decoded(values.storage)
        if isinstance(values, pa.RunEndEncodedArray):
            return decoded(pc.run_end_decode(values))
        if isinstance(values, pa.DictionaryArray):
            return decoded(values.dictionary).take(values.indices)
        return values.cast(plain(values.type))

    return arrow_types.map_elements(column, decode)


def converted(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """A cast that fails where it would change a value, or where a float already may have."""
    if column.type == kind:
        return column
    if arrow_types.is_open(column.type):
        return decoded(column).cast(kind)
    target = element(plain(kind))
    return arrow_types.map_elements(
        decoded(column), lambda each: convert_elements(each, target)
    ).cast(kind)


def convert_elements(values: pa.Array, target: pa.DataType) -> pa.Array:
    types, source = pa.types, values.type
    if source == target:
        return values
    if source in _TEXTS:
        return values.cast(target) if target in _TEXTS else _parsed(values.cast("string"), target)
    if types.is_floating(source) and (types.is_integer(target) or target in _TEXTS):
        values = only(values, pc.invert(pc.is_nan(values)))  # As pandas marks a gap.
        present = _present(values)
        if (abs(present) >= 2.0 ** (np.finfo(present.dtype).nmant + 1)).any():
            raise InvalidArgumentError(f"it has numbers too large for a {source} to hold exactly")
        return values.cast(pa.int64()).cast(target)  # Or an id could be spelt 1.2e+10.
    if types.is_date(target) and getattr(source, "tz", None):  # The cast back would use UTC.
        values = pc.local_timestamp(values)
    result = values.cast(target)
    unchecked = types.is_boolean(target) or types.is_floating(target) or types.is_date(target)
    if unchecked and not types.is_decimal(source):
        back = result.cast(values.type)
        if not np.array_equal(_present(back), _present(values), equal_nan=True):
            raise InvalidArgumentError(f"it has a {source} that would change as a {target}")
    return result


def _parsed(text: pa.Array, target: pa.DataType) -> pa.Array:
    text = pc.ascii_trim_whitespace(text)
    if pa.types.is_integer(target):
        return _integers(text, target)
    if pa.types.is_duration(target):
        return _integers(text, pa.int64()).cast(target)
    if pa.types.is_time(target):  # Arrow parses a time only after a date.
        dated = pc.utf8_replace_slice(text, 0, 0, "1970-01-01 ")
        return _parsed(dated, pa.timestamp(target.unit)).cast(target)
    try:
        return text.cast(target)
    except pa.ArrowInvalid:
        return without_padding(text).cast(target)


def without_padding(times: pa.Array) -> pa.Array:
    """Databases pad a second's fraction with zeros, which Arrow refuses past the type's unit."""
    return pc.replace_substring_regex(times, r"(:\d\d)(?:(\.\d*[1-9])0*|\.0+)", r"\1\2")


def _integers(text: pa.Array, target: pa.DataType) -> pa.Array:
    """Also from `104.0`, as pandas writes a column of integers that has gaps."""
    try:
        numbers = text.cast(target)
    except pa.ArrowInvalid:
        numbers = pc.replace_substring_regex(text, _WHOLE_NUMBER, r"\1\2").cast(target)
        floats = numbers.filter(pc.match_substring(text, "."))
        convert_elements(floats.cast(pa.float64(), safe=False), target)  # It may have lost digits.
    if (_present(numbers) < 0).any():  # Arrow takes hexadecimal digits for bits.
        unsigned = pc.invert(pc.starts_with(text, "-"))
        if (wrapped := _present(numbers.filter(unsigned)) < 0).any():
            value = text.filter(unsigned)[int(wrapped.argmax())].as_py()
            raise InvalidArgumentError(f"{quoted(value)} is too large for {target}")
    return numbers


def _present(values: pa.Array) -> Array:
    numbers = arrow_types.to_tensor(values)
    return np.asarray(numbers.data if numbers.nulls is None else numbers.data[~numbers.nulls])
