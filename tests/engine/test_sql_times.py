"""The kernels for times, against Python's calendar, zoneinfo and DuckDB."""

import json
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from tensorops import InvalidArgumentError, InvalidTypeError
from tensorops.features.sql import zones
from tests.support.expressions import column, evaluate

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
CYCLE = 146_097 * 86_400
PARTS = {
    "year": lambda t: t.year,
    "month": lambda t: t.month,
    "day": lambda t: t.day,
    "hour": lambda t: t.hour,
    "minute": lambda t: t.minute,
    "isodow": lambda t: t.isoweekday(),
    "dayofyear": lambda t: t.timetuple().tm_yday,
    "week": lambda t: t.isocalendar().week,
}
ZONES = [
    "America/Chicago",
    "Australia/Lord_Howe",  # It moves by half an hour, and its summer spans the new year.
    "Africa/Casablanca",  # It follows the moon, and so has no rule.
    "America/Nuuk",  # Its rule names a negative hour.
    "Pacific/Apia",  # It skipped a day.
    "Asia/Kolkata",
]


def moment(second, zone=UTC):
    return (EPOCH + timedelta(seconds=second)).astimezone(zone)


@pytest.mark.parametrize("part", PARTS)
def test_the_parts_of_any_year(part):
    new_years = [
        date(year, 1, 1).toordinal() - 719_163 + days
        for year in range(1600, 2001)
        for days in (-4, -3, -1, 0, 2, 3, 58, 59, 60)
    ]
    seconds = np.random.default_rng(1).integers(-62 * 10**9, 253 * 10**9, 2000).tolist()
    seconds += [86_400 * each - before for each in new_years for before in (0, 1)]
    expected = [PARTS[part](moment(each)) for each in seconds]
    for unit, ticks in (("s", 1), ("us", 10**6)):
        last_ticks = column([ticks * each + ticks - 1 for each in seconds], f"timestamp[{unit}]")
        assert evaluate(f"{part}(t)", t=last_ticks) == expected
    for cycles in (-730_000_000, 730_000_000):
        far = column([each + cycles * CYCLE for each in seconds], "timestamp[s]")
        years = 400 * cycles * (part == "year")
        assert evaluate(f"{part}(t)", t=far) == [each + years for each in expected]
    midnights = [PARTS[part](moment(86_400 * each)) for each in new_years]
    assert evaluate(f"{part}(t)", t=column(new_years, "date")) == midnights


