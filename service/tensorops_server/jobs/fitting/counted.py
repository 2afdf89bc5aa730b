"""Values with their counts, as record batches, and the files in which tasks hand them on.

A value is a key that sorts as it does: a uint64 for any number or time, and otherwise its bytes.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.data.strings import Strings, arrow_numbers
from tensorops.data.tensor import Tensor
from tensorops.errors import InvalidTypeError
from tensorops.features.vocabulary_files import COUNT_COLUMN, VALUE_COLUMN
from tensorops_server.jobs.locations import Location

Keys = Array | Strings

_SIGN = np.uint64(1 << 63)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.binary(), pa.uuid())


def check_countable(kind: pa.DataType) -> None:
    types = pa.types
    tests = (types.is_integer, types.is_boolean, types.is_date, types.is_timestamp)
    if not (is_text(kind) or types.is_duration(kind) or any(test(kind) for test in tests)):
        advice = "; --types can convert whole numbers to int64" * types.is_floating(kind)
        raise InvalidTypeError(
            f"it holds {kind}, but a vocabulary holds integers, booleans, strings, bytes, "
            f"dates, timestamps or durations{advice}"
        )


def kind_for(dtype: str) -> pa.DataType:
    """As what values of this dtype are counted for a statistic."""
    if dtype in dtypes.FLOATS:
        return pa.float64()
    return {dtypes.STRING: pa.string(), "uint64": pa.uint64()}.get(dtype, pa.int64())


def present(x: Tensor) -> Array | pa.Array:
    """All values that are neither null nor NaN. Texts are an Arrow array."""
    if isinstance(x.data, Strings):
        return (x.data if x.nulls is None else x.data.without(x.nulls)).to_arrow()
    flat: Array = x.data.reshape(-1) if x.nulls is None else x.data[~x.nulls]
    return flat[flat == flat] if x.dtype in dtypes.FLOATS else flat


def keys_of(x: Tensor, kind: pa.DataType) -> Keys:
    """Of all elements that are not null. `kind` is the type as which they are counted."""
    if isinstance(x.data, Strings):
        return x.data if x.nulls is None else x.data.without(x.nulls)
    if kind == pa.float64():
        bits = (present(x).astype(np.float64) + 0.0).view(np.uint64)  # -0.0 is 0.0.
        return np.where(bits < _SIGN, bits ^ _SIGN, ~bits)
    unsigned: Array = present(x).astype(np.int64, copy=False).view(np.uint64)
    return unsigned if kind == pa.uint64() else unsigned ^ _SIGN


def values_of(keys: pa.Array, kind: pa.DataType) -> pa.Array:
    """The reverse of `keys_of`."""
    if kind == pa.uuid():
        return pa.ExtensionArray.from_storage(kind, keys.cast(kind.storage_type))
    if kind == pa.string():  # It was checked when it was read.
        return keys.cast(pa.binary()).view(kind)
    if kind in (pa.binary(), pa.uint64()):
        return keys.cast(kind)
    if kind == pa.float64():
        bits = numbers_of(keys)
        return arrow_numbers(np.where(bits < _SIGN, ~bits, bits ^ _SIGN).view(np.float64))
    numbers = arrow_numbers((numbers_of(keys) ^ _SIGN).view(np.int64))
    return (numbers.cast(pa.int32()) if kind == pa.date32() else numbers).cast(kind)


def numbers_of(array: pa.Array) -> Array:
    dtype = np.uint64 if array.type == pa.uint64() else np.int64
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), 8 * array.offset)


def schema(kind: pa.DataType) -> pa.Schema:
    """That of the counts of values of this type."""
    keys = pa.large_binary() if is_text(kind) else pa.uint64()
    return pa.schema([(VALUE_COLUMN, keys), (COUNT_COLUMN, pa.int64())])


def pack(keys: Keys, counts: Array) -> pa.RecordBatch:
    values = (
        keys.to_arrow().view(pa.large_binary())
        if isinstance(keys, Strings)
        else arrow_numbers(keys)
    )
    return pa.RecordBatch.from_arrays([values, arrow_numbers(counts)], [VALUE_COLUMN, COUNT_COLUMN])


def unpack(batch: pa.RecordBatch) -> tuple[Keys, Array]:
    values, counts = batch.columns
    if values.type == pa.uint64():
        return numbers_of(values), numbers_of(counts)
    return Strings.from_arrow(values, (len(values),)), numbers_of(counts)


def take(batch: pa.RecordBatch, positions: Array) -> pa.RecordBatch:
    return pc.take(batch, arrow_numbers(positions), boundscheck=False)


def write(location: Location, batches: Iterable[pa.RecordBatch]) -> None:
    """There must be at least one batch."""
    with location.create() as sink:
        writer = None
        for batch in batches:
            writer = writer or pa.ipc.new_file(sink, batch.schema)
            writer.write_batch(batch)
        assert writer
        writer.close()


def read(location: Location) -> Iterator[pa.RecordBatch]:
    with location.open() as source:
        reader = pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(use_threads=False))
        yield from map(reader.get_batch, range(reader.num_record_batches))
