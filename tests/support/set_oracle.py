"""Feature sets in plain Python, written from the docs: fit, transform and groups.

A description is the JSON form of a set, and a row is a dict of cells. A cell is a value, None, or
a list of cells.
"""

import bisect
import copy
import datetime
import math
import re
import statistics
import string
import struct
from collections import Counter
from fractions import Fraction
from functools import cache, partial

import duckdb
import farmhash
import pyarrow as pa

from tests.support import hash_oracles

NUMBERING = ("lookup", "bucketize", "hash_bucket", "cross")
REARRANGING = ("pad", "unique", "fill_null")
_DUCKDB = duckdb.connect(config={"threads": 1})
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_LOWER_CASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


class RefusedError(Exception):
    """The product must refuse this too."""


def type_name(declared):
    return declared if isinstance(declared, str) else declared["type"]


def element_type(declared):
    return type_name(declared).removeprefix("list<").removesuffix(">")


def dtype_after(step, dtype):
    if step["op"] in ("log", "standardize", "one_hot"):
        return "float32"
    return "int64" if step["op"] in NUMBERING else dtype


def flat(cell):
    return [value for each in cell for value in flat(each)] if isinstance(cell, list) else [cell]


def _rounded(number, dtype):
    return struct.unpack("f", struct.pack("f", number))[0] if dtype == "float32" else number


def _mapped(function, cell, depth):
    """Applies `function` to all that lies inside so many levels of lists."""
    return [_mapped(function, each, depth - 1) for each in cell] if depth else function(cell)


def _logarithm(x):
    """The series that the docs give, whose bits every machine reproduces."""
    m, e = math.frexp(x)
    m, e = (2 * m, e - 1) if m < 0.7071067811865476 else (m, e)
    s = (m - 1) / (m + 1)
    z = s * s
    y = z * z
    last = (2 / 9 + z * (2 / 11)) + y * (2 / 13)
    series = (2 + z * (2 / 3)) + y * (2 / 5 + z * (2 / 7)) + (y * y) * last
    return _rounded(e * 0.6931471805599453 + s * series, "float32")


def by_frequency(values, min_count=1):
    counts = Counter(value for value in values if value is not None)
    kept = [value for value, count in counts.items() if count >= min_count]
    return sorted(kept, key=lambda value: (counts[value], value), reverse=True)


def quantile_boundaries(values, parts):
    """For each k, the value above the gap that has the nearest to k / parts of all below it."""
    ordered = sorted(values)
    gaps = [n for n in range(1, len(ordered)) if ordered[n - 1] < ordered[n] < math.inf]
    goals = [Fraction(k * len(ordered), parts) for k in range(1, parts) if gaps]
    return sorted({ordered[min(gaps, key=lambda gap: abs(gap - goal))] for goal in goals})


def _of_present(function):
    return lambda a, b, constant: None if None in (a, b) else function(a, b, constant)


AGGREGATES = {
    "min": min,
    "max": max,
    "mode": lambda values: min(statistics.multimode(values)),
    "avg": lambda values: float(statistics.mean(map(Fraction, values))),
    "median": lambda values: float(statistics.median(map(Fraction, values))),
}
EXPRESSIONS = {
    "coalesce({a}, {f}({a}) OVER ())": lambda a, b, constant: constant if a is None else a,
    "{a} - {f}({a}) OVER ()": _of_present(lambda a, b, constant: a - constant),
    "{a} / {b}": _of_present(lambda a, b, constant: a / b if b else None),
    "CASE WHEN {a} > {b} THEN 1 ELSE 0 END": lambda a, b, _: int(None not in (a, b) and a > b),
    "{a} || {b}": _of_present(lambda a, b, constant: a + b),
    "len({a})": _of_present(lambda a, b, constant: len(a)),
}
"""By its form, an expression's value from those of the columns a and b, and the aggregate f."""


def dtype_of(form, aggregate, dtype):
    """That of an expression whose column a has this one."""
    if form.startswith(("CASE", "len")):
        return "int64"
    if "/" in form or aggregate in ("avg", "median") or dtype.startswith("float"):
        return "float64"
    return "string" if dtype == "string" else "int64"


def _parsed(sql):
    for form in EXPRESSIONS:
        pattern = re.sub(r"\\{\w\\}", r"(\\w+)", re.escape(form))
        if found := re.fullmatch(pattern, sql):
            names = dict(zip(re.findall(r"{(\w)}", form), found.groups(), strict=True))
            columns = [names["a"], names.get("b", names["a"])]
            return {"columns": columns, "steps": [], "form": form, "aggregate": names.get("f")}
    raise ValueError(sql)


