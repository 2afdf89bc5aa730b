"""Whole feature sets and their rows, drawn from a seed, and written as each kind of file.

A step is drawn among those that take what the steps before it give. Nothing here knows whether a
row will be refused: the oracle in `set_oracle` tells that.
"""

import copy
import csv
import datetime
import json
import random
from dataclasses import dataclass, replace

import pyarrow as pa
from pyarrow import parquet

from tests.support.set_oracle import (
    AGGREGATES,
    NUMBERING,
    REARRANGING,
    dtype_after,
    dtype_of,
    element_type,
    type_name,
)

FORMATS = ("parquet", "csv", "jsonl")
_INTEGERS, _FLOATS = ("int32", "int64"), ("float32", "float64")
_TYPES = (*_INTEGERS, *_FLOATS, "string", "string", "date32")
_TYPES += ("list<int64>", "list<string>", "list<float32>")
_INVALID = "oops"
_WORDS = ("hat", "Hat", "it's", "sock", "São", "a,b", 'a"b', "NA", "?", "", "cap", "Tie!", "北")


@dataclass
class _Flow:
    """What the steps so far give."""

    dtype: str
    depth: int
    may_be_null: bool = True
    is_padded: bool = False
    has_ids: bool = False
    """Whether a lookup came before, after which a shared vocabulary might be fitted on itself."""
    counts_ids: bool = False
    """Whether it is known how many ids there are, as a one-hot needs."""