@pytest.mark.parametrize("name", ZONES)
def test_a_stored_zone_is_right_around_its_changes_in_any_year(name):
    zone, stored = ZoneInfo(name), json.loads(json.dumps({name: zones.read(name)}))
    assert len(json.dumps(stored)) < 8000
    changes = zones.lookup(stored[name]).periods[:-2:2].tolist()
    seconds = np.random.default_rng(2).integers(-62 * 10**9, 253 * 10**9, 2000).tolist()
    seconds += [each + by for each in changes for by in (-1, 0, 10 * CYCLE - 1, 10 * CYCLE)]
    offsets = [int(moment(each, zone).utcoffset().total_seconds()) for each in seconds]
    instants = column([1000 * each for each in seconds], "timestamp[ms,UTC]")
    walls = evaluate(f"t AT TIME ZONE '{name}'", stored, t=instants)
    assert walls == [1000 * (each + offset) for each, offset in zip(seconds, offsets, strict=True)]
    hours = evaluate("hour(t)", stored, t=column(seconds, f"timestamp[s,{name}]"))
    assert hours == [moment(each, zone).hour for each in seconds]

    # A wall time that occurs twice is the later, and a skipped one has the offset before.
    walls = [each // 1000 + by for each in walls for by in (-1, 0, 1)]
    expected = [
        max(moment(each).replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
        for each in walls
    ]
    assert evaluate(f"t AT TIME ZONE '{name}'", stored, t=column(walls, "timestamp[s]")) == expected


def test_the_stored_offsets_count_and_not_those_of_tzdata():
    stored = {"Asia/Tokyo": {"instants": [100], "offsets": [3600, 7200], "last_year": [2000]}}
    t = column([99, 100, None], "timestamp[s,Asia/Tokyo]")
    assert evaluate("hour(t)", stored, t=t) == [1, 2, None]
    assert evaluate("minute(t)", t=column([0], "timestamp[s,-03:15]")) == [45]


@pytest.mark.parametrize("zone", [None, "America/Chicago", "Asia/Kolkata"])
def test_differences_agree_with_duckdb_and_epochs_are_rounded_once(zone):
    draw = np.random.default_rng(3)
    # The second is an hour before a change of Chicago's clocks.
    starts = draw.choice([0, 1_710_054_000], 600) * 10**6 + draw.integers(-(10**10), 10**10, 600)
    ends = starts + draw.integers(-1000, 1000, 600) * 10 ** draw.integers(3, 13, 600)
    kind, dtype = pa.timestamp("us", zone), f"timestamp[us,{zone}]" if zone else "timestamp[us]"
    connection = duckdb.connect()
    connection.execute(f"SET TimeZone = '{zone or 'UTC'}'")
    rows = connection.from_arrow(pa.table({"a": pa.array(starts, kind), "b": pa.array(ends, kind)}))
    parts = "year", "quarter", "month", "week", "day", "hour", "minute", "second"
    for sql in [f"date_diff('{part}', a, b)" for part in parts]:
        expected = [x for (x,) in rows.project(sql).fetchall()]
        assert evaluate(sql, a=column(starts, dtype), b=column(ends, dtype)) == expected, sql
    assert evaluate("epoch(a)", a=column(starts, dtype)) == [int(x) / 10**6 for x in starts]


def test_times_of_different_units_and_zones_go_together():
    d, t = column([1, 1, None], "date"), column([86_400_000, 86_399_999, 5], "timestamp[ms]")
    assert evaluate("d = t", d=d, t=t) == [True, False, None]
    assert evaluate("greatest(d, t)", d=d, t=t) == [86_400_000, 86_400_000, 5]
    assert evaluate("date_diff('days', t, d)", d=d, t=t) == [0, 1, None]
    assert evaluate("TRY_CAST(t AS DATE)", t=t) == [1, None, None]
    assert evaluate("CAST(d AS TIMESTAMP)", d=d) == [86_400 * 10**6] * 2 + [None]
    tokyo, lima = (column([0], f"timestamp[s,{zone}]") for zone in ("Asia/Tokyo", "America/Lima"))
    assert evaluate("a = b AND date_diff('day', a, b) = 0", a=tokyo, b=lima) == [True]


@pytest.mark.parametrize(
    ("sql", "error", "message"),
    [
        ("naive < zoned", InvalidTypeError, "only one has a zone; use AT TIME ZONE"),
        ("naive AT TIME ZONE 'America/Chigago'", InvalidArgumentError, "mean 'America/Chicago'"),
        ("naive AT TIME ZONE '../..'", InvalidArgumentError, "is not known"),
        ("date_diff('moon', naive, naive)", InvalidArgumentError, "one of year, quarter"),
        (
            "CAST(naive AS DATE)",
            InvalidArgumentError,
            "element 1 cannot be cast, since it is no mid",
        ),
        ("hour(zoned)", InvalidArgumentError, "element 1 overflows int64"),
    ],
)
def test_mistakes_with_times_are_refused(sql, error, message):
    naive, zoned = column([0, 1], "timestamp[s]"), column([0, 2**63 - 1], "timestamp[s,+01:00]")
    with pytest.raises(error, match=message):
        evaluate(sql, naive=naive, zoned=zoned)


def test_a_server_does_not_compile_the_kernels_of_sql_as_it_starts():
    modules = "import sys, tensorops_server.server.process.worker; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", modules], text=True).split()
    assert "tensorops_server.engine.cpu.sql" not in loaded
    assert "tensorops_server.engine.programs.program" in loaded
