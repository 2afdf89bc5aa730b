"""Every container is built from known values, and must give back exactly those or be refused."""

import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorops_server
from tensorops import Feature, InvalidArgumentError, InvalidTypeError, Pad, Ragged, Unique

ops = tensorops_server.embedded()
PARIS = ZoneInfo("Europe/Paris")
EARLY, LATE = datetime(1700, 1, 1), datetime(2200, 1, 1)
# By kind: its values, its Arrow type, and the dtype of the result.
KINDS = {
    "int64": (st.integers(2**60, 2**60 + 3) | st.integers(-(2**63), 2**63 - 1), pa.int64(), "i8"),
    "uint64": (st.integers(2**64 - 4, 2**64 - 1), pa.uint64(), "u8"),
    "int8": (st.integers(-128, 127), pa.int8(), "i1"),
    "float32": (st.floats(allow_nan=False, width=32), pa.float32(), "f4"),
    "bool": (st.booleans(), pa.bool_(), "?"),
    "string": (st.text("a用\0😀", max_size=15).map(lambda text: text + "."), pa.string(), "T"),
    "bytes": (st.binary(max_size=15).map(lambda data: data + b"\xff"), pa.binary(), "O"),
    "uuid": (st.integers(0, 2**128 - 1).map(lambda n: UUID(int=n)), pa.uuid(), "O"),
    "date": (st.dates(EARLY.date(), LATE.date()), pa.date32(), "M8[D]"),
    "timestamp": (st.datetimes(EARLY, LATE), pa.timestamp("us"), "M8[us]"),
    "duration": (st.timedeltas(timedelta(-9999), timedelta(9999)), pa.duration("us"), "m8[us]"),
}
NUMBERS = {"int64", "uint64", "int8", "float32", "bool"}
TIMES = {"date", "timestamp", "duration"}
UNTYPED = KINDS.keys() - {"int8", "float32"}
MASKED = {"int64": "Int64", "uint64": "UInt64", "int8": "Int8", "float32": "Float32"}
MASKED["bool"] = "boolean"


def arrow(cells, kind):
    if kind == "uuid":
        return pa.ExtensionArray.from_storage(
            pa.uuid(), pa.array([cell and cell.bytes for cell in cells], pa.binary(16))
        )
    return pa.array(cells, KINDS[kind][1])


def objects(cells, null=None):
    return np.array([null if cell is None else cell for cell in cells], object)


def masked(cells, kind):
    filler = next(cell for cell in cells if cell is not None)
    data = np.array([filler if cell is None else cell for cell in cells], KINDS[kind][2])
    return np.ma.array(data, mask=[cell is None for cell in cells])


def dictionary(cells, kind, null_inside=False):
    words = list(dict.fromkeys(c for c in reversed(cells) if null_inside or c is not None))
    indices = [words.index(cell) if cell in words else None for cell in cells]
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.uint8()), arrow(words, kind))


def runs(cells, kind):
    ends = [i + 1 for i, cell in enumerate(cells) if cells[i + 1 : i + 2] != [cell]]
    return pa.RunEndEncodedArray.from_arrays(ends, arrow([cells[end - 1] for end in ends], kind))


def sliced(build):
    return lambda cells, kind: build(cells[::-1] + cells * 2, kind).slice(len(cells), len(cells))


def chunked(build):
    return lambda cells, kind: pa.chunked_array(
        [build(cells[:1], kind), build(cells, kind)[:0], build(cells, kind)[1:]]
    )


def categorical(cells, kind):
    words = list(dict.fromkeys(cell for cell in cells if cell is not None))
    codes = [-1 if cell is None else words.index(cell) for cell in cells]
    dtype = object if kind == "string" else KINDS[kind][2]
    return pd.Categorical.from_codes(codes, pd.Index(np.array(words, dtype), dtype=dtype))


def nullable(cells, kind):
    data = masked(cells, kind)
    return type(pd.array([], MASKED[kind]))(data.data, data.mask)


class Capsule:
    """Known only by Arrow's protocol."""

    def __init__(self, array):
        self.__arrow_c_array__ = array.__arrow_c_array__


