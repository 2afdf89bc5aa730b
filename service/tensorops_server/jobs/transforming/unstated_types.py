"""Refusing to hash a number or a date whose type nothing states.

A CSV does not say whether 196 is a string, an int32 or an int64, and most hashes tell those
apart. Whichever we took, the same row could get another bucket from Spark or from JSON.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

import pyarrow as pa
import pyarrow.compute as pc

from tensorops.errors import InvalidTypeError, quoted
from tensorops.features.conversion import arrays
from tensorops.ops import (
    Cross,
    Feature,
    Hash,
    HashBucket,
    Lookup,
    Lower,
    Split,
    StripPunctuation,
)
from tensorops.ops.base import Step
from tensorops_server.jobs.reading.data_set import DataSet
from tensorops_server.jobs.reading.formats.base import Reading

NULL_MARKERS = ("\\N", "NULL", "null", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "None")
"""What databases, R, spreadsheets and Python write for a missing value."""
WHOLE_FLOAT = r"^-?\d+\.0$"

_SAMPLED_VALUES = 10_000
# Not 007, which no writer of numbers makes in a file.
_NUMBER = r"^ *[-+]?(((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?|[Ii]nf(inity)?) *$"
_DATE_OR_FLAG = r"^(\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?|[Tt]rue|[Ff]alse|TRUE|FALSE)$"


def check(features: Mapping[str, Feature], data: DataSet, reading: Reading) -> None:
    doubts = {
        (column, pattern): name
        for name, feature in features.items()
        for column in feature.columns
        if column in data.untyped and (pattern := _typed_text(feature.steps))
    }
    for column, pattern, example in _matching(list(doubts), data, reading):
        raise InvalidTypeError(
            f"features[{quoted(doubts[column, pattern])}]: column {quoted(column)} has values "
            f"such as {quoted(example)}, whose type the files do not state, and the result depends "
            f"on it; give the type that they have elsewhere, as in --types {column}=int64, "
            f"{column}=int32, {column}=date32 or {column}=string"
        )


def _typed_text(steps: Sequence[Step]) -> str | None:
    """A pattern for the texts that these steps would treat otherwise if they had a type."""
    for step in steps:
        if isinstance(step, Lookup | Lower | StripPunctuation | Split):  # They refuse other kinds.
            return None
        if isinstance(step, Hash):
            return _NUMBER
        if isinstance(step, Cross) and step.scheme == "tensorflow":
            return _NUMBER
        if isinstance(step, HashBucket) and step.scheme == "tensorflow":
            return WHOLE_FLOAT  # It hashes an integer as its digits.
        if isinstance(step, HashBucket | Cross):
            only_strings = step.scheme in ("sklearn", "spark_hashing_tf")
            return None if only_strings else f"{_NUMBER}|{_DATE_OR_FLAG}"
    return None


def _matching(
    doubts: Sequence[tuple[str, str]], data: DataSet, reading: Reading
) -> Iterator[tuple[str, str, str]]:
    """The columns and patterns of which the first values all match, with one of those values."""
    seen = dict.fromkeys(doubts, 0)
    examples: dict[tuple[str, str], str] = {}
    if not seen:
        return
    in_folders = {column for column, _ in doubts if not data.is_delimited(column)}
    with closing(data.whole(*data.files).batches(reading, lambda _: None)) as batches:
        for rows in batches:
            for column, pattern in list(seen):
                texts = rows.columns[column].cast(pa.string())
                values = arrays.without(texts, NULL_MARKERS).drop_null()
                if column in in_folders:  # Spark takes month=01 for a number.
                    values = pc.replace_substring_regex(values, r"^0+(\d+)$", r"\1")
                if pc.match_substring_regex(values, pattern).false_count:
                    del seen[column, pattern]
                elif len(values):
                    seen[column, pattern] += len(values)
                    examples.setdefault((column, pattern), values[0].as_py())
            if all(count >= _SAMPLED_VALUES for count in seen.values()):
                break
    yield from ((*doubt, examples[doubt]) for doubt, count in seen.items() if count)