class DrawnSet:
    """`description` is the set in JSON. It is fitted on `rows`, and `later` has unknown values."""

    def __init__(self, seed, joins=False):
        self._draw = draw = random.Random(seed)
        self._null_values = draw.choice([[""], ["", "NA"], ["", "?", "NA"]])
        self._inputs = {f"c{number}": self._input() for number in range(draw.randint(2, 4))}
        self._vocabularies = {}
        self._tables = {"by_number": "int64", "by_text": "string"} if joins else {}
        self._tables = {name: self._table(key) for name, key in self._tables.items()}
        self._columns = {
            name: _Flow(element_type(kind), int(type_name(kind).startswith("list<")))
            for name, kind in self._inputs.items()
        }
        derived, reads = {}, {}
        for name in (f"d{number}" for number in range(draw.choice([0, 2, 3, 5]))):
            derived[name], reads[name], self._columns[name] = self._derived()
        features, flows = {}, {}
        for name in (f"f{number}" for number in range(draw.randint(3, 7))):
            features[name], flows[name] = self._feature()
        used = {column for feature in features.values() for column in feature["columns"]}
        for name in reversed(derived):
            used |= {*reads[name]} if name in used else set()
        derived = {
            name: derived[name] for name in draw.sample([*derived], len(derived)) if name in used
        }
        self._inputs = {name: kind for name, kind in self._inputs.items() if name in used}
        chains = [each for each in (features | derived).values() if isinstance(each, dict)]
        looked_up = {step.get("vocabulary") for chain in chains for step in chain["steps"]}
        joined = {step.get("table") for chain in chains for step in chain["steps"]}
        self._tables = {name: each for name, each in self._tables.items() if name in joined}
        labels = {name: features.pop(name) for name in [*features][-1:] if self._chance(0.5)}
        groups = self._groups(features, {name: flows[name] for name in features})
        self.description = {
            "inputs": self._inputs,
            "tables": self._tables,
            "derived": derived,
            "features": features,
            "labels": labels,
            "vocabularies": {k: v for k, v in self._vocabularies.items() if k in looked_up},
            "groups": groups,
            "null_values": self._null_values,
        }
        self.rows = [self._row(variety=8) for _ in range(draw.choice([3, 30, 30, 30]))]
        self.later = [self._row(variety=13) for _ in range(16)]
        self.shared = draw.sample([*self._inputs], draw.randrange(len(self._inputs)))
        """The inputs that a call may send as its context."""
        self.outputs = draw.sample([*features, *groups, *labels], 2)
        """What a call may choose."""
        self.table_rows = {name: self._as_table(name)._keyed_rows() for name in self._tables}

    def write_tables(self, folder, format):
        """The file of each side table."""
        return {
            name: self._as_table(name).write(rows, folder / f"{name}.{format}")
            for name, rows in self.table_rows.items()
        }

    def table(self, rows):
        def arrow_type(declared):
            element = pa.type_for_alias(element_type(declared))
            return pa.list_(element) if type_name(declared).startswith("list<") else element

        schema = pa.schema({name: arrow_type(kind) for name, kind in self._inputs.items()})
        rows = [{k: None if v == _INVALID else v for k, v in row.items()} for row in rows]
        return pa.Table.from_pylist(rows, schema)

    def as_json(self, rows):
        """A null may be left out or written as a marker, and a number may be text."""

        def spelt(cell, declared):
            if type_name(declared).startswith("list<"):
                return cell
            if cell is None:
                return self._draw.choice([None, *self._null_values])
            if isinstance(cell, datetime.date):
                return cell.strftime("%Y-%m-%d" if declared == "date32" else declared["format"])
            return self._draw.choice([cell, cell, str(cell)])

        return [
            {
                name: spelt(cell, self._inputs[name])
                for name, cell in row.items()
                if cell is not None or number == 0 or self._chance(0.5)
            }
            for number, row in enumerate(rows)
        ]

    def write(self, rows, path):
        """In the format that the name tells. The label keeps a row of nulls from being empty."""
        if path.suffix == ".parquet":
            parquet.write_table(self.table(rows), path)
        elif path.suffix == ".jsonl":
            path.write_text("".join(f"{json.dumps(row)}\n" for row in self.as_json(rows)))
        else:
            with path.open("w", newline="") as file:
                writer = csv.DictWriter(file, ["label", *self._inputs])
                writer.writeheader()
                for row in self.as_json(rows):
                    lists = {k: json.dumps(v) for k, v in row.items() if isinstance(v, list)}
                    writer.writerow({"label": 1} | row | lists)
        return path

    def _chance(self, probability):
        return self._draw.random() < probability

    def _some(self, **options):
        """Each of these parameters, or else its default."""
        return {name: value for name, value in options.items() if self._chance(0.5)}

    def _input(self):
        kind = self._draw.choice(_TYPES)
        if kind == "date32":
            options = self._some(format="%d/%m/%Y")
        elif element_type(kind) == "string":
            options = self._some(null_values=["sock"])
        else:
            options = self._some(null_values=[-1, 0], invalid="null")
        return {"type": kind, **options} if options and self._chance(0.6) else kind

    def _table(self, key):
        columns = {f"t{number}": self._input() for number in range(4)}
        return {"key": "key", "columns": {"key": key, **columns}}

    def _as_table(self, name):
        """A set whose inputs are the table's columns, which draws and writes its rows."""
        other = copy.copy(self)
        other._inputs = self._tables[name]["columns"]
        return other

    def _keyed_rows(self):
        """Many keys of the data are among them, and some that are null."""
        rows = [self._row(variety=11) for _ in range(20)]
        return list({row["key"]: row for row in rows}.values())

    def _join(self, flow):
        table = "by_text" if flow.dtype == "string" else "by_number"
        columns = self._tables[table]["columns"]
        allowed = [n for n in columns if flow.depth < 2 or "list" not in type_name(columns[n])]
        return {"op": "join", "table": table, "column": self._draw.choice(allowed)}

    def _row(self, variety):
        row = {name: self._cell(type_name(kind), variety) for name, kind in self._inputs.items()}
        for name, declared in self._inputs.items():
            if isinstance(declared, dict) and "invalid" in declared and self._chance(0.1):
                row[name] = row[name] if declared["type"].startswith("list<") else _INVALID
        return row

    def _cell(self, kind, variety, nulls=0.15):
        draw = self._draw
        if self._chance(nulls):
            return None
        if kind.startswith("list<"):
            return [self._cell(element_type(kind), variety, 0.05) for _ in range(draw.randrange(5))]
        if kind == "string":
            words = draw.choices(_WORDS[:variety], k=draw.choice([1, 1, 1, 2, 3]))
            return draw.choice(" |").join(words).strip()
        number = int(variety * draw.random() ** 2) - 1
        if kind == "date32":
            return datetime.date(2024, 3, 5) + datetime.timedelta(number)
        return number if kind in _INTEGERS else number * 1.7

    def _derived(self):
        """A column, the names that it reads, and its flow."""
        draw = self._draw
        x = self._columns[a := draw.choice([*self._columns])]
        if self._chance(0.4) or x.dtype == "date32" or x.depth > 1 or x.is_padded:
            feature, flow = self._feature(is_output=False)
            return feature, feature["columns"], flow
        is_text = x.dtype == "string"
        kinds = ["string"] if is_text else [*_INTEGERS, *_FLOATS]
        others = [name for name, y in self._columns.items() if y.dtype in kinds and not y.depth]
        forms = ["coalesce({a}, {f}({a}) OVER ())", "CASE WHEN {a} > {b} THEN 1 ELSE 0 END"]
        forms += ["{a} || {b}"] * 2 if is_text else ["{a} / {b}", "{a} - {f}({a}) OVER ()"]
        form = "len({a})" if x.depth else draw.choice(forms)
        b = draw.choice(others) if "{b}" in form else a
        f = draw.choice([*AGGREGATES][: 3 if is_text else None]) if "{f}" in form else None
        has_ids = x.has_ids or self._columns[b].has_ids
        flow = _Flow(dtype_of(form, f, x.dtype), 0, has_ids=has_ids)
        return form.format(a=a, b=b, f=f), [a, b], flow

    def _feature(self, is_output=True):
        draw = self._draw
        columns, steps = [draw.choice([*self._columns])], []
        flow = replace(self._columns[columns[0]])
        keys = [
            n for n, x in self._columns.items() if x.dtype in (*_INTEGERS, "string") and not x.depth
        ]
        if len(keys) > 1 and self._chance(0.2):
            columns = draw.sample(keys, 2)
            has_ids = any(self._columns[name].has_ids for name in columns)
            flow = _Flow("int64", 0, may_be_null=False, has_ids=has_ids, counts_ids=True)
            steps.append(self._hash("cross"))
        for _ in range(draw.randrange(5) or int(flow.dtype == "date32")):
            step = draw.choice(self._steps_for(flow))()
            refuses_nulls = step["op"] in ("pad", "unique", "one_hot")
            steps += self._filled(flow) if refuses_nulls else []
            steps.append(step)
            _follow(flow, step)
            if step["op"] == "join":
                declared = self._tables[step["table"]]["columns"][step["column"]]
                flow.dtype, flow.may_be_null = element_type(declared), True
                flow.depth += type_name(declared).startswith("list<")
        if flow.dtype == "date32":
            steps.append(self._lookup(flow))
            _follow(flow, steps[-1])
        steps += self._filled(flow) if is_output else []
        if is_output and steps and steps[-1]["op"] == "pad":
            steps[-1] |= self._some(return_lengths=True)
        return {"columns": columns, "steps": steps}, flow

    def _filled(self, flow):
        """Mostly, so that most rows are not refused."""
        if not flow.may_be_null or self._chance(0.15):
            return []
        flow.may_be_null = False
        return [self._fill_null(flow)]

    def _steps_for(self, flow):
        """A function for each step that takes this flow, which draws its parameters."""
        draw, some = self._draw, self._some
        if flow.dtype == "date32":
            return [lambda: self._lookup(flow)]
        steps = [lambda: self._fill_null(flow)]
        if flow.dtype == "string":
            steps += [lambda: {"op": "lower"}, lambda: {"op": "strip_punctuation"}]
            steps += [lambda: {"op": "split", **some(separator="|")}] * 2 * (flow.depth < 2)
        else:
            steps += [
                lambda: {"op": "clip", **some(min=draw.randrange(2), max=draw.randrange(2, 9))},
                lambda: {"op": "log", "offset": draw.choice([1, 9.5, 9.5, 9.5])},
                lambda: {"op": "standardize", **draw.choice([{}, {}, {"mean": 1}, {"std": 2.5}])},
                lambda: {"op": "bucketize", "quantiles": draw.randint(2, 6), **some(mask=True)},
                lambda: {"op": "bucketize", "boundaries": [-1, 1.7, 3], **some(mask=True)},
            ]
        if flow.dtype not in _FLOATS:
            steps += [lambda: self._lookup(flow)] * 3 + [lambda: self._hash("hash_bucket")]
            steps += [lambda: self._join(flow)] * 6 * len(self._tables)
        if flow.counts_ids and not (flow.is_padded and flow.depth > 1):
            steps += [lambda: {"op": "one_hot"}] * 3
        if flow.depth and not flow.is_padded:
            steps.append(lambda: {"op": "unique", "per_sequence": True})
            steps += [self._pad] * (9 if flow.has_ids else 3) * (flow.dtype != "string")
        return steps

    def _fill_null(self, flow):
        values = ["none", "hat"] if flow.dtype == "string" else [0, 3]
        return {"op": "fill_null", "value": self._draw.choice(values)}

    def _pad(self):
        options = self._some(keep="last", side="left", pad_value=1)
        return {"op": "pad", "length": self._draw.randint(1, 3), **options}

    def _hash(self, op):
        scheme = self._draw.choice(["tensorflow", "spark_hash"])
        mask = self._chance(0.8 if scheme == "tensorflow" else 0.2)
        return {"op": op, "mod_by": 11, "scheme": scheme, "mask": mask}

    def _lookup(self, flow):
        is_text = flow.dtype == "string"
        is_shared = not flow.has_ids and flow.dtype != "date32" and self._chance(0.5)
        name = ("words" if is_text else "numbers") if is_shared else f"v{len(self._vocabularies)}"
        self._vocabularies[name] = self._some(min_count=2, top_k=4)
        options = self._some(oov_buckets=3, mask_value="hat" if is_text else 0)
        if flow.dtype == "date32":
            options.pop("mask_value", None)
        return {"op": "lookup", "vocabulary": name, **options}

    def _groups(self, features, flows):
        groups = {}
        for name, layout in (("dense", "matrix"), ("sparse", "jagged")):
            dtype = self._draw.choice(["float32", "int64"]) if layout == "matrix" else "int64"
            converts = self._chance(0.5)
            members = [
                feature
                for feature, flow in flows.items()
                if flow.dtype in ((*_INTEGERS, *_FLOATS) if converts else [dtype])
                and flow.depth <= (layout == "jagged" or flow.is_padded)
                and not any("return_lengths" in step for step in features[feature]["steps"])
                and self._chance(0.6)
            ]
            if members:
                groups[name] = {"layout": layout, "features": members}
                groups[name] |= {"dtype": dtype.replace("64", "32")} if converts else {}
        return groups


def _follow(flow, step):
    op = step["op"]
    flow.dtype = dtype_after(step, flow.dtype)
    flow.depth += op == "split"
    flow.depth = flow.depth or int(op == "one_hot")
    flow.is_padded |= op in ("pad", "one_hot")
    flow.counts_ids = op in NUMBERING or (flow.counts_ids and op in REARRANGING)
    flow.has_ids |= op == "lookup"
    if op in ("fill_null", "split", "lookup", "hash_bucket", "pad", "unique") or step.get("mask"):
        flow.may_be_null = False
