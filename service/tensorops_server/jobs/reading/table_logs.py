"""Refusing the files of a table in which a log decides which files count.

Such a folder also holds deleted rows, earlier versions and failed writes, which look like data.
"""

import json
import posixpath
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

from tensorops.errors import InvalidArgumentError
from tensorops_server.jobs.locations import Location
from tensorops_server.jobs.threads import in_order

_EXPORT = "export its rows as plain Parquet"
# By an entry in a table's folder: the format, and a pattern for a name inside that entry.
_LOGS = {
    "_delta_log": ("a Delta table", ""),
    ".hoodie": ("a Hudi table", ""),
    "metadata": ("an Iceberg table", r"\.metadata\.json(\.gz)?$"),
    "snapshot": ("a Paimon table", r"^snapshot-\d+$"),
    "_versions": ("a Lance table", r"\.manifest$"),
    "_spark_metadata": ("the output of Spark's Structured Streaming", r"^\d+(\.compact)?$"),
}
# Those whose log is in a database, by the path of a file.
_NAMINGS = {
    "a transactional Hive table": re.compile(
        r"/(base_\d{7,}|(delete_)?delta_\d{7,}_\d{7,})[^/]*/(bucket_\d+|\d{6}_\d+)[^/]*$"
    ),
    "a DuckLake table": re.compile(r"/ducklake-[\da-f-]{36}[^/]*$"),
}
_COMMIT = re.compile(r"_(started|committed)_\w+")


def check_none(files: Sequence[Location], base: Location | None) -> None:
    """`base` is a folder above all the files, whose entries are few enough to list."""
    by_folder: dict[str, list[str]] = {}
    for file in files:
        by_folder.setdefault(posixpath.dirname(file.path), []).append(file.name)
        for kind, naming in _NAMINGS.items():
            if naming.search(file.path):
                raise _refusal(file, kind, _EXPORT)
    folders: set[Location] = set()
    for path in by_folder:
        for folder in (files[0].at(path), files[0].at(path).resolved()):
            while folder.path and folder not in folders:
                folders.add(folder)
                folder = folder.parent
    ordered = sorted(folders, key=str)
    entries = in_order(partial(_entries, base), ordered, files[0].requests_at_once)
    for folder, names in zip(ordered, entries, strict=True):
        for name in _LOGS.keys() & names:
            kind, sign = _LOGS[name]
            if not sign or any(re.search(sign, each) for each in _listed(folder / name)):
                whole = "give that folder, and no other path" if name == "_delta_log" else _EXPORT
                raise _refusal(folder, kind, whole)
        _check_commits(folder, names, by_folder.get(folder.path, ()))


def _refusal(location: Location, kind: str, advice: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{location} belongs to {kind}, where only a log tells which files and rows are current; "
        f"{advice}"
    )


def _entries(base: Location | None, folder: Location) -> list[str]:
    """The names in a folder or, above the data set, just those that may be a log."""
    if base and (folder == base or folder.under(base)):
        return _listed(folder)
    with suppress(OSError):  # The right to read a data set need not reach above it.
        return [name for name in _LOGS if (folder / name).is_folder]
    return []


def _listed(folder: Location) -> list[str]:
    with suppress(NotADirectoryError, PermissionError):
        return folder.names()
    return []


def _check_commits(folder: Location, names: Sequence[str], files: Iterable[str]) -> None:
    """Databricks marks each write to a plain folder. That matters only if it rules a file out."""
    marks = set(filter(_COMMIT.fullmatch, names))
    failed, removed = [], set()
    for mark in marks:
        if mark.startswith("_committed"):
            with (folder / mark).open() as file, suppress(ValueError, AttributeError):
                removed.update(json.loads(file.read()).get("removed", ()))
        elif mark.replace("started", "committed") not in marks:
            failed.append(f"tid-{mark.removeprefix('_started_')}-")
    for name in files:
        if name in removed or any(write in name for write in failed):
            advice = "it was replaced or never committed, so run VACUUM on the folder"
            raise _refusal(folder / name, "a folder with Databricks's commit markers", advice)
