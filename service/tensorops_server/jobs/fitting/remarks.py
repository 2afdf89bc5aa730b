"""What to tell the user of a vocabulary of strings that is probably not as it was meant."""

import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

from tensorops.errors import quoted
from tensorops.features.conversion import arrays
from tensorops_server.jobs.transforming.unstated_types import NULL_MARKERS, WHOLE_FLOAT

_FIRST_FEW = 64
_MOST_COMPARED = 2000


class Remarks:
    """Looks at a vocabulary as it is written. Only a CSV leaves nulls and types in doubt."""

    def __init__(self, name: str, *, in_set: bool, from_csv: bool) -> None:
        self._name, self._in_set, self._from_csv = name, in_set, from_csv
        self._markers: dict[str, int] = {}
        self._first: str | None = None
        self._all_floats = True
        self._padded: str | None = None
        self._alike: list[str] | None = None

    def look_at(self, values: pa.Array, counts: pa.Array) -> None:
        if self._padded is None:
            trimmed = pc.binary_length(pc.ascii_trim_whitespace(values))
            is_padded = pc.and_(
                pc.less(trimmed, pc.binary_length(values)), trimmed.cast(pa.bool_())
            )
            self._padded = values.filter(is_padded)[0].as_py() if is_padded.true_count else None
        if self._alike is None:
            self._alike = _first_alike(values[:_MOST_COMPARED].to_pylist())
        if not self._from_csv:
            return
        is_marker = pc.is_in(values, arrays.texts(NULL_MARKERS))
        if is_marker.true_count:
            found = (each.filter(is_marker).to_pylist() for each in (values, counts))
            self._markers.update(zip(*found, strict=True))
        for some in (values[:_FIRST_FEW], values):  # The first few mostly settle it.
            if self._all_floats and len(others := arrays.without(some, NULL_MARKERS).drop_null()):
                self._all_floats = not pc.match_substring_regex(others, WHOLE_FLOAT).false_count
                self._first = self._first or others[0].as_py()

    def said(self) -> list[str]:
        column = f"{'vocabulary' if self._in_set else 'column'} {quoted(self._name)}"
        for_null = "add it to the set's null_values" if self._in_set else "give --null-values '{}'"
        for_type = "declaring the input int64" if self._in_set else f"--types {self._name}=int64"
        remarks = [
            f"{column} has the text {marker} {count:,} time{'s' * (count != 1)}, and it took an "
            f"id; if it stands for null, {for_null.format(marker)}"
            for marker, count in self._markers.items()
        ]
        if self._all_floats and self._first:
            remarks.append(
                f"the values of {column} look like {self._first}, as pandas writes integers "
                f"with gaps, and were taken as strings; {for_type} reads them as integers"
            )
        if self._padded:
            remarks.append(
                f"{column} has values with white space at an end, such as {quoted(self._padded)}, "
                f"which does not get the id of {quoted(self._padded.strip())}; if it should, trim "
                "the data, or put the space into the separator of split"
            )
        elif self._alike:
            remarks.append(
                f"{column} has values that look alike but get different ids, such as "
                f"{self._alike[0][:50]!a} and {self._alike[1][:50]!a}; if they are one, clean the "
                "data, or put lower and strip_punctuation before the lookup"
            )
        return remarks


def _first_alike(values: list[str]) -> list[str]:
    """Two that differ only in case, in a final full stop or in their Unicode form, or none."""
    seen: dict[str, str] = {}
    for value in values:
        key = unicodedata.normalize("NFKC", value).casefold().strip().rstrip(".")
        if key and seen.setdefault(key, value) != value:
            return [seen[key], value]
    return []
