"""Refusing to hash a number or a date whose type nothing states.

A CSV does not say whether 196 is a string, an int32 or an int64, and most hashes tell those
apart. Whichever we took, the same row could get another bucket from Spark or from JSON.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing

import pyarrow as pa
import pyarrow.compute as pc

from tensorops.errors import InvalidTypeError, quoted
from tensorops.features.conversion import arrays
from tensorops.ops import Cross, Hash, HashBucket, Join, Lookup, Lower, Split, StripPunctuation
from tensorops.ops.base import Chain, Step
from tensorops_server.jobs.reading.data_set import DataSet
from tensorops_server.jobs.reading.formats.base import Reading

NULL_MARKERS = ("\\N", "NULL", "null", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "None")
"""What databases, R, spreadsheets and Python write for a missing value."""
WHOLE_FLOAT = r"^-?\d+\.0$"

_READ_TEXT = (Lookup, Join, Lower, StripPunctuation, Split, Hash, HashBucket, Cross)
_SAMPLED_VALUES = 10_000
# Not 007, which no writer of numbers makes in a file.
_NUMBER = r"^ *[-+]?(((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?|[Ii]nf(inity)?) *$"
_DATE_OR_FLAG = r"^(\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?|[Tt]rue|[Ff]alse|TRUE|FALSE)$"


def check(chains: Sequence[Chain], data: DataSet, reading: Reading) -> None:
    doubts: dict[tuple[str, str], Chain] = {}
    # By a column's name, the inputs whose texts it holds as the files have them.
    unchanged = {name: [name] for name in data.untyped}
    for chain in chains:
        inputs = list({name: None for each in chain.inputs for name in unchanged.get(each, ())})
        step = next((each for each in chain.steps if isinstance(each, _READ_TEXT)), None)
        if step and (pattern := _typed_text(step)):
            doubts |= {(name, pattern): chain for name in inputs}
        if chain.defines:
            unchanged[chain.defines] = [] if step else inputs
    for column, pattern, example in _matching(list(doubts), data, reading):
        error = InvalidTypeError(
            f"column {quoted(column)} has values such as {quoted(example)}, whose type the files "
            "do not state, and the result depends on it; give the type that they have elsewhere, "
            f"as in --types {column}=int64, {column}=int32, {column}=date32 or {column}=string"
        )
        raise doubts[column, pattern].blame_feature(error)


def _typed_text(step: Step) -> str | None:
    """A pattern for the texts that this step would treat otherwise if they had a type."""
    if isinstance(step, Hash) or (isinstance(step, Cross) and step.scheme == "tensorflow"):
        return _NUMBER
    if isinstance(step, HashBucket) and step.scheme == "tensorflow":
        return WHOLE_FLOAT  # It hashes an integer as its digits.
    if isinstance(step, HashBucket | Cross):
        only_strings = step.scheme in ("sklearn", "spark_hashing_tf")
        return None if only_strings else f"{_NUMBER}|{_DATE_OR_FLAG}"
    return None  # The others refuse other kinds.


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
