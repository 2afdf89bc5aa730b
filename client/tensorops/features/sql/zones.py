"""A time zone's offsets from UTC: read once from tzdata, stored in the set, and laid out for use.

The stored form has the `instants` at which the offset changes, in seconds since 1970, and the
`offsets` before, between and after them. It ends with the year in `last_year`. Each later year
has the changes of the latest year before it with the same calendar, since that is all that a rule
such as "the second Sunday in March" depends on.
"""

import calendar
import difflib
import re
import zoneinfo
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import lru_cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorops.data.dtypes import Array
from tensorops.errors import InvalidArgumentError, quoted

Stored: TypeAlias = Mapping[str, Sequence[int]]
Changes: TypeAlias = list[tuple[int, int]]
"""Those of one year: the second of the year, and the offset from then on."""

_DAY = 86_400
# No zone changed before the first of these years. Some have no rule until 2087, and all fourteen
# calendars occur between then and the second.
_YEARS_READ = range(1840, 2130)
_CYCLE_YEARS = range(_YEARS_READ.stop, _YEARS_READ.stop + 400)
_FIXED = re.compile(r"([-+])([01]\d|2[0-3]):?([0-5]\d)")


def _start_of(year: int) -> int:
    return calendar.timegm((year, 1, 1, 0, 0, 0))


FIRST_SECOND = _start_of(_YEARS_READ.start - 1)
CYCLE_START = _start_of(_CYCLE_YEARS.start)
CYCLE_SECONDS = _start_of(_CYCLE_YEARS.stop) - CYCLE_START
"""The calendar repeats after 400 years, so a later time is looked up within this cycle."""
SLOT_BITS = 23
"""A slot of `OffsetLists` has so many bits of seconds, which is about three months."""


class OffsetLists(NamedTuple):
    """The constant lists of the function `utc_offset`."""

    periods: Array
    """The end of each period and then its offset."""
    slots: Array
    """For each slot of time, the position in `periods` of the one in which it starts."""


def fixed_offset(name: str) -> int | None:
    """That of UTC, or of a zone such as +05:30. These need no tzdata."""
    if found := _FIXED.fullmatch(name):
        return int(found[1] + "60") * (60 * int(found[2]) + int(found[3]))
    return 0 if name == "UTC" else None


@lru_cache(maxsize=64)
def read(name: str) -> Stored:
    """zoneinfo does not list the changes, so it is asked for each day. None are closer."""
    offset_at = partial(_offset_at, _zone(name))
    offsets = [offset_at(FIRST_SECOND)]
    years: dict[int, Changes] = {}
    for year in _YEARS_READ:
        start, years[year] = _start_of(year), []
        for midnight in range(start, _start_of(year + 1), _DAY):
            if (offset := offset_at(midnight + _DAY - 1)) != offsets[-1]:
                day = range(midnight, midnight + _DAY)
                second = day[bisect_left(day, True, key=lambda t: offset_at(t) != offsets[-1])]
                years[year].append((second - start, offset))
                offsets.append(offset)
    last_year = _YEARS_READ[-1]
    while years[last_year] == years.get(_earlier_twin(last_year)):
        del years[last_year]
        last_year -= 1
    instants = [_start_of(year) + second for year in years for second, _ in years[year]]
    return {"instants": instants, "offsets": offsets[: len(instants) + 1], "last_year": [last_year]}


def _zone(name: str) -> zoneinfo.ZoneInfo:
    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        nearest = difflib.get_close_matches(name, zoneinfo.available_timezones(), 1)
    advice = "name one such as 'America/Chicago', and see that the package tzdata is installed"
    if nearest:
        advice = f"did you mean {nearest[0]!r}?"
    raise InvalidArgumentError(f"the time zone {quoted(name)} is not known; {advice}")


def _offset_at(zone: zoneinfo.ZoneInfo, second: int) -> int:
    moment = zone.fromutc(datetime(1970, 1, 1, tzinfo=zone) + timedelta(seconds=second))
    return int((moment.utcoffset() or timedelta()).total_seconds())


def _earlier_twin(year: int) -> int:
    """The latest year before it that starts on the same weekday, and is as long."""

    def calendar_of(year: int) -> tuple[int, bool]:
        return calendar.weekday(year, 1, 1), calendar.isleap(year)

    return next(each for each in range(year - 1, 0, -1) if calendar_of(each) == calendar_of(year))


def lookup(zone: Stored, *, by_wall_clock: bool = False) -> OffsetLists:
    """It is searched by instants, unless `by_wall_clock`.

    Of a wall time that occurs twice, the later is meant. One that is skipped has the offset before.
    """
    (last_year,) = zone["last_year"]
    return _lookup(tuple(zone["instants"]), tuple(zone["offsets"]), last_year, by_wall_clock)


@lru_cache(maxsize=64)
def _lookup(
    instants: tuple[int, ...], offsets: tuple[int, ...], last_year: int, by_wall_clock: bool
) -> OffsetLists:
    all_instants, all_offsets = list(instants), list(offsets)
    for year in range(last_year + 1, _CYCLE_YEARS.stop + 1):
        twin = _earlier_twin(year)
        first, stop = (bisect_left(all_instants, _start_of(each)) for each in (twin, twin + 1))
        later = _start_of(year) - _start_of(twin)
        all_instants += [each + later for each in all_instants[first:stop]]
        all_offsets += all_offsets[first + 1 : stop + 1]
    ends = np.array([*all_instants, 2**62], np.int64)
    if by_wall_clock:
        ends[:-1] += np.array(all_offsets[1:], np.int64)
    slot_starts = np.arange(FIRST_SECOND, CYCLE_START + CYCLE_SECONDS, 1 << SLOT_BITS)
    # Whatever a stored zone holds, the last period has no end, so no search passes it.
    slots = 2 * np.searchsorted(ends[:-1], slot_starts, "right")
    return OffsetLists(np.column_stack([ends, all_offsets]).reshape(-1), slots.astype(np.int64))
