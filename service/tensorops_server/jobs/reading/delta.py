"""The current files of a Delta table, as `deltalake` finds them in its log."""

from contextlib import suppress
from urllib.parse import unquote

import pyarrow as pa

from tensorops.errors import InvalidArgumentError, UnsupportedFormatError
from tensorops_server import extras
from tensorops_server.jobs.locations import Location, s3_options

# With any other, a row is not simply what its file holds.
_HARMLESS_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "columnMapping"}
_SPOKEN = {"deletionVectors": "deletion vectors"}


def is_table(folder: Location) -> bool:
    with suppress(OSError):  # Listing it will tell what is wrong.
        return (folder / "_delta_log").is_folder
    return False


def read_log(folder: Location) -> tuple[pa.Schema, list[tuple[Location, dict[str, str | None]]]]:
    """The table's schema, and each of its files with the values of its partition."""
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ModuleNotFoundError as error:
        advice = extras.advice(error.name, "delta")
        raise UnsupportedFormatError(f"{folder} is a Delta table, and {advice}") from None
    try:
        uri = str(folder) if not folder.is_local else folder.path
        table = DeltaTable(uri, storage_options=_storage_options(folder))
        features = {*(table.protocol().reader_features or ())} - _HARMLESS_FEATURES
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            features.add("column mapping")
        if features:
            raise UnsupportedFormatError(
                f"{folder} is a Delta table with "
                f"{' and '.join(sorted(_SPOKEN.get(each, each) for each in features))}, which "
                "tensorops cannot read; export its rows as plain Parquet"
            )
        schema = pa.schema(table.schema().to_arrow())
        added = pa.table(table.get_add_actions(flatten=True))
    except (DeltaError, OSError) as error:
        reason = " ".join(str(error).split())[:300]
        raise InvalidArgumentError(f"{folder}: the Delta log cannot be read: {reason}") from None
    if not len(added):
        raise InvalidArgumentError(f"{folder} is a Delta table with no rows")
    keys = table.metadata().partition_columns
    values = [added[f"partition.{key}"].cast(pa.string()).to_pylist() for key in keys]
    files = [
        (_located(folder, unquote(path)), dict(zip(keys, file_values, strict=True)))
        for path, *file_values in zip(added["path"].to_pylist(), *values, strict=True)
    ]
    return schema, sorted(files, key=lambda each: each[0].path)


def _located(folder: Location, path: str) -> Location:
    if ":/" in path:  # As in a shallow clone.
        raise UnsupportedFormatError(
            f"{folder} is a Delta table with files outside its folder, which tensorops cannot "
            "read; export its rows as plain Parquet"
        )
    return folder / path


def _storage_options(folder: Location) -> dict[str, str]:
    """What the URL said of S3. `deltalake` reads the usual variables itself."""
    if folder.system.type_name != "s3":
        return {}
    given = s3_options(folder.system)
    endpoint = given["endpoint_override"]
    if endpoint and "://" not in endpoint:
        endpoint = f"{given['scheme']}://{endpoint}"
    options = {
        "aws_access_key_id": given["access_key"],
        "aws_secret_access_key": given["secret_key"],
        "aws_session_token": given["session_token"],
        "aws_region": given["region"],
        "aws_endpoint_url": endpoint,
        "aws_allow_http": "true",  # Only where the endpoint asks for it.
    }
    return {key: value for key, value in options.items() if value}
