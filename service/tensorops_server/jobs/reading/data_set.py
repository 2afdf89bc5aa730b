"""Many files as one table: which columns each has, and the one type of each column."""

from __future__ import annotations

import difflib
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from tensorops.errors import InvalidArgumentError, InvalidTypeError, quoted
from tensorops.features.conversion import arrow_types
from tensorops_server.jobs.reading import columns, formats
from tensorops_server.jobs.reading.columns import Place
from tensorops_server.jobs.reading.decoded import DecodedRows
from tensorops_server.jobs.reading.dialect import Dialect
from tensorops_server.jobs.reading.files import Delimiter, File, Layout, Piece, blaming
from tensorops_server.jobs.reading.formats.json_lines import JsonLines
from tensorops_server.jobs.reading.listing import Entry, Listing
from tensorops_server.jobs.reading.parts import Part
from tensorops_server.jobs.threads import in_order


class AbsentColumnError(InvalidArgumentError):
    """None of the files has the column."""

    column: str


@dataclass(frozen=True, slots=True)
class DataSet:
    schema: pa.Schema
    dialect: Dialect
    files: Sequence[File]
    untyped: Sequence[str]
    """The columns whose type nothing states: they come only from CSV, TSV or folder names."""
    decoded: DecodedRows | None = None
    """Where its parts look for their rows first, and offer those that they decode."""

    @classmethod
    def open(cls, listing: Listing, names: Sequence[str], dialect: Dialect) -> DataSet:
        """Read every file's schema, so that a disagreement shows before any work is done."""
        logged = {name: place.type for name, place in columns.find(listing.schema, names).items()}
        dialect = replace(dialect, types=logged | dict(dialect.types), logged=logged)
        threads = listing.files[0].location.requests_at_once
        files = list(in_order(_Inspector(names, logged, dialect), listing.files, threads))
        # An empty part may have any schema, or none.
        telling = [file for file in files if file.sections] or files
        examples = {
            f.layout: f for f in reversed(telling) if f.layout and (f.sections or f.layout.header)
        }
        if not examples:
            raise InvalidArgumentError(f"{listing.base or files[0].location} has no columns")
        survey = _Survey(telling, dict(reversed(examples.items())), listing.schema, dialect)
        schema = pa.schema(map(survey.field_of, names))
        survey.check_headers(files)
        for name in dialect.types.keys() - {*names}:
            survey.check_known(name)
        return cls(schema, dialect, files, [name for name in names if survey.is_untyped(name)])

    def of(self, names: Sequence[str], dialect: Dialect) -> DataSet:
        """Some of the columns of the same files, converted by another dialect."""
        types = {**self.dialect.types, **dialect.types}
        schema = pa.schema([(n, types[n]) if n in types else self.schema.field(n) for n in names])
        layouts = {
            old: replace(old, found={n: old.found[n] for n in names if n in old.found})
            for old in filter(None, {file.layout for file in self.files})
        }
        files = [file._replace(layout=file.layout and layouts[file.layout]) for file in self.files]
        dialect = replace(dialect, types=types, logged=self.dialect.logged)
        return replace(self, schema=schema, dialect=dialect, files=files)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files if file.sections)

    @property
    def least_decoded_bytes(self) -> int:
        """About what it takes to keep those rows in memory that are slow to decode."""
        return sum(f.size * formats.FORMATS[f.layout.format].growth for f in self.files if f.layout)

    def held_bytes(self, *, together: bool) -> int:
        """The most that reading a file takes beside its batches."""
        return max(file.held_bytes + file.open_bytes * together for file in self.files)

    def is_delimited(self, name: str) -> bool:
        """Whether a CSV or a TSV has the column."""
        layouts = filter(None, {file.layout for file in self.files})
        return any(each.format in formats.DELIMITED and name in each.found for each in layouts)

    def whole(self, *files: File) -> Part:
        pieces = [Piece(file, range(len(file.sections))) for file in files]
        return Part(self.schema, self.dialect, pieces, self.decoded)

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
        return [Part(self.schema, self.dialect, pieces, self.decoded) for pieces in parts if pieces]


