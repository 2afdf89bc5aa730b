"""Many files as one table, which is read a piece at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from tensorops.core.errors import InvalidArgumentError, TensorOpsError, quoted
from tensorops_server.datasets.locations import Found, Listing, Location
from tensorops_server.datasets.reading import columns, formats
from tensorops_server.datasets.reading.columns import FieldPath
from tensorops_server.datasets.reading.formats.base import Dialect, Format, Wanted
from tensorops_server.datasets.reading.formats.text import ONE_KIND, Csv, JsonLines

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_INSPECTORS = 8
_ADVICE = {
    "straddl": "a line is too long for the memory budget, or a quote is never closed",
    "utf8|utf-8|codec": "if it is not UTF-8, give --encoding",
    "changed from null|Expected null": "--types can give the column's type",
    "changed from (string to number|number to string)": ONE_KIND,
}


@dataclass(frozen=True, slots=True)
class File:
    location: Location
    size: int
    reader: Format | None
    sections: Sequence[float]
    found: Mapping[str, tuple[FieldPath, pa.DataType]]
    """Where the file itself has each column."""
    header: Sequence[str]

    @property
    def partitions(self) -> dict[str, str | None]:
        """The columns that folders such as `day=1/` stand for."""
        pairs = (name.split("=", 1) for name in self.location.parent.path.split("/") if "=" in name)
        return {unquote(k): None if v == _NULL_PARTITION else unquote(v) for k, v in pairs}


class Piece(NamedTuple):
    file: File
    sections: range

    @property
    def size(self) -> float:
        return self.file.size * sum(self.file.sections[self.sections.start : self.sections.stop])


@dataclass(frozen=True, slots=True)
class Part:
    """What one task reads."""

    schema: pa.Schema
    pieces: Sequence[Piece]

    @property
    def size(self) -> float:
        return sum(piece.size for piece in self.pieces)

    def batches(
        self, batch_bytes: int, advance: Callable[[float], None], *, together: bool
    ) -> Iterator[tuple[File, dict[str, pa.Array]]]:
        """Rows in order, in any layout of their type. `advance` is told of the bytes read."""
        for piece in self.pieces:
            file, size, before = piece.file, piece.size, 0.0
            if not (file.reader and piece.sections):
                continue
            paths = {name: path for name, (path, _) in file.found.items()}
            schema = _nested(
                {
                    path: file.reader.parsed_type(seen, self.schema.field(name).type)
                    for name, (path, seen) in file.found.items()
                }
            )
            in_step = together or len(paths) < len(self.schema)
            wanted = Wanted(schema, [*paths.values()], piece.sections, batch_bytes, in_step)
            with blaming(file.location):
                for batch, done in file.reader.batches(wanted):
                    yield file, dict(self._columns(file, paths, batch))
                    advance(size * (done - before))
                    before = done
            advance(size * (1 - before))

    def _columns(
        self, file: File, paths: Mapping[str, FieldPath], batch: pa.RecordBatch
    ) -> Iterator[tuple[str, pa.Array]]:
        assert file.reader
        declared = file.reader.dialect.types
        for name, kind in zip(self.schema.names, self.schema.types, strict=True):
            if name not in paths:
                array = pa.repeat(pa.scalar(file.partitions[name], pa.string()), len(batch))
            elif (array := _field(batch, paths[name])) is None:
                continue
            if array.type != kind and (
                name in declared or name not in paths or columns.is_open(array.type)
            ):
                try:
                    array = columns.converted(array, kind)
                except (pa.ArrowException, InvalidArgumentError) as error:
                    raise InvalidArgumentError(f"column {quoted(name)}: {error}") from None
            yield name, array


@dataclass(frozen=True, slots=True)
class DataSet:
    schema: pa.Schema
    files: Sequence[File]

    @classmethod
    def open(cls, listing: Listing, names: Sequence[str], dialect: Dialect) -> DataSet:
        """Read every file's schema, so that a disagreement shows before any work is done."""
        inspectors = ThreadPoolExecutor(_INSPECTORS)
        try:
            files = list(inspectors.map(partial(_inspect, names, dialect), listing.files))
        finally:
            inspectors.shutdown(cancel_futures=True)
        # An empty part may have any schema, or none.
        telling = [file for file in files if file.sections] or [f for f in files if f.header]
        if not telling:
            raise InvalidArgumentError(f"{listing.base or files[0].location} has no columns")
        for name in dialect.types.keys() - {*names}:
            if not any(name in file.header or name in file.partitions for file in telling):
                raise _missing(name, telling[0]).within("--types")
        paths = {name: path for file in telling for name, (path, _) in file.found.items()}
        paths = {
            name: (name,) for name in names if name in dialect.types and "." not in name
        } | paths
        files, telling = ([_with_unseen(file, paths) for file in each] for each in (files, telling))
        return cls(pa.schema([(name, _type(name, telling, dialect)) for name in names]), files)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files if file.sections)

    def whole(self, file: File) -> Part:
        return Part(self.schema, [Piece(file, range(len(file.sections)))])

    def split(self, count: int) -> list[Part]:
        """At most `count` parts, about equal in size."""
        parts: list[list[Piece]] = [[] for _ in range(count)]
        start, total = 0.0, self.size
        for file in self.files:
            for at, share in enumerate(file.sections):
                size = file.size * share
                pieces = parts[min(int((start + size / 2) * count / total), count - 1)]
                first = pieces.pop().sections.start if pieces and pieces[-1].file is file else at
                pieces.append(Piece(file, range(first, at + 1)))
                start += size
        return [Part(self.schema, pieces) for pieces in parts if pieces]


