"""Arrow IPC, as a stream or a file. Only the columns in use are unpacked."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import pyarrow as pa

from tensorops.data.dtypes import Bytes
from tensorops.data.tensor import Inputs, Outputs, Tensor
from tensorops.errors import TensorOpsError
from tensorops.ops import Op
from tensorops.wire.codecs.arrow import framing, writing
from tensorops.wire.codecs.arrow.batch import ELEMENTS, Batch, layout_of
from tensorops.wire.codecs.arrow.columns import data_columns, pick, read_column, refusing_malformed
from tensorops.wire.codecs.arrow.fields import Fields, Path, Reader
from tensorops.wire.codecs.arrow.framing import FILE_MAGIC, STREAM_MAGIC
from tensorops.wire.codecs.arrow.writing import LAYOUT_KEY, encode
from tensorops.wire.codecs.body import Body
from tensorops.wire.codecs.reading import Allowance, ReadOptions
from tensorops.wire.tables.paths import splits
from tensorops.wire.tables.selection import have_equal_rows

__all__ = [
    "FILE_MAGIC",
    "PARAMETER_PREFIX",
    "STREAM_MAGIC",
    "Batch",
    "Source",
    "data_columns",
    "decode",
    "decode_reply",
    "encode",
    "encode_table",
    "locate",
    "pick",
    "read_column",
    "read_table",
]

PARAMETER_PREFIX = "tensorops."
"""With a parameter's name, its key in the schema's metadata."""


class Source:
    """A body of which only the schema has been read."""

    def __init__(self, body: Bytes) -> None:
        self._data = body.data
        self._is_file = body[: len(FILE_MAGIC)].tobytes() == FILE_MAGIC
        try:
            with refusing_malformed():
                self._reader = self._open(self._data, None)
                self.schema: pa.Schema = self._reader.schema
                self.names: list[str] = self.schema.names
        except TensorOpsError:
            framing.check(self._data, self._is_file, Allowance())  # It may know the cause.
            raise

    def parameters(self, kind: type[Op]) -> tuple[tuple[str, bytes], ...]:
        """The text of those that stand in the schema's metadata."""
        metadata = self.schema.metadata or {}
        keys = {name: f"{PARAMETER_PREFIX}{name}".encode() for name in kind.model_fields}
        return tuple((name, metadata[key]) for name, key in keys.items() if key in metadata)

    def table(self, op: Op, options: ReadOptions, allowance: Allowance) -> Inputs:
        table = self.unpack(layout_of(op, self.schema).fields, allowance)
        return Batch(op, table, options, allowance)

    def tensor(self, options: ReadOptions, allowance: Allowance) -> Tensor:
        position, *below = locate(self.schema, options.column)
        return Reader(self.unpack([position], allowance), options, allowance).read((0, *below))

    def unpack(self, fields: Sequence[int], allowance: Allowance) -> pa.Table:
        """The columns at these ascending positions."""
        some = 0 < len(fields) < len(self.names)
        with refusing_malformed():
            selection = framing.Selection(self.schema, fields) if some else None
            data = framing.check(self._data, self._is_file, allowance, selection)
            if some or data is not self._data:
                return self._open(data, list(fields)).read_all()
            return self._reader.read_all()

    def _open(self, data: memoryview, fields: list[int] | None) -> pa.RecordBatchReader:
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        opener = pa.ipc.open_file if self._is_file else pa.ipc.open_stream
        return opener(pa.py_buffer(data), options=options)


def locate(schema: pa.Schema, wanted: str | None) -> Path:
    """Where the one column to read is."""
    if wanted is not None and wanted not in schema.names and splits(wanted, schema.names):
        with refusing_malformed():
            return Fields(schema).find(wanted)
    return (pick(schema, wanted),)


def decode(body: Bytes, options: ReadOptions, allowance: Allowance) -> Tensor:
    return Source(body).tensor(options, allowance)


def decode_reply(body: Bytes) -> Outputs:
    source = Source(body)
    table = source.unpack(range(len(source.names)), Allowance())
    reader = Reader(table, ReadOptions(), Allowance())
    return {name: reader.read((position,)) for position, name in enumerate(source.names)}


def read_table(
    table: pa.Table, position: int, options: ReadOptions, allowance: Allowance
) -> Tensor:
    """One column of a table, which may be a reply of ours."""
    return Reader(table, options, allowance).read((position,))


def encode_table(columns: Inputs, metadata: Mapping[str, str] | None = None) -> Body:
    """Plain columns go as they lie, and so do dictionaries that make their column smaller."""
    if not isinstance(columns, Batch) or LAYOUT_KEY in (columns.table.schema.metadata or {}):
        return encode(columns, one_row=not have_equal_rows(columns), metadata=metadata)
    table, layout = columns.table, columns.layout
    if len(layout.plain) < len(columns):
        fields, arrays = zip(*[_as_sent(columns, name) for name in columns], strict=True)
        table = pa.Table.from_arrays(arrays, schema=pa.schema(fields))
    if len(table.to_batches()) > 1:
        with suppress(pa.ArrowException):  # Dictionaries may be too many for their indices.
            table = table.combine_chunks()
    return writing.encode_whole(table.replace_schema_metadata(metadata))


def _as_sent(batch: Batch, name: str) -> tuple[pa.Field, pa.Array | pa.ChunkedArray]:
    position, *below = batch.layout.paths[name]
    field, column = batch.table.field(position), batch.table.column(position)
    if name in batch.layout.plain or name in batch.shared:
        return field, column
    kind = field.type
    is_coded = pa.types.is_dictionary(kind) and kind.value_type.id in ELEMENTS and not below
    if is_coded and sum(len(chunk.dictionary) for chunk in column.chunks) <= len(column):
        return field, column
    return writing.column(name, batch[name])
