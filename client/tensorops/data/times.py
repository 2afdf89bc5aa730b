"""Dates, timestamps and durations, as Python's objects and as ISO 8601. Nothing is rounded."""

import re
from collections.abc import Iterable
from datetime import date, datetime, timedelta, tzinfo

import numpy as np
import pyarrow as pa

from tensorops.data import dtypes
from tensorops.data.dtypes import Array, Described

NAT = -(2**63)
_SECOND = 10**9
_DAY = 86400 * _SECOND
_NANOSECONDS = {
    "W": 7 * _DAY,
    "D": _DAY,
    "h": 3600 * _SECOND,
    "m": 60 * _SECOND,
    "s": _SECOND,
    "ms": 10**6,
    "us": 10**3,
    "ns": 1,
}
_EPOCH = date(1970, 1, 1).toordinal()
_FRACTION = r"(?:[.,](\d{1,9})0*)?"
_INSTANT = re.compile(
    r"(-?\d{4,12}|-\d{3})(-\d\d(?:-\d\d)?)?"
    rf"(?:[T ]([01]\d|2[0-3])(?::([0-5]\d)(?::([0-5]\d){_FRACTION})?)?"
    r"(Z|([+-])([01]\d|2[0-3])(?::?([0-5]\d))?)?)?",
    re.ASCII,
)
_PART = r"(?:(\d{1,24})%s)?"
_DURATION = re.compile(
    r"(-?)P(?=.)" + "".join(_PART % letter for letter in "YMWD")
    + rf"(?:T(?=.){_PART % 'H'}{_PART % 'M'}(?:(\d{{1,24}}){_FRACTION}S)?)?",
    re.ASCII,
)  # fmt: skip
OBJECTS = (date, timedelta, np.datetime64, np.timedelta64)


def zone_name(zone: tzinfo) -> str:
    """As Arrow spells it. A zone that has no name is given as UTC, with the same instants."""
    try:
        return str(pa.timestamp("s", zone).tz)
    except (pa.ArrowException, ValueError, TypeError):
        return "UTC"


def dtype_of(leaves: Iterable[object]) -> str:
    """The dtype for objects of one family: the finest of their units, and their common zone."""
    units, zones, kind = set(), {}, dtypes.TIMESTAMP
    for leaf in leaves:
        if isinstance(leaf, np.datetime64 | np.timedelta64):
            units.add(dtypes.describe(dtypes.name_of(leaf.dtype)).unit)
        else:  # pandas' subclasses have a unit of their own.
            units.add(
                getattr(leaf, "unit", "us" if isinstance(leaf, datetime | timedelta) else "D")
            )
        if isinstance(leaf, timedelta | np.timedelta64):
            kind = dtypes.DURATION
        elif isinstance(leaf, datetime) and leaf.tzinfo:
            zones[id(leaf.tzinfo)] = leaf.tzinfo
    names = set(map(zone_name, zones.values()))
    zone = "UTC" if len(names) > 1 else next(iter(names), None)
    return dtypes.checked(Described(kind, max(units, key=dtypes.UNITS.index), zone).name)


def form(described: Described) -> str:
    """What the text of a dtype must be like, for a message."""
    if described.kind == dtypes.DURATION:
        return "ISO 8601, such as PT1.5S"
    if described.kind == dtypes.DATE:
        return "ISO 8601, such as 2025-03-09"
    if described.zone:
        return "ISO 8601 with an offset, such as 2025-03-09T12:30:00Z"
    return "ISO 8601 such as 2025-03-09T12:30:00; an offset needs a zone, as in timestamp[us,UTC]"


