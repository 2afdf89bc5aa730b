"""Queries of a block of JSON Lines. DuckDB is imported only once one is made."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

import pyarrow as pa

from tensorops.errors import InvalidArgumentError, UnsupportedFormatError
from tensorops_server import extras, machine
from tensorops_server.jobs.reading import sizes

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


@cache
def _database() -> DuckDBPyConnection:
    import duckdb

    # The calling thread does the work. Nothing is downloaded, spilled or kept between queries.
    settings: dict[str, str | bool | int | float | list[str]] = {
        "threads": 1,
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "temp_directory": "",
        "enable_external_file_cache": False,
    }
    return duckdb.connect(config=settings)


@contextmanager
def querying(text: bytes) -> Iterator[tuple[DuckDBPyConnection, str]]:
    """A connection of its own, and a path at which it finds the text."""
    try:
        import duckdb
    except ModuleNotFoundError as error:
        advice = extras.advice(error.name, "embedded")
        raise UnsupportedFormatError(f"it is JSON Lines, and {advice}") from None

    with machine.nameless_file("text") as file, _database().cursor() as connection:
        file.write(text)
        file.seek(0)
        try:
            connection.execute("SET enable_progress_bar = false")
            yield connection, f"/dev/fd/{file.fileno()}"
        except duckdb.ProgrammingError as error:
            raise InvalidArgumentError(str(error).partition("\n")[0][:200]) from None


def literal(text: str) -> str:
    """As a string in SQL."""
    return "'" + text.replace("'", "''") + "'"


def selected(connection: DuckDBPyConnection, query: str) -> list[pa.Array]:
    table = connection.sql(query).to_arrow_table()
    if not len(table):
        return [pa.nulls(0, kind) for kind in table.schema.types]
    return list(sizes.concatenated(table.to_batches()).columns)
