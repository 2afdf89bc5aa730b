"""Tensors as one Arrow record batch, written without copying their data."""

import json
import math
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from tensorops.core import dtypes
from tensorops.core.codecs.body import Body, Chunk, Sink
from tensorops.core.dtypes import Array
from tensorops.core.errors import UnsupportedFormatError
from tensorops.core.tensor import Shape, Tensor, offsets_of

DTYPE_KEY = b"tensorops.dtype"
SHAPE_KEY = b"tensorops.shape"
LAYOUT_KEY = b"tensorops.layout"

_INT32_MAX = 2**31 - 1
_BITS_AT_ONCE = 1 << 19


def encode(
    outputs: Mapping[str, Tensor],
    *,
    one_row: bool = False,
    file: bool = False,
    metadata: Mapping[str, str] | None = None,
) -> Body:
    """A column per tensor: a row per leading index or, with `one_row`, each whole in one List."""
    # pyarrow is given untouched memory in place of data that has yet to be laid out, such as
    # overlapping windows. The real bytes take its place as they are sent.
    pending: dict[int, Body] = {}
    columns = [_column(name, tensor, one_row, pending) for name, tensor in outputs.items()]
    layout = {LAYOUT_KEY: b"one-row"} if one_row else {}
    schema = pa.schema([field for field, _ in columns], {**layout, **(metadata or {})} or None)
    sink = Sink()
    opener = pa.ipc.new_file if file else pa.ipc.new_stream
    with opener(sink, schema, options=pa.ipc.IpcWriteOptions(allow_64bit=True)) as writer:
        writer.write_batch(pa.record_batch([array for _, array in columns], schema=schema))
    bodies = [
        pending.pop(address)
        if (address := getattr(piece, "address", 0)) in pending
        else Body.of_bytes(memoryview(piece).cast("B"))
        for piece in sink.take()
        if len(piece)
    ]
    if pending:
        raise RuntimeError("pyarrow copied a buffer that it was expected to pass through")
    return Body.join(bodies)


def _column(
    name: str, tensor: Tensor, one_row: bool, pending: dict[int, Body]
) -> tuple[pa.Field, pa.Array]:
    metadata: dict[bytes, bytes] = {} if tensor.shape else {SHAPE_KEY: b"[]"}
    shape = tensor.shape or (1,)
    if tensor.dtype == dtypes.STRING:
        array = tensor.data.to_arrow()
        if tensor.data.text.size <= _INT32_MAX:
            array = array.cast(pa.string())
    elif tensor.dtype in dtypes.COMPLEX:
        array, shape = _numbers(dtypes.parts(tensor.data), pending), (*shape, 2)
    else:
        stored = dtypes.bits(tensor.data) if tensor.dtype == "bfloat16" else tensor.data
        array = _numbers(stored, pending)
    if tensor.dtype in ("bfloat16", *dtypes.COMPLEX):
        metadata[DTYPE_KEY] = tensor.dtype.encode()

    field = pa.field("item", array.type, nullable=False)
    if len(shape) > 1:
        field, array = _rows(field, array, shape)
    for lengths in reversed(tensor.lod):
        field, array = _lists(field, array, lengths)
    if one_row:
        field, array = _lists(field, array, np.array([len(array)]))
    return pa.field(name, field.type, False, {**(field.metadata or {}), **metadata} or None), array


def _numbers(data: Array, pending: dict[int, Body]) -> pa.Array:
    if data.size and (data.dtype == bool or not data.flags.c_contiguous):
        packed = Body(_packed_bits(data), -(-data.size // 8), computed=True)
        body = packed if data.dtype == bool else Body.of_array(data)
        buffer = pa.py_buffer(np.empty(body.nbytes or 0, np.uint8))
        pending[buffer.address] = body
    else:
        buffer = pa.py_buffer(data.reshape(-1))
    return pa.Array.from_buffers(pa.from_numpy_dtype(data.dtype), data.size, [None, buffer])


def _packed_bits(data: Array) -> Iterator[Chunk]:
    flat = data.reshape(-1) if data.flags.c_contiguous else data.flat
    for start in range(0, data.size, _BITS_AT_ONCE):
        yield np.packbits(flat[start : start + _BITS_AT_ONCE], bitorder="little").tobytes()


def _rows(item: pa.Field, values: pa.Array, shape: Shape) -> tuple[pa.Field, pa.Array]:
    """A `fixed_shape_tensor`, spelled out because Rust's reader wants exactly this form."""
    width = math.prod(shape[1:])
    if width > _INT32_MAX:
        raise UnsupportedFormatError(f"a row of shape {shape[1:]} is too long for Arrow; use .npy")
    kind = pa.list_(item, width)
    extension = {
        b"ARROW:extension:name": b"arrow.fixed_shape_tensor",
        b"ARROW:extension:metadata": json.dumps({"shape": shape[1:]}, separators=(",", ":")),
    }
    array = pa.Array.from_buffers(kind, shape[0], [None], children=[values])
    return pa.field("item", kind, False, extension), array


def _lists(item: pa.Field, values: pa.Array, lengths: Array) -> tuple[pa.Field, pa.Array]:
    large = len(values) > _INT32_MAX
    kind = pa.large_list(item) if large else pa.list_(item)
    offsets = pa.py_buffer(offsets_of(lengths).astype(np.int64 if large else np.int32))
    array = pa.Array.from_buffers(kind, lengths.size, [None, offsets], children=[values])
    return pa.field("item", kind, nullable=False), array
