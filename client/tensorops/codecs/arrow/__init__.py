"""Arrow IPC, as a stream or a file."""

import pyarrow as pa

from tensorops.codecs.arrow import framing
from tensorops.codecs.arrow.columns import pick, read_column
from tensorops.codecs.arrow.framing import FILE_MAGIC, STREAM_MAGIC
from tensorops.codecs.arrow.writing import LAYOUT_KEY, encode
from tensorops.codecs.reading import Allowance, ReadOptions
from tensorops.dtypes import Bytes
from tensorops.errors import InvalidArgumentError, quoted
from tensorops.tensor import Outputs, Tensor

__all__ = [
    "FILE_MAGIC",
    "STREAM_MAGIC",
    "decode",
    "decode_reply",
    "encode",
    "pick",
    "read_column",
    "read_table",
]


def decode(body: Bytes, options: ReadOptions, allowance: Allowance) -> Tensor:
    try:
        table = _table(body, allowance)
        position = pick(table.schema.names, options.column)
        table.column(position).validate(full=True)
        return read_table(table, position, options, allowance)
    except pa.ArrowMemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        reason = quoted(str(error).partition(":")[0])  # What follows can be data.
        raise InvalidArgumentError(f"the Arrow data is malformed: {reason}") from None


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
        column = pa.chunked_array([chunk.flatten() for chunk in column.chunks])
    return read_column(column, options, allowance, table.field(position).metadata)
