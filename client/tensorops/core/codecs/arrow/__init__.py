"""Arrow IPC, as a stream or a file."""

import pyarrow as pa

from tensorops.core.codecs.arrow import framing
from tensorops.core.codecs.arrow.columns import data_columns, pick, read_column, refusing_malformed
from tensorops.core.codecs.arrow.framing import FILE_MAGIC, STREAM_MAGIC
from tensorops.core.codecs.arrow.writing import LAYOUT_KEY, encode
from tensorops.core.codecs.reading import Allowance, ReadOptions
from tensorops.core.dtypes import Bytes
from tensorops.core.tensor import Outputs, Tensor

__all__ = [
    "FILE_MAGIC",
    "STREAM_MAGIC",
    "data_columns",
    "decode",
    "decode_reply",
    "encode",
    "pick",
    "read_column",
    "read_table",
]


def decode(body: Bytes, options: ReadOptions, allowance: Allowance) -> Tensor:
    with refusing_malformed():
        table = _table(body, allowance)
        return read_table(table, pick(table.schema.names, options.column), options, allowance)


def decode_reply(body: Bytes) -> Outputs:
    table = _table(body, Allowance())
    return {
        name: read_table(table, position, ReadOptions(), Allowance())
        for position, name in enumerate(table.schema.names)
    }


def _table(body: Bytes, allowance: Allowance) -> pa.Table:
    is_file = body[: len(FILE_MAGIC)].tobytes() == FILE_MAGIC
    (framing.check_file if is_file else framing.check_stream)(body.data, allowance)
    options = pa.ipc.IpcReadOptions(use_threads=False)
    opener = pa.ipc.open_file if is_file else pa.ipc.open_stream
    return opener(pa.py_buffer(body), options=options).read_all()


def read_table(
    table: pa.Table, position: int, options: ReadOptions, allowance: Allowance
) -> Tensor:
    """One column of a table, which may be a reply of ours."""
    column = table.column(position)
    one_row = (table.schema.metadata or {}).get(LAYOUT_KEY) == b"one-row"
    if one_row and table.num_rows == 1 and isinstance(column.type, pa.ListType | pa.LargeListType):
        column.validate()
        column = pa.chunked_array([chunk.flatten() for chunk in column.chunks])
    return read_column(column, options, allowance, table.field(position).metadata)
