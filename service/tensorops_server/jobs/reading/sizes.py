"""Batches of a bounded size in memory, whatever the order of their short and long rows."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from tensorops.wire.codecs.arrow import elements

MOST_ROWS = 1 << 16
# With the type of their offsets.
_TEXTS = {
    pa.string().id: "int32",
    pa.binary().id: "int32",
    pa.large_string().id: "int64",
    pa.large_binary().id: "int64",
}


def cut(batch: pa.RecordBatch, most_bytes: int) -> Iterator[pa.RecordBatch]:
    """Slices that take at most so many bytes once they are decoded, or have one row."""
    if len(batch) > MOST_ROWS:
        rows = MOST_ROWS
    elif len(batch) > 1 and (size := sum(map(decoded_bytes, batch.columns))) > most_bytes:
        rows = -(-len(batch) // (size // most_bytes + 1))
    else:
        yield batch
        return
    for start in range(0, len(batch), rows):
        yield from cut(batch.slice(start, rows), most_bytes)


def joined(batches: Iterable[pa.RecordBatch], least_bytes: int) -> Iterator[pa.RecordBatch]:
    """Small batches put together, since each costs time."""
    held, size, rows = [], 0, 0
    for batch in batches:
        held.append(batch)
        size, rows = size + batch.get_total_buffer_size(), rows + len(batch)
        if size >= least_bytes or 2 * rows >= MOST_ROWS:
            yield concatenated(held)
            held, size, rows = [], 0, 0
    if held:
        yield concatenated(held)


def concatenated(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def decoded_bytes(array: pa.Array) -> int:
    """With 8 bytes more for each element, since most become an id."""
    kind, row_bytes = array.type, 8 * len(array)
    if not row_bytes or isinstance(array, pa.NumericArray):
        return 2 * row_bytes
    if kind.id in _TEXTS:
        offsets = elements.view(array, _TEXTS[kind.id], more=1)
        return 2 * row_bytes + int(offsets[-1] - offsets[0])
    if isinstance(array, pa.ExtensionArray):
        return decoded_bytes(array.storage)
    if isinstance(array, pa.StructArray):
        return row_bytes + sum(decoded_bytes(array.field(i)) for i in range(kind.num_fields))
    if isinstance(array, pa.ListArray | pa.LargeListArray):
        start, stop = array.offsets[0].as_py(), array.offsets[-1].as_py()
        return row_bytes + decoded_bytes(array.values[start:stop])
    if isinstance(array, pa.FixedSizeListArray):
        return decoded_bytes(
            array.values.slice(array.offset * kind.list_size, row_bytes // 8 * kind.list_size)
        )
    if isinstance(array, pa.StringViewArray | pa.BinaryViewArray):
        return 2 * row_bytes + int(elements.view(array, "uint32", width=4)[::4].sum())
    if isinstance(array, pa.DictionaryArray):
        if kind.value_type.id in _TEXTS:
            lengths = pc.binary_length(array.dictionary).take(array.indices)
            return row_bytes + int(pc.sum(lengths, min_count=0).as_py())
        return len(array) * _mean_bytes(array.dictionary)
    if isinstance(array, pa.RunEndEncodedArray):
        runs = array.values.slice(array.find_physical_offset(), array.find_physical_length())
        return len(array) * _mean_bytes(runs)
    if isinstance(array, pa.ListViewArray | pa.LargeListViewArray):
        return row_bytes + int(pc.sum(array.sizes).as_py()) * _mean_bytes(array.values)
    return row_bytes + int(array.nbytes)


def _mean_bytes(array: pa.Array) -> int:
    return decoded_bytes(array) // max(len(array), 1)
