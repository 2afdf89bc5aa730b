"""A context is sent, computed and counted once, and gives what it would give in every row."""

import datetime as dt
import json

import httpx
import pyarrow as pa
import pytest
from pyarrow import parquet

import tensorops_server
from tensorops import (
    Client,
    Cross,
    Feature,
    FeatureSet,
    Hash,
    Input,
    Lookup,
    Lower,
    Pad,
    Ragged,
    Split,
    TooLargeError,
    Unique,
    UniqueResult,
)
from tests.support import formats
from tests.support.server import Server

SEEN = Lookup(vocabulary="seen")
INPUTS = {
    "item": "int64",
    "history": "list<int64>",
    "tags": "string",
    "day": Input("date32", format="%d/%m/%Y"),
}
COMPILED = {
    "item": Feature("item"),
    "history": Feature("history", SEEN),
    "recent": Feature("history", SEEN, Pad(length=3, keep="last", return_lengths=True)),
    "tags": Feature("tags", Lower(), Split()),
    "pair": Feature(["item", "day"], Cross(mod_by=99, scheme="spark_hash")),
    "distinct": Feature("tags", Split(), Lookup(vocabulary="tag"), Unique(return_counts=True)),
}
ALONG_AXES = {
    "item": Feature("item"),
    "history": Feature("history", SEEN, Unique(per_sequence=True, return_counts=True)),
    "hashed": Feature("tags", Lookup(vocabulary="tag"), Hash()),
    "pair": Feature(["item", "day"], Cross(mod_by=99, scheme="spark_hash"), Hash()),
}
ROWS = [{"item": n} for n in range(200)]
CONTEXT = {"history": [*range(500)], "tags": "A é b", "day": "05/03/2024"}


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    data, folder = tmp_path_factory.mktemp("data") / "a.parquet", tmp_path_factory.mktemp("sets")
    parquet.write_table(pa.Table.from_pylist([ROWS[0] | CONTEXT]), data)
    for name, features in (("compiled", COMPILED), ("axes", ALONG_AXES)):
        tensorops_server.fit(data, FeatureSet(inputs=INPUTS, features=features), folder / name)
    return folder


@pytest.fixture(scope="module")
def served(sets):
    with Server(feature_sets=sets, memory_budget="256MiB") as server:
        yield server


def listed(out):
    if isinstance(out, dict):
        return {name: listed(each) for name, each in out.items()}
    if isinstance(out, UniqueResult):
        return listed((out.values, out.counts))
    if isinstance(out, Ragged):
        return out.values.tolist(), out.lod
    return [listed(each) for each in out] if isinstance(out, tuple) else out is None or out.tolist()


@pytest.mark.parametrize("count", [0, 1, 200])
@pytest.mark.parametrize("version", ["compiled/1", "axes/1"])
def test_the_result_is_that_of_rows_that_have_it(sets, served, version, count):
    embedded, rows = tensorops_server.embedded(feature_sets=sets), ROWS[:count]
    expected = listed(embedded.transform([row | CONTEXT for row in rows], version))
    typed = CONTEXT | {"day": dt.date(2024, 3, 5)}
    with Client(served.http) as rest, Client(served.grpc) as over_grpc:
        for ops in (embedded, rest, over_grpc):
            for table in (rows, pa.table({"item": pa.array(range(count), pa.int64())})):
                assert listed(ops.transform(table, version, context=typed)) == expected
    bodies = {"rows": rows, "context": CONTEXT}, {"rows": [row | CONTEXT for row in rows]}
    once, in_rows = (
        httpx.post(
            f"{served.http}/v1/transform?feature_set={version}", json=each
        ).raise_for_status()
        for each in bodies
    )
    assert once.text == in_rows.text


@pytest.mark.parametrize("version", ["compiled/1", "axes/1"])
@pytest.mark.parametrize("way", ["rest", "grpc", "json rows", "json columns", "arrow"])
def test_it_is_sent_and_counted_once(served, version, way):
    def totals():
        lookups = served.metric("lookups_total", vocabulary=f"{version}/seen", feature="history")
        return lookups, served.metric("received_bytes_total", op="transform")

    before, table = totals(), pa.Table.from_pylist(ROWS)
    marked = table.replace_schema_metadata({"tensorops.context": json.dumps(CONTEXT)})
    requests = {
        "json rows": {"json": {"rows": ROWS, "context": CONTEXT}},
        "json columns": {"json": {"input": table.to_pydict(), "context": CONTEXT}},
        "arrow": {"content": formats.ipc(marked), "headers": {"accept": "application/json"}},
    }
    if way in requests:
        url = f"{served.http}/v1/transform?feature_set={version}"
        httpx.post(url, **requests[way]).raise_for_status()
    else:
        with Client(served.url(way)) as ops:
            ops.transform(ROWS, version, context=CONTEXT)
    lookups, received = (after - each for after, each in zip(totals(), before, strict=True))
    assert lookups == 500
    assert 1000 < received < 10_000


def test_rows_may_be_empty_where_the_context_has_every_input(served):
    body = {"feature_set": "compiled/1", "rows": [{}] * 2, "context": CONTEXT | {"item": 7}}
    out = httpx.post(f"{served.http}/v1/transform", json=body).json()
    assert (out["item.output"]["data"], out["recent.lengths"]["data"]) == ([7, 7], [3, 3])


@pytest.mark.parametrize("version", ["compiled/1", "axes/1"])
@pytest.mark.parametrize("count", [10**6, 2**31 - 1])
def test_a_reply_past_the_budget_is_refused_before_it_is_built(served, version, count):
    cells = CONTEXT | {"item": 7}
    columns = {k: pa.RunEndEncodedArray.from_arrays([count], [v]) for k, v in cells.items()}
    before = served.memory()
    url = f"{served.http}/v1/transform?feature_set={version}"
    reply = httpx.post(url, content=formats.ipc(pa.table(columns)))
    assert (reply.status_code, reply.json()["code"]) == (413, TooLargeError.code)
    assert served.memory() - before < 64 << 20
