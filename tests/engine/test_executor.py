"""The graph and its executor: sizes, shared nodes, literals, row masks, and who is blamed."""

import math
from itertools import groupby

import numpy as np
import pyarrow as pa
import pytest

import tensorops_server
from tensorops import (
    Bucketize,
    Clip,
    Cross,
    Feature,
    FeatureSet,
    FillNull,
    HashBucket,
    InvalidArgumentError,
    InvalidTypeError,
    Join,
    Log,
    Lookup,
    Lower,
    MinHash,
    OneHot,
    Pad,
    SideTable,
    Split,
    Standardize,
    StripPunctuation,
    Unique,
)
from tensorops.data import buffers
from tensorops.data.tensor import Tensor
from tensorops.features.calls import Version
from tensorops.features.graph.functions import FUNCTIONS
from tensorops.features.graph.nodes import Graph
from tensorops.features.graph.types import Type
from tensorops.ops import Transform
from tensorops.wire.codecs import arrow
from tensorops.wire.codecs.reading import Allowance, ReadOptions
from tensorops_server.engine import cpu, devices
from tensorops_server.engine.cpu import sql
from tensorops_server.engine.cpu.native import runner, scalar_loops
from tensorops_server.engine.cpu.native.registers import WORDS
from tensorops_server.engine.programs.bound import Bound
from tensorops_server.engine.programs.code import Code
from tensorops_server.engine.programs.counting import Counts
from tensorops_server.engine.programs.outputs import Deliveries
from tensorops_server.engine.programs.program import Programs
from tensorops_server.engine.versions.folder import Folder
from tests.support.data_sets import write
from tests.support.server import VOCABULARIES

BACKEND = devices.create("cpu", "cpu", vocabularies=devices.load_vocabularies(VOCABULARIES))
JOINS = {"join", "join_text", "join_lists"}
BUCKET = HashBucket(mod_by=1000, scheme="sklearn", mask=True)
FEATURES = {
    "price": Feature(
        "small", FillNull(value=1), Clip(min=0), Log(offset=1), Standardize(mean=1, std=2)
    ),
    "half": Feature("half", FillNull(value=0.5), Clip(max=9)),
    "tier": Feature("half", Bucketize(boundaries=[-1, 0, 5], mask=True)),
    "filled": Feature("text", FillNull(value="é, a long text"), StripPunctuation(), Lower()),
    "the same": Feature("text", FillNull(value="é, a long text"), StripPunctuation(), Lower()),
    "letters": Feature(
        "text", Split(separator=""), BUCKET.model_copy(update={"return_signs": True})
    ),
    "words": Feature(
        "text", Split(), Lookup(vocabulary="item"), Pad(length=3, return_lengths=True)
    ),
    "pieces": Feature("text", Split(separator=", "), MinHash(num_perm=5)),
    "lists": Feature("lists", BUCKET, Unique(return_inverse=True, return_counts=True)),
    "hot": Feature("small", FillNull(value=1), Clip(min=0), OneHot(size=5, unknown_id=4)),
    "several hot": Feature("lists", BUCKET, OneHot(size=7, unknown_id=6)),
    "pair": Feature(["small", "text"], Cross(mod_by=99, scheme="spark_hash", mask=True)),
}


def table_of(draw, rows):
    def some(values):
        return [values[i] for i in draw.integers(len(values), size=rows)]

    # Texts that reach the bounds: a piece in every other byte, or nothing but nulls to fill.
    texts = [["a b c", "x"], ["a", None, "", "hat, sock", "é用!"], [None]][draw.integers(3)]
    return pa.table(
        {
            "small": pa.array(some([None, -3, 0, 100]), pa.int8()),
            "half": pa.array(np.array(some([math.nan, -2, 7.5]), np.float16)),
            "text": pa.array(some(texts), pa.string()),
            "lists": pa.array(some([None, [], ["a"], ["b", None, "a"]]), pa.list_(pa.string())),
        }
    )


def prepared(features, table):
    op = Transform(features=features)
    inputs = arrow.Batch(op, table, ReadOptions(), Allowance())
    programs = Programs(BACKEND, Counts(BACKEND.vocabularies))
    return programs.find(op, inputs, Allowance()).prepare(inputs, 2**32, Allowance())