class _Inspector:
    def __init__(self, names: Sequence[str], logged: Container[str], dialect: Dialect) -> None:
        """`logged` are the names that a Delta table's log has, whose case does not matter."""
        self._names, self._logged, self._dialect = names, logged, dialect
        self._readers = {name: kind(dialect) for name, kind in formats.FORMATS.items()}
        self._layouts: dict[tuple[str, bytes, Delimiter], Layout] = {}

    def __call__(self, entry: Entry) -> File:
        location = entry.location
        with blaming(location):
            if not (version := location.version()).size:
                return File(location, version, entry.partitions)
            format = formats.format_of(location, self._dialect)
            contents = self._readers[format].inspect(location, self._names)
            schema, delimiter = contents.schema.remove_metadata(), contents.delimiter
            key = format, schema.serialize().to_pybytes(), delimiter
            if key not in self._layouts:
                in_any_case = self._names if format in formats.DELIMITED else self._logged
                found = columns.find(schema, self._names, in_any_case)
                self._layouts.setdefault(key, Layout(format, schema, found, delimiter))
        layout = self._layouts[key]
        lacking = {name: value for name, value in entry.outer.items() if name not in layout.found}
        partitions = lacking | dict(entry.partitions) if lacking else entry.partitions
        return File(location, version, partitions, layout, *contents[1:-1])


