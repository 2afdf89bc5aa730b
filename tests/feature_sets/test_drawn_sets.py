"""Random feature sets: every path gives what a plain Python oracle does, or refuses as it does.

`DRAWN_SETS=1000` draws more of them.
"""

import os
import re
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import pytest
from pyarrow import parquet

import tensorops_server
from tensorops import Client, FeatureSet, Ragged, TensorOpsError, UniqueResult
from tensorops.ops import Transform
from tests.support.drawn_sets import FORMATS, DrawnSet
from tests.support.server import Server
from tests.support.set_oracle import EXPRESSIONS, Oracle, RefusedError

SEEDS = range(int(os.environ.get("DRAWN_SETS", "60")))
FIRST_WITH_TABLES = 2 * len(SEEDS) // 3

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # Remarks on the data are expected.


class Case(NamedTuple):
    drawn: DrawnSet
    fitted: FeatureSet | TensorOpsError


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("drawn")


@pytest.fixture(scope="module")
def cases(folder):
    """All are fitted first, each from one of the formats, so that one server can load them."""

    def fit(seed):
        drawn = DrawnSet(seed, joins=seed >= FIRST_WITH_TABLES)
        described = FeatureSet(**drawn.description)
        source = drawn.write(drawn.rows, folder / f"{seed}.{FORMATS[seed % len(FORMATS)]}")
        tables = drawn.write_tables(folder, FORMATS[seed // 2 % len(FORMATS)])
        try:
            output = folder / f"sets/s{seed}"
            return Case(drawn, tensorops_server.fit(source, described, output, tables=tables))
        except TensorOpsError as error:
            return Case(drawn, error)

    return [fit(seed) for seed in SEEDS]


@pytest.fixture(scope="module")
def calls(cases, folder):
    """By name, the ways to send rows and a context to a version."""
    embedded = tensorops_server.embedded(feature_sets=folder / "sets")
    with (
        Server(feature_sets=folder / "sets") as server,
        Client(server.http) as client,
        httpx.Client(base_url=server.http, timeout=60) as http,
    ):

        def of_table(caller):
            def call(drawn, version, rows, context, outputs=None):
                table = drawn.table(rows).select([*rows[0]])
                return _of_result(
                    caller.transform(table, version, context=context, outputs=outputs)
                )

            return call

        def of_embedded_rows(drawn, version, rows, context, outputs=None):
            rows = drawn.as_json(rows)
            return _of_result(embedded.transform(rows, version, context=context, outputs=outputs))

        def of_json(drawn, version, rows, context, outputs=None):
            body = {"rows": drawn.as_json(rows), "context": drawn.as_json([context])[0]}
            query = {"feature_set": version, **({"outputs": ",".join(outputs)} if outputs else {})}
            reply = http.post("/v1/transform", params=query, json=body)
            if reply.is_client_error:
                raise TensorOpsError(reply.json()["detail"])
            return _of_json(reply.raise_for_status().json())

        yield {
            "a table, embedded": of_table(embedded),
            "rows, embedded": of_embedded_rows,
            "a table, served": of_table(client),
            "JSON, served": of_json,
        }


def _lists(x):
    return [_lists(each) for each in x] if isinstance(x, Ragged) else x.tolist()


def _of_result(result):
    columns = {}
    for name, outputs in result.items():
        first, *lengths = outputs if isinstance(outputs, tuple | UniqueResult) else [outputs]
        columns |= {name: _lists(first)} | {f"{name}.lengths": _lists(each) for each in lengths}
    return columns


def _of_json(reply):
    columns = {}
    for name, x in reply.items():
        cells = x["data"] if x["dtype"] == "string" else np.array(x["data"], x["dtype"]).tolist()
        for lengths in reversed(x.get("lod", [])):
            cells = [cells[start:stop] for start, stop in pairwise(np.cumsum([0, *lengths]))]
        columns[name if name.endswith(".lengths") else name.partition(".")[0]] = cells
    return columns


def _sorted_out(results_of, rows):
    """The rows that are accepted, and a list of at most one other with its refusal's pattern."""
    accepted, refused = [], []
    for row in rows:
        try:
            results_of([row])
            accepted.append(row)
        except RefusedError as error:
            refused.append((row, "|".join(re.escape(f"['{n}']") for n in error.args)))
    return accepted, refused[:1]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_path_agrees_with_the_oracle(seed, cases, calls, tmp_path):
    drawn, fitted = cases[seed]
    oracle = Oracle(drawn.description, drawn.table_rows)
    if isinstance(fitted, TensorOpsError):
        assert re.search(r"(features|labels)\['f|derived\['d", str(fitted))
        with pytest.raises(RefusedError):
            oracle.fit(drawn.rows)
        return
    described = fitted.description()
    near = described["features"] | described.get("labels", {}) | described.get("derived", {})
    oracle.fit(drawn.rows, near=near)
    assert {**fitted.features, **fitted.labels} == Transform(features=oracle.features).features
    files = Path(fitted.folder).glob("*.parquet")
    vocabularies = {file.stem: parquet.read_table(file)["value"].to_pylist() for file in files}
    assert vocabularies == oracle.vocabularies

    accepted, refused = _sorted_out(oracle.columns, drawn.later)
    for format in FORMATS:
        source, output = tmp_path / f"later.{format}", tmp_path / f"of_{format}.parquet"
        if accepted:
            tensorops_server.transform(drawn.write(accepted, source), fitted, output)
            assert parquet.read_table(output).to_pydict() == oracle.columns(accepted), format
        for row, pattern in refused:
            with pytest.raises(TensorOpsError, match=pattern):
                tensorops_server.transform(drawn.write([*accepted, row], source), fitted, output)

    version = f"s{seed}/1"
    needed = oracle.inputs_of(drawn.outputs)
    narrow = [{name: row[name] for name in needed} for row in drawn.later]
    narrow, _ = _sorted_out(partial(oracle.reply, outputs=drawn.outputs), narrow)
    accepted, refused = _sorted_out(oracle.reply, drawn.later)
    context = {name: (accepted or drawn.later)[0][name] for name in drawn.shared}
    context = {} if context.keys() >= fitted.feature_inputs.keys() else context
    with_context, _ = _sorted_out(oracle.reply, [row | context for row in drawn.later])
    others = [{name: row[name] for name in row if name not in context} for row in with_context]
    for way, call in calls.items():
        for rows in filter(None, [accepted, accepted[:1]]):
            assert call(drawn, version, rows, {}) == oracle.reply(rows), way
        if with_context:
            assert call(drawn, version, others, context) == oracle.reply(with_context), way
        if narrow:
            expected = oracle.reply(narrow, drawn.outputs)
            assert call(drawn, version, narrow, {}, drawn.outputs) == expected, way
        for row, pattern in refused:
            with pytest.raises(TensorOpsError, match=pattern):
                call(drawn, version, [*accepted, row], {})


def test_the_drawn_sets_cover_every_step_and_are_mostly_fitted(cases):
    fitted = [each for _, each in cases if isinstance(each, FeatureSet)]
    chains = [[step.name for step in f.steps] for each in fitted for f in each.features.values()]
    assert len({name for chain in chains for name in chain}) == 15
    pairs = {pair for chain in chains for pair in pairwise(chain)}
    assert {("lookup", "pad"), ("join", "join"), ("split", "join")} <= pairs
    assert {name for each in fitted for name in each.tables} == {"by_number", "by_text"}
    assert {group.layout for each in fitted for group in each.groups.values()} == {
        "matrix",
        "jagged",
    }
    assert any(each.labels for each in fitted)
    dtypes = {group.dtype for each in fitted for group in each.groups.values()}
    assert dtypes == {None, "float32", "int32"}
    assert 0.75 * len(cases) < len(fitted) < len(cases)
    derived = [each for case in cases for each in Oracle(case.drawn.description).derived.values()]
    assert {each.get("form") for each in derived} == {None, *EXPRESSIONS}