def check_guard_bytes(code, batch, parts):
    """Run a node at a time, and see that it writes only in the buffers measured for it."""
    compiled, state, guard = code.compiled, batch.state, 256
    buffers, layouts = compiled.tables["buffers"], compiled.tables["layouts"]
    starts = state[WORDS * len(layouts) :][: len(buffers)]
    stops = starts + (state[buffers["word"]] + buffers["more"]) * buffers["width"]
    stops += np.isin(np.arange(len(buffers)), layouts["nulls"]) * (-stops % 8)  # Eight at a time.
    sizes = batch.output_bytes, batch.scratch_bytes, batch.space_bytes
    out, scratch, space = (np.full(size + guard, 0xA5, np.uint8) for size in sizes)
    first = 0
    for node, lines in groupby(compiled.lines, lambda line: line.node):
        divisible = [line.instruction.divisible for line in lines]
        expected = {True: out.copy(), False: scratch.copy()}
        count, stop = parts if all(divisible) else 1, first + len(divisible)
        for part in range(count):
            arguments = code._address, state, out, scratch, space, first, stop, part, count
            assert runner.run_part(*arguments) == (-1, -1)
        for layout in layouts[compiled.registers[node] :][: len(node.types)]:
            for at in {layout[name] for name in ("values", "text", "nulls", "lengths")} - {-1}:
                is_output, filled = bool(buffers[at]["task"] < 0), slice(starts[at], stops[at])
                assert stops[at] <= sizes[not is_output]
                expected[is_output][filled] = (out if is_output else scratch)[filled]
        assert np.array_equal(out, expected[True]), node.function.name
        assert np.array_equal(scratch, expected[False]), node.function.name
        assert (space[-guard:] == 0xA5).all(), node.function.name
        first = stop
    return {line.node.function.name for line in compiled.lines}


def compiled(graph_of, **columns):
    """`graph_of` is given a graph, its outputs to fill, and the inputs' nodes."""
    graph, wanted = Graph(), Deliveries()
    graph_of(graph, wanted, *(graph.input(name, Type.of(x.spec)) for name, x in columns.items()))
    code = Code(wanted, list(columns), list(columns), BACKEND)
    return code, code.measure(columns)


def with_context(context, rows):
    features = {"text": Feature("text"), "lists": Feature("lists", FillNull(value="b"))}
    features["padded"] = Feature("lists", BUCKET, Pad(length=3, return_lengths=True))
    described = FeatureSet(inputs={"text": "string", "lists": "list<string>"}, features=features)
    op, allowance = Version.of("", described), Allowance()
    columns = op.typed.convert_rows([{}] * rows, context, context, allowance)
    inputs = op.typed.batch(columns, allowance)
    programs = Programs(BACKEND, Counts(BACKEND.vocabularies, described))
    return programs.find(op, inputs, allowance).prepare(inputs, 2**32, allowance)


def column(values, dtype, lod=()):
    nulls = np.array([each is None for each in values])
    x = Tensor.from_numpy(np.array([each or 0 for each in values], dtype))
    return x.with_nulls(nulls).with_lod([np.array(level) for level in lod])


@pytest.mark.parametrize("seed", range(12))
def test_no_kernel_writes_outside_the_room_that_its_function_declares(seed):
    draw = np.random.default_rng(seed)
    job = prepared(FEATURES, table_of(draw, int(draw.choice([1, 7, 64, 1025, 2100]))))
    assert not job.planned
    seen = check_guard_bytes(job.program.code, job.measured, parts=1 + seed % 3)

    def others(graph, wanted, x, lists, text):
        marked = graph.call("mark_nulls", [text], [text.type], ("", "a"))
        counted = graph.call("count_pieces", [marked], [Type("int64")], Split())
        wanted.add_matrix("matrix", [x, counted, x])
        wanted.add_jagged("jagged", [lists, x, counted])

    text = Tensor.from_numpy(np.array(["a", "b c", ""]))
    x, lists = column([1, 2, 3], "i8"), column([4, 5], "i8", [[0, 2, 0]])
    seen |= check_guard_bytes(*compiled(others, x=x, lists=lists, text=text), parts=1)
    job = prepared({"f": Feature("x", Log())}, pa.table({"x": [1.0] * 9}))
    seen |= check_guard_bytes(job.program.code, job.measured, parts=2)
    context = {"text": "é b", "lists": ["a", None]}
    job = with_context(context, int(draw.integers(1, 70)))
    seen |= check_guard_bytes(job.program.code, job.measured, parts=1)
    for_steps = {name for name, function in FUNCTIONS.items() if not function.for_sql}
    assert seen == for_steps - {"input", "constant", "row_count", *JOINS}


