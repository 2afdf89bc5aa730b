"""Any value as any type: the table never raises, and a column agrees with its values alone."""

import datetime as dt
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from tensorops import Input, TensorOpsError
from tensorops.features.conversion.converter import Converter

TEXTS = ["7", " 7.0", "-0", "300", "1e39", "inf", "nan", "0x10", "yes", "1.005", "", "é", "[1, 2]"]
TEXTS += ["[1]", "2024-03-05", "9999-12-31 23:59:59.5", "2024-03-05T10:00:00Z", "PT1S", "a" * 32]
TEXTS += ["1e999999999999999999999", "9" * 5000, "0001-01-01T00:00:00+01:00"]
TEXTS += ["0000-01-01", "-nan(ind)"]
COLUMNS = [
    pa.array(TEXTS),
    pa.array([b"7", b"\xff", bytes(16)]),
    pa.array([True, False]),
    pa.array([0, 1, -1, 300, 2**63 - 1, -(2**63)]),
    pa.array([1, 2**64 - 1], pa.uint64()),
    pa.array([1.0, -0.0, 1.5, 1e300, float("inf"), float("nan"), 2.0**60]),
    pa.array([1.0, 0.5, 2.0**24], pa.float32()),
    pa.array([Decimal("1.00"), Decimal("1.50"), Decimal(10**30)]),
    pa.array([dt.date(1, 1, 1), dt.date(2024, 3, 5)]),
    pa.array([dt.datetime(1969, 12, 31, 23, 59, 59, 5), dt.datetime(9999, 1, 1)]),
    pa.array([dt.datetime(2024, 3, 5, tzinfo=dt.UTC)]),
    pa.array([dt.timedelta(seconds=1), dt.timedelta(microseconds=1)]),
    pa.array([UUID(int=1).bytes], pa.uuid()),
    pa.array([[1, 2], [], [300, None, 1]]),
    pa.array([[[1]], []]),
]
TYPES = ["bool", "int8", "uint64", "int64", "float16", "float32", "float64", "decimal[6,2]"]
TYPES += ["decimal[50,0]", "string", "binary", "uuid", "date32", "timestamp[s]", "timestamp[ns]"]
TYPES += ["timestamp[us,UTC]", "duration[s]", "list<int8>", "list<int8, 2>", "list<list<string>>"]
INPUTS = [Input(name, invalid="null", null_values=[300, "2024-03-05"]) for name in TYPES]
INPUTS += [Input("timestamp[ns]", format=each, invalid="null") for each in ("epoch_ms", "%Y")]


@pytest.mark.parametrize("declared", INPUTS, ids=lambda each: f"{each.type} {each.format}")
def test_a_value_does_not_depend_on_its_neighbours_or_its_container(declared):
    converter = Converter.of(declared, [""])
    for column in COLUMNS:
        column = pa.concat_arrays([column, pa.nulls(1, column.type)])
        whole = converter.from_arrow(column)
        whole.values.validate(full=True)
        assert whole.values.type == declared.arrow_type
        alone = [converter.from_arrow(column.slice(row, 1)) for row in range(len(column))]
        assert whole.values.to_string(window=99) == pa.concat_arrays(
            [each.values for each in alone]
        ).to_string(window=99)
        assert whole.invalid == sum(each.invalid for each in alone)
        if column.type != pa.float32():
            cells = converter.from_cells(column.to_pylist())
            assert (cells.values.to_string(window=99), cells.invalid) == (
                whole.values.to_string(window=99),
                whole.invalid,
            ), column


@pytest.mark.parametrize("name", ["date32", "list<date32>", "string"])
def test_a_time_that_python_cannot_hold_is_refused_like_any_other(name):
    for zone in ("UTC", "No/Where"):
        with pytest.raises(TensorOpsError, match=r"^row 0: .* cannot be read as"):
            Converter.of(Input(name), []).from_arrow(pa.array([2**62], pa.timestamp("s", zone)))


def test_a_time_past_the_range_of_nanoseconds_is_told_the_range():
    with pytest.raises(TensorOpsError, match="from 1678 to 2261"):
        Converter(pa.timestamp("ns")).from_cells(["9999-12-31"])


def test_an_empty_list_is_the_null_of_a_fixed_size():
    converter = Converter.of(Input("list<int8, 2>"), [""])
    assert converter.from_cells([[], [1, 2], ""]).values.to_pylist() == [None, [1, 2], None]


def test_a_refusal_in_a_list_names_the_row():
    with pytest.raises(TensorOpsError, match=r"^row 3: 300 cannot be read as int8"):
        Converter(pa.list_(pa.int8())).from_cells([[1, 2], None, [], [300]])
    with pytest.raises(TensorOpsError, match=r"^row 1: a list of length 1 cannot .* of 2 values"):
        Converter(pa.list_(pa.int8(), 2)).from_cells([[1, 2], [3]])