class Wrapper:
    def __init__(self, array, **declared):
        self._array = array
        vars(self).update(declared)

    def __array__(self, dtype=None, copy=None):
        return self._array


class Subclass(np.ndarray):
    pass


def in_pandas(name, build, kinds):
    return {
        f"pandas {name}": (build, kinds),
        f"pandas Series of {name}": (lambda *given: pd.Series(build(*given)), kinds),
        f"pandas Index of {name}": (lambda *given: pd.Index(build(*given)), kinds),
        f"pandas frame of {name}": (lambda *given: pd.DataFrame({"a": build(*given)}), kinds),
    }


ALL, STRINGS = set(KINDS), {"string", "bytes"}
LARGE = {"string": pa.large_string(), "bytes": pa.large_binary()}
VIEWS = {"string": pa.string_view(), "bytes": pa.binary_view()}
WITH_NULLS = {
    "list": (lambda cells, kind: cells, UNTYPED),
    "tuple with pd.NA": (lambda cells, kind: tuple(objects(cells, pd.NA)), UNTYPED),
    "list with NaT": (lambda cells, kind: list(objects(cells, pd.NaT)), TIMES),
    "list of NumPy scalars": (lambda *given: list(masked(*given)), ALL),
    "NumPy objects": (lambda cells, kind: objects(cells), UNTYPED),
    "NumPy masked": (masked, ALL),
    "NumPy masked, strided": (lambda cells, kind: masked(cells[::-1], kind)[::-1], ALL),
    "NumPy times": (lambda cells, kind: np.array(cells, KINDS[kind][2]), TIMES),
    "NumPy big-endian times": (
        lambda c, kind: np.array(c, KINDS[kind][2]).astype(f">{KINDS[kind][2]}"),
        TIMES,
    ),
    "NumPy strings": (lambda c, _: np.array(c, np.dtypes.StringDType(na_object=None)), {"string"}),
    "a wrapper of masked": (lambda *given: Wrapper(masked(*given)), ALL),
    "Arrow": (arrow, ALL),
    "Arrow slice": (sliced(arrow), ALL),
    "Arrow chunks": (chunked(arrow), ALL),
    "Arrow large": (lambda cells, kind: pa.array(cells, LARGE[kind]), STRINGS),
    "Arrow views": (sliced(lambda cells, kind: pa.array(cells, VIEWS[kind])), STRINGS),
    "Arrow date64": (lambda cells, kind: pa.array(cells, pa.date64()), {"date"}),
    "Arrow JSON": (
        lambda *given: pa.ExtensionArray.from_storage(pa.json_(), arrow(*given)),
        {"string"},
    ),
    "Arrow bool8": (
        lambda *given: pa.ExtensionArray.from_storage(pa.bool8(), arrow(*given).cast("int8")),
        {"bool"},
    ),
    "Arrow dictionary": (sliced(dictionary), ALL),
    "Arrow dictionaries": (chunked(dictionary), ALL),
    "Arrow dictionary with a null": (lambda *given: dictionary(*given, null_inside=True), ALL),
    "Arrow runs": (sliced(runs), ALL),
    "Arrow chunks of runs": (chunked(runs), ALL),
    "Arrow table": (lambda *given: pa.table({"a": arrow(*given)}), ALL),
    "Arrow batch": (lambda *given: pa.record_batch({"a": arrow(*given)}), ALL),
    "Arrow reader": (lambda *given: pa.table({"a": arrow(*given)}).to_reader(2), ALL),
    "Arrow capsule": (lambda *given: Capsule(arrow(*given)), ALL),
    **in_pandas("masked", nullable, NUMBERS),
    **in_pandas("categorical", categorical, ALL - {"date"}),
    **in_pandas("Arrow", lambda *given: pd.arrays.ArrowExtensionArray(arrow(*given)), ALL),
    **in_pandas("Python strings", lambda c, _: pd.array(c, "string[python]"), {"string"}),
    **in_pandas("Arrow strings", lambda c, _: pd.array(c, "string[pyarrow]"), {"string"}),
    **in_pandas("times", lambda c, kind: pd.array(np.array(c, KINDS[kind][2])), TIMES - {"date"}),
    "pandas str": (lambda cells, kind: pd.Series(cells, dtype="str"), {"string"}),
    "pandas objects": (lambda c, _: pd.Series(objects(c, np.nan), dtype=object), UNTYPED),
    "pandas sparse objects": (
        lambda c, _: pd.arrays.SparseArray(objects(c, np.nan), dtype=object),
        {"int64"},
    ),
    "Polars": (lambda *given: pl.from_arrow(arrow(*given)), ALL - {"uuid"}),
    "Polars frame": (lambda *given: pl.from_arrow(pa.table({"a": arrow(*given)})), ALL - {"uuid"}),
    "Polars categorical": (lambda cells, kind: pl.Series(cells, dtype=pl.Categorical), {"string"}),
    "Polars enum": (lambda c, _: pl.Series(c, dtype=pl.Enum(sorted(set(c) - {None}))), {"string"}),
}