def test_no_join_writes_outside_its_room(tmp_path):
    cells = {
        "int8": [1, None],
        "float32": [1, 2],
        "int64": [None, 2],
        "string": ["the longest", None],
        "list<int16>": [[1, None, 3], []],
        "list<string>": [["the", None, "longest"], ["a"]],
        "list<float64, 2>": [[1, 2], [3, 4]],
    }
    described = FeatureSet(
        tables={"t": SideTable("key", {"key": "int64"} | {kind: kind for kind in cells})},
        features={
            kind: Feature(
                "key", Join(table="t", column=kind), FillNull(value="" if "string" in kind else 0)
            )
            for kind in cells
        },
    )
    source = write({"key": [1]}, tmp_path / "in.parquet")
    tensorops_server.fit(source, described, tmp_path / "s", tables={"t": {"key": [1, 2]} | cells})
    (folder := Folder(tmp_path, 2**30)).scan()
    fitted, held = folder.versions["s/1"]
    op, programs = Version.of("s/1", fitted), Programs(BACKEND.having(held))
    for parts, keys in enumerate(([1], [1] * 1025, [2, None, 7, 1] * 9), 1):
        inputs = arrow.Batch(op, pa.table({"key": keys}), ReadOptions(), Allowance())
        job = programs.find(op, inputs, Allowance()).prepare(inputs, 2**32, Allowance())
        assert not job.planned
        assert check_guard_bytes(job.program.code, job.measured, parts) > JOINS
    assert [node.function.name for node in job.program.code.compiled.registers].count("lookup") == 1


def test_each_function_has_a_kernel():
    for name, function in FUNCTIONS.items():
        column_kernels = sql.COLUMN_KERNELS if function.for_sql else cpu.COLUMN_KERNELS
        kernels = scalar_loops._forms if function.signatures else column_kernels
        assert name in kernels or name in ("input", "constant", "row_count", "lookup", *JOINS)


def test_groups_are_written_in_place_also_where_a_member_is_below_its_bound():
    def groups(graph, wanted, x, text):
        pieces = graph.call("split", [text], [Type("string", is_list=True)], Split())
        ids = graph.call(
            "lookup", [pieces], [Type("int64", is_list=True)], Lookup(vocabulary="item")
        )
        wanted.add_jagged("jagged", [ids, x, ids])
        wanted.add_matrix("matrix", [x, x])

    text = Tensor.from_numpy(np.array(["hat unheard-of", ""]))
    code, batch = compiled(groups, x=column([7, 8], "i8"), text=text)
    out = code.run(batch)
    assert out["jagged"].data.tolist() == [2, 1, 7, 8, 2, 1]
    assert out["jagged"].lod[0].tolist() == [2, 0, 1, 1, 2, 0]
    assert out["matrix"].data.tolist() == [[7, 7], [8, 8]]


def test_equal_nodes_run_once_and_their_outputs_share_no_memory():
    start = (FillNull(value=0), Log(offset=1))
    features = {name: Feature("x", *start) for name in "ab"}
    features["c"] = Feature("x", *start, Standardize(mean=0, std=2))
    job = prepared(features, pa.table({"x": [0.0, None, math.e - 1]}))
    names = [line.node.function.name for line in job.program.code.compiled.lines]
    assert [names.count(each) for each in ("fill_null", "log", "standardize")] == [1, 1, 1]
    a, b, c = (x.data for x in job.run().values())
    assert (a.tolist(), b.tolist(), c.tolist()) == ([0, 0, 1], [0, 0, 1], [0, 0, 0.5])
    assert not np.shares_memory(a, b)