class Oracle:
    """A feature set. `fit` fills in `features`, `derived` and `vocabularies`.

    `features` has the labels too. No derived column has the name of a feature.
    """

    def __init__(self, description, table_rows=None):
        self.description, self._table_rows = description, table_rows
        self._joined = cache(self._left_join)
        self.features = copy.deepcopy(description["features"] | description.get("labels", {}))
        self.derived = {
            name: _parsed(each) if isinstance(each, str) else copy.deepcopy(each)
            for name, each in description.get("derived", {}).items()
        }
        self._all = self.derived | self.features
        self.vocabularies = {}

    def fit(self, rows, near=None):
        """The last digits of a mean or a deviation are not defined. `near` may have features whose
        constants are then taken, if they differ in no more than that.
        """
        for name, feature in self.features.items():
            self._fit_before(name, len(feature["steps"]), rows, near)
        return self

    def transform(self, row, names=None):
        """By column of a file of features, its cell. The error names all columns that refuse."""
        outputs, refusing, names = {}, [], names or [*self.features]
        for name in [*self._read_by(names) & self.derived.keys(), *names]:
            try:
                if name in self.derived:
                    self._input(name, row)
                else:
                    outputs |= self._outputs(name, row)
            except RefusedError:
                refusing.append(name)
        if refusing:
            raise RefusedError(*refusing)
        return outputs

    def columns(self, rows):
        """What `transform` of files writes."""
        results = [self.transform(row) for row in rows]
        return {name: [each[name] for each in results] for name in results[0]}

    def reply(self, rows, outputs=None):
        """What a call gives. By default, groups take the place of their members."""
        groups = self.description.get("groups", {})
        members = {name for group in groups.values() for name in group["features"]}
        outputs = outputs or [*(self.description["features"].keys() - members), *groups]
        reply, refusing = {}, []
        for name in outputs:
            try:
                if name in groups:
                    reply[name] = self._group(rows, **groups[name])
                else:
                    results = [self.transform(row, [name]) for row in rows]
                    reply |= {key: [each[key] for each in results] for key in results[0]}
            except RefusedError as error:
                together = groups[name]["features"] if name in groups else []
                refusing += [*error.args, *together, *self._read_by(together) & self.derived.keys()]
        if refusing:
            raise RefusedError(*refusing)
        return reply

    def inputs_of(self, outputs):
        groups = self.description.get("groups", {})
        members = [groups[name]["features"] if name in groups else name for name in outputs]
        return self._read_by(flat(members)) - self.derived.keys()

    def _read_by(self, names):
        """The inputs and derived columns that these depend on."""
        columns = {column for name in names for column in self._all[name]["columns"]}
        return columns | self._read_by(columns & self.derived.keys()) if columns else columns

    def _steps_before(self, name, stop=None):
        source = self._all[name]["columns"][0]
        earlier = self._steps_before(source) if source in self.derived else []
        return [*earlier, *self._all[name]["steps"][:stop]]

    def _group(self, rows, layout, features, dtype=None):
        def cell(name, row):
            numbers = flat(self.transform(row, [name])[name])
            if dtype == "int32" and any(each % 1 or abs(each) >= 2**31 for each in numbers):
                raise RefusedError
            return [_rounded(each, dtype) for each in numbers]

        if layout == "matrix":
            return [flat([cell(name, row) for name in features]) for row in rows]
        return [cell(name, row) for name in features for row in rows]

    def _fit_before(self, name, stop, rows, near):
        column = self._all[name]
        for each in self.derived.keys() & column["columns"]:
            self._fit_before(each, len(self.derived[each]["steps"]), rows, near)
        if column.get("aggregate"):
            found = [self._input(column["columns"][0], row)[0] for row in rows]
            if not (values := [each for each in found if each is not None]):
                raise RefusedError(name)
            column["constant"] = AGGREGATES[column["aggregate"]](values)
        for position, step in enumerate(self._all[name]["steps"][:stop]):
            if step["op"] == "lookup" and step["vocabulary"] not in self.vocabularies:
                self._fit_vocabulary(step["vocabulary"], rows, near)
            elif step["op"] == "one_hot":
                step |= self._one_hot_after(self._steps_before(name, position)) | step
            elif "quantiles" in step:
                values = self._values(name, position, rows)
                step["boundaries"] = quantile_boundaries(values, step.pop("quantiles"))
            elif step["op"] == "standardize" and not {"mean", "std"} <= step.keys():
                values = self._values(name, position, rows)
                moments = {"mean": statistics.fmean(values), "std": statistics.pstdev(values) or 1}
                for key in moments.keys() - step.keys():
                    step[key] = moments[key]
                    other = near[name]["steps"][position][key] if near else math.nan
                    if math.isclose(other, step[key], rel_tol=1e-9, abs_tol=1e-12):
                        step[key] = other

    def _one_hot_after(self, steps):
        position = max(at for at, step in enumerate(steps) if step["op"] not in REARRANGING)
        source, *later = steps[position:]
        if source["op"] == "lookup":
            count = 1 + source.get("oov_buckets", 1) + len(self.vocabularies[source["vocabulary"]])
        else:
            count = source.get("mod_by") or source.get("mask", 0) + len(source["boundaries"]) + 1
        added = [step.get("pad_value", step.get("value", 0)) for step in later]
        size = {"size": max(count, 1 + max(added, default=0))}
        return size | ({"unknown_id": 1} if source["op"] == "lookup" else {})

    def _fit_vocabulary(self, vocabulary, rows, near):
        values = []
        for name, feature in self._all.items():
            for position, step in enumerate(feature["steps"]):
                if step.get("vocabulary") == vocabulary:
                    self._fit_before(name, position, rows, near)
                    found = flat([self._run(name, position, row)[0] for row in rows])
                    values += [each for each in found if each != step.get("mask_value")]
        limits = self.description.get("vocabularies", {}).get(vocabulary, {})
        kept = by_frequency(values, limits.get("min_count", 1))
        self.vocabularies[vocabulary] = kept[: limits.get("top_k")]

    def _values(self, name, position, rows):
        found = flat([self._run(name, position, row)[0] for row in rows])
        if not (values := [each for each in found if each is not None]):
            raise RefusedError(name)
        return values

    def _outputs(self, name, row):
        steps = self._all[name]["steps"]
        cell, _, _ = self._run(name, len(steps), row)
        if None in flat(cell):
            raise RefusedError
        if not (steps and steps[-1].get("return_lengths")):
            return {name: cell}
        lists, depth, _ = self._run(name, len(steps) - 1, row)
        lengths = _mapped(lambda each: min(len(each), steps[-1]["length"]), lists, depth - 1)
        return {name: cell, f"{name}.lengths": lengths}

    def _input(self, name, row):
        """The cell as its declared type, how many levels of lists it has, and its dtype."""
        if name in self.derived:
            return self._run(name, len(self.derived[name]["steps"]), row)
        declared = self.description["inputs"][name]
        dtype, depth = element_type(declared), int(type_name(declared).startswith("list<"))
        options = declared if isinstance(declared, dict) else {}
        markers = [*self.description.get("null_values", [""]), *options.get("null_values", ())]

        def converted(value):
            if value is None or value in markers:
                return None
            if isinstance(value, str) and dtype != "string":
                if options.get("invalid") != "null":
                    raise RefusedError
                return None
            return _rounded(value, dtype)

        cell = row.get(name)
        return _mapped(converted, (cell or []) if depth else cell, depth), depth, dtype

    def _left_join(self, key, table, column):
        """DuckDB finds the cell. As in an input, a list that is null is empty."""
        columns = self.description["tables"][table]["columns"]
        reader = Oracle(self.description | {"inputs": columns, "derived": {}})
        rows, key_type = self._table_rows[table], columns["key"]
        keys, cells = ([reader._input(name, row)[0] for row in rows] for name in ("key", column))
        with _DUCKDB.cursor() as cursor:
            cursor.register("side", pa.table({"key": pa.array(keys, key_type), "cell": cells}))
            cursor.register("given", pa.table({"key": pa.array([key], key_type)}))
            ((cell,),) = cursor.sql("SELECT cell FROM given LEFT JOIN side USING (key)").fetchall()
        return (cell or []) if type_name(columns[column]).startswith("list<") else cell

    def _run(self, name, stop, row):
        """The cell after so many of the feature's steps, its levels of lists, and its dtype."""
        inputs = [self._input(column, row) for column in self._all[name]["columns"]]
        cell, depth, dtype = inputs[0]
        if form := (column := self._all[name]).get("form"):
            value = EXPRESSIONS[form](cell, inputs[1][0], column.get("constant"))
            return value, 0, dtype_of(form, column["aggregate"], dtype)
        for step in self._all[name]["steps"][:stop]:
            op, parameters = step["op"], {key: step[key] for key in step.keys() - {"op"}}
            if op == "cross":
                cell = _cross(inputs, **parameters)
            elif op == "join":
                declared = self.description["tables"][step["table"]]["columns"][step["column"]]
                cell = _mapped(partial(self._joined, **parameters), cell, depth)
                depth += type_name(declared).startswith("list<")
                dtype = element_type(declared)
            elif op == "one_hot":
                depth = depth or 1
                cell = _mapped(partial(_one_hot, **parameters), cell, depth - 1)
            elif op in _OF_LISTS:
                cell = _mapped(partial(_OF_LISTS[op], **parameters), cell, depth - 1)
            else:
                if op == "lookup":
                    parameters["vocabulary"] = self.vocabularies[step["vocabulary"]]
                cell = _mapped(partial(_OF_VALUES[op], dtype=dtype, **parameters), cell, depth)
            depth, dtype = depth + (op == "split"), dtype_after(step, dtype)
        return cell, depth, dtype