@contextmanager
def blaming(location: Location) -> Iterator[None]:
    """Name the file in whatever goes wrong while it is read."""
    try:
        yield
    except TensorOpsError as error:
        raise error.within(str(location)) from None
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        reason = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(error).strip()[:300])
        advice = [f"; {text}" for sign, text in _ADVICE.items() if re.search(sign, reason, re.I)]
        raise InvalidArgumentError(f"{location}: {reason}{''.join(advice)}") from None


def _inspect(names: Sequence[str], dialect: Dialect, entry: Found) -> File:
    file = File(*entry, None, (), {}, ())
    if not file.size:
        return file
    with blaming(file.location):
        reader = formats.reader(file.location, dialect)
        schema, sections = reader.inspect(names)
        found = {name: place for name in names if (place := columns.find(schema, name))}
        for name, (_, kind) in found.items() if isinstance(reader, JsonLines) else ():
            if pa.types.is_struct(columns.element(kind)) and name not in dialect.types:
                raise InvalidArgumentError(
                    f"column {quoted(name)} holds objects, which may have more keys further on; "
                    f"name each one, as in {quoted(f'{name}.key')}"
                )
    return replace(file, reader=reader, sections=sections, found=found, header=schema.names)


def _with_unseen(file: File, paths: Mapping[str, FieldPath]) -> File:
    """A JSON object may leave out what is null, so a column may be in none of the first lines."""
    if not isinstance(file.reader, JsonLines):
        return file
    in_folders = file.partitions
    unseen = {name: (path, pa.null()) for name, path in paths.items() if name not in in_folders}
    return replace(file, found={**unseen, **file.found})


def _type(name: str, files: Sequence[File], dialect: Dialect) -> pa.DataType:
    in_folders = [file for file in files if name not in file.found]
    for file in in_folders:
        if name not in file.partitions:
            raise _missing(name, file)
    if name in dialect.types:
        return dialect.types[name]
    by_file = {str(file.location): file.found[name][1] for file in files if name in file.found}
    if in_folders and not by_file:
        # Integers only if that loses nothing, such as leading zeros.
        texts = [file.partitions[name] or "0" for file in in_folders]
        whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts)
        return pa.int64() if whole else pa.string()
    return columns.agreed(name, by_file)


def _missing(name: str, file: File) -> InvalidArgumentError:
    header = ", ".join(map(quoted, file.header[:50])) + ", ..." * (len(file.header) > 50)
    advice = ""
    if isinstance(file.reader, Csv):
        advice = ". --names is for a file with no header, and --delimiter for another separator"
    elif isinstance(file.reader, JsonLines):
        advice = " in its first lines"
        advice += ". If it comes later, give it in --types" * ("." not in name)
    return InvalidArgumentError(
        f"{file.location} has no column {quoted(name)}, but {header}{advice}"
    )


def _nested(types: Mapping[FieldPath, pa.DataType]) -> pa.Schema:
    """The schema that has just these fields."""
    fields = []
    for root in dict.fromkeys(path[0] for path in types):
        inner = {path[1:]: kind for path, kind in types.items() if path[0] == root}
        fields.append((root, inner[()] if () in inner else pa.struct(_nested(inner))))
    return pa.schema(fields)


def _field(batch: pa.RecordBatch, path: FieldPath) -> pa.Array | None:
    """None if the batch has only other columns."""
    if (position := batch.schema.get_field_index(path[0])) < 0:
        return None
    array = batch.column(position)
    for name in path[1:]:
        if (position := array.type.get_field_index(name)) < 0:
            return None
        array = pc.struct_field(array, [position])
    return array