def test_a_repeated_context_has_no_nulls_whatever_its_memory_held(monkeypatch):
    monkeypatch.setattr(buffers, "empty", lambda count, dtype: np.full(count, 0xFF, dtype))
    graph, wanted = Graph(), Deliveries()
    x = graph.input("x", Type("int64"), is_shared=True)
    wanted.add("y", graph.in_every_row(x), with_nulls=True)
    code, context = Code(wanted, ["x"], ["x"], BACKEND), {"x": column([7], "i8")}
    inputs = Bound({"x": ("int64", False)}, np.zeros((1, WORDS), np.int64), None, 3, context)
    y = code.run(code.measure(inputs))["y"]
    assert (y.data.tolist(), y.nulls) == ([7, 7, 7], None)


@pytest.mark.parametrize("rows", [3, 3000])
def test_any_operand_may_be_a_column_or_a_literal(rows):
    def scaled(graph, wanted, mean, std):
        ten = graph.constant(np.array([10], np.int16), "int16")
        wanted.add("y", graph.scalar("standardize", ten, mean, std), with_nulls=True)

    means, stds = (
        column([2, None, 4] * (rows // 3), "u1"),
        column([4, 1, math.nan] * (rows // 3), "f4"),
    )
    code, batch = compiled(scaled, mean=means, std=stds)
    (y,) = code.run(batch).values()
    assert y.nulls.tolist() == [False, True, True] * (rows // 3)
    assert set(y.data[::3]) == {2}
    assert code.measure({"mean": means, "std": column([1], "f4")}) is None
    with pytest.raises(InvalidTypeError, match="takes float64 float64 float64 -> float32, but is"):
        compiled(scaled, mean=means, std=Tensor.from_numpy(np.array(["a"])))


def test_a_fault_counts_only_in_the_rows_that_the_mask_selects():
    def masked(graph, wanted, x, mask):
        zero = graph.constant(np.zeros(1), "float64")
        wanted.add("y", graph.scalar("log", x, zero, mask=mask))

    x = column([1] * 2000 + [-1, 0, 1, -5], "f8")
    code, batch = compiled(
        masked, x=x, mask=column([True] * 2000 + [False, None, True, False], "?")
    )
    assert code.run(batch)["y"].data[2002] == 0
    batch = code.measure({"x": x, "mask": column([True] * 2000 + [False, None, True, True], "?")})
    with pytest.raises(InvalidArgumentError, match="element 2003 plus the offset"):
        code.run(batch)


@pytest.mark.parametrize("rows", [5, 3_000_000])
def test_an_error_names_the_first_feature_its_step_and_the_element(rows):
    good, bad = np.ones(rows), np.ones(rows)
    bad[[rows // 2 + 1, -1]] = -7
    features = {"a": Feature("good", Clip(min=0)), "b": Feature("bad", Clip(max=1), Log())}
    features["c"] = Feature("bad", Log(offset=2))
    with pytest.raises(InvalidArgumentError) as refusal:
        tensorops_server.embedded().transform(pa.table({"good": good, "bad": bad}), features)
    assert str(refusal.value).startswith(
        f"transform: features['b']: steps[1]: log: element {rows // 2 + 1} plus the offset"
    )


def test_cores_that_share_a_long_column_give_what_one_gives():
    table = table_of(np.random.default_rng(1), 500)
    features = {"f": Feature("text", Lower(), BUCKET), "g": Feature("lists", BUCKET, Pad(length=2))}
    for name in features:
        short, long = (
            prepared({name: features[name]}, each)
            for each in (table, table.take(np.arange(600_000) % 500))
        )
        assert not long.planned
        assert (long.measured.lanes == 0) == (cpu.pool.lanes(2**30) > 1)
        (expected,), (found,) = short.run().values(), long.run().values()
        assert np.array_equal(found.data, np.concatenate([expected.data] * 1200))