def _passing_nulls(function):
    return lambda x, **parameters: None if x is None else function(x, **parameters)


def _fill_null(x, dtype, value):
    return _rounded(value, dtype) if x is None else x


def _clip(x, dtype, **bounds):
    low, high = bounds.get("min", -math.inf), bounds.get("max", math.inf)
    return min(max(x, _rounded(low, dtype)), _rounded(high, dtype))


def _log(x, dtype, offset=0):
    if x + offset <= 0:
        raise RefusedError
    return _logarithm(float(x) + offset)


def _standardize(x, dtype, mean, std):
    return _rounded((x - mean) / max(std, 1e-7), "float32")


def _bucketize(x, dtype, boundaries, mask=False):
    if x is None:
        return 0 if mask else None
    return mask + bisect.bisect_right([_rounded(each, dtype) for each in boundaries], x)


def _split(x, dtype, separator=None):
    return [piece for piece in (x or "").split(separator) if piece]


def _lookup(x, dtype, vocabulary, oov_buckets=1, mask_value=None):
    if x is None or x == mask_value:
        return 0
    if x in vocabulary:
        return 1 + oov_buckets + vocabulary.index(x)
    number = x.toordinal() - _EPOCH if dtype == "date32" else x
    return 1 + (farmhash.fingerprint64(x.encode()) if dtype == "string" else number) % oov_buckets


