"""Reading several columns of a file, for an op that takes a table."""

from collections.abc import Sequence

from tensorops.data.dtypes import Bytes
from tensorops.data.tensor import Inputs
from tensorops.errors import TensorOpsError, UnsupportedFormatError
from tensorops.ops import Op
from tensorops.wire import codecs
from tensorops.wire.codecs import arrow, json, json_tables, npz
from tensorops.wire.codecs.arrow.batch import layout_of
from tensorops.wire.codecs.reading import Allowance, ReadOptions
from tensorops.wire.tables.needed_columns import NeededColumns
from tensorops_server.cli import files


def read(
    path: str, names: Sequence[str] | None, options: ReadOptions
) -> tuple[Inputs, dict[str, object]]:
    """These columns in order, or all, and any parameters that a JSON file has beside them."""
    data, selection = files.read_bytes(path), NeededColumns(names=names)
    try:
        found, parameters = _read(data, selection, options)
        table = dict(found)
    except TensorOpsError as error:
        raise error.within(path) from None
    if names and len(table) < len(names):  # One column may be given twice.
        return {str(at): table[name] for at, name in enumerate(names)}, parameters
    return table, parameters


def _read(data: Bytes, op: Op, options: ReadOptions) -> tuple[Inputs, dict[str, object]]:
    if data[:4].tobytes() == b"PAR1":
        return _read_parquet(data, op, options), {}
    found = codecs.sniff(data)
    if found == codecs.JSON:
        document = json.parse(data.tobytes())
        if isinstance(document, dict) and isinstance(document.get("input"), dict):
            return json_tables.to_table(op, document.pop("input"), options), document
        return json_tables.to_table(op, document, options), {}
    if found == codecs.NPZ:
        return npz.decode_table(data, op, options, Allowance()), {}
    if found in (codecs.ARROW_STREAM, codecs.ARROW_FILE):
        return arrow.Source(data).table(op, options, Allowance()), {}
    raise UnsupportedFormatError("this is not a table in .npz, Arrow, Feather 2, Parquet or JSON")


def _read_parquet(data: Bytes, op: Op, options: ReadOptions) -> Inputs:
    with files.parquet_file(data) as file:
        schema = file.schema_arrow
        table = file.read([schema.names[at] for at in layout_of(op, schema).fields])
    return arrow.Batch(op, table, options, Allowance())