def plain(cells, kind):
    return np.array(cells, KINDS[kind][2])


WITHOUT_NULLS = {
    "NumPy": (plain, ALL),
    "NumPy big-endian": (
        lambda *given: (x := plain(*given)).astype(x.dtype.newbyteorder()),
        NUMBERS,
    ),
    "NumPy fixed strings": (lambda cells, kind: np.array(cells), STRINGS),
    "NumPy subclass": (lambda *given: plain(*given).view(Subclass), NUMBERS),
    "a wrapper": (lambda *given: Wrapper(x := plain(*given), dtype=x.dtype, shape=x.shape), ALL),
    **in_pandas("NumPy", plain, NUMBERS),
    "pandas wrapped NumPy": (lambda *given: pd.arrays.NumpyExtensionArray(plain(*given)), NUMBERS),
    "pandas sparse": (lambda *given: pd.arrays.SparseArray(plain(*given)), NUMBERS),
    "torch": (lambda *given: torch.from_numpy(plain(*given)), NUMBERS),
    "torch strided": (lambda *given: torch.from_numpy(plain(*given).repeat(2))[::2], NUMBERS),
    "torch parameter": (
        lambda *given: torch.nn.Parameter(torch.from_numpy(plain(*given))),
        {"float32"},
    ),
}


def read_back(x):
    """The elements of `x` as unique saw them, and the dtype that it gave."""
    values, inverse = ops.unique(x, skip_nulls=True, return_inverse=True)
    if isinstance(values, torch.Tensor):
        values = values.numpy()
    if isinstance(inverse, Ragged):
        return pick(values.tolist(), inverse.values.tolist()), inverse.lod
    return pick(values.tolist(), inverse.tolist()), values.dtype


def pick(values, inverse):
    if isinstance(inverse, list):
        return [pick(values, each) for each in inverse]
    return None if inverse == -1 else values[inverse]


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=8)
@given(data=st.data())
def test_every_container_gives_back_its_values(kind, data):
    elements, _, dtype = KINDS[kind]
    known = data.draw(st.lists(elements, min_size=1, max_size=5))
    holed = data.draw(st.permutations(known * 2 + [None] * data.draw(st.integers(1, 3))))
    for containers, cells in ((WITH_NULLS, holed), (WITH_NULLS | WITHOUT_NULLS, known * 2)):
        for name, (build, kinds) in containers.items():
            if kind in kinds:
                assert read_back(build(cells, kind)) == (cells, np.dtype(dtype)), name


def list_views(rows, kind, large=False):
    """Stored backwards, with a gap after each row."""
    flat, starts = [], []
    for row in reversed(rows):
        starts.insert(0, len(flat))
        flat += [*(row or []), None]
    sizes = [1 if row is None else len(row) for row in rows]
    mask = pa.array([row is None for row in rows])
    layout = pa.LargeListViewArray if large else pa.ListViewArray
    return layout.from_arrays(starts, sizes, arrow(flat, kind), mask=mask)


def lists_over(build):
    """A null list keeps an element under it, as Arrow allows."""

    def lists(rows, kind):
        stored = [[None] if row is None else row for row in rows]
        offsets = np.cumsum([0, *map(len, stored)], dtype=np.int32)
        values = build([cell for row in stored for cell in row], kind)
        return pa.ListArray.from_arrays(offsets, values, mask=pa.array([r is None for r in rows]))

    return lists