def _hash_bucket(x, dtype, mod_by, scheme, mask=False):
    if x is None and scheme == "tensorflow" and not mask:
        raise RefusedError
    return hash_oracles.hash_bucket(pa.array([x], dtype), mod_by, scheme, mask)[0]


def _cross(inputs, mod_by, scheme, mask=False):
    if scheme == "tensorflow" and not mask and any(x is None for x, _, _ in inputs):
        raise RefusedError
    columns = [pa.array([x], dtype) for x, _, dtype in inputs]
    return hash_oracles.cross(columns, mod_by, scheme, mask)[0]


def _pad(values, length, keep="first", side="right", pad_value=0, return_lengths=False):
    if None in values:
        raise RefusedError
    kept = values[:length] if keep == "first" else values[-length:]
    padding = [pad_value] * (length - len(kept))
    return kept + padding if side == "right" else padding + kept


def _unique(values, per_sequence):
    if None in values:
        raise RefusedError
    return sorted({*values})


def _one_hot(cell, size, unknown_id=None):
    if None in (ids := flat(cell)):
        raise RefusedError
    places = {each if each < size else unknown_id for each in ids}
    return [float(place in places) for place in range(size)]


_OF_LISTS = {"pad": _pad, "unique": _unique}
_OF_VALUES = {
    "fill_null": _fill_null,
    "clip": _passing_nulls(_clip),
    "log": _passing_nulls(_log),
    "standardize": _passing_nulls(_standardize),
    "bucketize": _bucketize,
    "lower": _passing_nulls(lambda x, dtype: x.translate(_LOWER_CASE)),
    "strip_punctuation": _passing_nulls(lambda x, dtype: x.translate(_NO_PUNCTUATION)),
    "split": _split,
    "lookup": _lookup,
    "hash_bucket": _hash_bucket,
}