def count(leaf: object, described: Described) -> int | None:
    """An object or its text as a number of the dtype's units, if it is exactly one."""
    unit = described.unit
    if described.kind == dtypes.DURATION:
        months, span = _duration(leaf) or (None, None)
    else:
        months, span = 0, _instant(leaf, zoned=described.zone is not None)
    if months is None or span is None:
        return None
    if unit in _NANOSECONDS:
        found, rest = divmod(span, _NANOSECONDS[unit])
        rest = rest or months
    elif described.kind == dtypes.DURATION:
        found, rest = divmod(months, 12 if unit == "Y" else 1)
        rest = rest or span
    else:
        start = np.datetime64(span // _DAY, "D").astype(f"M8[{unit}]")
        found, rest = int(start.astype(np.int64)), span - _days(start) * _DAY
    return None if rest or abs(found) >= 2**63 else found


def _days(start: np.datetime64) -> int:
    return int(start.astype("M8[D]").astype(np.int64))


def _instant(leaf: object, zoned: bool) -> int | None:
    """Nanoseconds since 1970, in UTC if it has a zone."""
    if isinstance(leaf, str):
        return _parsed_instant(leaf, zoned)
    if isinstance(leaf, datetime) and (to_numpy := getattr(leaf, "to_datetime64", None)):
        return _instant(to_numpy(), False) if zoned == bool(leaf.tzinfo) else None
    if isinstance(leaf, datetime):
        offset = leaf.utcoffset()
        since = leaf.replace(tzinfo=None) - datetime(1970, 1, 1) - (offset or timedelta())
        return _nanoseconds(since) if zoned == (offset is not None) else None
    if isinstance(leaf, date) and not zoned:
        return (leaf.toordinal() - _EPOCH) * _DAY
    if isinstance(leaf, np.datetime64) and not zoned:
        size = _NANOSECONDS.get(np.datetime_data(leaf.dtype)[0])
        return int(leaf.astype(np.int64)) * size if size else _days(leaf) * _DAY
    return None


def _parsed_instant(text: str, zoned: bool) -> int | None:
    if not (found := _INSTANT.fullmatch(text)):
        return None
    year, rest, hour, minute, second, fraction, offset, sign, *ahead = found.groups("")
    if zoned != bool(offset) or (hour and len(rest) < 6):
        return None
    try:
        days = _days(np.datetime64(year + rest))
    except ValueError:
        return None
    shift = (60 * int(ahead[0] or 0) + int(ahead[1] or 0)) * (-1 if sign == "-" else 1)
    seconds = 60 * (60 * int(hour or 0) + int(minute or 0) - shift) + int(second or 0)
    return days * _DAY + seconds * _SECOND + int(fraction.ljust(9, "0"))


def _duration(leaf: object) -> tuple[int, int] | None:
    """Months and nanoseconds, of which neither is a number of the other."""
    if isinstance(leaf, timedelta):
        if not hasattr(leaf, "to_timedelta64"):
            return 0, _nanoseconds(leaf)
        leaf = leaf.to_timedelta64()
    if isinstance(leaf, np.timedelta64):
        unit, number = np.datetime_data(leaf.dtype)[0], int(leaf.astype(np.int64))
        return {"Y": 12, "M": 1}.get(unit, 0) * number, _NANOSECONDS.get(unit, 0) * number
    if not (isinstance(leaf, str) and (found := _DURATION.fullmatch(leaf))):
        return None
    minus, *parts, fraction = found.groups("")
    years, months, *others = (int(part or 0) for part in parts)
    span = sum(n * _NANOSECONDS[unit] for n, unit in zip(others, "WDhms", strict=True))
    sign = -1 if minus else 1
    return sign * (12 * years + months), sign * (span + int(fraction.ljust(9, "0")))


def _nanoseconds(span: timedelta) -> int:
    return span.days * _DAY + span.seconds * _SECOND + span.microseconds * 1000


def to_text(counts: Array, dtype: str) -> list[str]:
    """A vector as ISO 8601. A timestamp with a zone is written in UTC."""
    described = dtypes.describe(dtype)
    if described.kind == dtypes.DURATION:
        return [_duration_text(number, described.unit) for number in counts.tolist()]
    instants = counts.view(dtypes.time_dtype(dtype))
    text = np.datetime_as_string(instants, timezone="UTC" if described.zone else "naive")
    return list(text.tolist())


def _duration_text(number: int, unit: str) -> str:
    sign, number = "-" * (number < 0), abs(number)
    if unit in ("ms", "us", "ns"):
        whole, rest = divmod(number * _NANOSECONDS[unit], _SECOND)
        return f"{sign}PT{whole}{f'.{rest:09}'.rstrip('.0') if rest else ''}S"
    return f"{sign}P{'T' * unit.islower()}{number}{unit.upper()}"
