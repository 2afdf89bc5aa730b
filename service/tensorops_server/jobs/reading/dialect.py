"""What the user says about how the files are written."""

from __future__ import annotations

import codecs
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypedDict

import pyarrow as pa

from tensorops.errors import InvalidArgumentError, quoted
from tensorops.features.conversion import arrow_types
from tensorops.features.conversion.converter import Converter
from tensorops.features.feature_set import FeatureSet

FORMATS = ("parquet", "arrow", "csv", "tsv", "jsonl")
_MOST_DELIMITER_BYTES = 4  # Enough for any one character.


class Keywords(TypedDict, total=False):
    """The keywords that `fit` and `transform` share, each of which is also a flag."""

    format: str | None
    types: Mapping[str, str | pa.DataType] | None
    names: Sequence[str] | None
    delimiter: str | None
    encoding: str
    quoting: bool
    escape: str | None
    null_values: str | Sequence[str]
    skip_rows: int
    decimal: str | None
    verbatim: bool


@dataclass(frozen=True, slots=True)
class Dialect:
    format: str | None
    types: Mapping[str, pa.DataType]
    names: tuple[str, ...] | None
    delimiter: str | None
    encoding: str
    quoting: bool
    escape: str
    null_values: Sequence[str]
    skip_rows: int
    decimal: str | None
    verbatim: bool
    """Whether to keep spaces after delimiters, empty rows, and values that a folder contradicts."""
    converters: Mapping[str, Converter] = field(default_factory=dict)
    """For the columns whose type `--types` or a feature set declares."""
    logged: Mapping[str, pa.DataType] = field(default_factory=dict)
    """The types that a table's log gives."""

    def for_inputs(self, feature_set: FeatureSet, unread: Container[str] = ()) -> Dialect:
        """The files need not have the inputs that are `unread`."""
        declared = {name: kind for name, kind in feature_set.types.items() if name not in unread}
        for name in declared.keys() & self.types.keys():
            if arrow_types.plain(self.types[name]) != declared[name]:
                raise InvalidArgumentError(
                    f"--types gives {quoted(name)} another type than the feature set's, "
                    f"{feature_set.inputs[name]}"
                )
        if others := [each for each in self.null_values if each not in feature_set.null_values]:
            raise InvalidArgumentError(
                f"--null-values has {quoted(others)}, but the feature set's null_values are "
                f"{quoted(list(feature_set.null_values))}, and a server would read those values "
                "otherwise. Leave the flag out, or fit the description with it"
            )
        converters = {**self.converters, **feature_set.converters()}
        return replace(self, types={**self.types, **declared}, converters=converters)


def read_dialect(
    *,
    format: str | None = None,
    types: Mapping[str, str | pa.DataType] | None = None,
    names: Sequence[str] | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    quoting: bool = True,
    escape: str | None = None,
    null_values: str | Sequence[str] = (),
    skip_rows: int = 0,
    decimal: str | None = None,
    verbatim: bool = False,
) -> Dialect:
    if format not in (None, *FORMATS):
        raise InvalidArgumentError(f"--format {quoted(format)} must be one of {', '.join(FORMATS)}")
    if delimiter is not None:
        delimiter = delimiter.replace(r"\t", "\t")  # As a shell hands it over.
        size = len(delimiter.encode(errors="replace"))
        if not 0 < size <= _MOST_DELIMITER_BYTES or {*delimiter} & {*'\r\n\0"'}:
            raise InvalidArgumentError(
                f"--delimiter {quoted(delimiter)} must take 1 to {_MOST_DELIMITER_BYTES} bytes, "
                "and hold no quote or line end"
            )
    if escape is not None and not (len(escape) == 1 and "!" <= escape <= "~"):
        raise InvalidArgumentError(f"--escape {quoted(escape)} must be one ASCII character")
    if escape is not None and escape in (delimiter or ","):
        raise InvalidArgumentError(f"--escape {quoted(escape)} must differ from the delimiter")
    if escape is not None and not quoting:
        raise InvalidArgumentError("--escape acts inside quotes, so it excludes --no-quoting")
    try:
        "a".encode(encoding)  # Unlike the lookup, it refuses codecs that are not for text.
        encoding = codecs.lookup(encoding).name
    except LookupError:
        raise InvalidArgumentError(f"--encoding {quoted(encoding)} is unknown") from None
    markers = [null_values] if isinstance(null_values, str) else list(null_values)
    if not all(isinstance(marker, str) for marker in markers):
        raise InvalidArgumentError(f"--null-values {quoted(null_values)} must be texts")
    if type(skip_rows) is not int or skip_rows < 0:
        raise InvalidArgumentError(f"--skip-rows {quoted(skip_rows)} must be a number of lines")
    if decimal not in (None, ",", "."):
        raise InvalidArgumentError(f"--decimal {quoted(decimal)} must be a comma or a point")
    declared = {name: arrow_types.read_type(name, kind) for name, kind in (types or {}).items()}
    header = tuple(names) if names else None
    dialect = Dialect(
        format,
        declared,
        header,
        delimiter,
        encoding,
        quoting,
        escape or '"',
        markers,
        skip_rows,
        decimal,
        verbatim,
    )
    converters = {name: Converter(kind, tuple(markers)) for name, kind in declared.items()}
    return replace(dialect, converters=converters)
