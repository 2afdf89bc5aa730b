"""Tables as the messages of tensorops.proto."""

from collections.abc import Sequence

import numpy as np

from tensorops.data.dtypes import Bytes
from tensorops.data.tensor import Inputs, Tensor
from tensorops.errors import InvalidArgumentError, quoted
from tensorops.ops import Op
from tensorops.v1 import tensorops_pb2 as pb
from tensorops.wire.codecs import arrow, proto
from tensorops.wire.codecs.reading import Allowance, ReadOptions
from tensorops.wire.tables import paths, selection


def read_table(op: Op, message: pb.Table, allowance: Allowance) -> Inputs:
    if stream := message.arrow:
        if message.columns:
            raise InvalidArgumentError("the table has both columns and arrow; give one")
        return arrow.Source(np.frombuffer(stream, np.uint8)).table(op, ReadOptions(), allowance)
    _refuse_repeats([column.name for column in message.columns])
    columns = {column.name: column.tensor for column in message.columns}

    def read(name: str) -> Tensor:
        if name not in columns:
            raise paths.absent(columns)
        return proto.read_tensor(columns[name], allowance)

    return selection.each_column(op, columns, read)


def read_stream(
    op: Op, headers: Sequence[pb.TensorHeader], data: Bytes, allowance: Allowance
) -> Inputs:
    """The table of a Run, whose bytes lie end to end in `data`."""
    if len(headers) == 1 and not headers[0].name and headers[0].HasField("arrow"):
        options = ReadOptions(headers[0].dtype or None, lists=headers[0].arrow.lists or None)
        return arrow.Source(data).table(op, options, allowance)
    _refuse_repeats([header.name for header in headers])
    parts = {}
    for header in headers:
        parts[header.name], data = (header, data[: header.byte_size]), data[header.byte_size :]
    return selection.read_flat(op, parts, lambda _, part: proto.read_part(*part, allowance))


def _refuse_repeats(names: Sequence[str]) -> None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise InvalidArgumentError(f"the column {quoted(name)} is given twice")
        seen.add(name)
