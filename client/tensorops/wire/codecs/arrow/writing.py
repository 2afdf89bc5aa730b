"""Tensors as one Arrow record batch, written without copying their data."""

import json
import math
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from tensorops.data import decimals, dtypes
from tensorops.data.dtypes import Array
from tensorops.data.strings import validity
from tensorops.data.tensor import Shape, Tensor, offsets_of
from tensorops.errors import UnsupportedFormatError
from tensorops.wire.codecs.body import COPIED_BYTES, Body, Chunk, Sink

DTYPE_KEY = b"tensorops.dtype"
SHAPE_KEY = b"tensorops.shape"
LAYOUT_KEY = b"tensorops.layout"
EXTENSION_KEY = b"ARROW:extension:name"

_INT32_MAX = 2**31 - 1
_OPTIONS = pa.ipc.IpcWriteOptions(allow_64bit=True)
_MOST_COPIED_BYTES = 4 << 20  # A larger copy would need fresh pages.
_BITS_AT_ONCE = 1 << 19
_TIME_UNITS = ("s", "ms", "us", "ns")
# By whether it is text, and whether int32 can hold its offsets.
_STRINGS = {
    (True, True): pa.string(),
    (True, False): pa.large_string(),
    (False, True): pa.binary(),
    (False, False): pa.large_binary(),
}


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
    layout = {LAYOUT_KEY.decode(): "one-row"} if one_row else {}
    schema = pa.schema([field for field, _ in columns], {**layout, **(metadata or {})} or None)
    sink = Sink()
    opener = pa.ipc.new_file if file else pa.ipc.new_stream
    with opener(sink, schema, options=_OPTIONS) as writer:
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


def encode_whole(table: pa.Table) -> Body:
    """As a stream. Copying a small one takes less time than a call of Python for each buffer."""
    worth_copying = min(table.num_columns * COPIED_BYTES, _MOST_COPIED_BYTES)
    is_small = table.get_total_buffer_size() <= worth_copying
    sink = pa.BufferOutputStream() if is_small else Sink()
    with pa.ipc.new_stream(sink, table.schema, options=_OPTIONS) as writer:
        writer.write_table(table)
    pieces = [sink.getvalue()] if isinstance(sink, pa.BufferOutputStream) else sink.take()
    return Body.join([Body.of_bytes(memoryview(each).cast("B")) for each in pieces if len(each)])


def column(name: str, tensor: Tensor) -> tuple[pa.Field, pa.Array]:
    return _column(name, tensor, False, None)


def to_array(tensor: Tensor) -> pa.Array:
    """A tensor as one column, with a row per leading index or outermost sequence."""
    return _column("", tensor, False, None)[1]


def _column(
    name: str, tensor: Tensor, one_row: bool, pending: dict[int, Body] | None
) -> tuple[pa.Field, pa.Array]:
    metadata: dict[bytes, bytes] = {} if tensor.shape else {SHAPE_KEY: b"[]"}
    shape = (*(tensor.shape or (1,)), *(2,) * (tensor.dtype in dtypes.COMPLEX))
    array, is_named = _elements(tensor, pending)
    if not is_named:
        metadata[DTYPE_KEY] = tensor.dtype.encode()

    field = pa.field("item", array.type, nullable=tensor.nulls is not None)
    if len(shape) > 1:
        field, array = _rows(field, array, shape)
    for lengths in reversed(tensor.lod):
        field, array = _lists(field, array, lengths)
    if one_row:
        field, array = _lists(field, array, np.array([len(array)]))
    metadata = {**(field.metadata or {}), **metadata}
    return pa.field(name, field.type, field.nullable, metadata or None), array


def _elements(tensor: Tensor, pending: dict[int, Body] | None) -> tuple[pa.Array, bool]:
    """All elements as one array, and whether its type alone tells their dtype."""
    data, dtype, nulls = tensor.data, tensor.dtype, tensor.nulls
    if dtype in (dtypes.STRING, dtypes.BYTES):
        small, is_text = data.text.size <= _INT32_MAX, dtype == dtypes.STRING
        offsets = data.stored_offsets.astype(np.int32, copy=False) if small else data.offsets
        return _array(_STRINGS[is_text, small], data.size, nulls, offsets, data.text), is_text
    if dtype in dtypes.COMPLEX:
        pairs = None if nulls is None else nulls.repeat(2)
        return _numbers(dtypes.parts(data), pairs, pending), False
    if dtype in dtypes.NUMPY:
        stored = dtypes.bits(data) if dtype == "bfloat16" else data
        return _numbers(stored, nulls, pending), dtype != "bfloat16"
    if dtype == dtypes.UUID:
        storage = _array(pa.binary(16), data.size, nulls, data.text)
        return pa.ExtensionArray.from_storage(pa.uuid(), storage), True
    kind, unit, zone, precision, scale = dtypes.describe(dtype)
    if kind == dtypes.DECIMAL:
        exact = (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)
        return _array(exact, data.size, nulls, decimals.to_fixed(data, exact.byte_width)), True
    if unit in _TIME_UNITS:
        time = pa.timestamp(unit, zone) if kind == dtypes.TIMESTAMP else pa.duration(unit)
        return _array(time, data.size, nulls, data), True
    if kind == dtypes.DATE:
        days = data.astype(np.int32)
        if (days == data).all(where=True if nulls is None else ~nulls):
            return _array(pa.date32(), data.size, nulls, days), True
    return _numbers(data, nulls, pending), False


def _array(kind: pa.DataType, size: int, nulls: Array | None, *parts: Array) -> pa.Array:
    buffers = [pa.py_buffer(np.ascontiguousarray(part).reshape(-1)) for part in parts]
    return pa.Array.from_buffers(kind, size, [validity(nulls), *buffers])


def _numbers(data: Array, nulls: Array | None, pending: dict[int, Body] | None) -> pa.Array:
    stored = data
    if data.size and (data.dtype == bool or not data.flags.c_contiguous):
        packed = Body(_packed_bits(data), -(-data.size // 8), computed=True)
        body = packed if data.dtype == bool else Body.of_array(data)
        if pending is None:
            stored = np.frombuffer(body.read(), np.uint8)
        else:
            stored = np.empty(body.nbytes or 0, np.uint8)
            pending[stored.ctypes.data] = body
    return _array(pa.from_numpy_dtype(data.dtype), data.size, nulls, stored)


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
        EXTENSION_KEY: b"arrow.fixed_shape_tensor",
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
