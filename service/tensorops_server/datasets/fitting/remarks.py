"""What to tell the user of a vocabulary that was fitted from text, and is probably not as meant."""

import pyarrow as pa
import pyarrow.compute as pc

from tensorops.core.conversion import exact
from tensorops.core.errors import quoted

_MARKERS = exact.NULL_MARKERS
_FIRST_FEW = 64


class Remarks:
    """Looks at a vocabulary of strings as it is written."""

    def __init__(self, column: str, in_set: bool) -> None:
        self._column, self._in_set = column, in_set
        self._markers: dict[str, int] = {}
        self._example: str | None = None
        self._all_floats = True

    def look_at(self, values: pa.Array, counts: pa.Array) -> None:
        is_marker = pc.is_in(values, exact.texts(_MARKERS))
        if is_marker.true_count:
            found = (each.filter(is_marker).to_pylist() for each in (values, counts))
            self._markers.update(zip(*found, strict=True))
        for own in (values[:_FIRST_FEW], values):  # The first few mostly settle it.
            if self._all_floats and len(others := exact.without(own, _MARKERS).drop_null()):
                matches = pc.match_substring_regex(others, exact.WHOLE_FLOAT)
                self._all_floats = not matches.false_count
                self._example = self._example or others[0].as_py()

    def said(self) -> list[str]:
        column = f"{'vocabulary' if self._in_set else 'column'} {quoted(self._column)}"
        for_null = "add it to the set's null_values" if self._in_set else "give --null-values '{}'"
        for_type = "declaring the input int64" if self._in_set else f"--types {self._column}=int64"
        remarks = [
            f"{column} has the text {marker} {count:,} time{'s' * (count != 1)}, and it took an "
            f"id; if it stands for null, {for_null.format(marker)}"
            for marker, count in self._markers.items()
        ]
        if self._all_floats and self._example:
            remarks.append(
                f"the values of {column} look like {self._example}, as pandas writes integers "
                f"with gaps, and were taken as strings; {for_type} reads them as integers"
            )
        return remarks