RAGGED = {
    "lists": sliced(lists_over(arrow)),
    "chunks of lists": chunked(lists_over(arrow)),
    "lists of a dictionary": sliced(lists_over(dictionary)),
    "lists of runs": sliced(lists_over(runs)),
    "list views": sliced(list_views),
    "large list views": chunked(lambda *given: list_views(*given, large=True)),
    "a dictionary of lists": lambda rows, kind: pa.DictionaryArray.from_arrays(
        [None if row is None else at for at, row in enumerate(rows)], list_views(rows, kind)
    ),
    "runs of lists": lambda rows, kind: pa.RunEndEncodedArray.from_arrays(
        range(1, len(rows) + 1), lists_over(arrow)(rows, kind)
    ),
    "pandas": lambda rows, kind: pd.Series(rows, dtype=object),
}


@pytest.mark.parametrize("kind", ["int64", "string", "uuid", "date"])
@settings(max_examples=15)
@given(data=st.data())
def test_every_layout_of_lists_gives_back_its_sequences(kind, data):
    row = st.none() | st.lists(st.none() | KINDS[kind][0], max_size=3)
    rows = [*data.draw(st.lists(row, min_size=1, max_size=5)), [data.draw(KINDS[kind][0])]]
    expected = [cell for row in rows for cell in row or []], [[len(row or []) for row in rows]]
    for name, build in RAGGED.items():
        assert read_back(build(rows, kind)) == expected, name


@pytest.mark.parametrize(
    "x",
    [
        pa.array([[9, 9], [1, None], None, [2, 1]], pa.list_(pa.int64(), 2))[1:],
        pl.Series([[1, None], None, [2, 1]], dtype=pl.Array(pl.Int64, 2)),
        np.ma.masked_equal([[1, 0], [0, 0], [2, 1]], 0),
        list(np.ma.masked_equal([[1, 0], [0, 0], [2, 1]], 0)),
        [[1, None], [None, None], [2, 1]],
    ],
)
def test_a_matrix_keeps_its_shape_and_its_nulls(x):
    assert read_back(x) == ([[1, None], [None, None], [2, 1]], np.int64)


def test_a_permuted_tensor_column_keeps_its_nulls_in_place():
    kind = pa.fixed_shape_tensor(pa.int64(), [2, 3], permutation=[1, 0])
    storage = pa.array([[1, None, 3, 4, 5, 6]], kind.storage_type)
    x = pa.ExtensionArray.from_storage(kind, storage)
    assert read_back(x)[0] == [[[1, 4], [None, 5], [3, 6]]]


def test_what_duckdb_gives_is_read():
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
        db.sql("set arrow_lossless_conversion = true; set arrow_output_version = '1.4'")
        db.sql("set arrow_output_list_view = true; set produce_arrow_string_view = true")

        def column(cells, kind):
            return db.sql(f"select cast(x as {kind}) from (values {cells}) t(x)")

        id = UUID(int=2**127 + 5)
        assert read_back(column(f"('{id}'), (null)", "uuid"))[0] == [id, None]
        assert read_back(column("('[1]'), (null)", "json"))[0] == ["[1]", None]
        assert read_back(column("(true), (null)", "boolean"))[0] == [True, None]
        assert read_back(column("('b'), (null)", "enum('a', 'b')"))[0] == ["b", None]
        lists = column("([3, null]), (null), ([4])", "int[]")
        assert pa.types.is_list_view(pa.table(lists).schema.types[0])
        assert read_back(lists) == ([3, None, 4], [[2, 0, 1]])


NOON = datetime(2025, 3, 9, 12, tzinfo=PARIS)


@pytest.mark.parametrize(
    "x",
    [
        [NOON, None],
        pd.Series([NOON, None], dtype="datetime64[us, Europe/Paris]"),
        pd.DatetimeIndex([NOON, None]).as_unit("us"),
        pd.Series([NOON, None], dtype="datetime64[us, Europe/Paris]").astype("category"),
        list(pd.DatetimeIndex([NOON, None]).as_unit("us")),
        pl.Series([NOON, None]),
    ],
)
def test_a_timestamp_keeps_its_zone(x):
    assert ops.unique(x, skip_nulls=True).values.equals(pa.array([NOON]))


