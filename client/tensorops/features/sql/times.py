"""The SQL functions of dates and timestamps. A time's parts are taken in the zone of its type."""

from collections.abc import Callable

from tensorops.data import dtypes
from tensorops.errors import InvalidArgumentError, InvalidTypeError, quoted
from tensorops.features.graph.nodes import Node
from tensorops.features.sql import numbers, zones
from tensorops.features.sql.scope import Overload, Scope, value_of

_NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_MONTHS_IN = {"year": 12, "quarter": 3, "month": 1}
_DAYS_IN = {"week": 7, "day": 1}
_SECONDS_IN = {"hour": 3600, "minute": 60, "second": 1}


def _unit(x: Node) -> str:
    return dtypes.describe(x.type.dtype).unit


def _zone(x: Node) -> str | None:
    return dtypes.describe(x.type.dtype).zone


def _floor_divide(scope: Scope, x: Node, divisor: int, dtype: str | None = None) -> Node:
    """The reciprocal has 64 bits, and is rounded up. That is exact for any 63 bits of `x`."""
    shift = (divisor - 1).bit_length() - 1
    reciprocal = scope.constant(-(-(1 << 64 + shift) // divisor), "uint64")
    return scope.scalar("floor_divide", x, reciprocal, scope.constant(shift), stands_for=dtype)


def _rescaled(scope: Scope, count: Node, given: str, unit: str, dtype: str | None = None) -> Node:
    """A count of the given unit as one of another. Digits that are finer than that are dropped."""
    if _NANOSECONDS[given] < _NANOSECONDS[unit]:
        return _floor_divide(scope, count, _NANOSECONDS[unit] // _NANOSECONDS[given], dtype)
    factor = _NANOSECONDS[given] // _NANOSECONDS[unit]
    if factor == 1 and dtype in (None, count.type.dtype):
        return count
    if count.is_constant and abs(product := factor * int(value_of(count))) < 2**63:
        return scope.constant(product, dtype)
    return scope.scalar("multiply_integers", count, scope.constant(factor), stands_for=dtype)


def common_dtype(a: Node, b: Node) -> str:
    """It has the finer unit of two times, and the zone of the first that is no literal."""
    if bool(_zone(a)) != bool(_zone(b)):
        raise InvalidTypeError(
            f"{a.type.dtype} and {b.type.dtype} do not go together, since only one has a zone; "
            "use AT TIME ZONE on either"
        )
    finer = min(a, b, key=lambda x: _NANOSECONDS[_unit(x)])
    return dtypes.describe(finer.type.dtype)._replace(zone=_zone(b if a.is_constant else a)).name


def in_unit_of(scope: Scope, x: Node, dtype: str) -> Node:
    return _rescaled(scope, x, _unit(x), dtypes.describe(dtype).unit)


def _seconds(scope: Scope, x: Node) -> Node:
    return _rescaled(scope, x, _unit(x), "s")


def _utc_offset(scope: Scope, x: Node, zone: str, *, by_wall_clock: bool = False) -> Node:
    if (fixed := zones.fixed_offset(zone)) is not None:
        return scope.constant(fixed)
    if zone not in scope.zones:
        scope.zones[zone] = zones.read(zone)
    lookup = zones.lookup(scope.zones[zone], by_wall_clock=by_wall_clock)
    lists = [scope.graph.constant(each, "int64") for each in lookup]
    return scope.scalar("utc_offset", scope.column(_seconds(scope, x)), *lists)


def _local_seconds(scope: Scope, x: Node) -> Node:
    seconds, zone = _seconds(scope, x), _zone(x)
    if zone is None or zone == "UTC":
        return seconds
    return scope.scalar("add_integers", seconds, _utc_offset(scope, x, zone))


def _local_days(scope: Scope, x: Node) -> Node:
    return x if _unit(x) == "D" else _rescaled(scope, _local_seconds(scope, x), "s", "D")


def _part(name: str, local_count: Callable[[Scope, Node], Node]) -> Callable[..., Node]:
    return lambda scope, x: scope.scalar(name, local_count(scope, x))


def _epoch(scope: Scope, x: Node) -> Node:
    if _unit(x) == "D":
        return scope.scalar("multiply", x, scope.constant(86_400.0))
    return scope.scalar("divide", x, scope.constant(10**9 / _NANOSECONDS[_unit(x)]))


def _at_time_zone(scope: Scope, x: Node, name: Node) -> Node:
    """An instant becomes the zone's wall time. A wall time becomes an instant, in UTC."""
    is_wall_time, unit = _zone(x) is None, _unit(x)
    offset = _utc_offset(scope, x, str(value_of(name)), by_wall_clock=is_wall_time)
    offset = _rescaled(scope, offset, "s", unit)
    if is_wall_time:
        return scope.scalar("subtract_integers", x, offset, stands_for=f"timestamp[{unit},UTC]")
    return scope.scalar("add_integers", x, offset, stands_for=f"timestamp[{unit}]")


def _date_diff(scope: Scope, name: Node, start: Node, end: Node) -> Node:
    """The boundaries that are crossed. But as in DuckDB, a week is any seven days."""
    part = str(value_of(name)).lower().removesuffix("s")
    parts = _MONTHS_IN | _DAYS_IN | _SECONDS_IN
    if part not in parts:
        raise InvalidArgumentError(
            f"date_diff counts one of {', '.join(parts)}, not {quoted(value_of(name))}"
        )
    dtype = common_dtype(start, end)
    if _zone(start) != _zone(end):  # Both must be read on one clock.
        start, end = (_in_zone_of(scope, x, dtype) for x in (start, end))
    length = parts[part]
    if part in _MONTHS_IN:
        counts = [_calendar_periods(scope, x, length) for x in (end, start)]
        return scope.scalar("subtract_integers", *counts)
    if part in _DAYS_IN:
        counts = [_local_days(scope, x) for x in (end, start)]
    else:
        counts = [_start_of_period(scope, x, length) for x in (end, start)]
    difference = scope.scalar("subtract_integers", *counts)
    if length == 1:
        return difference
    return scope.scalar("divide_integers", difference, scope.constant(length))


def _in_zone_of(scope: Scope, x: Node, dtype: str) -> Node:
    unit, zone = _unit(x), dtypes.describe(dtype).zone
    return _rescaled(scope, x, unit, unit, f"timestamp[{unit},{zone}]")


def _calendar_periods(scope: Scope, x: Node, months: int) -> Node:
    """How many periods of so many months have passed since the year 0."""
    days = _local_days(scope, x)
    count = scope.scalar("multiply_integers", scope.scalar("year", days), scope.constant(12))
    count = scope.scalar("add_integers", count, scope.scalar("month", days))
    count = scope.scalar("subtract_integers", count, scope.constant(1))
    return _floor_divide(scope, count, months) if months > 1 else count


def _start_of_period(scope: Scope, x: Node, seconds: int) -> Node:
    """The instant at which the local hour, minute or second began."""
    if seconds == 1:
        return _seconds(scope, x)
    local = _local_seconds(scope, x)
    periods = _floor_divide(scope, local, seconds)
    local_start = scope.scalar("multiply_integers", periods, scope.constant(seconds))
    passed = scope.scalar("subtract_integers", local, local_start)
    return scope.scalar("subtract_integers", _seconds(scope, x), passed)


def cast(scope: Scope, x: Node, dtype: str, *, or_null: bool) -> Node:
    """Between times, as the table of conversions has it: only a midnight is a date."""
    wanted = dtypes.describe(dtype)
    if x.type.dtype == dtype:
        return x
    if or_null:
        scope = numbers.refusing_nothing(scope)
    if dtype == dtypes.DATE:
        if zone := _zone(x):
            x = _at_time_zone(scope, x, scope.constant(zone))
        days = _rescaled(scope, x, _unit(x), "D")
        return scope.scalar(
            "midnight", days, _rescaled(scope, days, "D", _unit(x)), x, stands_for=dtype
        )
    if bool(_zone(x)) != bool(wanted.zone):
        raise InvalidTypeError(
            f"{x.type.dtype} cannot be cast to {dtype}, since only one has a zone; use AT TIME ZONE"
        )
    return _rescaled(scope, x, _unit(x), wanted.unit, dtype)


_OF_ONE_TIME = {
    **{name: _part(name, _local_seconds) for name in ("hour", "minute")},
    **{
        name: _part(name, _local_days)
        for name in ("year", "month", "day", "isodow", "dayofyear", "week")
    },
    "epoch": _epoch,
}
_KINDS = ("date", "timestamp")

OVERLOADS = (
    *(Overload(name, kind, build) for name, build in _OF_ONE_TIME.items() for kind in _KINDS),
    *(
        Overload("date_diff", f"constant text, {a}, {b}", _date_diff)
        for a in _KINDS
        for b in _KINDS
    ),
    Overload("at time zone", "timestamp, constant text", _at_time_zone),
)