class _Survey:
    """What the files that have rows say of each column."""

    def __init__(
        self,
        files: Sequence[File],
        examples: Mapping[Layout, File],
        logged: pa.Schema,
        dialect: Dialect,
    ) -> None:
        """`examples` has the first file of each layout. `logged` is from a table's log."""
        self._files, self._examples, self._logged, self._dialect = files, examples, logged, dialect
        self._typeless: set[str] = set()
        """The columns for which JSON has only the type that a CSV lent it."""
        self._partitions = {key for file in files for key in file.partitions}

    def field_of(self, name: str) -> pa.Field:
        self._check_spelling(name)
        kind = self._type_of(name)
        places = {f.location: e.found[name] for e, f in self._examples.items() if name in e.found}
        if name in self._dialect.types or not places:
            return pa.field(name, kind)
        (source, first), *others = places.items()
        for location, place in others:
            if place.metadata != first.metadata:
                raise InvalidTypeError(
                    f"column {quoted(name)} has another dtype in the metadata of {location} than "
                    f"in that of {source}; --types converts it to one type"
                )
        return pa.field(name, kind, metadata=first.metadata or None)

    def _check_spelling(self, name: str) -> None:
        """`ID` cannot stand for `id` in one file, if another file has both."""
        paths = {
            each.found[name].path: file
            for each, file in self._examples.items()
            if name in each.found
        }
        for layout in self._examples:
            for path, file in paths.items():
                if path[0] != name and {name, path[0]} <= {*layout.header} and len(path) == 1:
                    raise _missing(name, file)

    def _type_of(self, name: str) -> pa.DataType:
        if columns.find(self._logged, [name]):
            return self._dialect.types[name]
        if name not in self._partitions:
            self._check_merely_older(name)
        self._find_in_json(name)
        having = {each: file for each, file in self._examples.items() if name in each.found}
        if not (having or name in self._partitions):
            error = AbsentColumnError(*_missing(name, next(iter(self._examples.values()))).args)
            error.column = name
            raise error
        if name in self._dialect.types:
            return self._dialect.types[name]
        is_only_null = all(each.found[name].type == pa.null() for each in having)
        if having and not (is_only_null and name in self._partitions):
            by_file = {str(file.location): each.found[name].type for each, file in having.items()}
            return columns.agreed(name, by_file)
        # Integers only if that loses nothing, such as leading zeros.
        texts = {file.partitions.get(name) or "0" for file in self._files}
        whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts)
        return pa.int64() if whole else pa.string()

    def is_untyped(self, name: str) -> bool:
        layouts = (each for each in self._examples if each.format not in formats.DELIMITED)
        kinds = (each.found[name].type for each in layouts if name in each.found)
        is_stated = name not in self._typeless and not all(map(arrow_types.is_open, kinds))
        return not (is_stated or name in self._dialect.types)

    def check_headers(self, files: Sequence[File]) -> None:
        """A part of one row and no header would pass for a header and no rows."""
        usual = {column for layout in self._examples for column in layout.header if column}
        for file in files:
            layout = file.layout
            is_bare = layout and layout.format in formats.DELIMITED and not file.sections
            if layout and is_bare and layout.header and usual and usual.isdisjoint(layout.header):
                raise _missing(min(usual), file)

    def check_known(self, name: str) -> None:
        """For a column that is in `--types` but not in use, where it would hide a misspelling."""
        roots = {*columns.roots(name)}
        headers = [self._partitions, self._logged.names, *(each.header for each in self._examples)]
        is_in_csv = any(
            each.format in formats.DELIMITED and columns.find(each.schema, [name], [name])
            for each in self._examples
        )
        if all(map(roots.isdisjoint, headers)) and not is_in_csv and not self._search_json(name):
            raise _missing(name, next(iter(self._examples.values()))).within("--types")

    def _find_in_json(self, name: str) -> None:
        """An object may leave out what is null, so a key may be in none of a file's first lines."""
        layouts = [layout for layout in self._examples if layout.format == "jsonl"]
        places = [layout.found[name] for layout in self._examples if name in layout.found]
        if not layouts or (name in self._partitions and not places):
            return
        best = next((place for place in places if not arrow_types.is_open(place.type)), None)
        stating = [each for each in self._examples if each.format not in formats.DELIMITED]
        if best and all(
            arrow_types.is_open(each.found[name].type) for each in stating if name in each.found
        ):
            self._typeless.add(name)
        if best is None and not (places and name in self._dialect.types):
            best = self._search_json(name)
        if best := best or next(iter(places), None):
            for layout in layouts:
                if name not in layout.found or arrow_types.is_open(layout.found[name].type):
                    is_in_folders = name in self._examples[layout].partitions
                    layout.found |= {} if is_in_folders else {name: best}

    def _search_json(self, name: str) -> Place | None:
        reader, best = JsonLines(self._dialect), None
        for file in self._files:
            if file.layout and file.layout.format == "jsonl":
                with file.blaming():
                    best = reader.search(file.location, name) or best
                if best and not arrow_types.is_open(best.type):
                    break
        return best

    def _check_merely_older(self, name: str) -> None:
        """A file that lacks a column has nulls there, unless it looks like a mistake."""
        lacking = [layout for layout in self._examples if name not in layout.found]
        if len(lacking) in (0, len(self._examples)):
            return
        having = [layout for layout in self._examples if name in layout.found]
        usual = {path for layout in having for path, _ in columns.paths(layout.schema) if path}
        for layout in lacking:
            in_file = dict(columns.paths(layout.schema))
            is_foreign = usual.isdisjoint(in_file) and layout.format != "jsonl"
            is_misspelt = _folded(name) in map(_folded, in_file.keys() - usual)
            is_no_struct = any(in_file.get(root) for root in columns.roots(name))
            if is_foreign or is_misspelt or is_no_struct:
                raise _missing(name, self._examples[layout])


def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _missing(name: str, file: File) -> InvalidArgumentError:
    assert file.layout
    header = file.layout.header
    shown = ", ".join(map(quoted, header[:50])) + ", ..." * (len(header) > 50)
    by_fold = {_folded(column): column for column in header if column != name}
    advice = ""
    if nearest := difflib.get_close_matches(_folded(name), by_fold, 1, 0.75):
        advice = (
            f". The nearest is {quoted(by_fold[nearest[0]])}; if that is meant, rename one of them"
        )
    if file.layout.format in formats.DELIMITED:
        advice += (
            ". --delimiter is for another separator, --skip-rows for lines above the header, "
            "--names for a file with no header, and --encoding for text that is not UTF-8"
        )
    return InvalidArgumentError(
        f"{file.location} has no column {quoted(name)}, but {shown}{advice}"
    )