def test_times_of_several_units_or_zones_are_not_rounded():
    fine = pd.Timestamp("2025-03-09T12:00:00.000000001")
    values = ops.unique([fine, np.datetime64("2025-03"), date(2025, 3, 9)]).values
    assert (
        values.tolist() == np.array(["2025-03", "2025-03-09", fine.isoformat()], "M8[ns]").tolist()
    )
    assert ops.unique([NOON, NOON.astimezone(UTC)]).values.equals(pa.array([NOON.astimezone(UTC)]))
    with pytest.raises(InvalidTypeError, match=r"element 1 is not exactly a timestamp\[ns\]"):
        ops.unique([fine, date(9999, 1, 1)])


def test_a_nan_is_a_null_only_among_the_objects_or_strings_of_pandas():
    floats = [1.0, np.nan]
    for x in (floats, objects(floats), pd.Series(floats), pa.array(floats), pl.Series(floats)):
        assert ops.unique(x, skip_nulls=True).values.size == 2
    assert read_back(pd.Series(floats, dtype=object))[0] == [1.0, None]


def test_a_column_of_only_nulls_keeps_what_type_it_has():
    for x in (pd.array([None], "string[python]"), dictionary([None], "string")):
        assert read_back(x) == ([None], np.dtype("T"))
    for x in ([None], pa.nulls(1), pl.Series([None]), pd.Categorical([None])):
        assert read_back(x)[0] == [None]


def test_the_gaps_of_sparse_integers_are_nulls_and_not_floats():
    x = pd.arrays.SparseArray([2**60 + 1, 0], fill_value=0)
    x.fill_value = np.nan
    assert read_back(x) == ([2**60 + 1, None], np.int64)


@pytest.mark.parametrize(
    ("x", "says"),
    [
        ([1, "a", 3], "element 1 is a string, but element 0 is a number"),
        ([None, "a", b"a"], "element 2 is bytes, but element 1 is a string"),
        ([1, 2, True], "element 2 is a boolean"),
        ([NOON, datetime(2025, 1, 1)], "element 1 is not exactly"),
        ([np.timedelta64(1, "s"), 5], "mix"),
        ([Decimal("1.5")], r"Decimal.*decimal128"),
        ([pa.scalar(1)], "Int64Scalar"),
        (np.zeros(2, "M8"), "units"),
        (np.ma.zeros(2, "i4,f4"), "dtype"),
        (type("Masked", (np.ndarray,), {"mask": None})(2), "Masked, has a mask"),
        (Wrapper(np.zeros(2), dtype="Int64"), "Wrapper.*dtype 'Int64' into float64"),
        (Wrapper(np.zeros(2), shape=(1, 2)), "Wrapper.*shape"),
        (Wrapper(np.zeros(2), mask=np.ones(2, bool)), "Wrapper.*mask"),
        (pd.period_range("2025", periods=2, freq="M"), "period"),
        (pa.array(pd.Series(pd.period_range("2025", periods=2, freq="M"))), "period"),
        (pd.interval_range(0, 2), "interval"),
        (pd.MultiIndex.from_tuples([(1, 2)]), "MultiIndex"),
        (pl.Series([object()], dtype=pl.Object), "Object"),
        (pl.Series([2**100], dtype=pl.Int128), "Int128"),
        (pl.LazyFrame({"a": [1]}), "LazyFrame"),
        (pa.array([1], pa.time32("s")), "time32"),
        (pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())), "map"),
        (pa.UnionArray.from_sparse(pa.array([0], "int8"), [pa.array([1])]), "union"),
        (torch.eye(2).to_sparse(), "dense"),
        (torch.zeros(2, dtype=torch.float8_e5m2), "float8"),
        (Ragged([1, 2], [np.ma.masked_equal([2, 0], 0)]), "nulls"),
    ],
    ids=lambda each: each if isinstance(each, str) else type(each).__name__,
)
def test_what_cannot_be_read_exactly_is_refused_by_name(x, says):
    with pytest.raises(InvalidTypeError, match=says):
        ops.unique(x, skip_nulls=True)


