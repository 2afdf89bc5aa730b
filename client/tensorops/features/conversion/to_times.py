"""The conversions that give a date, a timestamp, a time of day or a duration."""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorops.data import dtypes, times
from tensorops.data.strings import arrow_numbers
from tensorops.features.conversion import arrays, to_numbers

EPOCH_UNITS = {"epoch_s": "s", "epoch_ms": "ms"}
"""The formats that count from 1970."""

_NANOSECONDS = {"D": 86400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECONDS_OF_YEARS_1_TO_9999 = range(-62135596800, 253402300800)

# The orders that cannot be mistaken for one another, with a space for each separator.
_DAY_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_MOMENT = re.compile(
    r"""(?P<day> \w{1,9} [-/\ ] \w{1,9} (?:[-/\ ]|,\ ) \d{1,4} )
    (?: [Tt\ ] (?P<hour> \d\d | \d(?=:) )  # Spreadsheets write 9:05.
        (?P<past_hour> :\d\d (?: :\d\d (?: [.,] (?P<fraction>\d+) )? )? )? \ ?
        (?: (?: (?P<utc> [Zz]|UTC|GMT ) | (?P<offset> [-+]\d\d (?: :?[0-5]\d )? ) )
            (?: \[ [\w/+-]+ \] | \ [A-Z]{3,5} )?  # Java and Go add the zone's name.
        )?
    )?""",
    re.ASCII | re.VERBOSE,
)
_JOINED_FIELDS = re.compile(r"(?:%[YymdjHMS]){2,}")


def text_to_moment(text: pa.Array, target: pa.DataType) -> pa.Array:
    if not pc.starts_with(text, "0000").true_count:  # Only Arrow has a year 0.
        with suppress(pa.ArrowInvalid):
            return text.cast(target)
    return _from_counts(
        arrays.map_distinct(text, partial(_read_moment, target), pa.int64()), target
    )


def text_to_time_of_day(text: pa.Array, target: pa.DataType) -> pa.Array:
    dated = pc.utf8_replace_slice(pc.ascii_trim_whitespace(text), 0, 0, "1970-01-01 ")
    return text_to_moment(dated, pa.timestamp(target.unit)).cast(target)


def text_to_duration(text: pa.Array, target: pa.DataType) -> pa.Array:
    described = dtypes.describe(str(target))
    return arrays.map_distinct(text, lambda each: times.count(each.strip(), described), target)


def moment_to_moment(values: pa.Array, target: pa.DataType) -> pa.Array:
    """A date must be a midnight. A timestamp drops the digits that are finer than its unit."""
    if pa.types.is_date(target) and _zone(values.type):
        with suppress(pa.ArrowInvalid):  # Its zone may be unknown.
            values = pc.local_timestamp(values)
    if bool(_zone(values.type)) != bool(_zone(target)):  # A time with no zone is no instant.
        return pa.nulls(len(values), target)
    return to_other_unit(values, target)


def to_other_unit(values: pa.Array, target: pa.DataType) -> pa.Array:
    counts, nulls = arrays.numbers(values.view(f"int{values.type.bit_width}"))
    counts, given, wanted = counts.astype(np.int64), _tick(values.type), _tick(target)
    if given >= wanted:
        most = (2 ** (target.bit_width - 1) - 1) // (given // wanted)
        lost = (counts > most) | (counts < -most)
        counts *= given // wanted
    else:
        counts, rest = np.divmod(counts, wanted // given)
        lost = np.abs(counts) >= 2 ** (target.bit_width - 1)
        if not pa.types.is_timestamp(target):
            lost |= rest != 0
    return _from_counts(arrow_numbers(counts, nulls | lost), target)


def with_format(text: pa.Array, target: pa.DataType, format: str) -> pa.Array:
    """Read text by a format of `strptime`, or as a count since 1970."""
    if format not in EPOCH_UNITS:
        counts = arrays.map_distinct(text, partial(_read_formatted, target, format), pa.int64())
        return _from_counts(counts, target)
    unit = pa.timestamp(EPOCH_UNITS[format])
    if pc.ascii_is_decimal(text).false_count:
        counts = arrays.map_distinct(text, partial(_read_epoch, target, _tick(unit)), pa.int64())
        return _from_counts(counts, target)
    whole, nulls = arrays.numbers(to_numbers.text_to_integer(text, pa.int64()))
    too_late = whole >= _SECONDS_OF_YEARS_1_TO_9999.stop * 10**9 // _tick(unit)
    return to_other_unit(arrow_numbers(whole, nulls | too_late).view(unit), target)


def check_format(format: str, target: pa.DataType) -> None:
    """Raise `ValueError` with the reason, if the format cannot give values of this type."""
    if not (pa.types.is_date(target) or pa.types.is_timestamp(target)):
        raise ValueError("only a date or a timestamp has one")
    if format in EPOCH_UNITS:
        return
    fields = {*re.findall("%(.?)", format)}
    if not fields <= {*"YymbBdjaAHIpMSfz%"} or fields.isdisjoint("Yy"):
        raise ValueError(
            "it must be epoch_s, epoch_ms, or have %Y or %y and any of "
            "%m %b %B %d %j %a %A %H %I %p %M %S %f %z"
        )
    if ("I" in fields) != ("p" in fields):
        raise ValueError("%I and %p go together; %H counts to 24")
    if "z" in fields and pa.types.is_timestamp(target) and not _zone(target):
        raise ValueError("%z needs a type with a zone, such as timestamp[s,UTC]")
    if "z" not in fields and _zone(target) not in (None, "UTC"):
        raise ValueError("it needs %z, unless the type's zone is UTC")
    try:
        datetime.strptime(_EPOCH.strftime(format), format)
    except re.error:
        raise ValueError("it has a field twice") from None


def _read_moment(target: pa.DataType, text: str) -> int:
    if not (found := _MOMENT.fullmatch(text.strip())):
        raise ValueError("it is no date")
    offset = "Z" if found["utc"] else found["offset"] or ""
    if pa.types.is_timestamp(target) and bool(offset) != bool(_zone(target)):
        raise ValueError("a time with no zone is no instant")
    clock = time.fromisoformat((found["hour"] or "").zfill(2) + (found["past_hour"] or "") + offset)
    nanoseconds = int((found["fraction"] or "").ljust(9, "0")[6:9])
    return _count(datetime.combine(_read_day(found["day"]), clock), nanoseconds, target)


@lru_cache(maxsize=4096)
def _read_day(text: str) -> date:
    spaced = re.sub(r"[-/, ]+", " ", text)
    for format in _DAY_FORMATS:
        with suppress(ValueError):
            return datetime.strptime(spaced, format).date()
    raise ValueError("it is no date")


def _read_formatted(target: pa.DataType, format: str, text: str) -> int:
    """Arrow's strptime would take 24 for a year of four digits, and has no %f."""
    text = text.strip() if "." in format else text.strip().removesuffix(".0")  # As pandas writes.
    moment = datetime.strptime(text, format)
    for fields in _JOINED_FIELDS.findall(format):
        if moment.strftime(fields) not in text:
            raise ValueError("a digit is missing, so it is unclear where each field ends")
    return _count(moment, 0, target)


def _read_epoch(target: pa.DataType, tick: int, text: str) -> int:
    seconds = to_numbers.read_decimal(text) * tick / 10**9
    if not _SECONDS_OF_YEARS_1_TO_9999.start <= seconds < _SECONDS_OF_YEARS_1_TO_9999.stop:
        raise ValueError("it is likely in a finer unit")
    return _ticks(math.floor(seconds * 10**9), target)


def _count(moment: datetime, nanoseconds: int, target: pa.DataType) -> int:
    if moment.tzinfo is None or pa.types.is_date(target):  # A date is the day as it was written.
        moment = moment.replace(tzinfo=UTC)
    return _ticks((moment - _EPOCH) // timedelta(microseconds=1) * 1000 + nanoseconds, target)


def _ticks(nanoseconds: int, target: pa.DataType) -> int:
    count, rest = divmod(nanoseconds, _tick(target))
    if abs(count) >= 2**63 or (rest and pa.types.is_date(target)):
        raise ValueError("it is out of range, or no midnight")
    return count


def _from_counts(counts: pa.Array, target: pa.DataType) -> pa.Array:
    return counts.cast(f"int{target.bit_width}").view(target)


def _tick(kind: pa.DataType) -> int:
    """The nanoseconds in one unit of a type."""
    return _NANOSECONDS[getattr(kind, "unit", "D")]


def _zone(kind: pa.DataType) -> str | None:
    return getattr(kind, "tz", None)
