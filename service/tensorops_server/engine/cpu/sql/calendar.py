"""The kernels for times: coarser units, the offsets of zones, and the parts of a date.

Dates are days since 1970 in the Gregorian calendar, and are right for any that seconds can count.
"""

from typing import Any

import numpy as np

from tensorops.data.dtypes import Array
from tensorops.features.sql.zones import CYCLE_SECONDS, CYCLE_START, FIRST_SECOND, SLOT_BITS
from tensorops_server.engine.cpu.jit import inline, multiply_high, u64
from tensorops_server.engine.cpu.native.scalar_loops import may_fail, of_blocks, of_values

# The calendar repeats after 400 years. Counting from a far such cycle keeps all numbers positive.
_CYCLES, _CYCLE_DAYS = 2**30, 146_097
_DAYS_BEFORE_1970 = _CYCLES * _CYCLE_DAYS + 719_468
_DAYS_FROM_MARCH_TO_JANUARY = 306


@of_values
def floor_divide(x: int, reciprocal: int, shift: int) -> Any:
    """Divides by multiplying, which is several times faster. A negative is inverted meanwhile."""
    signs = u64(x >> 63)
    return np.int64((multiply_high(u64(x) ^ signs, reciprocal) >> u64(shift)) ^ signs)


@of_blocks
def utc_offset(offsets: Array, seconds: Array, periods: Array, slots: Array) -> None:
    """`periods` has each one's end and its offset. `slots` tells where to start looking."""
    for i in range(u64(seconds.size)):
        second = max(seconds[i], FIRST_SECOND)
        if second >= CYCLE_START + CYCLE_SECONDS:
            second = CYCLE_START + (second - CYCLE_START) % CYCLE_SECONDS
        at = u64(slots[u64((second - FIRST_SECOND) >> SLOT_BITS)])
        at += u64(2 * (periods[at] <= second))  # Most slots have no second change.
        while periods[at] <= second:
            at += u64(2)
        offsets[i] = periods[at + u64(1)]


@of_values
def hour(seconds: int) -> Any:
    return u64(seconds % 86_400) // u64(3600)


@of_values
def minute(seconds: int) -> Any:
    return u64(seconds % 3600) // u64(60)


@inline
def _march_year(days: int) -> tuple[Any, Any]:
    """A year that starts in March has its leap day last. Gives it, and its day from 0."""
    quarter_days = u64(4) * (u64(days) + u64(_DAYS_BEFORE_1970)) + u64(3)
    century = quarter_days // u64(_CYCLE_DAYS)
    in_century = quarter_days % u64(_CYCLE_DAYS) | u64(3)
    years = np.int64(u64(100) * century + in_century // u64(1461)) - 400 * _CYCLES
    return years, np.int64(in_century % u64(1461) // u64(4))


@inline
def _months_since_march(day_from_march: int) -> Any:
    return np.int64(u64(5 * day_from_march + 2) // u64(153))


@of_values
def year(days: int) -> Any:
    years, day_from_march = _march_year(days)
    return years + (day_from_march >= _DAYS_FROM_MARCH_TO_JANUARY)


@of_values
def month(days: int) -> Any:
    months = _months_since_march(_march_year(days)[1])
    return months + 3 if months < 10 else months - 9


@of_values
def day(days: int) -> Any:
    day_from_march = _march_year(days)[1]
    return np.int64(u64(5 * day_from_march + 2) % u64(153) // u64(5)) + 1


@of_values
def dayofyear(days: int) -> Any:
    years, day_from_march = _march_year(days)
    is_leap = years & (3 if years % 100 else 15) == 0
    from_january = day_from_march - _DAYS_FROM_MARCH_TO_JANUARY
    return 1 + (from_january if from_january >= 0 else from_january + 365 + is_leap)


@of_values
def isodow(days: int) -> Any:
    return np.int64((u64(days) + u64(_DAYS_BEFORE_1970 + 2)) % u64(7)) + 1


@of_values
def week(days: int) -> Any:
    """An ISO week belongs to the year of its Thursday."""
    return u64(dayofyear(days + 4 - isodow(days)) + 6) // u64(7)


@may_fail
def midnight(days: int, start_of_day: int, time: int) -> tuple[int, bool]:
    return days, time != start_of_day