@pytest.mark.parametrize("x", [[[1, 2], [3]], [[1], None], [np.ones(2), None]])
def test_lists_of_unequal_length_name_from_lists(x):
    with pytest.raises(InvalidArgumentError, match="from_lists"):
        ops.unique(x, skip_nulls=True)


def test_no_call_imports_pandas():
    program = """
import sys, numpy as np, pyarrow as pa, tensorops, tensorops_server, uuid
from tensorops.wire import codecs
from tensorops.wire.codecs.reading import Allowance, ReadOptions
from tensorops.sdk.inputs import to_tensor

ops = tensorops_server.embedded()
ids = pa.Array.from_buffers(pa.int64(), 2, [pa.py_buffer(b"\\1"), pa.py_buffer(np.arange(2))])
for x in (ids, ids.dictionary_encode(), ["b", None], np.array(["a"]), [b"a"], [uuid.uuid4()]):
    ops.unique(x, skip_nulls=True)
    for kind in codecs.MEDIA_TYPES:
        body = codecs.encode(kind, tensorops.Unique(), {"input": to_tensor(x)}).read()
        if kind not in (codecs.JSON, codecs.NPY, codecs.NPZ):
            codecs.BINARY_DECODERS[kind](np.frombuffer(body, "u1"), ReadOptions(), Allowance())
feature = tensorops.Feature("a", tensorops.Unique(skip_nulls=True))
ops.transform(pa.RecordBatch.from_arrays([ids], ["a"]), {"a": feature})
ops.hash_bucket([7], 8, scheme="tensorflow")
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_arrays_in_a_pandas_column_are_read_as_lists_are():
    matrices = pd.Series([np.array([[1, 2]]), np.array([[3, 4], [5, 6]])])
    assert ops.unique(matrices, return_inverse=True).inverse.lod == [[1, 2], [2, 2, 2]]
    values = ops.unique(pd.Series([np.array([1], "i4"), np.array([3, 4], "i8")])).values
    assert (values.dtype, values.tolist()) == (np.int64, [1, 3, 4])


def through(table, column, step):
    return ops.transform(table, {"f": Feature(column, step)})["f"]


@pytest.mark.parametrize("convert", [pa.table, lambda table: table.to_pandas(), pl.from_arrow])
def test_the_fields_of_a_struct_are_alike_in_every_library(convert):
    table = pa.table({"u": [{"id": "a", "clicks": [1, 2]}, {"id": "b", "clicks": [3, 4]}, None]})
    step = Unique(per_sequence=True)
    assert through(convert(table[:2]), "u.clicks", step).values.lod == [[2, 2]]
    assert through(convert(table), "u.clicks", Pad(length=1)).tolist() == [[1], [3], [0]]
    step = Unique(skip_nulls=True, return_inverse=True)
    assert through(convert(table), "u.id", step).inverse.tolist() == [0, 1, -1]
    assert through(convert(table[2:]), "u.id", step).inverse.tolist() == [-1]


def test_a_struct_that_a_join_left_out_is_null():
    users = pd.DataFrame({"k": [1], "u": [{"c": 7}]})
    joined = pd.DataFrame({"k": [1, 2]}).merge(users, how="left")
    found = through(joined, "u.c", Unique(skip_nulls=True, return_inverse=True))
    assert (found.values.tolist(), found.inverse.tolist()) == ([7], [0, -1])


def test_only_the_field_in_use_must_be_readable():
    schema = {"c": pl.Struct({"x": pl.Int128, "y": pl.Int64})}
    assert through(pl.DataFrame({"c": [{"x": 1, "y": 2}]}, schema), "c.y", Unique()).values == [2]
    with pytest.raises(InvalidArgumentError, match="no such column"):
        through(pd.DataFrame({"c": [1j]}), "c.y", Unique())
    with pytest.raises(InvalidArgumentError, match="no such column"):
        through({"c": [{}, None]}, "c.typo", Unique(skip_nulls=True))
