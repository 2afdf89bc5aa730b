"""An Arrow column of any layout as a tensor.

Everything goes through storage arrays: pyarrow's own conversion of tensor columns misreads
some permutations and turns nulls into zeros. Contents are checked level by level, as they are
read: its full validation would go over a shared dictionary again for every batch.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import orjson
import pyarrow as pa

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.data.strings import Strings
from tensorops.data.tensor import Tensor, check_levels, check_shape
from tensorops.errors import InvalidArgumentError, InvalidTypeError, quoted
from tensorops.wire.codecs import rows
from tensorops.wire.codecs.arrow import elements
from tensorops.wire.codecs.arrow.writing import DTYPE_KEY, EXTENSION_KEY, SHAPE_KEY
from tensorops.wire.codecs.reading import Allowance, ReadOptions, named
from tensorops.wire.tables.selection import is_row_label

Chunks = Sequence[pa.Array]

_FAULTS = (pa.ArrowException, OSError, UnicodeError)
# Their storage is not their values, but ordinals of some frequency, and addresses.
_NOT_THEIR_STORAGE = ("pandas.period", "_POLARS_PYTHON_OBJECT")
_CHUNK_OVERHEAD = 512
_MAX_PANDAS_METADATA = 1 << 18


@contextmanager
def refusing_malformed() -> Iterator[None]:
    try:
        yield
    except _FAULTS as error:
        raise _refusal(error) from None


def _refusal(error: Exception) -> Exception:
    if isinstance(error, MemoryError):
        return error
    return _malformed(quoted(str(error).partition(":")[0]))  # What follows can be data.


def _malformed(reason: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"the Arrow data is malformed: {reason}")


def data_columns(schema: pa.Schema) -> list[int]:
    """The positions of all columns but those in which pandas stores its row labels."""
    names, labels = schema.names, _row_labels(schema)
    unnamed = [i for i, name in enumerate(names) if not is_row_label(name)]
    return [i for i in unnamed if names[i] not in labels] or unnamed


def _row_labels(schema: pa.Schema) -> set[str]:
    text = (schema.metadata or {}).get(b"pandas", b"")
    try:
        labels = orjson.loads(text[:_MAX_PANDAS_METADATA])["index_columns"]
        return {label for label in labels if isinstance(label, str)}
    except (ValueError, LookupError, TypeError):
        return set()


def pick(schema: pa.Schema, wanted: str | None) -> int:
    """The position of the column to read."""
    names = schema.names
    if wanted is None:
        found = data_columns(schema)
        rule = "pick one with column="
    else:
        found = [i for i, name in enumerate(names) if name == wanted]
        rule = f"column={quoted(wanted)} must name exactly one"
    if len(found) != 1:
        raise InvalidArgumentError(f"the table has the columns {quoted(names)}: {rule}")
    return found[0]


def read_column(
    column: pa.ChunkedArray | pa.Array,
    options: ReadOptions,
    allowance: Allowance,
    metadata: Mapping[bytes, bytes] | None = None,
) -> Tensor:
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else (column,)
    try:
        if not options.trusted:
            column.validate()
        if (kind := column.type).id in elements.PLAIN:
            tensor = elements.read(chunks, kind, allowance, options.trusted)
        else:
            tensor = _Layouts(options, allowance).read(chunks, kind)
    except _FAULTS as error:
        raise _refusal(error) from None
    dtype = options.dtype
    if metadata:
        _check_extension(metadata.get(EXTENSION_KEY, b"").decode(errors="replace"))
        if dtype is None and DTYPE_KEY in metadata:
            dtype = dtypes.checked(metadata[DTYPE_KEY].decode(errors="replace"))
    if dtype is not None:
        tensor = named(tensor, dtype, allowance)
    elif (
        tensor.dtype == dtypes.BYTES and not options.in_table and tensor.data.is_utf8(tensor.nulls)
    ):
        tensor.dtype = dtypes.STRING
    if metadata and metadata.get(SHAPE_KEY) == b"[]" and tensor.shape == (1,) and not tensor.lod:
        return tensor.reshape(())
    return tensor


def _check_extension(name: str) -> None:
    if name in _NOT_THEIR_STORAGE:
        raise elements.unknown(name)


@dataclass(slots=True)
class _Layouts:
    """Reads arrays of one type as a tensor with a row, or a sequence, for each of their rows."""

    options: ReadOptions
    allowance: Allowance

    def read(self, chunks: Chunks, kind: pa.DataType) -> Tensor:
        self.allowance.spend(_CHUNK_OVERHEAD * len(chunks))
        chunks = [chunk for chunk in chunks if len(chunk)]
        if isinstance(kind, pa.BaseExtensionType):
            return self._extension([chunk.storage for chunk in chunks], kind)
        if isinstance(kind, pa.DictionaryType):
            return self._dictionary(chunks, kind)
        if isinstance(kind, pa.RunEndEncodedType):
            return self._runs(chunks, kind)
        if isinstance(kind, pa.FixedSizeListType):
            size = kind.list_size
            values = [each.values.slice(each.offset * size, len(each) * size) for each in chunks]
            grouped = _grouped(self.read(values, kind.value_type), sum(map(len, chunks)), (size,))
            if (missing := elements.nulls(chunks, self.allowance)) is None:
                return grouped
            self.allowance.spend(2 * grouped.data.size)
            return grouped.with_nulls(rows.spread(missing, grouped.shape))
        lists = pa.ListType | pa.LargeListType | pa.ListViewType | pa.LargeListViewType
        if isinstance(kind, lists) and not isinstance(kind, pa.MapType):
            return self._lists(chunks, kind)
        return elements.read(chunks, kind, self.allowance, self.options.trusted)

    def _extension(self, storage: Chunks, kind: pa.BaseExtensionType) -> Tensor:
        _check_extension(kind.extension_name)
        x = self.read(storage, kind.storage_type)
        if kind.extension_name == "arrow.uuid":
            return named(x, dtypes.UUID, self.allowance)
        if kind.extension_name == "arrow.bool8":
            self.allowance.spend(x.data.size)
            return x.with_data(x.data != 0, "bool")
        if not isinstance(kind, pa.FixedShapeTensorType):
            return x
        count, _, *inner = x.shape
        x = x.reshape(check_shape((count, *kind.shape, *inner)))
        order = list(range(len(x.shape)))
        if kind.permutation:
            order[1 : 1 + len(kind.shape)] = [1 + axis for axis in kind.permutation]
        return x if order == sorted(order) else self._transposed(x, order)

    def _transposed(self, x: Tensor, order: list[int]) -> Tensor:
        self.allowance.spend(x.spec.nbytes)
        data: Array | Strings
        if isinstance(x.data, Strings):
            self.allowance.spend(16 * x.data.size + x.data.text.size)
            data = x.data.take(np.arange(x.data.size).reshape(x.shape).transpose(order))
        else:
            data = np.ascontiguousarray(x.data.transpose(order))
        return Tensor(data, x.dtype).with_nulls(
            None if x.nulls is None else x.nulls.transpose(order)
        )

    def _lists(self, chunks: Chunks, kind: pa.DataType) -> Tensor:
        width = "int64" if isinstance(kind, pa.LargeListType | pa.LargeListViewType) else "int32"
        count = sum(map(len, chunks))
        self.allowance.spend(32 * count)
        starts, lengths = np.empty(count, np.int64), np.empty(count, np.int64)
        missing = elements.nulls(chunks, self.allowance)
        values, row, base = [], 0, 0
        for chunk in chunks:
            in_chunk = slice(row, row := row + len(chunk))
            if isinstance(kind, pa.ListType | pa.LargeListType):
                offsets = elements.view(chunk, width, more=1).astype(np.int64)
                starts[in_chunk], lengths[in_chunk] = offsets[:-1], offsets[1:] - offsets[:-1]
            else:
                starts[in_chunk], lengths[in_chunk] = (
                    elements.view(chunk, width),
                    elements.view(chunk, width, 2),
                )
            if missing is not None:
                lengths[in_chunk] *= ~missing[in_chunk]
            used = _span(starts[in_chunk], lengths[in_chunk], len(chunk.values))
            values.append(chunk.values.slice(used.start, len(used)))
            starts[in_chunk] += base - used.start
            base += len(used)
        x = self.read(values, kind.value_type)
        if not _end_to_end(starts, lengths):
            x = rows.take(x, rows.spans(starts, lengths, self.allowance), None, self.allowance)
        if self.options.lists == "dense":
            return _grouped(x, count, (_common_length(lengths),))
        check_levels(len(x.lod) + 1)
        return replace(x, lod=(lengths, *x.lod))

    def _dictionary(self, chunks: Chunks, kind: pa.DictionaryType) -> Tensor:
        count = sum(map(len, chunks))
        self.allowance.expand(8 * count, rows.DECODED)
        missing = elements.nulls(chunks, self.allowance)
        positions = np.empty(count, np.int64)
        dictionaries: list[pa.Array] = []
        row, base, last = 0, 0, None
        for chunk in chunks:
            in_chunk, stored = slice(row, row := row + len(chunk)), chunk.dictionary
            positions[in_chunk] = elements.view(chunk.indices, elements.NUMBERS[kind.index_type.id])
            # Seen unsigned, a negative index is a large one.
            wrong = positions[in_chunk].view(np.uint64) >= len(stored)
            if wrong.any(where=True if missing is None else ~missing[in_chunk]):
                raise _malformed("an index lies outside its dictionary")
            identity = _identity(stored)
            if identity is None or identity != last:
                base += len(dictionaries[-1]) if dictionaries else 0
                dictionaries.append(stored)
                last = identity
            positions[in_chunk] += base
        values = self.read(dictionaries, kind.value_type)
        return rows.take(values, positions, missing, self.allowance)

    def _runs(self, chunks: Chunks, kind: pa.RunEndEncodedType) -> Tensor:
        self.allowance.expand(8 * sum(map(len, chunks)), rows.DECODED)
        values = []
        lengths: list[Array] = [np.empty(0, np.int64)]
        for chunk in chunks:
            self.allowance.spend(48 * len(chunk.run_ends))
            ends = elements.view(chunk.run_ends, elements.NUMBERS[kind.run_end_type.id])
            stop = chunk.offset + len(chunk)
            if not 0 < ends.size <= len(chunk.values) or ends[0] < 1 or int(ends[-1]) < stop:
                raise _malformed("the runs do not cover the column")
            if (ends[1:] <= ends[:-1]).any():
                raise _malformed("a run ends before it starts")
            first, last = ends.searchsorted([chunk.offset, stop - 1], "right").tolist()
            values.append(chunk.values.slice(first, last + 1 - first))
            lengths.append(np.diff(ends[first:last].astype(np.int64), 1, 0, chunk.offset, stop))
        x = self.read(values, kind.value_type)
        positions = np.repeat(np.arange(x.rows), np.concatenate(lengths))
        return rows.take(x, positions, None, self.allowance)


def _identity(array: pa.Array) -> object:
    """Equal for the dictionary that many batches share. None where its buffers do not tell."""
    kind = getattr(array.type, "storage_type", array.type)
    if kind.num_fields or isinstance(kind, pa.DictionaryType):
        return None
    return array.offset, len(array), [buffer and buffer.address for buffer in array.buffers()]


def _span(starts: Array, lengths: Array, available: int) -> range:
    """The part of its values that an array of lists uses."""
    filled = lengths != 0
    low = int(starts.min(where=filled, initial=available))
    if low < 0 or lengths.min() < 0 or (lengths > available - starts).any(where=filled):
        raise _malformed("a list ends before it starts, or lies outside its values")
    return range(low, int((starts + lengths).max(where=filled, initial=low)))


def _end_to_end(starts: Array, lengths: Array) -> bool:
    return not (np.cumsum(lengths) - lengths != starts).any(where=lengths != 0)


def _grouped(x: Tensor, count: int, row: tuple[int, ...]) -> Tensor:
    if x.lod:
        raise InvalidTypeError("a List inside a fixed-size list needs lists=dense")
    return x.reshape(check_shape((count, *row, *x.shape[1:])))


def _common_length(lengths: Array) -> int:
    if not lengths.size:
        return 0
    odd = int((lengths != lengths[0]).argmax())
    if odd:
        raise InvalidArgumentError(
            f"lists=dense needs equal lengths, but list 0 has {lengths[0]} elements "
            f"and list {odd} has {lengths[odd]} (a null list has none)"
        )
    return int(lengths[0])
